"""This module has a call for each schedule of the scans."""

from functools import partial

import jax.numpy as jnp

import jaxgpu
from benchmarks import combines
from jaxgpu._scan.primitive.recurrence import block_total
from tests.gpu.family import Family, words


def recurrence(a, b, **options):
    return jaxgpu.linear_recurrence(jnp.cos(a), b, axis=1, resets=b > 3, **options)


def block_gain(a, b):
    how = {"axis": 1, "reverse": True, "method": "auto", "transposed": True}
    last, gain = block_total(jnp.where(a.real > 3, 1j, 1), b, None, None, **how)
    return gain.applied(last)


def affine_maps(a, b):
    return jaxgpu.associative_scan(combines.matrix_affine, (a / 8, b), axis=1)[1]


def _along(function, **options):
    return partial(function, axis=1, **options)


_C, _F = "complex64", "float32"
FAMILIES = {
    "small scan": Family(words("small"), _along(jaxgpu.cumsum), _F, [(301, 50)]),
    "whole lines": Family(words("scan_walk"), _along(jaxgpu.cumlogsumexp), _F, [(301, 1001)]),
    "sum": Family(words("look-back"), _along(jaxgpu.cumsum), _F, [(1, 2**23 + 1)], waits=True),
    "half-precision sums": Family(
        words("relay"), _along(jaxgpu.cumsum), "bfloat16", [(3, 1501, 4095)], waits=True
    ),
    "long recurrences": Family(
        words("look-back"), recurrence, _F, [(2, 30_001, 67)] * 2, waits=True
    ),
    "many recurrences": Family(words("relay"), recurrence, _F, [(300, 30_001)] * 2, waits=True),
    "shared gate": Family(words("relay"), recurrence, _F, [(1500, 1), (8, 1500, 1024)], waits=True),
    "three passes": Family(
        words("scan_level"), partial(recurrence, method="three_pass"), _F, [(1, 2**22 + 1)] * 2
    ),
    "products": Family(
        words("look-back"),
        lambda x: _along(jaxgpu.cumprod)(jnp.sign(x)),
        _F,
        [(1, 2**22)],
        waits=True,
    ),
    "a device's gain": Family(words("WithGains"), block_gain, _C, [(3, 30_001, 5)] * 2, waits=True),
    "combine": Family(
        words("look-back"), affine_maps, _F, [(1, 30_001, 8, 3, 3), (1, 30_001, 8, 3)], waits=True
    ),
    "wide combine": Family(
        words("scan_chunks"), affine_maps, _F, [(1, 501, 8, 7, 7), (1, 501, 8, 7)]
    ),
}
