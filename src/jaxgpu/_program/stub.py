"""This module builds a Launch and its kernel's source, the *stub*, from the same expressions.

The launch's arguments and the kernel's parameters therefore cannot disagree.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgpu._program.expression import Argument, Defined, Definition, Expression, Placeholder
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


def scalar_type(scalar: Scalar) -> str:
    return "double" if isinstance(scalar.value, float) else "i64"


def template(name: str, *arguments: int | str) -> str:
    texts = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
    return f"{name}<{', '.join(texts)}>"


def launch(
    entry: str,
    *,
    header: str,
    function: str,
    arguments: Sequence[Argument],
    grid: int,
    block: int,
    shared_bytes: int = 0,
    resident_blocks: int = 1,
    cluster: int = 1,
    definition: Definition | None = None,
) -> Launch:
    """Returns a launch of a kernel that calls `function(arguments...)` from `header`.

    A header cuda/<family>/... declares the namespace jaxgpu::<family>. The compiler limits a
    thread's registers so that `resident_blocks` blocks can share a multiprocessor. Groups of
    `cluster` blocks start together, and the grid is rounded up to a whole number of groups.
    """
    parameters: list[Binding | Scalar] = []
    definitions = {definition: None} if definition else {}

    def render(argument: Argument) -> str:
        assert not isinstance(argument, Placeholder), f"{argument} was never filled in"
        if isinstance(argument, Defined):
            definitions[argument.definition] = None
        if isinstance(argument, Expression):
            opening, separator, closing = argument.syntax.value
            inner = separator.join(map(render, argument.arguments))
            return f"{argument.name}{opening}{inner}{closing}"
        if isinstance(argument, Binding | Scalar):
            parameters.append(argument)
            return f"p{len(parameters) - 1}"
        return str(argument)

    call = ",\n      ".join(map(render, arguments))
    signature = ", ".join(f"{_declare(p, parameters)} p{i}" for i, p in enumerate(parameters))
    clusters = f" __cluster_dims__({cluster}, 1, 1)" if cluster > 1 else ""
    headers = dict.fromkeys([header, *(name for each in definitions for name in each.headers)])
    source = "".join(f'#include "{name}"\n' for name in headers) + (
        f"using namespace jaxgpu;\n"
        f"using namespace jaxgpu::{header.split('/')[1]};\n"
        f"{''.join(each.text for each in definitions)}"
        f'extern "C" __global__ void __launch_bounds__({block}, {resident_blocks}){clusters}\n'
        f"{entry}({signature}) {{\n"
        f"  {function}(\n      {call});\n"
        f"}}\n"
    )
    grid = round_up(grid, cluster)
    return Launch(Kernel(entry, source), grid, block, shared_bytes, tuple(parameters))


def _declare(parameter: Binding | Scalar, parameters: Sequence[Binding | Scalar]) -> str:
    if isinstance(parameter, Scalar):
        return scalar_type(parameter)
    pointer = f"{'' if parameter.writes else 'const '}{c_type(parameter.buffer.dtype)}*"
    in_place = Binding(parameter.buffer, not parameter.writes) in parameters
    return pointer if in_place else f"{pointer} __restrict__"
