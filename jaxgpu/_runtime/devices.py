"""Which GPU to plan for."""

import jax

from jaxgpu import _config
from jaxgpu._errors import NoDeviceError
from jaxgpu._program.target import Target, target_named


def cuda_target() -> Target:
    """The Target that `JAXGPU_TARGET` names, or else that of this process's first GPU."""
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
    memory = (device.memory_stats() or {}).get("bytes_limit")
    return target_named(f"sm_{device.compute_capability.replace('.', '')}", memory or None)


def default_platform() -> str:
    """The platform that `jit` lowers for by default. JAX calls both CUDA and ROCm "gpu"."""
    platform = jax.default_backend()
    if platform != "gpu":
        return platform
    return "cuda" if "cuda" in jax.devices()[0].client.platform_version.lower() else "rocm"
