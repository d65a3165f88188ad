"""This module holds the equations of one jaxpr while the fusion pass edits them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Primitive, Var, new_jaxpr_eqn, primitives
from jax.sharding import PartitionSpec

from jaxgpu._fft.frames import OVERLAP_ADD
from jaxgpu._jaxprs import literal_value
from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.primitive import OPERATIONS
from jaxgpu._scalar.arrays.function import Array
from jaxgpu._scalar.arrays.pull import RESHAPES, can_pull, dtype_of, shape_of
from jaxgpu._scalar.arrays.roll import ROLL


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def name_of(equation: JaxprEqn) -> str:
    """Returns the name that `explain` gives to an equation."""
    names = {ROLL: "roll", OVERLAP_ADD: "overlap_add"}
    return names.get(equation.primitive, str(equation.primitive.name))


def array_of(atom: Any) -> Array:
    return Array(shape_of(atom), dtype_of(atom))


def size_of(atom: Any) -> int:
    return math.prod(shape_of(atom))


def bytes_of(atom: Any) -> int:
    return size_of(atom) * int(atom.aval.dtype.itemsize)


def has_plain_arrays(equation: JaxprEqn) -> bool:
    """Returns whether an equation's arrays have static shapes, and types that kernels know."""
    avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    return not equation.effects and all(
        isinstance(getattr(aval, "dtype", None), np.dtype)
        and has_c_type(aval.dtype)
        and all(isinstance(size, int) for size in aval.shape)
        and not (aval.sharding.spec.unreduced or aval.sharding.spec.reduced)
        for aval in avals
    )


def is_reshape(equation: JaxprEqn) -> bool:
    """Returns whether an equation leaves every element where it lies in memory."""
    name = equation.primitive.name
    if name == "broadcast_in_dim":
        return size_of(equation.invars[0]) == size_of(equation.outvars[0])
    return name in RESHAPES and (name == "squeeze" or equation.params["dimensions"] is None)


def long_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


