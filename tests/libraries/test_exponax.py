"""exponax steps partial differential equations in Fourier space, with `rfftn` and `irfftn`."""

import exponax as ex
import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from tests.accelerate.checks import (
    check,
    check_eagerly,
    check_function,
    loss_of,
)
from tests.checks import platform
from tests.libraries.checks import assert_sources, check_installed, explained

# A stepper takes the number of dimensions, the domain's extent, the number of points and a step.
STEPPERS = {
    "advection-1d-odd": lambda: ex.stepper.Advection(1, 1.0, 255, 0.01),
    "kuramoto-sivashinsky-1d": lambda: ex.stepper.KuramotoSivashinsky(1, 60.0, 256, 0.1),
    "korteweg-de-vries-1d": lambda: ex.stepper.KortewegDeVries(1, 20.0, 200, 0.001, order=4),
    "kolmogorov-2d": lambda: ex.stepper.KolmogorovFlowVorticity(2, 2 * jnp.pi, 96, 0.01),
    "gray-scott-2d": lambda: ex.stepper.reaction.GrayScott(2, 1.0, 64, 0.1),
    "burgers-3d": lambda: ex.stepper.Burgers(3, 1.0, 24, 0.001),
    "navier-stokes-3d": lambda: ex.stepper.NavierStokesVelocity(3, 2 * jnp.pi, 32, 0.01),
}


def start(stepper, seed=0):
    series = ex.ic.RandomTruncatedFourierSeries(stepper.num_spatial_dims, cutoff=3, max_one=True)
    channels = ex.ic.RandomMultiChannelICGenerator([series] * stepper.num_channels)
    return channels(stepper.num_points, key=jax.random.key(seed))


@pytest.fixture(params=STEPPERS)
def stepper(request):
    return STEPPERS[request.param]()


@pytest.fixture
def flow():
    return STEPPERS["kolmogorov-2d"]()


def test_a_rollout(stepper):
    check_function(ex.rollout(stepper, 5, include_init=True), start(stepper))


def test_the_gradient_of_a_rollout(stepper):
    check(lambda a: jax.grad(loss_of(a(ex.rollout(stepper, 3)))), start(stepper))


def test_a_gradient_through_the_making_of_a_stepper():
    def final(diffusivity, u):
        return ex.repeat(ex.stepper.Burgers(1, 1.0, 256, 0.001, diffusivity=diffusivity), 4)(u)

    u = start(ex.stepper.Burgers(1, 1.0, 256, 0.001))
    check_function(jax.value_and_grad(lambda *args: jnp.sum(final(*args) ** 2)), 0.05, u)


def test_a_batch_of_repeated_steps(flow):
    starts = jnp.stack([start(flow, seed) for seed in range(3)])
    check(lambda a: jax.vmap(a(ex.RepeatedStepper(flow, 3))), starts)


def test_an_eager_step(flow):
    check_eagerly(lambda a: a(flow), start(flow))


def test_the_tools_for_analysis(flow):
    def analysis(u):
        return ex.get_spectrum(u), ex.derivative(u, 1.0), ex.map_between_resolutions(u, 128)

    # The spectrum is left out of the loss, since its absolute values have no derivative at zero.
    check_function(analysis, start(flow))
    check_function(jax.grad(loss_of(lambda u: analysis(u)[1:])), start(flow))


def test_a_rollout_on_the_cuda_kernels(kernels):
    stepper = STEPPERS["kuramoto-sivashinsky-1d"]()
    check_function(jax.value_and_grad(loss_of(ex.rollout(stepper, 2))), start(stepper))


def test_a_rollout_under_install(flow):
    check_installed(ex.rollout(flow, 3), start(flow))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_explain_names_the_lines_of_the_library(flow, target):
    loop, *entries = explained(ex.rollout(flow, 3), start(flow), target=target)
    assert (loop.name, loop.route) == ("scan", "jax")
    assert {entry.replaces for entry in entries} == {"rfftn", "irfftn"}
    assert {entry.route for entry in entries} == {"cpu" if target == "cpu" else "cuda"}
    assert_sources(entries, ex._spectral)


def test_explain_says_what_accelerate_would_take(flow):
    report = jaxgpu.explain(flow, start(flow))
    assert not report.operations
    assert {entry.route for entry in report.candidates} == {platform()}
    assert len(report.candidates) == len(explained(flow, start(flow)))
