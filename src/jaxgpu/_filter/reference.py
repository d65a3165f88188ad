"""This module computes filters with a loop in JAX's operations, for the routes without kernels."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._filter.exact import values_of
from jaxgpu._filter.params import INPUTS, FilterParams, doubled, type_of
from jaxgpu._mesh.types import broadcast, zeros
from jaxgpu._runtime.named import Arrays, derivative


def forward(arrays: Arrays, params: FilterParams) -> Arrays:
    with jax.enable_x64(True):
        return _narrowed(_filtered(_inputs(arrays, params), params), arrays, params)


def backward(arrays: Arrays, params: FilterParams) -> Arrays:
    with jax.enable_x64(True):
        results, pull = jax.vjp(
            functools.partial(_filtered, params=params), _inputs(arrays, params)
        )
        given = {
            name: arrays.get(derivative(name), jnp.zeros_like(y)) for name, y in results.items()
        }
        (found,) = pull({name: x.astype(results[name].dtype) for name, x in given.items()})
        return _narrowed({derivative(name): x for name, x in found.items()}, arrays, params)


def _inputs(arrays: Arrays, params: FilterParams) -> Arrays:
    """Returns every input in double precision and for each line, with zeros for those absent."""
    types, inputs = {name: jax.typeof(x) for name, x in arrays.items()}, {}
    for name in INPUTS:
        aval = type_of(name, types, params)
        x = arrays[name] if name in arrays else zeros(aval)
        inputs[name] = broadcast(values_of(x, doubled(aval.dtype)), aval)
    return inputs


def _narrowed(results: Arrays, arrays: Arrays, params: FilterParams) -> Arrays:
    types = {name: jax.typeof(x) for name, x in arrays.items()}
    return {name: y.astype(type_of(name, types, params).dtype) for name, y in results.items()}


def _filtered(inputs: Arrays, params: FilterParams) -> Arrays:
    dtype = inputs["x"].dtype
    b, a, zi = (inputs[name].squeeze(params.axis).astype(dtype) for name in ("b", "a", "zi"))
    b, a = b / a[..., :1], a / a[..., :1]

    def step(states: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = []
        for k in range(states.shape[-2]):
            z, fed = states[..., k, :], b[..., k, :] * x[..., None]
            x = fed[..., 0] + z[..., 0]
            later = jnp.concatenate([z[..., 1:], jnp.zeros_like(z[..., :1])], -1)
            new.append(later + fed[..., 1:] - a[..., k, 1:] * x[..., None])
        return jnp.stack(new, -2), x

    zf, y = lax.scan(step, zi, jnp.moveaxis(inputs["x"], params.axis, 0), reverse=params.reverse)
    return {"y": jnp.moveaxis(y, 0, params.axis), "zf": jnp.expand_dims(zf, params.axis)}
