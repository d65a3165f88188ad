"""This module writes Mamba's selective scan in the two ways that a user of plain JAX would.

Each form takes the arguments of `jaxgpu.selective_scan`, with one batch axis, and computes in the
precision of `A`. A loop may also be *transposed*, so that its states come before its channels.
XLA's code for that is often faster, unless the channels are few. On the CPU, it can be faster
still if `einsum` sums over the states.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# These are the step sizes, the inputs, B, C and any resets. They have the axes (batch, length,
# groups, channels of a group, states), of size 1 wherever an array does not vary.
Steps = tuple[Array, Array, Array, Array, Array | None]


def _terms(A: Array, steps: Steps) -> tuple[Array, Array]:
    """Returns `a` and `b` of the recurrence h[t] = a[t] h[t-1] + b[t]."""
    dt, u, B, _, resets = steps
    a = jnp.exp(dt * A)
    return a if resets is None else jnp.where(resets, 0, a), dt * u * B


def _in_order(
    A: Array,
    steps: Steps,
    h0: Array | None,
    reverse: bool,
    unroll: int,
    transposed: bool,
    dot: bool,
) -> tuple[Array, Array]:
    axis = -2 if transposed else -1
    A, steps, h0 = jax.tree.map(lambda x: x.swapaxes(axis, -1), (A, steps, h0))

    # The checkpoint makes the gradient store only the states, and compute the gates again.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(h: Array, now: Steps) -> tuple[Array, Array]:
        a, b = _terms(A, now)
        h = a * h + b
        if dot:
            return h, jnp.einsum("bgnc,bgn->bgc", h, now[3][..., 0], precision="highest")
        return h, jnp.sum(h * now[3], axis)

    start = jnp.zeros((len(steps[0]), *A.shape), A.dtype) if h0 is None else h0
    time_first = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
    last, y = lax.scan(step, start, time_first, reverse=reverse, unroll=unroll)
    return y.swapaxes(0, 1), last.swapaxes(axis, -1)


def _in_parallel(A: Array, steps: Steps, h0: Array | None, reverse: bool) -> tuple[Array, Array]:
    def compose(earlier: Any, later: Any) -> Any:
        return later[0] * earlier[0], later[0] * earlier[1] + later[1]

    decay, h = lax.associative_scan(compose, _terms(A, steps), reverse=reverse, axis=1)
    h = h if h0 is None else h + decay * h0[:, None]
    return jnp.sum(h * steps[3], -1), h[:, 0 if reverse else -1]


def _layer(
    recurrence: Callable[..., tuple[Array, Array]],
    u: Array,
    delta: Array,
    A: Array,
    B: Array,
    C: Array,
    D: Array,
    z: Array,
    delta_bias: Array,
    *,
    delta_softplus: bool,
    h0: Array | None = None,
    resets: Array | None = None,
    reverse: bool,
    return_state: bool,
) -> Array | tuple[Array, Array]:
    (batch, length, _), dtype, states = u.shape, u.dtype, A.shape[-1]
    u, delta, B, C, z = (x.astype(A.dtype) for x in (u, delta, B, C, z))
    dt = jax.nn.softplus(delta + delta_bias) if delta_softplus else delta + delta_bias
    B, C = (x.reshape(batch, length, -1, 1, states) for x in (B, C))
    rates = A.reshape(B.shape[2], -1, states)
    by_group = (x.reshape(batch, length, *rates.shape[:2], 1) for x in (dt, u))
    steps = *by_group, B, C, None if resets is None else resets[..., None, None]
    start = None if h0 is None else h0.reshape(batch, *rates.shape)
    y, last = recurrence(rates, steps, start, reverse)
    y = ((y.reshape(u.shape) + D * u) * jax.nn.silu(z)).astype(dtype)
    return (y, last.reshape(batch, *A.shape)) if return_state else y


def _loop(unroll: int, transposed: bool, dot: bool = False) -> Callable[..., Any]:
    recurrence = functools.partial(_in_order, unroll=unroll, transposed=transposed, dot=dot)
    return functools.partial(_layer, recurrence)


LOOPS = {
    "scan": _loop(1, False),
    "scan transposed": _loop(1, True),
    "scan transposed einsum": _loop(1, True, dot=True),
    "scan unroll=8 transposed einsum": _loop(8, True, dot=True),
}
UNROLLED = {"scan unroll=8": _loop(8, False), "scan unroll=8 transposed": _loop(8, True)}
PARALLEL = "associative_scan"
FORMS = {PARALLEL: functools.partial(_layer, _in_parallel), **UNROLLED, **LOOPS}
