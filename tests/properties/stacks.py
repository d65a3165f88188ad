"""This module draws stacks of JAX's transformations, and applies one to a function and its oracle.

Each layer of a stack takes a FunctionPair and returns another. Its `mask` chooses the arguments
that it maps or differentiates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from tests.properties.arrays import OperandSpec, is_inexact


@dataclass(frozen=True)
class FunctionPair:
    """A FunctionPair holds our function and its oracle, which both return a list of arrays."""

    ours: Callable
    oracle: Callable
    makers: tuple[Callable, ...]
    """Each maker returns one argument, given a seed."""
    linear: tuple[tuple[int, ...], ...]
    """The functions are linear in each of these sets of arguments."""

    @classmethod
    def of(cls, case):
        ours, oracle = (partial(_result_leaves, f) for f in (case.ours, case.in_jax))
        return cls(ours, oracle, case.operands, case.linear)

    def arrays(self, seed):
        return [make(seed + 1000 * i) for i, make in enumerate(self.makers)]

    def wrapped(self, wrap, **changes):
        return replace(self, ours=wrap(self.ours), oracle=wrap(self.oracle), **changes)

    def results(self):
        """Returns an OperandSpec with the shape and type of each of our function's results."""
        return [_spec_of(y) for y in jax.eval_shape(self.ours, *self.arrays(0))]


def _result_leaves(function, *arrays):
    return jax.tree.leaves(function(*arrays))


def _spec_of(x):
    return OperandSpec(x.shape, x.dtype.name)


def _restricted_to(function, arrays, chosen):
    """Returns a function of only the `chosen` arguments, and the values of those arguments.

    The new function returns only the inexact results.
    """

    def restricted(*values):
        given = dict(zip(chosen, values, strict=True))
        results = function(*(given.get(i, x) for i, x in enumerate(arrays)))
        return [y for y in results if is_inexact(y.dtype)]

    return restricted, [arrays[i] for i in chosen]


def _picked(choices, mask):
    """Returns the choices whose bits in `mask` are clear, or the last choice if there are none."""
    return [each for i, each in enumerate(choices) if not mask >> i & 1] or choices[-1:]


def _differentiated(pair, mask):
    return _picked([i for i, x in enumerate(pair.arrays(0)) if is_inexact(x.dtype)], mask)


def _with_linear_arguments(pair, more, wrap):
    """Appends `more` arguments to the pair. `wrap(function, arrays, extras)` is linear in them."""
    count = len(pair.makers)
    return pair.wrapped(
        lambda function: lambda *all: list(wrap(function, all[:count], list(all[count:]))),
        makers=(*pair.makers, *more),
        linear=(tuple(range(count, count + len(more))),),
    )


def jit(pair, mask):
    return pair.wrapped(jax.jit)


def checkpoint(pair, mask):
    return pair.wrapped(jax.checkpoint)


def vmap(pair, mask, size, positions):
    """Maps some arguments, each along any axis, and puts the results' axis first or last."""
    mapped, axes, makers = _picked(range(len(pair.makers)), mask), [], []
    for i, (make, x) in enumerate(zip(pair.makers, pair.arrays(0), strict=True)):
        axis = (positions + i) % (2 * x.ndim + 2) - x.ndim - 1
        axes.append(axis if i in mapped else None)
        makers.append(partial(_stacked, make, size, axis) if i in mapped else make)
    wrap = partial(jax.vmap, in_axes=tuple(axes), out_axes=-(positions % 2))
    return pair.wrapped(wrap, makers=tuple(makers))


def _stacked(make, size, axis, seed):
    return np.stack([make(7 * seed + i) for i in range(size)], axis)


def jvp(pair, mask):
    chosen, arrays = _differentiated(pair, mask), pair.arrays(0)

    def pushed(function, arrays, tangents):
        return jax.jvp(*_restricted_to(function, arrays, chosen), tangents)[1]

    return _with_linear_arguments(pair, [_spec_of(arrays[i]) for i in chosen], pushed)


def _pulled(chosen, function, arrays, cotangents):
    restricted, values = _restricted_to(function, arrays, chosen)
    return jax.vjp(restricted, *values)[1](cotangents)


def _transposed(chosen, function, arrays, cotangents):
    restricted, values = _restricted_to(function, arrays, chosen)
    return jax.linear_transpose(restricted, *values)(cotangents)


def _cotangents(pair):
    return [y for y in pair.results() if is_inexact(y.dtype)]


def vjp(pair, mask):
    return _with_linear_arguments(
        pair, _cotangents(pair), partial(_pulled, _differentiated(pair, mask))
    )


def linear_transpose(pair, mask):
    """Transposes our function. The oracle takes `vjp`, because JAX cannot transpose every loop."""
    if not pair.linear:
        pair = jvp(pair, mask)
    chosen, more = pair.linear[mask % len(pair.linear)], _cotangents(pair)
    pulled = _with_linear_arguments(pair, more, partial(_pulled, chosen))
    return replace(
        pulled, ours=_with_linear_arguments(pair, more, partial(_transposed, chosen)).ours
    )


def grad(pair, mask):
    """Takes the gradient of a quadratic loss, so that even a linear function has a Hessian."""
    chosen = _differentiated(pair, mask)

    def loss(results):
        # An exclusive scan may start with an infinity.
        finite = [jnp.where(jnp.isinf(y), 0, y) for y in results]
        return sum((y.real * (y.real + y.imag) + y.imag**2 / 4).sum() for y in finite)

    def gradient(function, *arrays):
        restricted, values = _restricted_to(function, arrays, chosen)
        return jax.grad(lambda values: loss(restricted(*values)))(values)

    return pair.wrapped(lambda function: partial(gradient, function), linear=())


DERIVATIVES = {each.__name__: each for each in (jvp, vjp, grad, linear_transpose)}
LAYERS = DERIVATIVES | {each.__name__: each for each in (jit, checkpoint, vmap)}


@st.composite
def stacks(draw, depth):
    """Draws layers' names with their arguments, innermost first. At most two are derivatives."""
    derivatives = st.sampled_from(list(DERIVATIVES))
    others = st.sampled_from(["vmap", "vmap", "vmap", "jit", "checkpoint"])
    order = draw(st.sampled_from([1, 0, 1, 2, 2]))
    count = draw(st.sampled_from(range(order == 0, depth - order + 1)))
    names = [draw(derivatives) for _ in range(order)] + [draw(others) for _ in range(count)]
    layers = []
    for name in draw(st.permutations(names)):
        layers.append((name, draw(st.sampled_from([0] * 16 + list(range(32))))))
        if name == "vmap":
            layers[-1] += draw(st.sampled_from([2, 3, 1])), draw(st.sampled_from(range(12)))
    return layers


def transformed(case, stack):
    pair = FunctionPair.of(case)
    for name, *arguments in stack:
        pair = LAYERS[name](pair, *arguments)
    return pair
