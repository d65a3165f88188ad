"""This module is the CPU's convolution planner, which multiplies spectra from the FFT's passes.

Both operands are first transformed along every convolved axis but one, the *multiply axis*. If the
lines along that axis suit a tile, one pass then transforms, multiplies, sums and inverts them, and
only a spectrum that several lines share goes through memory. Otherwise the multiplication is a pass
of its own. Last, the result is transformed back along the other axes.
"""

import functools
from collections.abc import Sequence

from jaxgpu._conv.cpu.axis_dfts import AxisDft, choose_axis_dfts
from jaxgpu._conv.cpu.tuning import Tuning
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, A, B, Packing
from jaxgpu._fft.cpu import methods, schedule
from jaxgpu._fft.cpu.affine import Dim, squeezed, volume
from jaxgpu._fft.cpu.builder import Builder, Draft
from jaxgpu._fft.cpu.memory_builder import MemoryBuilder, builder_for
from jaxgpu._fft.cpu.tile_builder import TileBuilder
from jaxgpu._fft.cpu.views import ArrayView, Points, axis_dims
from jaxgpu._program.model import Program


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, tuning: Tuning) -> Program:
    """Returns the Program that computes the convolution on any CPU."""
    dfts, draft = choose_axis_dfts(problem, tuning), Draft(problem.precision, tuning.transforms)
    _CpuConvolution(problem, dfts, draft).add_passes()
    algorithm = problem.algorithm({dft.axis: dft.layout for dft in dfts})
    return schedule.program(algorithm, problem.buffers, draft)


