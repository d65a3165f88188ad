"""This module runs programs whose code is fused, and compares them with the unfused programs."""

import contextlib
from dataclasses import replace

import jax
import pytest

import jaxgpu
from jaxgpu._program.target import target_named
from jaxgpu._rewrite import loops
from jaxgpu._runtime import lowering
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.operation import JaxRoute
from tests.accelerate.checks import assert_same, on_the_cpu, plain
from tests.checks import platform
from tests.routes import route_key


@contextlib.contextmanager
def loops_left_to_xla():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "_decided", lambda *_: JaxRoute("this is a test of the loop's body"))
        yield


@contextlib.contextmanager
def evaluating():
    """Makes the CPU fuse and plan as an H100 does, and run the result in JAX's operations.

    The scalar IR's evaluator then runs the fused code, and no C++ is compiled. A compiled loop has
    no form in JAX's operations, so loops stay with XLA.
    """
    route = JaxRoute("this is a test of the evaluator")
    backend = replace(
        BACKENDS["cpu"], target=lambda: target_named("sm_90"), compile=lambda *_: None
    )
    with (
        pytest.MonkeyPatch.context() as patch,
        on_the_cpu(),
        loops_left_to_xla(),
        route_key("evaluator"),
    ):
        patch.setitem(BACKENDS, "cpu", backend)
        patch.setattr(lowering, "choose_route", lambda *_: route)
        yield


def fused_lines(function, *args):
    """Returns what `explain` says is fused into all the operations, on the test's platform."""
    report = jaxgpu.explain(function, *args, target=platform())
    return [line for entry in report.operations for line in entry.fused]


def unfused(function, *args):
    """Returns the results of a function outside `accelerate`, on the CPU."""
    with on_the_cpu():
        return jax.jit(plain(function))(*args)


def check_fused(function, *args, tolerance=2e-5):
    """Checks a function's results under `accelerate`, and returns its `fused_lines`."""
    accelerated = jaxgpu.accelerate(function)
    got = jaxgpu.wait(jax.jit(accelerated)(*args))
    assert_same(got, unfused(function, *args), tolerance)
    return fused_lines(accelerated, *args)
