"""This module finds a result's error, from as much of it as the host can compute in a second."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from benchmarks.cases import Case
from jaxgpu._measure import precise, relative_error

# The oracle checks this many elements at each end of the batch.
CHECKED_ELEMENTS = 2**19
# Each of these functions applies this transform along its first axis, and then transforms the
# resulting planes as it would any smaller array.
_FIRST_AXIS = {"fftn": scipy.fft.fft, "irfftn": scipy.fft.ifft}


def error(case: Case, args: Sequence[jax.Array], y: jax.Array) -> float:
    """Returns the relative L2 error of the batch's ends, or of a few planes of a single volume."""
    with scipy.fft.set_workers(-1):
        if case.function in _FIRST_AXIS and not case.options:
            return _error_of_planes(case, args[0], y)
        return _error_of_ends(case, args, y)


def _error_of_ends(case: Case, args: Sequence[jax.Array], y: jax.Array) -> float:
    batch_axes = [i for i in range(y.ndim) if i not in case.axes]
    # The oracle of a recurrence is a Python loop, so it checks only the start of a single line.
    ends = [(slice(CHECKED_ELEMENTS if case.function == "recurrence" else None),)]
    if batch_axes:
        axis = max(batch_axes, key=lambda i: y.shape[i])
        count = max(1, CHECKED_ELEMENTS * y.shape[axis] // y.size)
        ends = [(slice(None),) * axis + (end,) for end in (slice(count), slice(-count, None))]

    def part(x: jax.Array, end: tuple[slice, ...]) -> Any:
        return precise((jnp.broadcast_to(x, y.shape) if case.shared_gate else x)[end])

    errors = [relative_error(y[end], case.oracle(*(part(x, end) for x in args))) for end in ends]
    return float(np.max(errors))  # Unlike Python's `max`, NumPy's keeps a NaN.


def _error_of_planes(case: Case, x: jax.Array, y: jax.Array) -> float:
    """Checks a few planes, each of which depends on all of `x` through a row of a DFT matrix."""
    picked, planes = transformed_planes(_FIRST_AXIS[case.function], x)
    return relative_error(y[picked], case.oracle(planes, axes=case.axes[1:]))


def transformed_planes(transform: Callable[..., Any], x: jax.Array) -> tuple[Any, Any]:
    """Returns a few indices along the first axis, and those planes of `transform(x, axis=0)`."""
    n = len(x)
    picked = np.array([0, 1, n // 3, n - 1])
    rows = transform(precise(np.eye(n, dtype=x.dtype)), axis=0)[picked]
    # The product is taken in pieces, so that the whole input is never held in higher precision.
    pieces = np.array_split(np.asarray(x).reshape(n, -1), n, axis=1)
    planes = np.hstack([rows @ precise(piece) for piece in pieces]).reshape(-1, *x.shape[1:])
    return picked, planes
