"""These tests check jaxgpu's own scans where a combine calls them along an axis of its state."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._associative import inner_scans
from jaxgpu._scalar.lowering import driver
from tests.checks import random
from tests.scalar.checks import interpreted, lowered, scan_entries, scanned_once

FUNCTIONS = ["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"]
RESETS = np.array([False, False, True, False])


def check(function, dtype="float32"):
    """Checks that a function of two arrays gets a kernel, and is lowered to what it computes."""

    def fn(earlier, later):
        return [function(earlier[0], later[0]).astype(dtype)]

    leaves = [[random((2, 3, 4), dtype, seed)] for seed in (0, 1)]
    assert [entry.route for entry in scan_entries(fn, leaves[0])] == ["cuda"]
    (got,) = interpreted(*lowered(fn, leaves[0], rules=driver.RULES | inner_scans.RULES), *leaves)
    np.testing.assert_allclose(got, fn(*leaves)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_cumulative_functions(on_cpu, name):
    function = getattr(jaxgpu, name)
    check(lambda x, y: function(x + y, axis=2))
    check(lambda x, y: function(x, axis=1, reverse=True, resets=y > 0))
    check(lambda x, y: function(x, axis=-1, exclusive=True, resets=RESETS))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: jaxgpu.cumsum(x > y, 2),
        lambda x, y: jaxgpu.cumsum(x > y, 2, bool),
        lambda x, y: jaxgpu.cumprod(x, 2, "int32", reverse=True, exclusive=True),
        lambda x, y: jaxgpu.cummin(x > y, 2, exclusive=True),
        lambda x, y: jaxgpu.cummax(x, 2, exclusive=True, resets=y[..., :1] > 0),
    ],
)
def test_other_types(on_cpu, function):
    check(function, "int8")


def test_cumlogsumexp_at_infinities(on_cpu):
    for function in (jaxgpu.cumlogsumexp, lax.cumlogsumexp):
        check(lambda x, y, f=function: f(jnp.where(y > -0.5, -np.inf, x), 2))


def test_recurrences(on_cpu):
    check(partial(jaxgpu.linear_recurrence, axis=2))
    check(lambda x, y: jaxgpu.linear_recurrence(0.5, y, axis=1, reverse=True, resets=x > 0))

    def with_states(x, y):
        h, last = jaxgpu.linear_recurrence(x, y, x[..., 1], axis=2, return_state=True)
        return h + last[..., None]

    check(with_states)


def test_in_a_kernel(every_platform):
    x, y = random((1, 4), "int32"), random((1, 4), "int32", 1)
    got = scanned_once(lambda a, b: jaxgpu.cumsum(a, 1) + b, x, y)
    np.testing.assert_array_equal(got, np.cumsum(x, 1, "int32") + y)


def test_along_the_steps_it_is_refused():
    *_, entry = scan_entries(lambda x, y: jaxgpu.cumsum(x, 0) + y, np.ones((4, 3), "float32"))
    assert "works across the scan axis" in entry.reason
