"""Products and recurrences in JAX's operations, with the range and accuracy of a loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._dtypes import is_inexact
from jaxgpu._mesh.types import broadcast
from jaxgpu._scan.gains import Gain, Scale
from jaxgpu._scan.steps import at_first_step, delayed, preceded

_BLOCK = 16  # steps in each loop of `loop_states`


class Stretch(NamedTuple):
    """Some consecutive steps of a line, or an array of such stretches."""

    gain: Gain | Scale | jax.Array
    """The product of the gates. A plain array holds integers, or single gates."""
    value: jax.Array
    """The last state, if there is none before the steps."""
    restarts: jax.Array

    def after(self, state: jax.Array, *, adds: bool) -> jax.Array:
        """The last state, given the one before. A recurrence `adds` terms, unlike a product."""
        gain = self.gain.rounded() if isinstance(self.gain, Gain) else self.gain
        carried = gain.applied(state) if isinstance(gain, Scale) else gain * state
        return jnp.where(self.restarts, self.value, carried + self.value if adds else carried)


def loop_states(
    gates: jax.Array, terms: jax.Array | None, resets: jax.Array | None, axis: int, reverse: bool
) -> jax.Array:
    """The states of a recurrence whose gates have the terms' shape, or without terms the running
    product."""
    if 0 in gates.shape:
        return gates
    opens = at_first_step(gates, axis, reverse)
    restarts = broadcast(opens if resets is None else opens | resets, jax.typeof(gates))
    steps = Stretch(gates, gates if terms is None else terms, restarts)
    steps = jax.tree.map(
        lambda x: jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0), steps
    )
    states = jnp.moveaxis(_in_blocks(steps, terms is not None), 0, axis)
    return jnp.flip(states, axis) if reverse else states


def walked(steps: Stretch, start: jax.Array, adds: bool, **how: Any) -> jax.Array:
    """The state after each stretch along the first axis, in turn. `how` is for `lax.scan`."""
    _, states = lax.scan(lambda h, step: (step.after(h, adds=adds),) * 2, start, steps, **how)
    return states


def total(steps: Stretch, adds: bool) -> Stretch:
    """The stretches along the first axis, as one."""

    def wide(gain: Any) -> Any:
        return Gain.of(gain) if isinstance(gain, jax.Array) and is_inexact(gain) else gain

    def extended(earlier: Stretch, later: Stretch) -> tuple[Stretch, None]:
        before, gain = wide(earlier.gain), wide(later.gain)
        gain = before.times(gain) if isinstance(gain, Gain) else before * gain
        value = later.after(earlier.value, adds=adds)
        return Stretch(gain, value, earlier.restarts | later.restarts), None

    first, rest = (jax.tree.map(lambda x, i=i: x[i], steps) for i in (0, slice(1, None)))
    whole: Stretch = lax.scan(extended, first._replace(gain=wide(first.gain)), rest)[0]
    return whole


def _in_blocks(steps: Stretch, adds: bool) -> jax.Array:
    """Finds the state before each block from the blocks' totals, and walks them side by side. A
    tree would multiply gains at every level, which is several times as slow to compile and run."""
    length = steps.value.shape[0]
    if jax.export.is_symbolic_dim(length) or length <= _BLOCK:
        return walked(steps, steps.value[0], adds)
    blocks = jax.tree.map(partial(_side_by_side, padding=-length % _BLOCK), steps)
    entering = delayed(_in_blocks(total(blocks, adds), adds), 0, 0, False)
    states = walked(blocks, entering, adds).swapaxes(0, 1)
    return states.reshape(-1, *states.shape[2:])[:length]


def _side_by_side(x: jax.Array, padding: int) -> jax.Array:
    return preceded(x, 0, 0, True, padding).reshape(-1, _BLOCK, *x.shape[1:]).swapaxes(0, 1)
