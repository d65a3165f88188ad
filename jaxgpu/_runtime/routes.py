"""Chooses between jaxgpu's kernels and JAX's operations. Lowering and `explain` both ask here."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.core import ShapedArray

from jaxgpu._errors import JaxGpuError
from jaxgpu._program.model import Program
from jaxgpu._program.target import CpuTarget, Target
from jaxgpu._program.validation import validate
from jaxgpu._runtime.backends import BACKENDS, Backend
from jaxgpu._runtime.operation import JaxRoute, Operation


@dataclass(frozen=True)
class KernelRoute:
    backend: Backend
    target: Target | CpuTarget
    program: Program


def choose_route(
    operation: Operation,
    operands: Sequence[ShapedArray],
    params: Mapping[str, Any],
    platform: str,
    target: Target | None = None,
) -> KernelRoute | JaxRoute:
    backend = BACKENDS.get(platform)
    if (refusal := operation.refusal(**params)) is not None:
        return refusal if backend else JaxRoute(refusal.reason)
    if backend is None:
        return JaxRoute(f"jaxgpu has no kernels for the {platform} platform")
    arrays = [*operands, *operation.result_types(operands, **params)]
    sizes = [size for array in arrays for size in array.shape]
    if any(map(jax.export.is_symbolic_dim, [*sizes, *jax.tree.leaves(dict(params))])):
        return JaxRoute("a shape is symbolic", fix="export with static shapes")
    if 0 in sizes:
        return JaxRoute("an array is empty")
    return _planned(operation, operands, params, backend, target or backend.target())


def _planned(
    operation: Operation,
    operands: Sequence[ShapedArray],
    params: Mapping[str, Any],
    backend: Backend,
    target: Target | CpuTarget,
) -> KernelRoute | JaxRoute:
    if isinstance(target, Target):
        program = operation.plan(operands, target, **params)
    elif isinstance(found := operation.plan_on_cpu(operands, **params), JaxRoute):
        return found
    else:
        program = found
    validate(program, target)
    return KernelRoute(backend, target, program)


_warned: set[str] = set()


def report_fallback(label: str, route: JaxRoute, policy: str) -> None:
    """Does what `policy`, from `JAXGPU_FALLBACK`, asks, if `route` is a fallback."""
    if route.fix is None:
        return
    cause = f"jaxgpu.{label} runs JAX's operations instead of its kernels, because {route.reason}"
    fix = f"{route.fix}, or set JAXGPU_FALLBACK=allow"
    if policy == "error":
        raise JaxGpuError(cause, fix)
    if policy == "warn" and cause not in _warned:
        _warned.add(cause)
        warnings.warn(f"{cause}. Fix: {fix}.", RuntimeWarning, stacklevel=1)
