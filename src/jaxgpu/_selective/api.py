"""This module defines `selective_scan` and checks its arguments."""

import functools
from typing import Literal, overload

import jax
from jax.typing import ArrayLike

from jaxgpu._runtime.arguments import as_array, as_resets, check_broadcast
from jaxgpu._runtime.named import Arrays
from jaxgpu._selective.grouping import Grouping
from jaxgpu._selective.params import MOST_STATES, SelectiveParams
from jaxgpu._selective.primitive import FORWARD

_NAME = "selective_scan"


@overload
def selective_scan(
    u: ArrayLike,
    delta: ArrayLike,
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    D: ArrayLike | None = ...,
    z: ArrayLike | None = ...,
    delta_bias: ArrayLike | None = ...,
    delta_softplus: bool = ...,
    *,
    h0: ArrayLike | None = ...,
    resets: ArrayLike | None = ...,
    reverse: bool = ...,
    return_state: Literal[False] = ...,
) -> jax.Array: ...


@overload
def selective_scan(
    u: ArrayLike,
    delta: ArrayLike,
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    D: ArrayLike | None = ...,
    z: ArrayLike | None = ...,
    delta_bias: ArrayLike | None = ...,
    delta_softplus: bool = ...,
    *,
    h0: ArrayLike | None = ...,
    resets: ArrayLike | None = ...,
    reverse: bool = ...,
    return_state: Literal[True],
) -> tuple[jax.Array, jax.Array]: ...


