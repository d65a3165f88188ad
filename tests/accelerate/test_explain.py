"""`explain` says where each of JAX's operations came from, and what `accelerate` does with it."""

import dataclasses
import linecache
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from tests.accelerate.checks import affine, kernel_calls, lowered, mixture, signal

pytestmark = pytest.mark.usefixtures("always", "on_cpu")

X = signal((4, 8))
explain = partial(jaxgpu.explain, target="cpu")


def labels(entries):
    """Returns the comment that ends the source line of each entry."""
    places = (entry.source.split(":") for entry in entries)
    lines = (linecache.getline(file, int(line)) for file, line, *_ in places)
    return [line.rpartition("# ")[2].strip() for line in lines]


def program(x):
    x = jnp.fft.fft(x).real  # a
    x = jnp.fft.fft(x).real  # b
    x = jnp.cumsum(x, 1)  # c
    x = jnp.cumsum(x, 1)  # d
    x = jnp.cumprod(x, 1)  # e
    x = jnp.cumprod(x, 1)  # f
    x = lax.associative_scan(affine, (x, x))[1]  # g
    x = lax.fft(x + 0j, "FFT", (8,)).real  # h
    x = jaxgpu.dct(x)  # i
    x = jaxgpu.dct(x)  # j
    return lax.associative_scan(lambda p, q: lax.top_k(p + q, 8)[0], x)  # k


AROUND = {
    "nothing": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: lambda x: jax.vmap(f)(x[None]),
    "scan": lambda f: lambda x: lax.scan(lambda x, _: (f(x), None), x, length=2)[0],
    "checkpoint": jax.checkpoint,
}


@pytest.mark.parametrize("around", AROUND)
def test_each_operation_has_its_own_line(around):
    report = explain(AROUND[around](jaxgpu.accelerate(program)), X)
    assert labels(report.operations) == list("abcdefghijk")
    assert [entry.name for entry in report.candidates] == ["scan"] * (around == "scan")


@pytest.mark.parametrize("around", ["nothing", "jit", "scan"])
def test_a_derivative_has_the_line_of_its_operation(around):
    function = AROUND[around](jaxgpu.accelerate(program))
    report = explain(jax.grad(lambda x: function(x).sum()), X)
    *taken, left = sorted(Counter(labels(report.operations)).items())
    assert (taken, left[0]) == ([(label, 2) for label in "abcdefghij"], "k")
    assert [entry.name for entry in report.candidates] == ["scan", "scan"] * (around == "scan")


def test_an_entry_says_what_it_replaces_or_why_it_does_not():
    *taken, left = explain(jaxgpu.accelerate(program), X).operations
    replaced = 2 * ["fft"] + 2 * ["cumsum"] + 2 * ["cumprod"] + ["associative_scan", "fft"]
    assert [entry.replaces for entry in taken] == [*replaced, None, None]
    assert {entry.route for entry in taken} == {"cpu"}
    assert (left.name, left.route, left.replaces) == ("associative_scan", "jax", None)
    assert "top_k" in left.reason
    assert f"source       {__file__}:" in str(left)
    assert "replaces     JAX's fft" in str(taken[0])


def test_plain_code_has_candidates():
    report = explain(program, X)
    assert labels(report.operations) == list("ij")
    assert labels(report.candidates) == list("abcdefghk")
    assert "With jaxgpu.accelerate" in repr(report)
    accelerated = explain(jaxgpu.accelerate(program), X).operations
    assert report.candidates == (*accelerated[:8], accelerated[-1])


def test_a_program_that_is_partly_accelerated():
    @jax.jit
    def shared(x):
        return jnp.fft.fft(x).real  # shared

    report = explain(lambda x: shared(jaxgpu.accelerate(shared)(shared(x))), X)
    assert (labels(report.operations), labels(report.candidates)) == (["shared"], 2 * ["shared"])


def test_under_install_there_are_no_candidates(installed):
    report = explain(program, X)
    assert (labels(report.operations), report.candidates) == (list("abcdefghijk"), ())


def test_a_function_of_jax_s_that_calls_a_transform_has_the_caller_s_line():
    def function(x):
        first = jax.scipy.signal.convolve(x, x, method="fft")  # a
        return first, jax.scipy.signal.convolve(x, x, method="fft")  # b

    assert labels(explain(function, X).candidates) == ["a", "b"]


def test_explain_leaves_later_traces_alone():
    jitted = jax.jit(lambda x: mixture(x))
    explain(jitted, X)
    assert kernel_calls(jitted.lower(X).as_text()) == 0


def test_the_report_lists_the_calls_that_are_lowered():
    function = jax.grad(lambda x: jaxgpu.accelerate(mixture)(x).sum())
    assert len(explain(function, X).operations) == kernel_calls(lowered(function, X))


def test_a_platform_without_kernels():
    entries = jaxgpu.explain(jaxgpu.accelerate(mixture), X, target="tpu").operations
    names = ["cumprod", "associative_scan", "rfft", "irfft", "cumsum"]
    assert [(entry.name, entry.route) for entry in entries] == [(name, "jax") for name in names]
    assert all("tpu" in entry.reason for entry in entries)


def test_a_model_that_updates_its_state_is_left_as_it_was():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        state: object

        def __call__(self, x):
            self.state = jnp.fft.fft(self.state + x)
            return self.state

    model = Model(X)
    assert len(explain(jaxgpu.accelerate(model), X).operations) == 1
    assert model.state is X


def test_any_arguments_and_results():
    def function(model, n, *, norm):
        y = model["activation"](model["weights"]) * model["names"].size
        return {"spectrum": jnp.fft.rfft(y, n, norm=norm), "label": "done", "nothing": None}

    weights = jax.ShapeDtypeStruct((4, 8), "float32")
    model = {"weights": weights, "activation": jnp.tanh, "names": np.array(["a", "b"])}
    (entry,) = explain(jaxgpu.accelerate(function), model, 6, norm="ortho").operations
    assert entry.signature == "float32[4,8] -> complex64[4,4], axis 1"
