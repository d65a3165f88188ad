"""These tests compare each operation, in C++ and in `evaluate`, with JAX's at corner values."""

import functools
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxgpu._scalar.ops import OPS
from tests.scalar.checks import lowered, run_once, scanned_once
from tests.sweeps import sweep

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("ignore:Casting complex values"),
]

# These types cover every kind, and `make test-full` adds double precision.
DTYPES = list(map(np.dtype, ["bool", "int8", "uint64", "float32", "complex64"]))
CASTS = ["bool", "int8", "uint16", "int32", "uint64", "float32", "float64", "complex128"]

# Each of these functions takes several operations, and is tried in the given kinds of dtype.
COMPOSITES = {
    "where": ("biufc", lambda x, y: jnp.where(x < y, x, y)),
    "clip": ("iuf", lambda x, y: jnp.clip(x, y, 2)),
    "clamp": ("iuf", lambda x, y: lax.clamp(y, x, x.dtype.type(2))),
    "power": ("i", jnp.power),
    "fifth power": ("iufc", lambda x, y: x**5),
    "inverse square": ("f", lambda x, y: x**-2),
    "floor_divide": ("iuf", jnp.floor_divide),
    "remainder": ("iuf", jnp.remainder),
    "logaddexp": ("fc", jnp.logaddexp),
    "logsumexp": ("f", lambda x, y: jax.nn.logsumexp(jnp.stack([x, y], -1), -1)),
    "argmax": ("biuf", lambda x, y: jnp.argmax(jnp.stack([x, y, x], -1), -1)),
    "softplus": ("f", lambda x, y: jax.nn.softplus(x)),
    "log2": ("fc", lambda x, y: jnp.log2(x)),
    "hypot": ("f", jnp.hypot),
    "copysign": ("f", jnp.copysign),
    "angle": ("c", lambda x, y: jnp.angle(x)),
}


def corners(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        bits, low, high = 8 * dtype.itemsize, np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 100, -1, -2, -7, bits - 1, bits, bits + 1, low, low + 1, high]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)
    if dtype.kind == "c":
        parts = [0, 0.5, -0.75, 1, -1, 2.5, -3, 10]
        return np.array([complex(re, im) for re in parts for im in parts], dtype)
    sizes = [0.0, 1e-10, 0.3, 0.5, 1, 1.5, 2.5, 3, 127.5, 129, 65520, 2**31, 2**64, 1e30, np.inf]
    return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)


def functions(dtype):
    found = {name: f for name, (kinds, f) in COMPOSITES.items() if dtype.kind in kinds}
    for name, op in OPS.items():
        if dtype.kind in op.kinds and op.result != "given" and name != "select":
            found[name] = lambda x, y, op=op: op.in_jax(*(x, y)[: op.arity])
    for to in CASTS:
        found[f"cast to {to}"] = lambda x, y, to=to: OPS["cast"].in_jax(x, np.dtype(to))
    if dtype.kind in "iuf":
        to = f"{'f' if dtype.kind == 'u' else 'u'}{dtype.itemsize}"
        found["bitcast"] = lambda x, y: lax.bitcast_convert_type(x, to)
    return found


@functools.cache
def packed(dtype):
    """Returns one combine of every function, its two operands, JAX's results and their names."""
    x, y = (grid.reshape(1, -1) for grid in np.meshgrid(*[corners(dtype)] * 2))
    names = defaultdict(list)

    def fn(earlier, later):
        names.clear()
        columns = defaultdict(list)
        for name, function in functions(dtype).items():
            value = function(earlier[0], later[0])
            columns[value.dtype.name].append(value)
            names[value.dtype.name].append(name)
        # Taking a number of each leaf ties them all into one state, and so into one kernel.
        tie = functools.reduce(jnp.logical_or, (z[..., 0] != 0 for z in later[1].values()), False)
        stacks = {key: jnp.stack(values, -1) for key, values in columns.items()}
        return jnp.where(tie, later[0], earlier[0]), stacks

    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(run_once(fn, (x, {}), (y, {}))[1])
    zeros = jax.tree.map(np.zeros_like, expected)
    return fn, (x, zeros), (y, zeros), expected, dict(names)


def differs(name, got, expected, dtype):
    """Returns a mask of the results that are further from JAX's than the function allows."""
    if expected.dtype.kind not in "fc":
        return got != expected
    if name.startswith(("cast", "bitcast", "to_", "round", "nextafter")):
        wrong = ~np.isclose(got, expected, 0, np.finfo(expected.dtype).tiny, equal_nan=True)
    else:
        eps, tiny = np.finfo(dtype).eps, np.finfo(dtype).tiny  # XLA flushes subnormals.
        cancels = name in ("lgamma", "logaddexp", "logsumexp") or dtype.kind == "c"
        wrong = ~np.isclose(got, expected, 200 * eps, 8 * eps if cancels else tiny, equal_nan=True)
    if dtype.kind == "c" and name == "pow":
        wrong &= np.isfinite(expected)  # XLA overflows sooner, and lacks complex powers of 0.
    if expected.dtype.kind == "f" and name in OPS.keys() - {"max", "min"}:
        wrong |= (expected == 0) & (np.signbit(got) != np.signbit(expected))
    return wrong


@pytest.mark.parametrize("dtype", sweep(DTYPES, [np.dtype("float64")]), ids=str)
def test_operations_agree_with_jax(dtype, every_platform):
    fn, earlier, later, expected, names = packed(dtype)
    got = jax.device_get(scanned_once(fn, earlier, later)[1])
    failures = {}
    for key in names:
        for name, ours, theirs in zip(names[key], got[key][0].T, expected[key][0].T, strict=True):
            if (wrong := differs(name, ours, theirs, dtype)).any():
                i = wrong.argmax()
                failures[name] = earlier[0][0, i], later[0][0, i], ours[i], theirs[i]
    assert not failures


def test_every_operation_is_tried_in_every_kind():
    tried = set()
    for dtype in DTYPES:
        fn, earlier, *_ = packed(dtype)
        leaves, tree = jax.tree.flatten(earlier)

        def flat(*pair, fn=fn, tree=tree):
            return jax.tree.leaves(fn(*map(tree.unflatten, pair)))

        nodes = lowered(flat, leaves)[0].graph.nodes
        tried |= {(node.op, nodes[node.operands[-1]].dtype.kind) for node in nodes if node.operands}
    assert tried == {(name, kind) for name, op in OPS.items() for kind in op.kinds}


def test_half_precision_is_computed_in_single_and_rounded_once(every_platform):
    def fn(earlier, later):
        return [x * y - y + earlier[0].astype(x.dtype) for x, y in zip(earlier, later, strict=True)]

    values = np.random.default_rng(0).integers(-120, 120, (2, 1, 64))
    earlier, later = ([v.astype(jnp.bfloat16), v.astype(jnp.float16)] for v in values)
    for got, leaf in zip(scanned_once(fn, earlier, later), earlier, strict=True):
        exact = values[0] * values[1] - values[1] + values[0]
        np.testing.assert_array_equal(got, exact.astype(leaf.dtype), strict=True)


def test_the_complex_logarithm_of_zero_is_an_identity(every_platform):
    earlier = np.array([[-np.inf, 1 + 2j, -200 + 1j]], np.complex64)
    later = np.array([[3 - 1j, -np.inf, 2 + 1j]], np.complex64)
    got = scanned_once(jnp.logaddexp, earlier, later)
    np.testing.assert_allclose(got, [[3 - 1j, 1 + 2j, 2 + 1j]], 1e-6)
