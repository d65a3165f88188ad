"""These checks run a function on a mesh of CPU devices, and compare it with one device's result.

Other tests compare one device with the oracles. The mesh tests run in double precision, so that a
misplaced value cannot pass for a rounding error.

A test names one of these kinds of mesh:

- "auto" and "explicit" have axes of that type, and "mixed" has one axis of each type.
- "uneven" is automatic. The function itself splits its arguments, so XLA may pad them.
- "manual" is automatic, and the test puts its own `shard_map` round the function.
"""

import math
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from benchmarks.traffic import collectives
from jaxgpu._runtime.backends import BACKENDS
from tests.checks import random

on_host_devices = pytest.mark.usefixtures("on_cpu", "x64")
each_kind = pytest.mark.parametrize("kind", ["auto", "explicit"])
_TYPES = {"explicit": [AxisType.Explicit] * 3, "mixed": [AxisType.Explicit, AxisType.Auto]}


def make_mesh(kind, shape=(4, 2)):
    """Returns a mesh whose devices are out of order, as they are on real machines."""
    devices = np.random.default_rng(0).permutation(jax.devices("cpu")[: math.prod(shape)])
    types = _TYPES.get(kind, [AxisType.Auto] * 3)[: len(shape)]
    return Mesh(devices.reshape(shape), tuple("xyz"[: len(shape)]), tuple(types))


def doubles(*shapes):
    return [random(shape, "float64", seed) / 2 for seed, shape in enumerate(shapes)]


def with_vjp(function):
    """Returns a function that gives the results, and the cotangents of the inexact arguments."""

    def both(*args):
        y, pull_back = jax.vjp(function, *args)
        cotangents = pull_back(jax.tree.map(jnp.sin, y))
        return y, [x for x in cotangents if x.dtype != jax.dtypes.float0]

    return both


def counts_of(compiled):
    """Returns the number of collectives of each kind, such as "all-to-all", in an executable."""
    return Counter(each.kind for each in collectives(compiled))


def traffic_of(compiled):
    """Returns the kind and the bytes of each collective in an executable, in sorted order."""
    return sorted(collectives(compiled))


class Run(NamedTuple):
    results: object
    compiled: object

    @property
    def counts(self):
        return counts_of(self.compiled)

    @property
    def traffic(self):
        return traffic_of(self.compiled)


def compile_on(kind, function, args, specs, shape=(4, 2)):
    """Compiles `function` for arguments split as `specs` say, and returns it and the arguments."""
    mesh = make_mesh(kind, shape)
    shardings = [NamedSharding(mesh, spec) for spec in specs]

    def constrained(*args):
        return function(*lax.with_sharding_constraint(list(args), shardings))

    with jax.set_mesh(mesh):
        placed = jax.device_put(list(args), P() if kind == "uneven" else shardings)
        jitted = jax.jit(constrained if kind == "uneven" else function)
        return jitted.lower(*placed).compile(), placed


def check(kind, function, args, specs, shape=(4, 2), tolerance=1e-11, kernels=True):
    """Compares a mesh of that shape with one device. `kernels` says whether ours must run."""
    compiled, placed = compile_on(kind, function, args, specs, shape)
    assert (BACKENDS["cpu"].call_target in compiled.as_text()) == kernels
    got, expected = compiled(*placed), jax.jit(function)(*args)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        x, y = (np.asarray(z).astype(complex) for z in (x, y))
        scale = abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, 0, tolerance * scale)
    return Run(got, compiled)


def is_split_as(x, spec):
    return x.sharding.is_equivalent_to(NamedSharding(x.sharding.mesh, spec), x.ndim)


def bytes_on_a_device(compiled):
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
