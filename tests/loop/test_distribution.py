"""These tests check how a loop's body is divided between its kernels and XLA.

The numbers are small integers, so every order of a sum gives the same result.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._loop.tuning import Tuning
from tests.accelerate.checks import assert_same, on_the_cpu
from tests.checks import platform
from tests.fusion.test_random_chains import run
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("kernels")


def integers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def check(program, *args):
    """Checks `program(scan, *args)` exactly, and returns its entries, all of which are kernels."""
    ours = jaxgpu.accelerate(partial(program, jaxgpu.scan))
    report = jaxgpu.explain(ours, *args, target=platform())
    entries = [each for each in report.operations if each.name == "scan"]
    assert entries
    assert [each.reason for each in entries if each.route == "jax"] == []
    with on_the_cpu():
        expected = run(partial(program, lax.scan), args)
    assert_same(run(ours, args), expected, 0)
    return entries


def check_step(step, start, xs, **options):
    return check(lambda scan, start, xs: scan(step, start, xs, **options), start, xs)


def advanced(h, x):
    return lax.rem(2 * h + x, 5.0)


@pytest.mark.parametrize(
    "step",
    sweep(
        [lambda h, x: (advanced(h, x), h + h.T)],
        [
            lambda h, x: (advanced(h, x + x.T), h),
            lambda h, x: (advanced(h, x[0][:, None]) + x[0], h),
        ],
    ),
    ids=["after", "before", "one input on both axes"],
)
def test_paired_axes_leave_the_recurrence_its_lanes(step):
    (entry,) = check_step(step, integers(37, 37), integers(5, 37, 37))
    assert "lanes 1,369" in entry.reason


def test_a_mixing_between_two_carries_makes_two_stages():
    def step(carries, x):
        h, g = carries
        return (advanced(h, x), advanced(g, jnp.roll(h, 1))), g

    assert len(check_step(step, (integers(37),) * 2, integers(5, 37))) == 2


def test_random_numbers_from_keys_among_the_inputs():
    def step(h, key):
        return advanced(h, jax.random.bernoulli(key, 0.5, h.shape)), h

    check_step(step, integers(37), jax.random.split(jax.random.key(0), 5))


def test_a_constant_inside_a_call():
    weights = integers(300)
    scaled = jax.jit(lambda h: h * weights)

    def step(carries, x):
        h, total = carries
        return (advanced(scaled(h), x), total + h.sum()), None

    check_step(step, (integers(300), np.float32(1)), integers(5, 300))


@pytest.mark.parametrize(
    "term",
    [
        lambda h, x: 3 * h.sum() - 2,
        lambda h, x: x[0] * h.sum(),
        lambda h, x: jnp.maximum(h.sum(), 0),
        lambda h, x: jnp.dot(h, x, precision="highest") / 4,
    ],
    ids=["affine", "scaled by a step's input", "nonlinear", "product"],
)
def test_a_total_over_lanes(term):
    def step(carries, x):
        h, total = carries
        return (advanced(h, x), total - term(h, x)), None

    check_step(step, (integers(37), np.float32(1)), integers(5, 37))


_WRITES = {
    "set": lambda out, i, h: out.at[i].set(h),
    "clip": lambda out, i, h: out.at[i].set(h, mode="clip"),
    "constant": lambda out, i, h: out.at[i].set(1),
    "update": lambda out, i, h: lax.dynamic_update_index_in_dim(out, h, i, 0),
}


@pytest.mark.parametrize("write", _WRITES)
@pytest.mark.parametrize(("dtype", "reverse"), [("int32", False), ("uint32", True)])
def test_mapped_writes_by_index(write, dtype, reverse):
    def program(scan, h, xs, indices):
        def step(carries, inputs):
            (h, out), (x, i) = carries, inputs
            return (advanced(h, x), _WRITES[write](out, i, h)), None

        def loop(h):
            return scan(step, (h, jnp.full((200, 3), 9.0)), (xs, indices), reverse=reverse)[0]

        return jax.vmap(loop)(h)

    indices = np.array([3, -2, 3, 500, -500, 198, 7]).astype(dtype)
    check(program, integers(2, 3), integers(7, 3), indices)


@pytest.mark.parametrize(
    "update",
    [
        lambda h, x: h.at[x.argmax()].add(1),
        lambda h, x: h + x * ((jnp.bfloat16(256) + jnp.bfloat16(1)) - 256),
        lambda h, x: h + jnp.where(x > 0, 257 * x.astype("float32"), 0).astype(h.dtype),
        lambda h, x: jnp.abs(h + x) ** jnp.full(2, 0.5, h.dtype) * 17,
    ],
    ids=["scatter", "constants", "cast", "power"],
)
def test_each_equation_rounds_to_half_precision(update):
    def step(h, x):
        return update(h, x), h.astype("float32")

    check_step(step, jnp.full(2, 256, "bfloat16"), integers(9, 2, dtype="bfloat16"))


def test_a_sum_moves_through_a_long_chain_of_linear_equations():
    def step(carry, x):
        term = carry[0].sum()
        for _ in range(1200):
            term = -term
        return (advanced(carry[0], x), carry[1] + term), None

    check_step(step, (integers(40), np.float32(0)), integers(5, 40))


def test_a_table_is_interpolated_before_the_loop():
    def step(h, t):
        return advanced(h, jnp.interp(t, 2 * jnp.arange(50.0), 4 * jnp.arange(50.0) % 6)), h

    check_step(step, integers(40), np.arange(9, dtype="float32"))


def test_the_search_gives_up_on_a_body_that_mostly_leaves(tune):
    def step(h, x):
        for _ in range(8):
            x = x - x.sum()
        return advanced(h, x), None

    tune(Tuning(searched_equations=1))
    function = partial(jaxgpu.scan, step, integers(40))
    (entry,) = jaxgpu.explain(function, integers(5, 40), target=platform()).operations
    assert entry.reason.startswith("too much of the body, such as `reduce_sum`")
