"""`explain` reports what jaxgpu would do for a function, without compiling or running it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgpu import _compat, _config
from jaxgpu._jaxprs import every_equation
from jaxgpu._mesh.types import tracing_late
from jaxgpu._program.model import Launch
from jaxgpu._program.target import CpuTarget, Target, target_named
from jaxgpu._runtime.devices import cuda_target, default_platform
from jaxgpu._runtime.explicit_mesh import in_shard_map, is_explicit, mesh_of
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import KernelRoute, choose_route, without_plan

_OTHER_PLATFORMS = ("cpu", "tpu", "rocm")


@dataclass(frozen=True)
class Entry:
    """An entry of a `Report` describes one operation.

    Where JAX's operations run, there are no launches and the last four attributes are None. The
    wording of `signature`, `reason` and `launches` is for people, and changes between releases.

    Attributes:
        name: This is the jaxgpu function. A derivative has the name of the operation computing it.
        signature: This gives the types of the operands and results, and the axes.
        route: This is "cuda" or "cpu" for jaxgpu's kernels, and "jax" for JAX's own operations.
        reason: This names the algorithm, or says why JAX's operations run.
        launches: Each line describes one launch of a kernel.
        trips: The launches read and write this many times the bytes of the operands and results,
            so 1 is the least. An intermediate counts even if it stays in the L2 cache. Conversions
            around the kernels are not counted.
        workspace_bytes: XLA allocates this much temporary memory for the kernels.
        fingerprint: This is a hash of the plan.
        instruction_set: The CPU's kernels use this set: "baseline", "avx2" or "avx512". It is None
            on a GPU.
    """

    name: str
    signature: str
    route: str
    reason: str
    launches: tuple[str, ...] = ()
    trips: float | None = None
    workspace_bytes: int | None = None
    fingerprint: str | None = None
    instruction_set: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.signature}", f"  route        {self.route}: {self.reason}"]
        if self.instruction_set:
            lines.append(f"  instructions {self.instruction_set}")
        if self.launches:
            lines += [f"  launch       {launch}" for launch in self.launches]
            lines += [
                f"  memory trips {self.trips:.2f}",
                f"  workspace    {self.workspace_bytes:,} bytes",
                f"  fingerprint  {self.fingerprint}",
            ]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Report:
    """`explain` returns this report, which prints a paragraph for each operation.

    Attributes:
        target: The plans are for this architecture or platform.
        operations: There is an `Entry` for each operation, in the order in which they run.
    """

    target: str
    operations: tuple[Entry, ...]

    def __repr__(self) -> str:
        entries = map(str, self.operations or ["no jaxgpu operations"])
        return "\n".join([f"target {self.target}", *entries])


def explain(fn: Callable[..., Any], *args: Any, target: str | None = None) -> Report:
    """Reports how each jaxgpu operation in `fn(*args)` would run, without compiling anything.

    In an explicit mesh the report lists what each device runs. In an automatic mesh the shards are
    not known yet, so it plans for the whole arrays.

    Args:
        fn: A function that `jax.jit` can trace. Close over its static arguments.
        args: Arrays, `jax.ShapeDtypeStruct` values, or pytrees of them.
        target: An architecture such as "sm_90", which needs no GPU; "cuda" for this machine's GPU;
            or "cpu", "tpu" or "rocm". The default is `JAXGPU_TARGET` if that is set, and otherwise
            JAX's default platform.

    Returns:
        A `Report`, which can be printed or inspected.

    Examples:
        >>> x = jax.ShapeDtypeStruct((64, 1024), jnp.complex64)
        >>> (entry,) = jaxgpu.explain(jaxgpu.ifft, x, target="sm_90").operations
        >>> entry.route, entry.reason, entry.trips, entry.workspace_bytes
        ('cuda', 'Stockham 1024', 1.0, 0)
    """
    platform, gpu = _resolve(target)
    entries = tuple(_entry(*call, platform) for call in routed_calls(fn, args, platform, gpu))
    return Report(gpu.name if gpu else platform, entries)


def routed_calls(
    fn: Callable[..., Any], args: Sequence[Any], platform: str, gpu: Target | None
) -> Iterator[tuple[JaxprEqn, KernelRoute | JaxRoute]]:
    """Yields each of our equations that a device would run for `fn(*args)`, with its route."""
    jaxpr = _compat.without_dead_code(jax.make_jaxpr(fn)(*args).jaxpr)
    for whole in _our_equations(jaxpr):
        for equation in _on_a_device(whole, platform, gpu):
            operation, params = OPERATIONS[equation.primitive], params_of(equation)
            yield equation, choose_route(operation, _operands(equation), params, platform, gpu)


def _operands(equation: JaxprEqn) -> list[Any]:
    return [variable.aval for variable in equation.invars]


def _resolve(target: str | None) -> tuple[str, Target | None]:
    if target is None:
        target = "cuda" if _config.target_name() else default_platform()
    elif not isinstance(target, str):
        raise TypeError(f"jaxgpu.explain: target must be a string or None, got {target!r}.")
    elif target.startswith("sm_"):
        return "cuda", target_named(target)
    elif target not in ("cuda", *_OTHER_PLATFORMS):
        raise ValueError(
            f"jaxgpu.explain: unknown target {target!r}; use an architecture such as 'sm_90', "
            f"or one of {('cuda', *_OTHER_PLATFORMS)}."
        )
    return target, cuda_target() if target == "cuda" else None


def _our_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    return (equation for equation in every_equation(jaxpr) if equation.primitive in OPERATIONS)


def _on_a_device(equation: JaxprEqn, platform: str, target: Target | None) -> Iterable[JaxprEqn]:
    """Returns the equations that each device of an explicit mesh runs for this one."""
    operation, params = OPERATIONS[equation.primitive], params_of(equation)
    operands = _operands(equation)
    is_whole = without_plan(operation, operands, params, platform, target) is not None
    if is_whole or not is_explicit(mesh_of(operands)):
        return [equation]
    with equation.ctx.manager, tracing_late(operands):
        return _our_equations(
            jax.make_jaxpr(partial(in_shard_map, operation, params=params))(operands).jaxpr
        )


def _entry(equation: JaxprEqn, route: KernelRoute | JaxRoute, platform: str) -> Entry:
    operation, params = OPERATIONS[equation.primitive], params_of(equation)
    operands = _operands(equation)
    results = operation.result_types(operands, params)
    name = operation.label(params)
    signature = f"{_types(operands)} -> {_types(results)}, {_axes(params.axes)}"
    if isinstance(route, JaxRoute):
        return Entry(name, signature, "jax", route.reason)
    program, cpu = route.program, route.target if isinstance(route.target, CpuTarget) else None
    return Entry(
        name,
        signature,
        platform,
        program.name,
        tuple(map(_describe_tasks if cpu else _describe, program.launches)),
        program.statistics.trips,
        program.statistics.workspace_bytes,
        program.fingerprint,
        cpu.instruction_set if cpu else None,
    )


def _types(arrays: Sequence[ShapedArray]) -> str:
    return ", ".join(array.str_short() for array in arrays)


def _axes(axes: Sequence[int]) -> str:
    axes = sorted(axes)
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {tuple(axes)}"


def _describe_tasks(launch: Launch) -> str:
    return f"{launch.kernel.entry}, {_counted(launch.grid, 'task')}"


def _describe(launch: Launch) -> str:
    return (
        f"{launch.kernel.entry}, {_counted(launch.grid, 'block')} of {launch.block} threads, "
        f"{launch.shared_bytes:,} bytes shared"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"
