"""This module runs a filter forwards and then backwards over a signal with padded ends.

Each run starts in the steady state of its first sample. A state must never be rounded to float32,
because the poles would amplify that error. So states of double precision pass from the pads to the
signal, which is never copied. JAX cannot differentiate those without its 64-bit mode, so the
derivatives come from a slower form that has no states at all.
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._filter.design import Design
from jaxgpu._filter.params import doubled
from jaxgpu._mesh.types import whole_along
from jaxgpu._runtime.arguments import with_rank
from jaxgpu._runtime.tangents import tangents_of

PadType = Literal["odd", "even", "constant", None]


class Padding(NamedTuple):
    """A Padding adds `edge` samples to each end of an axis.

    Where the true padding depends on traced values, only the `used` samples nearest the signal
    count. The others repeat the last of those, which a filter in its steady state does not notice.
    """

    axis: int
    kind: PadType
    edge: int

    def part(self, x: jax.Array, start: int, stop: int | None) -> jax.Array:
        return lax.slice_in_dim(x, start, stop, axis=self.axis)

    def held(self, x: jax.Array, count: Any) -> jax.Array:
        """Returns the first `count` steps of `x`, followed by copies of the last of them."""
        last = lax.dynamic_slice_in_dim(x, count - 1, 1, self.axis)
        return jnp.where(lax.broadcasted_iota(int, x.shape, self.axis) < count, x, last)

    def pads(
        self, x: jax.Array, used: jax.Array | None, dtype: np.dtype[Any]
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the samples before the signal, and those after it."""

        def outwards(inwards: jax.Array) -> jax.Array:
            end, mirrored = self.part(inwards, 0, 1), self.part(inwards, 1, None)
            mirrored = mirrored if used is None else self.held(mirrored, used)
            if self.kind == "odd":
                return 2 * end - mirrored
            return mirrored if self.kind == "even" else jnp.broadcast_to(end, mirrored.shape)

        flip = functools.partial(jnp.flip, axis=self.axis)
        first, last = self.part(x, 0, self.edge + 1), self.part(x, -self.edge - 1, None)
        return flip(outwards(first.astype(dtype))), outwards(flip(last.astype(dtype)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def forwards_and_backwards(
    padding: Padding, design: Design, x: jax.Array, used: jax.Array | None
) -> jax.Array:
    # JAX cannot lower symbolic shapes beside states that are wider than its mode allows.
    is_static = not any(map(jax.export.is_symbolic_dim, x.shape))
    has_states = design.has_short_state and (is_static or jax.enable_x64.value)
    function = _through_states if has_states else _about_levels
    return function(padding, design, x, used)


@functools.partial(forwards_and_backwards.defjvp, symbolic_zeros=True)
def _jvp(
    padding: Padding, args: Sequence[Any], tangents: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    found = tangents_of(functools.partial(_about_levels, padding), args, tangents)
    return forwards_and_backwards(padding, *args), found


def _through_states(
    padding: Padding, design: Design, x: jax.Array, used: jax.Array | None
) -> jax.Array:
    axis, dtype = padding.axis, doubled(x.dtype)
    with jax.enable_x64(True):
        unit = with_rank(design.steady_state(dtype), x.ndim + 2)

        def entering(pad: jax.Array, signal: jax.Array, reverse: bool) -> jax.Array:
            """Returns the state with which a run leaves a pad and enters the signal."""
            outer = pad if padding.edge else signal
            level = padding.part(outer, -1, None) if reverse else padding.part(outer, 0, 1)
            state = unit * level.astype(dtype)[..., None, None]
            return design.run(pad, axis, state, reverse)[1] if padding.edge else state

        before, after = padding.pads(x, used, dtype)
        y, state = design.run(x, axis, entering(before, x, False))
        if padding.edge:
            after, _ = design.run(after, axis, state)
            after = after if used is None else padding.held(after, used)
        return design.run(y, axis, entering(after, y, True), reverse=True)[0]


def _about_levels(
    padding: Padding, design: Design, x: jax.Array, used: jax.Array | None
) -> jax.Array:
    """A run from the steady state of a level is a run from rest on the signal less that level."""
    axis, edge, length = padding.axis, padding.edge, x.shape[padding.axis]
    before, after = padding.pads(x, used, x.dtype)
    first = padding.part(before if edge else x, 0, 1)
    y = design.from_rest(jnp.concatenate([before, x, after], axis) - first, axis)
    y = whole_along(y, [axis]) if used is None else padding.held(y, edge + length + used)
    last = padding.part(y, -1, None)
    y = whole_along(design.from_rest(y - last, axis, reverse=True), [axis])
    gain = design.gain(x.dtype)
    return padding.part(y, edge, edge + length) + gain * (last + gain * first)
