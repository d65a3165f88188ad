"""This module flattens a jaxpr into one list of equations, and sorts its variables into kinds.

A variable *varies* if it depends on the arguments. Any other variable is of one of three kinds. A
*known* one has its value written into the code. A *captured* one is computed by JAX ahead of the
kernel, and passed in as one more input. The rest are computed in the kernel from known values.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxgpu import _compat
from jaxgpu._dtypes import accumulator
from jaxgpu._jaxprs import CALLS, callee, every_equation, interpret, literal_value, opened, snapshot
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering import merged_axes

_T = TypeVar("_T")

_CUSTOM_DERIVATIVES = (
    *("custom_jvp_call", "custom_vjp_call", "custom_linear_solve"),
    *("stop_gradient", "call_hi_primitive"),
)
_INDEXING = ("gather", "scatter", "dynamic_slice", "dynamic_update_slice")
_MAX_KNOWN_SIZE = 256  # A constant of more numbers than this is never written into the code.
# The rules for these primitives take only small arrays, so JAX computes them wherever it can.
_COSTLY = ("lu", "lu_pivots_to_permutation", "cholesky", "triangular_solve", "sort")
_MAX_UNROLLED_STEPS, _MAX_UNROLLED_EQUATIONS = 32, 2048  # A larger `scan` stays one equation.


@dataclass(eq=False)
class Variable:
    """A Variable is an array of the flattened jaxpr. Variables are compared by identity."""

    aval: ShapedArray
    producer: "Equation | None" = None
    varies: bool = False
    """This is true if the variable depends on the arguments."""
    captured: bool = False
    """This is true of a closed-over array, or a function of such arrays, that becomes an input."""
    constant_index: int | None = None
    """A captured constant of the outermost jaxpr has this index among that jaxpr's constants."""
    known: Any = None
    """A small constant that is written into the code has its value here."""
    is_iota: bool = False


@dataclass(eq=False)
class Equation:
    """An Equation applies the primitive `name` to Variables."""

    name: str
    inputs: Sequence[Variable]
    params: Mapping[str, Any]
    run: Callable[..., Sequence[Any]]
    """This function computes the outputs in JAX, from the values of the inputs."""
    outputs: list[Variable] = field(default_factory=list)

    @property
    def node_dtype(self) -> np.dtype[Any]:
        """Returns the type of the first output's nodes, which is float32 for half precision."""
        return accumulator(self.outputs[0].aval.dtype)


def distinct_size(shapes: Iterable[Sequence[int]]) -> int:
    """Returns a size for the pinned axis that divides no size in `shapes`.

    An axis whose size is a multiple of the result can then be taken to come from the pinned axis.
    """
    sizes = {size for shape in shapes for size in shape}
    return next(n for n in range(1021, 10**6, 2) if all(size % n for size in sizes))


