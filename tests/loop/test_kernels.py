"""Both kernels give JAX's values wherever time lies, and whether or not the sizes fill a tile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._loop.tuning import Tuning
from tests.checks import planned_program, random, run_kernels
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("kernels")


def direct(batch):
    return Tuning(schedules=("direct",), batches=(batch,))


def staged(lanes, steps, splits=False, **more):
    sizes = {"tile_lanes": (lanes,), "tile_steps": (steps,), "movers": (64,), "batches": (1, 4)}
    return Tuning(schedules=("staged",), splits=(splits,), **sizes, **more)


def assert_same(make, *args):
    """Checks `make(jaxgpu.scan)` against `make(lax.scan)` bit for bit, and returns its schedule."""
    got, expected = run_kernels(make(jaxgpu.scan), *args), jax.jit(make(lax.scan))(*args)
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), got, expected)
    return planned_program(make(jaxgpu.scan), *args).algorithm


def hashing(axis, reverse):
    """Each result depends on every earlier step, and on their order."""

    def make(scan):
        def function(x):
            def step(h, x):
                return 31 * h + x, h ^ (x >> 3)

            x = jnp.moveaxis(x, axis, 0)
            last, ys = scan(step, jnp.ones(x.shape[1:], x.dtype), x, reverse=reverse)
            return last, jnp.moveaxis(ys, 0, axis)

        return function

    return make


@pytest.mark.parametrize(
    ("shape", "axis", "reverse", "tuning", "by_step"),
    sweep(
        [
            ((21, 150), 0, False, direct(4), None),
            ((21, 70), 0, True, staged(32, 8), (False, False)),
            ((70, 45), 1, False, staged(16, 32), (True, True)),
            ((5, 11, 43), 1, True, staged(64, 4), (False, False)),
        ],
        [
            ((3, 7, 16), 2, True, direct(8), None),
            ((1, 1), 0, False, direct(1), None),
            ((1, 40), 0, False, staged(8, 4), (False, False)),
            ((203,), 0, True, staged(8, 64), (False, False)),
            ((64, 32), 0, False, staged(32, 16), (False, False)),
            ((100, 10), 1, True, staged(64, 16), (True, True)),
            ((3, 9, 50), 2, False, staged(8, 16), (True, True)),
            ((3, 5000), 1, False, staged(8, 64), (True, True)),
        ],
    ),
)
def test_time_may_lie_on_any_axis(tune, shape, axis, reverse, tuning, by_step):
    tune(tuning)
    schedule = assert_same(hashing(axis, reverse), random(shape, "int32"))
    assert (schedule.tile and schedule.tile.by_step) == by_step


def test_time_may_lie_on_different_axes_of_the_input_and_the_result(tune):
    def make(scan):
        return lambda x: scan(lambda h, x: (3 * h + x, h), jnp.zeros(40, np.int32), x.T)[1]

    tune(staged(32, 32))
    assert assert_same(make, random((40, 70), "int32")).tile.by_step == (True, False)


def shared_inputs(scan):
    """The columns of a row share `b`, and the result needs an input that the state does not."""

    def function(x, b, gain, skip):
        def step(h, now):
            x, b, skip = now
            h = h[..., ::-1] * gain + (x * x * x + 1)[..., None] * b[:, None]
            return h, jnp.sum(h * b[:, None], -1) + skip // 3

        return scan(step, jnp.zeros((2, 37, 4), np.int32), (x, b, skip))

    return function


@pytest.mark.parametrize(
    "tuning",
    sweep(
        [staged(16, 4, splits=True)],
        [staged(32, 8), direct(2), staged(16, 4, held_words=6)],
    ),
)
def test_a_row_shares_its_inputs(tune, tuning):
    tune(tuning)
    shapes = (11, 2, 37), (11, 2, 4), (37, 4), (11, 2, 37)
    schedule = assert_same(shared_inputs, *(random(s, "int32", i) for i, s in enumerate(shapes)))
    assert bool(schedule.phases.shared) == bool(schedule.tile)
    assert bool(schedule.phases.late) == schedule.phases.splits


@pytest.mark.parametrize("tuning", sweep([staged(8, 4)], [direct(2), staged(8, 4, splits=True)]))
def test_slots_hold_numbers_of_every_width(tune, x64, tuning):
    def make(scan):
        def step(before, now):
            return now, jax.tree.map(lambda old, new: jnp.where(now[0], old, new), before, now)

        return lambda *xs: scan(step, tuple(x[0] for x in xs), xs)

    tune(tuning)
    dtypes = "bool", "int8", "bfloat16", "float32", "uint64", "complex64", "complex128"
    assert_same(make, *(random((9, 11), dtype, seed) for seed, dtype in enumerate(dtypes)))


def test_unrelated_carries_of_one_size_share_a_kernel():
    def make(scan):
        def step(carry, now):
            return tuple(5 * h + x for h, x in zip(carry, now, strict=True)), carry

        return lambda *xs: scan(step, tuple(x[0] for x in xs), xs)

    schedule = assert_same(make, random((6, 40, 3), "int32"), random((6, 3, 40), "int32", 1))
    assert schedule.phases.code.rows * schedule.phases.code.columns == 120
