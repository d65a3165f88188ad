"""This module defines the ArrayFunction, which is scalar code that loads from and stores to arrays.

A *prologue* computes a kernel's operands at given coordinates. An *epilogue* takes the kernel's
results at given coordinates as its INPUT nodes, and stores whatever follows from them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program.model import Buffer, Role
from jaxgpu._scalar.arrays.indices import AFFINE, ALL, COORDINATE, QUOTIENT, REMAINDER, IndexGraph
from jaxgpu._scalar.ir import Node, reached
from jaxgpu._scalar.ops import OPS

LOAD = "load"
"""This node reads the operand that its value numbers. Its operands are a *guard* and then the
coordinates. They lie within the array wherever the guard is true, and elsewhere it gives zero."""
STORE = "store"
"""This node writes the result that its value numbers. Its operands are a guard, the number to
write, and then the coordinates."""
FMA = "fma"
"""This node multiplies two real numbers and adds a third, with one rounding. Only loops have it."""
ARGUMENT = "argument"
"""This node is a constant that a kernel takes as an argument. Its value is the bytes of the number
and a serial number, which keeps it apart from any other constant that happens to be equal."""


@dataclass(frozen=True)
class ArrayFunction:
    """An ArrayFunction computes some numbers for each point of a *domain*, which is a box.

    It holds no shape of an array, so it also serves a device's shards of the arrays, along any axis
    where it is aligned.
    """

    arrays: tuple[int, ...]
    """The function computes these operands of an operation, or takes these results."""
    rank: int
    """The domain is this many leading axes of those arrays. The other axes make a pack."""
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    """A prologue has a node for each number of each pack, and an epilogue has its STORE nodes."""

    @classmethod
    def of(
        cls, graph: IndexGraph, results: Iterable[int], arrays: Sequence[int], rank: int
    ) -> "ArrayFunction":
        """Returns the function of only those nodes that `results` need."""
        results = list(results)
        new = {old: index for index, old in enumerate(reached(graph.nodes, results))}
        nodes = []
        for old in new:
            node = graph.nodes[old]
            if node.op == ARGUMENT:
                node = node._replace(value=(node.value[0], new[old]))
            nodes.append(node.renumbered(new))
        return cls(tuple(arrays), rank, tuple(nodes), tuple(new[each] for each in results))

    def replayed(
        self, graph: IndexGraph, special: Callable[[Node, list[int]], int | None]
    ) -> list[int]:
        """Adds the nodes to `graph`, which simplifies them anew, and returns the results.

        `special` takes a node and its new operands. It returns what replaces the node, or None.
        """
        new: list[int] = []
        for node in self.nodes:
            operands = [new[each] for each in node.operands]
            if (x := special(node, operands)) is None:
                x = _added(graph, node, operands)
            new.append(graph.typed(x, node.dtype) if graph.is_index(x) else x)
        return [new[each] for each in self.results]

    def accesses(self) -> Iterable[tuple[Node, tuple[int, ...]]]:
        """Yields each load and store with its coordinates."""
        for node in self.nodes:
            if node.op in (LOAD, STORE):
                yield node, node.operands[1 + (node.op == STORE) :]

    def is_coordinate(self, x: int, axis: int) -> bool:
        return (self.nodes[x].op, self.nodes[x].value) == (COORDINATE, axis)


def _added(graph: IndexGraph, node: Node, operands: list[int]) -> int:
    if node.op in OPS:
        given = node.dtype if OPS[node.op].result == "given" else None
        return graph.apply(node.op, *operands, dtype=given)
    if node.op == AFFINE:
        return graph.affine(zip(operands, node.value[1:], strict=True), node.value[0])
    if node.op in (QUOTIENT, REMAINDER):
        return graph.divided(operands[0], node.value)[node.op == REMAINDER]
    if node.op == ALL:
        return graph.all(operands)
    return graph.add(node._replace(operands=tuple(operands)))


CACHED_BYTES = 2**20
"""An array of up to this size stays in a cache."""
LARGE_SHARE = 1 / 8
"""An array is large if it has more than this share of a domain's elements."""


