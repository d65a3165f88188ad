"""This module writes a ScalarFunction as C++ statements, one for each node.

The statements call the functions of csrc/core/*scalars.h. Only numbers and the package's own names
reach the text, and never a name from the user's program.
"""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program.stub import c_type
from jaxgpu._scalar.ir import CONSTANT, INPUT, Node, ScalarFunction
from jaxgpu._scalar.ops import OPS


def statements(function: ScalarFunction, inputs: Sequence[str]) -> list[str]:
    """Returns the statements that define a `variable` for each node.

    `inputs` has a C++ expression for each input pack, which is an array of its numbers.
    """
    return [
        f"const {c_type(node.dtype)} {variable(index)} = {_input_or_expression(node, inputs)};"
        for index, node in enumerate(function.nodes)
    ]


def variable(node: int) -> str:
    """Returns the name of the C++ variable that holds the value of a node."""
    return f"v{node}"


def _input_or_expression(node: Node, inputs: Sequence[str]) -> str:
    if node.op == INPUT:
        pack, position = node.value
        return f"{inputs[pack]}[{position}]"
    return expression(node, "op")


def expression(node: Node, namespace: str) -> str:
    """Writes a constant, or a call of the function in `namespace` that does an operation."""
    if node.op == CONSTANT:
        return _literal(node.number)
    given = f"<{c_type(node.dtype)}>" if node.op in OPS and OPS[node.op].result == "given" else ""
    return f"{namespace}::{node.op}{given}({', '.join(map(variable, node.operands))})"


def _literal(number: np.generic) -> str:
    """Writes a number as its bits, which keeps infinities, NaNs and the sign of zero."""
    if number.dtype.kind == "c":
        return f"op::complex({_literal(number.real)}, {_literal(number.imag)})"
    size = number.dtype.itemsize
    bits = f"u{8 * size}({int(number.view(f'u{size}')):#x}u)"
    return f"same_bits<{c_type(number.dtype)}>({bits})"
