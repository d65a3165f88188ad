"""This module finds the results that a later loop had better compute for itself.

JAX's derivative stacks every value that its backward loop needs, and many of those follow cheaply
from the others. Such a *residual* is left to elementwise code after the loop, which fusion then
moves into the backward loop's kernel.

The second computation may be rounded in another way. That must never reach a comparison: the
derivative of `maximum` asks whether an operand equals the result, and one bit would zero it.
"""

from collections.abc import Collection, Sequence

from jaxgpu._dtypes import is_inexact
from jaxgpu._loop.body import Body, upstream
from jaxgpu._loop.tuning import Tuning
from jaxgpu._scalar.arrays.pull import EXACT
from jaxgpu._scalar.ir import HALF_PRECISION
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.lowering.equations import Equation, Variable
from jaxgpu._scalar.ops import STEPS

_CHEAP = frozenset({*ELEMENTWISE, "broadcast_in_dim", "reshape", "squeeze", "transpose"})


def _could_jump(equations: Sequence[Equation]) -> bool:
    """Returns whether a rounding in some equations could move a step in a later one's result."""
    rounded = set[Variable]()
    for equation in equations:
        (y,), name = equation.outputs, equation.name
        if rounded.intersection(equation.inputs) and (name in STEPS or not is_inexact(y.aval)):
            return True
        # XLA may skip a cast to half precision, and the size of a complex number is rounded.
        is_widening = name == "convert_element_type" and y.aval.dtype.name not in HALF_PRECISION
        is_exact = is_widening or name not in ELEMENTWISE or name in EXACT - {"abs"}
        if rounded.intersection(equation.inputs) or (is_inexact(y.aval) and not is_exact):
            rounded.add(y)
    return False


def worth_storing(body: Body, residuals: Collection[Variable], tuning: Tuning) -> list[Variable]:
    """Returns the stacked results, without those `residuals` that are cheaper to redo."""
    stored, wanted = set[Variable](), set(body.ys)

    def sources(x: Variable) -> Sequence[Variable]:
        is_cheap = x.producer is not None and x.producer.name in _CHEAP
        return body.sources(x) if is_cheap and x in body.stepwise and x not in stored else ()

    def nbytes(x: Variable) -> int:
        return int(x.aval.size * x.aval.dtype.itemsize)

    for y in upstream(body.ys, lambda x: () if x in body.carry_of else body.sources(x)):
        if y in wanted:
            way = list(upstream([y], sources)) if y in residuals else []
            loaded = {x for x in way if x in body.stepwise and not sources(x)} - stored
            is_redone = (
                0 < len(way) <= tuning.redone_arrays
                and loaded.issubset(body.xs)
                and sum(map(nbytes, loaded)) <= nbytes(y)
                and not _could_jump([x.producer for x in way if x.producer and sources(x)])
            )
            stored.update(() if is_redone else [y])
    return [y for y in body.ys if y in stored]
