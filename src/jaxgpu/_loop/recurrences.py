"""This module runs a long loop of few lanes in parallel over time, if it is `h = a * h + b`.

That keeps a loop's accuracy only under two conditions. The state must meet just one product, with
sums on only one side of it, or else an error in `a` or `b` would add up in one direction. And no
gate may be larger than 1, or else rounding errors would grow in another way than in the loop.
"""

import graphlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._loop.body import Body, Carry, upstream
from jaxgpu._loop.calls import Call
from jaxgpu._loop.outside import Values
from jaxgpu._scalar.lowering.equations import Variable
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.recurrence import recur

_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1), "neg": (-1,), "mul": (1, 1)}
_SIGNS |= dict.fromkeys(["convert_element_type", "copy"], (1,))


class _Affine(NamedTuple):
    """A carry's next value is `sign * gate * carry`, plus what does not depend on the carry."""

    carry: Carry
    sign: int
    """This is 0 if the carry only delays another value by a step."""
    gate: Variable | None


@dataclass(frozen=True)
class Recurrences:
    """Recurrences compute the results of a call, which itself runs if a gate is too large."""

    body: Body
    call: Call
    forms: Sequence[_Affine]
    """No carry needs one that comes after it here."""

    @property
    def operands(self) -> Collection[Variable]:
        return self.call.operands

    @property
    def results(self) -> Collection[Variable]:
        return self.call.results

    def run(self, *arrays: jax.Array) -> list[jax.Array]:
        values = Values(self.body, dict(zip(self.operands, arrays, strict=True)))
        gates = [form.gate for form in self.forms if form.gate and form.gate.known is None]
        if not gates:
            return self._in_parallel(*arrays)
        is_stable = jnp.stack([jnp.all(abs(values.of(gate)) <= 1) for gate in gates]).all()
        return list(lax.cond(is_stable, self._in_parallel, self.call.run, *arrays))

    def _in_parallel(self, *arrays: jax.Array) -> list[jax.Array]:
        body = self.body
        values = Values(body, dict(zip(self.operands, arrays, strict=True)))
        for carry, sign, gate in self.forms:
            start = jnp.expand_dims(values.of(carry.start), 0)
            zeros = jnp.zeros_like(start, shape=(body.length, *start.shape[1:]))
            states = Values(body, values.known | {carry.before: zeros}).stack(carry.after)
            if gate:
                a = jnp.expand_dims(sign * values.of(gate), () if gate in body.stepwise else 0)
                a = jnp.expand_dims(a, range(a.ndim, start.ndim))
                states = recur(a, states, start, None, ScanParams(0, body.reverse, "auto"))[0]
            elif sign:
                values.known[carry.final] = start[0] + states.sum(0)
                continue
            earlier = (states[1:], start) if body.reverse else (start, states[:-1])
            values.known |= {
                carry.before: jnp.concatenate(earlier),
                carry.final: states[0 if body.reverse else -1],
            }
            if carry.after in body.stepwise:
                values.known[carry.after] = states
        return list(map(values.of, self.results))


def as_recurrences(body: Body, call: Call) -> Recurrences | None:
    """Returns a parallel form of a call, if it has one."""

    def within_step(*roots: Variable) -> set[Variable]:
        return set(upstream(roots, lambda y: () if y in stops else body.sources(y)))

    stops, states = {*call.operands, *body.carry_of}, {carry.before for carry in call.carries}
    # An equation may take an array of which the kernel needs no number, and so does not load.
    read = within_step(*(c.after for c in call.carries), *body.stepwise.intersection(call.results))
    if not all(x.producer or x.known is not None for x in read.difference(call.operands, states)):
        return None

    forms = {carry: form for carry in call.carries if (form := _affine(body, carry, within_step))}
    gates = [form.gate for form in forms.values() if form.gate]
    if len(forms) < len(states) or not gates or any(within_step(gate) & states for gate in gates):
        return None
    if any(gate.known is not None and not np.all(abs(gate.known) <= 1) for gate in gates):
        return None
    needs = {carry: within_step(carry.after) - {carry.before} for carry in forms}
    earlier = {carry: [each for each in forms if each.before in needs[carry]] for carry in forms}
    try:
        order = graphlib.TopologicalSorter(earlier).static_order()
        return Recurrences(body, call, [forms[carry] for carry in order])
    except graphlib.CycleError:
        return None


def _affine(body: Body, carry: Carry, needs: Callable[[Variable], set[Variable]]) -> _Affine | None:
    aval = carry.before.aval
    if carry.before not in needs(carry.after):
        return _Affine(carry, 0, None)
    x, sign, gates, way = carry.after, 1, list[Variable](), [carry.after]
    while x is not carry.before:
        equation = x.producer
        assert equation is not None
        places = [i for i, y in enumerate(equation.inputs) if carry.before in needs(y)]
        is_alike = all(y.aval.dtype == aval.dtype for y in equation.inputs)
        if equation.name not in _SIGNS or len(places) > 1 or not is_alike:
            return None
        x, sign = equation.inputs[places[0]], sign * _SIGNS[equation.name][places[0]]
        gates += [equation.inputs[1 - places[0]]] if equation.name == "mul" else []
        way.append(x)
    # In `a * (h - m) + m`, the term `m - a * m` would lose the digits that the loop keeps.
    names = (y.producer.name for y in way[:-1] if y.producer)
    sums = [is_sum for is_sum, _ in groupby(n != "mul" for n in names if len(_SIGNS[n]) == 2)]
    if aval.dtype.char not in "fdFD" or len(gates) > 1 or sum(sums) > 1:
        return None
    # A plain sum is reordered only if nothing sees it before the end.
    is_total = sign == 1 and all(len(body.readers[y]) == 1 for y in way)
    return _Affine(carry, sign, gates[0] if gates else None) if gates or is_total else None
