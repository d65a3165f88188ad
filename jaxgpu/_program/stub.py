"""Builds a Launch and its kernel's stub from one expression, so that they cannot disagree.

In the expression, an int or a str is written into the source, where the compiler folds it.
A Binding or a Scalar becomes a kernel parameter, and so changes without a new compilation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxgpu._program.model import Binding, Kernel, Launch, Scalar
from jaxgpu._program.sizes import round_up

_C_TYPES = {
    "bool": "bool",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "uint16": "u16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


def has_c_type(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _C_TYPES


def c_type(dtype: np.dtype[Any]) -> str:
    return _C_TYPES[dtype.name]


def template(name: str, *arguments: int | str) -> str:
    texts = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
    return f"{name}<{', '.join(texts)}>"


class Make:
    """The C++ aggregate `name{fields...}`."""

    opening, separator, closing = "{", ", ", "}"

    def __init__(self, name: str, *fields: "Expression") -> None:
        self.name = name
        self.fields = fields


class Call(Make):
    """The call `name(fields...)`."""

    opening, closing = "(", ")"


class Lambda(Make):
    """A function of one parameter, which `name` declares, whose statements are the fields."""

    opening, separator, closing = " {\n        ", ";\n        ", ";\n      }"

    def __init__(self, parameter: str, *statements: Call) -> None:
        super().__init__(f"[&]({parameter})", *statements)


Expression: TypeAlias = Make | Binding | Scalar | int | str


class Definition(NamedTuple):
    """Generated C++ that goes ahead of a kernel, and one more header that it needs."""

    header: str
    text: str


def launch(
    entry: str,
    *,
    header: str,
    function: str,
    arguments: Sequence[Expression],
    grid: int,
    block: int,
    shared_bytes: int = 0,
    resident_blocks: int = 1,
    cluster: int = 1,
    definition: Definition | None = None,
) -> Launch:
    """A launch of a kernel that calls `function(arguments...)` from `header`.

    A header cuda/<family>/... declares the namespace jaxgpu::<family>. The compiler keeps to as
    few registers as let `resident_blocks` share a multiprocessor. Each `cluster` blocks start
    together, and the grid is rounded up to a whole number of those.
    """
    parameters: list[Binding | Scalar] = []

    def render(expression: Expression) -> str:
        if isinstance(expression, Make):
            fields = expression.separator.join(map(render, expression.fields))
            return f"{expression.name}{expression.opening}{fields}{expression.closing}"
        if isinstance(expression, Binding | Scalar):
            parameters.append(expression)
            return f"p{len(parameters) - 1}"
        return str(expression)

    call = ",\n      ".join(map(render, arguments))
    signature = ", ".join(f"{_declare(p, parameters)} p{i}" for i, p in enumerate(parameters))
    clusters = f" __cluster_dims__({cluster}, 1, 1)" if cluster > 1 else ""
    headers = [header, definition.header] if definition else [header]
    source = "".join(f'#include "{name}"\n' for name in headers) + (
        f"using namespace jaxgpu;\n"
        f"using namespace jaxgpu::{header.split('/')[1]};\n"
        f"{definition.text if definition else ''}"
        f'extern "C" __global__ void __launch_bounds__({block}, {resident_blocks}){clusters}\n'
        f"{entry}({signature}) {{\n"
        f"  {function}(\n      {call});\n"
        f"}}\n"
    )
    grid = round_up(grid, cluster)
    return Launch(Kernel(entry, source), grid, block, shared_bytes, tuple(parameters))


def _declare(parameter: Binding | Scalar, parameters: Sequence[Binding | Scalar]) -> str:
    if isinstance(parameter, Scalar):
        return "double" if isinstance(parameter.value, float) else "i64"
    pointer = f"{'' if parameter.writes else 'const '}{c_type(parameter.buffer.dtype)}*"
    in_place = Binding(parameter.buffer, not parameter.writes) in parameters
    return pointer if in_place else f"{pointer} __restrict__"
