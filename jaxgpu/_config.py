"""Settings. Each is read from the environment when it is needed."""

import os
from pathlib import Path

_FALLBACK_POLICIES = ("allow", "warn", "error")
_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def cache_directory() -> Path | None:
    """Where compiled kernels are kept, or None for a user with no home to keep them in."""
    try:
        if chosen := os.environ.get("JAXGPU_CACHE_DIR"):
            return Path(chosen).expanduser()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxgpu"
    except RuntimeError:
        return None


def target_name() -> str | None:
    return os.environ.get("JAXGPU_TARGET") or None


def instruction_set() -> str | None:
    name = os.environ.get("JAXGPU_CPU_ISA") or None
    if name not in (None, *_INSTRUCTION_SETS):
        raise ValueError(
            f"JAXGPU_CPU_ISA is {name!r}; set it to one of {', '.join(_INSTRUCTION_SETS)}, "
            "or unset it."
        )
    return name


def fallback_policy() -> str:
    policy = os.environ.get("JAXGPU_FALLBACK") or "warn"
    if policy not in _FALLBACK_POLICIES:
        raise ValueError(
            f"JAXGPU_FALLBACK is {policy!r}; set it to one of {', '.join(_FALLBACK_POLICIES)}."
        )
    return policy
