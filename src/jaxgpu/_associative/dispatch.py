"""This module traces a combine, and sends its scan to the kernels or to JAX's operations."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxgpu import _compat
from jaxgpu._associative.analysis import MixesSteps, analyse, trace
from jaxgpu._associative.combine import CombineFunction
from jaxgpu._associative.derivatives import differentiable
from jaxgpu._associative.distributed import sharded_tree_scan
from jaxgpu._associative.fallback import DERIVATIVE, FIX, JaxScan
from jaxgpu._associative.leaf_scans import LeafScans
from jaxgpu._associative.reference import cpu_scan
from jaxgpu._associative.replay.interpreter import calls_log_add_exp
from jaxgpu._associative.replay.step_trace import StepTrace
from jaxgpu._associative.tangents import ByIndex, TangentScans
from jaxgpu._associative.uniform_axes import uniform_axes
from jaxgpu._dtypes import accumulator, is_inexact, strongly_typed
from jaxgpu._jaxprs import every_equation, literal_value, snapshot
from jaxgpu._mesh.types import vary_like
from jaxgpu._runtime.devices import expected_platform
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.routes import EMPTY, SYMBOLIC
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scan.params import ScanParams


class _Traces(NamedTuple):
    """A combine is traced at many steps for the analysis, and at one step to be replayed."""

    leaves: list[jax.Array]
    """Inside `shard_map`, these leaves vary over the same mesh axes as the combine's results."""
    many_steps: ClosedJaxpr
    one_step: ClosedJaxpr


def scan(combine: CombineFunction, leaves: list[jax.Array], params: ScanParams) -> list[jax.Array]:
    """Scans leaves that have been checked, by the best route that the combine allows."""
    axis, reverse = params.axis, params.reverse
    traces = _traces(combine, leaves, axis)
    if isinstance(traces, JaxRoute):  # If the combine is at fault, JAX's scan raises the error.
        return JaxScan(traces, axis, reverse)(combine, leaves)
    try:
        scans = _leaf_scans(traces, params, keeps_grouping=False)
    except Unsupported as error:
        fallback = JaxScan(JaxRoute(error.about("the combine"), FIX), axis, reverse)
        mixes_steps = isinstance(error, MixesSteps)
    else:
        return _with_kernels(scans, combine, traces, params)(*traces.leaves)
    if not mixes_steps and not any(map(_calls_the_host, every_equation(traces.one_step.jaxpr))):
        with contextlib.suppress(NotImplementedError):  # `vmap` raises this if it lacks a rule.
            return _without_kernels(fallback, combine, traces)
    return fallback(combine, traces.leaves)


class KernelScan(NamedTuple):
    """A KernelScan scans with our primitives alone, and gives the results of JAX's tree."""

    run: Callable[..., list[jax.Array]]
    """This maps the leaves, or other arrays with their values, to their results."""
    derivative_objection: str | None
    """If the derivative of `run` is not a fast way to get that of JAX's tree, this says why."""
    has_own_rules: bool


def kernel_scan(
    combine: CombineFunction, leaves: list[jax.Array], params: ScanParams
) -> KernelScan | JaxRoute:
    """Returns the scan of leaves that have been checked, or the reason why it has no kernels."""
    traces = _traces(combine, leaves, params.axis)
    if isinstance(traces, JaxRoute):
        return traces
    try:
        scans = _leaf_scans(traces, params, keeps_grouping=True)
    except Unsupported as error:
        return JaxRoute(error.about("the combine"))
    if _arithmetic(traces.many_steps) != _arithmetic(traces.one_step):
        return JaxRoute("the combine depends on the length of its arguments")
    scan, avals = (
        _with_kernels(scans, combine, traces, params),
        list(map(jax.typeof, traces.leaves)),
    )

    def run(*arrays: jax.Array) -> list[jax.Array]:
        return list(map(strongly_typed, scan(*map(vary_like, arrays, avals))))

    has_own_rules, objection = StepTrace.of(traces.one_step).has_own_rules, None
    extrema = set(scans.extrema).difference(scans.differentiated_by_tree)
    if any(is_inexact(leaves[leaf]) for leaf in extrema):
        objection = "JAX's derivative of a running extremum differs from ours at ties"
    return KernelScan(run, objection, has_own_rules)


