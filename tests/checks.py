"""This module has the tests' seeded data, and their checks of values, routes and plans."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxgpu
from jaxgpu import _config
from jaxgpu._explain import _resolve, routed_calls
from jaxgpu._measure import precise
from jaxgpu._program.target import Target
from jaxgpu._runtime import automatic_mesh
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.devices import default_platform
from tests.emulator import is_emulating
from tests.routes import is_on_reference

ROOT = Path(__file__).parents[1]


def has_gpu():
    return default_platform() == "cuda"


def platform():
    """Returns the platform of the device that runs the test."""
    device = jax.config.jax_default_device
    return "cpu" if device and device.platform == "cpu" else default_platform()


def runs_cuda():
    """Returns whether the GPU's planners run the test, so that it may check one of their plans."""
    return is_emulating() or platform() == "cuda"


def random(shape, dtype="complex64", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def assert_close(got, expected, tolerance):
    """Asserts that the relative error in the L2 norm is at most `tolerance`."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    error = np.linalg.norm((precise(got) - expected).ravel())
    assert error <= tolerance * np.linalg.norm(expected.ravel())


def run_kernels(function, *args):
    """Returns `jit(function)(*args)`, having checked that our kernels run and JAX's do not."""
    lowered = jax.jit(function).lower(*args)
    text, compiled = lowered.as_text(), lowered.compile()
    if automatic_mesh.CALL_TARGET in text:  # The kernels appear only as XLA compiles the call.
        text = compiled.as_text()
    assert re.search(
        rf'(custom_call @|custom_call_target="){BACKENDS[platform()].call_target}[("]', text
    )
    # If an instruction set is forced, the Program records its name.
    assert (_config.instruction_set() or "") in text
    assert not re.search(r"stablehlo\.(fft|reduce_window)| (fft|reduce-window)\(", text)
    return jaxgpu.wait(compiled(*args))


def planned(function, *args):
    """Returns `explain`'s entry for the one operation in `function`, on the test's platform."""
    (entry,) = jaxgpu.explain(function, *args, target=platform()).operations
    return entry


def run_route(function, *args):
    """Does what `run_kernels` does, but checks no route in a test of the references."""
    return (jax.jit(function) if is_on_reference() else partial(run_kernels, function))(*args)


def programs_of(function, *args, target=None):
    """Returns the validated Program of each operation in `function`, by default for an H100.

    `target` is a Target, or the name of an architecture or a platform. It fails if JAX runs any.
    """
    where, gpu = ("cuda", target) if isinstance(target, Target) else _resolve(target or "sm_90")
    return [route.program for _, route in routed_calls(function, args, where, gpu)]


def program_of(function, *args, target=None):
    """Returns the Program of the one operation in `function`. The arguments are `programs_of`'s."""
    (program,) = programs_of(function, *args, target=target)
    return program


def planned_program(function, *args):
    """Returns the Program of the one operation in `function`, on the test's own platform."""
    return program_of(function, *args, target=platform())


def run_python(*arguments, cwd=ROOT, check=True, **environment):
    """Runs a new Python process with those arguments and environment variables."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
