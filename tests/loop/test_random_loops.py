"""These tests compare random programs around compiled loops with the same around `lax.scan`."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._measure import precise
from jaxgpu._rewrite.costs import NO_WORK
from jaxgpu._runtime.tuning import tuned
from tests.accelerate.checks import on_the_cpu
from tests.checks import platform
from tests.fusion.test_random_chains import run
from tests.loop.random_loops import random_loop
from tests.loop.test_distribution import check
from tests.scalar.random_functions import RandomFunction
from tests.sweeps import sweep

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.filterwarnings("ignore:jaxgpu.scan runs JAX's operations"),
]


@contextlib.contextmanager
def drawn(seed, **options):
    """Yields a program, with its precision and its tuning in force."""
    is_double = seed % 8 == 7
    with jax.enable_x64(is_double):
        program = random_loop(seed, "float64" if is_double else "float32", **options)
        with tuned(program.tuning):
            yield program


def check_route(program):
    """Checks that no loop stays without a cause, and returns whether any has a kernel."""
    report = jaxgpu.explain(program.ours, *program.args, target=platform())
    loops = [each for each in report.operations if each.name == "scan"]
    for loop in loops:
        is_choice = loop.reason == NO_WORK or "faster" in loop.reason
        assert loop.route != "jax" or is_choice or not program.is_compilable, program.description
    return any(loop.route != "jax" for loop in loops)


def check_values(program):
    with on_the_cpu():
        expected = run(program.theirs, program.args)
    for y, wanted in zip(run(program.ours, program.args), expected, strict=True):
        assert jax.typeof(y) == jax.typeof(wanted), program.description
        y, wanted = precise(np.asarray(y)), precise(np.asarray(wanted))
        tolerance = 0 if program.is_exact else 1e-4 * abs(wanted).max(initial=1)
        np.testing.assert_allclose(y, wanted, 0, tolerance, False, program.description)


def check_seeds(seeds, **options):
    """Checks the programs of some seeds, at least half of which must have kernels."""
    compiled = 0
    for seed in seeds:
        with drawn(seed, **options) as program:
            compiled += check_route(program)
            check_values(program)
    assert 2 * compiled >= len(seeds)


@pytest.mark.parametrize("first", sweep([0], range(4, 40, 4)))
def test_random_programs(first):
    check_seeds(range(first, first + 4))


@pytest.mark.parametrize("wrapper", sweep(["grad", "vmap"], ["jvp"]))
@pytest.mark.parametrize("first", sweep([100], [102, 104]))
def test_transformed_programs(wrapper, first):
    check_seeds(range(first, first + 2), wrapper=wrapper)


@pytest.mark.parametrize(
    ("length", "first"), sweep([(1, 200), (2051, 204)], [(2, 202), (4099, 206)])
)
def test_the_shortest_loops_and_long_ones(length, first):
    check_seeds(range(first, first + 2), length=length, wrapper="jit")


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(1000, 1048, 8))
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 67}, {"length": 3001, "wrapper": "jit"}],
    ids=["small", "wide", "long"],
)
def test_on_a_gpu(first, options):
    check_seeds(range(first, first + 8), **options)


@pytest.mark.parametrize("seed", sweep(range(4), range(4, 16)))
def test_random_functions_of_a_lanes_state(seed):
    function = RandomFunction(seed, steps=37)

    def step(carries, xs):
        ys = function(carries, xs)
        return [y if y.dtype == bool else lax.rem(y, y.dtype.type(5)) for y in ys], ys[-1]

    def program(scan, carries, xs):
        return scan(step, carries, [jnp.stack([x, jnp.flip(x), jnp.roll(x, 1)]) for x in xs])

    check(program, function.earlier, function.later)


_WEIGHTS = np.eye(200, k=1, dtype="float32")
_MIXINGS = {
    "slice": lambda h: jnp.roll(h, 1, 1),
    "rev": lambda h: h[::-1],
    "reduce_sum": lambda h: h - h.sum(0),
    "reduce_max": lambda h: h - h.max(),
    "dot_general": lambda h: jnp.matmul(h, _WEIGHTS, precision="highest"),
    "gather": lambda h: h[np.arange(200) * 3 % 200],
    "transpose": lambda h: h + h.T,
}


@pytest.mark.parametrize("name", _MIXINGS)
@pytest.mark.parametrize("delay", [0, 1], ids=["at once", "through a second carry"])
def test_a_recurrent_mixing_stays_and_is_named(name, delay):
    def function(h, xs):
        def step(carries, x):
            h = lax.rem(_MIXINGS[name](carries[delay]) + x, 5.0)
            return (h, carries[0]), None

        return lax.scan(step, (h, h), xs)[0]

    h = np.arange(40_000, dtype="float32").reshape(200, 200) % 7
    report = jaxgpu.explain(jaxgpu.accelerate(function), h, h[:9], target=platform())
    (loop,) = report.operations
    assert loop.route == "jax"
    assert f"`{name}`" in loop.reason
