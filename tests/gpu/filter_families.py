"""This module has a call for each of the filters' kernels."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from jaxgpu._filter.cuda.schedules import Schedule
from tests.gpu.family import Family, has_schedule

# The poles lie so near the unit circle that every tile's total reaches far along a line.
SOS = np.array([[1, 2, 1, 1, -1.9, 0.99999], [1, 0, -1, 2, 0.3, 1.9999], [1, 1, 0, 1, -0.5, 0]])


def filtered(x):
    return jaxgpu.sosfilt(SOS, x, 1)


def with_state(x):
    return jnp.concatenate(
        [y.ravel() for y in jaxgpu.sosfilt(SOS, x, 1, jnp.stack([x[:, :2]] * 3))]
    )


def gradient(x):
    cotangents = jax.vjp(lambda sos, x: jaxgpu.sosfilt(sos, x, 1), SOS.astype("float32"), x)[1](x)
    return jnp.concatenate([each.ravel() for each in cotangents])


def many_sections(x):
    return jaxgpu.sosfilt(np.tile([1, 0.3, 0.1, 1, -0.2, 0.05], (20, 1)), x, 1)


def has_passes(program):
    return _SCAN(program) and "between" in [buffer.name for buffer in program.buffers]


def long(x):
    return jaxgpu.lfilter(np.arange(70.0), [1, -0.5], x, 1)


_SCAN, _LINES, _LONG = map(has_schedule, (Schedule.SCAN, Schedule.LINES, Schedule.LONG))
FAMILIES = {
    "filter of one line": Family(_SCAN, filtered, "float32", [(1, 2_200_001)], waits=True),
    "filter of columns": Family(_SCAN, with_state, "complex64", [(5, 40001, 7)], waits=True),
    "filter of short lines": Family(_LINES, with_state, "float32", [(5001, 204)]),
    "filter's gradient": Family(_SCAN, gradient, "float32", [(33, 70004)], waits=True),
    "filter in several passes": Family(
        has_passes, many_sections, "float32", [(5, 70001)], waits=True
    ),
    "long filter": Family(_LONG, long, "float32", [(50, 1001, 3)]),
}
