"""The primitive behind `cumsum`. Parameters: `axis` and `reverse`."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray

from jaxgpu._program.model import Program
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._scan.plans import Problem, plan


class CumulativeSum(Operation):
    name = "cumsum"

    def result_types(self, operands: Sequence[ShapedArray], **params: Any) -> list[ShapedArray]:
        return list(operands)

    def plan(self, operands: Sequence[ShapedArray], target: Target, **params: Any) -> Program:
        (x,) = operands
        operator = template("Sum", c_type(x.dtype))
        return plan(Problem(View.of(x.shape, params["axis"]), x.dtype, operator, params["reverse"]))

    def reference(self, operands: Sequence[jax.Array], **params: Any) -> list[jax.Array]:
        return [lax.cumsum(operands[0], **params)]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], **params: Any
    ) -> list[jax.Array | None]:
        # An input reaches every output from its own onwards, so its cotangent sums the other way.
        return list(cumsum_p.bind(*cotangents, axis=params["axis"], reverse=not params["reverse"]))


cumsum_p = define_primitive(CumulativeSum())
