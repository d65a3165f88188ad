"""This module finds a sum over the lines of a transform's result, which its kernel could make.

The sum is an overlap-add, or a `reduce_sum` over the last axes of the batch. It must be all that
follows from the result, through code that leaves each element in its own line and position.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jaxgpu._dtypes import accumulator
from jaxgpu._fft.frames import OVERLAP_ADD
from jaxgpu._rewrite.fusion.code import array_of, long_axes, size_of
from jaxgpu._rewrite.fusion.work import Estimator, Work
from jaxgpu._runtime.primitive import params_of
from jaxgpu._scalar.arrays.function import Array, ArrayFunction, FusedCode, LineSum
from jaxgpu._scalar.arrays.pull import Place, Puller, dtype_of, shape_of
from jaxgpu._scalar.ir import INPUT, Node, Unsupported

_SUMS = OVERLAP_ADD.name, "reduce_sum"
_TOTALS = frozenset(map(np.dtype, ["float32", "float64", "complex64", "complex128"]))
_Definition = Callable[[Var], JaxprEqn | None]


class Summation(NamedTuple):
    """A Summation holds the equations that lead from a transform's result to a sum of its lines."""

    result: Var
    axis: int
    """The transform works along this axis."""
    equations: Sequence[JaxprEqn]
    total: JaxprEqn

    @property
    def hop(self) -> int:
        return int(self.total.params.get("hop", 0))

    def line_sum(self, definition: _Definition, loaded: dict[Var, int]) -> LineSum:
        """Returns the sum as a kernel makes it, or raises Unsupported."""
        (terms,), own = self.total.invars, {each.outvars[0]: each for each in self.equations}
        shape, params = shape_of(terms), self.total.params
        frames = sorted(params.get("axes", [len(shape) - 2]))
        *signals, position = [axis for axis in long_axes(shape) if axis not in frames] or [-1]
        groups = signals, frames, [position]
        domain = tuple(math.prod(shape[axis] for axis in axes) for axes in groups)
        if position < 0 or domain[1] == 1 or (self.hop and position != frames[0] + 1):
            raise Unsupported("the sum is not one of lines")
        if self.hop > domain[2] or dtype_of(terms) not in _TOTALS:
            raise Unsupported("the frames have gaps, or a narrow type")

        puller = _TermPuller(self, domain, lambda x: own.get(x) or definition(x), loaded)
        graph = puller.graph
        at = [graph.number(0)] * len(shape)
        for coordinate, axes in zip(puller.point, groups, strict=True):
            parts = graph.unravelled(coordinate, [shape[axis] for axis in axes])
            for axis, part in zip(axes, parts, strict=True):
                at[axis] = part
        term = puller.element(terms, Place(tuple(at), graph.true))
        arrays = Array(domain, dtype_of(self.result)), Array(domain, dtype_of(terms))
        function = ArrayFunction.of(graph, [term], (), len(domain))
        code = FusedCode(function, arrays, tuple(map(array_of, loaded)), takes=1)
        if code.directions.keys() - {-1}:
            raise Unsupported("its arrays are dense along different axes")
        return LineSum(code, self.hop, array_of(self.total.outvars[0]))


class _TermPuller(Puller):
    """This Puller takes the transform's result as its input, which must be at the same point."""

    def __init__(
        self,
        summation: Summation,
        domain: Sequence[int],
        definition: _Definition,
        loaded: dict[Var, int],
    ) -> None:
        super().__init__(definition, loaded)
        self._summation, self._domain = summation, domain
        self.point = [self.graph.coordinate(axis, size) for axis, size in enumerate(domain)]

    def element(self, x: Var | Literal, place: Place) -> int:
        if x is not self._summation.result:
            return super().element(x, place)
        graph, axis, domain = self.graph, self._summation.axis, self._domain
        batch = [i for i in long_axes(shape_of(x)) if i != axis]
        at, shape = ([each[i] for i in batch] for each in (place.coordinates, shape_of(x)))
        wanted = graph.flattened(self.point[:2], domain[:2]), self.point[2], graph.true
        found = (
            graph.flattened(at, shape),
            graph.affine([(place.coordinates[axis], 1)]),
            place.guard,
        )
        if found != wanted or math.prod(shape) != math.prod(domain[:2]):
            raise Unsupported("the sum moves elements between lines")
        return graph.add(Node(INPUT, accumulator(dtype_of(x)), (), (0, 0)))


def summation(estimator: Estimator, call: JaxprEqn, downstream: Sequence[JaxprEqn]) -> Summation:
    """Returns the sum that ends the `downstream` code of a call, or raises Unsupported."""
    code, (result,) = estimator.code, call.outvars
    arrays, within = {result, *(each.outvars[0] for each in downstream)}, set(map(id, downstream))
    others = {id(e): e for x in arrays for e in code.readers[x] if id(e) not in within}
    total, *more = others.values() or [None]
    if more or not (total and code.is_open(total) and total.primitive.name in _SUMS):
        raise Unsupported("a sum is not all that follows from the result")
    works = []
    for equation in downstream:
        # A transpose costs nothing here, as each element must stay in its line.
        is_transpose = equation.primitive.name == "transpose"
        if not is_transpose and (estimator.obstacle(equation) or estimator.stalls(equation)):
            raise Unsupported("the terms cannot be fused")
        sides = (i for i, x in enumerate(equation.invars) if isinstance(x, Var) and x not in arrays)
        works += [
            estimator.own_work(equation),
            *(estimator.operand_work(equation, i) for i in sides),
        ]
    if reason := estimator.excess(Work.together(works), size_of(result)):
        raise Unsupported(reason)
    return Summation(result, params_of(call).axes[0], downstream, total)
