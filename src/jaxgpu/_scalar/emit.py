"""Writes a Combine as a scan operator in C++. Only numbers and our own names reach the text."""

import functools

import numpy as np

from jaxgpu._program.sizes import round_up
from jaxgpu._program.stub import c_type
from jaxgpu._scalar.ir import CONSTANT, EARLIER, LATER, Combine, Node
from jaxgpu._scalar.ops import OPS

NAME = "Combine"


def member(field: int) -> str:
    return f"&{NAME}::State::f{field}"


def state_bytes(combine: Combine) -> int:
    sizes = [field.dtype.itemsize for field in combine.fields]
    return round_up(sum(field.nbytes for field in combine.fields), max(sizes))


@functools.lru_cache(maxsize=64)
def operator(combine: Combine) -> str:
    fields = list(enumerate(combine.fields))
    numbers = [f"f{i}[{j}]" for i, field in fields for j in range(field.size)]
    # The widest types come first, so that the only padding is at the end.
    members = sorted(fields, key=lambda each: -each[1].dtype.itemsize)
    lines = [
        f"struct {NAME} {{",
        "  struct State {",
        *(f"    {c_type(field.dtype)} f{i}[{field.size}];" for i, field in members),
        "  };",
        f"  static JAXGPU_INLINE State combine([[maybe_unused]] State {EARLIER},",
        f"      [[maybe_unused]] State {LATER}) {{",
        *(
            f"    const {c_type(node.dtype)} v{i} = {_expression(node, numbers)};"
            for i, node in enumerate(combine.nodes)
        ),
        "    State both;",
        *(f"    both.{n} = v{i};" for n, i in zip(numbers, combine.results, strict=True)),
        "    return both;",
        "  }",
        "};",
    ]
    return "".join(f"{line}\n" for line in lines)


def _expression(node: Node, numbers: list[str]) -> str:
    if node.op in (EARLIER, LATER):
        return f"{node.op}.{numbers[node.value]}"
    if node.op == CONSTANT:
        return _literal(node.number)
    given = f"<{c_type(node.dtype)}>" if OPS[node.op].result == "given" else ""
    return f"op::{node.op}{given}({', '.join(f'v{operand}' for operand in node.operands)})"


def _literal(number: np.generic) -> str:
    """By its bits, which keeps infinities, NaNs and the sign of zero."""
    if number.dtype.kind == "c":
        return f"op::complex({_literal(number.real)}, {_literal(number.imag)})"
    size = number.dtype.itemsize
    bits = f"u{8 * size}({int(number.view(f'u{size}')):#x}u)"
    return f"same_bits<{c_type(number.dtype)}>({bits})"
