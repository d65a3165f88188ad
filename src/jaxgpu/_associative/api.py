"""The public `associative_scan`: checks its arguments, traces the combine and chooses a route."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
from jax import lax

from jaxgpu import _compat
from jaxgpu._associative.blocks import blockwise_scan
from jaxgpu._associative.derivatives import Some, differentiable
from jaxgpu._associative.fallback import DERIVATIVE, FIX, JaxScan, cpu_scan, is_on_cpu
from jaxgpu._associative.partition import Scan
from jaxgpu._associative.reference import Combiner
from jaxgpu._associative.replay.interpreter import adds_logarithms
from jaxgpu._associative.replay.step_trace import Stepwise
from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.types import mesh_axes, settled, vary_like, whole_along, with_partitions
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.routes import EMPTY, SYMBOLIC
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering.driver import MixesSteps, analyse, steps_for, trace
from jaxgpu._scalar.lowering.equations import every_equation, snapshot
from jaxgpu._scan.api.arguments import check_method
from jaxgpu._scan.params import ScanMethod

_NAME = "associative_scan"
_Tree = TypeVar("_Tree")


def associative_scan(
    fn: Callable[[_Tree, _Tree], _Tree],
    elems: _Tree,
    reverse: bool = False,
    axis: int = 0,
    *,
    method: ScanMethod = "auto",
) -> _Tree:
    """Every prefix of `elems` along an axis, combined by an associative function.

        y[0] = elems[0],  y[t] = fn(y[t-1], elems[t])

    It replaces `lax.associative_scan`, and compiles `fn` into a kernel that reads each array once.
    A function that no kernel can hold, such as one that solves linear systems, runs in JAX's
    operations, and `explain` says why. Floats narrower than 32 bits are computed in float32. Unless
    `fn` is that of a built-in scan, derivatives are those of JAX's tree, and run at JAX's speed.

    Args:
        fn: Takes two pytrees like `elems`, the earlier steps and the later ones, and gives a third.
            Their leaves have the scan axis, at any length, and `fn` must treat its steps apart.
        elems: An array, or a pytree of arrays that have one length along `axis`.
        reverse: Run from the end. `fn` then gets the part that is nearer the end first.
        axis: The axis to scan, of every leaf. A negative one counts in the first leaf.
        method: As for `cumsum`.

    >>> def larger(a, b):
    ...     return jax.tree.map(lambda x, y: jnp.where(b[0] > a[0], y, x), a, b)
    >>> jaxgpu.associative_scan(larger, (jnp.array([3, 1, 4, 1]), jnp.arange(4)))
    (Array([3, 3, 4, 4], dtype=int32), Array([0, 0, 2, 2], dtype=int32))
    """
    if not callable(fn):
        raise TypeError(f"jaxgpu.{_NAME}: fn must be callable, got {type(fn).__name__}.")
    check_method(_NAME, method)
    given, tree = jax.tree.flatten(elems)
    leaves = [
        settled(x) if isinstance(x, jax.Array) else as_array(_NAME, snapshot(x)) for x in given
    ]
    axis = _common_axis(leaves, axis)

    def combine(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        return jax.tree.leaves(fn(*(jax.tree.unflatten(tree, x) for x in (earlier, later))))

    if leaves[0].shape[axis] not in (0, 1):
        results = _scan(combine, _split_alike(leaves, axis), axis, bool(reverse), method)
        leaves = list(map(partial(_as_result, axis), results, leaves))
    scanned: _Tree = jax.tree.unflatten(tree, leaves)
    return scanned


def _split_alike(leaves: list[jax.Array], axis: int) -> list[jax.Array]:
    """Whole along the axis, unless those that are split there leave all free to be split so."""
    specs = [jax.typeof(x).sharding.spec for x in leaves]
    along = {spec[axis] for spec in specs if spec[axis]}
    lanes = {name for spec in specs for name in mesh_axes(*spec[:axis], *spec[axis + 1 :])}
    agree = len(along) < 2 and lanes.isdisjoint(mesh_axes(*along))
    return leaves if agree else [whole_along(x, [axis]) for x in leaves]


def _as_result(axis: int, y: jax.Array, leaf: jax.Array) -> jax.Array:
    """Split along the axis again, and strongly typed as JAX's results are."""
    spec = jax.typeof(leaf).sharding.spec
    y = with_partitions(y, spec) if spec[axis] else y
    return lax.convert_element_type(y, y.dtype) if jax.typeof(y).weak_type else y


def _common_axis(leaves: Sequence[jax.Array], axis: Any) -> int:
    shapes = [x.shape for x in leaves]
    if not shapes or () in shapes:
        raise ValueError(
            f"jaxgpu.{_NAME}: elems must be arrays that have an axis to scan, got shapes {shapes}; "
            "a list of numbers counts as a pytree, so convert it with jnp.asarray."
        )
    index = as_axis(_NAME, axis, len(shapes[0]))
    if any(shape[index : index + 1] != shapes[0][index : index + 1] for shape in shapes):
        raise ValueError(
            f"jaxgpu.{_NAME}: the leaves of elems must have one length along axis {index}, got "
            f"shapes {shapes}; broadcast them along it."
        )
    return index


