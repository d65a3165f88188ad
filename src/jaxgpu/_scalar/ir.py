"""This module defines the scalar IR: a list of typed operations in static single assignment form.

A Graph collects nodes while a jaxpr is lowered, and a ScalarFunction is the finished value.
"""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program.stub import has_c_type
from jaxgpu._scalar.ops import OPS

INPUT, CONSTANT = "input", "constant"
BOOL = np.dtype(np.bool_)
HALF_PRECISION = ("float16", "bfloat16")
"""No node has one of these types, because their values are computed in float32."""

MAX_NODES = 16384
"""A function may have this many nodes, which NVRTC compiles in about ten seconds."""


class Unsupported(Exception):
    """A function cannot be compiled.

    The message is a clause that can follow the word "because", and it speaks of "the function".
    """

    def about(self, name: str) -> str:
        """Returns the message with the caller's own name in place of "the function"."""
        return str(self).replace("the function", name)


class PackType(NamedTuple):
    """A pack is `size` numbers of one type, such as the entries of a small matrix."""

    dtype: np.dtype[Any]
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Node(NamedTuple):
    """A Node computes one number. Other nodes refer to it by its index in their list."""

    op: str
    """The operation is a key of OPS, or INPUT, or CONSTANT."""
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    """The operands are the indices of nodes that come before this one."""
    value: Any = None
    """A CONSTANT holds its bytes here. An INPUT holds the index of a pack and a position in it."""

    @property
    def number(self) -> Any:
        """Returns the value of a CONSTANT as a NumPy scalar."""
        return np.frombuffer(self.value, self.dtype)[0]

    def renumbered(self, new_index: Sequence[int] | Mapping[int, int]) -> "Node":
        """Returns this node for another list, in which its operands have these indices."""
        return self._replace(operands=tuple(new_index[each] for each in self.operands))


def _result_dtype(op: str, types: Sequence[np.dtype[Any]], given: Any) -> np.dtype[Any]:
    """Checks the types of the operands of `op`, and returns the type of its result."""
    row, dtype = OPS[op], types[-1]
    expected = [BOOL, dtype, dtype] if op == "select" else [dtype] * row.arity
    if list(types) != expected or dtype.kind not in row.kinds:
        raise Unsupported(f"the kernels have no {op} of {', '.join(map(str, types))}")
    if op == "bitcast" and (given.itemsize != dtype.itemsize or given.kind not in row.kinds):
        raise Unsupported(f"the kernels have no {op} from {dtype} to {given}")
    if row.result == "real" and dtype.kind == "c":
        return np.finfo(dtype).dtype
    if row.result == "complex":
        return np.promote_types(dtype, np.complex64)
    named: dict[str, np.dtype[Any]] = {"bool": BOOL, "given": given}
    return named.get(row.result, dtype)


