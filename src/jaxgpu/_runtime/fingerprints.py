"""Descriptions that are the same in every process, and differ wherever the things described do."""

import dataclasses
import enum
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxgpu._compile.headers import include_directory


def described(value: Any) -> str:
    """Unlike `repr`, it leaves nothing out: it refuses a type that it does not know."""
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__name__ + described(fields)
    if isinstance(value, tuple | list):
        return f"({','.join(map(described, value))})"
    if isinstance(value, int | float | str | bytes | enum.Enum | np.dtype | np.generic | None):
        return repr(value)
    raise TypeError(f"jaxgpu cannot fingerprint a parameter of type {type(value).__name__}.")


def _of_source() -> str:
    headers = include_directory()
    paths = [
        *Path(__file__).parents[1].rglob("*.py"),
        *headers.rglob("*.cuh"),
        *headers.glob("core/*"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


# The planners and the GPU's kernels can change within one version. They are read on import, since
# the files can also change under a process that goes on running the old code.
SOURCE = _of_source()
