"""This module is the cost model, which says when an operation should stay with XLA.

Each function returns an *objection*, which is a clause that can follow the word "because", or None
if our kernels should run.
"""

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgpu._associative.params import CombineParams, PullbackParams, TangentParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._errors import AllocationError
from jaxgpu._fft.axis_transforms import Kind
from jaxgpu._fft.primitive import TRANSFORM
from jaxgpu._jaxprs import every_equation
from jaxgpu._mesh.types import shard_count
from jaxgpu._program.target import CpuTarget, Target
from jaxgpu._rewrite.tuning import Tuning
from jaxgpu._runtime.backends import BACKENDS, Settings
from jaxgpu._runtime.crossovers import ScanLimits, too_short
from jaxgpu._runtime.devices import expected_platform
from jaxgpu._runtime.explicit_mesh import is_explicit, mesh_of
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import choose_route, without_plan
from jaxgpu._runtime.tuning import in_force


class Rival(enum.Enum):
    """A Rival is the way in which XLA would run an operation."""

    FFT = enum.auto()
    """XLA calls an FFT library, and fuses nothing into the call."""
    WINDOWS = enum.auto()
    """XLA runs a cumulative function as a few levels of short windows, which it can fuse."""
    TREE = enum.auto()
    """XLA runs an associative scan as two kernels or more for each doubling of the length."""
    TREE_DERIVATIVE = enum.auto()
    """JAX differentiates every scan but a sum as a tree."""


# No plan of a transform or convolution takes more than this many times the bytes of its arrays.
_MOST_GROWTH = 32
# A plan of fewer bytes than this is far from the limits of a launch's grid.
_MODEST_BYTES = 2**36
_TREES = (Rival.TREE, Rival.TREE_DERIVATIVE)

EXPORT_GATHERS = "an export would gather its arrays along the automatic axes of the mesh"
EXPORT_IS_PLAIN = "an export holds kernels only within `accelerate`"
NO_WORK = "it has no work for a kernel"


@dataclass(frozen=True)
class Situation:
    """A Situation says where a program is going to run."""

    platform: str
    target: Target | None = None
    """Plans are for this GPU. With None they are for the platform's own device."""
    is_split: bool = False
    """If this is set, the program runs on several devices."""
    for_export: bool = False

    @property
    def kernel_target(self) -> Target | CpuTarget | None:
        """Kernels are planned for this target. A platform that has none has no target."""
        if self.platform not in BACKENDS:
            return None
        return self.target or Settings.now(self.platform).target


def may_be_split(avals: Sequence[Any], situation: Situation) -> bool:
    """Returns whether devices may split an operation on arrays of those types."""
    mesh = mesh_of(avals)
    has_shards = shard_count(mesh, mesh.auto_axes + mesh.explicit_axes) > 1
    return situation.is_split if mesh.empty else has_shards


def length_objection(leaves: Sequence[jax.Array], axis: int, is_eager: bool) -> str | None:
    """Objects to an associative scan that is too short to be worth analysing its combine."""
    tuning, steps = in_force(Tuning), leaves[0].shape[axis]
    least = tuning.tree_steps
    if is_eager and sum(x.size for x in leaves) < tuning.eager_tree_elements:
        on_cpu = expected_platform() == "cpu"
        least = max(least, tuning.eager_tree_steps if on_cpu else tuning.gpu_eager_tree_steps)
    return too_short("a scan", steps, least)


def derivative_objection(ours: Jaxpr, rival: Rival) -> str | None:
    """Objects to our derivative of a scan.

    This is decided as JAX differentiates, because JAX's derivative shares work with its results.
    """
    if rival is Rival.FFT:
        return None
    least = in_force(Tuning).derivative_steps
    steps = map(_steps, _calls(ours))
    return _first(too_short("the derivative of a scan", each, least) for each in steps)


def objection(ours: Jaxpr, rival: Rival, neighbours: int, situation: Situation) -> str | None:
    """Objects to running `ours` in place of its rival, which has fusible `neighbours`, 0 to 2.

    The scans in `ours` must insist on their kernels, so that no limits but these apply to them.
    """
    if not (calls := _calls(ours)):
        return NO_WORK
    return _first(_objection(call, rival, neighbours, situation) for call in calls)


