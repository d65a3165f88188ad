"""This module rewrites a ScalarFunction in the types and operations of the CPU's interpreter.

The interpreter's lanes hold real numbers of 32 or 64 bits. A boolean is 0 or 1, a narrow integer is
extended to 32 bits, and a complex number is a pair of lanes. In the rewritten nodes, the `value` of
an operation is the type of its operands. An operation with several results, such as the parts of a
complex number, is read through PART nodes, whose `value` is the index of a result.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxgpu._scalar.ir import BOOL, CONSTANT, INPUT, Graph, Node, ScalarFunction

Parts: TypeAlias = tuple[int, ...]
"""A number has one node if it is real, and two if it is complex."""

PART = "part"

_I32, _U32 = np.dtype(np.int32), np.dtype(np.uint32)
_MIRRORED = {"gt": "lt", "ge": "le"}


def lane_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type of the lanes that hold a number, or each of its parts."""
    if dtype.kind == "c":
        return np.finfo(dtype).dtype
    return dtype if dtype.itemsize >= 4 else _I32 if dtype.kind == "i" else _U32


def part_count(dtype: np.dtype[Any]) -> int:
    return 2 if dtype.kind == "c" else 1


class LaneGraph(Graph):
    """A LaneGraph collects the rewritten nodes. Its inputs are the parts of the packs' numbers."""

    def input(self, pack: int, part: int, dtype: np.dtype[Any]) -> int:
        return self.add(Node(INPUT, lane_dtype(dtype), (), (pack, part)))

    def call(self, op: str, dtype: np.dtype[Any], *operands: int, result: Any = None) -> int:
        """Returns the node for `op` in lanes of `dtype`. Its result has that type by default."""
        return self.add(Node(op, dtype if result is None else result, operands, dtype))

    def inline(self, function: ScalarFunction) -> list[list[int]]:
        """Adds a function's nodes, and returns the parts of the numbers of each of its results."""
        found: list[Parts] = []
        for node in function.nodes:
            lane, count = lane_dtype(node.dtype), part_count(node.dtype)
            if node.op == INPUT:
                pack, position = node.value
                parts = [self.input(pack, count * position + i, lane) for i in range(count)]
            elif node.op == CONSTANT:
                numbers = [node.number.real, node.number.imag] if count == 2 else [node.number]
                parts = [self.constant(number, lane) for number in numbers]
            else:
                dtype = function.nodes[node.operands[-1]].dtype
                parts = self._operation(node, dtype, [found[each] for each in node.operands])
            found.append(tuple(parts))
        return [[part for node in pack for part in found[node]] for pack in function.results]

    def _operation(self, node: Node, dtype: np.dtype[Any], operands: list[Parts]) -> list[int]:
        op, lane = node.op, lane_dtype(dtype)
        if op in ("stop_gradient", "complex"):
            return [part for operand in operands for part in operand]
        if op == "select":
            (which,), *cases = operands
            return [self._select(lane, which, *pair) for pair in zip(*cases, strict=True)]
        if op == "cast":
            return self._cast(operands[0], dtype, node.dtype)
        if dtype.kind == "c":
            return self._on_complex(op, dtype, *operands)
        reals = [part for (part,) in operands]
        if op == "bitcast":
            return [self._wrapped(reals[0], node.dtype)]
        if op in _MIRRORED:
            op, reals = _MIRRORED[op], reals[::-1]
        if op == "is_finite":
            op, reals = "lt", [self.call("abs", lane, *reals), self.constant(np.inf, lane)]
        if op in ("eq", "ne", "lt", "le"):
            return [self.call(op, lane, *reals, result=_U32)]
        if dtype.kind == "f":
            return [self.call(op, lane, *reals)]
        return [self._wrapped(self._on_integers(op, dtype, reals), dtype)]

    def _select(self, lane: np.dtype[Any], which: int, no: int, yes: int) -> int:
        """Selects, or extends a "pick" if this is the next select of the chain for `x[index]`."""
        test, before = self.nodes[which], self.nodes[no]
        if test.op == "le" and test.value.kind in "iu" and (place := self.known(test.operands[0])):
            index = self._as_index(test.operands[1], test.value)
            if place == 1:
                return self.call("pick", lane, index, no, yes)
            if before.op == "pick" and (before.operands[0], len(before.operands) - 1) == (
                index,
                place,
            ):
                return self.call("pick", lane, *before.operands, yes)
        return self.call("select", lane, which, no, yes)

    def _as_index(self, x: int, lane: np.dtype[Any]) -> int:
        """Returns a signed 32-bit integer that picks the same option as `x` does."""
        if lane == _I32:
            return x
        if lane.kind == "i":
            x = self.call("max", lane, x, self.constant(0, lane))
        x = self.call("min", lane, x, self.constant(np.iinfo(_I32).max, lane))
        return x if lane == _U32 else self.call("to_int32", lane, x, result=_I32)

    def _on_integers(self, op: str, dtype: np.dtype[Any], operands: Sequence[int]) -> int:
        """Returns a node whose low bits are the result."""
        lane, (x, *rest) = lane_dtype(dtype), operands

        def number(value: int) -> int:
            return self.constant(value, lane)

        if op == "bit_not":
            return self.call("bit_xor", lane, x, number(1 if dtype == BOOL else -1))
        if op == "neg":
            return self.call("sub", lane, number(0), x)
        if op == "abs":
            return self.call("max", lane, x, self._on_integers("neg", dtype, [x]))
        if op == "sign":
            lowest = number(-1 if dtype.kind == "i" else 0)
            return self.call("max", lane, self.call("min", lane, x, number(1)), lowest)
        if op in ("shift_right_logical", "population_count", "clz"):
            x = self._wrapped(x, np.dtype(f"u{dtype.itemsize}"))
        if op == "shift_right_arithmetic":
            x = self._wrapped(x, np.dtype(f"i{dtype.itemsize}"))
        result = self.call(op, lane, x, *rest)
        if op == "clz" and dtype != lane:
            return self.call("sub", lane, result, number(32 - 8 * dtype.itemsize))
        return result

    def _wrapped(self, x: int, dtype: np.dtype[Any]) -> int:
        """Extends the low bits of a lane as a narrow integer's are. Other types need nothing."""
        if dtype.itemsize >= 4 or dtype == BOOL:
            return x
        if dtype.kind == "u":
            return self.call("bit_and", _U32, x, self.constant(np.iinfo(dtype).max, _U32))
        spare = self.constant(32 - 8 * dtype.itemsize, _I32)
        raised = self.call("shift_left", _I32, x, spare)
        return self.call("shift_right_arithmetic", _I32, raised, spare)

    def _cast(self, parts: Parts, source: np.dtype[Any], target: np.dtype[Any]) -> list[int]:
        old, new, x = lane_dtype(source), lane_dtype(target), parts[0]
        if target == BOOL:
            return [self.call("ne", old, x, self.constant(0, old), result=_U32)]
        if old.kind == "f" and target.itemsize < 4:  # A float saturates.
            limits = np.iinfo(target)
            x = self.call("max", old, x, self.constant(limits.min, old))
            parts = (self.call("min", old, x, self.constant(limits.max, old)),)
        is_same = old.itemsize == new.itemsize and (old.kind == "f") == (new.kind == "f")
        cast = [
            part if is_same else self.call(f"to_{new.name}", old, part, result=new)
            for part in parts[: part_count(target)]
        ]
        if len(cast) < part_count(target):
            return [*cast, self.constant(0, new)]
        return [self._wrapped(part, target) for part in cast]

    def _on_complex(self, op: str, dtype: np.dtype[Any], z: Parts, w: Parts = ()) -> list[int]:
        lane = lane_dtype(dtype)
        if op in ("real", "imag"):
            return [z[op == "imag"]]
        if op == "conj":
            return [z[0], self.call("neg", lane, z[1])]
        if op in ("add", "sub", "neg"):
            return [self.call(op, lane, *(z + w)[i::2]) for i in range(2)]
        if op == "mul":
            (rr, ri), (ir, ii) = ([self.call(op, lane, a, b) for b in w] for a in z)
            return [self.call("sub", lane, rr, ii), self.call("add", lane, ri, ir)]
        if op in ("eq", "ne"):
            each = (self.call(op, lane, a, b, result=_U32) for a, b in zip(z, w, strict=True))
            return [self.call("bit_and" if op == "eq" else "bit_or", _U32, *each)]
        if op == "abs":
            return [self.call(op, dtype, *z, result=lane)]
        result = self.call(op, dtype, *z, *w)
        return [self.add(Node(PART, lane, (result,), part)) for part in range(2)]
