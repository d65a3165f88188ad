"""These tests take each of the GPU's schedules through its tilings, types and directions."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._filter.cuda.schedules import Schedule
from jaxgpu._filter.cuda.tuning import Tuning
from tests.checks import assert_close, programs_of, random, run_kernels
from tests.filter.oracles import arguments, cascade, loop, ours, stable
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("kernels")

LINES, SCAN = Schedule.LINES, Schedule.SCAN
# With short chunks, a short line has several tiles. Lines of up to 40 steps get a thread each.
SMALL = Tuning(chunk_bytes=64, chained_tiles=64, most_states=16, step_time=1, start_time=45)


def schedules_of(function, *args):
    return {program.algorithm for program in programs_of(function, *args)}


def tolerance_of(dtype):
    return 1e-7 if np.finfo(dtype).bits == 32 else 1e-11


@pytest.mark.parametrize(
    ("shape", "axis", "sections", "order", "dtype", "coefficients", "schedule"),
    sweep(
        [
            ((2, 17001), 1, 3, 2, "float32", None, SCAN),
            ((2, 700, 3), 1, 1, 3, "complex64", "complex64", SCAN),
            ((19, 40), 1, 9, 2, "float32", None, LINES),
        ],
        [
            ((1, 550000), 1, 1, 2, "float32", None, SCAN),
            ((2, 40000), 1, 1, 2, "float32", None, SCAN),
            ((5, 47), 1, 1, 1, "float32", None, SCAN),
            ((5, 100), 1, 1, 2, "float64", None, SCAN),
            ((3, 256, 20), 1, 2, 2, "float32", None, SCAN),
            ((2000, 2), 0, 4, 2, "complex128", None, SCAN),
            ((1, 4096), 1, 19, 2, "float32", None, SCAN),
            ((3, 1500), 1, 1, 16, "float64", None, SCAN),
            ((1, 3000), 1, 1, 32, "float32", None, SCAN),
            ((1, 1000), 1, 1, 16, "complex128", "complex128", SCAN),
            ((3, 33, 6), 1, 2, 2, "complex64", None, LINES),
            ((1,), 0, 1, 5, "float64", None, LINES),
        ],
    ),
)
def test_values_and_states(shape, axis, sections, order, dtype, coefficients, schedule, tune):
    tune(SMALL)
    with jax.enable_x64(np.finfo(dtype).bits == 64):
        radius = 1 - 1 / (shape[axis] + 20)  # Every tile then still matters at the end of a line.
        rows, x, zi = args = arguments(shape, sections, order, dtype, coefficients, axis, radius)
        function = functools.partial(ours, axis=axis)
        assert schedules_of(function, *args) == {schedule}
        got = run_kernels(function, *args)
    for own, theirs in zip(got, cascade(rows, x, axis, zi), strict=True):
        assert_close(own, theirs, tolerance_of(dtype))


def pulled(function, axis, rows, x, zi):
    """Returns the cotangents of all three arguments, for a filter along `axis`."""
    if function is loop:
        x, zi = np.moveaxis(x, axis, -1), np.moveaxis(zi, axis + 1, -1)
        d_rows, d_x, d_zi = jax.vjp(loop, rows, x, zi)[1]((x * x, zi * zi))
        return d_rows, np.moveaxis(d_x, -1, axis), np.moveaxis(d_zi, -1, axis + 1)
    return jax.vjp(functools.partial(function, axis=axis), rows, x, zi)[1]((x * x, zi * zi))


@pytest.mark.parametrize(
    ("shape", "axis", "sections", "order", "dtype", "coefficients"),
    sweep(
        [((2, 2301), 1, 2, 2, "float32", None)],
        [
            ((9, 35), 1, 4, 2, "float32", None),
            ((300, 3), 0, 1, 1, "float64", None),
            ((2, 320, 8), 1, 3, 2, "complex64", None),
            ((3, 100), 1, 2, 2, "complex128", "complex128"),
            ((3, 700), 1, 1, 5, "float32", None),
            ((1, 20000), 1, 5, 2, "float32", None),
        ],
    ),
)
def test_gradients(shape, axis, sections, order, dtype, coefficients, tune):
    tune(replace(SMALL, chunk_bytes=256))
    args = arguments(shape, sections, order, dtype, coefficients, axis)
    with jax.enable_x64(np.finfo(dtype).bits == 64):
        got = run_kernels(functools.partial(pulled, ours, axis), *args)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        expected = pulled(loop, axis, *(x.astype(np.promote_types(x.dtype, "d")) for x in args))
    for own, theirs in zip(got, expected, strict=True):
        assert_close(own, theirs, (10 if order <= 2 else 50) * tolerance_of(dtype))


@pytest.mark.parametrize(
    ("shape", "axis"), sweep([((3, 2, 90), 0)], [((3, 900), 0), ((900, 3), 1), ((3, 20), 0)])
)
def test_a_filter_for_each_line_forwards_and_in_reverse(shape, axis, tune):
    tune(SMALL)
    sos, x = (
        np.stack([stable(1, dtype="float32", seed=i) for i in range(3)]),
        random(shape, "float32"),
    )

    def both(function, sos, x):
        y, pull = jax.vjp(jax.vmap(function, (0, axis), axis), sos, x)
        return y, *pull(x)

    def zero_phase(sos, x):
        b, a = sos[0, :3] / sos[0, 3], sos[0, 3:] / sos[0, 3]
        excess = b - a * b.sum() / a.sum()
        for _ in range(2):
            zi = x[..., :1] * jnp.array([excess[1] + excess[2], excess[2]])
            x = loop(sos, x, zi[None])[0][..., ::-1]
        return x

    function = functools.partial(both, functools.partial(jaxgpu.sosfiltfilt, padlen=0))
    assert schedules_of(function, sos, x) == {SCAN if max(shape) > 40 else LINES}
    got = jax.jit(function)(sos, x)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(both, static_argnums=0)(zero_phase, sos.astype(float), x.astype(float))
    for own, theirs in zip(got, expected, strict=True):
        assert_close(own, theirs, 5e-6)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    sweep([((2, 150, 2), 33, "float32")], [((1, 400, 1), 70, "complex64")]),
)
def test_a_long_section_and_its_transpose(shape, order, dtype):
    rows, x = stable(1, order, np.promote_types(dtype, "d"), radius=0.9), random(shape, dtype)

    def both(x):
        y, pull = jax.vjp(lambda x: jaxgpu.lfilter(*np.split(rows[0], 2), x, 1), x)
        return y, *pull(x)

    assert schedules_of(both, x) == {Schedule.LONG}
    y, d_x = run_kernels(both, x)
    assert_close(y, cascade(rows, x, 1)[0], 1e-7)
    assert_close(d_x, cascade(rows, x[:, ::-1], 1)[0][:, ::-1], 1e-7)
