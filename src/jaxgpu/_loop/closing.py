"""This module takes out of a loop the carries that only collect values from its steps.

*Closing* equations then compute such a carry once the loop has ended. One kind is a sum over the
steps and the lanes, such as a shared parameter's cotangent. The other is an array of which each
step writes one slice, as `out.at[i].set(y)` does in a `fori_loop`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._loop.body import Body, Carry, upstream
from jaxgpu._loop.stages import Placement
from jaxgpu._loop.tuning import Tuning
from jaxgpu._scalar.ir import HALF_PRECISION
from jaxgpu._scalar.lowering.equations import Equation, Variable

_ADDITIONS = ("add", "add_any", "sub")
_CASTS = ("convert_element_type", "copy")
_REDUCTIONS = ("reduce_sum", "dot_general", "psum", "psum_invariant")
# The first primitives are linear in all their operands together, and the second in each by itself.
_LINEAR = frozenset(
    {
        *("neg", "reduce_sum", "psum", "psum_invariant", "convert_element_type"),
        *("reshape", "squeeze", "transpose", "broadcast_in_dim", "slice", "rev", "concatenate"),
        *("stack", "pad", "copy", "pvary", "reshard", "conj"),
    }
)
_BILINEAR = ("mul", "dot_general", "div")


def _applied(
    name: str, run: Callable[..., Any], inputs: Sequence[Variable], aval: Any, **params: Any
) -> Variable:
    """Returns the result of a new equation, which `run` computes in JAX."""
    equation = Equation(name, inputs, params, lambda *arrays: [run(*arrays)])
    equation.outputs = [Variable(aval, equation, varies=True)]
    return equation.outputs[0]


def _again(equation: Equation, inputs: Sequence[Variable]) -> Variable:
    aval = equation.outputs[0].aval
    return _applied(equation.name, lambda *arrays: equation.run(*arrays)[0], inputs, aval)


def _without(body: Body, carry: Carry, final: Variable) -> Body:
    """Returns the body with `final` in place of a carry, and with none of the carry's equations."""
    gone = {carry.before}
    for equation in body.equations:
        gone.update(() if gone.isdisjoint(equation.inputs) else equation.outputs)
    return replace(
        body,
        carries=[each for each in body.carries if each is not carry],
        equations=[each for each in body.equations if gone.isdisjoint(each.outputs)],
        finals=[final if x is carry.final else x for x in body.finals],
    )


def _chain(body: Body, carry: Carry) -> list[tuple[Equation, Variable]]:
    """Returns the equations that lead from a carry to its next value, each with what it reads.

    The list is empty unless nothing else in the loop reads the carry, or anything on that way.
    """
    x, found = carry.before, list[tuple[Equation, Variable]]()
    while len(body.readers[x]) == 1:
        if (reader := body.readers[x][0]) is None:
            return found if x is carry.after and not carry.is_total else []
        if len(reader.outputs) > 1:
            break
        # A carry of a weak type goes through casts that change no value.
        if reader.name not in _CASTS or reader.outputs[0].aval.dtype != x.aval.dtype:
            found.append((reader, x))
        x = reader.outputs[0]
    return []


def without_sum(placement: Placement, tuning: Tuning) -> Body | None:
    """Takes out one carry that adds up a sum over lanes, or returns None if there is none.

    Each lane then adds up its own terms, and XLA sums the lanes afterwards.
    """
    body = placement.body
    for carry in body.carries:
        chain = _chain(body, carry)
        is_sum = all(
            each.name in _ADDITIONS and (each.name != "sub" or x is each.inputs[0])
            for each, x in chain
        )
        # In half precision the order of a sum decides far more than its last digits.
        is_exact = carry.before.aval.dtype.name not in HALF_PRECISION
        is_one = len(chain) == 1 or all(_may_split(each) for each, _ in chain)
        if chain and is_sum and is_exact and is_one and placement.levels[carry.before]:
            totals, final = _Totals(placement, tuning), carry.start
            for each, x in chain:
                final = _again(each, [final if y is x else totals.of(y) for y in each.inputs])
            if totals.has_reduction:
                carries = [*body.carries, *totals.carries]
                equations = [*body.equations, *totals.equations]
                return _without(replace(body, carries=carries, equations=equations), carry, final)
    return None


