"""These tests compare random programs under `accelerate` with the same programs outside it."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._dtypes import is_inexact
from jaxgpu._explain import routed_calls
from jaxgpu._measure import precise
from jaxgpu._runtime.routes import KernelRoute
from jaxgpu._runtime.tuning import tuned
from jaxgpu._scan.algorithms import Schedule
from tests.accelerate.checks import on_the_cpu, plain
from tests.checks import has_gpu, planned_program, platform, random
from tests.emulator import emulating
from tests.fusion.chains import ROUTES, chain
from tests.fusion.checks import check_fused, evaluating, fused_lines
from tests.sweeps import sweep

TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 1e-4, "float64": 1e-11}


def run(function, args):
    # XLA otherwise skips the rounding of a cast to half precision and back.
    options = {"xla_allow_excess_precision": False}
    return jax.tree.leaves(jaxgpu.wait(jax.jit(function, compiler_options=options)(*args)))


def assert_agree(got, expected, description):
    """Asserts equality up to rounding. A result may be tiny only because its terms cancel."""
    for y, wanted in zip(got, expected, strict=True):
        assert jax.typeof(y) == jax.typeof(wanted), description
        y, wanted, tolerance = np.asarray(y), np.asarray(wanted), 0
        if is_inexact(y):
            tolerance = TOLERANCES[y.real.dtype.name]
            y, wanted = precise(y), precise(wanted)
            tolerance *= abs(wanted).max(initial=1)
        np.testing.assert_allclose(y, wanted, 0, tolerance, False, description)


@contextlib.contextmanager
def drawn(route, seed, scale=1):
    """Yields a program, with its precision and its tunings in force."""
    is_double = seed % 4 == 3
    with jax.enable_x64(is_double):
        program = chain(route, seed, "float64" if is_double else "float32", scale)
        with tuned(*program.tunings):
            yield program


def check(program, running):
    """Checks a program's results within the context that `running` gives."""
    with on_the_cpu():
        expected = run(program.placement(plain), program.args)
    with running():
        got = run(program.placement(jaxgpu.accelerate), program.args)
    assert_agree(got, expected, program.description)


def is_fused(program, running):
    with running():
        return bool(fused_lines(program.placement(jaxgpu.accelerate), *program.args))


def has_plan(program, running, route):
    with running():
        calls = routed_calls(program.placement(jaxgpu.accelerate), program.args, platform(), None)
        plans = [each.program for _, each in calls if isinstance(each, KernelRoute)]
    return any(map(ROUTES[route].has_plan, plans))


def check_seeds(route, seeds, running, scale=1):
    """Checks the programs of some seeds, at least half of which must have fused code."""
    fused = 0
    for seed in seeds:
        with drawn(route, seed, scale) as program:
            check(program, running)
            fused += is_fused(program, running)
    assert 2 * fused >= len(seeds)


# The oracle runs outside these contexts, and so on the CPU's own kernels.
on_kernels = contextlib.nullcontext if has_gpu() else emulating


@pytest.mark.parametrize("route", sweep(list(ROUTES)[::2], list(ROUTES)[1::2]))
@pytest.mark.parametrize("seeds", sweep([range(2, 4)], [range(4, 8)]), ids=str)
def test_on_the_evaluator(route, seeds):
    check_seeds(route, seeds, evaluating)


@pytest.mark.parametrize("route", sweep(list(ROUTES)[1::2], list(ROUTES)[::2]))
@pytest.mark.parametrize("first", sweep([100], [203]))
def test_on_the_kernels_of_each_route(route, first):
    for seed in range(first, first + 30):
        with drawn(route, seed) as program:
            if has_plan(program, on_kernels, route) and is_fused(program, on_kernels):
                return check(program, on_kernels)
    pytest.fail("No program has fused code and takes the route.")


@pytest.mark.gpu
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("first", "scale"), [(300, 1), (304, 1), (308, 37), (312, 2000)])
def test_on_a_gpu(route, first, scale):
    check_seeds(route, range(first, first + 4), on_kernels, scale)


@pytest.mark.parametrize("library", [jnp.fft, jaxgpu], ids=["jax", "jaxgpu"])
def test_a_complex_scalar_stays_inside_the_inverse_of_a_half_spectrum(library):
    def function(a, b, scalar):
        return library.irfft(scalar * library.rfft(a) * library.rfft(b))

    a, b = (random((3, 16), "float32", seed) for seed in (0, 1))
    with evaluating():
        for scalar, transforms in [(np.float32(2), 2), (np.complex64(1 + 2j), 1)]:
            lines = check_fused(function, a, b, scalar)
            assert f"between: {'rfft, ' * transforms}mul, irfft" in lines


def test_three_passes_with_only_an_epilogue(kernels, tune):
    def function(x):
        return jaxgpu.cumsum(x, 1, method="three_pass") * 2

    tune(*ROUTES["three passes"].tunings)
    x = random((2, 9001), "int32")
    assert planned_program(jaxgpu.accelerate(function), x).algorithm is Schedule.THREE_PASS
    assert check_fused(function, x) == ["after: mul"]


def test_a_strided_crop_within_a_vector(kernels):
    def function(x):
        return jaxgpu.cumsum(x, 0)[:, ::3][:, ::-1]

    assert check_fused(function, random((33, 4), "float32")) == ["after: slice, rev"]
