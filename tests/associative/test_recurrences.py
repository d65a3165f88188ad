"""These tests check that the recurrences of real models run as built-in scans, and no others do."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from tests.associative import recurrences
from tests.associative.checks import assert_same, check, loss, quickly, scan, with_gradient
from tests.associative.recurrences import (
    RECURRENCES,
    Draw,
    log_decay,
    resettable_s5,
    scanned,
    update_gate,
)
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("on_cpu")

SMALL = Draw(5, 4)
LONG = Draw(64, 4)
TREE = lax.associative_scan


def names(function, *arguments, target="cpu"):
    return {entry.name for entry in jaxgpu.explain(function, *arguments, target=target).operations}


def is_built_in(function, *arguments, target="cpu"):
    found = names(function, *arguments, target=target)
    return "linear_recurrence" in found and "associative_scan" not in found


def accelerated(*arguments, **options):
    return jaxgpu.accelerate(lambda: lax.associative_scan(*arguments, **options))()


@pytest.mark.parametrize("name", RECURRENCES)
def test_every_leaf_is_built_in_and_has_the_values_of_the_tree(name):
    assert is_built_in(partial(scanned, name, scan), vars(SMALL))
    check(partial(scanned, name), vars(SMALL), oracle=TREE)


QUICK = ["resettable_s5", "restarting"]
SWEPT = sweep(QUICK, (name for name in RECURRENCES if name not in QUICK))


@pytest.mark.parametrize("name", SWEPT)
def test_gradients_are_built_in(name):
    assert is_built_in(with_gradient(partial(scanned, name, scan)), vars(SMALL))
    check(partial(scanned, name), vars(SMALL), gradient=True, oracle=TREE)


@pytest.mark.parametrize("name", SWEPT)
def test_accelerate_takes_what_it_can_prove(name):
    gradient = jax.grad(lambda x: loss(scanned(name, accelerated, x)[-1]), allow_int=True)
    assert is_built_in(gradient, vars(LONG))


def _with_flags(s, flags, a, b):
    return s(resettable_s5, (flags, a, b))[-1]


@pytest.mark.parametrize("route", [scan, accelerated])
def test_unknown_numbers_are_not_taken_for_flags(route):
    assert not is_built_in(partial(_with_flags, route), LONG.gate[:, :1], LONG.gate, LONG.x)
    for made in (lambda x: 0.5 * x, lambda x: 2 - x, lambda x: jnp.pad(x[1:], (1, 0), "mean")):

        def function(done, made=made):
            return _with_flags(route, made(done.astype("float32")[:, 0]), *LONG.x.T[:2])

        assert not is_built_in(function, LONG.done)


def test_flags_of_any_value_have_the_results_and_gradients_of_the_tree():
    flags = np.float32([0, 0.5, 2, -1, 1])[:, None]
    check(_with_flags, flags, SMALL.gate, SMALL.x, gradient=True, oracle=TREE)


def test_a_flag_with_a_tangent_is_not_known_to_be_one():
    def function(done):
        gradient = jax.grad(lambda flags: loss(_with_flags(accelerated, flags, LONG.gate, LONG.x)))
        return gradient(done.astype("float32"))

    assert "linear_recurrence" not in names(function, LONG.done)


F, A, X = SMALL.done, SMALL.gate, SMALL.x
NEAR_MISSES = {
    "constant_gate": (lambda p, q: (0.9 * p[0] + q[0],), (X,)),
    "summed_gates": (lambda p, q: (p[0] + q[0], q[0] * p[1] + q[1]), (A, X)),
    "multiplied_logs": (lambda p, q: (p[0] * q[0], log_decay(p, q)[1]), (A, X)),
    "earlier_log": (lambda p, q: (p[0] + q[0], jnp.exp(p[0]) * p[1] + q[1]), (A, X)),
    "scaled_term": (lambda p, q: (p[0] * q[0], q[0] * p[1] + 0.1 * q[1]), (A, X)),
    "gate_of_or": (lambda p, q: (p[0] | q[0], q[0] * p[1] + q[1]), (F, X)),
    "reset_of_and": (lambda p, q: (p[0] & q[0], jnp.where(q[0], q[1], p[1] + q[1])), (F, X)),
    "later_flag": (lambda p, q: (q[0], jnp.where(q[0], q[1], p[1] + q[1])), (F, X)),
    "cancelling_sum": (lambda p, q: (p[0] + q[0] + q[0] - q[0],), (X,)),
    "gate_that_rounds": (lambda p, q: (p[0] + q[0] + p[0] * q[0],), (X,)),
    "product_of_gates": (
        lambda p, q: (p[0] * q[0], p[1] * q[1], q[0] * q[1] * p[2] + q[2]),
        (A, A, X),
    ),
    "term_that_rounds": (lambda p, q: (p[0] * q[0], q[0] * (p[1] - 1) + q[1]), (A, X)),
    # These flags hide an earlier NaN gate from some groupings and not from others.
    "selected_gate": (recurrences.zeroed_gate, (X > 0, A, X)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_compiled(name):
    combine, elements = NEAR_MISSES[name]
    assert names(lambda x: scan(combine, x)[-1], elements) == {"associative_scan"}


def _spoilt(is_broadcast):
    """Returns arrays in which each column has a NaN or an infinity at a step of its own."""
    arrays, random = vars(Draw(7, 28)), np.random.default_rng(1)
    arrays["done"] = random.random((7, 1 if is_broadcast else 28)) < 0.4
    for column, value in zip(range(28), np.repeat([np.nan, np.inf], 14), strict=True):
        for name in ("x", "z") if column % 14 < 7 else ("gate", "pole"):
            arrays[name][column % 7, column] = value
    return arrays


def _assert_same_where_finite(got, expected):
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x[np.isfinite(y)], y[np.isfinite(y)], rtol=1e-4, atol=1e-5)


MASKED = [(name, is_broadcast) for name in RECURRENCES for is_broadcast in (False, True)]
MASKED_QUICK = [("masked_s5", False), ("boolean_gate", False), ("boolean_gate", True)]


@pytest.mark.parametrize(
    ("name", "is_broadcast"),
    sweep(MASKED_QUICK, (x for x in MASKED if x not in [*MASKED_QUICK, ("zeroed_gate", False)])),
)
def test_a_reset_stops_the_nans_that_it_stops_in_jax(name, is_broadcast):
    def function(s, arrays):
        floats = {key: x for key, x in arrays.items() if key != "done"}
        y, pullback = jax.vjp(lambda new: scanned(name, s, arrays | new)[-1], floats)
        return y, pullback(jnp.ones_like(y))

    arrays = _spoilt(is_broadcast)
    assert "associative_scan" not in names(partial(function, scan), arrays)
    got, expected = (quickly(partial(function, s), arrays) for s in (scan, TREE))
    np.testing.assert_array_equal(np.isfinite(got[0]), np.isfinite(expected[0]))
    _assert_same_where_finite(got, expected)


def _masked_log_decay(s, keep, log, x):
    def combine(p, q):
        return p[0] & q[0], p[1] + q[1], jnp.exp(q[1]) * p[2] * (1.0 * q[0]) + q[2]

    return s(combine, (keep, log, x))[-1]


def test_a_false_boolean_masks_nan_in_a_compiled_combine():
    arrays = _spoilt(is_broadcast=False)
    arguments = ~arrays["done"], arrays["log"], arrays["x"]
    assert names(partial(_masked_log_decay, scan), *arguments) == {"associative_scan"}
    got, expected = (quickly(partial(_masked_log_decay, s), *arguments) for s in (scan, TREE))
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(expected))
    _assert_same_where_finite(got, expected)


@pytest.mark.parametrize("combine", [log_decay, update_gate])
def test_gates_that_would_round_have_the_accuracy_of_the_tree(combine):
    # The columns decay slowly, grow slowly, and swing so that the gates of each pair cancel.
    logs = np.tile([[-1e-6, -1e-4, 1e-4, 0.4], [-1e-6, -1e-4, 1e-4, -0.4]], (512, 1))
    leaf = (logs if combine is log_decay else -np.expm1(logs)).astype("float32")
    gates = np.exp(leaf.astype(float)) if combine is log_decay else 1 - leaf.astype(float)
    products = np.cumprod(gates, 0)
    exact = products * np.cumsum(1 / products, 0)

    def function(leaf):
        return scan(combine, (leaf, jnp.ones_like(leaf)))[1]

    assert names(function, leaf) == {"associative_scan"}
    # A recurrence in the rounded gates has errors of 3e-6 to 2e-5.
    errors = np.linalg.norm(quickly(function, leaf) - exact, axis=0) / np.linalg.norm(exact, axis=0)
    assert errors[:3].max() < 3e-7
    assert errors[3] < (3e-7 if combine is log_decay else 1e-6)


def test_extreme_log_decays():
    logs = np.float32([np.nan, -np.inf, 0, -200, 3, 1e-30, -1e-30, 0.25, -0.25])
    check(lambda s, x: s(log_decay, x)[1], (logs, np.ones_like(logs)))


def test_half_precision_rounds_once():
    def function(done, a, b):
        return scan(resettable_s5, (done.astype(a.dtype), a, b))[1:]

    halves = [x.astype(jnp.bfloat16) for x in (LONG.gate, LONG.x)]
    assert is_built_in(function, LONG.done, *halves)
    wide = quickly(function, LONG.done, *(x.astype("float32") for x in halves))
    expected = tuple(y.astype(jnp.bfloat16) for y in wide)
    assert_same(quickly(function, LONG.done, *halves), expected, 0)


@pytest.mark.parametrize(("width", "expected"), [(64, True), (32, False)])
def test_a_gpu_computes_only_small_operands_before_the_call(monkeypatch, width, expected):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")

    def built_in(combine, *elements):
        return is_built_in(lambda x: scan(combine, x)[-1], elements, target="sm_90")

    draw = Draw(6, width)
    assert built_in(recurrences.boolean_gate, draw.done, draw.x) == expected
    assert built_in(recurrences.affine, draw.gate, draw.z)
    assert not built_in(recurrences.restarting, draw.done, draw.gate, draw.x)