def _objection(call: JaxprEqn, rival: Rival, neighbours: int, situation: Situation) -> str | None:
    operation, params = OPERATIONS[call.primitive], params_of(call)
    operands: list[Any] = [variable.aval for variable in call.invars]
    arguments = operation, operands, params, situation.platform, situation.target
    if (route := without_plan(*arguments)) is not None:
        return route.reason
    target = situation.kernel_target
    try:
        # Planning a transform is slow, and fusion is likely to need another plan than this one.
        plan = (
            None if rival is Rival.FFT and _surely_fits(call, target) else choose_route(*arguments)
        )
    except AllocationError:
        return None if situation.is_split else "it is too large for jaxgpu's kernels"
    if isinstance(plan, JaxRoute):
        return plan.reason
    mesh = mesh_of(operands)
    if situation.for_export and situation.is_split and not is_explicit(mesh):
        return EXPORT_GATHERS
    if mesh.manual_axes and shard_count(mesh, mesh.auto_axes) > 1 and rival in _TREES:
        return "it would be gathered if XLA split its steps within this `shard_map`"
    on_cpu, devices = isinstance(target, CpuTarget), mesh.auto_axes + mesh.explicit_axes
    size = _result(call).size // shard_count(mesh, devices)
    if rival is Rival.FFT:
        return _short_lines_objection(call, size) if on_cpu else None
    if on_cpu and (found := _few_states_objection(call, size)):
        return found
    if rival is Rival.TREE_DERIVATIVE:
        return None
    return _limits(call, rival, on_cpu).objection(_steps(call), size, neighbours)


def _surely_fits(call: JaxprEqn, target: Target | CpuTarget | None) -> bool:
    """Returns whether a GPU has room for a transform or convolution, whatever its plan is."""
    if not isinstance(target, Target):
        return False
    avals: list[Any] = [x.aval for x in (*call.invars, *call.outvars)]
    nbytes = int(sum(x.size * x.dtype.itemsize for x in avals))
    return nbytes * _MOST_GROWTH < min(target.memory_bytes or math.inf, _MODEST_BYTES)


def _short_lines_objection(call: JaxprEqn, size: int) -> str | None:
    """Objects to a transform or convolution on the CPU whose result has `size` elements."""
    tuning, params, shape = in_force(Tuning), params_of(call), _result(call).shape
    lengths, least = [shape[axis] for axis in params.axes], tuning.cpu_points
    if call.primitive is TRANSFORM.primitive:
        lengths = [each.n for each in params.transforms]
        kinds = {each.kind for each in params.transforms}
        if len(shape) - 1 in params.axes and all(kind.is_fourier for kind in kinds):
            is_real = kinds != {Kind.COMPLEX}
            least = tuning.cpu_real_row_points if is_real else tuning.cpu_complex_row_points
    if math.prod(lengths) < least ** len(lengths) and size >= tuning.cpu_short_lines_elements:
        return f"XLA is faster on the CPU at many lines of fewer than {least} points"
    return None


def _few_states_objection(call: JaxprEqn, size: int) -> str | None:
    """Objects to a compiled combine on the CPU, or its derivative, with few and large states."""
    match params := params_of(call):
        case CombineParams():
            combine = params.combine
        case TangentParams():
            combine = params.linearisation.combine
        case PullbackParams():
            combine = params.pullback.combine
        case _:
            return None
    tuning, states = in_force(Tuning), size // math.prod(_result(call).shape[params.rank :])
    is_large = sum(field.size for field in combine.fields) >= tuning.cpu_large_state_numbers
    may_solve = any(node.op == "div" for node in combine.function.nodes)
    if is_large and not may_solve and states < tuning.cpu_large_states:
        return f"XLA is faster on the CPU below {tuning.cpu_large_states} states of this size"
    return None


def _limits(call: JaxprEqn, rival: Rival, on_cpu: bool) -> ScanLimits:
    tuning, params, shape = in_force(Tuning), params_of(call), _result(call).shape
    if rival is Rival.WINDOWS:
        return tuning.of_windows(params.function, shape, params.axis, on_cpu)
    fields = params.combine.fields if call.primitive is COMBINE_SCAN.primitive else ()
    return tuning.of_tree(shape, params.axis, on_cpu, [field.size for field in fields])


def _calls(jaxpr: Jaxpr) -> list[JaxprEqn]:
    return [each for each in every_equation(jaxpr) if each.primitive in OPERATIONS]


def _result(call: JaxprEqn) -> Any:
    """Returns the type of a call's first result, since an operand may be broadcast."""
    return call.outvars[0].aval


def _steps(call: JaxprEqn) -> Any:
    return _result(call).shape[params_of(call).axis]


def _first(objections: Iterable[str | None]) -> str | None:
    return next(filter(None, objections), None)
