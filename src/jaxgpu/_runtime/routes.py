"""This module chooses a call's *route*: jaxgpu's kernels or JAX's own operations.

Lowering and `explain` both ask here, so `explain` reports what will really run.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import jax
from jax.core import ShapedArray

from jaxgpu._errors import JaxGpuError
from jaxgpu._program.model import Program
from jaxgpu._program.target import OLDEST_CAPABILITY, CpuTarget, Target
from jaxgpu._program.validation import validate
from jaxgpu._runtime.backends import BACKENDS, Backend, Settings
from jaxgpu._runtime.operation import JaxRoute, Operation, P

SYMBOLIC = JaxRoute("a shape is symbolic", fix="export with static shapes")
EMPTY = JaxRoute("an array is empty")


@dataclass(frozen=True)
class KernelRoute:
    """A KernelRoute says that jaxgpu's kernels run a call, and holds their Program."""

    backend: Backend
    target: Target | CpuTarget
    program: Program


def choose_route(
    operation: Operation[P],
    operands: Sequence[ShapedArray],
    params: P,
    platform: str,
    target: Target | None = None,
) -> KernelRoute | JaxRoute:
    if (route := without_plan(operation, operands, params, platform, target)) is not None:
        return route
    if (route := faster_in_xla(operation, operands, params, platform, target)) is not None:
        return route
    settings = Settings(platform, BACKENDS[platform], target) if target else Settings.now(platform)
    if isinstance(settings.target, Target):
        plan: Program | JaxRoute = operation.plan(operands, settings.target, params)
    else:
        plan = operation.plan_on_cpu(operands, params)
    if isinstance(plan, JaxRoute):
        return plan
    validate(plan, settings.target)
    return KernelRoute(settings.backend, settings.target, plan)


def without_plan(
    operation: Operation[P],
    operands: Sequence[ShapedArray],
    params: P,
    platform: str,
    target: Target | None = None,
) -> JaxRoute | None:
    """Returns JAX's route if the call must take it however it is split over devices, or None."""
    if (refusal := operation.refusal(params)) is not None:
        return refusal if platform in BACKENDS else JaxRoute(refusal.reason)
    if platform not in BACKENDS:
        return JaxRoute(f"jaxgpu has no kernels for the {platform} platform")
    arrays = [*operands, *operation.result_types(operands, params)]
    sizes = [size for array in arrays for size in array.shape]
    if any(map(jax.export.is_symbolic_dim, [*sizes, *jax.tree.leaves(vars(params))])):
        return SYMBOLIC
    if 0 in sizes:
        return EMPTY
    card = target or Settings.now(platform).target
    if isinstance(card, Target) and not card.has_kernels:
        reason = (
            f"the GPU is {card.name}, and jaxgpu's kernels need sm_{OLDEST_CAPABILITY} or later"
        )
        return JaxRoute(reason, fix="use a newer card")
    return None


def faster_in_xla(
    operation: Operation[P],
    operands: Sequence[ShapedArray],
    params: P,
    platform: str,
    target: Target | None = None,
) -> JaxRoute | None:
    """Returns JAX's route if that is the faster for a call that could have kernels, or None.

    The operands are those of one device. The route has no fix, so it is not a fallback.
    """
    on_cpu = isinstance(target or Settings.now(platform).target, CpuTarget)
    objection = operation.objection(operands, params, on_cpu)
    return None if objection is None else JaxRoute(objection)


_warned: set[str] = set()


def report_fallback(label: str, route: JaxRoute, policy: str) -> None:
    """Warns or raises for a fallback, as `policy`, the value of `JAXGPU_FALLBACK`, asks."""
    if route.fix is None:
        return
    cause = f"jaxgpu.{label} runs JAX's operations instead of its kernels, because {route.reason}"
    fix = f"{route.fix}, or set JAXGPU_FALLBACK=allow"
    if policy == "error":
        raise JaxGpuError(cause, fix)
    if policy == "warn" and cause not in _warned:
        _warned.add(cause)
        warnings.warn(f"{cause}. Fix: {fix}.", RuntimeWarning, stacklevel=1)
