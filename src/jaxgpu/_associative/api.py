"""This module has the public `associative_scan`, which checks and flattens its arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax

from jaxgpu import _switch
from jaxgpu._associative import dispatch
from jaxgpu._associative.combine import CombineFunction
from jaxgpu._dtypes import strongly_typed
from jaxgpu._jaxprs import snapshot
from jaxgpu._mesh.types import mesh_axes, settled, whole_along, with_partitions
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._scan.params import ScanMethod, ScanParams, check_method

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
    """Computes every prefix of ``elems`` along an axis, combined by an associative function.

    The result is::

        y[0] = elems[0]
        y[t] = fn(y[t-1], elems[t])

    This function replaces ``jax.lax.associative_scan``. It compiles ``fn`` into a kernel that
    reads each array once, where JAX passes over memory many times. Unlike JAX's, it
    accepts a negative ``axis`` together with ``reverse``.

    Args:
        fn: An associative function that takes two pytrees like ``elems`` and returns a third. The
            first holds earlier steps, and the second holds later ones. As in JAX, their leaves
            still have the scan axis, at any length, and ``fn`` must treat each step along it
            separately. It is traced on every call.
        elems: An array, or a pytree of arrays that have the same length along ``axis``. The leaves
            may differ in rank and in type.
        reverse: If true, the scan runs from the end, and the first argument of ``fn`` is the part
            that is nearer the end.
        axis: The axis to scan, which is the same in every leaf. A negative axis counts from the end
            of the first leaf's shape.
        method: ``"auto"``, ``"single_pass"`` or ``"three_pass"``, as for :func:`cumsum`. It has no
            effect on a large state, which means one of more than 144 bytes, or of more than 40 if
            ``fn`` does much arithmetic. No GPU thread block waits for another in such a scan.

    Returns:
        A pytree with the structure, the shapes and the types of ``elems``.

    Raises:
        TypeError: ``fn`` is not callable, a leaf is not an array or ``axis`` is not an integer.
        ValueError: A leaf lacks the axis, the leaves differ in length or ``method`` is unknown.

    Examples:
        This scan finds a running maximum together with its index.

        >>> def larger(a, b):
        ...     return jax.tree.map(lambda x, y: jnp.where(b[0] > a[0], y, x), a, b)
        >>> jaxgpu.associative_scan(larger, (jnp.array([3, 1, 4, 1]), jnp.arange(4)))
        (Array([3, 3, 4, 4], dtype=int32), Array([0, 0, 2, 2], dtype=int32))

    Notes:
        **Independent axes and the state.** An axis is *independent* if ``fn`` only ever pairs equal
        indices along it, as it does along a batch axis, and such an axis may have any size. The
        other axes, such as the rows and columns of a matrix, hold the *state*. Put them last, or
        else the leaf is transposed on its way in and out.

        **Routes.** Each leaf takes one of three routes, which :func:`explain` shows.

        1. A built-in scan takes a sum, a product, a maximum, a minimum, ``logaddexp``, a boolean
           *and* or *or*, and the ``a * h + b`` of composed affine maps. The terms and the leaves
           may come in any order, and the scan may restart at a flag, by ``where`` or by
           multiplication.
        2. A kernel compiled from ``fn`` takes the operations and sizes that are listed below.
        3. If ``fn`` does anything else, such as ``qr``, ``eigh``, a ``while_loop`` or a side
           effect, then all the leaves fall back to JAX's operations. The reason names the
           primitive, and ``JAXGPU_FALLBACK`` says whether a fallback is a warning or an error.

        On the first two routes, most small or short scans of single numbers are handed to XLA,
        which is faster at them, unless you name a ``method``.

        **Supported operations.** A kernel can hold these:

        - Real and complex arithmetic, comparisons, selects, bitwise operations, casts, powers,
          exponentials, logarithms, and the trigonometric and hyperbolic functions and their
          inverses.
        - ``erf``, ``erfc``, ``lgamma``, ``cbrt``, ``atan2`` and rounding, of real numbers only.
        - Within the state: matrix products, reductions, ``argmax``, :func:`linear_recurrence`, and
          the cumulative functions of JAX or jaxgpu (``cumlogsumexp`` of real numbers only).
        - Within the state: transposes, reshapes, slices, stacks, pads, broadcasts, gathers and
          ``.at[]`` updates, with computed indices too.
        - Within the state: ``solve``, ``inv``, ``det``, ``slogdet``, ``cholesky``, ``cho_solve``
          and ``solve_triangular`` up to 8 x 8, a ``sort`` of up to 8 numbers, and loops of up to 32
          steps.
        - Calls through ``vmap``, ``jit``, ``checkpoint``, ``custom_jvp``, ``custom_vjp`` and
          ``cond``.
        - Any closed-over arrays and tracers. What depends on them alone is computed ahead of the
          scan, by any operation, and what the kernel then reads counts as part of the state.

        **State sizes.** Leaves that depend on one another may together have 256 numbers in their
        state, in at most 2,048 bytes and 32 arrays, and ``fn`` may take 16,384 scalar operations to
        combine them. That is enough for a Kalman filter with 8 states in ``float64``, or a 12 x 12
        matrix product in the log semiring.

        **Precision.** Matrix products in a kernel have full precision, where JAX's default on a GPU
        may be TF32. Half precision is computed in ``float32`` and rounded once, so a cast in ``fn``
        to a leaf's own half type does not round. Complex functions can differ from XLA's at
        infinities, at ``0 ** z`` and in the sign of a zero.

        **Derivatives.** A leaf that takes the first route has the built-in scan's derivative,
        unless a leaf on another route depends on it or ``fn`` has derivative rules of its own.
        Every other leaf has the derivative of ``jax.lax.associative_scan``. On the first two routes
        kernels compute it, and JAX computes any derivative of a higher order.

        The guide to associative scans says more about memory, calls outside ``jit``, and the CPU.
    """
    if not callable(fn):
        raise TypeError(f"jaxgpu.{_NAME}: fn must be callable, got {type(fn).__name__}.")
    check_method(_NAME, method)
    combine, leaves, axis = flattened(fn, elems, axis)
    if leaves[0].shape[axis] not in (0, 1):
        params = ScanParams(axis, bool(reverse), method)
        with _switch.blocked():  # The combine's analysis knows JAX's own primitives.
            results = dispatch.scan(combine, _split_alike(leaves, axis), params)
        leaves = list(map(partial(_as_result, axis), results, leaves))
    scanned: _Tree = jax.tree.unflatten(jax.tree.structure(elems), leaves)
    return scanned


def flattened(
    fn: Callable[[_Tree, _Tree], _Tree], elems: _Tree, axis: int
) -> tuple[CombineFunction, list[jax.Array], int]:
    """Checks the arguments, and returns `fn` as a function of lists, the leaves and their axis."""
    given, tree = jax.tree.flatten(elems)
    leaves = [
        settled(x) if isinstance(x, jax.Array) else as_array(_NAME, snapshot(x)) for x in given
    ]

    def combine(earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        return jax.tree.leaves(fn(*(jax.tree.unflatten(tree, x) for x in (earlier, later))))

    return combine, leaves, common_axis(leaves, axis)


def _split_alike(leaves: list[jax.Array], axis: int) -> list[jax.Array]:
    """Gathers the leaves along the scan axis, unless an explicit mesh can split them all alike.

    That needs one split of the scan axis, over mesh axes that split no other axis of any leaf.
    """
    specs = [jax.typeof(x).sharding.spec for x in leaves]
    along = {spec[axis] for spec in specs if spec[axis]}
    others = {name for spec in specs for name in mesh_axes(*spec[:axis], *spec[axis + 1 :])}
    agree = len(along) < 2 and others.isdisjoint(mesh_axes(*along))
    return leaves if agree else [whole_along(x, [axis]) for x in leaves]


def _as_result(axis: int, y: jax.Array, leaf: jax.Array) -> jax.Array:
    """Splits a result along the scan axis as its leaf was, and types it strongly as JAX does."""
    spec = jax.typeof(leaf).sharding.spec
    return strongly_typed(with_partitions(y, spec) if spec[axis] else y)


def common_axis(leaves: Sequence[jax.Array], axis: int) -> int:
    """Returns the scan axis as a non-negative index, having checked that every leaf has it."""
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
