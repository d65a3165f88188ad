"""These tests cover selective scans under `accelerate`."""

import jax
import pytest

import jaxgpu


@pytest.mark.parametrize("count", [16, 70])
def test_accelerate_keeps_the_kernels_of_a_direct_gradient(count):
    def plans(function):
        shapes = (2, 19, 8), (2, 19, 8), (8, count), (2, 19, count), (2, 19, count)
        args = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        report = jaxgpu.explain(function, *args, target="sm_90")
        return [entry.fingerprint for entry in report.operations if entry.route == "cuda"]

    gradient = jax.grad(lambda *args: (jaxgpu.selective_scan(*args) ** 2).sum(), range(5))
    assert plans(jaxgpu.accelerate(gradient)) == plans(gradient) != []
