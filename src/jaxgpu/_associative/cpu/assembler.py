"""This module turns a combine or its pullback into the instructions of the CPU's interpreter.

csrc/cpu/scan/tree/format.h describes the instructions, and the rows that they read and write.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._associative.combine import Combine, Pullback
from jaxgpu._associative.cpu.lanes import PART, LaneGraph, lane_dtype, part_count
from jaxgpu._associative.cpu.products import fused
from jaxgpu._associative.cpu.tuning import SCHEDULING_WINDOW
from jaxgpu._scalar.ir import CONSTANT, INPUT, Node, PackType, ScalarFunction, reached

# These lists and numbers are part of the bytecode's format.
_OPS = (
    *("fill", "copy", "dot", "dot_add"),
    *("to_int32", "to_uint32", "to_int64", "to_uint64", "to_float32", "to_float64"),
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min"),
    *("pow", "atan2", "nextafter", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p"),
    *("logistic", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "cbrt", "erf", "erfc", "lgamma"),
    *("floor", "ceil", "round_away", "round_even", "to_float16", "to_bfloat16"),
    *("eq", "ne", "lt", "le", "select", "bit_and", "bit_or", "bit_xor"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "population_count", "clz"),
    *("pick", "matmul"),
)
_TYPES = ("i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16")
_OPCODES = {
    (op, np.dtype(name)): len(_TYPES) * i + k
    for i, op in enumerate(_OPS)
    for k, name in enumerate(_TYPES)
}
_TEMPORARIES, _EARLIER, _LATER, _RESULT, _COTANGENT, _EARLIER_COTANGENT = range(6)
_FRAMES = 8


@dataclass(frozen=True)
class Row:
    """A Row lays out the fields of a state or a cotangent in slots, as a tile holds them."""

    fields: tuple[PackType, ...]

    def numbers(self, field: int) -> int:
        """Returns how many real numbers a field has."""
        return self.fields[field].size * part_count(self.fields[field].dtype)

    def width(self, field: int) -> int:
        """Returns how many slots each number of a field takes."""
        return _width(lane_dtype(self.fields[field].dtype))

    def slot(self, field: int, number: int = 0) -> int:
        return self._starts[field] + number * self.width(field)

    @property
    def words(self) -> list[int]:
        """Returns how many numbers take two slots, and how many take one."""
        indices = range(len(self.fields))
        return [sum(self.numbers(i) for i in indices if self.width(i) == each) for each in (2, 1)]

    @property
    def slots(self) -> int:
        wide, narrow = self.words
        return 2 * wide + narrow

    @functools.cached_property
    def _starts(self) -> dict[int, int]:
        starts, slot = {}, 0
        for field in sorted(range(len(self.fields)), key=lambda field: -self.width(field)):
            starts[field] = slot
            slot += self.numbers(field) * self.width(field)
        return starts


class Code(NamedTuple):
    """The Code of a function is 32-bit words. The first `setup_words` write its constants."""

    words: tuple[int, ...] = ()
    setup_words: int = 0
    slots: int = 0
    """The function's constants and temporaries take this many slots."""


class Machine(NamedTuple):
    """A Machine is all that the kernel knows of a combine, whatever the shape of the scan."""

    state: Row
    cotangent: Row
    codes: tuple[Code, Code, Code]
    """These combine two states, undo that in the down-sweep, and undo it in the up-sweep."""

    @property
    def words(self) -> list[int]:
        """Returns the bytecode's header and functions."""
        words = [*self.state.words, *self.cotangent.words]
        for code in self.codes:
            words += [code.setup_words, len(code.words), code.slots]
        for code in self.codes:
            padded = np.array(code.words + (0,) * (len(code.words) % 2), "<u4")
            words += padded.view("<i8").tolist()
        return words


@functools.lru_cache(maxsize=64)
def scan_machine(combine: Combine) -> Machine:
    state, graph = Row(combine.fields), LaneGraph()
    results = _placed(graph.inline(combine.function), state, _RESULT)
    code = _Assembler(graph.nodes, [(state, _EARLIER), (state, _LATER)]).code(results)
    return Machine(state, Row(()), (code, Code(), Code()))


@functools.lru_cache(maxsize=64)
def pullback_machine(pullback: Pullback) -> Machine:
    state, _, (combine, _, _) = scan_machine(pullback.combine)
    cotangent = Row(pullback.fields)
    down, up = (_undoing(function, state, cotangent) for function in (pullback.down, pullback.up))
    return Machine(state, cotangent, (combine, down, up))


def _undoing(function: ScalarFunction, state: Row, cotangent: Row) -> Code:
    """Assembles a function of a pullback, which adds to the earlier state's cotangent in place."""
    graph, count = LaneGraph(), len(cotangent.fields)
    packs = graph.inline(function)
    results = _placed(packs[count:], cotangent, _RESULT)
    for field, parts in enumerate(packs[:count]):
        lane = lane_dtype(cotangent.fields[field].dtype)
        for number, part in enumerate(parts):
            if graph.known(part) != 0:
                so_far = graph.input(len(function.inputs) + field, number, lane)
                operand = _operand(_EARLIER_COTANGENT, cotangent.slot(field, number))
                results[operand] = graph.call("add", lane, so_far, part)
    frames = [(state, _EARLIER), (state, _LATER)]
    frames += [(cotangent, _COTANGENT), (cotangent, _EARLIER_COTANGENT)]
    return _Assembler(graph.nodes, frames).code(results)


