"""The primitive behind `fft` and `ifft`.

Parameters: `axis`; `n`, the length that the axis is padded or cropped to; `keep`, how many outputs
to return; `inverse`; and `power`, which scales the unnormalised sum by n ** -power.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._fft.plans import plan
from jaxgpu._fft.problem import Problem
from jaxgpu._program.model import Program
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive


def _resize(x: jax.Array, axis: int, length: Any) -> jax.Array:
    """Crops the end of an axis, or pads it with zeros."""
    if x.shape[axis] == length:
        return x
    edges = [(0, length - size if i == axis else 0, 0) for i, size in enumerate(x.shape)]
    return lax.pad(x, np.zeros((), x.dtype), edges)


class Transform(Operation):
    name = "fft"

    def label(self, **params: Any) -> str:
        return "ifft" if params["inverse"] else "fft"

    def result_types(self, operands: Sequence[ShapedArray], **params: Any) -> list[ShapedArray]:
        (x,) = operands
        shape = list(x.shape)
        shape[params["axis"]] = params["keep"]
        return [x.update(shape=tuple(shape), weak_type=False)]

    def plan(self, operands: Sequence[ShapedArray], target: Target, **params: Any) -> Program:
        (x,) = operands
        n, view = params["n"], View.of(x.shape, params["axis"])
        scale = float(n) ** -params["power"]
        return plan(Problem(view, x.dtype, n, params["keep"], params["inverse"], scale), target)

    def reference(self, operands: Sequence[jax.Array], **params: Any) -> list[jax.Array]:
        axis, n, inverse = params["axis"], params["n"], params["inverse"]
        x = _resize(operands[0], axis, n)
        y = (jnp.fft.ifft if inverse else jnp.fft.fft)(x, axis=axis)
        # JAX's inverse has divided by n already.
        if (excess := inverse - params["power"]) and y.size != 0:
            length = jnp.asarray(n if jax.export.is_symbolic_dim(n) else float(n))
            y = y * (length.astype(np.finfo(x.dtype).dtype) ** excess).astype(x.dtype)
        return [_resize(y, axis, params["keep"])]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], **params: Any
    ) -> list[jax.Array | None]:
        # The DFT matrix is symmetric, and padding and cropping are each other's transposes.
        axis, n = params["axis"], params["n"]
        length = operands[0].aval.shape[axis]
        (result,) = fft_p.bind(*cotangents, **{**params, "keep": jax.core.min_dim(length, n)})
        return [_resize(result, axis, length)]


fft_p = define_primitive(Transform())
