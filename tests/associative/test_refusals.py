"""These tests check which combines get no kernel, and the reasons that `explain` gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._associative.analysis import (
    MAX_STATE_ARRAYS,
    MAX_STATE_BYTES,
    MAX_STATE_NUMBERS,
    analyse,
    trace,
)
from jaxgpu._associative.combine import Combine
from jaxgpu._scalar.ir import BOOL, INPUT, MAX_NODES, Node, PackType, ScalarFunction, Unsupported
from tests.scalar.checks import scan_entries


def reason(fn, shape, dtype="float32"):
    (entry,) = scan_entries(fn, jax.ShapeDtypeStruct(shape, dtype))
    assert entry.route == "jax"
    return entry.reason


MIXERS = {
    "rev": jnp.flip,
    "reduce_max": lambda x, axis: x.max(axis, keepdims=True),
    "cumsum": jnp.cumsum,
    "slice": lambda x, axis: lax.slice_in_dim(x, 0, 1, axis=axis),
    "argmax": lambda x, axis: x.argmax(axis, keepdims=True),
    "gather": lambda x, axis: jnp.take_along_axis(x, x.astype(int), axis),
    "dot_general": lambda x, axis: x @ (x.T @ x) if axis == 0 else x @ jnp.ones((4096, 1)),
}


@pytest.mark.parametrize("name", MIXERS)
def test_mixing_a_long_axis_is_refused(name):
    found = reason(lambda x, y: MIXERS[name](x, 1) + y, (4, 4096))
    assert f"`{name}` in the combine ties 4,096 numbers" in found


@pytest.mark.parametrize("name", MIXERS)
def test_mixing_steps_is_refused(name):
    def fn(x, y):
        return MIXERS[name](x, 0) + y if len(x) else y

    assert f"`{name}` in the combine works across the scan axis" in reason(fn, (4, 4))


def test_results_that_depend_on_the_grouping_of_steps_are_those_of_jax(on_cpu):
    def fn(x, y):
        return x + y * jnp.arange(len(x))

    assert "varies along the scan axis" in reason(fn, (7,), "int32")
    ours, theirs = (
        jax.jit(scan, static_argnums=0)(fn, jnp.arange(7))
        for scan in (jaxgpu.associative_scan, lax.associative_scan)
    )
    np.testing.assert_array_equal(ours, theirs)


def printing(x, y):
    jax.debug.print("{}", x)
    return x + y


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x, y: jax.lax.top_k(x + y, 3)[0], "the combine calls `top_k`"),
        (printing, "side effects"),
        (lambda x, y: x[:, :0].sum(1, keepdims=True) + y, "takes an empty array"),
        (lambda x, y: jnp.tile(x, (1, 10**6)).sum(1, keepdims=True) + y, "with `tile`"),
        (lambda x, y: x.astype(jnp.float8_e5m2).astype(x.dtype) + y, "float8_e5m2"),
    ],
)
def test_other_refusals_say_why(fn, words):
    assert words in reason(fn, (4, 3))


def test_a_mutable_array_is_not_taken_for_a_constant():
    weights = jax.new_ref(jnp.ones(3))
    assert "not an array" in reason(lambda x, y: x * weights[...] + y, (4, 3))


@pytest.mark.parametrize(
    ("dtype", "most"), [("int8", MAX_STATE_NUMBERS), ("complex128", MAX_STATE_BYTES // 16)]
)
def test_the_limits_of_a_state(dtype, most, x64):
    def fn(x, y):
        return x[:, ::-1] + y

    (entry,) = scan_entries(fn, jax.ShapeDtypeStruct((4, most), dtype))
    assert entry.route == "cuda"
    assert f"`rev` in the combine ties {most + 1} numbers" in reason(fn, (4, most + 1), dtype)


def test_the_limit_of_operations():
    def combine(more):
        def fn(earlier, later):
            x = earlier[0][:, ::-1]
            for _ in range(MAX_NODES // 128 - 1 + more):
                x = jnp.sin(x)
            return [x]

        return analyse(trace(fn, [jax.typeof(np.zeros((2, 128), np.float32))], 0), 0).combine([0])

    assert len(combine(0).function.nodes) == MAX_NODES
    with pytest.raises(Unsupported, match="more than 16,384 operations"):
        combine(1)


@pytest.mark.parametrize("count", [MAX_STATE_ARRAYS, MAX_STATE_ARRAYS + 1])
def test_the_limit_of_arrays(count):
    def fn(earlier, later):
        return [x + y for x, y in zip(earlier[1:] + earlier[:1], later, strict=True)]

    (entry,) = scan_entries(fn, [jax.ShapeDtypeStruct((4,), "int8")] * count)
    assert (f"ties {count} arrays" in entry.reason) == (count > MAX_STATE_ARRAYS)


@pytest.mark.parametrize("results", [(), ((1, 1),), ((2,),), ((1,), (1,))])
def test_a_combine_must_return_a_state(results):
    pack, flag = PackType(np.dtype("float32"), 1), Node("lt", BOOL, (0, 1))
    inputs = [Node(INPUT, pack.dtype, (), (i, 0)) for i in range(2)]
    with pytest.raises(ValueError, match="its results"):
        Combine(ScalarFunction((pack, pack), (*inputs, flag), results))
