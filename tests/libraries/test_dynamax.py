"""dynamax's parallel filters and smoothers are associative scans with combines of its own.

Its sequential ones are loops.
"""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from dynamax.hidden_markov_model import inference as sequential_hmm
from dynamax.hidden_markov_model import parallel_inference as hmm
from dynamax.linear_gaussian_ssm import inference as sequential_lgssm
from dynamax.linear_gaussian_ssm import parallel_inference as lgssm
from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

import jaxgpu
from tests.accelerate.checks import OURS, check_function
from tests.checks import random
from tests.libraries.checks import assert_sources, check_installed, explained
from tests.loop import interfaces
from tests.loop.interfaces import every_loop  # noqa: F401


def hmm_arguments(steps, states=3):
    start, transitions = (random(shape, "float32") for shape in (states, (states, states)))
    likelihoods = random((steps, states), "float32", seed=1)
    return jax.nn.softmax(start), jax.nn.softmax(transitions), jnp.asarray(likelihoods)


def lgssm_arguments(steps):
    rotation, identity = jnp.array([[0.8, 0.3], [-0.3, 0.8]]), jnp.eye(2)
    weights = jnp.asarray(random((3, 2), "float32"))
    params = make_lgssm_params(jnp.zeros(2), identity, rotation, identity / 4, weights, jnp.eye(3))
    return params, jnp.asarray(random((steps, 3), "float32", seed=1))


def hmm_sample(*arguments):
    return hmm.hmm_posterior_sample(jax.random.key(0), *arguments)


def lgssm_sample(*arguments):
    return lgssm.lgssm_posterior_sample(jax.random.key(0), *arguments)


def hmm_score(*arguments):
    return jax.grad(lambda *a: hmm.hmm_filter(*a).marginal_loglik, argnums=(1, 2))(*arguments)


def lgssm_score(*arguments):
    return jax.grad(lambda *a: lgssm.lgssm_filter(*a).marginal_loglik)(*arguments)


def lgssm_smoothed_gradient(*arguments):
    return jax.grad(lambda *a: jnp.sin(lgssm.lgssm_smoother(*a).smoothed_means).sum())(*arguments)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (hmm.hmm_filter, hmm_arguments),
        (hmm.hmm_smoother, hmm_arguments),
        (hmm_sample, hmm_arguments),
        (hmm_score, hmm_arguments),
        (lgssm.lgssm_filter, lgssm_arguments),
        (lgssm.lgssm_smoother, lgssm_arguments),
        (lgssm_sample, lgssm_arguments),
        (lgssm_score, lgssm_arguments),
        (lgssm_smoothed_gradient, lgssm_arguments),
    ],
)
def test_values_and_gradients_on_the_cpus_kernels(on_cpu, always, function, arguments):
    check_function(function, *arguments(13), route=OURS)


def test_the_hmm_smoother_on_the_cpu_with_the_default_thresholds(on_cpu):
    check_function(hmm.hmm_smoother, *hmm_arguments(1500), route=OURS)


def test_install_gives_a_filter_the_cpus_kernel(on_cpu, always):
    check_installed(hmm.hmm_filter, *hmm_arguments(13))


def test_the_hmm_filter_on_the_cuda_kernels(kernels, always):
    check_function(hmm.hmm_filter, *hmm_arguments(300), route=OURS)


def test_the_hmm_sampler_on_the_cuda_kernels(kernels, always):
    check_function(hmm_sample, *hmm_arguments(50), route=OURS)


@pytest.mark.parametrize("function", [lgssm.lgssm_smoother, lgssm_sample])
def test_the_lgssm_scans_on_the_cuda_kernels(kernels, always, function):
    check_function(function, *lgssm_arguments(13), route=OURS)


@pytest.mark.parametrize(
    ("function", "arguments"), [(hmm_score, hmm_arguments), (lgssm_score, lgssm_arguments)]
)
def test_the_gradient_of_a_filter_on_the_cuda_kernels(kernels, always, function, arguments):
    check_function(function, *arguments(13), route=OURS)


@pytest.mark.usefixtures("every_loop")
@pytest.mark.parametrize(
    ("function", "arguments", "passes"),
    [
        (sequential_hmm.hmm_filter, hmm_arguments, 1),
        (sequential_hmm.hmm_smoother, hmm_arguments, 3),
        (sequential_hmm.hmm_posterior_mode, hmm_arguments, 2),
        (sequential_lgssm.lgssm_filter, lgssm_arguments, 1),
        (sequential_lgssm.lgssm_smoother, lgssm_arguments, 2),
    ],
)
def test_a_sequential_pass_is_one_kernel(function, arguments, passes):
    *model, observations = arguments(13)
    batch = jnp.stack([observations, -observations])
    interfaces.check_function(jax.vmap(partial(function, *model)), batch, kernels=passes)


@pytest.mark.parametrize(("target", "route"), [("sm_90", "cuda"), ("cpu", "cpu")])
@pytest.mark.parametrize(
    ("function", "arguments", "module", "callers"),
    [
        (hmm.hmm_filter, hmm_arguments, hmm, {"hmm_filter"}),
        (hmm.hmm_smoother, hmm_arguments, hmm, {"hmm_filter"}),
        (hmm_sample, hmm_arguments, hmm, {"hmm_filter", "hmm_posterior_sample"}),
        (lgssm_score, lgssm_arguments, lgssm, {"lgssm_filter"}),
        (lgssm.lgssm_smoother, lgssm_arguments, lgssm, {"lgssm_filter", "lgssm_smoother"}),
        (lgssm_sample, lgssm_arguments, lgssm, {"lgssm_filter", "lgssm_posterior_sample"}),
    ],
)
def test_every_scan_gets_a_kernel(always, function, arguments, module, callers, target, route):
    entries = explained(function, *arguments(1024), target=target)
    scans = [entry for entry in entries if entry.name.startswith("associative_scan")]
    assert_sources(scans, module)
    assert {entry.source.rpartition(" ")[2].strip("()") for entry in scans} == callers
    assert {entry.route for entry in scans} == {route}


def test_explain_finds_a_filter_that_accelerate_would_take(always):
    (entry,) = jaxgpu.explain(hmm.hmm_filter, *hmm_arguments(1024), target="cpu").candidates
    assert entry.route == "cpu"
    assert_sources([entry], hmm)
