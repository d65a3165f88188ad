"""This module takes products apart and builds them again, however their axes are laid out.

All axes are numbered as those of one array, the *frame*. Broadcasts, transposes, casts that lose
nothing and reshapes that only add or drop axes of size 1 are looked through.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jax.extend.core import JaxprEqn, Primitive, primitives
from jax.sharding import PartitionSpec

from jaxgpu._jaxprs import scalar_literal
from jaxgpu._rewrite.fusion.code import Code, is_reshape, long_axes, name_of
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.pull import IDENTITIES, RESHAPES, dtype_of, shape_of

Axes: TypeAlias = Sequence[int]
_MOVES = (*IDENTITIES, *RESHAPES, "broadcast_in_dim", "transpose", "convert_element_type")


class View(NamedTuple):
    """A View is an array with the frame's number for each axis, or None for one of size 1."""

    array: Any
    axes: tuple[int | None, ...]

    @classmethod
    def of(cls, x: Any, axes: Sequence[int | None] | None = None) -> "View":
        """Returns the view of an array that has those axes, or by default the frame's own."""
        pairs = zip(shape_of(x), axes or range(len(shape_of(x))), strict=False)
        return cls(x, tuple(None if size == 1 else axis for size, axis in pairs))


MINUS_ONE = View(scalar_literal(-1, np.dtype(np.float32)), ())


class Use(NamedTuple):
    """A Use is an equation that reads an array, with its other operands and its result."""

    equation: JaxprEqn
    others: list[View]
    result: View


def _places(equation: JaxprEqn, side: int) -> Sequence[int | None] | None:
    """Returns the axis of an equation's result that each axis of an operand becomes.

    The axes that are summed over count on from the result's last. The result is None for a reshape
    that merges or splits axes.
    """
    name, params, own = name_of(equation), equation.params, shape_of(equation.invars[side])
    axes, result = range(len(own)), shape_of(equation.outvars[0])
    if name == "broadcast_in_dim":
        return list(params["broadcast_dimensions"])
    if is_reshape(equation):
        before, after = long_axes(own), long_axes(result)
        is_kept = [own[i] for i in before] == [result[i] for i in after]
        return list(map(dict(zip(before, after, strict=True)).get, axes)) if is_kept else None
    order: list[int | None] = list(params["permutation"] if name == "transpose" else axes)
    if name == "reduce_sum":
        order = [*(i for i in axes if i not in params["axes"]), *params["axes"]]
    if name == "dot_general":
        summed, batch = (each[side] for each in params["dimension_numbers"])
        free = [i for i in axes if i not in (*batch, *summed)]
        gap = [None] * (len(result) - len(batch) - len(free))
        order = [*batch, *([*gap, *free] if side else [*free, *gap]), *summed]
    return list(map(order.index, axes))


@dataclass(frozen=True)
class Products:
    """Products reads the arithmetic in one `dtype`. Any other rounds differently, so is opaque."""

    code: Code
    dtype: np.dtype[Any]

    def source(self, x: View) -> View:
        """Returns the earliest array that holds the values of a view."""
        while equation := self.code.producer(x.array, *_MOVES):
            earlier, places = equation.invars[0], _places(equation, 0)
            if places is None or not np.can_cast(dtype_of(earlier), dtype_of(x.array)):
                break
            x = View.of(earlier, [None if i is None else x.axes[i] for i in places])
        # `associative_scan` slices a gate to undo a broadcast. The axes that are cut count as -1.
        if cut := self.code.producer(x.array, "slice"):
            sizes = zip(x.axes, shape_of(x.array), shape_of(cut.invars[0]), strict=True)
            whole = View.of(cut.invars[0], [axis if m == n else -1 for axis, m, n in sizes])
            return x if -1 in (found := self.source(whole)).axes else found
        return x

    def moved(self, x: View) -> View:
        """Returns the last array of a chain of moves, each of which is its operand's only use."""
        use = self._use(x, self.code.readers[x.array])
        return self.moved(use.result) if use and name_of(use.equation) in _MOVES else x

    def operands(self, x: View, name: str) -> list[View]:
        """Returns the operands of the elementwise primitive `name`, if that makes the array."""
        equation = self.code.producer(x.array, name)
        if equation is None or not self._is_exact(equation):
            return []
        return [self.source(View.of(each, x.axes)) for each in equation.invars]

    def split(self, factors: Sequence[View], is_mixed: Callable[[View], bool]) -> list[View]:
        """Takes apart the factors that are mixed, and leaves the others as they were computed."""
        for _ in range(in_force(Tuning).nested_products):
            factors = [part for x in factors for part in (is_mixed(x) and self._parts(x)) or [x]]
        return list(factors)

    def without(self, factors: Sequence[View], divisors: Sequence[View]) -> list[View] | None:
        """Returns the factors that are left of a product, or None if it lacks any divisor."""
        rest: list[View] | None = list(factors)
        for divisor in divisors:
            rest = self._without(rest or [], divisor, in_force(Tuning).nested_products)
        return rest

    def use(self, x: View, readers: Sequence[JaxprEqn | None] | None = None) -> Use | None:
        """Returns the sum or product that is an array's only use, if that repeats no element."""
        use = self._use(x, self.code.readers[x.array] if readers is None else readers)
        return self.use(use.result) if use and name_of(use.equation) in _MOVES else use

    def _use(self, x: View, readers: Sequence[JaxprEqn | None]) -> Use | None:
        equation, *others = readers or [None]
        if others or not equation or not self.code.is_open(equation):
            return None
        name, y = name_of(equation), equation.outvars[0]
        if name not in (*_MOVES, "add", "mul", "reduce_sum", "dot_general"):
            return None
        side, *again = (i for i, each in enumerate(equation.invars) if each is x.array)
        if again or not self._is_exact(equation) or (places := _places(equation, side)) is None:
            return None
        axes = dict(zip(places, x.axes, strict=True))
        result = View.of(y, [axes.get(i) for i in range(len(shape_of(y)))])
        if any(result.axes[i] is None for i in long_axes(shape_of(y))):
            return None
        views = [
            self.source(View.of(each, list(map(axes.get, _places(equation, i) or ()))))
            for i, each in enumerate(equation.invars)
            if i != side
        ]
        return Use(equation, views, result)

    def _is_exact(self, equation: JaxprEqn) -> bool:
        """Returns whether an equation works in `dtype`, and loses nothing of its operands."""
        is_widened = all(np.can_cast(dtype_of(x), self.dtype) for x in equation.invars)
        return is_widened and dtype_of(equation.outvars[0]) == self.dtype

    def _parts(self, x: View) -> list[View]:
        negated = self.operands(x, "neg")
        return [*negated, MINUS_ONE] if negated else self.operands(x, "mul")

    def _without(self, factors: list[View], divisor: View, depth: int) -> list[View] | None:
        for i, x in enumerate(factors if depth else ()):
            rest = [] if x == divisor else self._without(self._parts(x), divisor, depth - 1)
            if rest is not None:
                return [*factors[:i], *rest, *factors[i + 1 :]]
        return None


