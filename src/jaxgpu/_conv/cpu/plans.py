"""The CPU's convolution planner.

The operands are transformed along every axis but the last Leg's. Where its lines suit a tile, one
pass then transforms, multiplies, sums and inverts them, and only a spectrum that several lines
share goes through memory.
"""

import functools
from collections.abc import Sequence

from jaxgpu._conv.cpu.legs import Leg, legs_of
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, A, B, Packing
from jaxgpu._fft.cpu import methods, schedule
from jaxgpu._fft.cpu.affine import Dim, proper, volume
from jaxgpu._fft.cpu.builder import Plan
from jaxgpu._fft.cpu.in_memory import InMemory
from jaxgpu._fft.cpu.in_tile import InTile
from jaxgpu._fft.cpu.plans import building
from jaxgpu._fft.cpu.views import Array, Points, axis_dims
from jaxgpu._program.model import Program


@functools.lru_cache(maxsize=128)
def plan(problem: Problem) -> Program:
    planner = _Planner(problem)
    planner.run()
    name = problem.algorithm({leg.axis: leg.layout for leg in planner.legs})
    return schedule.program(name, problem.buffers, planner.made)


class _Planner:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.legs, self.made = problem, legs_of(problem), Plan(problem.precision)
        self.spectral = {Form.RESPONSE: B, Form.CROSS_SPECTRUM: RESULT}.get(problem.form)
        """The role of the array that is a spectrum already, if one is."""
        # A reversed real signal has the conjugate spectrum, and a complex one that of the other
        # sign. A response is reversed by changing both signs around it.
        reverses = problem.correlates or problem.form is Form.CROSS_SPECTRUM
        self.conjugates = reverses and problem.is_real and problem.form is not Form.RESPONSE
        sign = 1 if reverses and not self.conjugates else -1
        self.signs = (sign, 0, -sign) if problem.form is Form.RESPONSE else (-1, sign, 1)
        """Of the exponents in the transforms of A, B and RESULT."""

    def run(self) -> None:
        *outer, last = self.legs
        operands = {role: self._array(role) for role in (A, B)}
        # What is shared goes first, so that the passes of the rest can share a launch.
        roles = sorted(operands, key=lambda role: volume(self._lines(operands[role], role)))
        results = [self._array(RESULT)]
        for leg in outer if self.spectral != RESULT else ():
            results.append(self._spectrum_like(results[-1], RESULT, leg))
        result = results.pop()

        lines = self._lines(result, RESULT)
        fuses = methods.fits_tile(last.points, volume(lines))
        terms: dict[Dim, None] = {}
        for role in roles:
            for leg in outer if role != self.spectral else ():
                operands[role] = self._forward(operands[role], role, leg)
            own = self._lines(operands[role], role)
            terms |= dict.fromkeys(dim for dim in own if dim not in lines)
            is_shared = role == roles[0] and not set(own) >= self._batch(operands, result)
            if role != self.spectral and (is_shared or not fuses):
                operands[role] = self._forward(operands[role], role, last)

        (self._in_tile if fuses else self._in_memory)(operands[A], operands[B], result, [*terms])
        for leg, target in reversed(list(zip(outer, results, strict=False))):
            self._inverse(target, result, leg)
            result = target

    def _way(self, role: int) -> tuple[int, bool]:
        """The sign of an array's transforms, and whether they divide by their gain."""
        return self.signs[role], role == self.problem.normalised_role

    def _array(self, role: int) -> Array:
        shape = self.problem.arrays[role].shape
        dims = axis_dims(shape)
        if role == self.spectral:
            for leg in self.legs:
                dims[leg.axis] = leg.bins._replace(size=shape[leg.axis])
            array = Array.of(self.problem.buffers[role], dims)
            for leg in self.legs:
                dims[leg.axis] = leg.bins  # a response may be the same for every bin
            return Array(array.points, tuple(dims))
        array = Array.of(self.problem.buffers[role], dims)
        for leg in self.legs:
            array = leg.windowed(array, dims[leg.axis], role)
        return array

    def _lines(self, array: Array, role: int) -> tuple[Dim, ...]:
        """Those along the last Leg's axis."""
        last = self.legs[-1]
        return proper(dim for dim in array.dims if dim not in (last.bins, last.window(role)))

    def _batch(self, operands: dict[int, Array], result: Array) -> set[Dim]:
        """What the products have besides the transformed axes."""
        every = {dim for array in (*operands.values(), result) for dim in proper(array.dims)}
        return every - {dim for leg in self.legs for dim in (leg.bins, *map(leg.window, range(3)))}

    def _spectrum_like(self, array: Array, role: int, leg: Leg) -> Array:
        outer, inner = array.around(leg.window(role))
        return Array.temporary([*outer, leg.bins, *inner], self.problem.precision)

    def _forward(self, x: Array, role: int, leg: Leg) -> Array:
        y = self._spectrum_like(x, role, leg)
        with building(self.made, leg.points, *y.around(leg.bins)) as builder:
            leg.forward(builder, y.along(leg.bins), leg.positions(x, role), *self._way(role))
        return y

    def _inverse(self, y: Array, x: Array, leg: Leg) -> None:
        with building(self.made, leg.points, *x.around(leg.bins)) as builder:
            leg.inverse(builder, leg.positions(y, RESULT), x.along(leg.bins), *self._way(RESULT))

    def _in_tile(self, a: Array, b: Array, result: Array, terms: Sequence[Dim]) -> None:
        leg = self.legs[-1]
        with InTile.over(self.made, self._lines(result, RESULT), terms) as tile:

            def spectrum(array: Array, role: int) -> Points:
                if leg.bins in array.dims:
                    return array.along(leg.bins)
                own = tile.new(leg.bins.size)
                leg.forward(tile, own, leg.positions(array, role), *self._way(role))
                return own

            x, y = spectrum(a, A), spectrum(b, B)
            product = x if x.is_held else y if y.is_held else tile.new(x.count)
            for stretch in self._stretches(product, x, y):
                tile.product(*stretch, self.conjugates)
            product = tile.summed(product) if terms else product
            if self.spectral == RESULT:
                tile.copy(result.along(leg.bins), product)
            else:
                leg.inverse(tile, leg.positions(result, RESULT), product, *self._way(RESULT))

    def _in_memory(self, a: Array, b: Array, result: Array, terms: Sequence[Dim]) -> None:
        leg = self.legs[-1]
        products = result if self.spectral == RESULT else self._spectrum_like(result, RESULT, leg)
        builder = InMemory(self.made, *products.around(leg.bins))
        for to, x, y in self._stretches(*(each.along(leg.bins) for each in (products, a, b))):
            with builder.tiled(to.count, terms) as (tile, at, steps):
                product = tile.near(x.spread(at, steps))
                tile.product(product, product, y.spread(at, steps), self.conjugates)
                tile.copy(to.spread(at, steps), tile.summed(product) if terms else product)
        if products is not result:
            self._inverse(result, products, leg)

    def _stretches(self, to: Points, a: Points, b: Points) -> list[tuple[Points, Points, Points]]:
        """A real filter of one axis ignores the imaginary parts of bins 0 and n / 2, even NaN."""
        layout = self.legs[-1].layout
        if self.spectral != B or layout.packing is not Packing.HALF_SPECTRUM or not b.im:
            return [(to, a, b)]
        rest, ends = slice(1, (layout.size + 1) // 2), slice(None, None, (layout.size + 1) // 2)
        return [(to[rest], a[rest], b[rest]), (to[ends], a[ends], b[ends].real)]
