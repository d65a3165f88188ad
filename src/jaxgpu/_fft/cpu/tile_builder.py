"""This module builds a single pass, in which each lane of a tile holds one whole line."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxgpu._fft import tables
from jaxgpu._fft.algorithms import Dft
from jaxgpu._fft.cpu import methods, twiddles
from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, P, squeezed
from jaxgpu._fft.cpu.builder import Builder, Draft
from jaxgpu._fft.cpu.passes import (
    DISCARD,
    MAX_LINES_AT_ONCE,
    NO_STORAGE,
    ZERO,
    CpuPass,
    Instruction,
    Opcode,
    RecordField,
)
from jaxgpu._fft.cpu.transfers import Transfer, merged
from jaxgpu._fft.cpu.views import ComputedRoots, Multiplier, Points, RealView, Slots
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._fft.scaling import response_shift
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import ceil_div


class TileBuilder(Builder):
    """A TileBuilder turns statements into the instructions of one pass.

    Points are local if they are in the tile. A statement loads any operand that is in memory, and
    stores its result if the destination is in memory.
    """

    def __init__(self, draft: Draft) -> None:
        self.draft, self._tuning = draft, draft.tuning
        self._instructions: list[Instruction] = []
        self._term_instructions = 0
        # A transfer of columns moves up to this many numbers for each position, or 0 if none does.
        self._column_parts = 0

    @classmethod
    @contextlib.contextmanager
    def over(
        cls, draft: Draft, lines: Sequence[Dim], terms: Sequence[Dim] = ()
    ) -> Iterator["TileBuilder"]:
        """Gives the builder of a pass over those lines, and adds the pass to the draft at the end.

        The statements up to `sum_over_terms` run once for each term. A pass that stores nothing is
        dropped.
        """
        yield (tile := cls(draft))
        if any(instruction.opcode is Opcode.STORE for instruction in tile._instructions):
            cpu_pass = CpuPass(
                squeezed(lines),
                squeezed(terms),
                tile._lines_at_once(),
                tile._term_instructions,
                tuple(tile._instructions),
            )
            draft.passes.append(cpu_pass)

    def allocate(self, count: int, is_complex: bool = True) -> Points:
        return Points.of(Slots(count * (1 + is_complex)), P, count, is_complex)

    def is_local(self, points: Points) -> bool:
        return points.is_in_tile

    def copy(
        self, destination: Points, source: Points, scales: tuple[float, float] = (1, 1)
    ) -> None:
        if not destination.is_in_tile and not source.is_in_tile:
            source = self._loaded(source)
        count, loads, stores = destination.count, [], []
        for written, read, scale in zip(destination.parts, source.parts, scales, strict=True):
            if written and not written.is_in_tile:
                stores.append(Transfer.of(written, read or ZERO, count, scale if read else 1))
            elif written and read and not read.is_in_tile:
                loads.append(Transfer.of(read, written, count, scale))
                self._clear_outside(Points(written, None, count), loads[-1].positions)
            elif written and (written != read or scale != 1):
                fields = written, read or ZERO, float(scale if read else 1)
                self._emit(Opcode.COPY, count, fields, self._tuning.copy_cost)
        for opcode, transfers in (Opcode.LOAD, loads), (Opcode.STORE, stores):
            for transfer in merged(transfers):
                self._instructions.append(transfer.instruction(opcode, self._tuning))
                if transfer.moves_columns:
                    self._column_parts = max(self._column_parts, len(transfer.tile_views))

    def multiply(
        self, destination: Points, source: Points, multiplier: Multiplier, conjugates: bool = False
    ) -> None:
        """Multiplies each point by the multiplier, or with `conjugates` by its conjugate."""
        loaded, multiplier_fields = self._loaded(source), self._multiplier_fields(multiplier)
        with self._result(destination, reusable=None if loaded is source else loaded) as result:
            fields = int(conjugates), *_written(result), *_read(loaded), *multiplier_fields
            self._emit(Opcode.MULTIPLY, destination.count, fields, self._tuning.multiply_cost)

    def sum_over_terms(self, term: Points) -> Points:
        """Returns the compensated sum of `term`. All earlier statements run once for each term."""
        total, error = self.allocate(term.count), self.allocate(term.count)
        for fields in zip(_written(total), _written(error), _read(term), strict=True):
            self._emit(Opcode.ACCUMULATE, term.count, fields, self._tuning.multiply_cost)
        self._term_instructions = len(self._instructions)
        return total

    def real_fft_process(
        self,
        destination: tuple[Points, Points],
        source: tuple[Points, Points],
        roots: Multiplier,
        scale: float,
    ) -> None:
        (bins, mirrors), root_fields = map(self._loaded, source), self._multiplier_fields(roots)
        with self._result(destination[0]) as new_bins, self._result(destination[1]) as new_mirrors:
            views = *_written(new_bins), *_written(new_mirrors), *_read(bins), *_read(mirrors)
            fields = float(scale), *views, *root_fields
            self._emit(Opcode.REAL_FFT_PROCESS, bins.count, fields, 3 * self._tuning.multiply_cost)

    def compute_roots(self, roots: ComputedRoots, minus: float = 0) -> Points:
        """Computes the roots in the tile, and subtracts `minus` from each before it is rounded."""
        table, bits = twiddles.split_roots(roots.order)
        result = self.allocate(roots.size)
        fields = roots.order, table, bits, float(minus), *_written(result), roots.u, roots.v
        self._emit(Opcode.COMPUTE_ROOTS, roots.size, fields, self._tuning.root_cost)
        return result

    def twiddle(self, values: Points, order: int, v: Affine) -> None:
        """Multiplies position p of each line by exp(-2 pi i p v / order), in place.

        Each twiddle is the product of a coarse root and a fine one, so a line of n points needs
        only about 2 sqrt(n) roots.
        """
        count, precision = values.count, self.draft.precision
        fine_count = math.isqrt(count - 1) + 1
        if table := twiddles.fine_and_coarse(order, v, count, fine_count, precision, self._tuning):
            loaded = self._loaded(table)
            fine, coarse = loaded[:fine_count], loaded[fine_count:]
        else:
            coarse_count = ceil_div(count, fine_count)
            fine = self.compute_roots(ComputedRoots(order, P, v, fine_count), minus=1)
            coarse = self.compute_roots(ComputedRoots(order, P * fine_count, v, coarse_count))
        fields = fine_count, *_written(values), *_read(coarse), *_read(fine)
        self._emit(Opcode.TWIDDLE, count, fields, 2 * self._tuning.multiply_cost)

    def dft(
        self,
        destination: Points,
        source: Points,
        sign: int = -1,
        before: Multiplier | None = None,
        after: Multiplier | None = None,
        shift: int = 0,
    ) -> None:
        n = max(destination.count, source.count)
        if before or source.count < n or not _suits_dft_instruction(source):
            padded = self.allocate(n)
            head = padded[: source.count]
            if before and source.is_in_tile:
                self.multiply(head, source, before)
            else:
                self.copy(head, source)
                if before:
                    self.multiply(head, head, before)
            self._clear_outside(padded, range(source.count))
            source = padded
        writes_directly = destination.count == n and _suits_dft_instruction(destination)
        result = destination if writes_directly else self.allocate(n)
        self._forward_dft(result.for_sign(sign), source.for_sign(sign), shift)
        head = result[: destination.count]
        if after:
            self.multiply(destination if destination.is_in_tile else head, head, after)
        if not writes_directly and not (after and destination.is_in_tile):
            self.copy(destination, head)

    def butterflies(self, source: Points, radix: int, sign: int, along_last: bool) -> Points:
        """Views local points as a matrix, and returns the transpose of its DFT along one axis.

        That axis has length `radix`, and is the matrix's last or else its first. A call for each
        axis of a row-major array therefore transforms them all, and leaves them in their order.
        """
        result, count = self.allocate(source.count), source.count // radix
        # These are the strides between the butterflies, and between the points of each.
        read, written = ((radix, 1), (1, count)) if along_last else ((1, count), (radix, 1))
        fields: list[RecordField] = [radix]
        for points, (stride, step) in (result, written), (source, read):
            re, im = _read(points[::stride].for_sign(sign))
            fields += re, im, re.address.coefficient(POSITION) // stride * step
        self._emit(Opcode.BUTTERFLIES, count, fields, radix * self._tuning.stage_cost(radix))
        return result

    def _forward_dft(self, destination: Points, source: Points, shift: int) -> None:
        chosen = methods.tile_dft(destination.count, self._tuning)
        assert chosen
        if destination.count == 1:
            self.copy(destination, source)
        elif chosen.dft is Dft.BLUESTEIN:
            self._bluestein(destination, source, chosen.length, shift)
        elif chosen.dft is Dft.RADER:
            self._rader(destination, source, shift)
        else:
            self._cooley_tukey(destination, source, shift)

    def _cooley_tukey(self, destination: Points, source: Points, shift: int) -> None:
        n, precision = destination.count, self.draft.precision
        cost, table, radices, scales = twiddles.stages(n, shift, precision, self._tuning)
        fields = table, len(radices), *_written(destination), *_read(source), *radices, *scales
        self._emit(Opcode.SCALED_DFT, n, fields, cost)

    def _rader(self, destination: Points, source: Points, shift: int) -> None:
        """Computes a forward DFT of prime length by Rader's algorithm.

        When all points but the first are put in the order of a primitive root's powers, their DFT
        is a circular correlation with the roots of unity. Only a tile can permute points, so a
        MemoryBuilder has no such method.
        """
        n = destination.count
        second_shift = response_shift(shift, n)
        powers, response = tables.rader_tables(n, second_shift, self.draft.precision)
        first, total, others = self.allocate(1), self.allocate(1), self.allocate(powers.size)
        self.copy(first, source[:1], (2.0**-shift,) * 2)
        self._permute(others, source, powers, scatters=False)
        self.dft(others, others, shift=shift)
        self._add(total, others[:1], first)
        self.multiply(others, others, Points.of_table(response))
        # Every result includes the first point, which the second DFT spreads from bin 0.
        self.copy(first, first, (2.0**second_shift,) * 2)
        self._add(others[:1], others[:1], first)
        self.dft(others, others, shift=second_shift)
        self._permute(destination, others, powers, scatters=True)
        self.copy(destination[:1], total)

    def _add(self, destination: Points, a: Points, b: Points) -> None:
        for fields in zip(_written(destination), _read(a), _read(b), strict=True):
            self._emit(Opcode.ADD, destination.count, fields, self._tuning.copy_cost)

    def _permute(self, destination: Points, source: Points, index: Buffer, scatters: bool) -> None:
        fields = index, int(scatters), *_written(destination), *_read(source)
        self._emit(Opcode.PERMUTE, index.size, fields, self._tuning.multiply_cost)

    def _emit(
        self, opcode: Opcode, count: int, fields: Sequence[RecordField], position_cost: float
    ) -> None:
        if count:
            cost = self._tuning.instruction_cost + position_cost * count
            points = count if opcode is Opcode.SCALED_DFT else 0
            self._instructions.append(Instruction(opcode, count, tuple(fields), cost, 0, points))

    def _clear_outside(self, points: Points, kept: range) -> None:
        for outside in (points[: kept.start], points[kept.stop :]) if kept else (points,):
            self.copy(outside, outside.zeros)

    def _loaded(self, points: Points) -> Points:
        """Returns the points in the tile, and loads them first if they are in memory."""
        if points.is_in_tile:
            return points
        slots = self.allocate(points.count)
        loaded = Points(points.re and slots.re, points.im and slots.im, points.count)
        self.copy(loaded, points)
        return loaded

    @contextlib.contextmanager
    def _result(self, destination: Points, reusable: Points | None = None) -> Iterator[Points]:
        """Gives slots for an instruction's result, and stores them if `destination` is in memory.

        `reusable` offers slots whose contents the caller will not need again.
        """
        if destination.is_in_tile:
            yield destination
        else:
            slots = (
                reusable if reusable and all(reusable.parts) else self.allocate(destination.count)
            )
            yield slots
            self.copy(destination, slots)

    def _multiplier_fields(self, multiplier: Multiplier) -> tuple[RecordField, ...]:
        """Returns a Multiplier record of format.h, and brings its values to the tile if need be."""
        if isinstance(multiplier, ComputedRoots):
            return NO_STORAGE, *_read(self._roots_in_tile(multiplier))
        if shared := self._shared_multiplier_fields(multiplier):
            return shared
        return NO_STORAGE, *_read(self._loaded(multiplier))

    def _shared_multiplier_fields(self, multiplier: Points) -> tuple[RecordField, ...] | None:
        """Returns the record of a multiplier that can stay in memory, as all lines share it."""
        re, im = multiplier.parts
        if not re or not im or re.location != im.location or isinstance(re.location, Slots):
            return None
        fields: list[RecordField] = [re.location]
        for part in re, im:
            if part.address.dims - {POSITION} or part.scale != 1:
                return None
            if not part.is_lossless(multiplier.count, self.draft.precision):
                return None
            fields += part.address.start, part.address.coefficient(POSITION)
        return tuple(fields)

    def _roots_in_tile(self, roots: ComputedRoots) -> Points:
        """Computes the roots. If their exponent is linear, only each line's first is computed.

        The others are then that root times a small table, which all lines share.
        """
        if roots.v != Affine(1):
            return self.compute_roots(roots)
        first = self.compute_roots(roots._replace(size=1))
        stride, result = roots.u.coefficient(POSITION), self.allocate(roots.size)
        powers = range(0, roots.size * stride, stride)
        ratios = Points.of_table(tables.roots(roots.order, powers, self.draft.precision))
        repeated = first.map_parts(lambda part: part.substituted(POSITION, Affine()))
        self.multiply(result, replace(repeated, count=roots.size), ratios)
        return result

    def _lines_at_once(self) -> int:
        """Chooses how many lines to load together, which is many if they are short or columns."""
        tuning, itemsize = self._tuning, self.draft.precision.itemsize
        line_bytes = itemsize * max(instruction.count for instruction in self._instructions)
        # A line of real numbers takes only half as much of the tile.
        held_bytes = max(
            max(each.nbytes, each.dft_points * itemsize) for each in self._instructions
        )
        lines = tuning.short_lines_bytes // held_bytes
        if self._column_parts:
            columns = 2 * tuning.column_run_bytes // (itemsize * self._column_parts)
            lines = max(lines, min(columns, tuning.max_columns_bytes // line_bytes))
        return floor_power_of_two(min(lines, MAX_LINES_AT_ONCE))


def _read(points: Points) -> tuple[RealView, RealView]:
    return points.re or ZERO, points.im or ZERO


def _written(points: Points) -> tuple[RealView, RealView]:
    return points.re or DISCARD, points.im or DISCARD


def _suits_dft_instruction(points: Points) -> bool:
    """Returns whether both parts of the points are in the tile, with the same stride."""
    re, im = points.parts
    return bool(
        re and im and points.is_in_tile and re.address.coefficients == im.address.coefficients
    )
