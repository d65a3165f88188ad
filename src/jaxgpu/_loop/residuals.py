"""This module finds the results that a later loop had better compute for itself.

JAX's derivative stacks every value that its backward loop needs, and many of those follow cheaply
from the others. Such a *residual* is left to elementwise code after the loop, which fusion then
moves into the backward loop's kernel.
"""

from collections.abc import Collection, Sequence

from jaxgpu._loop.body import Body, upstream
from jaxgpu._loop.tuning import Tuning
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.lowering.equations import Variable

_CHEAP = frozenset({*ELEMENTWISE, "broadcast_in_dim", "reshape", "squeeze", "transpose"})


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
            )
            stored.update(() if is_redone else [y])
    return [y for y in body.ys if y in stored]
