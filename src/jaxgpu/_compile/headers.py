"""Finds the kernel headers that a stub includes."""

import functools
import re
from pathlib import Path

_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def include_directory() -> Path:
    package = Path(__file__).parents[1]
    shipped = package / "_include"
    return shipped if shipped.is_dir() else package.parents[1] / "csrc"


@functools.cache
def _read(name: str) -> str | None:
    path = include_directory() / name
    return path.read_text(encoding="utf-8") if path.is_file() else None


def included_by(source: str) -> dict[str, str]:
    """The text of each header that `source` reaches. A missing one is the compiler's to report."""
    found: dict[str, str] = {}
    pending = _INCLUDE.findall(source)
    while pending:
        name = pending.pop()
        if name not in found and (text := _read(name)) is not None:
            found[name] = text
            pending += _INCLUDE.findall(text)
    return dict(sorted(found.items()))
