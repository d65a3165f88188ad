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
from tests.accelerate.checks import OURS, XLA, check_function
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


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (hmm.hmm_filter, hmm_arguments),
        (hmm.hmm_smoother, hmm_arguments),
        (hmm_score, hmm_arguments),
        (lgssm.lgssm_filter, lgssm_arguments),
        (lgssm.lgssm_smoother, lgssm_arguments),
        (lgssm_score, lgssm_arguments),
    ],
)
def test_the_cpu_leaves_the_combines_to_xla(on_cpu, always, function, arguments):
    check_function(function, *arguments(13), route=XLA, tolerance=0)


def test_install_leaves_a_filter_to_xla_on_the_cpu(on_cpu, always):
    check_installed(hmm.hmm_filter, *hmm_arguments(13), route=XLA, tolerance=0)


def test_the_hmm_filter_on_the_cuda_kernels(kernels, always):
    check_function(hmm.hmm_filter, *hmm_arguments(300), route=OURS)


def test_the_hmm_sampler_on_the_cuda_kernels(kernels, always):
    check_function(hmm_sample, *hmm_arguments(50), route=OURS)


@pytest.mark.parametrize("function", [lgssm.lgssm_smoother, lgssm_sample])
def test_the_lgssm_scans_on_the_cuda_kernels(kernels, always, function):
    check_function(function, *lgssm_arguments(13), route=OURS)


def test_the_gradient_of_the_hmm_filter_stays_with_xla_on_a_gpu(kernels, always):
    check_function(hmm_score, *hmm_arguments(13), route=XLA)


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


# Each case maps the library's functions to what keeps their scans from kernels, or to None.
@pytest.mark.parametrize(
    ("function", "arguments", "module", "obstacles"),
    [
        (hmm.hmm_filter, hmm_arguments, hmm, {"hmm_filter": None}),
        (hmm.hmm_smoother, hmm_arguments, hmm, {"hmm_filter": "derivative"}),
        (hmm_sample, hmm_arguments, hmm, {"hmm_filter": None, "hmm_posterior_sample": None}),
        (
            lgssm.lgssm_smoother,
            lgssm_arguments,
            lgssm,
            {"lgssm_filter": None, "lgssm_smoother": None},
        ),
        (
            lgssm_sample,
            lgssm_arguments,
            lgssm,
            {"lgssm_filter": None, "lgssm_posterior_sample": None},
        ),
    ],
)
def test_what_a_gpu_takes(always, function, arguments, module, obstacles):
    entries = explained(function, *arguments(1024), target="sm_90")
    scans = [entry for entry in entries if entry.name == "associative_scan"]
    assert_sources(scans, module)
    callers = [entry.source.rpartition(" ")[2].strip("()") for entry in scans]
    assert set(callers) == set(obstacles)
    for entry, caller in zip(scans, callers, strict=True):
        assert entry.route == ("jax" if obstacles[caller] else "cuda")
        assert (obstacles[caller] or "") in entry.reason


def test_explain_says_why_the_cpu_leaves_a_filter(always):
    (entry,) = jaxgpu.explain(hmm.hmm_filter, *hmm_arguments(1024), target="cpu").candidates
    assert entry.route == "jax"
    assert "CPU" in entry.reason
    assert_sources([entry], hmm)
