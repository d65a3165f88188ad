"""This module holds combines for `associative_scan`, and seeded data that stays bounded in them.

A combine also takes NumPy arrays, and then computes in NumPy, which is how the oracles use it. A
function that makes data takes the shape of the scanned and independent axes, to which a vector or
matrix adds its own axes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._measure import random_array, random_gates

Shape = tuple[int, ...]


def affine(earlier: Any, later: Any) -> Any:
    (a1, b1), (a2, b2) = earlier, later
    return a2 * a1, a2 * b1 + b2


def resetting_affine(earlier: Any, later: Any) -> Any:
    (reset1, a1, b1), (reset2, a2, b2) = earlier, later
    xp = a1.__array_namespace__()
    return reset1 | reset2, xp.where(reset2, a2, a2 * a1), xp.where(reset2, b2, a2 * b1 + b2)


def log_affine(earlier: Any, later: Any) -> Any:
    (a1, b1), (a2, b2) = earlier, later
    return a1 + a2, a1.__array_namespace__().logaddexp(a2 + b1, b2)


def segmented_sum(earlier: Any, later: Any) -> Any:
    (start1, x1), (start2, x2) = earlier, later
    return start1 | start2, x1.__array_namespace__().where(start2, x2, x1 + x2)


def argmax(earlier: Any, later: Any) -> Any:
    (x1, i1), (x2, i2) = earlier, later
    xp = x1.__array_namespace__()
    return xp.where(x2 > x1, x2, x1), xp.where(x2 > x1, i2, i1)


def matrix_product(earlier: Any, later: Any) -> Any:
    return later @ earlier


def matrix_affine(earlier: Any, later: Any) -> Any:
    (a1, b1), (a2, b2) = earlier, later
    return a2 @ a1, a1.__array_namespace__().einsum("...ij,...j->...i", a2, b1) + b2


def log_matrix_product(earlier: Any, later: Any) -> Any:
    """Multiplies matrices in the log semiring, as the forward algorithm of an HMM does."""
    logsumexp = np.logaddexp.reduce if isinstance(earlier, np.ndarray) else jax.nn.logsumexp
    return logsumexp(earlier[..., :, :, None] + later[..., None, :, :], axis=-2)


def compose_maps(earlier: Any, later: Any) -> Any:
    return earlier.__array_namespace__().take_along_axis(later, earlier, axis=-1)


def kalman(earlier: Any, later: Any) -> Any:
    """Combines the transitions, covariances and information matrices of a Kalman filter."""
    (a1, c1, j1), (a2, c2, j2) = earlier, later
    xp = a1.__array_namespace__()
    coupling = xp.eye(a1.shape[-1], dtype=a1.dtype) + c1 @ j2
    a, c = xp.split(xp.linalg.solve(coupling, xp.concatenate([a1, c1], axis=-1)), 2, axis=-1)
    return a2 @ a, a2 @ c @ a2.mT + c2, a.mT @ j2 @ a1 + j1


def affine_data(shape: Shape) -> Any:
    return random_gates(shape, "float32"), random_array(shape, "float32")


def shared_gate_data(shape: Shape) -> Any:
    """Makes one gate for each index of the last axis, which the caller must broadcast."""
    return random_gates(shape[-1:], "float32"), random_array(shape, "float32")


def resetting_data(shape: Shape) -> Any:
    """Makes affine maps with resets, where one flag serves the whole of the last axis."""
    return _flags((*shape[:-1], 1)), *affine_data(shape)


def log_affine_data(shape: Shape) -> Any:
    gates, inputs = affine_data(shape)
    return jnp.log(gates), inputs


def segmented_data(shape: Shape) -> Any:
    return _flags(shape), random_array(shape, "float32")


def argmax_data(shape: Shape) -> Any:
    """Makes random values, and indices that count along the last axis."""
    indices = jnp.arange(shape[-1], dtype="int32")
    return random_array(shape, "float32"), jnp.broadcast_to(indices, shape)


def orthogonal_matrices(shape: Shape, n: int) -> jax.Array:
    """Makes Householder reflections, and turns half of them into rotations by negating a row.

    Reflections alone are symmetric, and plane rotations alone commute. Either would hide mistakes.
    """
    v = random_array((*shape, n), "float32", seed=4)
    v /= jnp.linalg.norm(v, axis=-1, keepdims=True)
    reflections = jnp.eye(n, dtype="float32") - 2 * v[..., :, None] * v[..., None, :]
    negated = _flags((*shape, 1, 1), 0.5) & (jnp.arange(n) == 0)[:, None]
    return jnp.where(negated, -reflections, reflections)


def matrix_affine_data(shape: Shape, n: int) -> Any:
    matrices = random_gates((*shape, 1, 1), "float32") * orthogonal_matrices(shape, n)
    return matrices, random_array((*shape, n), "float32")


def log_transitions(shape: Shape, n: int) -> jax.Array:
    """Makes the log-probabilities of a hidden Markov model.

    The emission factors are near 1, so the logarithms stay small and a relative error shows faults.
    """
    emissions = 0.1 * random_array((*shape, 1, n), "float32", seed=1)
    return jax.nn.log_softmax(random_array((*shape, n, n), "float32")) + emissions


def sparse_log_transitions(shape: Shape, n: int) -> jax.Array:
    """Makes a model that all but never leaves a state, whose products can share no exponentials."""
    return log_transitions(shape, n) - 100 * (1 - jnp.eye(n, dtype="float32"))


def permutations(shape: Shape, n: int) -> jax.Array:
    """Makes shifts and reversals, since maps that merge states would soon compose to a constant."""
    states = jnp.arange(n, dtype="int32")
    shifts = random_array((*shape, 1), "int32")
    return (jnp.where(_flags((*shape, 1), 0.5), -states, states) + shifts) % n


def kalman_data(shape: Shape, n: int) -> Any:
    noise, precision = (
        random_gates((*shape, 1, n), "float32", seed) * jnp.eye(n, dtype="float32")
        for seed in (1, 2)
    )
    return 0.95 * orthogonal_matrices(shape, n), noise, 0.1 * precision


def _flags(shape: Shape, probability: float = 0.002) -> jax.Array:
    return jax.random.bernoulli(jax.random.key(5), probability, shape)
