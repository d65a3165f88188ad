"""Builds one pass, whose lanes are lines. Statements load and store whatever is not in the tile."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cpu import convolved, costs, methods, twiddles
from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, P, proper
from jaxgpu._fft.cpu.builder import Builder, Plan
from jaxgpu._fft.cpu.passes import Code, Field, Operation, Pass
from jaxgpu._fft.cpu.transfers import Transfer, merged
from jaxgpu._fft.cpu.views import Factor, Part, Points, Roots, Slots
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._fft.scaling import distribute_shift
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import ceil_div

# The slots that stand in for an absent part, when it is read and when it is written.
ZERO, DISCARD = Part(Slots(1), Affine()), Part(Slots(1), Affine())

_COLUMN_BYTES = 256  # of each row, to move at once
_MOST_LINES = 128  # Lines::kMost in csrc/cpu/fft/lines.h
_SMALL_BYTES, _LARGE_BYTES = 2**14, 2**18  # of tiles that move together


class InTile(Builder):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._operations: list[Operation] = []
        self._repeated = 0
        self._column_parts = 0

    @classmethod
    @contextlib.contextmanager
    def over(
        cls, plan: Plan, lines: Sequence[Dim], terms: Sequence[Dim] = ()
    ) -> Iterator["InTile"]:
        """Adds the pass to the plan at the end. Statements up to `summed` run for each term."""
        yield (tile := cls(plan))
        if any(operation.code is Code.STORE for operation in tile._operations):
            how = tile._width(), tile._repeated, tuple(tile._operations)
            plan.passes.append(Pass(proper(lines), proper(terms), *how))

    def new(self, count: int, is_complex: bool = True) -> Points:
        return Points.of(Slots(count * (1 + is_complex)), P, count, is_complex)

    def is_near(self, points: Points) -> bool:
        return points.is_held

    def copy(self, to: Points, source: Points, scales: tuple[float, float] = (1, 1)) -> None:
        if not to.is_held and not source.is_held:
            source = self._held(source)
        loads, stores = [], []
        for target, part, scale in zip(to.parts, source.parts, scales, strict=True):
            if target and not target.is_held:
                stores.append(Transfer.of(target, part or ZERO, to.count, scale if part else 1))
            elif target and part and not part.is_held:
                loads.append(Transfer.of(part, target, to.count, scale))
                self._clear_outside(Points(target, None, to.count), loads[-1].positions)
            elif target and (target != part or scale != 1):
                fields = target, part or ZERO, float(scale if part else 1)
                self._emit(Code.COPY, to.count, fields, costs.COPIED)
        for code, transfers in (Code.LOAD, loads), (Code.STORE, stores):
            for transfer in merged(transfers):
                self._operations.append(transfer.operation(code))
                if transfer.is_columns():
                    self._column_parts = max(self._column_parts, len(transfer.held))

    def product(self, to: Points, a: Points, b: Factor, conjugates_b: bool = False) -> None:
        held, factor = self._held(a), self._factor(b)
        with self._result(to, held if held is not a else None) as result:
            fields = int(conjugates_b), *_written(result), *_read(held), *factor
            self._emit(Code.PRODUCT, to.count, fields, costs.PRODUCT)

    def add(self, to: Points, a: Points, b: Points) -> None:
        for fields in zip(_written(to), _read(a), _read(b), strict=True):
            self._emit(Code.ADD, to.count, fields, costs.COPIED)

    def summed(self, term: Points) -> Points:
        """The compensated sum of `term` over the pass's terms. All before it runs for each."""
        total, error = self.new(term.count), self.new(term.count)
        for fields in zip(_written(total), _written(error), _read(term), strict=True):
            self._emit(Code.ACCUMULATE, term.count, fields, costs.PRODUCT)
        self._repeated = len(self._operations)
        return total

    def permute(self, to: Points, source: Points, index: Buffer, scatters: bool) -> None:
        fields = index, int(scatters), *_written(to), *_read(source)
        self._emit(Code.PERMUTE, index.size, fields, costs.PRODUCT)

    def untangle(
        self, to: tuple[Points, Points], source: tuple[Points, Points], roots: Factor, scale: float
    ) -> None:
        (bins, mirrors), factor = map(self._held, source), self._factor(roots)
        with self._result(to[0]) as first, self._result(to[1]) as second:
            views = *_written(first), *_written(second), *_read(bins), *_read(mirrors)
            self._emit(
                Code.UNTANGLE, bins.count, (float(scale), *views, *factor), 3 * costs.PRODUCT
            )

    def roots(self, roots: Roots, less: float = 0) -> Points:
        """Computes them in the tile, and subtracts `less` before they are rounded."""
        table, bits = tables.split_roots(roots.order, range(roots.order), np.dtype(np.complex128))
        result = self.new(roots.size)
        fields = roots.order, table, bits, float(less), *_written(result), roots.u, roots.v
        self._emit(Code.ROOTS, roots.size, fields, costs.ROOT)
        return result

    def twiddle(self, values: Points, order: int, v: Affine) -> None:
        """Multiplies position p of each line by exp(-2 pi i p v / order)."""
        run = math.isqrt(values.count - 1) + 1
        seeds = twiddles.twiddle_seeds(order, v, values.count, run, self.plan.precision)
        if seeds:
            both = self._held(seeds)
            fine, coarse = both[:run], both[run:]
        else:
            fine = self.roots(Roots(order, P, v, run), less=1)
            coarse = self.roots(Roots(order, P * run, v, ceil_div(values.count, run)))
        fields = run, *_written(values), *_read(coarse), *_read(fine)
        self._emit(Code.TWIDDLE, values.count, fields, 2 * costs.PRODUCT)

    def dft(
        self,
        to: Points,
        source: Points,
        sign: int = -1,
        before: Factor | None = None,
        after: Factor | None = None,
        shift: int = 0,
    ) -> None:
        n = max(to.count, source.count)
        if before or source.count < n or not _has_one_step(source):
            padded = self.new(n)
            head = padded[: source.count]
            if before and source.is_held:
                self.product(head, source, before)
            else:
                self.copy(head, source)
                if before:
                    self.product(head, head, before)
            self._clear_outside(padded, range(source.count))
            source = padded
        result = to if to.count == n and _has_one_step(to) else self.new(n)
        sides = [each.swapped if sign > 0 else each for each in (result, source)]
        self._forward(sides[0], sides[1], shift)
        head = result[: to.count]
        if after:
            self.product(to if to.is_held else head, head, after)
        if result is not to and not (after and to.is_held):
            self.copy(to, head)

    def _forward(self, to: Points, source: Points, shift: int) -> None:
        n, method = to.count, methods.method(to.count)
        assert method
        if n == 1:
            self.copy(to, source)
        elif method.length > n:
            convolved.bluestein(self, to, source, method.length, shift)
        elif method.length < n:
            convolved.rader(self, to, source, shift)
        else:
            cost, radices = methods.stages(n)
            # The innermost stage is listed last, and has no twiddles to take a share.
            shifts = (
                (*distribute_shift(shift, radices[:0:-1])[::-1], 0) if radices[1:] else (shift,)
            )
            assert not shifts[-1]
            table = twiddles.stage_table(radices, shifts, self.plan.precision) or -1
            fields = table, len(radices), *_written(to), *_read(source), *radices
            self._emit(Code.TRANSFORM, n, [*fields, *(2.0**-bits for bits in shifts)], cost)

    def _emit(self, code: Code, count: int, fields: Sequence[Field], cost: float) -> None:
        if count:
            total = costs.OPERATION + cost * count
            self._operations.append(Operation(code, count, tuple(fields), total))

    def _clear_outside(self, points: Points, kept: range) -> None:
        for rest in (points[: kept.start], points[kept.stop :]) if kept else (points,):
            self.copy(rest, rest.nothing)

    def _held(self, points: Points) -> Points:
        if points.is_held:
            return points
        own = self.new(points.count)
        own = Points(points.re and own.re, points.im and own.im, own.count)
        self.copy(own, points)
        return own

    @contextlib.contextmanager
    def _result(self, to: Points, spare: Points | None = None) -> Iterator[Points]:
        if to.is_held:
            yield to
        else:
            yield (own := spare if spare and all(spare.parts) else self.new(to.count))
            self.copy(to, own)

    def _factor(self, factor: Factor) -> tuple[Field, ...]:
        if isinstance(factor, Roots):
            return -1, *_read(self._roots_by_steps(factor))
        if shared := twiddles.shared_by_lines(factor, self.plan.precision):
            return shared
        return -1, *_read(self._held(factor))

    def _roots_by_steps(self, roots: Roots) -> Points:
        """Where the power is linear, only each line's first root has to be computed."""
        if roots.v != Affine(1):
            return self.roots(roots)
        first = self.roots(roots._replace(size=1))
        step, result = roots.u.coefficient(POSITION), self.new(roots.size)
        steps = tables.roots(roots.order, range(0, roots.size * step, step), self.plan.precision)
        repeated = first.changed(lambda part: part.substituted(POSITION, Affine()))
        self.product(result, replace(repeated, count=roots.size), Points.of_table(steps))
        return result

    def _width(self) -> int:
        """The fewest lines to move together. Short lines move in bulk, and columns in stretches
        of their rows."""
        itemsize = self.plan.precision.itemsize
        line_bytes = itemsize * max(operation.count for operation in self._operations)
        width = _SMALL_BYTES // line_bytes
        if self._column_parts:
            columns = 2 * _COLUMN_BYTES // (itemsize * self._column_parts)
            width = max(width, min(columns, _LARGE_BYTES // line_bytes))
        return floor_power_of_two(min(width, _MOST_LINES))


def _read(points: Points) -> tuple[Part, Part]:
    return points.re or ZERO, points.im or ZERO


def _written(points: Points) -> tuple[Part, Part]:
    return points.re or DISCARD, points.im or DISCARD


def _has_one_step(points: Points) -> bool:
    """Whether a Transform can use them as they are."""
    re, im = points.parts
    return bool(re and im and points.is_held and re.address.terms == im.address.terms)
