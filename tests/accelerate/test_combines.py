"""An associative scan gives JAX's results and gradients, whatever its combine does."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.lax import associative_scan as imported_early

import jaxgpu
from tests.accelerate.checks import (
    XLA,
    affine,
    check,
    check_eagerly,
    check_function,
    loss_of,
    signal,
)
from tests.associative.test_solves import filtering

pytestmark = pytest.mark.usefixtures("always")

X = signal((5, 3))


def scan(combine, *leaves, **options):
    return lax.associative_scan(combine, leaves[0] if len(leaves) == 1 else leaves, **options)


def check_with_gradient(function, *args, **options):
    def placement(a):
        return lambda *xs: (a(function)(*xs), jax.grad(loss_of(a(function)), range(len(xs)))(*xs))

    check(placement, *args, **options)


def named_affine(p, q):
    return dict(zip("ab", affine((p["a"], p["b"]), (q["a"], q["b"])), strict=True))


BUILT_IN = {
    "an early import": lambda x: imported_early(jnp.add, x, True, 1),
    "keywords": lambda x: lax.associative_scan(elems=x, axis=-1, fn=lax.mul),
    "a dictionary": lambda x: lax.associative_scan(named_affine, {"b": x, "a": jnp.sin(x)}, True),
    "a mapped combine": lambda x: scan(jax.vmap(affine), x * 1j, x + 1j),
    "a jitted combine": lambda x: scan(jax.jit(affine), x[:, :1], x),
    "NumPy's arrays": lambda x: scan(affine, X.astype("float64"), x),
    "a weak type": lambda x: scan(affine, lax.full(x.shape, 0.5), x),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_scan_and_its_gradient(any_platform, name):
    check_with_gradient(BUILT_IN[name], X)


@pytest.mark.parametrize("name", ["a dictionary", "a weak type"])
def test_an_eager_scan(any_platform, name):
    check_eagerly(lambda a: a(BUILT_IN[name]), X)


def test_logaddexp(any_platform):
    check_function(partial(scan, jnp.logaddexp), X)
    check_with_gradient(partial(scan, jnp.logaddexp), X, route=None)


@jax.custom_jvp
def add_with_jvp(p, q):
    return p + q


add_with_jvp.defjvp(lambda xs, dxs: (add_with_jvp(*xs), 2 * dxs[0] + dxs[1]))


@jax.custom_vjp
def add_with_vjp(p, q):
    return p + q


add_with_vjp.defvjp(lambda p, q: (p + q, None), lambda _, dy: (dy / 2, dy))

OWN_DERIVATIVES = {
    "custom_jvp": add_with_jvp,
    "custom_vjp": add_with_vjp,
    "stop_gradient": lambda p, q: lax.stop_gradient(p) + q,
    "a straight-through estimator": lambda p, q: p + lax.stop_gradient(q),
}


@pytest.mark.parametrize("name", OWN_DERIVATIVES)
def test_a_combine_keeps_its_own_derivative(on_cpu, name):
    function = partial(scan, OWN_DERIVATIVES[name])
    check_with_gradient(function, X, route=None)
    check(lambda a: jax.grad(loss_of(jax.jit(jax.vmap(a(function), 1)))), X, route=None)


def test_a_combine_keeps_its_own_derivative_in_an_eager_call(on_cpu):
    check_eagerly(lambda a: jax.grad(loss_of(a(partial(scan, add_with_jvp)))), X[:4], route=None)


def test_a_combine_has_its_effects_as_often_as_in_jax(on_cpu):
    sizes = []

    def combine(p, q):
        jax.debug.callback(lambda p: sizes.append(len(p)), p, ordered=True)
        return p + q

    check_function(partial(scan, combine), X, route=XLA)
    jax.effects_barrier()
    assert sizes == 2 * sizes[: len(sizes) // 2] != []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scan(lambda p, q: jnp.sort(jnp.hstack([p, q]))[:, 3:], x),
        lambda x: scan(lambda p, q: p + q[::-1], x),
        lambda x: scan(lambda p, q: p + q * len(p), x),
        lambda x: scan(lambda p, q: (p[0] + q[0], q[0] * p[1] + q[1]), x, x),
        lambda x: scan(lambda p, q: jnp.fft.fft(p).real + q, x),
    ],
    ids=["sort", "mixed steps", "the length", "a false gate", "an FFT"],
)
def test_a_combine_that_no_built_in_scan_computes(on_cpu, function):
    check_with_gradient(function, X, route=None)


@pytest.mark.parametrize(
    "combine", [lambda p, q: p + q * len(p), lambda p, q: p + q if len(p) > 1 else p * q]
)
def test_a_combine_that_reads_its_length_stays_with_xla(on_cpu, combine):
    def function(x):
        return lax.associative_scan(combine, x)

    check_function(function, X, route=XLA)
    (entry,) = jaxgpu.explain(jaxgpu.accelerate(function), X, target="sm_90").operations
    assert "length" in entry.reason


def test_an_eager_combine_may_read_its_values(on_cpu):
    function = jaxgpu.accelerate(partial(scan, lambda p, q: jnp.asarray(np.add(p, q))))
    np.testing.assert_allclose(function(X), X.cumsum(0), 1e-6)


def decaying_maximum(d, x):
    return scan(lambda p, q: jnp.maximum(d * p, q), x)


@pytest.mark.parametrize("d", [1.0, 0.9])
def test_a_learnt_combine_that_is_not_associative(kernels, d):
    check_with_gradient(decaying_maximum, np.float32(d), X)


def test_a_compiled_combine_that_closes_over_a_tracer(kernels):
    def function(c, x):
        return scan(lambda p, q: p + q + c * p * q, x)

    check_with_gradient(function, np.float32(0.1), X)


def entry_on_a_gpu(combine, *leaves):
    leaves = [jax.ShapeDtypeStruct((64, *shape), dtype) for shape, dtype in leaves]
    report = jaxgpu.explain(jaxgpu.accelerate(partial(scan, combine)), *leaves, target="sm_90")
    return report.operations[0]


def log_semiring(p, q):
    return jax.nn.logsumexp(p[..., None] + q[..., None, :, :], -2)


def matrix_affine(p, q):
    return q[0] @ p[0], jnp.einsum("tij,tj->ti", q[0], p[1]) + q[1]


def argmax(p, q):
    return jax.tree.map(partial(jnp.where, q[0] > p[0]), q, p)


def by_segment(p, q):
    return q[0], jnp.where(p[0] == q[0], p[1] + q[1], q[1])


def segmented_argmax(p, q):
    return p[0] | q[0], *jax.tree.map(partial(jnp.where, q[0]), q[1:], argmax(p[1:], q[1:]))


def welford(p, q):
    count, step = p[0] + q[0], q[1] - p[1]
    share = q[0] / count
    return count, p[1] + step * share, p[2] + q[2] + step**2 * p[0] * share


def quaternions(p, q):
    scalar = p[:, :1] * q[:, :1] - (p[:, 1:] * q[:, 1:]).sum(1, keepdims=True)
    vector = p[:, :1] * q[:, 1:] + q[:, :1] * p[:, 1:] + jnp.cross(p[:, 1:], q[:, 1:])
    return jnp.hstack([scalar, vector])


def normalised_product(p, q):
    return (p @ q) / (p @ q).sum((1, 2), keepdims=True)


def online_softmax(p, q):
    top = jnp.maximum(p[0], q[0])
    return top, p[1] * jnp.exp(p[0] - top) + q[1] * jnp.exp(q[0] - top)


def rigid_motions(p, q):
    return p[0] + q[0], p[1] + jnp.exp(1j * p[0]) * q[1]


def inverse(m):
    adjugate = jnp.array([[m[1, 1], -m[0, 1]], [-m[1, 0], m[0, 0]]])
    return adjugate / (m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0])


@jax.vmap
def riccati(p, q):
    (a1, c1, j1), (a2, c2, j2) = p, q
    m, n = a2 @ inverse(jnp.eye(2) + c1 @ j2), a1.T @ inverse(jnp.eye(2) + j2 @ c1)
    return m @ a1, m @ c1 @ a2.T + c2, n @ j2 @ a1 + j1


def clamped_shifts(p, q):
    low, high = (jnp.maximum(jnp.minimum(x + q[0], q[2]), q[1]) for x in p[1:])
    return p[0] + q[0], low, high


FLOAT, INT, BOOL, MATRIX = ((), "float32"), ((), "int32"), ((), "bool"), ((3, 3), "float32")
VECTOR = (3,), "float32"
ASSOCIATIVE = {
    "a product modulo 7": (lambda p, q: p * q % 7, INT),
    "the log semiring": (log_semiring, MATRIX),
    "matrix affine maps": (matrix_affine, MATRIX, VECTOR),
    "argmax": (argmax, FLOAT, INT),
    "a segmented argmax": (segmented_argmax, BOOL, FLOAT, INT),
    "Welford": (welford, FLOAT, FLOAT, FLOAT),
    "Welford with whole counts": (welford, INT, FLOAT, FLOAT),
    "quaternions": (quaternions, ((4,), "float32")),
    "composed functions": (lambda p, q: jnp.take_along_axis(q, p, 1), ((4,), "int32")),
    "normalised products": (normalised_product, MATRIX),
    "an online softmax": (online_softmax, FLOAT, FLOAT),
    "rigid motions": (rigid_motions, FLOAT, ((), "complex64")),
    "a Kalman filter": (riccati, *3 * [((2, 2), "float32")]),
    "a whole Kalman filter": (filtering, MATRIX, VECTOR, MATRIX, MATRIX, VECTOR),
    "clamped shifts": (clamped_shifts, *3 * [FLOAT]),
    "half precision": (jnp.matmul, ((2, 2), "bfloat16")),
    "a forward fill": (lambda p, q: jnp.where(jnp.isnan(q), p, q), FLOAT),
    "exclusive or": (jnp.bitwise_xor, ((), "uint32")),
}


@pytest.mark.parametrize("name", ASSOCIATIVE)
def test_an_associative_combine_may_be_regrouped(name):
    entry = entry_on_a_gpu(*ASSOCIATIVE[name])
    assert entry.route == "cuda"
    assert entry.reason != "Brent-Kung scan"


NOT_ASSOCIATIVE = {
    "a slow decay": (lambda p, q: jnp.maximum(0.9999 * p, q), FLOAT),
    "a decay": (lambda p, q: jnp.maximum(0.9 * p, q), FLOAT),
    "a fast decay": (lambda p, q: jnp.maximum(0.3 * p, q), FLOAT),
    "a linear decay": (lambda p, q: jnp.maximum(p - 2, q), FLOAT),
    "a growing minimum": (lambda p, q: jnp.minimum(4 * p, q), FLOAT),
    "a leaky sum": (lambda p, q: 0.9 * p + q, FLOAT),
    "a mean": (lambda p, q: (p + q) / 2, FLOAT),
    "a decay of integers": (lambda p, q: jnp.maximum(p - 1, q), INT),
    "a difference": (lax.sub, INT),
    "Horner's rule": (lambda p, q: 2 * p + q, INT),
    "a rectified sum": (lambda p, q: jnp.maximum(p + q, 0), FLOAT),
    "a clipped sum": (lambda p, q: jnp.clip(p + q, -1, 1), FLOAT),
    "a sum with a distant bound": (lambda p, q: jnp.minimum(p + q, 1e9), FLOAT),
    "a sum with a size": (lambda p, q: abs(p) + q, FLOAT),
    "a very slow leak": (lambda p, q: 0.999999 * p + q, FLOAT),
    "a saturating count": (lambda p, q: jnp.minimum(p + q, 12), INT),
    "segment numbers in any order": (by_segment, INT, FLOAT),
    "an implication": (lambda p, q: ~p | q, BOOL),
}


@pytest.mark.parametrize("name", NOT_ASSOCIATIVE)
def test_a_combine_that_is_not_associative_keeps_the_grouping_of_jax(name):
    assert entry_on_a_gpu(*NOT_ASSOCIATIVE[name]).reason == "Brent-Kung scan"
