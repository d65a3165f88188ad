"""This module writes a filter's tangent as filters, which JAX can differentiate and transpose.

With `*` for convolution and `a[0] = 1`, one section satisfies `a * y = b * x + zi` over its steps.
Beyond them, the difference of the two sides is `zf`. So a change of the coefficients acts as a
further input `db * x - da * y`, which passes through the section's poles alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._filter.exact import values_of
from jaxgpu._filter.params import SIGNALS, FilterParams, coefficient_dtype
from jaxgpu._filter.taps import along_time, as_state, convolved
from jaxgpu._runtime.named import Arrays, primal

Filter: TypeAlias = Callable[[Arrays, Sequence[str], FilterParams], Arrays]


def sections_of(arrays: Arrays, start: int, stop: int) -> Arrays:
    """Returns the arrays of some of a cascade's sections, without the signals."""
    return {n: x[..., start:stop, :] for n, x in arrays.items() if primal(n) not in SIGNALS}


def tangents(run: Filter, arrays: Arrays, params: FilterParams) -> Arrays:
    """Returns `d_y` and any `d_zf`, given the inputs and the tangents of at least `b` or `a`."""

    def in_order(x: jax.Array) -> jax.Array:
        return jnp.flip(x, params.axis) if params.reverse else x

    signals = {name: in_order(arrays[name]) for name in ("x", "d_x") if name in arrays}
    states = []
    for k in range(arrays["a"].shape[-2]):
        section = sections_of(arrays, k, k + 1) | signals
        y, found = _section(run, section, replace(params, reverse=False))
        signals = {"x": y, "d_x": found["y"]}
        states += [found["zf"]] if "zf" in found else []
    results = {"d_y": in_order(signals["d_x"])}
    return results | ({"d_zf": jnp.concatenate(states, -2)} if states else {})


def _section(run: Filter, arrays: Arrays, params: FilterParams) -> tuple[jax.Array, Arrays]:
    """Returns one section's output, and the tangents of its results."""
    x, axis, wanted = arrays["x"], params.axis, ["y"] if params.is_long else ["y", "zf"]

    def filtered(signal: jax.Array, numerator: jax.Array, state: jax.Array | None) -> Arrays:
        inputs = {"x": signal, "b": numerator, "a": arrays["a"]}
        return run(inputs if state is None else inputs | {"zi": state}, wanted, params)

    y = filtered(x, arrays["b"], arrays.get("zi"))["y"]
    dtype = coefficient_dtype(x.dtype, params.is_complex)
    b, a = (values_of(arrays[name], dtype) for name in ("b", "a"))
    # The kernels divide both polynomials by a[0], so its tangent changes every coefficient.
    changes = [(x, arrays["d_b"])] if "d_b" in arrays else []
    if "d_a" in arrays:
        growth = arrays["d_a"][..., :1] / a[..., :1]
        changes = [(x, sum((d_b for _, d_b in changes), -growth * b))]
        changes.append((y, growth * a - arrays["d_a"]))
    terms = [convolved(signal, along_time(taps, axis), axis) for signal, taps in changes]
    within, beyond = lax.split(sum(terms[1:], terms[0]), (x.shape[axis], params.order), axis)
    unit = jnp.zeros((1,) * (a.ndim - 1) + a.shape[-1:], a.dtype).at[..., 0].set(1)
    found = filtered(within, unit, None)
    if "zf" in found:
        found["zf"] += as_state(beyond, axis) / a[..., :1].astype(x.dtype)
    if "d_x" in arrays or "d_zi" in arrays:
        d_x = arrays["d_x"] if "d_x" in arrays else jnp.zeros_like(x)
        found = jax.tree.map(jnp.add, found, filtered(d_x, arrays["b"], arrays.get("d_zi")))
    return y, found
