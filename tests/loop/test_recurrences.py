"""A long affine loop of few lanes runs in parallel, but only if that is as accurate as a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._loop.tuning import Tuning
from tests.checks import assert_close, platform, random, run_kernels
from tests.sweeps import sweep


def names(function, *args, target="sm_90"):
    return {entry.name for entry in jaxgpu.explain(function, *args, target=target).operations}


def looped(step, scan=jaxgpu.scan, reverse=False):
    def function(a, xs):
        return scan(lambda h, x: (step(a, h, x), h), jnp.ones_like(xs[0]), xs, reverse=reverse)

    return function


def error(got, exact):
    return np.linalg.norm(np.asarray(got, exact.dtype) - exact)


STEPS = {
    "average": lambda a, h, x: a * h + (1 - a) * x,
    "varying gate": lambda a, h, x: x - h * (a * jnp.cos(x / 100)),
    "sum first": lambda a, h, x: -((h + x) * a),
    "literal": lambda a, h, x: 0.999 * h - x,
}


@pytest.mark.parametrize(
    ("name", "reverse"),
    sweep([("average", False), ("varying gate", True)], [("sum first", True), ("literal", False)]),
)
def test_an_affine_loop_keeps_a_loops_accuracy(kernels, name, reverse):
    args = np.array(0.9995, np.float32), random((50000, 2), "float32")
    ours, theirs = (looped(STEPS[name], scan, reverse) for scan in (jaxgpu.scan, lax.scan))
    assert "linear_recurrence" in names(ours, *args, target=platform())
    with jax.default_device(jax.devices("cpu")[0]):
        looping = jax.jit(theirs)(*args)[1]
        with jax.enable_x64(True):
            exact = jax.device_get(jax.jit(theirs)(*(x.astype(np.float64) for x in args)))
    last, ys = run_kernels(ours, *args)
    assert error(ys, exact[1]) <= 3 * error(looping, exact[1])
    assert_close(last, exact[0], 1e-3)


def test_a_gradient_and_a_delay_run_in_parallel_too(kernels, tune):
    def loss(scan, a, xs):
        def step(carry, x):
            h, before = carry
            return (a * h + x - before, x), h

        (h, before), ys = scan(step, (xs[0], xs[1]), xs)
        return jnp.sum(ys**2) + jnp.sum(h * before)

    tune(Tuning(parallel_seconds=0))
    args = np.array(0.9, np.float32), random((400, 3), "float32")
    ours, theirs = (jax.grad(lambda *a, s=s: loss(s, *a), (0, 1)) for s in (jaxgpu.scan, lax.scan))
    entries = jaxgpu.explain(ours, *args, target=platform()).operations
    assert [entry.name for entry in entries].count("linear_recurrence") == 2
    for got, expected in zip(run_kernels(ours, *args), jax.jit(theirs)(*args), strict=True):
        assert_close(got, expected, 1e-5)


def test_a_gate_above_one_takes_the_steps_in_order(kernels, tune):
    """The state stays at 1 only because its terms cancel exactly."""
    tune(Tuning(parallel_seconds=0))
    function, args = looped(lambda a, h, x: a * h - x), (jnp.full((), 3.0), jnp.full((400, 1), 2.0))
    assert names(function, *args, target=platform()) == {"scan", "linear_recurrence"}
    np.testing.assert_array_equal(run_kernels(function, *args)[1], 1)


def test_an_array_that_the_kernel_does_not_load_keeps_the_steps_in_order(kernels, tune):
    def function(scan, x, z):
        return scan(lambda h, now: (0.5 * h + jnp.stack(now)[0], h), x[0], (x, z))[1]

    tune(Tuning(parallel_seconds=0, parallel_trips=0))
    args = random((9, 4), "float32"), random((9, 4), "float32", 1)
    got = run_kernels(lambda *args: function(jaxgpu.scan, *args), *args)
    assert_close(got, function(lax.scan, *args), 1e-6)


@pytest.mark.parametrize(
    ("step", "shape", "dtype"),
    [
        (lambda a, h, x: h + a * (x - h), (10**6, 2), "float32"),  # 1 - a would be rounded.
        (lambda a, h, x: a * (h - x) + x, (10**6, 2), "float32"),
        (lambda a, h, x: a * (0.9 * h) + x, (10**6, 2), "float32"),
        (lambda a, h, x: h + x, (10**6, 2), "float32"),
        (lambda a, h, x: 1.5 * h + x, (10**6, 2), "float32"),
        (lambda a, h, x: a * h + x, (10**6, 2), "bfloat16"),
        (lambda a, h, x: a * h + x, (1000, 2), "float32"),
        (lambda a, h, x: a * h + x, (10**5, 4096), "float32"),
    ],
)
def test_any_other_loop_takes_its_steps_in_order(step, shape, dtype):
    args = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct(shape, dtype)
    assert names(looped(step), *args) == {"scan"}
