"""The passes of a long convolution: down through its factors and back up, with no reordering."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, strided
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._program.expression import Expression


@dataclass(frozen=True)
class Ladder:
    """The passes of a long transform, all but the innermost, working in place on `array`."""

    array: Array
    split: Sequence[Method]

    def down(self, source: End) -> list[Pass]:
        """Decimation in frequency: each pass transforms, then twiddles."""
        first = source.through(self.placed(source.adapter, 0))
        return [
            self.rung(method, i, self.end(i) if i else first, self._twiddled(i))
            for i, method in enumerate(self.split[:-1])
        ]

    def up(self) -> list[Pass]:
        """Decimation in time: the same steps backwards, which undoes their order."""
        return [
            self.rung(method, i, self._twiddled(i), self.end(i))
            for i, method in reversed(list(enumerate(self.split[:-1])))
        ]

    def rung(self, method: Method, index: int, source: End, target: End) -> Pass:
        rows = self._stride(index) == 1
        return Pass(method, source, target, self.array.size // method.points, rows, rows, True)

    def placed(self, adapter: Expression, index: int) -> Expression:
        return strided(adapter, self.split[index].points, self._stride(index))

    def end(self, index: int) -> End:
        return End(self.array, self.placed(HOLE, index), is_dense=self._stride(index) == 1)

    def _stride(self, index: int) -> int:
        return math.prod(method.points for method in self.split[index:][1:])

    def _twiddled(self, index: int) -> End:
        end, place = self.end(index), (self.split[index].points, self._stride(index))
        return end.through(adapters.twiddled(end.adapter, *place, self.array.precision))
