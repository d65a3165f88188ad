"""This module tests on random values whether a compiled combine is associative.

JAX's tree gives a definite result for any function, and some programs rely on it: they learn `d` in
`maximum(d * a, b)`, which is associative only where `d` is 1. The fastest kernels group the steps
in another way, so `accelerate` must not use them for such a scan. The test cannot prove a combine
associative, and a combine that fails it only gets the slower kernel that follows JAX's tree.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.params import CombineParams
from jaxgpu._mesh.types import tracing_late
from jaxgpu._runtime.operation import Operation
from jaxgpu._scalar.ir import CONSTANT, Node, ScalarFunction
from jaxgpu._threads import map_in_threads

# A maximum hides the grouping of all steps but the largest. So the samples come in a batch for each
# way of making some of the three steps much larger than the others.
_RATIOS = list(itertools.product([1, 32], repeat=3))[:-1]
_BATCH = 64
# Samples also have the sizes of this many of the combine's constants, which may be thresholds.
_MOST_CONSTANTS = 8
# The two groupings of a sample agree if they differ by less than this part of their largest number.
_TOLERANCE = 1e-8
# This many samples of a batch may disagree, since a random matrix can be nearly singular.
_OUTLIERS = 1
_NEED_THEIR_WIDTH = ("bitcast", "nextafter", "to_float16", "to_bfloat16")


class _Batch(NamedTuple):
    """The numbers of a batch lie between `low` and 1.5, times the `sizes` of its three steps."""

    low: float
    sizes: Sequence[float]
    has_ties: bool = False


def is_associative(
    scan: Operation[CombineParams], params: CombineParams, operands: Sequence[ShapedArray]
) -> bool:
    """Tests the combine of `params`, which it evaluates as a `scan` of two steps."""
    shapes = tuple(x.shape[params.rank :] for x in operands)
    constants = frozenset(i for i, x in enumerate(operands) if x.shape[params.axis] == 1)
    return _is_associative(scan, params.combine, shapes, constants)


@functools.lru_cache(maxsize=256)
def _is_associative(
    scan: Operation[CombineParams],
    combine: Combine,
    shapes: tuple[tuple[int, ...], ...],
    constants: frozenset[int],
) -> bool:
    nodes = combine.function.nodes
    if any(node.op in _NEED_THEIR_WIDTH for node in nodes):
        return False
    # A Kalman filter's combine is associative only for covariances, which it divides by.
    squares = [len(shape) > 1 and shape[-1] == shape[-2] > 1 for shape in shapes]
    has_covariances = sum(squares) > 1 and any(node.op == "div" for node in nodes)
    random, batches, combine = (
        np.random.default_rng(0),
        _batches(nodes),
        _in_double_precision(combine),
    )
    steps = []
    for index, (shape, field) in enumerate(zip(shapes, combine.fields, strict=True)):
        is_covariance = has_covariances and squares[index]
        samples = [_samples(random, each, shape, field.dtype, is_covariance) for each in batches]
        values = np.concatenate(samples, axis=1)
        steps.append(values[[0, 0, 0]] if index in constants else values)
    ((left, right),) = map_in_threads(functools.partial(_both_groupings, scan, combine), [steps])
    disagree = np.any(list(map(_disagree, left, right)), axis=0)
    return bool(disagree.reshape(-1, _BATCH).sum(axis=1).max() <= _OUTLIERS)


def _batches(nodes: Sequence[Node]) -> list[_Batch]:
    constants = {abs(complex(node.number)) for node in nodes if node.op == CONSTANT}
    sizes = sorted((x for x in constants if 0 < x < np.inf), key=lambda x: -abs(np.log(x)))
    return [
        *(_Batch(low, ratios) for ratios in _RATIOS for low in (0.5, -1.5)),
        *(_Batch(-1.5, 3 * [size]) for size in (1 / 32, 1024, *sizes[:_MOST_CONSTANTS])),
        _Batch(-1.5, (1, 1, 1), has_ties=True),
    ]


def _in_double_precision(combine: Combine) -> Combine:
    """Widens a combine, since the rounding errors of a solve could look like another grouping."""
    function = combine.function

    def wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype

    def widened(node: Node) -> Node:
        dtype = wide(node.dtype)
        value = node.number.astype(dtype).tobytes() if node.op == CONSTANT else node.value
        return node._replace(dtype=dtype, value=value)

    inputs = tuple(pack._replace(dtype=wide(pack.dtype)) for pack in function.inputs)
    return Combine(ScalarFunction(inputs, tuple(map(widened, function.nodes)), function.results))


def _samples(
    random: np.random.Generator,
    batch: _Batch,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    is_covariance: bool,
) -> np.ndarray[Any, Any]:
    """Returns a batch of a field, with an axis each for the steps, the samples and its numbers."""
    size, sizes = (3, _BATCH, *shape), np.array(batch.sizes, float)
    values: np.ndarray[Any, Any] = random.uniform(batch.low, 1.5, size)
    if dtype.kind == "c":
        values = values + 1j * random.uniform(-1.5, 1.5, size)
    if batch.has_ties:
        values = values.round()
    if is_covariance:
        values = (values + values.swapaxes(-1, -2).conj()) / 2 + 3 * shape[-1] * np.eye(shape[-1])
        sizes = sizes.clip(max=4)  # Larger ones would make the solves ill-conditioned.
    values = values.reshape(3, _BATCH, -1) * sizes[:, None, None]
    if dtype.kind in "iu":  # These wrap round, so a negative one is large if it has no sign.
        values = values.clip(-(2**62), 2**62).round().astype(np.int64)
    if dtype.kind == "b":
        values = random.integers(0, 2, values.shape)
    return np.asarray(values).astype(dtype)


def _both_groupings(scan: Operation[CombineParams], combine: Combine, steps: Sequence[Any]) -> Any:
    params = CombineParams(0, False, "auto", 2, combine, tuple(range(len(steps))), insists=True)
    scan_pairs = jax.jit(lambda pairs: scan.bind(pairs, params))

    def both(earlier: Any, later: Any) -> Any:
        pairs = [np.stack(pair) for pair in zip(earlier, later, strict=True)]
        return [np.asarray(y)[1] for y in scan_pairs(pairs)]

    device = None
    with contextlib.suppress(RuntimeError):  # The CPU compiles soonest, but may be switched off.
        device = jax.local_devices(backend="cpu")[0]
    with (
        tracing_late([ShapedArray((), x.dtype) for x in steps]),
        jax.default_device(device),
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        x, y, z = zip(*steps, strict=True)
        return both(both(x, y), z), both(x, both(y, z))


def _disagree(left: np.ndarray[Any, Any], right: np.ndarray[Any, Any]) -> Any:
    """Returns whether each sample of a field differs. A sample that is not finite does not."""
    if left.dtype.kind not in "fc":
        return (left != right).any(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        largest = np.maximum(abs(left), abs(right)).max(axis=1, initial=1)
        return abs(left - right).max(axis=1) > _TOLERANCE * largest
