"""This module divides a loop's body between kernels and XLA, which is known as loop distribution.

An equation that no kernel can take is *evicted*, unless it is recurrent. XLA then runs it for all
the steps at once. The carries that need its result wait for it, and so make a later *stage*.
"""

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass

import jax

from jaxgpu._loop.body import Body, Carry, upstream
from jaxgpu._scalar.lowering.equations import Equation, Variable

# Under `vmap` these primitives compute just what they would for one step after another, as do all
# our own and those that the scalar compiler knows.
_ELEMENTWISE = frozenset(
    {
        *("reduce_precision", "erf_inv", "digamma", "bessel_i0e", "bessel_i1e", "igamma"),
        *("igammac", "threefry2x32", "random_bits", "random_wrap", "random_unwrap", "random_clone"),
    }
)
_MAPPABLE = _ELEMENTWISE | {
    *("conv_general_dilated", "fft", "top_k", "random_split", "random_fold_in", "random_seed"),
    *("reduce_window_sum", "reduce_window_max", "reduce_window_min"),
    *("psum", "psum_invariant", "pmax", "pmin"),
}


def is_elementwise(equation: Equation | None) -> bool:
    """Returns whether XLA fuses an equation that has left the loop into the code around it."""
    return equation is not None and equation.name in _ELEMENTWISE


def may_evict(body: Body, equation: Equation, supported: Container[str]) -> bool:
    if body.stepwise.isdisjoint(equation.inputs):
        return True
    # The other generators give other numbers under `vmap`.
    dtypes = (x.aval.dtype for x in (*equation.inputs, *equation.outputs))
    keys = {str(each) for each in dtypes if jax.dtypes.issubdtype(each, jax.dtypes.prng_key)}
    name = equation.name
    is_known = name in supported or name in _MAPPABLE or name.startswith("jaxgpu_")
    is_mappable = is_known and keys <= {"key<fry>"}
    # A loop with no carry is a `lax.map`, which is there to keep its steps apart.
    return is_mappable and bool(body.carries) and equation not in body.recurrent


@dataclass(frozen=True)
class Stage:
    """A Stage is the part of a body that runs in one walk over the steps."""

    carries: Sequence[Carry]
    equations: Sequence[Equation]
    results: Sequence[Variable]
    """Other code reads these finals, and the stacks of these stepwise variables."""


class Placement:
    """A Placement says where each variable of a body is computed."""

    def __init__(self, body: Body, evicted: Collection[Equation]) -> None:
        self.body, self.evicted = body, evicted
        self.levels = body.propagated(lambda _: 0, lambda e, levels: max(levels) + (e in evicted))
        """A variable that depends on a carry needs the stages below its level to have ended."""
        self.homes = {x: self.levels[carry.before] for x, carry in body.carry_of.items()}
        """These variables follow from the carries of one stage, and only it can compute them."""
        for equation in body.equations:
            level = self.levels.get(equation.outputs[0], 0)
            if equation not in evicted and level in map(self.homes.get, equation.inputs):
                self.homes.update(dict.fromkeys(equation.outputs, level))

    def stages(self) -> Iterator[Stage]:
        """Yields the stages from the last to the first."""
        body, homes = self.body, self.homes
        inside = {y for each in body.equations if each not in self.evicted for y in each.outputs}
        levels = {homes[carry.before] for carry in body.carries if carry.before in body.live}
        levels |= set() if body.carries else {0}
        # A result that needs no carry goes to a stage, which may well compute it in any case.
        guests = {y: self.levels.get(y, 0) for y in body.ys if y in inside & body.stepwise}
        guests = {y: level for y, level in guests.items() if level in levels and y not in homes}
        roots = [x for x in body.live - inside if x not in homes]
        roots += (y for y in (*body.finals, *body.ys) if y not in guests)
        # What XLA computes, a kernel loads. If each computed it, they might round it differently.
        wanted = set(upstream(roots, lambda x: () if x in homes else body.sources(x)))
        inside -= {x for x in wanted if x.varies and x not in homes}
        places = homes | {y: level for y, level in guests.items() if y in inside}
        wanted.update(guests)
        for level in sorted(levels, reverse=True):

            def is_own(x: Variable, level: int = level) -> bool:
                return homes[x] == level if x in homes else x in inside

            results = [x for x, place in places.items() if place == level and x in wanted]
            needed = set(upstream(results, lambda x: body.sources(x) if is_own(x) else ()))
            own = set(filter(is_own, needed))
            wanted |= needed - own
            if results:
                yield Stage(
                    [carry for carry in body.carries if carry.before in own],
                    [each for each in body.equations if not own.isdisjoint(each.outputs)],
                    results,
                )
