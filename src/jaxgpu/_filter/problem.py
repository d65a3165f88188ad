"""A Problem is what either planner of filters is asked to compute."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._filter.params import COEFFICIENTS, EXACT, doubled, is_long_section
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import View
from jaxgpu._runtime.named import NamedBuffers, primal


@dataclass(frozen=True)
class Problem(NamedBuffers):
    """A Problem runs a filter forwards or, if it has `d_y`, pulls cotangents back through one.

    Forwards, the operands are `x`, `b`, `a` and perhaps `zi`, and the results are some of `y` and
    `zf`. Backwards, the operands are `d_y`, `b`, `a` and perhaps `d_zf`, and the results are some
    of `d_x`, `d_zi`, `d_b` and `d_a`. The last two also need `x` and any `zi`.
    """

    view: View
    sections: int
    order: int
    dtype: np.dtype[Any]
    """The signals have this type, and so do the states unless their buffers have a wider one."""
    is_complex: bool
    """This is set if the coefficients are complex."""
    reverse: bool
    """This is set if the filter runs from the last step to the first, and its cotangents do not."""
    lines_per_filter: int
    """This many consecutive lines share a filter. Line `o * inner + i` is at (o, i) in the view."""
    buffers: tuple[Buffer, ...]
    """These are the operands and then the results, under the names that `params` gives them."""

    @property
    def is_backward(self) -> bool:
        return self.has("d_y")

    @property
    def is_long(self) -> bool:
        return is_long_section(self.order, self.is_complex)

    @property
    def has_gradient(self) -> bool:
        """This is set if the cotangents of some coefficients are wanted."""
        return self.has("d_b") or self.has("d_a")

    @property
    def filters(self) -> int:
        return self.view.lines // self.lines_per_filter

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """The kernels compute signals and states in this type."""
        return doubled(self.dtype)

    @property
    def coefficient_dtype(self) -> np.dtype[Any]:
        """The kernels hold coefficients in this type."""
        return np.dtype(np.complex128 if self.is_complex else np.float64)

    def element_dtype(self, buffer: Buffer) -> np.dtype[Any]:
        """Returns the type of the numbers in a buffer, which an exact array only views as words."""
        if buffer.dtype != EXACT:
            return buffer.dtype
        return self.coefficient_dtype if primal(buffer.name) in COEFFICIENTS else self.value_dtype
