"""This module has Gustafsson's method for the ends of a filter that runs in both directions.

The method chooses the first states of the two runs so that filtering forwards and then backwards
agrees best, in least squares, with filtering backwards and then forwards. See F. Gustafsson,
"Determining the initial states in forward-backward filtering", IEEE Trans. Signal Processing 44
(1996).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._filter.design import Design
from jaxgpu._filter.exact import precisely, values_of
from jaxgpu._filter.params import EXACT, doubled
from jaxgpu._filter.taps import as_state

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def gustafsson(design: Design, x: jax.Array, reach: int | None) -> jax.Array:
    """Filters along the last axis. A first state is taken to die out within `reach` steps."""
    axis, length = x.ndim - 1, x.shape[-1]
    run = functools.partial(design.from_rest, axis=axis)
    y = run(run(x), reverse=True)
    if design.order == 0 or length == 0:
        return y
    span = length if reach is None or length <= 2 * reach else reach
    if jax.export.is_symbolic_dim(span) and not jax.enable_x64.value:
        raise NotImplementedError(
            f'jaxgpu.{design.function}: the method "gust" needs the 64-bit mode for the symbolic '
            f"length {length}; enable it, make that axis static, or pass a short irlen."
        )
    gap = run(run(x, reverse=True)) - y
    responses = functools.partial(_responses, span, span < length)
    effects, gaps = precisely(
        functools.partial(_fit, responses), x.dtype, design, _basis(responses, x.dtype, design)
    )
    solver = jnp.linalg.pinv(gaps, rtol=1e-4)
    if span == length:
        return y + _matmul(_matmul(gap, solver.T), effects.T)
    ends = jnp.concatenate([gap[..., :span], gap[..., length - span :]], -1)
    changes = _matmul(_matmul(ends, solver.T), effects.T)
    y = y.at[..., :span].add(changes[..., :span])
    return y.at[..., length - span :].add(changes[..., span:])


def _responses(
    span: int, are_apart: bool, dtype: np.dtype[Any], design: Design
) -> tuple[jax.Array, jax.Array]:
    """Returns how each of the two runs' first states changes the result, and the disagreement.

    Each has a column for each state. If the two ends are apart, each has `span` rows of its own.
    """
    states = as_state(jnp.eye(design.order, dtype=dtype), 0)
    once, _ = design.run(jnp.zeros((span, design.order), dtype), 0, states)
    twice = design.from_rest(once, 0, reverse=True)
    joined = jax.scipy.linalg.block_diag if are_apart else lambda *both: jnp.hstack(both)
    return joined(twice, once[::-1]), joined(twice - once, (once - twice)[::-1])


def _basis(responses: Any, dtype: np.dtype[Any], design: Design) -> jax.Array:
    """Returns an exact matrix of the states whose disagreements are orthonormal.

    The states of a direct form have almost equal responses, which float32 could not tell apart.
    """
    design = lax.stop_gradient(design)
    with jax.enable_x64(True):
        _, gaps = responses(doubled(dtype), design)
        _, sizes, rows = jnp.linalg.svd(gaps, full_matrices=False)
        kept = sizes > np.finfo(np.float64).eps * sizes[0]
        basis = rows.conj().T * jnp.where(kept, 1 / sizes, 0).astype(rows.dtype)[None]
        return basis.view(EXACT)


def _fit(
    responses: Any, dtype: np.dtype[Any], design: Design, basis: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the responses to the states of a basis."""
    states, (effects, gaps) = values_of(basis, dtype), responses(dtype, design)
    # `jnp.matmul` names its result's type, which `vmap` narrows without the 64-bit mode.
    dot = functools.partial(lax.dot, precision=lax.Precision.HIGHEST)
    return dot(effects, states), dot(gaps, states)
