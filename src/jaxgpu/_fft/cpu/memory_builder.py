"""This module builds passes over lines that are too long for a tile, or too few to fill its lanes.

Each pass cuts a line into many shorter ones. A DFT does so by the four-step algorithm.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxgpu._fft.cpu import methods
from jaxgpu._fft.cpu.affine import Affine, Dim, P, volume
from jaxgpu._fft.cpu.builder import Builder, Draft
from jaxgpu._fft.cpu.tile_builder import TileBuilder
from jaxgpu._fft.cpu.views import ArrayView, ComputedRoots, Multiplier, Points
from jaxgpu._fft.problem import number_type
from jaxgpu._fft.scaling import distribute_shift
from jaxgpu._program.sizes import ceil_div


@contextlib.contextmanager
def builder_for(
    draft: Draft, n: int, outer: Sequence[Dim], inner: Sequence[Dim]
) -> Iterator[Builder]:
    """Gives the Builder that suits DFTs of n points, on the lines that those dimensions number."""
    if methods.takes_one_pass(n, volume([*outer, *inner]), draft.tuning):
        with TileBuilder.over(draft, [*outer, *inner]) as tile:
            yield tile
    else:
        yield MemoryBuilder(draft, outer, inner)


class MemoryBuilder(Builder):
    """A MemoryBuilder turns each statement into one or more passes, between arrays in memory.

    The dimensions `outer` and `inner` number its lines. In memory, they lie before and after the
    dimension of the positions.
    """

    def __init__(self, draft: Draft, outer: Sequence[Dim] = (), inner: Sequence[Dim] = ()) -> None:
        self.draft, self._tuning = draft, draft.tuning
        self._outer, self._inner = tuple(outer), tuple(inner)

    def allocate(self, count: int, is_complex: bool = True) -> Points:
        dtype = self.draft.precision if is_complex else number_type(self.draft.precision)
        dim = self._new_dim("points", count)
        dims = [*self._outer, dim, *self._inner]
        return ArrayView.temporary(dims, dtype, self._tuning).along(dim)

    def is_local(self, points: Points) -> bool:
        return True

    def in_one_pass(self) -> contextlib.AbstractContextManager[TileBuilder]:
        return self._new_pass()

    @contextlib.contextmanager
    def elementwise_pass(
        self, count: int, terms: Sequence[Dim] = ()
    ) -> Iterator[tuple[TileBuilder, tuple[Affine, int]]]:
        """Starts a pass over `count` positions of each line, which it may visit in any order.

        The context gives the pass's builder, and the arguments with which `reindexed` cuts a line
        into the pass's chunks. Neighbouring positions go to different lanes, unless the inner
        dimensions fill the lanes already.
        """
        tuning = self._tuning
        lane_count = ceil_div(tuning.lanes, volume(self._inner)) if count >= tuning.lanes else 1
        lanes = self._new_dim("lanes", lane_count)
        chunk_count = ceil_div(max(count, 1), lanes.size * tuning.elementwise_positions)
        chunks = self._new_dim("chunks", chunk_count)
        length = ceil_div(count, lanes.size * chunks.size)
        position = (Affine.of(chunks) * length + P) * lanes.size + Affine.of(lanes)
        with self._new_pass(chunks, lanes, terms=terms) as tile:
            yield tile, (position, length)

    def copy(
        self, destination: Points, source: Points, scales: tuple[float, float] = (1, 1)
    ) -> None:
        with self.elementwise_pass(destination.count) as (tile, chunk):
            tile.copy(destination.reindexed(*chunk), source.reindexed(*chunk), scales)

    def multiply(self, destination: Points, source: Points, multiplier: Multiplier) -> None:
        with self.elementwise_pass(destination.count) as (tile, chunk):
            destination, source = destination.reindexed(*chunk), source.reindexed(*chunk)
            tile.multiply(destination, source, multiplier.reindexed(*chunk))

    def real_fft_process(
        self,
        destination: tuple[Points, Points],
        source: tuple[Points, Points],
        roots: Multiplier,
        scale: float,
    ) -> None:
        with self.elementwise_pass(destination[0].count) as (tile, chunk):
            destination = destination[0].reindexed(*chunk), destination[1].reindexed(*chunk)
            source = source[0].reindexed(*chunk), source[1].reindexed(*chunk)
            tile.real_fft_process(destination, source, roots.reindexed(*chunk), scale)

    def dft(
        self,
        destination: Points,
        source: Points,
        sign: int = -1,
        before: Multiplier | None = None,
        after: Multiplier | None = None,
        shift: int = 0,
    ) -> None:
        n, lines = max(destination.count, source.count), volume(self._outer + self._inner)
        lengths = methods.pass_lengths(n, lines, self._tuning).lengths
        if lengths == (n,):
            with self._new_pass() as tile:
                tile.dft(destination, source, sign, before, after, shift)
        elif math.prod(lengths) == n:
            self._four_step(destination, source, sign, before, after, shift, lengths)
        else:
            if before:
                self.multiply(product := self.allocate(source.count), source, before)
                source = product
            result = self.intermediate_for(destination) if after else destination
            bins, padded = (side.reindexed(P, n).for_sign(sign) for side in (result, source))
            self._bluestein(bins, padded, math.prod(lengths), shift)
            if after:
                self.multiply(destination, result, after)

    def _four_step(
        self,
        destination: Points,
        source: Points,
        sign: int,
        before: Multiplier | None,
        after: Multiplier | None,
        shift: int,
        lengths: Sequence[int],
    ) -> None:
        """Computes a DFT by the four-step algorithm, with one pass for each of `lengths`.

        Positions and bins are numbers in the mixed radix of those lengths. Pass i turns the i-th
        most significant digit of a position into the i-th least significant digit of a bin. The
        first pass also reverses the order of the digits, so that the others can work in place.
        """
        tuning = self._tuning
        digits = [self._new_dim(f"digit {i}", length) for i, length in enumerate(lengths)]
        between = self._array_between_passes(destination, source, digits)
        last_share = max(1, lengths[-1] / tuning.unshifted_points)
        shifts = distribute_shift(shift, [*lengths[:-1], last_share])
        for i, digit in enumerate(digits):
            # The pass's stages do what they can of its shift, and its store does the rest.
            dft_shift = min(shifts[i], methods.stage_shift(digit.size, tuning))
            store_scale = 2.0 ** (dft_shift - shifts[i])
            others, line = [*digits[:i], *digits[i + 1 :]], between.along(digit)
            with self._new_pass(*(others[::-1] if i else others)) as tile:
                if digit == digits[-1]:
                    bin_index = Affine.of(*digits[::-1]).substituted(digit, P)
                    bins = destination.reindexed(bin_index, digit.size).scaled(store_scale)
                    multiplier = after and after.reindexed(bin_index, digit.size)
                    tile.dft(bins, line, sign, after=multiplier, shift=dft_shift)
                    continue
                values = tile.allocate(digit.size)
                if i:
                    tile.dft(values, line, sign, shift=dft_shift)
                else:
                    position = Affine.of(*digits).substituted(digit, P)
                    inputs = source.reindexed(position, digit.size)
                    multiplier = before and before.reindexed(position, digit.size)
                    tile.dft(values, inputs, sign, before=multiplier, shift=dft_shift)
                tile.twiddle(values.for_sign(sign), volume(digits[i:]), Affine.of(*digits[i + 1 :]))
                tile.copy(line.scaled(store_scale), values)

    def _array_between_passes(
        self, destination: Points, source: Points, digits: Sequence[Dim]
    ) -> ArrayView:
        """Returns the array that the four-step passes work in, which has the digits reversed.

        The destination serves if it can hold every point and does not share the source's storage.
        """
        sources = {part.location for part in source.parts if part}
        if (
            destination.count == volume(digits)
            and self.can_hold_intermediate(destination)
            and destination.re
            and destination.re.location not in sources
        ):
            element = self.intermediate_for(destination).reindexed(Affine.of(*digits[::-1]), 1)
            return ArrayView(element, tuple(digits))
        dims = [*self._outer, *digits[::-1], *self._inner]
        return ArrayView.temporary(dims, self.draft.precision, self._tuning)

    def _chirp_and_response(self, n: int, length: int, shift: int) -> tuple[Points, Points]:
        """Returns tables if they are small enough. Otherwise setup passes compute their values."""
        if length <= self._tuning.max_table_entries:
            return super()._chirp_and_response(n, length, shift)
        if (n, length, shift) not in self.draft.chirps:
            setup = MemoryBuilder(replace(self.draft, passes=self.draft.setup_passes))
            chirp, taps, response = (setup.allocate(count) for count in (n, length, length))
            with setup.elementwise_pass(n) as (tile, (position, count)):
                roots = tile.compute_roots(ComputedRoots(2 * n, position, position, count))
                tile.copy(chirp.reindexed(position, count), roots)
                # The filter's taps are the chirp's conjugate, at positive and negative offsets.
                tile.copy(taps[:n].reindexed(position, count), roots, (1, -1))
                tile.copy(taps[:-n:-1].reindexed(position + -1, count), roots, (1, -1))
            setup.copy(gap := taps[n : length - n + 1], gap.zeros)
            setup.dft(response.scaled(2**shift / length), taps)
            self.draft.chirps[n, length, shift] = chirp, response
        return self.draft.chirps[n, length, shift]

    def _new_pass(
        self, *dims: Dim, terms: Sequence[Dim] = ()
    ) -> contextlib.AbstractContextManager[TileBuilder]:
        """Starts a pass in which `dims` cut each of this builder's lines into several."""
        return TileBuilder.over(self.draft, [*self._outer, *dims, *self._inner], terms)

    def _new_dim(self, name: str, size: int) -> Dim:
        """Returns a dimension that no earlier pass has."""
        return Dim(f"{name} after {len(self.draft.passes)}", size)
