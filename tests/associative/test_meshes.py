"""These tests run `associative_scan` on meshes of CPU devices, and through an export."""

import re
from functools import partial

import jax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from benchmarks.combines import affine, matrix_affine, matrix_product, segmented_sum
from tests.associative.checks import (
    assert_same,
    data,
    in_turn,
    quickly,
    scaled,
    scan,
    solving,
    with_gradient,
)
from tests.associative.recurrences import log_decay, resettable_s5
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("on_cpu")

# Each case has one argument that is replicated, and then one that is split.
CASES = {
    "gate": (lambda s, a, b: s(affine, (a, b))[1], data((4, 1), (4, 4))),
    "gates": (lambda s, a, b: s(affine, (a, b))[1], data((16, 2), (16, 2))),
    "matrix": (lambda s, a, b: s(matrix_affine, (a, b))[1], data((4, 1, 2, 2), (4, 4, 2))),
    "closure": (lambda s, c, x: s(scaled(c), x), data((), (4, 4))),
    "no kernel": (lambda s, c, x: s(solving, c * x), data((), (5, 4, 2, 2))),
    "log decay": (lambda s, a, b: s(log_decay, (a, b))[1], data((4, 1), (4, 4))),
    "float flags": (
        lambda s, a, b: s(resettable_s5, ((a > 0).astype(a.dtype) + 0 * a, a, b))[2],
        data((4, 1), (4, 4)),
    ),
    "flags": (
        lambda s, flags, x: s(segmented_sum, (flags, x))[1],
        data((4, 1), dtype="bool") + data((4, 4)),
    ),
}


@pytest.mark.parametrize(
    ("name", "mode", "spec"),
    sweep(
        [
            *((name, "shard_map", P(None, "x")) for name in ("gate", "closure", "no kernel")),
            ("closure", "explicit", P("x")),
            ("closure", "auto", P("x")),
        ],
        [
            *((name, "shard_map", P(None, "x")) for name in ("matrix", "flags")),
            ("log decay", "shard_map", P(None, "x")),
            ("log decay", "explicit", P("x")),
            ("log decay", "explicit", P(None, "x")),
            ("log decay", "auto", P("x")),
            ("float flags", "shard_map", P(None, "x")),
            ("float flags", "explicit", P("x")),
            ("float flags", "explicit", P(None, "x")),
            ("matrix", "explicit", P(None, "x")),
            ("gates", "auto", P("x")),
            ("gates", "explicit", P("x")),
        ],
    ),
)
def test_values_gradients_and_shardings(name, mode, spec):
    function, (shared, split) = CASES[name]
    expected = quickly(with_gradient(partial(function, in_turn)), shared, split)
    kind = AxisType.Auto if mode == "auto" else AxisType.Explicit
    mesh = jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu")[:2])
    ours, sharding = partial(function, scan), NamedSharding(mesh, spec)
    if mode == "shard_map":
        ours = jax.shard_map(ours, mesh=mesh, in_specs=(P(), spec), out_specs=spec)
    with jax.set_mesh(mesh):
        got = quickly(with_gradient(ours), shared, jax.device_put(split, sharding))
    assert_same(got, expected)
    assert mode == "auto" or got[0].sharding.is_equivalent_to(sharding, split.ndim)


@pytest.mark.parametrize(
    ("kind", "states"),
    sweep(
        [(AxisType.Auto, 2), (AxisType.Explicit, 13)], [(AxisType.Auto, 13), (AxisType.Explicit, 2)]
    ),
)
def test_a_split_independent_axis_needs_no_collective(kind, states):
    mesh = jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu")[:2])
    (x,), function = data((7, 4, states, states)), partial(scan, matrix_product)
    with jax.set_mesh(mesh):
        split = jax.device_put(x, P(None, "x"))
        for each in (function, with_gradient(function)):
            text = jax.jit(each).lower(split).compile().as_text()
            assert not re.search("all-gather|all-to-all|all-reduce|collective-permute", text)
        got = function(split)
    assert_same(got, quickly(partial(in_turn, matrix_product), x))


@pytest.mark.parametrize("shape", ["5, 3, 2, 2", "5, batch, 2, 2"])
def test_exports(shape):
    (x,) = data((5, 3, 2, 2))
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), x.dtype)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("jaxgpu_cpu_v1")]
    ours, theirs = (with_gradient(partial(s, matrix_product)) for s in (scan, in_turn))
    exported = jax.export.export(jax.jit(ours), platforms=["cpu"], disabled_checks=allowed)(like)
    restored = jax.export.deserialize(exported.serialize())
    assert_same(quickly(restored.call, x), quickly(theirs, x))
