"""Any stack of transformations gives the same results of jaxgpu's functions as of their oracles."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.checks import has_gpu
from tests.properties.arrays import is_inexact
from tests.properties.cases import assert_near, doubled, in_doubles, norm
from tests.properties.families import FAMILIES, run
from tests.properties.stacks import DERIVATIVES, stacks, transformed


def perturbed(arrays, epsilon, rng):
    return [
        doubled(x) * (1 + epsilon * rng.standard_normal(x.shape)) if is_inexact(x.dtype) else x
        for x in arrays
    ]


def check(example, seed):
    case, stack = example
    with case.precision():
        pair = transformed(case, stack)
        arrays = pair.arrays(seed)
        differentiated = any(name in DERIVATIVES for name, *_ in stack)
        results = run(case, pair.ours, *arrays, may_vanish=differentiated)
    # A derivative is a sum that may cancel. So the error allowed is a multiple of what rounding
    # the arguments does to the oracle, as well as of the result's own rounding.
    epsilon = max(float(jnp.finfo(x.dtype).eps) for x in arrays if is_inexact(x.dtype))
    oracle, rng = in_doubles(pair.oracle), np.random.default_rng(seed)
    nearby = [oracle(*perturbed(arrays, epsilon, rng)) for _ in range(3)]
    for got, expected, *others in zip(results, oracle(*arrays), *nearby, strict=True):
        finite, typical = np.isfinite(expected), 1
        if is_inexact(expected.dtype) and finite.any():
            moved = max(norm(y[finite] - expected[finite]) for y in others)
            typical = max(1, moved / epsilon / np.sqrt(finite.sum()))
        assert_near(got, expected, (2 if epsilon > 1e-3 else 32) * epsilon, typical)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cpu_s_kernels(on_cpu, for_all, family):
    for_all(st.tuples(FAMILIES[family](9, differentiable=True), stacks(4)), check, 5)


@pytest.mark.exhaustive
def test_the_cuda_kernels(kernels, for_all):
    cases = st.one_of([family(9, differentiable=True) for family in FAMILIES.values()])
    for_all(st.tuples(cases, stacks(4)), check, 40 if has_gpu() else 2)