class _CpuConvolution:
    """A _CpuConvolution adds the passes of one convolution to a Draft.

    A `role` says which of the three arrays is meant: A, B or RESULT.
    """

    def __init__(self, problem: Problem, dfts: Sequence[AxisDft], draft: Draft) -> None:
        self.problem, self.dfts, self.draft = problem, dfts, draft
        self.multiply_dft = dfts[-1]
        self.spectrum_role = {Form.RESPONSE: B, Form.CROSS_SPECTRUM: RESULT}.get(problem.form)
        """The array with this role, if there is one, is a spectrum and is not transformed."""
        # A correlation reverses B. A reversed real signal has the conjugate spectrum, and a
        # reversed complex signal has the spectrum of the other sign. A response is reversed by
        # changing the signs of both transforms around it.
        reverses = problem.correlates or problem.form is Form.CROSS_SPECTRUM
        self.conjugates = reverses and problem.is_real and problem.form is not Form.RESPONSE
        sign = 1 if reverses and not self.conjugates else -1
        self.signs = (sign, 0, -sign) if problem.form is Form.RESPONSE else (-1, sign, 1)
        """The transforms of A, B and RESULT have these signs in their exponents."""

    def add_passes(self) -> None:
        other_dfts = self.dfts[:-1]
        operands = {role: self._array_view(role) for role in (A, B)}
        # The operand with fewer lines may be shared, so it goes first. The passes of the other
        # operand and of the result are then consecutive, and can share a launch.
        roles = sorted(operands, key=lambda role: volume(self._line_dims(operands[role], role)))
        # Each inverse transform along another axis reads the array after its own in this list.
        results = [self._array_view(RESULT)]
        for dft in other_dfts if self.spectrum_role != RESULT else ():
            results.append(self._new_spectrum(results[-1], RESULT, dft))
        result = results.pop()

        result_dims = self._line_dims(result, RESULT)
        is_fused = methods.takes_one_pass(
            self.multiply_dft.length, volume(result_dims), self.draft.tuning
        )
        # The products are summed over the dimensions that an operand has and the result lacks.
        terms: dict[Dim, None] = {}
        for role in roles:
            for dft in other_dfts if role != self.spectrum_role else ():
                operands[role] = self._forward_passes(operands[role], role, dft)
            dims = self._line_dims(operands[role], role)
            terms |= dict.fromkeys(dim for dim in dims if dim not in result_dims)
            is_shared = role == roles[0] and not set(dims) >= self._batch_dims(operands, result)
            if role != self.spectrum_role and (is_shared or not is_fused):
                operands[role] = self._forward_passes(operands[role], role, self.multiply_dft)

        multiply = self._fused_multiply_pass if is_fused else self._separate_multiply_pass
        multiply(operands[A], operands[B], result, [*terms])
        for dft, destination in reversed(list(zip(other_dfts, results, strict=False))):
            self._inverse_passes(destination, result, dft)
            result = destination

    def _fused_multiply_pass(
        self, a: ArrayView, b: ArrayView, result: ArrayView, terms: Sequence[Dim]
    ) -> None:
        """Adds one pass that multiplies the spectra, with the DFTs along the multiply axis."""
        dft = self.multiply_dft
        with TileBuilder.over(self.draft, self._line_dims(result, RESULT), terms) as tile:

            def spectrum_of(array: ArrayView, role: int) -> Points:
                if dft.bins in array.dims:
                    return array.along(dft.bins)
                spectrum = tile.allocate(dft.bins.size)
                self._forward(tile, spectrum, array, role, dft)
                return spectrum

            x, y = spectrum_of(a, A), spectrum_of(b, B)
            product = x if x.is_in_tile else y if y.is_in_tile else tile.allocate(x.count)
            for slices in self._slices_to_multiply(product, x, y):
                tile.multiply(*slices, self.conjugates)
            product = tile.sum_over_terms(product) if terms else product
            if self.spectrum_role == RESULT:
                tile.copy(result.along(dft.bins), product)
            else:
                self._inverse(tile, result, product, dft)

    def _separate_multiply_pass(
        self, a: ArrayView, b: ArrayView, result: ArrayView, terms: Sequence[Dim]
    ) -> None:
        """Multiplies spectra that are in memory, and then inverts along the multiply axis."""
        dft, wants_spectrum = self.multiply_dft, self.spectrum_role == RESULT
        products = result if wants_spectrum else self._new_spectrum(result, RESULT, dft)
        builder = MemoryBuilder(self.draft, *products.around(dft.bins))
        spectra = (array.along(dft.bins) for array in (products, a, b))
        for destination, x, y in self._slices_to_multiply(*spectra):
            with builder.elementwise_pass(destination.count, terms) as (tile, chunk):
                product = tile.local(x.reindexed(*chunk))
                tile.multiply(product, product, y.reindexed(*chunk), self.conjugates)
                product = tile.sum_over_terms(product) if terms else product
                tile.copy(destination.reindexed(*chunk), product)
        if not wants_spectrum:
            self._inverse_passes(result, products, dft)

    def _slices_to_multiply(
        self, product: Points, a: Points, b: Points
    ) -> list[tuple[Points, Points, Points]]:
        """Cuts the spectra into slices that one statement each can multiply.

        A real filter of one axis must ignore the imaginary parts of its response at bins 0 and
        n / 2, even if they are NaN. Those bins therefore get a slice of their own.
        """
        layout = self.multiply_dft.layout
        if self.spectrum_role != B or layout.packing is not Packing.HALF_SPECTRUM or not b.im:
            return [(product, a, b)]
        inside, ends = slice(1, (layout.size + 1) // 2), slice(None, None, (layout.size + 1) // 2)
        return [(product[inside], a[inside], b[inside]), (product[ends], a[ends], b[ends].real)]

    def _forward_passes(self, signal: ArrayView, role: int, dft: AxisDft) -> ArrayView:
        """Transforms one axis of an operand into a new array, and returns that array."""
        spectrum = self._new_spectrum(signal, role, dft)
        with builder_for(self.draft, dft.length, *spectrum.around(dft.bins)) as builder:
            self._forward(builder, spectrum.along(dft.bins), signal, role, dft)
        return spectrum

    def _inverse_passes(self, signal: ArrayView, spectrum: ArrayView, dft: AxisDft) -> None:
        """Transforms one axis of the result back, from one array into another."""
        with builder_for(self.draft, dft.length, *spectrum.around(dft.bins)) as builder:
            self._inverse(builder, signal, spectrum.along(dft.bins), dft)

    def _forward(
        self, builder: Builder, spectrum: Points, signal: ArrayView, role: int, dft: AxisDft
    ) -> None:
        normalises = role == self.problem.normalised_role
        dft.forward(builder, spectrum, dft.padded_lines(signal, role), self.signs[role], normalises)

    def _inverse(self, builder: Builder, signal: ArrayView, spectrum: Points, dft: AxisDft) -> None:
        lines, normalises = dft.padded_lines(signal, RESULT), self.problem.normalised_role == RESULT
        dft.inverse(builder, lines, spectrum, self.signs[RESULT], normalises)

    def _array_view(self, role: int) -> ArrayView:
        """Views an operand or the result, with each convolved axis as segments or as bins."""
        shape, buffer = self.problem.arrays[role].shape, self.problem.buffers[role]
        dims = axis_dims(shape)
        if role == self.spectrum_role:
            # A response may have size 1 along an axis. Its address then ignores that axis's bin.
            stored_dims = list(dims)
            for dft in self.dfts:
                dims[dft.axis] = dft.bins
                stored_dims[dft.axis] = dft.bins._replace(size=shape[dft.axis])
            return ArrayView(ArrayView.of(buffer, stored_dims).element, tuple(dims))
        array = ArrayView.of(buffer, dims)
        for dft in self.dfts:
            array = dft.segmented(array, dims[dft.axis], role)
        return array

    def _new_spectrum(self, array: ArrayView, role: int, dft: AxisDft) -> ArrayView:
        """Returns a temporary array for the transform of `array` along one axis."""
        outer, inner = array.around(dft.window(role))
        dims = [*outer, dft.bins, *inner]
        return ArrayView.temporary(dims, self.draft.precision, self.draft.tuning)

    def _line_dims(self, array: ArrayView, role: int) -> tuple[Dim, ...]:
        """Returns the dimensions that number an array's lines along the multiply axis."""
        dft = self.multiply_dft
        return squeezed(dim for dim in array.dims if dim not in (dft.bins, dft.window(role)))

    def _batch_dims(self, operands: dict[int, ArrayView], result: ArrayView) -> set[Dim]:
        """Returns the dimensions that the products have besides the transformed ones."""
        dims = {dim for array in (*operands.values(), result) for dim in squeezed(array.dims)}
        windows = {dft.window(role) for dft in self.dfts for role in (A, B, RESULT)}
        return dims - windows - {dft.bins for dft in self.dfts}
