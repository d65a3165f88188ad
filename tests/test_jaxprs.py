"""These tests check the walker over jaxprs that the rest of the package shares."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu import _compat
from jaxgpu._jaxprs import callee, every_equation, interpret


def test_an_interpreter_reads_constants_and_literals_and_enters_calls():
    weights, seen = np.arange(3, dtype="float32"), []

    def function(x):
        return jax.jit(lambda y: jax.checkpoint(lax.sin)(y) * weights)(x + 2), 5.0

    def apply(equation, operands):
        if equation.primitive.name in ("jit", "remat2"):
            return interpret(*callee(equation), operands, apply, lambda atom: atom.val)
        seen.append(equation.primitive.name)
        return _compat.rebind(equation, *operands)

    x = jnp.ones(3)
    closed = jax.make_jaxpr(function)(x)
    y, five = interpret(closed.jaxpr, closed.consts, [x], apply, lambda atom: atom.val)
    np.testing.assert_allclose(y, np.sin(3) * weights, rtol=1e-6)
    assert (five, seen) == (5, ["add", "sin", "mul"])


def test_every_equation_reaches_the_bodies_of_loops_and_branches():
    def function(x):
        return lax.while_loop(lambda y: y < 9, lambda y: lax.cond(y > 0, lax.exp, lax.cos, y), x)

    jaxpr = jax.make_jaxpr(function)(1.0).jaxpr
    names = {equation.primitive.name for equation in every_equation(jaxpr)}
    assert names >= {"while", "lt", "cond", "exp", "cos"}
