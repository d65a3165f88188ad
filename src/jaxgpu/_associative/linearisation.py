"""This module defines the derivative of a compiled combine, and fits it to a gradient's zeros."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxgpu._associative.combine import Combine, Pullback
from jaxgpu._scalar.ir import INPUT, ScalarFunction, Unsupported
from jaxgpu._scalar.linear import is_zero, transposed, with_zeros


@dataclass(frozen=True)
class Linearisation:
    """A Linearisation is the derivative of a combine. Its tangents have fields of their own."""

    combine: Combine
    forward: Combine | None
    """This combines states that have the tangents' fields after their own. It is None if the
    combine has a derivative only in reverse mode, as with a `custom_vjp`."""
    backward: ScalarFunction
    """This has the inputs and results of a Pullback's functions, for every tangent field."""

    @functools.cached_property
    def is_linear(self) -> bool:
        """A `custom_vjp` may not be linear in its cotangents, as when it clips them."""
        if self.forward is not None:
            return True
        fixed = 2 * len(self.combine.fields)
        try:
            transposed(self.backward, fixed)
        except Unsupported:
            return False
        of_zeros = with_zeros(self.backward, range(fixed, len(self.backward.inputs)))
        return all(is_zero(of_zeros.nodes[node]) for pack in of_zeros.results for node in pack)


class FittedPullback(NamedTuple):
    """A FittedPullback has only the fields that one gradient needs."""

    pullback: Pullback
    states: list[int]
    """The pullback's combine has these of the linearisation's state fields."""
    cotangents: list[int]
    """The pullback has these of the linearisation's tangent fields."""


@functools.lru_cache(maxsize=64)
def fitted_pullback(linearisation: Linearisation, given: tuple[int, ...]) -> FittedPullback:
    """Returns the pullback for a gradient that starts from cotangents in the `given` fields."""
    backward, combine = linearisation.backward, linearisation.combine
    count, state_count = len(backward.results) // 2, len(combine.fields)

    def spread(live: set[int], sides: Sequence[int]) -> tuple[ScalarFunction, set[int]]:
        """Lets cotangents flow on through those results, and returns the fields that they reach."""
        while True:
            function = with_zeros(backward, {2 * state_count + i for i in {*range(count)} - live})
            nonzero = {
                i
                for i, nodes in enumerate(function.results)
                if not all(is_zero(function.nodes[node]) for node in nodes)
            }
            wider = live | {i % count for i in nonzero if i in sides}
            if wider == live:
                return function, live | {i % count for i in nonzero}
            live = wider

    # In the down-sweep, only an earlier operand is itself a result of that sweep.
    down, reached = spread(set(given), range(count))
    up, reached = spread(reached, range(2 * count))
    read = {node.value[0] for node in down.nodes + up.nodes if node.op == INPUT}
    needs = (combine.needs[i % state_count] for i in read if i < 2 * state_count)
    states, cotangents = sorted(frozenset[int]().union(*needs)), sorted(reached)
    inputs = [
        *states,
        *(state_count + i for i in states),
        *(2 * state_count + i for i in cotangents),
    ]
    results = [*cotangents, *(count + i for i in cotangents)]
    down, up = (function.selected(inputs, results) for function in (down, up))
    return FittedPullback(Pullback(combine.restricted(states), down, up), states, cotangents)
