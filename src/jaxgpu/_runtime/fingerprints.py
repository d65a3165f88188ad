"""This module describes values and jaxgpu's own source, for the keys of JAX's persistent cache.

A description is the same in every process, and differs wherever the things described differ.
"""

import dataclasses
import enum
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxgpu._compile.headers import include_directory


def described(value: Any) -> str:
    """Returns a text for `value`. Unlike `repr`, it refuses a type that it might not show whole."""
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__name__ + described(fields)
    if isinstance(value, tuple | list):
        return f"({','.join(map(described, value))})"
    if isinstance(value, int | float | str | bytes | enum.Enum | np.dtype | np.generic | None):
        return repr(value)
    raise TypeError(f"jaxgpu cannot fingerprint a parameter of type {type(value).__name__}.")


def _hash_source() -> str:
    headers = include_directory()
    paths = [
        *Path(__file__).parents[1].rglob("*.py"),
        *headers.rglob("*.cuh"),
        *headers.glob("core/*"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


# The planners and the GPU's kernels can change within one version, so their source is hashed. That
# happens on import, since the files can change under a process that goes on running old code.
SOURCE = _hash_source()