def _placed(packs: Sequence[Sequence[int]], row: Row, frame: int) -> dict[int, int]:
    """Maps the operand for each number of a row to the node that has its value."""
    return {
        _operand(frame, row.slot(field, number)): part
        for field, parts in enumerate(packs)
        for number, part in enumerate(parts)
    }


def _operand(frame: int, slot: int) -> int:
    return _FRAMES * slot + frame


def _width(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize // 4


def _interleaved(nodes: Sequence[Node], order: Sequence[int]) -> list[int]:
    """Sorts each window of the operations, so that independent ones of one kind come in runs.

    The interpreter dispatches a run only once, and the processor overlaps its instructions.
    """
    result = [index for index in order if not nodes[index].operands]
    operations = [index for index in order if nodes[index].operands]
    for start in range(0, len(operations), SCHEDULING_WINDOW):
        depths: dict[int, int] = {}
        for index in operations[start : start + SCHEDULING_WINDOW]:
            depths[index] = 1 + max(depths.get(each, 0) for each in nodes[index].operands)
        result += sorted(depths, key=lambda index: (depths[index], nodes[index].op))
    return result


class _Assembler:
    """An _Assembler orders the nodes, and reuses a slot after its last use."""

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[tuple[Row, int]]) -> None:
        self._nodes = nodes
        self._packs = [(row, frame, i) for row, frame in inputs for i in range(len(row.fields))]
        self._slots = 0
        self._free: dict[int, list[int]] = {1: [], 2: []}
        # Each node that has been computed has an operand for each of its parts.
        self._places: dict[int, list[int]] = {}

    def code(self, results: dict[int, int]) -> Code:
        """Returns the code that writes the node of each of `results` to its operand."""
        nodes = self._nodes = fused(self._nodes, list(results.values()))
        order = _interleaved(nodes, reached(nodes, results.values()))
        setup = [word for index in order if not nodes[index].operands for word in self._leaf(index)]
        homes = {self._part(node): operand for operand, node in results.items()}
        uses = Counter(self._owner(each) for index in order for each in self._read(index))
        uses.update(map(self._owner, results.values()))
        words: list[int] = []
        for index in order:
            node = nodes[index]
            if not node.operands:
                continue
            if self._owner(index) != index:
                self._places[index] = [self._places[node.operands[0]][node.value]]
                continue
            for owner in map(self._owner, node.operands):
                uses[owner] -= 1
                if uses[owner] == 0 and nodes[owner].operands:
                    self._free[self._node_width(owner)] += self._places[owner]
            self._places[index] = [
                homes.get((index, part)) or self._new_slot(index) for part in self._parts(index)
            ]
            words += self._instruction(index)
        for operand, index in results.items():
            if self._places[index] != [operand]:
                words += [_OPCODES["copy", nodes[index].dtype], operand, *self._places[index]]
        return Code((*setup, *words), len(setup), self._slots)

    def _owner(self, index: int) -> int:
        return self._part(index)[0]

    def _part(self, index: int) -> tuple[int, int]:
        """Returns the node whose slots hold a node, and which of its results that is."""
        node = self._nodes[index]
        return (node.operands[0], node.value) if node.op == PART else (index, 0)

    def _parts(self, index: int) -> range:
        op, dtype, _, value = self._nodes[index]
        return range(value[1] * value[2] if op == "matmul" else part_count(dtype))

    def _read(self, index: int) -> tuple[int, ...]:
        return self._nodes[index].operands if self._owner(index) == index else ()

    def _node_width(self, index: int) -> int:
        return _width(lane_dtype(self._nodes[index].dtype))

    def _new_slot(self, index: int) -> int:
        width = self._node_width(index)
        if self._free[width]:
            return self._free[width].pop()
        self._slots += width
        return _operand(_TEMPORARIES, self._slots - width)

    def _leaf(self, index: int) -> list[int]:
        """Places an input or a constant, and returns the instruction that a constant needs."""
        node = self._nodes[index]
        if node.op == INPUT:
            row, frame, field = self._packs[node.value[0]]
            self._places[index] = [_operand(frame, row.slot(field, node.value[1]))]
            return []
        assert node.op == CONSTANT
        self._places[index] = [self._new_slot(index)]
        bits = np.frombuffer(node.value.ljust(8, b"\0"), "<u4").tolist()
        return [_OPCODES["fill", node.dtype], *self._places[index], *bits]

    def _instruction(self, index: int) -> list[int]:
        node = self._nodes[index]
        operands = [self._places[each][0] for each in node.operands]
        if node.op == "matmul":
            dtype, rows, columns, count = node.value
            return [_OPCODES[node.op, dtype], rows, columns, *self._places[index], count, *operands]
        if node.op == "pick":
            operands.insert(1, len(operands) - 1)
        if node.op not in ("dot", "dot_add"):
            return [_OPCODES[node.op, node.value], *self._places[index], *operands]
        (dtype, *signs), first = node.value, int(node.op == "dot_add")
        terms = zip(signs, operands[first::2], operands[first + 1 :: 2], strict=True)
        head = [_OPCODES[node.op, dtype], *self._places[index], *operands[:first], len(signs)]
        return head + [word for term in terms for word in term]