def _arithmetic(closed: ClosedJaxpr) -> set[object]:
    """Returns the elementwise primitives of a trace, and the numbers that they are applied to."""
    found: set[object] = set()
    for equation in every_equation(closed.jaxpr):
        if equation.primitive.name in ELEMENTWISE:
            literals = (x for x in equation.invars if isinstance(x, Literal))
            found.add((equation.primitive, *(literal_value(x).tobytes() for x in literals)))
    return found


def _leaf_scans(traces: _Traces, params: ScanParams, keeps_grouping: bool) -> LeafScans:
    """Divides the leaves among the kernels, or raises Unsupported.

    In an eager call, a kernel takes the combine's coefficients as operands if it has room for them,
    so that it serves all their values. Under `jit` a new value compiles anyway, so there the
    coefficients stay in the kernel's code.
    """
    analysis = analyse(traces.many_steps, params.axis)
    scans = LeafScans(analysis, traces.leaves, params, keeps_grouping)
    if _compat.is_eager() and analysis.lowered.has_coefficients and not scans.is_built_in:
        with contextlib.suppress(Unsupported):
            analysis = analyse(traces.many_steps, params.axis, captures_coefficients=True)
            return LeafScans(analysis, traces.leaves, params, keeps_grouping)
    return scans


def _with_kernels(
    scans: LeafScans, combine: CombineFunction, traces: _Traces, params: ScanParams
) -> Callable[..., list[jax.Array]]:
    """Returns a function of the leaves that runs the kernels.

    It gives the derivative of JAX's tree to the leaves that need it.
    """
    by_tree, constants = scans.differentiated_by_tree, _constants(traces.many_steps)
    built_in = [i for i in range(len(traces.leaves)) if i not in by_tree]
    if not by_tree:
        return lambda *leaves: list(scans.scan(built_in, constants, leaves).values())
    wide = _widened(combine, traces, params.axis)
    step, dtypes = StepTrace.of(wide.one_step, True), [x.dtype for x in wide.one_step.out_avals]
    uniform, count = list(map(uniform_axes, traces.leaves)), len(constants)
    tangent_scans = TangentScans(StepTrace.of(wide.many_steps), params, uniform, by_tree)
    # The constants of the trace that the derivative uses follow those of the results' own.
    own, step_constants = [*constants, *_constants(wide.many_steps)], _constants(wide.one_step)
    # A constant that is no tracer now stays one in the derivative, which can then compile it in.
    fixed = {i: x for i, x in enumerate(own) if not isinstance(x, jax.core.Tracer)}

    def kernels(own: Sequence[Any], _: Sequence[Any], leaves: Sequence[jax.Array]) -> ByIndex:
        return scans.scan(by_tree, own[:count], leaves)

    def tangents(own: Sequence[Any], leaves: Any, d_own: ByIndex, d_leaves: ByIndex) -> ByIndex:
        d_constants = {i - count: t for i, t in d_own.items() if i >= count}
        given = [fixed.get(i, x) for i, x in enumerate(own)]
        return tangent_scans(given[count:], leaves, d_constants, d_leaves)

    def tree(
        constants: Sequence[Any], leaves: Any, route: JaxRoute = DERIVATIVE
    ) -> list[jax.Array]:
        in_jax = JaxScan(route, params.axis, params.reverse, sharded_tree_scan)
        widened = [x.astype(dtype) for x, dtype in zip(leaves, dtypes, strict=True)]
        with jax.default_matmul_precision("highest"):  # This reaches the combine's own rules.
            scanned = step.scan(in_jax, constants, widened)
        return [y.astype(x.dtype) for x, y in zip(leaves, scanned, strict=True)]

    def run(*leaves: jax.Array) -> list[jax.Array]:
        results = scans.scan(built_in, constants, leaves)
        results |= differentiable(kernels, tree, by_tree, tangents, step.has_own_rules)(
            own, step_constants, list(leaves)
        )
        return [results[i] for i in range(len(leaves))]

    return run


