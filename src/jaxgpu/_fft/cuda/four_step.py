"""This module builds the passes of the four-step FFT, which takes one for each factor of a length.

A transform needs its bins in order. With n = n1 n2 n3, its first pass transforms the input's
columns of n1 points and writes them as rows, in digit-reversed order. Each later pass then twiddles
and transforms its columns where they lie, so the destination can often be the only intermediate.

A convolution does not need its bins in order, and so has the unordered form, which moves nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, strided
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.as_complex import AsComplexDft
from jaxgpu._fft.cuda.dft_methods import Method, shifted
from jaxgpu._fft.cuda.passes import Pass, may_overwrite
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.expression import Expression


def passes(dft: AsComplexDft, split: Sequence[Method], tuning: Tuning) -> list[Pass]:
    """Returns a pass for each method of `split`. Together they compute `dft`, in order."""
    n, source, destination = dft.points, dft.source, dft.destination
    packed_points, split = n if dft.post_processes else None, shifted(split, dft.shift)
    if len(split) == 1:
        in_place = may_overwrite(source, destination)
        return [Pass(split[0], source, destination, in_place=in_place, packed_points=packed_points)]

    # A plain complex destination can hold the intermediate, because the adapters that give such an
    # array its values leave them at their positions.
    result = destination.array.stored
    holds = result.itemsize == result.precision.itemsize and result.is_complex
    holds = holds and result.is_plain and result.view.length >= n
    between = replace(result, size=n) if holds else result.intermediate(n)
    factors = [method.points for method in split]

    load = source.through(strided(source.adapter, factors[0], n // factors[0]))
    rows = strided(HOLE, factors[0], 1)
    if len(split) == 3:
        rows = adapters.at(HOLE, "Transposed", *factors)
    store = Endpoint(between, rows, is_dense=len(split) == 2 and between.view.length == n)
    chain = [Pass(split[0], load, store, n // factors[0], loads_rows=False)]
    for index, method in enumerate(split[1:], start=1):
        placement = method.points, math.prod(factors[:index])
        columns = Endpoint(between, strided(HOLE, *placement))
        twiddled = adapters.twiddled(columns.adapter, *placement, between.precision, tuning)
        chain.append(
            Pass(
                method,
                columns.through(twiddled),
                columns,
                n // method.points,
                loads_rows=False,
                stores_rows=False,
                in_place=True,
            )
        )

    if len(split) == 3:
        chain[1] = replace(chain[1], kept_apart=factors[0])
    bins = adapters.truncated(destination.adapter, n + 1) if packed_points else destination.adapter
    last = destination.through(strided(bins, *placement))
    chain[-1] = replace(chain[-1], destination=last, in_place=holds, packed_points=packed_points)
    return chain


@dataclass(frozen=True)
class UnorderedFourStep:
    """This FFT works in place on `array`, and leaves its spectrum in digit-reversed order.

    Decimation in frequency goes forward through the factors, and decimation in time goes through
    them in reverse, which undoes that order. Both leave out the last factor. Its pass belongs to
    the caller, who multiplies the spectrum there.
    """

    array: PassArray
    split: Sequence[Method]
    tuning: Tuning

    def forward(self, source: Endpoint) -> list[Pass]:
        """Returns the passes that decimate in frequency. Each transforms and then twiddles."""
        first = source.through(self.placed(source.adapter, 0))
        return [
            self.factor_pass(method, i, self.endpoint(i) if i else first, self._twiddled(i))
            for i, method in enumerate(self.split[:-1])
        ]

    def reverse(self) -> list[Pass]:
        """Returns the passes that decimate in time. Each twiddles and then transforms."""
        return [
            self.factor_pass(method, i, self._twiddled(i), self.endpoint(i))
            for i, method in reversed(list(enumerate(self.split[:-1])))
        ]

    def factor_pass(
        self, method: Method, index: int, source: Endpoint, destination: Endpoint
    ) -> Pass:
        """Returns a pass over the lines of the factor at `index`."""
        rows, parts = self._stride(index) == 1, self.array.size // method.points
        return Pass(method, source, destination, parts, rows, rows, in_place=True)

    def placed(self, adapter: AdapterTree, index: int) -> Expression:
        """Cuts the axis that `adapter` reaches into the lines of the factor at `index`."""
        return strided(adapter, self.split[index].points, self._stride(index))

    def endpoint(self, index: int) -> Endpoint:
        """Returns `array` as the lines of the factor at `index`."""
        return Endpoint(self.array, self.placed(HOLE, index), is_dense=self._stride(index) == 1)

    def _stride(self, index: int) -> int:
        return math.prod(method.points for method in self.split[index:][1:])

    def _twiddled(self, index: int) -> Endpoint:
        lines, placement = self.endpoint(index), (self.split[index].points, self._stride(index))
        dtype = self.array.precision
        return lines.through(adapters.twiddled(lines.adapter, *placement, dtype, self.tuning))
