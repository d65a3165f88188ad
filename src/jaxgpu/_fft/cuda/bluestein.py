"""A long transform of any length, as a convolution at a smooth one.

With the chirp c[j] = exp(-pi i j^2 / n), X[k] = c[k] * sum_j (x[j] c[j]) conj(c[k - j]). The filter
conj(c) is even, so a circular convolution of 2n - 2 points or more gives that sum.

methods.py has the convolution that fits a block. This one goes down through its factors and back
up, in place and with no reordering. It computes the chirp as it goes, and the filter's spectrum by
the same passes, so its tables stay near sqrt(n) entries.
"""

from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, at, changed, head, times
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.cuda.as_complex import Reduction
from jaxgpu._fft.cuda.ladder import Ladder
from jaxgpu._fft.cuda.methods import Convolution, Finished, Method, shifted
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.lengths import convolution_lengths
from jaxgpu._fft.scaling import response_shift, shift_for
from jaxgpu._program.expression import Expression
from jaxgpu._program.model import Buffer, Role
from jaxgpu._program.sizes import View


def length(reduction: Reduction) -> int:
    return convolution_lengths(2 * reduction.points - 2)[0]


def spectrum(reduction: Reduction, split: Sequence[Method]) -> Buffer:
    """The filter's, in the order in which these passes leave it."""
    lengths = "x".join(str(method.points) for method in split)
    name = f"filter_{reduction.points}_{lengths}_{_regained(reduction)}"
    return Buffer(name, Role.WORKSPACE, reduction.source.array.precision, length(reduction))


def filter_passes(reduction: Reduction, split: Sequence[Method]) -> list[Pass]:
    """These work in place in `spectrum`, and read nothing else."""
    size, dtype = length(reduction), reduction.source.array.precision
    ladder = Ladder(Array.of(View(1, size, 1), dtype, size, dtype), split)
    taps = at(changed(head(_chirp(reduction), reduction.points), "Conjugate"), "Reflected", size)
    rows = ladder.end(-1)
    normalised = rows.through(adapters.scaled(rows.adapter, 2 ** _regained(reduction) / size))
    return [*ladder.down(End(ladder.array, taps)), ladder.rung(split[-1], -1, rows, normalised)]


def passes(reduction: Reduction, split: Sequence[Method]) -> list[Pass]:
    n, source, target = reduction.points, reduction.source, reduction.target
    falling, chirp = shifted(split, reduction.shift), _chirp(reduction)
    ladder = Ladder(source.array.scratch(length(reduction)), falling)
    down = ladder.down(source.through(head(times(source.adapter, chirp), n)))
    filter_ = spectrum(reduction, split)
    response = ladder.placed(adapters.table(filter_), -1)
    # The last pass has no registers to spare for a shift, so its chirp divides by as much as it
    # lets noise grow. That needs room above the result, which only a mean has.
    back = _regained(reduction)
    late = min(back, reduction.shift - back, shift_for(split[0].points, 1, 0.5))
    rising = [split[0], *reversed(shifted(split[:0:-1], back - late))]
    middle = Convolution(split[-1].points, response, rising[-1].shift, shift=falling[-1].shift)
    turn = ladder.rung(middle, -1, ladder.end(-1), ladder.end(-1))
    turn = replace(turn, sharing=(turn.outer, filter_.nbytes))
    *up, last = replace(ladder, split=rising).up()
    finish = changed(times(HOLE, ladder.placed(head(_chirp(reduction, 2.0**-late), n), 0)), "Swap")
    last = replace(
        last,
        method=Finished(split[0].points, finish),
        target=target.through(ladder.placed(head(target.adapter, n + reduction.untangles), 0)),
        in_place=False,
        untangled=n if reduction.untangles else None,
    )
    return [replace(down[0], in_place=False), *down[1:], turn, *up, last]


def _regained(reduction: Reduction) -> int:
    return response_shift(reduction.shift, reduction.points)


def _chirp(reduction: Reduction, scale: float = 1) -> Expression:
    n, dtype = reduction.points, reduction.source.array.precision
    return at(adapters.roots(2 * n, range(2 * n), dtype, scale), "Chirp", n)
