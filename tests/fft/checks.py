"""These checks run a transform through the kernels, and compare it with SciPy in more precision."""

import jax
import numpy as np

from jaxgpu._explain import _our_equations
from jaxgpu._fft.lengths import is_smooth
from jaxgpu._runtime.primitive import params_of
from tests.checks import assert_close, planned_program, random, run_kernels, runs_cuda
from tests.fft.oracles import from_scipy, ours, takes_complex


def check(name, shape, dtype=None, double=False, **options):
    """Checks that a transform has the documented accuracy, and returns its Program."""
    if dtype is None:
        real = not takes_complex(name) or "ft" not in name
        dtype = [["complex64", "complex128"], ["float32", "float64"]][real][double]
    x, function = random(shape, dtype, seed=sum(shape)), ours(name, **options)
    with jax.enable_x64(double):
        program, y = planned_program(function, x), run_kernels(function, x)
        (equation,) = _our_equations(jax.make_jaxpr(function)(x).jaxpr)
    smooth = all(is_smooth(transform.period) for transform in params_of(equation).transforms)
    expected = from_scipy(name, **options)(x)
    assert (np.finfo(y.dtype).bits, y.dtype.kind) == (64 if double else 32, expected.dtype.kind)
    assert_close(y, expected, (1e-15 if double else 4e-7) * (1 if smooth else 2))
    return program


def kernels_of(program):
    """Returns the KernelKind of each launch of a CUDA Program."""
    return [launch.kind for launch in program.launches]


def assert_cuda_kernels(program, kinds):
    """Checks the kinds of a CUDA Program's kernels. The CPU's plans have tests of their own."""
    assert not runs_cuda() or kernels_of(program) == kinds
