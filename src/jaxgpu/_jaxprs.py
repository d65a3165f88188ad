"""This module walks over jaxprs, for every part of the package that reads or reruns one.

`interpret` owns the environment and the loop over the equations, and leaves the meaning of an
equation to a callback. A callback enters a call by passing its `callee` to `interpret` again.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, TypeVar

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import (
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    Literal,
    Var,
    jaxpr_as_fun,
    jaxprs_in_params,
)
from jax.interpreters import ad, partial_eval

from jaxgpu import _compat

_T = TypeVar("_T")

CALLS = frozenset({"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call"})
"""Once no derivative can follow, each of these primitives just runs its `callee`."""


def interpret(
    jaxpr: Jaxpr,
    constants: Sequence[_T],
    arguments: Sequence[_T],
    apply: Callable[[JaxprEqn, list[_T]], Sequence[_T]],
    literal: Callable[[Literal], _T],
) -> list[_T]:
    """Runs a jaxpr on values of any kind, and returns the values of its results.

    `apply` maps an equation and the values of its operands to the values of its results. `literal`
    gives the value of a literal, each time that one is read.
    """
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atoms: Sequence[Var | Literal]) -> list[_T]:
        return [values[atom] if isinstance(atom, Var) else literal(atom) for atom in atoms]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def scalar_literal(value: Any, dtype: np.dtype[Any]) -> Literal:
    return Literal(np.asarray(value).astype(dtype), ShapedArray((), dtype))


def literal_value(literal: Literal) -> np.ndarray[Any, Any]:
    """Returns the value of a literal as a new NumPy array of the literal's type."""
    aval: Any = literal.aval
    return np.array(literal.val, aval.dtype)


def opened(jaxpr: Jaxpr | ClosedJaxpr) -> tuple[Jaxpr, Sequence[Any]]:
    """Returns the jaxpr inside a closed one, and its constants. An open jaxpr has no constants."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())


def callee(call: JaxprEqn) -> tuple[Jaxpr, Sequence[Any]]:
    """Returns the jaxpr and the constants of a call such as `jit`, `checkpoint` or `custom_jvp`."""
    return opened(_compat.called_jaxpr(call))


def every_equation(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yields the equations of a jaxpr, each followed by those of the jaxprs in its parameters."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from every_equation(inner)


def with_results(closed: ClosedJaxpr, used: Sequence[bool]) -> ClosedJaxpr:
    """Returns a jaxpr with the same operands and constants, and only the `used` results."""
    jaxpr = closed.jaxpr.replace(outvars=list(compress(closed.jaxpr.outvars, used)))
    return ClosedJaxpr(jaxpr, closed.consts)


def pruned(closed: ClosedJaxpr, used: Sequence[bool]) -> ClosedJaxpr:
    """Returns `with_results(closed, used)`, without the equations that those do not need."""
    return ClosedJaxpr(partial_eval.dce_jaxpr(closed.jaxpr, list(used), True)[0], closed.consts)


def results_of_rules(
    jvp: Callable[..., Sequence[jax.Array]], operands: Sequence[Any], tangents: Sequence[Any]
) -> ClosedJaxpr:
    """Traces the results of a derivative, which maps operands and tangents to those results.

    A second derivative is taken of these, since a `custom_vjp` has no derivative in forward mode,
    but its rule has. All the arguments are types.
    """
    zeros = functools.partial(jax.tree.map, ad.zeros_like_aval, tangents)
    closed = jax.make_jaxpr(lambda *arrays: jvp(arrays, zeros()))(*operands)
    return pruned(closed, [True] * len(closed.out_avals))


def pulled_back(
    cotangents: Sequence[Any],
    operands: Sequence[Any],
    run: Callable[[Callable[[ClosedJaxpr], ClosedJaxpr], list[Any]], Sequence[jax.Array]],
) -> list[jax.Array | None]:
    """Returns the results of the transpose rule of a primitive whose parameters are jaxprs.

    `run` gets a function that transposes such a jaxpr, and the arrays that the transpose takes.
    """
    present = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]
    if not any(present):
        return [None] * len(operands)
    linear = list(map(ad.is_undefined_primal, operands))
    known = (x for x in operands if not ad.is_undefined_primal(x))
    arrays = [*known, *compress(cotangents, present)]
    avals = list(map(jax.typeof, arrays))
    found = iter(run(lambda jaxpr: _transposed_jaxpr(jaxpr, linear, present, avals), arrays))
    return [next(found) if is_linear else None for is_linear in linear]


def _transposed_jaxpr(
    closed: ClosedJaxpr, linear: Sequence[bool], present: Sequence[bool], avals: Sequence[Any]
) -> ClosedJaxpr:
    """Transposes a jaxpr in its `linear` operands.

    The new jaxpr takes the other operands, and then the cotangents of the `present` results. Those
    arrays have the types `avals`.
    """
    function, count = jaxpr_as_fun(with_results(closed, present)), linear.count(False)

    def transposed(*arrays: jax.Array) -> Any:
        def of_linear(*unknown: jax.Array) -> Any:
            sides = iter(arrays), iter(unknown)
            return function(*(next(sides[is_linear]) for is_linear in linear))

        return jax.linear_transpose(of_linear, *compress(closed.in_avals, linear))(
            [*arrays[count:]]
        )

    result: ClosedJaxpr = jax.make_jaxpr(transposed)(*avals)
    return result


def snapshot(value: Any) -> Any:
    """Copies a NumPy array, such as a jaxpr's constant, and returns any other value as it is.

    JAX may read the array long after the call, when its owner has already changed it.
    """
    return np.array(value) if isinstance(value, np.ndarray) else value