def _may_split(addition: Equation) -> bool:
    """Returns whether the terms of a sum may each be summed over the steps by themselves.

    A program's own terms may nearly cancel at each step, and their totals would then lose digits.
    The shares of a cotangent have no order that a program could rely on.
    """
    return addition.name == "add_any" or addition.outputs[0].aval.dtype.kind in "iu"


class _Totals:
    """Totals sum variables over the steps, as far ahead of any linear equations as they can."""

    def __init__(self, placement: Placement, tuning: Tuning) -> None:
        self._placement, self._body, self._tuning = placement, placement.body, tuning
        self._known: dict[Variable, Variable] = {}
        self.carries: list[Carry] = []
        self.equations: list[Equation] = []
        self.has_reduction = False

    def of(self, x: Variable) -> Variable:
        for y in upstream([x], lambda y: () if y in self._known else self._linear_operands(y)):
            if y not in self._known:
                self._known[y] = self._total(y)
        return self._known[x]

    def _linear_operands(self, x: Variable) -> Sequence[Variable]:
        """Returns the operands from whose totals that of `x` follows, by its own equation."""
        stepwise, equation = self._body.stepwise, x.producer
        if equation is None or x not in stepwise or x in self._placement.homes:
            return ()
        name, operands = equation.name, equation.inputs
        if any(y.aval.dtype != x.aval.dtype for y in operands) or equation.outputs[1:]:
            return ()
        if name in _LINEAR or (name in _ADDITIONS and _may_split(equation)):
            return operands
        changing = [y for y in operands if y in stepwise]
        is_linear = name != "div" or (x.aval.dtype.kind in "fc" and operands[1] not in stepwise)
        return changing if name in _BILINEAR and is_linear and len(changing) == 1 else ()

    def _total(self, x: Variable) -> Variable:
        body, equation = self._body, x.producer
        if x not in body.stepwise:
            count = np.asarray(body.length).astype(x.aval.dtype)
            return _applied("mul", lambda array: array * count, [x], x.aval)
        if x in self._placement.homes:
            return self._accumulated(x)
        is_evicted = equation in self._placement.evicted
        is_reduction = is_evicted and equation is not None and equation.name in _REDUCTIONS
        if equation and (linear := self._linear_operands(x)):
            self.has_reduction |= is_reduction
            return _again(equation, [self._known[y] if y in linear else y for y in equation.inputs])
        if equation and equation.name == "dot_general" and body.stepwise >= set(equation.inputs):
            self.has_reduction |= is_reduction
            return self._products(equation)
        return _applied("reduce_sum", partial(jnp.sum, axis=0, dtype=x.aval.dtype), [x], x.aval)

    def _accumulated(self, x: Variable) -> Variable:
        aval = x.aval
        sharding = aval.sharding if any(aval.sharding.spec) else None
        zeros = partial(jnp.zeros, aval.shape, aval.dtype, out_sharding=sharding)
        before = Variable(aval, varies=True)
        after = self._in_loop(_applied("add", lax.add, [before, x], aval))
        start = _applied("broadcast_in_dim", zeros, [], aval)
        self.carries.append(Carry(start, before, after, Variable(aval), is_total=True))
        return self.carries[-1].final

    def _in_loop(self, x: Variable) -> Variable:
        assert x.producer is not None
        self.equations.append(x.producer)
        return x

    def _products(self, dot: Equation) -> Variable:
        """Sums a product of two stepwise arrays, in each lane if it is small and else in XLA."""
        (contracted, batch), aval = dot.params["dimension_numbers"], dot.outputs[0].aval
        options = {name: dot.params[name] for name in ("precision", "preferred_element_type")}
        sharding = aval.sharding if aval.sharding.mesh.explicit_axes else None
        sizes = [dot.inputs[0].aval.shape[axis] for axis in contracted[0]]
        homes = self._placement.homes
        is_small = aval.size <= self._tuning.product_numbers and not sharding
        if sizes and is_small and any(x in homes for x in dot.inputs):
            # The longest of the contracted axes is taken for the lanes, and joins the batch.
            lane = sizes.index(max(sizes))
            numbers: Any = (
                tuple((*axes[:lane], *axes[lane + 1 :]) for axes in contracted),
                tuple((axes[lane], *own) for axes, own in zip(contracted, batch, strict=True)),
            )
            run = partial(lax.dot_general, dimension_numbers=numbers, **options)
            apart = ShapedArray((sizes[lane], *aval.shape), aval.dtype)
            terms = _applied(dot.name, run, dot.inputs, apart, dimension_numbers=numbers)
            total = self._accumulated(self._in_loop(terms))
            return _applied("reduce_sum", partial(lax.reduce_sum, axes=(0,)), [total], aval)
        numbers = (
            tuple((0, *(axis + 1 for axis in axes)) for axes in contracted),
            tuple(tuple(axis + 1 for axis in axes) for axes in batch),
        )
        run = partial(lax.dot_general, dimension_numbers=numbers, out_sharding=sharding, **options)
        return _applied(dot.name, run, dot.inputs, aval)


