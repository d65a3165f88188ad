"""Builds passes over lines that are too long or too few for a tile, by cutting each into many."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxgpu._fft.cpu import convolved, costs, methods, twiddles
from jaxgpu._fft.cpu.affine import Affine, Dim, P, volume
from jaxgpu._fft.cpu.builder import Builder, Plan
from jaxgpu._fft.cpu.in_tile import InTile
from jaxgpu._fft.cpu.views import Array, Factor, Points, Roots
from jaxgpu._fft.problem import number_type
from jaxgpu._fft.scaling import distribute_shift, response_shift
from jaxgpu._program.sizes import ceil_div

_STEPS = 64  # positions in a tile, for statements that treat each alone


class InMemory(Builder):
    """`outer` and `inner` number the lines, and lie before and after the positions in memory."""

    def __init__(self, plan: Plan, outer: Sequence[Dim] = (), inner: Sequence[Dim] = ()) -> None:
        self.plan, self._outer, self._inner = plan, tuple(outer), tuple(inner)

    def new(self, count: int, is_complex: bool = True) -> Points:
        dtype = self.plan.precision if is_complex else number_type(self.plan.precision)
        dim = self._dim("own", count)
        return Array.temporary([*self._outer, dim, *self._inner], dtype).along(dim)

    def is_near(self, points: Points) -> bool:
        return True

    def together(self) -> contextlib.AbstractContextManager[InTile]:
        return self._tile()

    @contextlib.contextmanager
    def tiled(self, count: int, terms: Sequence[Dim] = ()) -> Iterator[tuple[InTile, Affine, int]]:
        """A pass over `count` positions in any order, and the arguments of `spread` for it."""
        across = ceil_div(costs.LANES, volume(self._inner)) if count >= costs.LANES else 1
        lanes = self._dim("lanes", across)
        chunks = self._dim("chunks", ceil_div(max(count, 1), lanes.size * _STEPS))
        steps = ceil_div(count, lanes.size * chunks.size)
        position = (Affine.of(chunks) * steps + P) * lanes.size + Affine.of(lanes)
        with self._tile(chunks, lanes, terms=terms) as tile:
            yield tile, position, steps

    def copy(self, to: Points, source: Points, scales: tuple[float, float] = (1, 1)) -> None:
        with self.tiled(to.count) as (tile, at, steps):
            tile.copy(to.spread(at, steps), source.spread(at, steps), scales)

    def product(self, to: Points, a: Points, b: Factor) -> None:
        with self.tiled(to.count) as (tile, at, steps):
            tile.product(to.spread(at, steps), a.spread(at, steps), b.spread(at, steps))

    def untangle(
        self, to: tuple[Points, Points], source: tuple[Points, Points], roots: Factor, scale: float
    ) -> None:
        with self.tiled(to[0].count) as (tile, at, steps):
            a, b, c, d = (each.spread(at, steps) for each in (*to, *source))
            tile.untangle((a, b), (c, d), roots.spread(at, steps), scale)

    def dft(
        self,
        to: Points,
        source: Points,
        sign: int = -1,
        before: Factor | None = None,
        after: Factor | None = None,
        shift: int = 0,
    ) -> None:
        n, lines = max(to.count, source.count), volume(self._outer + self._inner)
        lengths = methods.split(n, lines).factors
        if lengths == (n,):
            with self._tile() as tile:
                tile.dft(to, source, sign, before, after, shift)
        elif math.prod(lengths) == n:
            self._in_passes(to, source, sign, before, after, shift, lengths)
        else:
            self._as_convolution(to, source, sign, before, after, shift, math.prod(lengths))

    def _in_passes(
        self,
        to: Points,
        source: Points,
        sign: int,
        before: Factor | None,
        after: Factor | None,
        shift: int,
        lengths: Sequence[int],
    ) -> None:
        """The four-step split. Pass i turns the i-th digit of a position, from the greatest, into
        the i-th of a bin, from the least. The first reverses their order, so that the rest work in
        place."""
        digits = [self._dim(f"digit {i}", length) for i, length in enumerate(lengths)]
        n = math.prod(lengths)
        places = {part.place for part in source.parts if part}
        if to.count == n and self.can_hold(to) and to.re and to.re.place not in places:
            between = Array(self.room(to).spread(Affine.of(*digits[::-1]), 1), tuple(digits))
        else:
            dims = [*self._outer, *digits[::-1], *self._inner]
            between = Array.temporary(dims, self.plan.precision)

        def signed(points: Points) -> Points:
            return points.swapped if sign > 0 else points

        shifts = distribute_shift(shift, [*lengths[:-1], max(1, lengths[-1] / methods.SPARED)])
        for i, digit in enumerate(digits):
            staged = min(shifts[i], methods.shift(digit.size))
            rest = 2.0 ** (staged - shifts[i])
            others, line = [*digits[:i], *digits[i + 1 :]], between.along(digit)
            with self._tile(*(others[::-1] if i else others)) as tile:
                if digit == digits[-1]:
                    at = Affine.of(*digits[::-1]).substituted(digit, P)
                    last = after and after.spread(at, digit.size)
                    tile.dft(to.spread(at, digit.size).scaled(rest), line, sign, None, last, staged)
                    continue
                own, at = tile.new(digit.size), Affine.of(*digits).substituted(digit, P)
                if i:
                    tile.dft(own, line, sign, shift=staged)
                else:
                    first = before and before.spread(at, digit.size)
                    tile.dft(own, source.spread(at, digit.size), sign, before=first, shift=staged)
                tile.twiddle(signed(own), volume(digits[i:]), Affine.of(*digits[i + 1 :]))
                tile.copy(line.scaled(rest), own)

    def _as_convolution(
        self,
        to: Points,
        source: Points,
        sign: int,
        before: Factor | None,
        after: Factor | None,
        shift: int,
        length: int,
    ) -> None:
        n = max(to.count, source.count)
        if before:
            self.product(own := self.new(source.count), source, before)
            source = own
        result = self.room(to) if after else to
        sides = (each.spread(P, n) for each in (result, source))
        whole, source = (each.swapped if sign > 0 else each for each in sides)
        bits = response_shift(shift, n)
        prepared = self._chirp(n, length, bits) if length > twiddles.MOST_ENTRIES else None
        convolved.bluestein(self, whole, source, length, shift, prepared)
        if after:
            self.product(to, result, after)

    def _chirp(self, n: int, length: int, bits: int) -> tuple[Points, Points]:
        """What `tables.chirp_tables` has, computed by each call."""
        if (n, length, bits) not in self.plan.chirps:
            alone = InMemory(replace(self.plan, passes=self.plan.preparation))
            chirp, taps, response = alone.new(n), alone.new(length), alone.new(length)
            with alone.tiled(n) as (tile, at, steps):
                own = tile.roots(Roots(2 * n, at, at, steps))
                tile.copy(chirp.spread(at, steps), own)
                tile.copy(taps[:n].spread(at, steps), own, (1, -1))
                tile.copy(taps[:-n:-1].spread(at + -1, steps), own, (1, -1))
            alone.copy(gap := taps[n : length - n + 1], gap.nothing)
            alone.dft(response.scaled(2**bits / length), taps)
            self.plan.chirps[n, length, bits] = chirp, response
        return self.plan.chirps[n, length, bits]

    def _tile(
        self, *dims: Dim, terms: Sequence[Dim] = ()
    ) -> contextlib.AbstractContextManager[InTile]:
        return InTile.over(self.plan, [*self._outer, *dims, *self._inner], terms)

    def _dim(self, name: str, size: int) -> Dim:
        """One that no earlier pass has."""
        return Dim(f"{name} after {len(self.plan.passes)}", size)
