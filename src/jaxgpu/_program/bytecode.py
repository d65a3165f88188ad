"""This module builds a Launch of a CPU kernel.

The CPU's kernels are compiled ahead of time, so a launch carries no machine code. It carries
*bytecode*: 64-bit words that say what to do, which csrc/cpu/bytecode.h reads.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxgpu._program.model import Binding, Kernel, Launch

# The order is that of the enum Type in csrc/cpu/bytecode.h.
_TYPES = (
    "bool",
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def type_code(dtype: np.dtype[Any]) -> int:
    return _TYPES.index(dtype.name)


def launch(
    entry: str, words: Iterable[int | float], bindings: Sequence[Binding], tasks: int
) -> Launch:
    """Returns a launch. A float among the words becomes a double, and anything else an integer."""
    texts = (float(word).hex() if isinstance(word, float) else str(int(word)) for word in words)
    return Launch(Kernel(entry, " ".join(texts)), tasks, 1, 0, tuple(bindings))


def assembled(kernel: Kernel) -> bytes:
    return b"".join(map(_word, kernel.source.split()))


def _word(text: str) -> bytes:
    if text.lstrip("-").isdigit():
        return struct.pack("<q", int(text))
    return struct.pack("<d", float.fromhex(text))
