"""These tests scan along an axis that is split over devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxgpu
from benchmarks.combines import argmax, matrix_affine, matrix_product, segmented_sum
from tests.associative.checks import scaled, scan, solving
from tests.checks import assert_close, random
from tests.meshes.checks import (
    bytes_on_a_device,
    check,
    compile_on,
    doubles,
    each_kind,
    is_split_as,
    on_host_devices,
    traffic_of,
    with_vjp,
)
from tests.sweeps import sweep

pytestmark = on_host_devices
SPLIT = P("x", "y")
# Over four devices, 9 steps leave the last with only padding, and 10 leave it one step.
LENGTHS = {"auto": 12, "explicit": 4, "uneven": 9}


def some_resets(*shape):
    return np.random.default_rng(5).random(shape) < 0.15


@pytest.mark.parametrize(
    "function", sweep(["cumsum", "cumprod"], ["cummax", "cummin", "cumlogsumexp"])
)
@pytest.mark.parametrize(
    ("kind", "length", "options"),
    [
        ("auto", 12, {}),
        ("explicit", 12, {"reverse": True, "exclusive": True, "resets": some_resets(12, 6)}),
        ("uneven", 10, {"reverse": True, "exclusive": True}),
        ("uneven", 9, {"resets": some_resets(9, 1)}),
    ],
)
def test_cumulative_functions(function, kind, length, options):
    ours = partial(getattr(jaxgpu, function), axis=0, **options)
    run = check(kind, with_vjp(ours), doubles((length, 6)), [SPLIT])
    assert kind == "uneven" or is_split_as(run.results[0], SPLIT)


@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        ("cumsum", "int8", {}),
        ("cumsum", "bool", {"dtype": bool}),
        ("cumprod", "complex128", {}),
        ("cummin", "uint64", {"exclusive": True}),
        ("cummax", "bool", {}),
        ("cumlogsumexp", "bool", {}),
        ("cumlogsumexp", "complex128", {"exclusive": True}),
    ],
)
def test_types(function, dtype, options):
    ours = partial(getattr(jaxgpu, function), axis=0, reverse=True, **options)
    tolerance = 1e-6 if function == "cumlogsumexp" else 1e-14
    check("uneven", ours, [random((10, 6), dtype)], [SPLIT], tolerance=tolerance)


@pytest.mark.parametrize("function", [jaxgpu.cumsum, partial(jaxgpu.linear_recurrence, 1.0)])
def test_a_half_precision_carry_is_not_rounded(function):
    x = np.array([256, *[1] * 15], jnp.bfloat16)
    run = check("auto", function, [x], [P("x")], (8,), tolerance=0)
    np.testing.assert_array_equal(run.results, np.arange(256, 272).astype(jnp.bfloat16))


def test_a_reset_or_the_start_stops_what_is_not_finite():
    a, b = doubles((12, 2), (12, 2))
    a[0], a[7], b[4] = np.nan, np.inf, np.nan
    resets = np.arange(12)[:, None] == 7

    def function(a, b):
        return jaxgpu.linear_recurrence(a, b, resets=resets), jaxgpu.cumsum(b, 0, resets=resets)

    for y in check("explicit", function, [a, b], [SPLIT] * 2).results:
        assert np.isnan(y).all(1).tolist() == [4 <= t < 7 for t in range(12)]


@pytest.mark.parametrize("kind", sweep(["uneven"], ["auto", "explicit"]))
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_recurrences(kind, reverse, shared):
    length = LENGTHS[kind] + reverse * (kind == "uneven")
    a, b, h0 = doubles((1 if shared else length, 6), (length, 6), 6)
    resets = None if shared else some_resets(length, 6)

    def function(a, b, h0):
        options = {"reverse": reverse, "resets": resets, "return_state": True}
        return jaxgpu.linear_recurrence(a, b, h0 if shared != reverse else None, **options)

    check(kind, with_vjp(function), [a, b, h0], [P() if shared else SPLIT, SPLIT, P()])


@pytest.mark.parametrize("kind", ["explicit", "uneven"])
def test_the_product_of_a_shard_s_gates_may_leave_the_range(kind):
    states = 2.0 ** np.array([-900, -1000, 0, 1000, 900, 0, -1000, -900, 0, 900, 1000, 0])
    a = (states / np.append(1, states[:-1]))[: 12 if kind == "explicit" else 10]
    b, growing = np.append(a[0], np.zeros(len(a) - 1)), np.append(0, [1e200] * (len(a) - 1))

    def function(a, b, growing):
        waiting = jaxgpu.linear_recurrence(growing, b[::-1]), jaxgpu.cumprod(growing)
        return jaxgpu.cumprod(a), jaxgpu.linear_recurrence(a, b), *waiting

    got = check(kind, function, [a, b, growing], [P("x")] * 3, (4,)).results
    np.testing.assert_array_equal(got, [states[: len(a)], states[: len(a)], b[::-1], 0 * b])


def test_a_tone_does_not_drift_from_shard_to_shard():
    gate, b = np.complex64(np.exp(0.3j)), np.zeros(2**19, "complex64")
    b[0] = 1
    compiled, placed = compile_on("auto", jaxgpu.linear_recurrence, [gate, b], [P(), P("x")], (8,))
    assert_close(compiled(*placed), complex(gate) ** np.arange(len(b)), 3e-4)


@pytest.mark.parametrize(("kind", "length"), [("auto", 16), ("uneven", 18)])
def test_an_infinite_gate_makes_no_nan_that_one_device_does_not(kind, length):
    """Each line has that gate at a different step. Its shard's total is NaN or has a wrong sign."""
    a, b = doubles((length, length), (length, length))
    np.fill_diagonal(a, np.inf)

    def function(a, b):
        h, pull_back = jax.vjp(jaxgpu.linear_recurrence, a, b)
        return h, pull_back(b), pull_back(jnp.zeros_like(h).at[-1].set(1))

    h, *cotangents = check(kind, function, [a, b], [P("x")] * 2, (4,)).results
    assert not np.isnan([h, *(db for _, db in cotangents)]).any()


