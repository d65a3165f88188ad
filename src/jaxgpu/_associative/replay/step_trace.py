"""Scans in JAX's operations with a combine that was traced at one step.

An eager call runs one program for the whole scan. Programs are kept by the structure of the trace,
and take all its numbers as operands, so neither a new function nor a new number compiles anything.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._associative.fallback import JaxScan, cpu_scan, lax_scan
from jaxgpu._associative.replay.interpreter import Evaluator
from jaxgpu._scalar.lowering.driver import trace
from jaxgpu._scalar.lowering.equations import every_equation

# Each holds many memory mappings, of which Linux lets a process have about 65,000.
_KEPT_PROGRAMS = 64
_RULED = ("custom_jvp_call", "custom_vjp_call", "call_hi_primitive")

_Arrays = Sequence[jax.Array]


@dataclass(frozen=True, eq=False)
class Stepwise:
    """A combine as a jaxpr from one step of the earlier and later leaves to one of the result."""

    jaxpr: Any
    evaluator: Evaluator
    is_eager: bool
    """Whether the call was. JAX may trace its derivative all the same."""
    order: int
    """How many derivatives were under way at the call."""

    @classmethod
    def of(cls, closed: Any, exact_products: bool = False) -> "Stepwise":
        jaxpr, evaluator = _compat.without_constants(closed), Evaluator(exact_products)
        return cls(jaxpr, evaluator, _compat.is_eager(), _compat.derivative_order())

    def scan(self, scan: JaxScan, constants: Sequence[Any], leaves: _Arrays) -> list[jax.Array]:
        if self.is_eager:
            hoisting = replace(self.evaluator, order=self.order)
            avals = [jax.typeof(x) for x in leaves]
            closed = trace(
                lambda a, b: hoisting(self.jaxpr, constants, *a, *b), avals, scan.axis, 1
            )
            # A rule that could not be written out runs operation by operation, as it does in JAX.
            if not any(each.primitive.name in _RULED for each in every_equation(closed.jaxpr)):
                jaxpr = _compat.without_constants(closed)
                return _program(scan, _Trace(_structure(jaxpr), jaxpr))(closed.consts, leaves)
            if scan.algorithm is cpu_scan:  # whose loops would be compiled at each call
                scan = replace(scan, algorithm=lax_scan)
        return _scanned(scan, partial(self.evaluator, self.jaxpr), constants, leaves)


def _scanned(
    scan: JaxScan, step: Callable[..., Any], constants: Sequence[Any], leaves: _Arrays
) -> list[jax.Array]:
    """Each step gets its axis of size 1 once, ahead of the tree.

    That also moves any mapped axes to the front. JAX 0.10's XLA can crash where such a move comes
    just before a matrix product, and 0.11's on a product of no matrices.
    """
    axis, mapped = scan.axis, jax.vmap(partial(step, constants), scan.axis, scan.axis)

    def combine(earlier: _Arrays, later: _Arrays) -> list[jax.Array]:
        return mapped(*earlier, *later) if later[0].shape[axis] else list(later)

    results = scan(combine, [lax.expand_dims(x, [axis + 1]) for x in leaves])
    return [lax.squeeze(y, [axis + 1]) for y in results]


@dataclass(frozen=True)
class _Trace:
    structure: Hashable
    jaxpr: Any = field(compare=False)


@functools.lru_cache(maxsize=_KEPT_PROGRAMS)
def _program(scan: JaxScan, step: _Trace) -> Callable[..., list[jax.Array]]:
    def associative_scan(constants: Sequence[Any], leaves: _Arrays) -> list[jax.Array]:
        return _scanned(scan, partial(Evaluator(), step.jaxpr), constants, leaves)

    return jax.jit(associative_scan)


def _structure(value: Any) -> Any:
    """A key that two jaxprs, or two parameters, share only if they compute the same."""
    if hasattr(value, "eqns"):
        return _jaxpr_structure(value)
    if isinstance(value, tuple | list):
        return type(value), *map(_structure, value)
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _structure(jax.random.key_data(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array | float | complex):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return type(value), value


def _jaxpr_structure(closed: Any) -> Hashable:
    jaxpr = getattr(closed, "jaxpr", closed)
    places: dict[Var, int] = {}

    def define(variables: Sequence[Any]) -> Hashable:
        for variable in variables:
            places[variable] = len(places)
        return tuple(variable.aval for variable in variables)

    def use(atoms: Sequence[Any]) -> Hashable:
        return tuple(places[x] if isinstance(x, Var) else _structure(x.val) for x in atoms)

    def describe(equation: JaxprEqn) -> Hashable:
        # The computation of a `reduce` is a new Python object in each trace, and is a jaxpr too.
        params = equation.params | {"computation": None}
        operation = equation.primitive, _structure(list(params.items())), repr(equation.ctx)
        return operation, use(equation.invars), define(equation.outvars)

    inputs = _structure(getattr(closed, "consts", [])), define([*jaxpr.constvars, *jaxpr.invars])
    return inputs, tuple(map(describe, jaxpr.eqns)), use(jaxpr.outvars)
