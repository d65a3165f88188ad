"""This module is the cost model, which says when an operation should stay with XLA.

Each function returns an *objection*, which is a clause that can follow the word "because", or None
if our kernels should run.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgpu._associative.associativity import is_associative
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._errors import AllocationError
from jaxgpu._jaxprs import every_equation
from jaxgpu._program.target import CpuTarget, Target
from jaxgpu._rewrite.tuning import Tuning
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import choose_route
from jaxgpu._runtime.tuning import in_force


class Rival(enum.Enum):
    """A Rival is the way in which XLA would run an operation."""

    FFT = enum.auto()
    """XLA calls an FFT library, and fuses nothing into the call."""
    WINDOWS = enum.auto()
    """XLA runs a cumulative function as a few levels of short windows, which it can fuse."""
    TREE = enum.auto()
    """XLA runs an associative scan as two kernels or more for each doubling of the length."""


@dataclass(frozen=True)
class Situation:
    """A Situation says where a program is going to run."""

    platform: str
    target: Target | None = None
    """Plans are for this GPU. With None they are for the platform's own device."""
    is_split: bool = False
    """If this is set, the program runs on several devices."""
    for_export: bool = False


def length_objection(leaves: Sequence[jax.Array], axis: int, is_eager: bool) -> str | None:
    """Objects to an associative scan that is too short to be worth analysing its combine."""
    tuning, steps = in_force(Tuning), leaves[0].shape[axis]
    least = tuning.eager_tree_steps if is_eager else tuning.tree_steps
    if isinstance(steps, int) and steps < least:
        return f"XLA is faster at a scan of fewer than {least} steps"
    return None


def objection(ours: Jaxpr, rival: Rival, situation: Situation) -> str | None:
    """Objects to running `ours` in place of its rival."""
    calls = [each for each in every_equation(ours) if each.primitive in OPERATIONS]
    if not calls:
        return "it has no work for a kernel"
    return next(filter(None, (_objection(call, rival, situation) for call in calls)), None)


def _objection(call: JaxprEqn, rival: Rival, situation: Situation) -> str | None:
    operation, params = OPERATIONS[call.primitive], params_of(call)
    operands: list[Any] = [variable.aval for variable in call.invars]
    try:
        route = choose_route(operation, operands, params, situation.platform, situation.target)
    except AllocationError:
        return None if situation.is_split else "it is too large for jaxgpu's kernels"
    if isinstance(route, JaxRoute):
        return route.reason
    tuning, on_cpu = in_force(Tuning), isinstance(route.target, CpuTarget)
    if operation is COMBINE_SCAN and not is_associative(params, operands):
        return "the combine is not associative on random values, so its grouping matters"
    if rival is Rival.WINDOWS:
        least = tuning.cpu_cumulative_elements if on_cpu else tuning.cumulative_elements
        if math.prod(operands[0].shape) < least:
            return f"XLA is faster at a cumulative function of fewer than {least:,} values"
    return None
