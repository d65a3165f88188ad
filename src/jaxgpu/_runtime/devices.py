"""This module finds out which GPU or CPU to plan for."""

from typing import Any

import jax

from jaxgpu import _compat, _config, _native
from jaxgpu._errors import BackendUnavailableError, NoDeviceError
from jaxgpu._program.target import CpuTarget, Target, target_named


def cuda_target() -> Target:
    """Returns the Target that `JAXGPU_TARGET` names, or else that of this process's first GPU."""
    if (name := _config.target_name()) is not None:
        try:
            return target_named(name)
        except ValueError as error:
            raise ValueError(f"JAXGPU_TARGET: {error}") from None
    try:
        device = jax.local_devices(backend="cuda")[0]
    except RuntimeError as error:
        raise NoDeviceError(
            "jaxgpu was asked for a GPU plan, and JAX sees no NVIDIA GPU",
            "set JAXGPU_TARGET to the card to plan for, such as sm_90, or install the cuda12 or "
            "cuda13 extra on a machine that has one",
        ) from error
    name = f"sm_{device.compute_capability.replace('.', '')}"
    return target_named(name, _memory_limit(device), getattr(device, "core_count", None))


def _memory_limit(device: Any) -> int | None:
    """Returns the bytes that JAX may allocate, or None if the allocator has no fixed limit.

    Only XLA's own pool keeps to `bytes_limit`. CUDA's asynchronous pool grows past it.
    """
    if _compat.gpu_allocator() not in ("default", "bfc"):
        return None
    return (device.memory_stats() or {}).get("bytes_limit") or None


def cpu_target() -> CpuTarget:
    """Returns the instruction set that `JAXGPU_CPU_ISA` names, or else this processor's widest."""
    available, forced = _native.instruction_sets(), _config.instruction_set()
    if forced not in (None, *available):
        raise BackendUnavailableError(
            f"JAXGPU_CPU_ISA is {forced}, which this processor cannot run",
            f"unset it, or set it to {' or '.join(available)}",
        )
    return CpuTarget(forced or available[-1], is_forced=forced is not None)


def default_platform() -> str:
    """Returns the platform that `jit` lowers for by default. JAX calls both CUDA and ROCm "gpu"."""
    platform = jax.default_backend()
    if platform != "gpu":
        return platform
    return "cuda" if "cuda" in jax.devices()[0].client.platform_version.lower() else "rocm"


def expected_platform() -> str:
    """Guesses, while tracing, which platform will run the code. Only speed may depend on this."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    platform = getattr(device, "platform", device)
    return "cpu" if platform == "cpu" else default_platform()