class Graph:
    """A Graph holds nodes under construction. It shares equal nodes and folds integer constants."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        """Returns the index of `node`, which is appended unless an equal node is already there."""
        index = self._indices.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
        return index

    def constant(self, value: Any, dtype: np.dtype[Any]) -> int:
        return self.add(Node(CONSTANT, dtype, (), np.asarray(value).astype(dtype).tobytes()))

    def known(self, node: int) -> Any:
        """Returns the value of a node that is a constant, and None for any other node."""
        return self.nodes[node].number if self.nodes[node].op == CONSTANT else None

    def apply(self, op: str, *operands: int, dtype: np.dtype[Any] | None = None) -> int:
        """Returns the node for `op` of the operands. Only a cast or a bitcast takes a `dtype`."""
        nodes = [self.nodes[operand] for operand in operands]
        result = _result_dtype(op, [node.dtype for node in nodes], dtype)
        if op == "select" and (nodes[0].op == CONSTANT or operands[1] == operands[2]):
            return operands[2 if self.known(operands[0]) else 1]
        if op == "cast" and result == nodes[0].dtype:
            return operands[0]
        fold = OPS[op].fold
        if fold and all(node.op == CONSTANT and node.dtype.kind in "biu" for node in nodes):
            with np.errstate(over="ignore"):
                return self.constant(fold(*(node.number for node in nodes)), result)
        return self.add(Node(op, result, operands))

    def negated(self, condition: int) -> int:
        node = self.nodes[condition]
        return node.operands[0] if node.op == "bit_not" else self.apply("bit_not", condition)

    def function(
        self,
        inputs: Sequence[PackType],
        new_input: Mapping[int, int],
        results: Sequence[Sequence[int]],
    ) -> "ScalarFunction":
        """Returns the function that computes `results`, with only the nodes that they need.

        `new_input` maps the index of each pack that those nodes read to its index in `inputs`. The
        order of the nodes follows from the results alone, and not from how the graph was built.
        """
        new_index: dict[int, int] = {}
        kept: list[Node] = []
        for index in reached(self.nodes, (node for pack in results for node in pack)):
            node = self.nodes[index]
            if node.op == INPUT:
                pack, position = node.value
                node = node._replace(value=(new_input[pack], position))
            new_index[index] = len(kept)
            kept.append(node.renumbered(new_index))
        packs = tuple(tuple(new_index[node] for node in pack) for pack in results)
        return ScalarFunction(tuple(inputs), tuple(kept), packs)


def reached(nodes: Sequence[Node], roots: Iterable[int], given: Container[int] = ()) -> list[int]:
    """Returns the indices of the nodes that `roots` need, depth first, each after its operands.

    A node that is `given` needs none of its operands.
    """
    done: dict[int, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        index, ready = pending.pop()
        if ready:
            done[index] = None
        elif index not in done:
            pending.append((index, True))
            if index not in given:
                pending += [(operand, False) for operand in reversed(nodes[index].operands)]
    return list(done)


@dataclass(frozen=True, eq=False, repr=False)
class ScalarFunction:
    """A ScalarFunction maps packs of numbers to packs of numbers, with no loop or branch.

    The constructor validates every node, so that only well-formed text can reach a compiler. Two
    functions are equal if their fingerprints are.
    """

    inputs: tuple[PackType, ...]
    nodes: tuple[Node, ...]
    results: tuple[tuple[int, ...], ...]
    """Each result is a pack, which is given as the index of a node for each of its numbers."""

    def __post_init__(self) -> None:
        for index, node in enumerate(self.nodes):
            if not self._is_valid(index, node):
                raise ValueError(f"A scalar function is malformed at node {index}, {node}.")
        for pack in self.results:
            exists = all(0 <= node < len(self.nodes) for node in pack)
            if not exists or len({self.nodes[node].dtype for node in pack}) != 1:
                raise ValueError(f"A scalar function is malformed: its result {pack} is no pack.")

    def _is_valid(self, index: int, node: Node) -> bool:
        if not has_c_type(node.dtype) or node.dtype.name in HALF_PRECISION:
            return False
        if bool(node.operands) != (node.op in OPS):
            return False
        if node.op == CONSTANT:
            return isinstance(node.value, bytes) and len(node.value) == node.dtype.itemsize
        if node.op == INPUT:
            pack, position = node.value
            if pack not in range(len(self.inputs)):
                return False
            dtype, size = self.inputs[pack]
            return position in range(size) and dtype == node.dtype
        if node.op not in OPS or not all(0 <= operand < index for operand in node.operands):
            return False
        types = [self.nodes[operand].dtype for operand in node.operands]
        try:
            return _result_dtype(node.op, types, node.dtype) == node.dtype
        except Unsupported:
            return False

    @property
    def result_types(self) -> tuple[PackType, ...]:
        return tuple(PackType(self.nodes[pack[0]].dtype, len(pack)) for pack in self.results)

    def selected(self, inputs: Sequence[int], results: Sequence[int]) -> "ScalarFunction":
        """Returns the function from some `inputs` to some `results`, which must read no others."""
        graph = Graph()
        graph.nodes = list(self.nodes)
        types, places = [self.inputs[i] for i in inputs], {i: k for k, i in enumerate(inputs)}
        return graph.function(types, places, [self.results[i] for i in results])

    @cached_property
    def fingerprint(self) -> str:
        """Returns a hash of the whole content, which is the same in every process."""
        inputs = [(pack.dtype.str, pack.size) for pack in self.inputs]
        nodes = [(node.op, node.dtype.str, node.operands, node.value) for node in self.nodes]
        return hashlib.sha256(repr((inputs, nodes, self.results)).encode()).hexdigest()

    @cached_property
    def cost(self) -> int:
        """Returns about how many instructions a call takes. A complex operation counts fourfold."""
        return sum(
            OPS[node.op].cost * (4 if self.nodes[node.operands[-1]].dtype.kind == "c" else 1)
            for node in self.nodes
            if node.operands
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScalarFunction) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"ScalarFunction({self.fingerprint[:16]})"
