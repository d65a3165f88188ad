"""These tests check what an eager call compiles, and which values of its arrays it uses."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from benchmarks.combines import affine, log_matrix_product
from tests.associative.checks import assert_same, data, in_turn, quickly, routes, scaled, scan
from tests.sweeps import sweep

(X,) = data((3, 2, 2))


@pytest.fixture(autouse=True)
def _fallbacks_allowed(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")


@contextlib.contextmanager
def compiling_nothing():
    events, kernels = [], jaxgpu.cache_info().compilations

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event]
    assert jaxgpu.cache_info().compilations == kernels


def _solving(c):
    return lambda x, y: jnp.linalg.solve(jnp.zeros_like(x) + jnp.eye(2), scaled(c)(x, y))


def _looping(c):
    def combine(x, y):
        def step(_, total):
            return lax.cond(total.size > 0, lambda: total + c * x * y / 64, lambda: total)

        return lax.fori_loop(0, 64, step, x + y)

    return combine


def _with_a_rule(c, make=scaled):
    function = jax.custom_jvp(make(c))
    function.defjvp(lambda x, dx: jax.jvp(make(c), x, dx))
    return function


def _with_a_pullback(c, make=scaled):
    function = jax.custom_vjp(make(c))
    function.defvjp(lambda *x: (function(*x), x), lambda x, dy: jax.vjp(make(c), *x)[1](dy))
    return function


# Each entry makes a new function that computes `scaled(c)`, and names that function's route.
COMBINES = {
    "kernel": (scaled, "cuda"),
    "jitted": (lambda c: jax.jit(scaled(c)), "cuda"),
    "array": (lambda c: scaled(np.full(2, c, "float32")), "cuda"),
    "scalar": (lambda c: scaled(np.float32(c)), "cuda"),
    "checkpoint": (lambda c: jax.checkpoint(scaled(c)), "cuda"),
    "rule": (_with_a_rule, "cuda"),
    "solve": (_solving, "cuda"),
    "loop": (_looping, "jax"),
    "rule with a loop": (partial(_with_a_rule, make=_looping), "jax"),
    "pullback with a loop": (partial(_with_a_pullback, make=_looping), "jax"),
}
RULES_WITH_LOOPS = ("rule with a loop", "pullback with a loop")
TRANSFORMATIONS = {
    "call": lambda f, x: f(x),
    "grad": lambda f, x: jax.grad(lambda x: f(x).sum())(x),
    "jvp": lambda f, x: jax.jvp(f, (x,), (x,)),
    "vmap": lambda f, x: jax.vmap(f)(x[None]),
}


@pytest.mark.parametrize(
    ("name", "how"),
    sweep(
        [
            *((name, "call") for name in COMBINES if name not in RULES_WITH_LOOPS),
            *((name, "grad") for name in ("kernel", "rule", "pullback with a loop")),
            ("kernel", "vmap"),
        ],
        [
            *((name, "call") for name in RULES_WITH_LOOPS),
            *(
                (name, "grad")
                for name in ("jitted", "array", "scalar", "checkpoint", "solve", "loop")
            ),
            ("rule with a loop", "grad"),
            ("kernel", "jvp"),
            ("solve", "jvp"),
            ("solve", "vmap"),
        ],
    ),
)
def test_a_new_function_or_number_compiles_nothing(any_platform, name, how):
    (make, route), transform, values = COMBINES[name], TRANSFORMATIONS[how], (0.5, 1.0, -3.0, 0.0)
    assert routes(partial(scan, make(0.5)), X) == {route}
    transform(partial(scan, make(1.0)), X)
    with compiling_nothing():
        results = [transform(partial(scan, make(c)), X) for c in values]
    oracle = jax.jit(lambda c: transform(partial(in_turn, scaled(c)), X))
    assert_same(results, list(map(oracle, values)))


@pytest.mark.parametrize(
    "make",
    [
        lambda c: lambda x, y: jnp.minimum(abs(x) + abs(y), c),
        lambda c: lambda x, y: x + y + jnp.exp(c) * x * y,
    ],
)
def test_zero_and_one_are_numbers_like_any_other(on_cpu, make):
    scan(make(2.0), X)
    with compiling_nothing():
        results = [scan(make(c), X) for c in (0.0, 1.0)]
    assert_same(results, [quickly(partial(in_turn, make(c)), X) for c in (0.0, 1.0)])


def test_a_search_in_the_combine_compiles_once(on_cpu):
    def fn(x, y):
        return _looping(1.0)(x, y) + jnp.searchsorted(jnp.array([-99.0]), x) - 1

    scan(fn, X)
    with compiling_nothing():
        got = scan(fn, X)
    assert_same(got, quickly(partial(in_turn, scaled(1.0)), X))


def test_a_combine_without_a_kernel_as_a_gpu_runs_it(on_cpu, monkeypatch):
    monkeypatch.setattr("jaxgpu._associative.dispatch.expected_platform", lambda: "cuda")
    scan(_looping(2.0), X)
    with compiling_nothing():
        got = scan(_looping(3.0), X)
    assert_same(got, quickly(partial(in_turn, scaled(3.0)), X))


def test_a_new_number_needs_no_new_cuda_kernel(kernels):
    x = np.arange(1, 9, dtype="int32")
    scan(scaled(2), x)
    with compiling_nothing():
        got = scan(scaled(3), x)
    np.testing.assert_array_equal(got, (np.cumprod(1 + 3 * x) - 1) // 3)


@pytest.mark.parametrize(
    ("fn", "elems"),
    [(log_matrix_product, data((3, 6, 6))[0]), (affine, (X, X)), (jnp.logaddexp, X)],
    ids=["hmm", "affine", "logaddexp"],
)
def test_a_repeated_gradient_compiles_nothing(any_platform, fn, elems):
    def gradient():
        return jax.grad(lambda x: jax.tree.leaves(scan(lambda a, b: fn(a, b), x))[-1].sum())(elems)

    first = gradient()
    with compiling_nothing():
        second = gradient()
    assert_same(second, first, tolerance=0)


def _forward(slope, symbolic_zeros=False):
    function = jax.custom_jvp(lax.sub)
    function.defjvp(lambda x, dx: (function(*x), slope * dx[0]), symbolic_zeros)
    return function


def _reverse(slope):
    function = jax.custom_vjp(lax.sub)
    function.defvjp(lambda *x: (function(*x), None), lambda _, dy: (slope * dy, None))
    return function


def _nested(slope):
    return lambda x, y: scan(_forward(slope), jnp.stack([x, y], -1), axis=-1)[..., 1]


def _root(slope):
    def solve(f, z):
        return z - f(z)

    return lambda x, y: lax.custom_root(lambda z: z - x + y, x, solve, lambda _, dz: slope * dz)


@pytest.mark.parametrize(
    "make", sweep([_forward, partial(_forward, symbolic_zeros=True), _reverse], [_nested, _root])
)
def test_functions_that_differ_only_in_their_rules_are_told_apart(on_cpu, make):
    def gradient(slope):
        return jax.grad(lambda x: scan(make(slope), x)[1])(jnp.ones(2))[0]

    assert [gradient(3), gradient(4)] == [3, 4]


def test_rules_that_differ_only_in_their_own_rules_are_told_apart(on_cpu):
    def curvature(slope):
        function = jax.custom_jvp(lax.sub)
        function.defjvp(lambda x, dx: (function(*x), _forward(slope)(*x) * dx[0]))
        return jax.hessian(lambda x: scan(function, x)[1])(jnp.ones(2))[0, 0]

    assert [curvature(3), curvature(4)] == [3, 4]


@pytest.mark.parametrize("is_reverse", [False, True])
def test_a_rule_with_integers_among_its_arguments_and_results(on_cpu, is_reverse):
    def plain(x, y):
        return x[0] + y[0], x[1] * y[1] + y[0]

    if is_reverse:
        function = jax.custom_vjp(plain)
        function.defvjp(partial(jax.vjp, plain), lambda pullback, dy: pullback(dy))
    else:
        function = jax.custom_jvp(plain)
        function.defjvp(partial(jax.jvp, plain))

    def gradient(s, fn, x):
        return jax.grad(lambda x: s(fn, (jnp.ones(x.shape, int), x))[1].sum())(x)

    assert_same(gradient(scan, function, X), quickly(partial(gradient, in_turn, plain), X))


def test_a_rule_that_has_a_side_effect_has_it_once(on_cpu):
    seen, function = [], jax.custom_vjp(lax.sub)

    def pullback(_, dy):
        jax.debug.callback(seen.append, 1)
        return dy, -dy

    function.defvjp(lambda x, y: (x - y, None), pullback)
    got = jax.grad(lambda x: scan(function, x)[1])(jnp.ones(2))
    jax.effects_barrier()
    assert (got.tolist(), len(seen)) == ([1, -1], 1)


def test_a_number_that_makes_a_combine_built_in_is_not_made_an_operand(on_cpu, monkeypatch):
    def fn(x, y):
        return x[0] | y[0], 1 * jnp.where(y[0], y[1], x[1] + y[1] * 1.0)

    # Any use of the compiled primitive would raise.
    monkeypatch.setattr("jaxgpu._associative.leaf_scans.COMBINE_SCAN", None)
    flags = np.array([False, False, True, False])
    np.testing.assert_array_equal(scan(fn, (flags, jnp.ones(4)))[1], [1, 2, 1, 2])


def aligned(values):
    """Returns a copy that is aligned so that JAX's CPU client would use it in place."""
    memory = np.empty(values.size + 16, "float32")
    start = -memory.ctypes.data % 64 // 4
    copy = memory[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize(
    ("make", "shape"),
    sweep(
        [(scaled, (150, 1, 2)), (lambda c: jax.jit(scaled(c)), (150, 1, 2)), (_with_a_rule, (2,))],
        [(scaled, ()), (scaled, (2,)), (_solving, (2,)), (_with_a_pullback, (2,))],
    ),
)
def test_later_changes_to_numpy_arrays_are_not_seen(on_cpu, make, shape):
    c, x = map(aligned, data(shape, (3, 150, 2, 2)))
    cotangent = jnp.ones_like(x)

    expected = quickly(lambda c, x: jax.vjp(partial(in_turn, scaled(c)), x)[1](cotangent), c, x)
    expected = jax.block_until_ready([quickly(lambda c, x: in_turn(scaled(c), x), c, x), expected])
    y, first = scan(make(c), x), scan(make(c), x[:1])
    pullback = jax.vjp(partial(scan, make(c)), jnp.asarray(x.copy()))[1]
    c[...], x[...] = 7, 7
    assert_same([y, pullback(cotangent)], expected)
    assert_same(first, expected[0][:1])
