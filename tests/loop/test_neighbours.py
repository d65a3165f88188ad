"""These tests check the code around a loop that is fused into the loop's kernel."""

import jax.numpy as jnp
import pytest
from jax import lax

from jaxgpu._loop.tuning import Tuning
from tests.loop.test_distribution import advanced, check, integers
from tests.sweeps import each_combination

pytestmark = pytest.mark.usefixtures("kernels")

# With launches this dear, fusion takes all that it can.
_TUNINGS = {
    "direct": Tuning(launch_seconds=1, schedules=("direct",)),
    "staged": Tuning(launch_seconds=1, schedules=("staged",), tile_steps=(2,), tile_lanes=(8,)),
}


def states(scan, xs):
    return scan(lambda h, x: (advanced(h, x),) * 2, integers(*xs.shape[1:]), xs)[1]


def two_users(scan, x):
    ys = states(scan, x.T)
    return ys, 2 * ys


# Each program has the lines that `explain` gives for its kernels.
_PROGRAMS = {
    "time last": (lambda scan, x: states(scan, x.T).T, ["before: transpose", "after: transpose"]),
    "flips": (lambda scan, x: states(scan, x[::-1])[:, ::-1], ["before: rev", "after: rev"]),
    "crops": (
        lambda scan, x: lax.slice(states(scan, x[1:, 2:]), (1, 0), (6, 9), (2, 3)),
        ["before: slice", "after: slice"],
    ),
    "casts": (
        lambda scan, x: (states(scan, x * x) - x).astype("int8"),
        ["before: mul", "after: sub, convert_element_type"],
    ),
    "a delay": (
        lambda scan, x: jnp.concatenate([x[:1], states(scan, x)[:-1]]),
        ["after: slice"],
    ),
    "two users": (two_users, ["before: transpose"]),
    "two loops": (
        lambda scan, x: states(scan, -states(scan, x).T),
        ["after: transpose, neg"],
    ),
}


@each_combination(
    name=list(_PROGRAMS),
    kernel=list(_TUNINGS),
    quick=[("time last", "staged"), ("a delay", "staged"), ("casts", "direct")],
)
def test_what_is_fused(name, kernel, tune):
    tune(_TUNINGS[kernel])
    program, lines = _PROGRAMS[name]
    assert [line for each in check(program, integers(7, 11)) for line in each.fused] == lines