def _scan(
    combine: Combiner, leaves: list[jax.Array], axis: int, reverse: bool, method: ScanMethod
) -> list[jax.Array]:
    shapes = [x.shape for x in leaves]
    if any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape):
        return JaxScan(SYMBOLIC, axis, reverse)(combine, leaves)
    if any(0 in shape for shape in shapes):
        return JaxScan(EMPTY, axis, reverse)(combine, leaves)
    traced = _traces(combine, leaves, axis)
    if isinstance(traced, str):  # JAX's own scan raises JAX's own error, if it has one
        return JaxScan(JaxRoute(traced, FIX), axis, reverse)(combine, leaves)
    leaves, closed, step = traced
    try:
        scan = _kernels(closed, leaves, axis, reverse, method)
    except Unsupported as error:
        fallback = JaxScan(JaxRoute(str(error), FIX), axis, reverse)
        mixes_steps = isinstance(error, MixesSteps)
    else:
        constants = list(map(snapshot, closed.consts))
        results = scan([i for i in range(len(leaves)) if i not in scan.tied], constants, leaves)
        if scan.tied:
            step = _widened_step(combine, leaves, axis) or step
            results |= _tied(scan, constants, step, leaves, axis)
        return [results[i] for i in range(len(leaves))]
    if not mixes_steps and not any(map(_calls_out, every_equation(step.jaxpr))):
        with contextlib.suppress(NotImplementedError):  # which `vmap` raises if it lacks a rule
            return _without_kernels(fallback, combine, step, leaves)
    return fallback(combine, leaves)


def _kernels(
    closed: Any, leaves: list[jax.Array], axis: int, reverse: bool, method: ScanMethod
) -> Scan:
    """An eager call's kernel takes the combine's parameters as operands, if it has room for them.

    Under `jit` a new value compiles anyway, so there they stay in the kernel's code.
    """
    scan = Scan(analyse(closed, axis), leaves, reverse, method)
    if _compat.is_eager() and scan.analysis.has_parameters and not scan.is_built_in:
        with contextlib.suppress(Unsupported):
            return Scan(analyse(closed, axis, takes_parameters=True), leaves, reverse, method)
    return scan


def _tied(scan: Scan, constants: list[Any], step: Any, leaves: list[jax.Array], axis: int) -> Some:
    """The tree computes in the types of `step`, which are at least float32 if they can be."""
    traced, dtypes = Stepwise.of(step, exact_products=True), [x.dtype for x in step.out_avals]
    in_jax = JaxScan(DERIVATIVE, axis, scan.reverse, blockwise_scan)

    def kernels(own: Any, _: Any, leaves: Sequence[jax.Array]) -> Some:
        return scan(scan.tied, own, leaves)

    def tree(closed_over: Any, leaves: Sequence[jax.Array]) -> list[jax.Array]:
        wide = [x.astype(dtype) for x, dtype in zip(leaves, dtypes, strict=True)]
        with jax.default_matmul_precision("highest"):  # for the combine's own rules
            results = traced.scan(in_jax, closed_over, wide)
        return [y.astype(x.dtype) for x, y in zip(leaves, results, strict=True)]

    closed_over = list(map(snapshot, step.consts))
    return differentiable(kernels, tree, scan.tied)(constants, closed_over, leaves)


def _without_kernels(
    fallback: JaxScan, combine: Combiner, step: Any, leaves: list[jax.Array]
) -> list[jax.Array]:
    """Scans with the trace at one step where that gains something, and else with `combine`."""
    traced, closed_over = Stepwise.of(step), list(map(snapshot, step.consts))
    tree = partial(traced.scan, fallback)
    if not is_on_cpu():
        gains = traced.is_eager or adds_logarithms(step.jaxpr)
        return tree(closed_over, leaves) if gains else fallback(combine, leaves)

    def looped(_: Any, closed_over: Any, leaves: Sequence[jax.Array]) -> Some:
        results = traced.scan(replace(fallback, algorithm=cpu_scan), closed_over, leaves)
        return dict(enumerate(results))

    results = differentiable(looped, tree, range(len(leaves)))((), closed_over, leaves)
    return list(results.values())


def _calls_out(equation: Any) -> bool:
    """Whether `vmap` might run it once for each step."""
    return _compat.has_side_effects(equation) or equation.primitive.name == "pure_callback"


def _traces(
    combine: Combiner, leaves: list[jax.Array], axis: int
) -> tuple[list[jax.Array], Any, Any] | str:
    """Leaves of the types that the combine gives back, and its traces at many steps and at one.

    Or else why there are none.
    """
    while True:
        avals = [jax.typeof(x) for x in leaves]
        try:
            closed = trace(combine, avals, axis, steps_for([x.shape for x in leaves]))
            step = trace(combine, avals, axis, 1)
        except Exception as error:
            return f"tracing the combine raises {type(error).__name__}"
        if not (_keeps_types(closed) and _keeps_types(step)):
            return "the combine's results differ in shape or type from its arguments"
        settled = list(map(vary_like, leaves, closed.out_avals))
        if all(new is old for new, old in zip(settled, leaves, strict=True)):
            return leaves, closed, step
        leaves = settled


def _widened_step(combine: Combiner, leaves: list[jax.Array], axis: int) -> Any:
    """The trace at one step with float32 for any half-precision leaves, if `combine` allows."""
    if all(accumulator(x.dtype) == x.dtype for x in leaves):
        return None
    avals = [jax.typeof(x).update(dtype=accumulator(x.dtype)) for x in leaves]
    try:
        step = trace(combine, avals, axis, 1)
    except Exception:
        return None
    return step if _keeps_types(step) else None


def _keeps_types(closed: Any) -> bool:
    return _types(closed.out_avals) * 2 == _types(closed.in_avals)


def _types(avals: Sequence[Any]) -> list[Any]:
    return [(aval.shape, aval.dtype, aval.sharding.spec) for aval in avals]
