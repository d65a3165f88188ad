"""An Array as one pass sees it, and the adapters that reach it in global or shared memory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.problem import number_type
from jaxgpu._program import expression
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Binding, Scalar
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import c_type, template


@dataclass(frozen=True)
class Slabs:
    """A layout in shared memory: see Shared in csrc/cuda/fft/adapters.cuh."""

    columns: int
    slab_stride: int
    position_stride: int


@dataclass(frozen=True)
class Array:
    view: View
    scalar: np.dtype[Any]
    """The type of an element, or of its parts."""
    is_complex: bool
    size: int
    """How many positions adapters visit. Any past the end of the axis are zeros."""
    precision: np.dtype[Any]
    """The complex type of the arithmetic."""
    widened: tuple[int, int] | None = None
    """The length of its last axis in memory and in `view`, if an input is read as padded."""
    fixed: bool = False
    """Whether `inner` is compiled in, which saves arithmetic but takes a kernel for each width."""

    @classmethod
    def of(
        cls,
        view: View,
        dtype: np.dtype[Any],
        size: int,
        precision: np.dtype[Any],
        fixed: bool = False,
    ) -> "Array":
        return cls(view, number_type(dtype), dtype.kind == "c", size, precision, fixed=fixed)

    def scratch(self, length: int) -> "Array":
        """Complex values in the same batch."""
        view = replace(self.batch, length=length)
        return Array.of(view, self.precision, length, self.precision, self.fixed)

    def paired(self) -> "Array | None":
        """A real array as complex values, if its neighbours are aligned pairs in memory."""
        if self.view.inner > 1 or self.view.length % 2:
            return None
        view = replace(self.view, length=self.view.length // 2)
        return replace(self, view=view, is_complex=True, size=self.size // 2)

    @property
    def batch(self) -> View:
        """Its `outer` and `inner` are those of the lines that a pass sees."""
        return self.view

    @property
    def is_plain(self) -> bool:
        """Whether each position is simply the element there, if there is one."""
        return True

    @property
    def keeps_lines(self) -> bool:
        """Whether each line of a pass has one of the array's to itself."""
        return (self.batch.outer, self.batch.inner) == (self.view.outer, self.view.inner)

    @property
    def itemsize(self) -> int:
        return self.scalar.itemsize * (1 + self.is_complex)

    @property
    def nbytes(self) -> int:
        return self.view.size * self.itemsize

    @property
    def element(self) -> np.dtype[Any]:
        """An element's type in the arithmetic."""
        return self.precision if self.is_complex else np.finfo(self.precision).dtype

    @property
    def value(self) -> np.dtype[Any]:
        """What adapters find at a position."""
        return self.element

    def in_memory(
        self, binding: Binding, once: bool = False, whole_lines: bool = False
    ) -> Expression:
        """A length other than `size` is a run-time argument, so one kernel serves them all.

        The flags are the hints of load_hinted and store_whole in csrc/cuda/intrinsics.cuh.
        """
        stored = c_type(self.scalar)
        stored = template("Complex", stored) if self.is_complex else stored
        stored = stored if binding.writes else f"const {stored}"
        pointer = expression.call(template("reinterpret_cast", f"{stored}*"), binding)
        length = self.size if self.view.length == self.size else Scalar(self.view.length)
        fixed = self.fixed or self.view.inner == 1
        memory = template("Memory", stored, c_type(self.element), fixed, once, whole_lines)
        adapter = aggregate(memory, pointer, length)
        return self._bounded(
            aggregate("Widened", adapter, *self.widened) if self.widened else adapter
        )

    def in_shared(self, slabs: Slabs) -> Expression:
        return self._bounded(shared(self.element, slabs))

    def _bounded(self, adapter: Expression) -> Expression:
        short = self.view.length < self.size
        return adapters.head(adapter, Scalar(self.view.length)) if short else adapter


def shared(value: np.dtype[Any], slabs: Slabs) -> Expression:
    layout = slabs.columns, slabs.slab_stride, slabs.position_stride
    return aggregate(template("Shared", c_type(value), *layout))


@dataclass(frozen=True)
class End:
    """Where a pass or a whole step loads from or stores to."""

    array: Array
    adapter: Expression = adapters.HOLE
    """Around the array, for which HOLE stands."""
    scattered: bool = False
    """Whether neighbouring points go to positions that are not neighbours, or to several each."""
    is_dense: bool = False
    """Whether the lines of a pass are all of the array, each following the one before."""

    def through(self, adapter: Expression) -> "End":
        return replace(self, adapter=adapter)

    def scattering(self, adapter: Expression) -> "End":
        return replace(self, adapter=adapter, scattered=True)
