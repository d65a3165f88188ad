"""This module writes the nodes of a scalar function as C++ statements.

The statements call the functions of csrc/core/*scalars.h. Only numbers and the package's own names
reach the text, and never a name from the user's program.
"""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program.stub import c_type
from jaxgpu._scalar.ir import CONSTANT, INPUT, Node
from jaxgpu._scalar.ops import OPS


def statement(index: int, node: Node, inputs: Sequence[str], namespace: str) -> str:
    """Returns the statement that defines the `variable` of a node.

    `inputs` has a C++ expression for each input pack, which is an array of its numbers.
    """
    if node.op == INPUT:
        pack, position = node.value
        value = f"{inputs[pack]}[{position}]"
    else:
        value = expression(node, namespace)
    return f"const {c_type(node.dtype)} {variable(index)} = {value};"


def variable(node: int) -> str:
    """Returns the name of the C++ variable that holds the value of a node."""
    return f"v{node}"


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
