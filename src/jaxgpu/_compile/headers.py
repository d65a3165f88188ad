"""This module finds the kernel headers that a stub includes."""

import functools
import re
from pathlib import Path

_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def include_directory() -> Path:
    """Returns the folder of the headers: the wheel's copy, or csrc/ in an editable install."""
    package = Path(__file__).parents[1]
    shipped = package / "_include"
    return shipped if shipped.is_dir() else package.parents[1] / "csrc"


@functools.cache
def _read(name: str) -> str | None:
    path = include_directory() / name
    return path.read_text(encoding="utf-8") if path.is_file() else None


def included_by(source: str) -> dict[str, str]:
    """Returns the text of each header that `source` reaches. NVRTC reports any that is missing."""
    found: dict[str, str] = {}
    pending = _INCLUDE.findall(source)
    while pending:
        name = pending.pop()
        if name not in found and (text := _read(name)) is not None:
            found[name] = text
            pending += _INCLUDE.findall(text)
    return dict(sorted(found.items()))
