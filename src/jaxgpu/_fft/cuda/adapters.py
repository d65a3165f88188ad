"""This module builds C++ expressions for the load and store adapters in csrc/cuda/fft/.

An adapter wraps an array or another adapter. The planner builds it around HOLE, and fills that in
once it knows where the array lies.
"""

from typing import Any, TypeAlias

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.problem import number_type
from jaxgpu._program.expression import Argument, Expression, Placeholder, aggregate
from jaxgpu._program.model import Buffer, Scalar, read
from jaxgpu._program.stub import c_type, template

AdapterTree: TypeAlias = Expression | Placeholder
HOLE = Placeholder()
SWAPPED = aggregate("Swapped", HOLE)  # A forward DFT between two of these is an inverse DFT.


def filled(adapter: AdapterTree, content: AdapterTree) -> AdapterTree:
    """Returns `adapter` with `content` in place of its HOLE."""
    return content if isinstance(adapter, Placeholder) else adapter.filled(lambda _: content)


def at(adapter: AdapterTree, placement: str, *fields: int) -> Expression:
    """Sends each position through the C++ placement of that name, on its way to `adapter`."""
    return aggregate("At", adapter, aggregate(placement, *fields))


def strided(adapter: AdapterTree, points: int, stride: int) -> Expression:
    """Cuts the axis into lines of `points` points, which lie `stride` positions apart."""
    return at(adapter, "Strided", points, stride)


def truncated(adapter: AdapterTree, count: int | Scalar) -> Expression:
    """Loads zeros, and stores nothing, from position `count` on."""
    return aggregate("Truncated", adapter, count)


def changed(adapter: AdapterTree, change: str, *fields: Argument) -> Expression:
    """Applies the C++ function object of that name to each value that is loaded or stored."""
    return aggregate("With", adapter, aggregate(change, *fields))


def scaled(adapter: AdapterTree, factor: float) -> AdapterTree:
    return adapter if factor == 1 else changed(adapter, "Scale", Scalar(float(factor)))


def times(adapter: AdapterTree, factor: AdapterTree) -> Expression:
    """Multiplies each value by what `factor` loads for the same position."""
    return changed(adapter, "Times", factor)


def table(buffer: Buffer) -> Expression:
    return aggregate("Table", read(buffer))


def roots(
    order: int, powers: range, dtype: np.dtype[Any], tuning: Tuning, scale: float = 1
) -> Expression:
    """Loads scale * exp(-2 pi i powers[p] / order) at position p."""
    if len(powers) <= tuning.listed_roots:
        return table(tables.roots(order, powers, dtype, scale))
    first = f"{(powers.start << 64) // order % 2**64:#x}u"
    return aggregate(
        _of_real("Roots", dtype), first, _phase_step(powers.step, order), repr(float(scale))
    )


def arc_roots(order: int, count: int, dtype: np.dtype[Any], tuning: Tuning) -> Expression:
    """Loads the first `count` roots of that order, for a multiply pass that uses them twice.

    A block reads only the start of their table, since each butterfly rotates one root. If the roots
    were computed, the compiler would hold them all in registers from one use to the next.
    """
    if count <= tuning.max_pass_points:
        return table(tables.roots(order, range(count), dtype))
    return roots(order, range(count), dtype, tuning)


def chirp(n: int, dtype: np.dtype[Any], scale: float = 1) -> Expression:
    """Loads scale * exp(-pi i p^2 / n) at position p."""
    return aggregate(_of_real("Chirp", dtype), _phase_step(1, 2 * n), repr(float(scale)))


def _of_real(name: str, dtype: np.dtype[Any]) -> str:
    return template(name, c_type(number_type(dtype)))


def _phase_step(power: int, order: int) -> Expression:
    """Returns power / order of a turn, as csrc/cuda/fft/phases.cuh holds it."""
    words = divmod((power % order << 128) // order, 2**64)
    return aggregate("PhaseStep", *(f"{word:#x}u" for word in words))


def twiddled(
    adapter: AdapterTree, points: int, stride: int, dtype: np.dtype[Any], tuning: Tuning
) -> Expression:
    """Multiplies lines that lie at `strided(points, stride)` by the twiddles between two passes."""
    order = points * stride
    return aggregate("Twiddled", adapter, roots(order, range(order), dtype, tuning), stride)
