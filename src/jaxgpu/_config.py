"""This module reads each setting from the environment when it is needed."""

import os
import string
from pathlib import Path

_FALLBACK_POLICIES = ("allow", "warn", "error")
_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def _text(variable: str) -> str:
    """Returns a variable's value, without any blanks and quotes around it."""
    return os.environ.get(variable, "").strip(string.whitespace + "'\"")


def _path(variable: str) -> str:
    """Returns a variable's value, with `~` and `$NAME` expanded as a shell would."""
    return os.path.expanduser(os.path.expandvars(_text(variable)))


def _choice(variable: str, choices: tuple[str, ...]) -> str | None:
    choice = _text(variable).lower() or None
    if choice not in (None, *choices):
        raise ValueError(
            f"{variable} is {_text(variable)!r}; set it to one of {', '.join(choices)}, "
            "or unset it."
        )
    return choice


def cache_directory() -> Path | None:
    """Returns the folder for compiled kernels, or None for a user with no home folder."""
    if chosen := _path("JAXGPU_CACHE_DIR"):
        return None if chosen.startswith("~") else Path(chosen)
    # The XDG specification says to ignore a relative path.
    folders = (_path("XDG_CACHE_HOME"), os.path.expanduser("~/.cache"))
    return next((Path(folder, "jaxgpu") for folder in folders if os.path.isabs(folder)), None)


def target_name() -> str | None:
    return _text("JAXGPU_TARGET").lower() or None


def instruction_set() -> str | None:
    return _choice("JAXGPU_CPU_ISA", _INSTRUCTION_SETS)


def fallback_policy() -> str:
    return _choice("JAXGPU_FALLBACK", _FALLBACK_POLICIES) or "warn"