def selective_scan(
    u: ArrayLike,
    delta: ArrayLike,
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    D: ArrayLike | None = None,
    z: ArrayLike | None = None,
    delta_bias: ArrayLike | None = None,
    delta_softplus: bool = False,
    *,
    h0: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    reverse: bool = False,
    return_state: bool = False,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Computes the selective scan of Mamba's state-space layer, without storing its states.

    Each channel has its own states `h`, and each step computes::

        dt = softplus(delta[t] + delta_bias)
        h[t] = exp(dt * A) * h[t-1] + dt * u[t] * B[t]
        y[t] = (sum(C[t] * h[t]) + D * u[t]) * silu(z[t])

    JAX has no such function. The arguments are those of `selective_scan_fn` in `mamba_ssm`, but
    time comes before the channels and the states, as it does in the result of a dense layer.

    The arrays may be any mix of `bfloat16`, `float16`, `float32` and `float64`. The arithmetic is
    in `float32`, or in `float64` if any array is, and each result is rounded once.

    Every argument but `resets` has a gradient. With up to 32 states, the gradient keeps the
    arguments and the state at every 16th step. With more, it keeps only the arguments. Second
    derivatives run JAX's own operations, which store every state.

    Args:
        u: The input, with the shape `(batch..., length, channels)`. There may be any number of
            batch axes, or none.
        delta: The step sizes, with `u`'s shape.
        A: The rates, with the shape `(channels, states)`. There may be 1 to 256 states. A state
            decays if its rate is negative.
        B: The weights of the input, with the shape `(batch..., length, states)`. With the shape
            `(batch..., length, groups, states)`, each group serves an equal run of the channels.
        C: The weights of the states, in either shape that `B` may have.
        D: The weights of the skip connection, with the shape `(channels,)`. By default there is
            no such connection.
        z: The output gate, with `u`'s shape. By default there is no gate.
        delta_bias: A bias for `delta`, with the shape `(channels,)`.
        delta_softplus: If true, `softplus` is applied to the step sizes, after their bias.
        h0: The state before the first step, which broadcasts to `(batch..., channels, states)`.
            By default it is zero.
        resets: Booleans that broadcast to `u`'s shape, so a flag for each step has the shape
            `(batch..., length, 1)`. Where one is true, `h[t-1]` counts as zero, even if it is NaN.
        reverse: If true, the scan runs from the end, so `h[t]` follows from `h[t+1]`.
        return_state: If true, the state after the final step is returned too.

    Returns:
        The result `y`, with `u`'s shape and type. An integer `u` gives the default float type.
        With `return_state`, the result is the pair `(y, last)`. `last` has the shape
        `(batch..., channels, states)` and the type of the arithmetic, so it can be the `h0` of
        another call with no loss of precision.

    Raises:
        ValueError: The shapes do not fit together, or there are more than 256 states.
        TypeError: An argument is complex or is not an array, or `resets` is not boolean.

    Examples:
        One channel with one state, which halves at each step:

        >>> u, ones = jnp.array([[8.0], [0.0], [0.0]]), jnp.ones((3, 1))
        >>> A = jnp.log(jnp.array([[0.5]]))
        >>> jaxgpu.selective_scan(u, ones, A, ones, ones).round(3)
        Array([[8.],
               [4.],
               [2.]], dtype=float32)

        A later call can continue from the last state of an earlier one, as decoding does.

        >>> _, last = jaxgpu.selective_scan(u, ones, A, ones, ones, return_state=True)
        >>> jaxgpu.selective_scan(u[2:], ones[2:], A, ones[2:], ones[2:], h0=last).round(3)
        Array([[1.]], dtype=float32)
    """
    optional = {"D": D, "z": z, "bias": delta_bias, "h0": h0}
    given = {"u": u, "delta": delta, "A": A, "B": B, "C": C}
    given |= {name: x for name, x in optional.items() if x is not None}
    arrays = {name: as_array(_NAME, x) for name, x in given.items()}
    _check(arrays)
    if (flags := as_resets(_NAME, resets, arrays["u"].shape)) is not None:
        arrays["resets"] = flags
    result: jax.Array | tuple[jax.Array, jax.Array] = _bind(
        arrays, bool(delta_softplus), bool(reverse), bool(return_state)
    )
    return result


def _check(arrays: Arrays) -> None:
    def refuse(name: str, expected: str) -> ValueError:
        return ValueError(
            f"jaxgpu.{_NAME}: {name.replace('bias', 'delta_bias')} has shape "
            f"{arrays[name].shape}, but must have the shape {expected}."
        )

    for name, x in arrays.items():
        if x.dtype.kind == "c":
            raise TypeError(
                f"jaxgpu.{_NAME} takes real numbers, but {name} is {x.dtype}; "
                "use jaxgpu.linear_recurrence for complex states."
            )
    u, rates = arrays["u"].shape, arrays["A"].shape
    if len(u) < 2:
        raise refuse("u", "(batch..., length, channels)")
    if len(rates) != 2 or rates[0] != u[-1]:
        raise refuse("A", f"(channels, states), and u, of shape {u}, has its {u[-1]} channels last")
    channels, states = rates
    if not (isinstance(states, int) and 1 <= states <= MOST_STATES):
        raise ValueError(
            f"jaxgpu.{_NAME} takes a fixed number of states from 1 to {MOST_STATES}, but A has "
            f"{states}; for more, add up the results of calls that each take some of the states."
        )
    for name, shape in {"delta": u, "z": u, "D": u[-1:], "bias": u[-1:]}.items():
        if name in arrays and arrays[name].shape != shape:
            raise refuse(name, str(shape))
    for name in ("B", "C"):
        shape, plain = arrays[name].shape, (*u[:-1], states)
        if shape == plain:
            continue
        if len(shape) != len(u) + 1 or (*shape[:-2], shape[-1]) != plain:
            raise refuse(name, f"{plain}, or that with an axis of groups before the states")
        if shape[-2] == 0 or channels % shape[-2] != 0:
            raise ValueError(
                f"jaxgpu.{_NAME}: {name} has {shape[-2]} groups, which do not divide the "
                f"{channels} channels into equal runs."
            )
    if "h0" in arrays:
        check_broadcast(_NAME, "h0", arrays["h0"], (*u[:-2], channels, states))


# Under jit, an eager call reshapes, converts and scans in one dispatch.
@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def _bind(
    given: Arrays, softplus: bool, reverse: bool, return_state: bool
) -> jax.Array | tuple[jax.Array, jax.Array]:
    grouping = Grouping(given)
    params = SelectiveParams(given["u"].ndim - 2, reverse, softplus)
    results = FORWARD.call(grouping.operands(), ["y", "last"] if return_state else ["y"], params)
    y = grouping.result(results["y"])
    return (y, grouping.state(results["last"])) if return_state else y
