"""This module scans in JAX's operations with a combine that was traced at one step.

An eager call runs the whole scan as one jitted function. Those functions are cached by the
structure of the trace, and take all its numbers as operands, so neither a new `fn` that does the
same nor a new value of a number compiles anything.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._associative.analysis import trace
from jaxgpu._associative.fallback import JaxScan
from jaxgpu._associative.reference import cpu_scan, tree_scan
from jaxgpu._associative.replay.interpreter import Interpreter
from jaxgpu._jaxprs import every_equation, interpret, opened

# Each executable holds many memory mappings, of which Linux lets a process have about 65,000.
_CACHED_SCANS = 64
_HAVE_PYTHON_RULES = ("custom_jvp_call", "custom_vjp_call", "call_hi_primitive")

_Arrays = Sequence[jax.Array]


@dataclass(frozen=True, eq=False)
class StepTrace:
    """A StepTrace is a combine as a jaxpr. `scan` needs one that was traced at a single step."""

    jaxpr: Jaxpr
    interpreter: Interpreter
    is_eager: bool
    """This is true if `associative_scan` was called eagerly. JAX may still trace its derivative."""
    derivative_order: int
    """This many derivatives were under way when `associative_scan` was called."""

    @classmethod
    def of(cls, closed: ClosedJaxpr, full_precision: bool = False) -> "StepTrace":
        jaxpr, interpreter = _compat.without_constants(closed), Interpreter(full_precision)
        return cls(jaxpr, interpreter, _compat.is_eager(), _compat.derivative_order())

    @property
    def has_own_rules(self) -> bool:
        """This holds if the combine has a `custom_jvp` or a `custom_vjp` that is not JAX's."""
        return any(
            each.primitive.name == "call_hi_primitive" or not _compat.is_from_jax(each)
            for each in every_equation(self.jaxpr)
            if each.primitive.name in _HAVE_PYTHON_RULES
        )

    def scan(self, scan: JaxScan, constants: Sequence[Any], leaves: _Arrays) -> list[jax.Array]:
        """Runs `scan` with this combine, given the constants of its trace."""
        if self.is_eager:
            canonical = replace(self.interpreter, canonical_order=self.derivative_order)
            avals = [jax.typeof(x) for x in leaves]
            closed = trace(
                lambda a, b: canonical(self.jaxpr, constants, *a, *b), avals, scan.axis, 1
            )
            names = (equation.primitive.name for equation in every_equation(closed.jaxpr))
            if not any(name in _HAVE_PYTHON_RULES for name in names):
                jaxpr = _compat.without_constants(closed)
                return _jitted(scan, _KeyedJaxpr(_structure(jaxpr), jaxpr))(closed.consts, leaves)
            # A rule could not be written out, so the scan runs operation by operation, as in JAX.
            if scan.algorithm is cpu_scan:  # Its loops would be compiled again at each call.
                scan = replace(scan, algorithm=tree_scan)
        return _scan_by_step(scan, partial(self.interpreter, self.jaxpr), constants, leaves)


def _scan_by_step(
    scan: JaxScan, step: Callable[..., list[Any]], constants: Sequence[Any], leaves: _Arrays
) -> list[jax.Array]:
    """Scans with `vmap` of a function of one step, which expects a scan axis of size 1.

    The leaves get that axis once, ahead of the tree, which also moves any mapped axes to the front.
    JAX 0.10's XLA can crash where such a move comes just before a matrix product.
    """
    axis, mapped = scan.axis, jax.vmap(partial(step, constants), scan.axis, scan.axis)

    def combine(earlier: _Arrays, later: _Arrays) -> list[jax.Array]:
        # JAX 0.11's XLA can crash on a product of no matrices.
        return mapped(*earlier, *later) if later[0].shape[axis] else list(later)

    results = scan(combine, [lax.expand_dims(x, [axis + 1]) for x in leaves])
    return [lax.squeeze(y, [axis + 1]) for y in results]


@dataclass(frozen=True)
class _KeyedJaxpr:
    """A _KeyedJaxpr equals any other that has the same structure, so it can be a cache's key."""

    structure: Hashable
    jaxpr: Jaxpr = field(compare=False)


@functools.lru_cache(maxsize=_CACHED_SCANS)
def _jitted(scan: JaxScan, step: _KeyedJaxpr) -> Callable[..., list[jax.Array]]:
    def associative_scan(constants: Sequence[Any], leaves: _Arrays) -> list[jax.Array]:
        return _scan_by_step(scan, partial(Interpreter(), step.jaxpr), constants, leaves)

    return jax.jit(associative_scan)


def _structure(value: Any) -> Any:
    """Returns a key that two jaxprs, or two parameters, share only if they compute the same."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _jaxpr_structure(*opened(value))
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


def _jaxpr_structure(jaxpr: Jaxpr, constants: Sequence[Any]) -> Hashable:
    """Describes a jaxpr with each variable replaced by its number in the order of definition."""
    numbers = itertools.count()
    description: list[Hashable] = [_structure(list(constants))]

    def define(variables: Sequence[Var]) -> list[Hashable]:
        description.append(tuple(variable.aval for variable in variables))
        return [next(numbers) for _ in variables]

    def describe(equation: JaxprEqn, operands: list[Hashable]) -> list[Hashable]:
        # The computation of a `reduce` is a new Python object in each trace, and is a jaxpr too.
        params = _structure(list((equation.params | {"computation": None}).items()))
        description.append((equation.primitive, params, repr(equation.ctx), *operands))
        return define(equation.outvars)

    inputs = define(jaxpr.constvars), define(jaxpr.invars)
    results = interpret(jaxpr, *inputs, describe, lambda atom: _structure(atom.val))
    return tuple(description), tuple(results)