def _without_kernels(
    fallback: JaxScan, combine: CombineFunction, traces: _Traces
) -> list[jax.Array]:
    """Scans in JAX's operations, and replays the trace at one step where that beats calling `fn`.

    The replay gives eager calls a jitted function to reuse, gives `logaddexp` a better derivative,
    and gives the CPU loops that compile quickly.
    """
    leaves, constants = traces.leaves, _constants(traces.one_step)
    step = StepTrace.of(traces.one_step)
    tree = partial(step.scan, fallback)
    if expected_platform() != "cpu":
        replays = step.is_eager or calls_log_add_exp(traces.one_step.jaxpr)
        return tree(constants, leaves) if replays else fallback(combine, leaves)

    def loops(_: Sequence[Any], constants: Sequence[Any], leaves: Sequence[jax.Array]) -> ByIndex:
        return dict(enumerate(step.scan(replace(fallback, algorithm=cpu_scan), constants, leaves)))

    return list(differentiable(loops, tree, range(len(leaves)))((), constants, leaves).values())


def _constants(closed: ClosedJaxpr) -> list[Any]:
    return list(map(snapshot, closed.consts))


def _calls_the_host(equation: JaxprEqn) -> bool:
    """Returns whether an equation has effects or a callback, which `vmap` may run step by step."""
    return _compat.has_side_effects(equation) or equation.primitive.name == "pure_callback"


def _traces(combine: CombineFunction, leaves: list[jax.Array], axis: int) -> _Traces | JaxRoute:
    """Traces the combine until its results have the leaves' types, or says why they cannot."""
    sizes = [size for x in leaves for size in x.shape]
    if any(map(jax.export.is_symbolic_dim, sizes)):
        return SYMBOLIC
    if 0 in sizes:
        return EMPTY
    while True:
        avals = [jax.typeof(x) for x in leaves]
        try:
            many_steps, one_step = trace(combine, avals, axis), trace(combine, avals, axis, 1)
        except Exception as error:
            return JaxRoute(f"tracing the combine raises {type(error).__name__}", FIX)
        if not (_keeps_types(many_steps) and _keeps_types(one_step)):
            return JaxRoute("the combine's results differ in shape or type from its arguments", FIX)
        varying = list(map(vary_like, leaves, many_steps.out_avals))
        if all(new is old for new, old in zip(varying, leaves, strict=True)):
            return _Traces(leaves, many_steps, one_step)
        leaves = varying


def _widened(combine: CombineFunction, traces: _Traces, axis: int) -> _Traces:
    """Traces with float32 in place of half precision, so that a derivative rounds only once.

    The traces stay as they are if the combine does not keep the wider types.
    """
    if all(accumulator(x.dtype) == x.dtype for x in traces.leaves):
        return traces
    avals = [jax.typeof(x).update(dtype=accumulator(x.dtype)) for x in traces.leaves]
    try:
        both = trace(combine, avals, axis), trace(combine, avals, axis, 1)
    except Exception:
        return traces
    return _Traces(traces.leaves, *both) if all(map(_keeps_types, both)) else traces


def _keeps_types(closed: ClosedJaxpr) -> bool:
    def types(avals: Sequence[ShapedArray]) -> list[object]:
        return [(aval.shape, aval.dtype, aval.sharding.spec) for aval in avals]

    return 2 * types(closed.out_avals) == types(closed.in_avals)
