"""This module computes a selective scan and its derivatives in JAX's own operations.

Each function takes and returns arrays by the names and in the shapes that `params` describes. No
array is split along time.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._mesh.types import broadcast, type_like, zeros
from jaxgpu._runtime.named import Arrays, derivative, primal
from jaxgpu._scan.steps import gated
from jaxgpu._selective.params import CHECKPOINT_STEPS, INPUTS, SelectiveParams
from jaxgpu._selective.types import compute_dtype, reshaped, result_type


def forward(arrays: Arrays, params: SelectiveParams) -> Arrays:
    """Returns `y` and `last`, and `checkpoints` if `params` asks for them."""
    axis, dtype = params.axis, compute_dtype(arrays.values())
    types = {name: jax.typeof(each) for name, each in arrays.items()}
    x = {name: each if name == "resets" else each.astype(dtype) for name, each in arrays.items()}
    dt = x["delta"] + x["bias"] if "bias" in x else x["delta"]
    x["dt"] = jax.nn.softplus(dt) if params.softplus else dt
    rates = x["A"].squeeze(axis)

    def step(h: jax.Array, now: Arrays) -> tuple[jax.Array, Arrays]:
        dt, reset = now["dt"][..., None], now["resets"][..., None] if "resets" in now else None
        found = {"checkpoints": h} if "checkpoints" in params.results else {}
        h = gated(jnp.exp(dt * rates), h, reset) + dt * now["u"][..., None] * now["B"]
        return h, found | {"y": jnp.sum(h * now["C"], -1)}

    steps = {n: jnp.moveaxis(x[n], axis, 0) for n in ("u", "dt", "B", "C", "resets") if n in x}
    start = x["h0"] if "h0" in x else zeros(result_type("last", types))
    last, stacks = lax.scan(
        jax.checkpoint(step), start.squeeze(axis), steps, reverse=params.reverse
    )
    y = jnp.moveaxis(stacks["y"], 0, axis)
    y = y + x["D"] * x["u"] if "D" in x else y
    y = y * jax.nn.silu(x["z"]) if "z" in x else y
    results = {"y": y.astype(arrays["u"].dtype), "last": jnp.expand_dims(last, axis)}
    if "checkpoints" in stacks:
        states = jnp.flip(stacks["checkpoints"], 0) if params.reverse else stacks["checkpoints"]
        states = lax.slice_in_dim(states, 0, states.shape[0], CHECKPOINT_STEPS)
        states = jnp.moveaxis(states, (0, -1), (axis, axis + 1))
        results["checkpoints"] = reshaped(states, result_type("checkpoints", types))
    return results


def tangent(arrays: Arrays, params: SelectiveParams) -> Arrays:
    moving = [name for name in INPUTS if derivative(name) in arrays]
    tangents = {name: arrays[derivative(name)] for name in moving}
    types = {name: jax.typeof(each) for name, each in tangents.items()}
    function, values = _function_of(types, arrays, params)
    tangents = {name: broadcast(each, jax.typeof(values[name])) for name, each in tangents.items()}
    _, found = jax.jvp(function, [values], [tangents])
    return {derivative(name): each for name, each in found.items()}


def backward(arrays: Arrays, params: SelectiveParams) -> Arrays:
    operands = {name: jax.typeof(each) for name, each in arrays.items()}
    types = {primal(name): result_type(name, operands) for name in params.results}
    function, values = _function_of(types, arrays, params)
    results, pull_back = jax.vjp(function, values)
    cotangents = {
        name: arrays[derivative(name)] if derivative(name) in arrays else zeros(jax.typeof(each))
        for name, each in results.items()
    }
    return {derivative(name): each for name, each in pull_back(cotangents)[0].items()}


def _function_of(
    types: Mapping[str, Any], arrays: Arrays, params: SelectiveParams
) -> tuple[Callable[[Arrays], Arrays], Arrays]:
    """Returns the scan as a function of the inputs that `types` names, and their values.

    A value is widened, and broadcast over the batch, wherever its derivative's type is.
    """
    inputs, u = {name: arrays[name] for name in INPUTS if name in arrays}, jax.typeof(arrays["u"])

    def value(x: jax.Array, aval: Any) -> jax.Array:
        shape = [
            own if theirs == 1 else theirs for own, theirs in zip(x.shape, aval.shape, strict=True)
        ]
        return broadcast(x.astype(aval.dtype), type_like(u, shape, aval.dtype))

    values = {name: value(inputs[name], aval) for name, aval in types.items()}
    return lambda moving: forward(inputs | moving, params), values
