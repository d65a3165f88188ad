"""This module describes an array as one pass sees it, in global or in shared memory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree
from jaxgpu._fft.problem import number_type
from jaxgpu._program import expression
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Binding, Scalar
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import c_type, template
from jaxgpu._scalar.arrays.cuda import function_object
from jaxgpu._scalar.arrays.function import FusedCode


@dataclass(frozen=True)
class Slabs:
    """Slabs say how lines lie in shared memory, where each slab interleaves `columns` of them.

    The strides are in values. SharedArray in csrc/cuda/fft/adapters.cuh uses them.
    """

    columns: int
    slab_stride: int
    position_stride: int


@dataclass(frozen=True)
class PassArray:
    """A PassArray is an array seen as (outer, length, inner) around the axis of a pass."""

    view: View
    scalar: np.dtype[Any]
    """Memory holds this type, or pairs of it if the array is complex."""
    is_complex: bool
    size: int
    """Adapters visit this many positions. Any past the end of the axis are zeros."""
    precision: np.dtype[Any]
    """The arithmetic uses this complex type."""
    widened: tuple[int, int] | None = None
    """If an input is read as padded, its last axis has these lengths in memory and in `view`."""
    fixed_inner: bool = False
    """This compiles `inner` in, which saves arithmetic but takes a kernel for each width."""
    ring: tuple[int, int] | None = None
    """If memory holds only some groups of a pipeline, these are their number and their bytes."""
    strip_columns: int | None = None
    """If this is given, memory holds the array as contiguous strips of so many columns."""
    fused: FusedCode | None = None
    """If the array is never stored, this code computes its elements or takes them."""

    @classmethod
    def of(
        cls,
        view: View,
        dtype: np.dtype[Any],
        size: int,
        precision: np.dtype[Any],
        fixed_inner: bool = False,
    ) -> "PassArray":
        is_complex = dtype.kind == "c"
        return cls(view, number_type(dtype), is_complex, size, precision, fixed_inner=fixed_inner)

    def intermediate(self, length: int) -> "PassArray":
        """Returns a complex array that has the same batch, and an axis of that length."""
        view = replace(self.batch, length=length)
        return PassArray.of(view, self.precision, length, self.precision, self.fixed_inner)

    def paired(self) -> "PassArray | None":
        """Returns this real array as a complex one, if its neighbours make aligned pairs."""
        if self.view.inner > 1 or self.view.length % 2:
            return None
        view = replace(self.view, length=self.view.length // 2)
        return replace(self, view=view, is_complex=True, size=self.size // 2)

    @property
    def batch(self) -> View:
        """Returns a view whose `outer` and `inner` count the lines that a pass sees."""
        return self.view

    @property
    def is_plain(self) -> bool:
        """Says whether each position is simply the element there, if the axis has one."""
        return self.fused is None and not self.strip_columns

    @property
    def stored(self) -> "PassArray":
        """Returns the array as it would lie in memory, with no fused code."""
        return replace(self, fused=None)

    @property
    def keeps_lines(self) -> bool:
        """Says whether the lines of a pass match the array's one for one."""
        return (self.batch.outer, self.batch.inner) == (self.view.outer, self.view.inner)

    @property
    def itemsize(self) -> int:
        return self.scalar.itemsize * (1 + self.is_complex)

    @property
    def nbytes(self) -> int:
        return self.view.size * self.itemsize

    @property
    def moved_bytes(self) -> int:
        """Returns the bytes of the array, or of those that fused code reaches in its place."""
        return self.fused.nbytes if self.fused else self.nbytes

    @property
    def element(self) -> np.dtype[Any]:
        """Returns the type that an element has in the arithmetic."""
        return self.precision if self.is_complex else np.finfo(self.precision).dtype

    @property
    def value(self) -> np.dtype[Any]:
        """Returns the type that adapters find at a position."""
        return self.element

    def in_memory(
        self, binding: Binding, once: bool = False, whole_cache_lines: bool = False
    ) -> AdapterTree:
        """Returns the adapter that reaches the array in global memory.

        A length other than `size` is a run-time argument, so one kernel serves all such lengths.
        The flags are the cache hints of load_hinted and store_whole in csrc/cuda/intrinsics.cuh.
        """
        hints = once, whole_cache_lines
        adapter = (
            self._computed(self.fused, hints) if self.fused else self.global_array(binding, hints)
        )
        if self.strip_columns:
            adapter = aggregate(template("InStrips", adapter.name, self.strip_columns), adapter)
        return self._bounded(
            aggregate("Widened", adapter, *self.widened) if self.widened else adapter
        )

    def global_array(
        self, binding: Binding, hints: tuple[bool, bool] = (False, False)
    ) -> Expression:
        """Returns the adapter that reaches the stored elements, with nothing around it."""
        stored = c_type(self.scalar)
        stored = template("Complex", stored) if self.is_complex else stored
        stored = stored if binding.writes else f"const {stored}"
        pointer = expression.call(template("reinterpret_cast", f"{stored}*"), binding)
        if self.ring:
            slots, nbytes = self.ring
            sizes = Scalar(slots), Scalar(nbytes // self.itemsize)
            pointer = expression.call("in_ring", pointer, "id", *sizes)
        length = self.size if self.view.length == self.size else Scalar(self.view.length)
        fixed = self.fixed_inner or self.view.inner == 1
        memory = template("GlobalArray", stored, c_type(self.element), fixed, *hints)
        return aggregate(memory, pointer, length)

    def _computed(self, code: FusedCode, hints: tuple[bool, bool]) -> Expression:
        view, ((_, dtype),) = self.view, code.arrays
        own, padded = self.widened or (1, 1)
        sizes = view.outer, view.length, view.inner // padded * own
        width = self.itemsize // dtype.itemsize
        function = function_object(code, "cuda/fft/fused.cuh", sizes, width, hints)
        types = function.name, c_type(dtype), c_type(self.element)
        adapter = template("FusedArray", *types, width, view.length, view.length < self.size)
        return aggregate(adapter, function)

    def in_shared(self, slabs: Slabs) -> AdapterTree:
        """Returns the adapter that reaches a block's part of the array in shared memory."""
        return self._bounded(shared(self.element, slabs))

    def _bounded(self, adapter: Expression) -> AdapterTree:
        short = self.view.length < self.size and not self.fused
        return adapters.truncated(adapter, Scalar(self.view.length)) if short else adapter


def shared(value: np.dtype[Any], slabs: Slabs) -> Expression:
    """Returns the adapter for a block's lines of that type in shared memory."""
    layout = slabs.columns, slabs.slab_stride, slabs.position_stride
    return aggregate(template("SharedArray", c_type(value), *layout))


@dataclass(frozen=True)
class Endpoint:
    """An Endpoint is what a pass or a whole axis transform loads from, or stores to."""

    array: PassArray
    adapter: AdapterTree = HOLE
    """This adapter wraps the array, for which HOLE stands."""
    scattered: bool = False
    """This is set if neighbouring points go to positions that lie apart, or to several each."""
    loads_twice: bool = False
    """This is set if the points load each element twice, as those of a half spectrum do."""
    is_dense: bool = False
    """This is set if the lines of a pass cover the array, and each follows the one before."""

    def through(self, adapter: AdapterTree) -> "Endpoint":
        """Returns this endpoint with another adapter."""
        return replace(self, adapter=adapter)

    def scattering(self, adapter: AdapterTree) -> "Endpoint":
        """Returns this endpoint with another adapter, which scatters its points."""
        return replace(self, adapter=adapter, scattered=True)