@dataclass(frozen=True)
class Layout:
    """A Layout adds the equations for arrays each of whose axes merges some axes of the frame."""

    code: Code
    like: JaxprEqn
    frame: tuple[int, ...]
    aval: Any
    """Within a `shard_map`, the new arrays vary over the mesh as this type does."""

    def product(self, factors: Sequence[View], merged: Sequence[Axes], dtype: np.dtype[Any]) -> Any:
        order = [axis for axes in merged for axis in axes]
        shape, total = self._sizes(order), None
        for array, axes in factors or [View(scalar_literal(1, dtype), ())]:
            own = [axis for axis in order if axis in axes]
            x = self._arranged(View(self.code.current(array), axes), own)
            x, places = self.code.cast(self.like, x, dtype), tuple(map(order.index, own))
            params = {"shape": shape, "broadcast_dimensions": places, "sharding": None}
            x = self._add(primitives.broadcast_in_dim_p, [x], shape, **params)
            total = self._add(primitives.mul_p, [total, x], shape, out_dtype=None) if total else x
        return self._reshaped(total, tuple(math.prod(self._sizes(axes)) for axes in merged))

    def restored(self, x: Any, merged: Sequence[Axes], like: View) -> Any:
        """Returns an array with `merged` axes in the layout, and with the type, of a view."""
        order = tuple(axis for axes in merged for axis in axes if self.frame[axis] != 1)
        x = self._arranged(View(x, order), [axis for axis in like.axes if axis is not None])
        params = {"new_sizes": shape_of(like.array), "dimensions": None, "sharding": None}
        return self.code.add(self.like, primitives.reshape_p, [x], like.array.aval, **params)

    def _arranged(self, x: View, order: Axes) -> Any:
        own = [axis for axis in x.axes if axis is not None]
        y, permutation = self._reshaped(x.array, self._sizes(own)), tuple(map(own.index, order))
        if own == order:
            return y
        return self._add(primitives.transpose_p, [y], self._sizes(order), permutation=permutation)

    def _sizes(self, axes: Axes) -> tuple[int, ...]:
        return tuple(self.frame[axis] for axis in axes)

    def _reshaped(self, x: Any, shape: tuple[int, ...]) -> Any:
        params = {"new_sizes": shape, "dimensions": None, "sharding": None}
        return x if shape_of(x) == shape else self._add(primitives.reshape_p, [x], shape, **params)

    def _add(
        self, primitive: Primitive, operands: list[Any], shape: tuple[int, ...], /, **params: Any
    ) -> Any:
        sharding = self.aval.sharding.update(spec=PartitionSpec(*[None] * len(shape)))
        aval = self.aval.update(
            shape=shape, dtype=dtype_of(operands[0]), sharding=sharding, weak_type=False
        )
        return self.code.add(self.like, primitive, operands, aval, **params)
