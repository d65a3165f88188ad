"""This test runs each family of kernels once. `make sanitize-gpu` runs it in compute-sanitizer."""

import jax
import jax.numpy as jnp
import pytest

from jaxgpu._measure import precise
from tests.checks import assert_close, run_kernels
from tests.gpu.families import each_family

pytestmark = pytest.mark.gpu


@each_family
def test_the_gpu_agrees_with_the_cpu(family):
    y = run_kernels(family.function, *family.arguments())
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(family.function)(*family.arguments())
    assert expected.devices() != y.devices()
    assert_close(y, precise(expected), max(2e-6, jnp.finfo(y.dtype).eps / 2))
