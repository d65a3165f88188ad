"""A typed scalar IR for the combination of two states."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program.stub import has_c_type
from jaxgpu._scalar.ops import OPS

EARLIER, LATER, CONSTANT = "earlier", "later", "constant"
BOOL = np.dtype(np.bool_)

# What a thread can hold, with spills, and what NVRTC compiles in a few seconds. An 8 x 8 matrix
# beside a vector and some flags is within both, in any type and in the log semiring too.
MAX_STATE_NUMBERS = 160
MAX_STATE_BYTES = 1280
MAX_NODES = 8192


class Unsupported(Exception):
    """A combine gets no kernel. The message says why, to follow the word "because"."""


class Node(NamedTuple):
    op: str
    """A key of OPS, or EARLIER, LATER or CONSTANT."""
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    """The indices of nodes that come before it."""
    value: Any = None
    """Which number of its state an input is, or the bytes of a constant."""

    @property
    def number(self) -> Any:
        return np.frombuffer(self.value, self.dtype)[0]


def _result_dtype(op: str, types: Sequence[np.dtype[Any]], given: Any) -> np.dtype[Any]:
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
    """Nodes under construction. Equal ones are shared, and constant indices are folded."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
        return number

    def constant(self, value: Any, dtype: np.dtype[Any]) -> int:
        return self.add(Node(CONSTANT, dtype, (), np.asarray(value).astype(dtype).tobytes()))

    def known(self, node: int) -> Any:
        """Its value if it is a constant, or else None."""
        return self.nodes[node].number if self.nodes[node].op == CONSTANT else None

    def apply(self, op: str, *operands: int, dtype: np.dtype[Any] | None = None) -> int:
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

    def combine(
        self, fields: Sequence["Field"], inputs: Sequence[Any], results: Sequence[int]
    ) -> "Combine":
        """What `results` need, in an order that depends on nothing else.

        `inputs` has the `value` of the input nodes for each number of the state.
        """
        position = {value: index for index, value in enumerate(inputs)}
        renumbered: dict[int, int] = {}
        kept: list[Node] = []
        for number in reached(self.nodes, results):
            node = self.nodes[number]
            if node.op in (EARLIER, LATER):
                node = node._replace(value=position[node.value])
            renumbered[number] = len(kept)
            kept.append(node._replace(operands=tuple(renumbered[each] for each in node.operands)))
        return Combine(tuple(fields), tuple(kept), tuple(renumbered[each] for each in results))


def reached(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """The nodes that `roots` need, depth first, each after its operands."""
    done: dict[int, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        number, ready = pending.pop()
        if ready:
            done[number] = None
        elif number not in done:
            pending.append((number, True))
            pending += [(operand, False) for operand in reversed(nodes[number].operands)]
    return list(done)


def closure(direct: Sequence[frozenset[int]]) -> list[frozenset[int]]:
    """Each index with all that it reaches, given those that each reaches in one step."""
    needs = [each | {index} for index, each in enumerate(direct)]
    while (wider := [n.union(*(needs[i] for i in n)) for n in needs]) != needs:
        needs = wider
    return needs


class Field(NamedTuple):
    """One array's share of a state."""

    dtype: np.dtype[Any]
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def fits(fields: Sequence[Field]) -> bool:
    numbers = sum(field.size for field in fields)
    nbytes = sum(field.nbytes for field in fields)
    return numbers <= MAX_STATE_NUMBERS and nbytes <= MAX_STATE_BYTES


@dataclass(frozen=True, eq=False, repr=False)
class Combine:
    """A state is the numbers of its fields in turn, and `results` has a node for each of them."""

    fields: tuple[Field, ...]
    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    def __post_init__(self) -> None:
        state = [field.dtype for field in self.fields for _ in range(field.size)]
        for number, node in enumerate(self.nodes):
            if not self._is_valid(number, node, state):
                raise ValueError(f"A combine is malformed at node {number}, {node}.")
        within = all(0 <= result < len(self.nodes) for result in self.results)
        if not within or [self.nodes[result].dtype for result in self.results] != state:
            raise ValueError("A combine is malformed: its results are not of its state's types.")

    def _is_valid(self, number: int, node: Node, state: Sequence[np.dtype[Any]]) -> bool:
        if not has_c_type(node.dtype) or node.dtype.name in ("float16", "bfloat16"):
            return False
        if bool(node.operands) != (node.op in OPS):
            return False
        if node.op == CONSTANT:
            return isinstance(node.value, bytes) and len(node.value) == node.dtype.itemsize
        if node.op in (EARLIER, LATER):
            return node.value in range(len(state)) and state[node.value] == node.dtype
        if node.op not in OPS or not all(0 <= operand < number for operand in node.operands):
            return False
        types = [self.nodes[operand].dtype for operand in node.operands]
        try:
            return _result_dtype(node.op, types, node.dtype) == node.dtype
        except Unsupported:
            return False

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the whole content, the same in every process."""
        fields = [(field.dtype.str, field.size) for field in self.fields]
        nodes = [(node.op, node.dtype.str, node.operands, node.value) for node in self.nodes]
        return hashlib.sha256(repr((fields, nodes, self.results)).encode()).hexdigest()

    @cached_property
    def cost(self) -> int:
        """Roughly, in instructions."""
        return sum(
            OPS[node.op].cost * (4 if self.nodes[node.operands[-1]].dtype.kind == "c" else 1)
            for node in self.nodes
            if node.operands
        )

    @cached_property
    def places(self) -> list[range]:
        """Of each field's numbers in the state."""
        ends = itertools.accumulate(field.size for field in self.fields)
        return [range(end - field.size, end) for field, end in zip(self.fields, ends, strict=True)]

    @cached_property
    def needs(self) -> list[frozenset[int]]:
        """For each field, those that a scan must carry in order to give it, itself included."""
        owners = [field for field, places in enumerate(self.places) for _ in places]
        read = []
        for places in self.places:
            nodes = (self.nodes[n] for n in reached(self.nodes, [self.results[i] for i in places]))
            read.append(frozenset(owners[n.value] for n in nodes if n.op in (EARLIER, LATER)))
        return closure(read)

    def passes_on(self, field: int) -> bool:
        """Whether its result is that of the later state, as a constant's is."""
        nodes = {i: self.nodes[self.results[i]] for i in self.places[field]}
        return all((node.op, node.value) == (LATER, i) for i, node in nodes.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combine) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Combine({self.fingerprint[:16]})"
