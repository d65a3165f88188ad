"""Flattens a traced combine into one list of equations, and sets aside what no element changes."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from jaxgpu import _compat
from jaxgpu._scalar.ir import Unsupported

_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")
_OWN_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call", "stop_gradient", "call_hi_primitive")
_KNOWN_SIZE = 256  # the most numbers of a constant that may be written into a kernel
_INDEXING = ("gather", "scatter", "dynamic_slice", "dynamic_update_slice")


@dataclass(eq=False)
class Variable:
    aval: ShapedArray
    maker: "Equation | None" = None
    varies: bool = False
    """Whether it depends on the elements."""
    captured: bool = False
    """Whether it is an array that the kernel takes as an operand: a closed-over one, or a function
    of those that is computed ahead of the scan."""
    closed_over: int | None = None
    """Its place among the jaxpr's constants."""
    known: Any = None
    """Its value, if it is small and will not change from call to call."""
    counts: bool = False
    """Whether it is an `arange`."""


@dataclass(eq=False)
class Equation:
    name: str
    inputs: Sequence[Variable]
    params: dict[str, Any]
    run: Callable[..., Sequence[Any]]
    outputs: list[Variable] = field(default_factory=list)


class Flattened:
    """A closed jaxpr with its calls inlined, and its conditionals turned into selects.

    `steps` is the length of the scan axis in the trace. It divides no other axis's.

    A *parameter* is a number or small array that may well differ in the next call. With
    `takes_parameters` it is captured, and otherwise it is known, as all other small constants are.
    """

    def __init__(
        self, closed: Any, steps: int, supported: Container[str], takes_parameters: bool
    ) -> None:
        self._steps, self._supported, self._takes_parameters = steps, supported, takes_parameters
        self._equations: list[Equation] = []
        self._has_indices = any(
            equation.primitive.name.startswith(_INDEXING)
            for equation in every_equation(closed.jaxpr)
        )
        self._is_within_jax = False
        self.has_own_derivatives = self.has_parameters = False
        self.inputs = [Variable(aval, varies=True) for aval in closed.in_avals]
        constants = [self._constant(value, index) for index, value in enumerate(closed.consts)]
        self.outputs = self._inline(closed.jaxpr, constants, self.inputs)

    def needed(self) -> list[Equation]:
        """The equations that a kernel has to compute."""
        live, kept = set(self.outputs), []
        for equation in reversed(self._equations):
            if any(each in live and not each.captured for each in equation.outputs):
                kept.append(equation)
                live.update(equation.inputs)
        return kept[::-1]

    def _inline(
        self, jaxpr: Any, constants: Sequence[Variable], arguments: Sequence[Variable]
    ) -> list[Variable]:
        scope = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any, user: JaxprEqn | None = None) -> Variable:
            if isinstance(atom, Var):
                return scope[atom]
            value = np.array(atom.val, atom.aval.dtype)
            return self._number(value, atom.aval, user is None or builds_array(user, value))

        def builds_array(user: JaxprEqn, value: Any) -> bool:
            """Whether a number is used as in `jnp.zeros` or `jnp.eye`."""
            varies = any(isinstance(atom, Var) and scope[atom].varies for atom in user.invars)
            is_integer = value.dtype.kind in "biu"
            return user.primitive.name == "broadcast_in_dim" or (is_integer and not varies)

        for equation in jaxpr.eqns:
            outputs = self._expand(equation, [read(atom, equation) for atom in equation.invars])
            scope.update(zip(equation.outvars, map(_unless_empty, outputs), strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _number(self, value: Any, aval: ShapedArray, builds_array: bool) -> Variable:
        """Indices and infinities give a combine its form, as do the zeros and ones that it builds
        arrays from. Any other small constant is a parameter."""
        plain = (math.inf, -math.inf, 0, 1) if builds_array else (math.inf, -math.inf)
        is_form = (
            self._is_within_jax
            or (value.dtype.kind in "biu" and self._has_indices)
            or (value.ndim == 0 and value.item() in plain)
        )
        self.has_parameters |= not is_form
        if is_form or not self._takes_parameters:
            return Variable(aval, known=value)
        return _captured(aval, value)

    def _constant(self, value: Any, index: int | None) -> Variable:
        aval = jax.typeof(value)
        if not isinstance(aval, ShapedArray):
            raise Unsupported(f"the combine closes over a {aval}, which is not an array")
        if isinstance(value, jax.core.Tracer):
            fixed = False
        elif isinstance(value, jax.Array):  # floats are likely to be trained, and integers indices
            fixed = aval.ndim > 0 and jax.numpy.issubdtype(aval.dtype, np.integer)
        else:
            fixed = True
        if fixed and math.prod(aval.shape) <= _KNOWN_SIZE:
            return self._number(np.array(value), aval, builds_array=True)
        if index is None:
            return _captured(aval, snapshot(value))
        return Variable(aval, captured=True, closed_over=index)

    def _call(self, callee: Any, arguments: Sequence[Variable]) -> list[Variable]:
        constants = [self._constant(value, None) for value in getattr(callee, "consts", ())]
        return self._inline(getattr(callee, "jaxpr", callee), constants, arguments)

    def _expand(self, equation: JaxprEqn, inputs: list[Variable]) -> list[Variable]:
        name, params = equation.primitive.name, equation.params
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        # `cumlogsumexp` has the derivative that JAX's `logaddexp` is meant to have.
        is_log_add = _compat.jax_function(equation) == "logaddexp"
        self.has_own_derivatives |= name in _OWN_DERIVATIVES and not is_log_add
        if name in _CALLS:
            outside, self._is_within_jax = self._is_within_jax, _compat.is_from_jax(equation)
            outputs = self._call(params.get("jaxpr", params.get("call_jaxpr")), inputs)
            self._is_within_jax = outside
            return outputs
        if name == "call_hi_primitive":
            return self._call(_compat.expanded(equation), inputs)
        if name == "cond":
            return self._branches(params, inputs[0], inputs[1:])
        if _compat.has_side_effects(equation):
            raise Unsupported(f"the combine calls `{name}`, which has side effects")
        if not all(isinstance(aval, ShapedArray) for aval in avals):
            raise Unsupported(f"the combine calls `{name}`, which gives no array")
        if name == "iota":
            return self._count(avals[0], params["dimension"])
        return self._append(name, inputs, params, partial(_compat.rebind, equation), avals)

    def _branches(self, params: Any, index: Variable, inputs: list[Variable]) -> list[Variable]:
        if platforms := params.get("branches_platforms"):
            ours = next((i for i, names in enumerate(platforms) if names and "cuda" in names), -1)
            return self._call(params["branches"][ours], inputs)
        branches = [self._call(branch, inputs) for branch in params["branches"]]
        return [
            self._append("select_n", [index, *cases], {}, _listed(lax.select_n), [cases[0].aval])[0]
            for cases in zip(*branches, strict=True)
        ]

    def _count(self, aval: ShapedArray, axis: int) -> list[Variable]:
        """An iota is a constant along one axis, so that the axis can be a lane."""
        values = np.arange(aval.shape[axis]).astype(aval.dtype)
        counter = Variable(ShapedArray(values.shape, aval.dtype), known=values, counts=True)
        params = {"shape": aval.shape, "broadcast_dimensions": (axis,)}
        run = _listed(partial(lax.broadcast_in_dim, **params))
        return self._append("broadcast_in_dim", [counter], params, run, [aval])

    def _append(
        self, name: str, inputs: list[Variable], params: Any, run: Any, avals: list[ShapedArray]
    ) -> list[Variable]:
        varies = any(each.varies for each in inputs)
        by_step = any(size % self._steps == 0 for aval in avals for size in aval.shape)
        beyond_kernel = name not in self._supported or any(each.captured for each in inputs)
        captured = beyond_kernel and not varies and not by_step
        equation = Equation(name, inputs, params, run)
        equation.outputs = [Variable(aval, equation, varies, captured) for aval in avals]
        self._equations.append(equation)
        return equation.outputs


def _unless_empty(variable: Variable) -> Variable:
    """An empty array depends on nothing. `jnp.roll` and `jnp.pad` cut them from any axis."""
    aval = variable.aval
    if 0 in aval.shape and isinstance(aval.dtype, np.dtype):
        return Variable(aval, known=np.zeros(aval.shape, aval.dtype))
    return variable


def _listed(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *arguments: [function(*arguments)]


def _captured(aval: ShapedArray, value: Any) -> Variable:
    return Variable(aval, Equation("constant", (), {}, lambda: [value]), captured=True)


def snapshot(value: Any) -> Any:
    """A copy of a NumPy array, which its owner may change before JAX has read it."""
    return np.array(value) if isinstance(value, np.ndarray) else value


def every_equation(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Those of a jaxpr and of all the jaxprs within it."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from every_equation(inner)


def compute(variables: Sequence[Variable], constants: Sequence[Any]) -> list[Any]:
    """The values of some that do not vary, given the jaxpr's constants."""
    results: dict[Equation, Sequence[Any]] = {}

    def value(variable: Variable) -> Any:
        if variable.closed_over is not None:
            return constants[variable.closed_over]
        if (maker := variable.maker) is None:
            return variable.known
        if maker not in results:
            results[maker] = maker.run(*map(value, maker.inputs))
        return results[maker][maker.outputs.index(variable) if maker.outputs else 0]

    return [jax.numpy.asarray(value(variable)) for variable in variables]