class FlatJaxpr:
    """A FlatJaxpr is a jaxpr with calls inlined, short loops unrolled, and selects for `cond`.

    `pinned_size` is the `distinct_size` at which any pinned axis was traced, and `supported` holds
    the names of the primitives that have a rule.

    A *coefficient* is a number or a small array that may well differ in the next call. It is
    captured if `captures_coefficients` is set, and otherwise it is known like any small constant.
    """

    def __init__(
        self,
        closed: ClosedJaxpr,
        pinned_size: int | None,
        supported: Container[str],
        captures_coefficients: bool,
    ) -> None:
        self._pinned_size, self._supported = pinned_size, supported
        self._captures_coefficients = captures_coefficients
        self._equations: list[Equation] = []
        self._in_loop: dict[tuple[Any, ...], tuple[Any, Any]] | None = None
        self._unmerged: dict[Variable, Variable] = {}
        """This maps an array whose axes a reshape has merged to one that has them apart."""
        self._has_indexing = any(
            equation.primitive.name.startswith(_INDEXING)
            for equation in every_equation(closed.jaxpr)
        )
        self._is_within_jax = False
        self.has_custom_derivatives = self.has_coefficients = False
        self.arguments = [Variable(aval, varies=True) for aval in closed.in_avals]
        constants = [self._constant(value, index) for index, value in enumerate(closed.consts)]
        self.results = self._inline(closed.jaxpr, constants, self.arguments)

    def needed(self) -> list[Equation]:
        """Returns the equations that a kernel has to compute, in their order."""
        live, kept = set(self.results), []
        for equation in reversed(self._equations):
            if any(each in live and not each.captured for each in equation.outputs):
                kept.append(equation)
                live.update(equation.inputs)
        return kept[::-1]

    def _inline(
        self, jaxpr: Jaxpr, constants: Sequence[Variable], arguments: Sequence[Variable]
    ) -> list[Variable]:
        # A literal's kind depends on the equation that reads it, so it is passed on unconverted.
        results: list[Variable | Literal] = interpret(
            jaxpr, constants, arguments, self._apply, lambda atom: atom
        )
        return [
            self._once(self._literal, x, True) if isinstance(x, Literal) else x for x in results
        ]

    def _apply(self, equation: JaxprEqn, operands: list[Variable | Literal]) -> list[Variable]:
        def variable(x: Variable | Literal) -> Variable:
            if isinstance(x, Variable):
                return x
            # `jnp.zeros` broadcasts its literal, `jnp.eye` adds an integer to an iota, and
            # `fori_loop` starts its counter from a literal.
            varies = any(isinstance(each, Variable) and each.varies for each in operands)
            is_offset = literal_value(x).dtype.kind in "biu" and not varies
            return self._once(self._literal, x, is_offset or name in ("broadcast_in_dim", "scan"))

        name = equation.primitive.name
        inputs = list(map(variable, operands))
        return list(map(_known_if_empty, self._once(self._expand, equation, *inputs)))

    def _once(self, make: Callable[..., _T], source: Any, *arguments: Any) -> _T:
        """Returns `make(source, *arguments)`, which the steps of an unrolled loop share.

        Whatever the body captures is then one input of the kernel, and not one for each step.
        """
        made = {} if self._in_loop is None else self._in_loop
        if (key := (id(source), *arguments)) not in made:
            made[key] = source, make(source, *arguments)  # No other object can now take that `id`.
        result: _T = made[key][1]
        return result

    def _literal(self, atom: Any, fills_array: bool) -> Variable:
        return self._small_constant(literal_value(atom), atom.aval, fills_array)

    def _small_constant(self, value: Any, aval: ShapedArray, fills_array: bool) -> Variable:
        """Makes a variable for a small constant, which is a coefficient unless it is structural.

        The structural constants are those inside JAX's own functions, indices, infinities,
        identity matrices, and the zeros and ones that fill an array.
        """
        structural = (math.inf, -math.inf, 0, 1) if fills_array else (math.inf, -math.inf)
        is_structural = (
            self._is_within_jax
            or (value.dtype.kind in "biu" and self._has_indexing)
            or (value.ndim == 0 and value.item() in structural)
            or _is_identity(value)
        )
        self.has_coefficients |= not is_structural
        if is_structural or not self._captures_coefficients:
            return Variable(aval, known=value)
        return _captured(aval, value)

    def _constant(self, value: Any, index: int | None) -> Variable:
        """Makes a variable for a closed-over value. `index` is None inside a call."""
        aval = jax.typeof(value)
        if not isinstance(aval, ShapedArray):
            raise Unsupported(f"the function closes over a {aval}, which is not an array")
        if isinstance(value, jax.core.Tracer):
            is_fixed = False
        elif isinstance(value, jax.Array):
            # Floats are likely to be trained weights, and arrays of integers to be indices.
            holds_indices = aval.ndim > 0 and jax.numpy.issubdtype(aval.dtype, np.integer)
            is_fixed = holds_indices or _is_identity(value)
        else:
            is_fixed = True
        if is_fixed and math.prod(aval.shape) <= _MAX_KNOWN_SIZE:
            return self._small_constant(np.array(jax.device_get(value)), aval, fills_array=True)
        if index is None:
            return _captured(aval, snapshot(value))
        return Variable(aval, captured=True, constant_index=index)

    def _call(
        self, jaxpr: Jaxpr, constants: Sequence[Any], arguments: Sequence[Variable]
    ) -> list[Variable]:
        return self._inline(jaxpr, [self._constant(x, None) for x in constants], arguments)

    def _expand(self, equation: JaxprEqn, *operands: Variable) -> list[Variable]:
        """Flattens one equation of the jaxpr into any number of ours, and returns its outputs."""
        name, params, inputs = equation.primitive.name, equation.params, list(operands)
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        # The rule of JAX's `logaddexp` only restates the ordinary derivative, so it does not count.
        is_log_add = _compat.jax_function(equation) == "logaddexp"
        self.has_custom_derivatives |= name in _CUSTOM_DERIVATIVES and not is_log_add
        if name in CALLS:
            outside, self._is_within_jax = self._is_within_jax, _compat.is_from_jax(equation)
            outputs = self._call(*callee(equation), inputs)
            self._is_within_jax = outside
            return outputs
        if name == "call_hi_primitive":
            return self._call(*opened(_compat.expanded(equation)), inputs)
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            constants = inputs[counts.matvec + counts.vecmat :][: counts.solve]
            return self._call(*opened(params["jaxprs"].solve), constants + inputs[sum(counts) :])
        if name == "cond":
            platforms = params.get("branches_platforms")
            return self._cond(inputs[0], inputs[1:], params["branches"], platforms)
        if _compat.has_side_effects(equation):
            raise Unsupported(f"the function calls `{name}`, which has side effects")
        if not all(isinstance(aval, ShapedArray) for aval in avals):
            raise Unsupported(f"the function calls `{name}`, which gives no array")
        if name == "iota":
            return self._iota(avals[0], params["dimension"])
        if name == "scan":
            outer, self._in_loop = self._in_loop, self._in_loop or {}
            unrolled, self._in_loop = self._unrolled(equation, inputs), outer
            if unrolled:
                return unrolled
        outputs = self._append(name, inputs, params, partial(_compat.rebind, equation), avals)
        if name == "reshape" and params["dimensions"] is None:
            return [self._reshaped(inputs[0], outputs[0])]
        if name in merged_axes.RULES and any(x in self._unmerged for x in inputs):
            self._repeat_unmerged(self._equations[-1])
        return outputs

    def _reshaped(self, x: Variable, y: Variable) -> Variable:
        """Returns a variable for `y`, a reshape of `x`, that bypasses merged axes if it can.

        Under `vmap`, `triangular_solve` merges the mapped axis with the axis of right-hand sides,
        and splits them afterwards. Those reshapes would mix both axes.
        """
        source = self._unmerged.get(x, x)
        factors = merged_axes.factors_of(y.aval.shape, source.aval.shape)
        if factors is None or y.aval.sharding.mesh.explicit_axes:
            return y
        if any(len(sizes) > 1 for sizes in factors):
            self._unmerged[y] = source
            return y
        return y if source is x else self._with_shape(source, y.aval.shape)

    def _with_shape(self, x: Variable, shape: Sequence[int]) -> Variable:
        run, aval = _listed(partial(lax.reshape, new_sizes=shape)), ShapedArray(shape, x.aval.dtype)
        return self._append("reshape", [x], {"dimensions": None}, run, [aval])[0]

    def _repeat_unmerged(self, equation: Equation) -> None:
        """Adds a copy of an equation that keeps merged axes apart, for a later reshape to use."""
        sources = [self._unmerged.get(x, x) for x in equation.inputs]
        shapes = [x.aval.shape for x in equation.inputs]
        factors: list[Any] = list(
            map(merged_axes.factors_of, shapes, (x.aval.shape for x in sources))
        )
        if (found := merged_axes.RULES[equation.name](equation.params, *factors)) is None:
            return
        (y,), shape = equation.outputs, merged_axes.joined(found[1])

        def run(*values: Any) -> list[Any]:
            return [lax.reshape(equation.run(*map(lax.reshape, values, shapes))[0], shape)]

        inputs = list(map(self._with_shape, sources, map(merged_axes.joined, factors)))
        aval = ShapedArray(shape, y.aval.dtype)
        (self._unmerged[y],) = self._append(equation.name, inputs, found[0], run, [aval])

    def _unrolled(self, loop: JaxprEqn, inputs: list[Variable]) -> list[Variable] | None:
        """Inlines every step of a `scan`, or returns None if it is too long or can be captured."""
        length, order = loop.params["length"], -1 if loop.params["reverse"] else 1
        if not 0 < length <= _MAX_UNROLLED_STEPS or not any(each.varies for each in inputs):
            return None
        fixed, carried = _compat.scan_counts(loop)
        body, carries = loop.params["jaxpr"], inputs[fixed : fixed + carried]
        constants = [self._constant(x, None) for x in body.consts]
        xs = [
            self._append("unstack", [x], {"axis": 0}, list, [aval] * length)
            for x, aval in list(zip(inputs, body.in_avals, strict=True))[fixed + carried :]
        ]
        steps, start = [], len(self._equations)
        for step in range(length)[::order]:
            slices = [_known_if_empty(x[step]) for x in xs]
            results = self._inline(body.jaxpr, constants, [*inputs[:fixed], *carries, *slices])
            if len(self._equations) - start > _MAX_UNROLLED_EQUATIONS:
                return None
            carries = results[:carried]
            steps.append(results[carried:])
        stack = _listed(lambda *ys: jax.numpy.stack(ys))
        avals: list[Any] = [y.aval for y in loop.outvars[carried:]]
        return carries + [
            self._append("stack", ys, {"axis": 0}, stack, [aval])[0]
            for aval, *ys in zip(avals, *steps[::order], strict=True)
        ]

    def _cond(
        self,
        index: Variable,
        inputs: list[Variable],
        branches: Sequence[ClosedJaxpr],
        platforms: Sequence[Container[str] | None] | None,
    ) -> list[Variable]:
        """Selects among the results of all the branches, or takes CUDA's if they go by platform."""
        if platforms:
            ours = next((i for i, names in enumerate(platforms) if names and "cuda" in names), -1)
            return self._call(*opened(branches[ours]), inputs)
        results = [self._call(*opened(branch), inputs) for branch in branches]
        return [
            self._append("select_n", [index, *cases], {}, _listed(lax.select_n), [cases[0].aval])[0]
            for cases in zip(*results, strict=True)
        ]

    def _iota(self, aval: ShapedArray, axis: int) -> list[Variable]:
        """Turns an iota into a broadcast constant, whose own axis can then be independent."""
        values = np.arange(aval.shape[axis]).astype(aval.dtype)
        iota = Variable(ShapedArray(values.shape, aval.dtype), known=values, is_iota=True)
        params = {"shape": aval.shape, "broadcast_dimensions": (axis,)}
        run = _listed(partial(lax.broadcast_in_dim, **params))
        return self._append("broadcast_in_dim", [iota], params, run, [aval])

    def _append(
        self,
        name: str,
        inputs: list[Variable],
        params: Mapping[str, Any],
        run: Callable[..., Sequence[Any]],
        avals: list[ShapedArray],
    ) -> list[Variable]:
        varies = any(each.varies for each in inputs)
        # The pinned axis has another size in the real call, so no captured array may have it.
        size = self._pinned_size
        has_pinned_axis = size and any(n % size == 0 for aval in avals for n in aval.shape)
        is_for_jax = name not in self._supported or name in _COSTLY
        needs_jax = is_for_jax or any(each.captured for each in inputs)
        captured = needs_jax and not varies and not has_pinned_axis
        equation = Equation(name, inputs, params, run)
        equation.outputs = [Variable(aval, equation, varies, captured) for aval in avals]
        self._equations.append(equation)
        return equation.outputs


