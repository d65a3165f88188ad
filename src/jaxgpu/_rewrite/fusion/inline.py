"""This module finds the equations that might be fused, and inlines the calls among them.

Those equations are the ones that reach an operation through fusible code alone. Any other call
stays a call, since inlining them all would make a deep model's program many times as long.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var, new_jaxpr_eqn
from jax.interpreters import mlir

from jaxgpu import _compat
from jaxgpu._associative.derivatives import MAPPED
from jaxgpu._fft.frames import OVERLAP_ADD
from jaxgpu._jaxprs import CALLS, callee, interpret
from jaxgpu._rewrite.fusion.code import Code, has_plain_arrays, is_ours, variables
from jaxgpu._rewrite.fusion.simplify import REPLACED
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.pull import can_pull, shape_of
from jaxgpu._scalar.arrays.push import SUMS

# This primitive gives an array that an inlined function had closed over.
_CONSTANT = Primitive("jaxgpu_constant")
mlir.register_lowering(_CONSTANT, lambda ctx, value: [mlir.ir_constant(value)], cacheable=False)


def constant(aval: Any, value: Any) -> JaxprEqn:
    equation: JaxprEqn = new_jaxpr_eqn([], [Var(aval)], _CONSTANT, {"value": value}, frozenset())
    return equation


def flattened(jaxpr: Jaxpr, is_inside: Callable[[JaxprEqn], bool]) -> Code:
    """Returns a jaxpr's Code. `is_inside` says whether an equation is within `accelerate`."""
    code = Code()
    calls = _Calls(jaxpr)
    code.results = _Inliner(code, calls).run(jaxpr, _near(jaxpr, calls, is_inside))
    return code


def _is_fusible(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    is_known = is_ours(equation) or name in REPLACED or name in SUMS or can_pull(equation)
    is_known = is_known or equation.primitive in (MAPPED, OVERLAP_ADD)
    # With `jax_use_simplified_jaxpr_constants`, a literal may be a whole array.
    is_known = is_known and not any(isinstance(x, Literal) and shape_of(x) for x in equation.invars)
    return is_known and has_plain_arrays(equation) and not _compat.is_offloaded(equation)


def _is_plain_call(equation: JaxprEqn) -> bool:
    is_call = equation.primitive.name in CALLS and not equation.effects
    return is_call and _compat.only_calls(equation)


class _Calls:
    """Calls know how long each function within a jaxpr is, and how many places call it."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._callers, self._lengths = Counter[Jaxpr](), dict[Jaxpr, int]()
        self._measure(jaxpr)

    def _measure(self, jaxpr: Jaxpr) -> int:
        if jaxpr not in self._lengths:
            bodies = [callee(each)[0] for each in filter(_is_plain_call, jaxpr.eqns)]
            self._callers.update(bodies)
            self._lengths[jaxpr] = len(jaxpr.eqns) - len(bodies) + sum(map(self._measure, bodies))
        return self._lengths[jaxpr]

    def may_inline(self, equation: JaxprEqn) -> bool:
        if not _is_plain_call(equation):
            return False
        body = callee(equation)[0]
        return self._callers[body] == 1 or self._lengths[body] <= in_force(Tuning).inlined_equations

    def inlined(self, equation: JaxprEqn) -> list[JaxprEqn]:
        """Returns what an equation would become if all the calls that allow it were inlined."""
        if not self.may_inline(equation):
            return [equation]
        return [inner for each in callee(equation)[0].eqns for inner in self.inlined(each)]


def _near(jaxpr: Jaxpr, calls: _Calls, is_inside: Callable[[JaxprEqn], bool]) -> set[int]:
    """Returns the ids of the equations to open or to inline."""
    touching, waiting = defaultdict[Var, list[JaxprEqn]](list), []
    for equation in filter(is_inside, jaxpr.eqns):
        contents = calls.inlined(equation)
        if any(is_ours(each) and _is_fusible(each) for each in contents):
            waiting.append(equation)
        elif all(map(_is_fusible, contents)):
            for x in variables([*equation.invars, *equation.outvars]):
                touching[x].append(equation)
    near = set()
    while waiting:
        near.add(id(equation := waiting.pop()))
        for x in variables([*equation.invars, *equation.outvars]):
            waiting += touching.pop(x, ())
    return near


class _Inliner:
    def __init__(self, code: Code, calls: _Calls) -> None:
        self._code, self._calls = code, calls
        self._constants: dict[Var, Var] = {}
        self._depths = Counter[Var]()
        """Each array ends a chain of this many open equations, none of which is ours."""

    def run(self, jaxpr: Jaxpr, near: set[int]) -> list[Any]:
        def apply(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            if id(equation) in near:
                return self._opened(equation, operands)
            return self._code.append(equation.replace(invars=operands), is_open=False)

        return interpret(jaxpr, jaxpr.constvars, jaxpr.invars, apply, lambda literal: literal)

    def _added(self, equation: JaxprEqn) -> Sequence[Any]:
        """Adds an equation, which is open if it is fusible and does not make a chain too long."""
        depth = max((self._depths[x] for x in variables(equation.invars)), default=0)
        depth = 0 if is_ours(equation) else depth + max(1, len(equation.invars) - 2)
        is_open = _is_fusible(equation) and depth <= in_force(Tuning).chained_equations
        results = self._code.append(equation, is_open)
        for y in results if is_open else ():
            self._depths[y] = depth
        return results

    def _opened(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if equation.primitive is MAPPED:
            return operands[:1]
        if not self._calls.may_inline(equation):
            results = [Var(y.aval) for y in equation.outvars]
            return self._added(equation.replace(invars=operands, outvars=results))

        def apply(inner: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
            outer, own = equation.source_info, inner.source_info
            # A function of JAX or jaxgpu that is jitted has no line of the user's within it.
            place = own if source_info_util.summarize(own) else outer
            source = place.replace(name_stack=outer.name_stack + own.name_stack)
            return self._opened(inner.replace(source_info=source), inputs)

        jaxpr, values = callee(equation)
        for x, value in zip(jaxpr.constvars, values, strict=True):
            if x not in self._constants:
                (self._constants[x],) = self._code.append(constant(x.aval, value), is_open=False)
        constants = [self._constants[x] for x in jaxpr.constvars]
        return interpret(jaxpr, constants, operands, apply, lambda literal: literal)
