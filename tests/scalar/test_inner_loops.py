"""These tests check that the scalar compiler unrolls a short `scan`, and keeps a long one whole."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxgpu._scalar.lowering import driver
from jaxgpu._scalar.lowering.equations import FlatJaxpr, compute
from tests.checks import assert_close, random
from tests.scalar.checks import interpreted, lowered, run_once


def flattened(function, *arrays, captures_coefficients=False):
    return FlatJaxpr(jax.make_jaxpr(function)(*arrays), None, driver.RULES, captures_coefficients)


def newton(x, y, steps=4):
    return lax.fori_loop(0, steps, lambda i, z: (z + (x * x + i) / z) / 2, y * y + 1)


def over_rows(x, y, reverse=False):
    def step(carry, row):
        return (carry[1], carry[0] * row[0] + row[1]), carry[0] - y[0]

    carry, rows = lax.scan(step, (y[1], y[2]), (x, jnp.arange(3.0)), reverse=reverse)
    return rows + carry[1]


def nested(x, y):
    return lax.fori_loop(0, 3, lambda i, z: z.at[i].set(newton(x[i], z[2 - i], 2)), y)


LOOPS = {
    "32 steps": (partial(newton, steps=32), (True, True)),
    "rows": (over_rows, (False, True)),
    "reversed": (partial(over_rows, reverse=True), (False, True)),
    "gradient": (jax.grad(lambda x, y: (over_rows(x, y) * newton(x, y)).sum()), (False, True)),
    "nested": (nested, (False, True)),
}


@pytest.mark.parametrize(("function", "independent"), LOOPS.values(), ids=LOOPS)
def test_a_short_loop_is_lowered_like_straight_code(function, independent, on_cpu):
    def fn(earlier, later):
        return [jax.vmap(function)(*earlier, *later)]

    earlier, later = ([random((3, 3, 3), "float32", seed)] for seed in (0, 1))
    jaxpr, constants = lowered(fn, earlier)
    assert tuple(label is not None for label in jaxpr.inputs[0].labels[1:]) == independent
    assert_close(
        *interpreted(jaxpr, constants, earlier, later), *run_once(fn, earlier, later), 1e-5
    )


def shared_matrix(x, y):
    solve = jax.vmap(partial(lax.linalg.triangular_solve, left_side=True), (None, 0))
    return jax.jvp(solve, (x, jnp.stack([x, y])), (y, jnp.stack([y, x])))[1]


@pytest.mark.parametrize("function", [partial(over_rows, reverse=True), shared_matrix])
def test_the_equations_run_in_jax_under_vmap(function, on_cpu):
    x, y = (random((2, 3, 3), "float32", seed) for seed in (0, 1))
    flat = flattened(function, x[0], y[0])

    def run(*arrays):
        values = dict(zip(flat.arguments, arrays, strict=True))
        for equation in flat.needed():
            operands = [values[v] if v.varies else compute([v], [])[0] for v in equation.inputs]
            values.update(zip(equation.outputs, equation.run(*operands), strict=True))
        return values[flat.results[0]]

    assert_close(run_once(jax.vmap(run), x, y), run_once(jax.vmap(function), x, y), 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        partial(newton, steps=33),
        lambda x, y: lax.fori_loop(0, 32, lambda _, z: newton(x, z, 32), y),
    ],
    ids=["steps", "equations"],
)
def test_a_long_loop_stays_one_equation(function):
    names = [equation.name for equation in flattened(function, 1.0, 2.0).needed()]
    assert names.count("scan") == 1
    assert "div" not in names


def test_the_steps_share_what_the_body_captures():
    rate = jnp.ones(3)

    def substeps(x):
        return lax.fori_loop(0, 8, lambda _, z: z * z * jnp.exp(rate) + 0.3, x)

    equations = flattened(substeps, np.ones(3), captures_coefficients=True).needed()
    assert len({x for equation in equations for x in equation.inputs if x.captured}) == 2
