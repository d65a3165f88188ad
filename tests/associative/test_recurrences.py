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


QUICK = ["resettable_s5", "resetting_log_decay"]
SWEPT = sweep(QUICK, (name for name in RECURRENCES if name not in QUICK))


@pytest.mark.parametrize("name", SWEPT)
def test_gradients_are_built_in(name):
    assert is_built_in(with_gradient(partial(scanned, name, scan)), vars(SMALL))
    check(partial(scanned, name), vars(SMALL), gradient=True, oracle=TREE)


@pytest.mark.parametrize("name", SWEPT)
def test_accelerate_takes_what_it_can_prove(name):
    # A zeroed gate hides an earlier NaN gate from some groupings and not from others.
    gradient = jax.grad(lambda x: loss(scanned(name, accelerated, x)[-1]), allow_int=True)
    assert is_built_in(gradient, vars(LONG)) == (name != "zeroed_gate")


def _with_flags(s, flags, a, b):
    return s(resettable_s5, (flags, a, b))[-1]


def test_accelerate_does_not_take_unknown_numbers_for_flags():
    arguments = LONG.gate[:, :1], LONG.gate, LONG.x
    assert is_built_in(partial(_with_flags, scan), *arguments)
    assert not is_built_in(partial(_with_flags, accelerated), *arguments)
    for made in (lambda x: 0.5 * x, lambda x: 2 - x, lambda x: jnp.pad(x[1:], (1, 0), "mean")):

        def function(done, made=made):
            return _with_flags(accelerated, made(done.astype("float32")[:, 0]), *LONG.x.T[:2])

        assert not is_built_in(function, LONG.done)


def test_only_a_derivative_in_a_flag_is_that_of_the_tree():
    def in_flags(s, done, a, b):
        gradient = jax.grad(lambda flags, b: loss(jax.jit(partial(_with_flags, s))(flags, a, b)))
        return jax.vmap(gradient, (None, 1))(done.astype("float32"), jnp.stack([b, -b], 1))

    check(in_flags, SMALL.done, SMALL.gate, SMALL.x, oracle=TREE)
    in_others = jax.grad(lambda *x: loss(_with_flags(scan, *x)), (1, 2))
    assert is_built_in(in_others, SMALL.done.astype("float32"), SMALL.gate, SMALL.x)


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
    "complex_log": (log_decay, (SMALL.pole, SMALL.z)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_compiled(name):
    combine, elements = NEAR_MISSES[name]
    assert names(lambda x: scan(combine, x)[-1], elements) == {"associative_scan"}


@pytest.mark.parametrize("name", ["continuing", "restarting", "resettable_s5", "boolean_gate"])
def test_a_select_masks_nan_and_a_product_does_not(name):
    arrays = vars(SMALL) | {"done": np.arange(5)[:, None] == 2, "x": X.copy(), "z": SMALL.z.copy()}
    arrays["x"][[0, -1], [0, 1]] = arrays["z"][0, 0] = np.nan
    got = quickly(partial(scanned, name, scan), arrays)[-1]
    with jax.disable_jit():  # Under `jit`, XLA may turn a product with a boolean into a select.
        expected = scanned(name, TREE, arrays)[-1]
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))


@pytest.mark.parametrize("combine", [log_decay, update_gate])
def test_gates_near_one_keep_their_digits(combine):
    steps, decays = 2**17, np.float32([1e-8, 1e-6, 1e-4, 1e-2, -1e-5])
    leaf = -decays if combine is log_decay else decays
    logs = leaf.astype(float) if combine is log_decay else np.log1p(-leaf.astype(float))

    def function(leaf):
        return scan(combine, (jnp.tile(leaf, (steps, 1)), jnp.ones((steps, 5))))[1]

    got, tangents = quickly(lambda x: jax.jvp(function, [x], [jnp.ones(5)]), leaf)
    counts = np.arange(steps)[:, None]
    powers = np.exp(counts * logs)
    slopes = np.cumsum(counts * powers, 0) * (1 if combine is log_decay else -np.exp(-logs))
    # Gates that are simply rounded have errors of up to 1e-3.
    for y, exact in ((got, np.cumsum(powers, 0)), (tangents, slopes)):
        assert (np.linalg.norm(y - exact, axis=0) < 3e-7 * np.linalg.norm(exact, axis=0)).all()


def test_extreme_log_decays():
    logs = np.float32([np.nan, -np.inf, 0, -200, 3, 1e-30, -1e-30, 0.25, -0.25])
    check(lambda s, x: s(log_decay, x)[1], (logs, np.ones_like(logs)))


def test_half_precision_rounds_once():
    elements = [x.astype(jnp.bfloat16) for x in (LONG.done, LONG.gate, LONG.x)]

    def both(elements):
        logs = [elements[1] - 1, elements[2]]
        return scan(resettable_s5, tuple(elements))[1:], scan(log_decay, tuple(logs))

    wide = quickly(both, [x.astype("float32") for x in elements])
    assert_same(quickly(both, elements), jax.tree.map(lambda y: y.astype(jnp.bfloat16), wide), 0)


@pytest.mark.parametrize(("width", "expected"), [(64, True), (32, False)])
def test_a_gpu_computes_only_small_operands_before_the_call(monkeypatch, width, expected):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")

    def built_in(combine, *elements):
        return is_built_in(lambda x: scan(combine, x)[-1], elements, target="sm_90")

    draw = Draw(6, width)
    assert not built_in(log_decay, draw.log[:, :1], draw.x)
    assert built_in(recurrences.boolean_gate, draw.done, draw.x) == expected
    assert built_in(recurrences.affine, draw.gate, draw.z)
    assert not built_in(resettable_s5, draw.done.astype("float32"), draw.gate, draw.x)
