"""This module has a call for each schedule of the scans."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxgpu
from benchmarks import combines
from jaxgpu._program.model import Role
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.distributed import shard_total
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.recurrence import LAST_STATE
from tests.gpu.family import Family

cumsum = partial(jaxgpu.cumsum, axis=1)
cumlogsumexp = partial(jaxgpu.cumlogsumexp, axis=1)


def product_of_signs(x):
    return jaxgpu.cumprod(jnp.sign(x), axis=1)


def recurrence(a, b, **options):
    return jaxgpu.linear_recurrence(jnp.cos(a), b, axis=1, resets=b > 3, **options)


def shard_gain(a, b):
    gates, scan = jnp.where(a.real > 3, 1j, 1), ScanParams(axis=1, reverse=True, method="auto")
    last, gain = shard_total(LAST_STATE, gates, b, None, None, scan, transposed=True)
    return gain.applied(last)


def affine_maps(a, b):
    return jaxgpu.associative_scan(combines.matrix_affine, (a / 8, b), axis=1)[1]


def affine_maps_gradient(a, b):
    return jax.vjp(partial(affine_maps, a), b)[1](b)[0]


def log_products_gradient(x):
    """Some matrices span so much that the products cannot share their exponentials."""
    scan = partial(jaxgpu.associative_scan, combines.log_matrix_product, axis=1)
    return jax.vjp(scan, jax.nn.log_softmax(jnp.where(x > 2, -30, x)))[1](abs(x))[0]


@jaxgpu.accelerate
def leaky_sum(x):
    return jax.lax.associative_scan(lambda earlier, later: earlier / 2 + later, x, axis=1)


def _family(schedule, function, shapes, dtype="float32", also=lambda program: True):
    """Returns a Family whose Program must have that schedule, and must satisfy `also`."""
    waits = schedule in (Schedule.CHAINED, Schedule.LOOK_BACK)

    def has_plan(program):
        return program.algorithm is schedule and also(program)

    return Family(has_plan, function, dtype, shapes, waits=waits)


def _has_several_levels(program):
    return "jaxgpu_scan_level" in [kernel.entry for kernel in program.kernels]


def _writes_a_gain(program):
    outputs = [buffer.name for buffer in program.with_role(Role.OUTPUT)]
    return outputs == ["last", "mantissa", "exponent"]


FAMILIES = {
    "small scan": _family(Schedule.SMALL, cumsum, [(301, 50)]),
    "whole lines": _family(Schedule.ONE_TILE, cumlogsumexp, [(301, 1001)]),
    "sum": _family(Schedule.LOOK_BACK, cumsum, [(1, 2**23 + 1)]),
    "half-precision sums": _family(Schedule.CHAINED, cumsum, [(3, 1501, 4095)], "bfloat16"),
    "long recurrences": _family(Schedule.LOOK_BACK, recurrence, [(2, 30_001, 67)] * 2),
    "many recurrences": _family(Schedule.CHAINED, recurrence, [(300, 30_001)] * 2),
    "shared gate": _family(Schedule.CHAINED, recurrence, [(1500, 1), (8, 1500, 1024)]),
    "three passes": _family(
        Schedule.THREE_PASS,
        partial(recurrence, method="three_pass"),
        [(1, 2**22 + 1)] * 2,
        also=_has_several_levels,
    ),
    "products": _family(Schedule.LOOK_BACK, product_of_signs, [(1, 2**22)]),
    "a device's gain": _family(
        Schedule.LOOK_BACK, shard_gain, [(3, 30_001, 5)] * 2, "complex64", also=_writes_a_gain
    ),
    "combine": _family(Schedule.LOOK_BACK, affine_maps, [(1, 30_001, 8, 3, 3), (1, 30_001, 8, 3)]),
    "wide combine": _family(
        Schedule.THREE_PASS_SERIAL, affine_maps, [(1, 501, 8, 7, 7), (1, 501, 8, 7)]
    ),
    "many wide combines": _family(
        Schedule.SERIAL, affine_maps, [(20_001, 3, 7, 7), (20_001, 3, 7)]
    ),
    "JAX's tree": _family(Schedule.BRENT_KUNG, leaky_sum, [(3, 30_001, 37)]),
    "combine's gradient": _family(
        Schedule.BRENT_KUNG_BACKWARD, affine_maps_gradient, [(3, 3001, 5, 2, 2), (3, 3001, 5, 2)]
    ),
    "gradient in the log semiring": _family(
        Schedule.BRENT_KUNG_BACKWARD, log_products_gradient, [(301, 37, 4, 4)]
    ),
}
