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
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.params import CombineParams
from jaxgpu._mesh.types import tracing_late
from jaxgpu._runtime.operation import Operation
from jaxgpu._scalar.ir import CONSTANT, Node, ScalarFunction
from jaxgpu._threads import map_in_threads

# The samples come in a batch for each way of making some of the three steps much larger than the
# others. A maximum hides the grouping of all steps but the largest.
_SCALES = np.array(list(itertools.product([1, 32], repeat=3))[:-1]).T
_BATCH = 128
# The two groupings of a sample agree if they differ by less than this part of their largest number.
_TOLERANCE = 2e-5
# This share of a batch may disagree, since a random matrix can be nearly singular.
_OUTLIERS = 0.08
_NEED_THEIR_WIDTH = ("bitcast", "nextafter", "to_float16", "to_bfloat16")


def is_associative(
    scan: Operation[CombineParams], params: CombineParams, operands: Sequence[ShapedArray]
) -> bool:
    """Tests the combine of `params`, which it evaluates as a `scan` of two steps."""
    return _is_associative(scan, params.combine, tuple(x.shape[params.rank :] for x in operands))


@functools.lru_cache(maxsize=256)
def _is_associative(
    scan: Operation[CombineParams], combine: Combine, shapes: tuple[tuple[int, ...], ...]
) -> bool:
    random, combine = np.random.default_rng(0), _in_double_precision(combine)
    matches = any(node.op in ("eq", "ne") for node in combine.function.nodes)
    steps = [
        _three_steps(random, shape, field.dtype, combine.passes_on(index), matches)
        for index, (shape, field) in enumerate(zip(shapes, combine.fields, strict=True))
    ]
    ((left, right),) = map_in_threads(functools.partial(_both_groupings, scan, combine), [steps])
    disagree = np.any(list(map(_disagree, left, right)), axis=0)
    return bool(disagree.reshape(-1, _BATCH).mean(axis=1).max() <= _OUTLIERS)


def _in_double_precision(combine: Combine) -> Combine:
    """Widens a combine, since the rounding errors of a solve could look like another grouping."""
    function = combine.function
    if any(node.op in _NEED_THEIR_WIDTH for node in function.nodes):
        return combine

    def wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype

    def widened(node: Node) -> Node:
        dtype = wide(node.dtype)
        value = node.number.astype(dtype).tobytes() if node.op == CONSTANT else node.value
        return node._replace(dtype=dtype, value=value)

    inputs = tuple(pack._replace(dtype=wide(pack.dtype)) for pack in function.inputs)
    return Combine(ScalarFunction(inputs, tuple(map(widened, function.nodes)), function.results))


def _three_steps(
    random: np.random.Generator,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    is_constant: bool,
    matches: bool,
) -> np.ndarray[Any, Any]:
    """Returns samples of one field, with an axis each for the steps, the samples and its numbers.

    Many combines are associative only for the values that they are meant for. So the floats are
    positive, the matrices are positive definite, and the integers are small. If the combine
    `matches` values for equality, the integers may number segments, so they never fall.
    """
    scales = _SCALES.repeat(_BATCH, axis=1)
    size = (*scales.shape, *shape)
    values: np.ndarray[Any, Any]
    if dtype.kind in "fc":
        values = random.uniform(0.5, 1.5, size)
        values = values + 1j * random.uniform(-0.5, 0.5, size) if dtype.kind == "c" else values
        if len(shape) > 1 and shape[-1] == shape[-2]:
            values = (values + values.swapaxes(-1, -2).conj()) / 2 + shape[-1] * np.eye(shape[-1])
        values = values if is_constant else (values.T * scales.T).T
    elif dtype.kind == "b":
        values = random.integers(0, 2, size)
    else:
        values = (
            np.sort(random.integers(0, 2, size), axis=0)
            if matches
            else random.integers(1, 10, size)
        )
    values = np.broadcast_to(values[:1], size) if is_constant else values
    return values.reshape(*scales.shape, -1).astype(dtype)


def _both_groupings(scan: Operation[CombineParams], combine: Combine, steps: Sequence[Any]) -> Any:
    params = CombineParams(0, False, "auto", 2, combine, wanted=tuple(range(len(steps))))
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