class Array(NamedTuple):
    """An Array is the shape and the type of an array in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def buffer(self, name: str, role: Role) -> Buffer:
        return Buffer(name, role, self.dtype, math.prod(self.shape))


def input_buffer(loaded: Sequence[Array], number: int) -> Buffer:
    return loaded[number].buffer(f"loaded {number}", Role.INPUT)


def output_buffer(stored: Sequence[Array], number: int) -> Buffer:
    return stored[number].buffer(f"stored {number}", Role.OUTPUT)


@dataclass(frozen=True)
class FusedCode:
    """FusedCode is an ArrayFunction with the arrays of one call, as the planners get it."""

    function: ArrayFunction
    arrays: tuple[Array, ...]
    """These are the operands that it computes, or the results that it takes. None is in memory."""
    loaded: tuple[Array, ...]
    stored: tuple[Array, ...] = ()
    takes: int = 0
    """Code that stores nothing takes this many of `arrays` as its inputs, and computes the rest."""

    @property
    def domain(self) -> tuple[int, ...]:
        return self.arrays[0].shape[: self.function.rank]

    @property
    def streams(self) -> int:
        """Counts the loaded arrays that have an element for most points, and so take registers."""
        numbers = {node.value for node in self.function.nodes if node.op == LOAD}
        return sum(2 * math.prod(self.loaded[i].shape) > math.prod(self.domain) for i in numbers)

    @property
    def nbytes(self) -> int:
        """Returns the bytes of all the arrays that the code loads or stores."""
        buffers = {LOAD: self.inputs, STORE: self.outputs}
        used = {buffers[node.op][node.value] for node, _ in self.function.accesses()}
        return sum(buffer.nbytes for buffer in used)

    @cached_property
    def directions(self) -> dict[int | None, int]:
        """Says along which axes of the domain the large arrays that the code reaches are dense.

        The last long axis counts as -1, the one before it as -2, and any other as None. Each maps
        to the bytes of the narrowest element among its arrays.
        """
        function, found = self.function, dict[int | None, int]()
        axes = [axis for axis, size in enumerate(self.domain) if size > 1]
        for node, at in function.accesses():
            shape, dtype = (self.loaded if node.op == LOAD else self.stored)[node.value]
            long = [x for x, size in zip(at, shape, strict=False) if size > 1]
            if long and math.prod(shape) > LARGE_SHARE * math.prod(self.domain):
                nodes = (function.nodes[x] for x in reached(function.nodes, long[-1:]))
                moving = {each.value for each in nodes if each.op == COORDINATE}
                direction = next((-i for i, a in enumerate(axes[:-3:-1], 1) if a in moving), None)
                found[direction] = min(found.get(direction, dtype.itemsize), dtype.itemsize)
        return found

    def shared_along_batch(self) -> tuple[int, int]:
        """Returns the size of the first long axis, and the bytes that its indices load in common.

        Such an array is broadcast along that axis, or mixed along it as in a cross product.
        """
        function = self.function
        axis = next((axis for axis, size in enumerate(self.domain) if size > 1), 0)
        shared = {
            node.value
            for node, at in function.accesses()
            if node.op == LOAD and not any(function.is_coordinate(x, axis) for x in at)
        }
        return self.domain[axis], sum(self.inputs[number].nbytes for number in shared)

    @property
    def inputs(self) -> list[Buffer]:
        return [input_buffer(self.loaded, number) for number in range(len(self.loaded))]

    @property
    def outputs(self) -> list[Buffer]:
        return [output_buffer(self.stored, number) for number in range(len(self.stored))]


@dataclass(frozen=True)
class LineSum:
    """A LineSum adds up the lines of a transform's result, which are the frames of some signals.

    Position p of frame f goes to position f * `hop` + p of its signal, so with a hop this is
    overlap-add, and with none it is a sum over the frames.
    """

    terms: FusedCode
    """This code makes the term for an element of the result. Its domain is (signals, frames,
    positions), and may lack the last positions of each line."""
    hop: int
    result: Array
    """This array holds the signals one after another, in place of the transform's own result."""

    @property
    def size(self) -> int:
        """Returns the number of positions in each signal's sum."""
        return math.prod(self.result.shape) // self.terms.domain[0]

    @property
    def halo(self) -> int:
        """Returns how many earlier frames cover a frame's first position, if there is a hop."""
        return self.hop and (self.terms.domain[-1] - 1) // self.hop


@dataclass(frozen=True)
class Fusion:
    """A Fusion holds all the code that is fused into one call of an operation."""

    prologues: tuple[FusedCode, ...] = ()
    epilogue: FusedCode | None = None
    stores_last: bool = False
    """This is set if nothing but the epilogue may write the arrays that it stores."""
    line_sum: LineSum | None = None
    """If this is given, the epilogue takes its result."""

    @property
    def codes(self) -> list[FusedCode]:
        terms = self.line_sum.terms if self.line_sum else None
        return [*self.prologues, *filter(None, [terms, self.epilogue])]

    def prologue(self, operand: int) -> FusedCode | None:
        return next((code for code in self.prologues if operand in code.function.arrays), None)

    def scratch(self, result: Buffer) -> Buffer:
        """Returns the buffer in which passes may work, as they would in an operation's one result.

        That is an array which the epilogue stores just as the result would lie, or a workspace.
        """
        if not (code := self.epilogue):
            return result
        function, (array,) = code.function, code.arrays
        axes = [axis for axis, size in enumerate(array.shape) if size > 1]
        for node, at in () if self.stores_last else function.accesses():
            is_alike = node.op == STORE and code.stored[node.value] == array
            if is_alike and all(function.is_coordinate(at[axis], axis) for axis in axes):
                return code.outputs[int(node.value)]
        return array.buffer("unfused result", Role.WORKSPACE)


UNFUSED = Fusion()