def _is_identity(x: jax.Array | np.ndarray[Any, Any]) -> bool:
    """Returns whether an array is a small identity matrix. Only a small square one is read."""
    if x.ndim != 2 or not 1 < x.shape[0] == x.shape[1] or x.size > _MAX_KNOWN_SIZE:
        return False
    return isinstance(x.dtype, np.dtype) and np.array_equal(jax.device_get(x), np.eye(len(x)))


def _known_if_empty(variable: Variable) -> Variable:
    """Makes an empty array a constant, since `jnp.roll` and `jnp.pad` slice one off any axis."""
    aval = variable.aval
    if 0 in aval.shape and isinstance(aval.dtype, np.dtype):
        return Variable(aval, known=np.zeros(aval.shape, aval.dtype))
    return variable


def _listed(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *arguments: [function(*arguments)]


def _captured(aval: ShapedArray, value: Any) -> Variable:
    return Variable(aval, Equation("constant", (), {}, lambda: [value]), captured=True)


def compute(variables: Sequence[Variable], constants: Sequence[Any]) -> list[jax.Array]:
    """Uses JAX's operations to compute variables that do not vary, given the jaxpr's constants."""
    results: dict[Equation, Sequence[Any]] = {}

    def value(variable: Variable) -> Any:
        if variable.constant_index is not None:
            return constants[variable.constant_index]
        if (producer := variable.producer) is None:
            return variable.known
        return results[producer][producer.outputs.index(variable) if producer.outputs else 0]

    # An unrolled loop makes a chain of equations that is too long for a recursion.
    pending = [each.producer for each in reversed(variables) if each.producer]
    while pending:
        equation = pending.pop()
        missing = [x.producer for x in equation.inputs if x.producer and x.producer not in results]
        if missing:
            pending += [equation, *reversed(missing)]
        elif equation not in results:
            results[equation] = equation.run(*map(value, equation.inputs))
    return [jax.numpy.asarray(value(variable)) for variable in variables]
