"""These tests check the values, types and errors of `linear_recurrence`."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu import linear_recurrence
from tests.checks import assert_close, planned_program, random, run_kernels
from tests.scan import oracles
from tests.sweeps import sweep


def gates(shape, dtype="float32"):
    """Returns gates close to the unit circle, so that a state lasts for hundreds of steps."""
    x = random(shape, "complex128", seed=1)
    a = np.exp(-np.abs(x.real) / 300 + 1j * x.imag)
    return (a if np.dtype(dtype).kind == "c" else np.abs(a)).astype(dtype)


@pytest.mark.parametrize(
    ("gate", "dtype", "tolerance"),
    sweep(
        [
            ("float32", "float32", 1e-6),
            ("complex128", "complex128", 4e-15),
            ("bfloat16", "bfloat16", 2**-8),
        ],
        [
            ("float64", "float64", 2e-15),
            ("complex64", "complex64", 2e-6),
            ("float32", "complex64", 1e-6),
            ("bfloat16", "float32", 1e-6),
            ("float16", "float16", 2**-11),
        ],
    ),
)
def test_values(every_route, x64, gate, dtype, tolerance):
    shape = (2, 5001, 6)
    a, b, h0 = gates(shape, gate), random(shape, dtype), random((2, 6), dtype, seed=2)
    h, last = linear_recurrence(a, b, h0, axis=-2, return_state=True)
    expected, expected_last = oracles.recurrence(a, b, h0, axis=1)
    assert (h.dtype, last.dtype) == (dtype, jnp.promote_types(dtype, "float32"))
    assert_close(h, expected, tolerance)
    assert_close(last, expected_last, min(2 * tolerance, 4e-6))


def test_it_is_the_associative_scan_of_affine_maps(any_platform):
    a, b = gates((300, 7)), random((300, 7), "float32")
    scan = functools.partial(lax.associative_scan, lambda e, s: (s[0] * e[0], s[0] * e[1] + s[1]))
    _, expected = jax.jit(scan)((a, b))
    assert_close(run_kernels(linear_recurrence, a, b), expected, 1e-6)


@pytest.mark.parametrize("reverse", [False, True])
def test_resets_and_an_initial_state_on_every_route(every_route, reverse):
    a, b, h0 = gates((4,)), random((3, 40, 4), "float32"), random((4,), "float32", seed=2)
    options = {"axis": 1, "reverse": reverse, "resets": random((3, 40, 1), "float32") > 0.8}
    got = linear_recurrence(a, b, h0, return_state=True, **options)
    for x, y in zip(got, oracles.recurrence(a, b, h0, **options), strict=True):
        assert_close(x, y, 1e-6)


def test_a_large_state_does_not_swallow_small_terms(every_kernel):
    ones = np.ones(8192, "float32")
    h = run_kernels(lambda b: linear_recurrence(1.0, b, 2.0**25), ones)
    # The limit is three units in the last place.
    assert np.abs(h - (2**25 + np.cumsum(ones, dtype="float64"))).max() <= 12


def test_a_zero_gate_in_reverse(every_route):
    a, b = jnp.array([0.5, 0, 0.5, 0.5]), jnp.array([1, 2, 3, 4])
    assert linear_recurrence(a, b, reverse=True).tolist() == [2, 2, 5, 4]


def test_unused_gates_and_forgotten_states_may_be_anything(every_route):
    a, b = jnp.array([np.nan, 1, np.inf, 2]), jnp.array([1, np.nan, 3, 4])
    h = linear_recurrence(a, b, resets=jnp.arange(4) == 2)
    np.testing.assert_array_equal(h, [1, np.nan, 3, 10])


def test_half_precision_continues_from_an_unrounded_state(every_route):
    b = jnp.ones(600, jnp.bfloat16)
    first, state = linear_recurrence(0.999, b[:301], return_state=True)
    rest = linear_recurrence(0.999, b[301:], state)
    assert (first.dtype, state.dtype, rest.dtype) == (b.dtype, jnp.float32, b.dtype)
    expected = (1 - 0.999 ** np.arange(1, 601)) / 0.001  # As a bfloat16, the gate would be 1.
    np.testing.assert_allclose(state, expected[300], 1e-5)
    np.testing.assert_allclose(np.concatenate([first, rest]).astype(float), expected, 2**-8)


@pytest.mark.parametrize("gate", [(), (2048,), (4096, 1), (8, 1, 2048)])
def test_a_broadcast_gate_is_not_expanded(any_platform, gate):
    a, b = (jax.ShapeDtypeStruct(shape, "float32") for shape in (gate, (8, 4096, 2048)))
    function = functools.partial(linear_recurrence, axis=1)
    batch = jax.ShapeDtypeStruct((3, *b.shape), b.dtype)
    for call, terms in (function, b), (jax.vmap(function, (None, 0)), batch):
        assert planned_program(call, a, terms).buffers[0].size == math.prod(gate)


@pytest.mark.parametrize(
    "axes",
    [
        (None, 0, None, None),
        (0, None, None, None),
        (None, None, 0, None),
        (None, None, None, 1),
        (1, 2, 1, 0),
    ],
)
def test_vmap_over_any_of_the_arguments(any_platform, axes):
    def argument(shape, dtype, axis):
        return random(shape if axis is None else tuple(np.insert(shape, axis, 3)), dtype)

    shapes, dtypes = [(4,), (6, 4), (4,), (6, 1)], ["float32"] * 3 + ["bool"]
    args = list(map(argument, shapes, dtypes, axes))
    ours = jax.vmap(lambda *x: linear_recurrence(*x[:3], resets=x[3], return_state=True), axes)
    theirs = jax.vmap(lambda *x: oracles.recurrence_loop(*x[:3], resets=x[3]), axes)
    for x, y in zip(run_kernels(ours, *args), theirs(*args), strict=True):
        assert_close(x, y, 1e-6)


@pytest.mark.parametrize(
    ("a", "b", "h0", "result"),
    [
        (0.5, "int32", None, "float32"),
        (2, "int8", None, "int8"),
        (2, "int8", 0.5, "float32"),
        (True, "bool", None, "int32"),
        (np.float32(0.5), "bfloat16", None, "float32"),
        (0.5, "float32", np.complex64(1j), "complex64"),
        (1j, "bfloat16", None, "complex64"),
        (0.5, "float8_e4m3fn", None, "float8_e4m3fn"),
    ],
)
def test_types(on_cpu, a, b, h0, result):
    h = linear_recurrence(a, jnp.ones(2, b), h0)
    assert h.dtype == result
    first = a * (h0 or 0) + 1
    assert h.astype("complex64").tolist() == [first, a * first + 1]


def test_an_empty_axis_keeps_the_state(any_route):
    h, last = linear_recurrence(0.5, jnp.ones((0, 2)), jnp.array([1, 2]), return_state=True)
    assert (h.shape, last.tolist()) == ((0, 2), [1, 2])
    h, last = linear_recurrence(0.5, jnp.ones((3, 0)), return_state=True)
    assert (h.shape, last.shape) == ((3, 0), (0,))


def test_a_symbolic_length_runs_a_loop(on_cpu):
    def function(b):
        return linear_recurrence(0.5, b, b[0], reverse=True, resets=b > 1, return_state=True)

    shape = jax.export.symbolic_shape("n, 2")
    export = jax.export.export(jax.jit(function), platforms=["cpu"])
    exported = export(jax.ShapeDtypeStruct(shape, "float32"))
    b = random((30, 2), "float32")
    for x, y in zip(exported.call(b), function(b), strict=True):
        assert_close(x, y, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (
            {"a": np.ones(3)},
            ValueError,
            r"a has shape \(3,\), which does not broadcast to \(3, 4\)",
        ),
        ({"a": np.ones((2, 3, 4))}, ValueError, "a has shape"),
        ({"a": [0.5]}, TypeError, "jnp.asarray"),
        ({"h0": np.ones(3)}, ValueError, r"h0 has shape \(3,\).*\(4,\)"),
        ({"resets": np.ones(4)}, TypeError, "resets must be boolean"),
        ({"resets": np.ones(3, bool)}, ValueError, "resets has shape"),
        ({"axis": 2}, ValueError, "axis 2 is out of bounds"),
        ({"b": 1.0}, ValueError, "axis 0 is out of bounds"),
        ({"method": "serial"}, ValueError, "single_pass"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        jaxgpu.linear_recurrence(**{"a": 0.5, "b": np.ones((3, 4))} | arguments)
