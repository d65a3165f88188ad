"""A compiled loop gives what `lax.scan` gives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import ode

import jaxgpu
from tests.accelerate.checks import assert_same
from tests.accelerate.wrappers import gradient
from tests.checks import random
from tests.loop.interfaces import (
    XS,
    check,
    check_function,
    every_loop,  # noqa: F401
    fallbacks_allowed,  # noqa: F401
    loop_kernels,
    mixing_step,
    states,
    step,
    walk,
)
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("fallbacks_allowed")
compiling = pytest.mark.usefixtures("every_loop")
WIDE = random((9, 512), "float32")


@compiling
@pytest.mark.parametrize(("dtype", "start"), sweep([("bfloat16", 256)], [("float16", 2048)]))
def test_a_narrow_carry_is_rounded_at_each_step(dtype, start):
    def program(scan, xs):
        return scan(lambda total, x: (total + x, None), jnp.full(8, start, dtype), xs)[0]

    assert (check(program, np.ones((9, 8), jnp.dtype(dtype)), tolerance=0) == start).all()


@compiling
@pytest.mark.parametrize("length", [0, 1])
def test_the_shortest_loops(length):
    check(lambda scan, xs: scan(step, XS[0], xs), XS[:length], kernels=length, loops=None)


@compiling
def test_a_loop_without_inputs():
    check(lambda scan, x: scan(lambda c, _: step(c, 1), x, None, 9), XS[0])


@compiling
def test_reverse():
    check(partial(walk, reverse=True), XS)


@compiling
def test_weak_types():
    def program(scan, xs):
        def body(carry, x):
            count, level, promoted = carry
            return (count + 1, level * 1.5, promoted + x), (count, level, 2.0)

        return scan(body, (0, 1.0, 0), xs)

    (count, level, promoted), _ = check(program, XS[:, 0])
    assert (count.weak_type, level.weak_type, promoted.weak_type) == (True, True, False)


@compiling
def test_pytrees_and_results_that_need_no_kernel():
    def program(scan, xs):
        def body(carry, x):
            state, _ = step(carry["state"], x["term"])
            carry = {"state": state, "kept": carry["kept"], "last": x["term"], "none": None}
            return carry, (state, state, x["term"], carry["kept"], 3, ())

        return scan(
            body, {"state": xs[0], "kept": xs[1], "last": xs[2], "none": None}, {"term": xs}
        )

    check(program, XS)


CARRIES = {
    "int8": lambda c, x: c * 3 + x // c,
    "uint32": lambda c, x: (c << 3) ^ (c >> 5) ^ x,
    "int64": lambda c, x: c * 5 - x,
    "bool": lambda c, x: c ^ x,
    "complex64": lambda c, x: c * 0.5j + x.conj(),
    "complex128": lambda c, x: c * x / 2 + 1,
    "float64": lambda c, x: jnp.tanh(c) + x,
}


@compiling
@pytest.mark.parametrize(
    "dtype", sweep(["int8", "bool", "complex64", "float64"], ["uint32", "int64", "complex128"])
)
def test_a_carry_of_each_type(dtype, x64):
    program = partial(walk, body=lambda c, x: (CARRIES[dtype](c, x),) * 2)
    check(program, random((9, 8), dtype), tolerance=1e-6 if dtype == "complex64" else 1e-14)


@compiling
def test_64_bit_arrays_whose_mode_ends_before_the_program_is_lowered():
    xs = XS.astype("float64")
    with jax.enable_x64(True):
        traced, expected = jax.jit(partial(walk, jaxgpu.scan)).trace(xs), states(xs)
    program = traced.lower()
    assert loop_kernels(program.as_text()) == 1
    with jax.enable_x64(True):
        assert_same(program.compile()(xs), expected, 1e-14)


def noise(scan, keys):
    def body(carry, _):
        key, used = jax.random.split(carry[0])
        level = carry[1] / 2 + jax.random.uniform(used)
        return (key, level), level

    return jax.vmap(lambda key: scan(body, (key, 0.0), length=5))(keys)


@compiling
@pytest.mark.parametrize("make", sweep([jax.random.key], [jax.random.PRNGKey]))
def test_a_key_as_a_carry(make):
    check(noise, jax.random.split(make(0), 8), kernels=None, loops=None)


@compiling
@pytest.mark.parametrize("impl", sweep(["rbg"], ["unsafe_rbg"]))
def test_keys_whose_numbers_change_under_vmap(impl):
    def program(scan, keys):
        return scan(lambda c, key: step(c, jax.random.uniform(key, (8,))), XS[0], keys)

    keys = jax.random.split(jax.random.key(0, impl=impl), 9)
    check(program, keys, kernels=None, loops=None)
    check(noise, keys, kernels=None, loops=None)


@compiling
@pytest.mark.parametrize(
    "program",
    [
        lambda scan, xs: walk(scan, xs[:, :0]),
        lambda scan, xs: scan(lambda c, x: (step(c, x)[0], x[:0]), xs[0], xs),
        lambda scan, xs: scan(lambda c, x: step(c, x[:0].sum()), xs[0], xs),
        lambda scan, xs: (scan(lambda c, x: (c, None), None, xs), xs),
        lambda scan, xs: scan(lambda c, x: (step(c, x.sum())[0], x), xs[0], xs[:, :0]),
        lambda scan, xs: scan(lambda c, x: (c, x @ x + 1), None, xs[:, :0]),
        lambda scan, xs: scan(
            lambda c, x: ((c[0] + 1, step(c[1] + c[0].sum(), x)[0]), c), (xs[:0], xs[0]), xs
        ),
    ],
    ids=["lanes", "result", "within", "everything", "input", "mapped input", "carry"],
)
def test_empty_arrays(program):
    check(program, XS, kernels=None, loops=None)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error)


@compiling
@pytest.mark.parametrize(
    "unroll", sweep([0, 2, True, False, np.int32(4)], [100, np.uint8(1), np.True_])
)
def test_unroll_changes_no_value(unroll):
    program = partial(walk, unroll=unroll)
    np.testing.assert_array_equal(check(program, XS), check(walk, XS))
    check_function(partial(program, lax.scan), XS)
    check(partial(program, body=mixing_step), WIDE, kernels=0, loops=None)


MISTAKES = {
    "negative unroll": lambda scan: scan(step, XS[0], XS, unroll=-1),
    "fractional unroll": lambda scan: scan(step, XS[0], XS, unroll=1.5),
    "unroll of None": lambda scan: scan(step, XS[0], XS, unroll=None),
    "unroll in words": lambda scan: scan(step, XS[0], XS, unroll="all"),
    "traced unroll": lambda scan: jax.jit(lambda n: scan(step, XS[0], XS, unroll=n))(2),
    "no length": lambda scan: scan(step, XS[0]),
    "another length": lambda scan: scan(step, XS[0], XS, 4),
    "negative length": lambda scan: scan(lambda c, _: (c, c), XS[0], None, -1),
    "traced length": lambda scan: jax.jit(lambda n: scan(lambda c, _: (c, c), 0, None, n))(2),
    "two lengths": lambda scan: scan(step, XS[0], (XS, XS[1:])),
    "scalar inputs": lambda scan: scan(step, XS[0], 1.0),
    "changed shape": lambda scan: scan(step, XS[0, 0], XS),
    "changed type": lambda scan: scan(step, XS[0].astype("int32"), XS),
    "changed structure": lambda scan: scan(lambda c, x: ((c, c), x), XS[0], XS),
    "no pair": lambda scan: scan(lambda c, x: c, XS[0], XS),
    "no function": lambda scan: scan(3, XS[0], XS),
    "no carry": lambda scan: scan(step),
    "unknown keyword": lambda scan: scan(step, XS[0], XS, axis=1),
}


@compiling
@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_jax_s_own(mistake):
    kind, message = outcome(MISTAKES[mistake], lax.scan)
    for scan in (jaxgpu.scan, jaxgpu.accelerate(lax.scan)):
        got = outcome(MISTAKES[mistake], scan)
        assert got[0] is kind
        assert got[1].splitlines()[0] == message.splitlines()[0]


@compiling
@pytest.mark.parametrize("unroll", [None, True, 2])
def test_fori_loop(unroll):
    def function(xs):
        return lax.fori_loop(2, 9, lambda i, c: step(c, xs[i])[0], xs[0], unroll=unroll)

    check_function(function, XS)


@compiling
def test_fori_loop_with_traced_bounds_stays():
    def function(xs, n):
        return lax.fori_loop(0, n, lambda i, c: step(c, xs[i])[0], xs[0])

    check_function(function, XS, 5, kernels=0, loops=1)


@compiling
@pytest.mark.parametrize("batch_size", sweep([None], [4]))
def test_map(batch_size):
    check_function(partial(lax.map, jnp.sin, batch_size=batch_size), XS, kernels=None, loops=None)
    function = partial(lax.map, states, batch_size=batch_size)
    check_function(function, np.stack([XS] * 5), kernels=None, loops=None)


WITHIN_JAX = {
    "searchsorted": lambda x: jnp.searchsorted(jnp.sort(x[:, 0]), x),
    "polyval": lambda x: jnp.polyval(x[:, 0], x),
    "interp": lambda x: jnp.interp(x, jnp.sort(x[:, 0]), x[:, 1]),
    "histogram": lambda x: jnp.histogram(x, 5)[0],
    "accumulate": lambda x: jnp.frompyfunc(jnp.subtract, 2, 1).accumulate(x, 1),
    "ufunc.at": lambda x: jnp.subtract.at(x, np.array([0, 2, 0]), 1.0, inplace=False),
    "expm": lambda x: jax.scipy.linalg.expm(x[:2, :2] * 4),
    "eigh_tridiagonal": lambda x: jax.scipy.linalg.eigh_tridiagonal(
        x[0], x[1, 1:], eigvals_only=True
    ),
    "odeint": lambda x: ode.odeint(lambda y, t: -y * t, x[0], jnp.arange(3.0)),
    "gamma": lambda x: jax.random.gamma(jax.random.key(0), 1 + abs(x)),
}


@compiling
@pytest.mark.parametrize("name", sweep(list(WITHIN_JAX)[:2], list(WITHIN_JAX)[2:]))
def test_a_loop_within_one_of_jax_s_functions(name):
    check_function(WITHIN_JAX[name], XS, kernels=None, loops=None)


@compiling
@pytest.mark.parametrize("mapped", sweep([False], [True]))
def test_cond_hides_the_branch_that_is_not_taken(mapped):
    def body(c, x):
        c = lax.cond(x > 0, lambda: c + jnp.log(x), lambda: c / 2 + jnp.sqrt(-x))
        return c, c

    def program(scan, xs):
        run = partial(walk, scan, body=body)
        return jax.vmap(run, 1)(xs) if mapped else run(xs[:, 0])

    assert np.isfinite(check(program, XS)).all()


def spike_with_jvp():
    spike = jax.custom_jvp(lambda v: (v > 0).astype(v.dtype))
    spike.defjvps(lambda dv, _, v: dv / (1 + v * v))
    return spike


def spike_with_vjp():
    spike = jax.custom_vjp(lambda v: (v > 0).astype(v.dtype))
    spike.defvjp(lambda v: (spike(v), v), lambda v, dy: (dy / (1 + v * v),))
    return spike


@compiling
@pytest.mark.parametrize("make", [spike_with_jvp, spike_with_vjp])
def test_a_surrogate_gradient(make):
    def body(v, x):
        spikes = make()(v + x)
        return v / 2 + x - spikes, spikes

    got = check(lambda scan, xs: gradient(partial(walk, scan, body=body))(xs), XS, kernels=2)
    assert got.all()


FACTORIZATIONS = {
    "solve": lambda m, v: jnp.linalg.solve(m, v),
    "inv": lambda m, v: jnp.linalg.inv(m) @ v,
    "cholesky": lambda m, v: jnp.linalg.cholesky(m) @ v,
}


@compiling
@pytest.mark.parametrize("name", sweep(["solve", "cholesky"], ["inv"]))
def test_a_bad_matrix_touches_no_other_lane(name):
    def run(scan, matrices):
        return scan(lambda v, m: (FACTORIZATIONS[name](m, v), None), jnp.ones(2), matrices)[0]

    def program(scan, matrices):
        return jax.vmap(partial(run, scan))(matrices)

    good = np.tile(np.array([[1, 2], [2, 5]], "float32"), (8, 3, 1, 1))
    bad = good.copy()
    bad[3, 1] = [[1, 2], [2, -4 if name == "cholesky" else 4]]
    expected, got = check(program, good), np.asarray(jax.jit(partial(program, jaxgpu.scan))(bad))
    assert not np.isfinite(got[3]).any()
    np.testing.assert_array_equal(np.delete(got, 3, 0), np.delete(expected, 3, 0))