class Code:
    """Code is a list of equations in their order, of which the pass may change the `open` ones.

    An edit makes a new Code, by `rewritten`.
    """

    def __init__(self) -> None:
        self.equations: list[JaxprEqn] = []
        self.results: list[Any] = []
        self._open: set[int] = set()
        self._producers: dict[Var, JaxprEqn] = {}
        self._equal: dict[Any, JaxprEqn] = {}
        self._renamed: dict[Var, Any] = {}

    def current(self, atom: Any) -> Any:
        """Returns what stands for a variable of the Code from which this one is being made."""
        return self._renamed.get(atom, atom) if isinstance(atom, Var) else atom

    def is_open(self, equation: JaxprEqn) -> bool:
        return id(equation) in self._open

    def producer(self, atom: Any, *names: str) -> JaxprEqn | None:
        """Returns the open equation that computes a variable, if it has one of any `names`."""
        equation = self._producers.get(atom) if isinstance(atom, Var) else None
        if equation is None or not self.is_open(equation):
            return None
        return equation if not names or equation.primitive.name in names else None

    def pullable_producer(self, atom: Any) -> JaxprEqn | None:
        """Returns the open equation that computes a variable, if fused code could do so too."""
        equation = self.producer(atom)
        return equation if equation and can_pull(equation) else None

    def maker(self, x: Var) -> JaxprEqn | None:
        """Returns the equation that computes a variable, whether or not it is open."""
        return self._producers.get(x)

    @cached_property
    def readers(self) -> dict[Var, list[JaxprEqn | None]]:
        """This lists the equations that read each variable, and None if it is a result."""
        found = defaultdict[Var, list[JaxprEqn | None]](list)
        for equation in self.equations:
            for x in dict.fromkeys(variables(equation.invars)):
                found[x].append(equation)
        for x in dict.fromkeys(variables(self.results)):
            found[x].append(None)
        return found

    def append(self, equation: JaxprEqn, is_open: bool = True) -> list[Any]:
        """Adds an equation and returns its results, or returns those of an equal one."""
        if is_open:
            if (earlier := self._equal.setdefault(_key(equation), equation)) is not equation:
                return list(earlier.outvars)
            self._open.add(id(equation))
        self.equations.append(equation)
        self._producers.update(dict.fromkeys(equation.outvars, equation))
        return list(equation.outvars)

    def add(
        self,
        like: JaxprEqn,
        primitive: Primitive,
        operands: Sequence[Any],
        aval: Any,
        /,
        **params: Any,
    ) -> Any:
        """Adds an equation that has one result, as if it had been traced where `like` was."""
        arguments = list(operands), [Var(aval)], primitive, params, frozenset[Any]()
        return self.append(new_jaxpr_eqn(*arguments, like.source_info, like.ctx))[0]

    def reshaped(self, like: JaxprEqn, x: Any, shape: Sequence[int]) -> Any:
        """Returns an array with axes of size 1 added or dropped, so that it has `shape`."""
        if tuple(shape) == shape_of(x):
            return x
        own = iter(x.aval.sharding.spec[axis] for axis in long_axes(shape_of(x)))
        spec = PartitionSpec(*(None if size == 1 else next(own) for size in shape))
        aval = x.aval.update(shape=tuple(shape), sharding=x.aval.sharding.update(spec=spec))
        params = {"new_sizes": tuple(shape), "dimensions": None, "sharding": None}
        return self.add(like, primitives.reshape_p, [x], aval, **params)

    def cast(self, like: JaxprEqn, x: Any, dtype: np.dtype[Any]) -> Any:
        if dtype_of(x) == dtype:
            return x
        params = {"new_dtype": dtype, "weak_type": False, "sharding": None}
        aval = x.aval.update(dtype=dtype, weak_type=False)
        return self.add(like, primitives.convert_element_type_p, [x], aval, **params)

    def rewritten(self, rule: Callable[["Code", JaxprEqn, JaxprEqn], Any]) -> "Code":
        """Returns the code with its open equations edited, and with no dead ones.

        `rule` gets the new Code so far, an equation, and that equation on the new variables. It
        returns None to keep the equation, or else adds others and returns what replaces its
        results.
        """
        new = Code()
        for old in self.equations:
            equation = old.replace(invars=list(map(new.current, old.invars)))
            is_open = self.is_open(old)
            results = (is_open and rule(new, old, equation)) or new.append(equation, is_open)
            new._renamed.update(zip(old.outvars, results, strict=True))
        new.results = list(map(new.current, self.results))
        new.equations = needed(new.equations, new.results)
        return new


def needed(equations: Sequence[JaxprEqn], results: Sequence[Any]) -> list[JaxprEqn]:
    """Returns the equations that have effects or that the results need, each after its operands."""
    producers = {y: equation for equation in equations for y in equation.outvars}
    live, done = dict[int, JaxprEqn](), dict[int, JaxprEqn]()

    def sources(atoms: Sequence[Any]) -> list[JaxprEqn]:
        return [producers[x] for x in variables(atoms) if x in producers]

    waiting = [*sources(results), *(equation for equation in equations if equation.effects)]
    while waiting:
        if id(equation := waiting.pop()) not in live:
            live[id(equation)] = equation
            waiting += sources(equation.invars)
    waiting = [equation for equation in reversed(equations) if id(equation) in live]
    while waiting:
        if missing := [each for each in sources(waiting[-1].invars) if id(each) not in done]:
            waiting += reversed(missing)
        else:
            done.setdefault(id(waiting[-1]), waiting.pop())
    return list(done.values())


def is_filled(code: Code, x: Any, value: int) -> bool:
    """Returns whether an array is known to hold only that value, which is 0 or 1."""
    while equation := code.producer(x, "broadcast_in_dim", "convert_element_type", "pvary"):
        x = equation.invars[0]
    return isinstance(x, Literal) and bool((literal_value(x) == value).all())


def is_ours(equation: JaxprEqn) -> bool:
    return equation.primitive in OPERATIONS


def _key(equation: JaxprEqn) -> Any:
    """Returns a value that is equal for equations which compute the same arrays."""
    operands = (
        (x.aval, literal_value(x).tobytes()) if isinstance(x, Literal) else x
        for x in equation.invars
    )
    params = (
        repr(value) if isinstance(value, np.ndarray) else value
        for value in equation.params.values()
    )
    return equation.primitive, *operands, *params, *(y.aval for y in equation.outvars)
