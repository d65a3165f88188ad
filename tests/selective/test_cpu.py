"""These tests check the CPU's planner of selective scans, and its kernels in each layout."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._program.model import Role
from jaxgpu._selective.cpu.plans import Division
from jaxgpu._selective.cpu.tuning import Tuning
from tests.checks import programs_of, random, run_kernels
from tests.selective.oracles import arguments, assert_near, exactly, like, loop, with_vjp

pytestmark = pytest.mark.usefixtures("x64", "on_cpu")
in_each_set = pytest.mark.usefixtures("instruction_set")

ACROSS_STATES, ACROSS_CHANNELS = Tuning(transpose_cost=1e6), Tuning(lane_sum_cost=1e6)
SMALL_TASKS = {"task_updates": 1, "sum_task_bytes": 256}
NARROW_STRIPS = {"tile_bytes": 1, "lane_sum_tile_bytes": 1}


@pytest.fixture(params=[ACROSS_STATES, ACROSS_CHANNELS], ids=["states", "channels"])
def layout(request, tune):
    tune(request.param)
    return request.param


def with_options(scan, **options):
    return lambda x: scan(**x, **{"delta_softplus": True, "return_state": True} | options)


def in_every_mode(function):
    """Returns a function that gives the results, the gradients and the tangents."""
    return lambda x, ct, dx: (with_vjp(function)(x, ct), jax.jvp(function, [x], [dx])[1])


def programs(shape, states, dtype="float32", groups=None):
    """Returns the Programs of a forward scan and of its backward pass."""

    def described(*sizes, dtype=dtype):
        return jax.ShapeDtypeStruct(sizes, dtype)

    u, weights = described(*shape), described(*shape[:2], groups or 1, states)
    x = {"u": u, "delta": u, "A": described(shape[2], states), "B": weights, "C": weights}
    function = with_options(jaxgpu.selective_scan, return_state=False)
    return programs_of(with_vjp(function), x, u, target="cpu")


def division(program):
    launch = program.launches[0]
    return Division(*map(int, launch.kernel.source.split()[9:13]), launch.grid)


@pytest.mark.parametrize(
    ("length", "width", "states", "across_states"),
    [
        (64, 8, 16, True),
        (64, 16, 16, False),
        (64, 8, 4, False),
        (3, 64, 16, True),
        (4, 64, 16, False),
    ],
)
def test_vectors_lie_across_states_if_channels_or_steps_are_few(
    length, width, states, across_states
):
    forward, _ = programs((1, length, width), states)
    assert division(forward).across_states == across_states


def test_small_calls_are_one_task_and_larger_ones_are_divided():
    assert [division(each).tasks for each in programs((1, 64, 64), 16)] == [1, 1]
    assert division(programs((1, 256, 64), 16)[0]) == (False, 1, 32, 2, 2)
    assert [division(each).tasks for each in programs((4, 2048, 1536), 16)] == [48, 16]
    assert [division(each).tasks for each in programs((100, 2048, 64), 16)] == [64, 64]


@pytest.mark.parametrize(("width", "strip_groups"), [(4, 4), (32, 4), (31, 1)])
def test_small_groups_share_a_strip_if_no_vector_spans_two(width, strip_groups):
    forward, _ = programs((4, 16, 8 * width), 16, groups=8)
    assert division(forward).strip_groups == strip_groups


@pytest.mark.parametrize(
    ("shape", "dtype", "copies"),
    [
        ((16, 512, 512), "float32", 0),
        ((16, 512, 512), "bfloat16", 1),
        ((16, 512, 128), "bfloat16", 0),
        ((8, 512, 512), "float32", 2),
        ((1, 2**20, 8192), "float32", 16),
    ],
)
def test_only_sums_over_parts_or_in_half_precision_need_workspace(shape, dtype, copies):
    forward, backward = programs(shape, 16, dtype)
    assert not forward.with_role(Role.WORKSPACE)
    sizes = [each.size for each in backward.with_role(Role.WORKSPACE)]
    assert sum(sizes) == 2 * copies * shape[0] * shape[1] * 16


# Each case has a shape, states, a type, groups, a shape of resets, a direction and a division.
CASES = {
    "parts of two strips": ((2, 39, 61), 16, "float32", None, None, False, {"enough_tasks": 4}),
    "groups in one strip": ((1, 22, 48), 19, "float32", 3, (22, 48), True, None),
    "half precision": ((2, 21, 35), 5, "bfloat16", None, (2, 21, 1), True, {"enough_tasks": 1}),
    "double precision": ((1, 18, 22), 8, "float64", 2, (18, 22), False, {}),
}


@functools.cache
def solved(name):
    shape, states, dtype, groups, resets, reverse, _ = CASES[name]
    x = arguments(shape, states, dtype, groups)
    options = {"reverse": reverse, "resets": resets and random(resets, "uint8") < 10}
    function = with_options(jaxgpu.selective_scan, **options)
    inputs = x, like(jax.eval_shape(function, x)), like(x)
    expected = exactly(in_every_mode(with_options(loop, **options)), *inputs)
    return in_every_mode(function), inputs, expected


@in_each_set
@pytest.mark.parametrize("name", CASES)
def test_every_mode_in_each_layout(name, layout, tune):
    if (changes := CASES[name][-1]) is not None:
        tune(replace(layout, **SMALL_TASKS, **NARROW_STRIPS, **changes))
    else:
        tune(replace(layout, lane_sum_tile_bytes=2**12))
    function, inputs, expected = solved(name)
    assert_near(run_kernels(function, *inputs), expected)


def test_bits_do_not_depend_on_the_tasks(layout, tune):
    function, inputs, _ = solved("parts of two strips")
    found = []
    for tasks in (1, 5):
        tune(replace(layout, **SMALL_TASKS, **NARROW_STRIPS, most_tasks=tasks, enough_tasks=1))
        found.append(run_kernels(function, *inputs))
    jax.tree.map(np.testing.assert_array_equal, *found)


@in_each_set
def test_gates_and_step_sizes_are_accurate_over_the_whole_range():
    edges = [0, 88.7, 88.8, -86.9, -104, 1e9, -1e9, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-80, 80, 500), np.linspace(-1, 1, 500), edges]).astype("f")
    ones, one = np.ones((1, x.size), "f"), np.ones((1, 1), "f")

    def both(x):
        gates = jaxgpu.selective_scan(0 * ones, ones, x[:, None], one, one, h0=one)
        return gates[0], jaxgpu.selective_scan(
            ones, x[None], -ones.T, one, one, None, None, None, True
        )[0]

    gates, sizes = run_kernels(both, x)
    with np.errstate(all="ignore"):
        powers, expected = np.exp(x.astype("d")).astype("f"), np.logaddexp(0, x.astype("d"))
    # Rounding the exponent costs a gate as much as rounding dt A does.
    limits = 3e-7 + 1e-7 * np.minimum(abs(np.nan_to_num(x)), 100)
    assert np.isclose(gates, powers, rtol=limits, atol=1e-38, equal_nan=True).all()
    np.testing.assert_allclose(sizes, expected, rtol=4e-7, atol=1e-38)


def test_padding_keeps_no_nan_past_a_reset(layout):
    x = arguments((1, 40, 3), 3)
    x["B"][:, 2] = x["C"][:, 38] = np.nan
    resets = np.broadcast_to(np.isin(np.arange(40), [5, 35])[:, None], (40, 3))
    function = with_options(jaxgpu.selective_scan, resets=resets, return_state=False)
    y, gradients = run_kernels(with_vjp(function), x, x["u"])
    for each in (y, *(gradients[name] for name in ("u", "delta", "z", "B", "C"))):
        assert np.isfinite(each[:, 5:35]).all()


def test_an_infinite_rate_leaves_the_tangent_in_u_finite():
    x = arguments((1, 5, 3), 2)
    x["A"][1] = -np.inf

    def tangent(scan):
        return lambda x: jax.jvp(lambda u: with_options(scan)(x | {"u": u}), [x["u"]], [x["z"]])

    assert_near(run_kernels(tangent(jaxgpu.selective_scan), x), exactly(tangent(loop), x))


def test_sums_over_a_long_time_are_blocked(layout):
    length = 2**17 + 100
    u, ones = np.full((length, 1), 0.1, "f"), np.ones((length, 1), "f")

    def total(D):
        return jaxgpu.selective_scan(u, ones, -ones[:1], ones, ones, D).sum()

    np.testing.assert_allclose(run_kernels(jax.grad(total), ones[0]), length * 0.1, rtol=1e-6)
