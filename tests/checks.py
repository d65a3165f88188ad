"""Seeded data, and checks of values and routes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import jaxgpu
from jaxgpu._explain import _our_equations
from jaxgpu._measure import precise
from jaxgpu._program.target import target_named
from jaxgpu._runtime.devices import default_platform
from jaxgpu._runtime.primitive import OPERATIONS
from jaxgpu._runtime.routes import choose_route

ROOT = Path(__file__).parents[1]


def has_gpu():
    return default_platform() == "cuda"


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
    """In the relative L2 norm."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    error = np.linalg.norm((precise(got) - expected).ravel())
    assert error <= tolerance * np.linalg.norm(expected.ravel())


def run_kernels(function, *args):
    """`jit(function)(*args)`, having checked that our kernels compute it and JAX's do not."""
    lowered = jax.jit(function).lower(*args)
    text = lowered.as_text()
    assert re.search(r"custom_call @jaxgpu_", text)
    assert not re.search(r"stablehlo\.(fft|reduce_window)", text)
    return jaxgpu.wait(lowered.compile()(*args))


def planned(function, *args):
    """The report of the one operation in `function`, on the platform that runs the kernels."""
    (entry,) = jaxgpu.explain(function, *args).operations
    return entry


def program_of(function, *args, target=None):
    """The validated Program of the one operation in `function`, by default for an H100."""
    (equation,) = _our_equations(jax.make_jaxpr(function)(*args).jaxpr)
    operation, operands = OPERATIONS[equation.primitive], [v.aval for v in equation.invars]
    target = target or target_named("sm_90")
    return choose_route(operation, operands, equation.params, "cuda", target).program


def run_python(*arguments, cwd=ROOT, check=True, **environment):
    """A fresh interpreter."""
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
