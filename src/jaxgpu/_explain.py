"""`explain` reports what jaxgpu would do for a function, without compiling or running it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, primitives

from jaxgpu import _compat, _config, _switch
from jaxgpu._jaxprs import every_equation
from jaxgpu._mesh.types import tracing_late
from jaxgpu._program.model import Launch
from jaxgpu._program.target import CpuTarget, Target, target_named
from jaxgpu._pytrees import on_arrays
from jaxgpu._rewrite import patches
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion.primitive import FUSED
from jaxgpu._rewrite.fusion.walk import with_fusion
from jaxgpu._rewrite.loops import with_loops
from jaxgpu._rewrite.notes import Note, fusion_notes_on, is_marked, notes_on, types
from jaxgpu._rewrite.walk import Region, Rewriter, bodies
from jaxgpu._runtime.devices import cuda_target, default_platform
from jaxgpu._runtime.explicit_mesh import in_shard_map, is_explicit, mesh_of
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import KernelRoute, choose_route, without_plan

_OTHER_PLATFORMS = ("cpu", "tpu", "rocm")


@dataclass(frozen=True)
class Entry:
    """An entry of a `Report` describes one operation.

    Where JAX's operations run, there are no launches, and the attributes from `trips` to
    `instruction_set` are None. The wording of `signature`, `reason`, `launches`, `fused` and
    `unfused` is for people, and changes between releases.

    Attributes:
        name: This is the jaxgpu function. A derivative has the name of the operation computing it.
            An operation that `accelerate` leaves to XLA has the name of JAX's function.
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
        source: The call stands at this place, given as "file:line:column (function)".
        replaces: `accelerate` has put the operation in place of JAX's function of this name. It is
            None for any other operation.
        fused: Each line names the primitives that `accelerate` has fused into the kernels, and
            starts with "before", "between", "sum" or "after". The signature is then that of the
            operation alone, while `trips` counts the arrays that the fused code reads and writes.
        unfused: Each line names a primitive next to the operation that stays with XLA, and says
            why.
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
    source: str = ""
    replaces: str | None = None
    fused: tuple[str, ...] = ()
    unfused: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.signature}"]
        if self.source:
            lines.append(f"  source       {self.source}")
        if self.replaces:
            lines.append(f"  replaces     JAX's {self.replaces}")
        lines.append(f"  route        {self.route}: {self.reason}")
        lines += [f"  fused        {line}" for line in self.fused]
        lines += [f"  not fused    {line}" for line in self.unfused]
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
        operations: There is an `Entry` for each operation, in the order in which they run. The
            operations are the calls of jaxgpu's functions, and those of JAX's within `accelerate`.
        candidates: These entries are for the calls of JAX's functions outside `accelerate`. Each
            says what `accelerate` would do with the call.
    """

    target: str
    operations: tuple[Entry, ...]
    candidates: tuple[Entry, ...] = ()

    def __repr__(self) -> str:
        parts = [f"target {self.target}", *(self.operations or ["no jaxgpu operations"])]
        if self.candidates:
            parts += ["\nWith jaxgpu.accelerate, JAX's own calls would run like this:"]
        return "\n".join(map(str, [*parts, *self.candidates]))


def explain(
    fn: Callable[..., Any], /, *args: Any, target: str | None = None, **kwargs: Any
) -> Report:
    """Reports how each FFT, convolution, scan and loop in `fn(*args)` would run, and runs nothing.

    The report covers jaxgpu's functions, and says what `accelerate` does with each call of JAX's.
    For a call outside `accelerate`, it says what `accelerate` would do.

    In an explicit mesh the report lists what each device runs. In an automatic mesh the shards are
    not known yet, so it plans for the whole arrays.

    Args:
        fn: A function that `jax.jit` can trace.
        args: Any arguments. The arrays and `jax.ShapeDtypeStruct` values among their leaves are
            traced, and `fn` gets all other values as they are.
        target: An architecture such as "sm_90", which needs no GPU; "cuda" for this machine's GPU;
            or "cpu", "tpu" or "rocm". The default is `JAXGPU_TARGET` if that is set, and otherwise
            JAX's default platform.
        kwargs: Any keyword arguments for `fn`, which are treated as `args` are.

    Returns:
        A `Report`, which can be printed or inspected.

    Examples:
        >>> x = jax.ShapeDtypeStruct((64, 1024), jnp.complex64)
        >>> (entry,) = jaxgpu.explain(jaxgpu.ifft, x, target="sm_90").operations
        >>> entry.route, entry.reason, entry.trips, entry.workspace_bytes
        ('cuda', 'Stockham 1024', 1.0, 0)
    """
    platform, gpu = _resolve(target)
    operations, candidates = list[Entry](), list[Entry]()
    for found in _search(fn, args, kwargs, platform, gpu):
        (candidates if found.is_candidate else operations).extend(_entries(found, platform, gpu))
    return Report(gpu.name if gpu else platform, tuple(operations), tuple(candidates))


class _Found(NamedTuple):
    """This is one of our equations, or else the first of an operation that stays with XLA."""

    equation: JaxprEqn
    note: Note | None
    source: str
    is_candidate: bool


def _search(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Any, platform: str, gpu: Target | None
) -> Iterator[_Found]:
    """Traces `fn` as if all of it were accelerated. The marks tell which parts really are."""
    function, arrays = on_arrays(fn, args, kwargs)
    patches.apply()
    with _switch.turned_on():
        jaxpr = _compat.without_dead_code(jax.make_jaxpr(function)(*arrays).jaxpr)
    situation, is_on = Situation(platform, gpu), _switch.is_on()

    def search(region: Region) -> list[_Found]:
        edited = with_loops(jaxpr, region, situation, is_real=False)
        edited = Rewriter(situation).rewritten(edited, Region.INSIDE)
        return list(_search_jaxpr(with_fusion(edited, region, situation), is_on, ""))

    found = search(Region.INSIDE if is_on else Region.OUTSIDE)
    yield from (each for each in found if not each.is_candidate)
    if any(each.is_candidate for each in found) or (not is_on and _has_unmarked_loop(jaxpr)):
        yield from (each for each in search(Region.INSIDE) if each.is_candidate)


def _has_unmarked_loop(jaxpr: Jaxpr) -> bool:
    return any(
        each.primitive is primitives.scan_p
        or any(map(_has_unmarked_loop, bodies(tuple(each.params.values()))))
        for each in jaxpr.eqns
        if not is_marked(each)
    )


def _search_jaxpr(jaxpr: Jaxpr, is_inside: bool, caller: str) -> Iterator[_Found]:
    seen: set[int] = set()
    for equation in jaxpr.eqns:
        inside, notes = is_inside or is_marked(equation), notes_on(equation)
        # A function of JAX or jaxgpu that is jitted has no line of the user's within it.
        source = source_info_util.summarize(equation.source_info) or caller
        for note in notes:
            if note.objection and id(note) not in seen:
                seen.add(id(note))
                place = source_info_util.summarize(note.source) or caller
                yield _Found(equation, note, place, not inside)
        taken = next((note for note in notes if not note.objection), None)
        if equation.primitive in OPERATIONS:
            yield _Found(equation, taken, source, bool(taken) and not inside)
        for body in bodies(tuple(equation.params.values())):
            for found in _search_jaxpr(body, inside, source):
                yield found._replace(note=taken, is_candidate=not inside) if taken else found


def _entries(found: _Found, platform: str, gpu: Target | None) -> list[Entry]:
    note, source = found.note, found.source
    if note and note.objection:
        return [Entry(note.function, note.signature, "jax", note.objection, source=source)]
    entries = (_entry(*call, platform) for call in _routed(found.equation, platform, gpu))
    notes = fusion_notes_on(found.equation)
    details: dict[str, Any] = {
        "source": source,
        "replaces": note and note.function,
        "fused": tuple(line for each in notes for line in each.fused),
        "unfused": tuple(line for each in notes for line in each.stopped),
    }
    return [replace(each, **details) for each in entries]


def routed_calls(
    fn: Callable[..., Any], args: Sequence[Any], platform: str, gpu: Target | None
) -> Iterator[tuple[JaxprEqn, KernelRoute | JaxRoute]]:
    """Yields each of our equations that a device would run for `fn(*args)`, with its route."""
    for found in _search(fn, args, {}, platform, gpu):
        if not (found.is_candidate or (found.note and found.note.objection)):
            yield from _routed(found.equation, platform, gpu)


def _routed(
    whole: JaxprEqn, platform: str, gpu: Target | None
) -> Iterator[tuple[JaxprEqn, KernelRoute | JaxRoute]]:
    for equation in _on_a_device(whole, platform, gpu):
        operation, params = OPERATIONS[equation.primitive], params_of(equation)
        yield equation, choose_route(operation, _operands(equation), params, platform, gpu)


def _operands(equation: JaxprEqn) -> list[Any]:
    return [variable.aval for variable in equation.invars]


def _resolve(target: str | None) -> tuple[str, Target | None]:
    if target is None:
        target = "cuda" if _config.target_name() else default_platform()
    elif not isinstance(target, str):
        raise TypeError(
            f"jaxgpu.explain: target must be a string or None, got {target!r}; if it is meant for "
            "your function, bind it with functools.partial."
        )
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
    if operation is FUSED:
        operation, operands, params = params.operation, params.operand_types, params.params
    results = operation.result_types(operands, params)
    name = operation.label(params)
    signature = f"{types(operands)} -> {types(results)}, {_axes(params.axes)}"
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