def test_an_infinite_gate_makes_no_nan_in_the_cuda_kernels_gradient(emulator):
    def gradient(a, b):
        return jax.grad(lambda b: jaxgpu.linear_recurrence(a, b).sum())(b)

    a = np.append(np.full(15, 0.9), np.inf)
    assert not np.isnan(check("auto", gradient, [a, np.ones(16)], [P("x")] * 2, (4,)).results).any()


def test_a_maximum_of_subnormals_does_not_fall_between_shards():
    x = np.array([1, 3, 2, 0, 0, 4, 1, 1]) * 1e-310
    y = check("auto", jaxgpu.cummax, [x], [P("x")], (4,)).results
    np.testing.assert_array_equal(y, np.maximum.accumulate(x))


@each_kind
def test_second_derivatives_of_a_recurrence(kind):
    function = partial(jaxgpu.linear_recurrence, return_state=True)
    check(kind, with_vjp(with_vjp(function)), doubles(8, 8, ()), [P("x"), P("x"), P()], (4,))


# Each entry is a function, its arguments' shapes without the scanned axis, and the index of the
# argument that is replicated.
COMBINES = {
    "products": (partial(scan, matrix_product), [(2, 2, 2)], None),
    "shared matrix": (
        lambda a, b, **options: scan(matrix_affine, (a, b), **options),
        [(1, 2, 2), (2, 2)],
        0,
    ),
    "closure": (lambda c, x, **options: scan(scaled(c[0]), x, **options), [(2,), (2,)], 0),
    "argmax": (lambda x, y, **options: scan(argmax, (x, y), **options), [(), ()], 0),
}


@pytest.mark.parametrize(
    ("name", "kind", "length", "reverse"),
    sweep(
        [
            ("products", "auto", 4, False),
            ("shared matrix", "explicit", 12, True),
            ("closure", "uneven", 9, True),
        ],
        [
            ("products", "uneven", 10, True),
            ("shared matrix", "uneven", 9, False),
            ("closure", "explicit", 8, False),
            ("argmax", "explicit", 8, False),
        ],
    ),
)
def test_compiled_combines(name, kind, length, reverse):
    function, shapes, replicated = COMBINES[name]
    specs = [P() if i == replicated else P("x") for i in range(len(shapes))]
    args = doubles(*((length, *shape) for shape in shapes))
    both = with_vjp(partial(function, reverse=reverse))
    check(kind, both, args, specs, (4,), kernels=kind != "explicit")


def test_the_cuda_kernels_run_a_shard(emulator):
    def function(a, b, matrices):
        return jaxgpu.linear_recurrence(a, b), scan(matrix_product, matrices)

    assert check("auto", function, doubles(8, 8, (8, 2, 2)), [P("x")] * 3, (2,)).counts


def test_leaves_that_are_split_in_different_ways():
    args = [some_resets(8, 1), *doubles((8, 2))]
    run = check("explicit", lambda *xs: scan(segmented_sum, xs), args, [P("y"), P("x")])
    assert all(map(is_split_as, run.results, [P("y"), P("x")]))


def test_a_combine_with_no_kernel_is_right_and_keeps_its_partitions():
    function = with_vjp(partial(scan, solving))
    run = check("explicit", function, doubles((4, 2, 2)), [P("x")], (2,), kernels=False)
    assert is_split_as(run.results[0], P("x"))


# Each entry is a function of `x`, and what each of its collectives takes from a device, measured in
# steps of `x`. A recurrence gathers an exponent, a mantissa and a state. Its fourth collective
# passes states from device to device after an infinite gate.
TRAFFIC = {
    "cumsum": (partial(jaxgpu.cumsum, axis=0), [1]),
    "cumlogsumexp": (partial(jaxgpu.cumlogsumexp, exclusive=True), [1]),
    "recurrence": (
        lambda x: jaxgpu.linear_recurrence(jnp.cos(x), x, 1.0, reverse=True),
        [0.5, 1, 1, 1],
    ),
    "products": (partial(scan, matrix_product), [1]),
}


@each_kind
@pytest.mark.parametrize("name", TRAFFIC)
def test_one_carry_for_each_device(name, kind):
    (function, gathers), (x,) = TRAFFIC[name], doubles((4096, 3, 2, 2))
    count = 8 if kind == "auto" else 4
    compiled, _ = compile_on(kind, function, [x], [P("x")], (count,))
    assert traffic_of(compiled) == [("all-gather", n * count * x[0].nbytes) for n in gathers]
    assert bytes_on_a_device(compiled) <= (9 if name == "products" else 4.2) * x.nbytes / count


# In an automatic mesh, XLA splits the tree of a compiled combine's gradient as it does JAX's.
@pytest.mark.parametrize(
    ("name", "kind"),
    sweep(
        [("cumsum", "explicit"), ("recurrence", "auto"), ("products", "explicit")],
        [
            ("cumsum", "auto"),
            ("cumlogsumexp", "auto"),
            ("cumlogsumexp", "explicit"),
            ("recurrence", "explicit"),
        ],
    ),
)
def test_a_gradient_s_traffic_does_not_depend_on_the_length(name, kind):
    (x,) = doubles((4096, 2, 2))
    compiled, _ = compile_on(kind, with_vjp(TRAFFIC[name][0]), [x], [P("x")], (4,))
    traffic = traffic_of(compiled)
    assert len(traffic) <= 13
    assert max(each.nbytes for each in traffic) <= 4 * x[0].nbytes