def without_writes(body: Body, tuning: Tuning) -> Body:
    """Takes out the long arrays of which each step replaces one slice, and reads nothing."""
    for carry in body.carries:
        chain, aval = _chain(body, carry), carry.before.aval
        if len(chain) != 1 or chain[0][0].inputs[0] is not chain[0][1] or any(aval.sharding.spec):
            continue
        write = _slice_written(chain[0][0])
        is_long = write and aval.shape[write.axis] > tuning.small_axis
        if write and is_long and write.indices in body.stepwise:
            run = partial(_last_writes, write, body.reverse)
            final = _applied("scatter", run, [carry.start, write.indices, write.update], aval)
            body = _without(body, carry, final)
    return body


class _Write(NamedTuple):
    """A write replaces one slice along `axis`, whose place is at `position` in `indices`."""

    axis: int
    clips: bool
    indices: Variable
    position: int
    update: Variable


def _slice_written(equation: Equation) -> _Write | None:
    shape, params = equation.inputs[0].aval.shape, equation.params

    def only_axis(window: Sequence[int]) -> int | None:
        axes = [axis for axis, size in enumerate(window) if size != shape[axis]]
        return axes[0] if len(axes) == 1 and window[axes[0]] == 1 else None

    if equation.name == "dynamic_update_slice":
        _, update, *starts = equation.inputs
        if (axis := only_axis(update.aval.shape)) is not None:
            return _Write(axis, True, starts[axis], 0, update)
    if equation.name == "scatter" and params["update_jaxpr"] is None:
        (_, index, update), numbers = equation.inputs, params["dimension_numbers"]
        indexed, window = list(numbers.scatter_dims_to_operand_dims), list(update.aval.shape)
        clips = params["mode"] == lax.GatherScatterMode.CLIP
        # `vmap` indexes the other axes too. Their windows are whole, so clipping makes that 0.
        if index.aval.ndim == 1 and (clips or len(indexed) == 1):
            for inserted in numbers.inserted_window_dims:
                window.insert(inserted, 1)
            if (axis := only_axis(window)) is not None and axis in indexed:
                return _Write(axis, clips, index, indexed.index(axis), update)
    return None


def _last_writes(
    write: _Write, reverse: bool, start: jax.Array, indices: jax.Array, slices: jax.Array
) -> jax.Array:
    """Gives each slice of `start` the value that the last step to write it wrote."""
    start, length = jnp.moveaxis(start, write.axis, 0), len(indices)
    turns = jnp.arange(length, dtype=np.int32)[:: -1 if reverse else 1]
    indices = indices.reshape(length, -1)[:, write.position]
    if write.clips:
        highest = min(len(start) - 1, np.iinfo(indices.dtype).max)
        indices = indices.clip(0, indices.dtype.type(highest))
    places = jnp.full(len(start), -1, np.int32).at[indices]
    last = places.max(turns, mode="drop", wrap_negative_indices=False)
    # An update that is the same at every step is one slice, to which every turn is clipped.
    written = slices.reshape(-1, *start.shape[1:]).take(
        length - 1 - last if reverse else last, axis=0, mode="clip"
    )
    is_written = jnp.expand_dims(last >= 0, range(1, start.ndim))
    return jnp.moveaxis(jnp.where(is_written, written, start), 0, write.axis)
