"""Expressions for the load and store adapters in csrc/cuda/fft/.

They are built around HOLE, which stands for an array until it is known where that array lies.
"""

from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Buffer, Scalar, read

HOLE = aggregate("")
# More roots than this would crowd the L1 cache, so they come as products from two short tables.
_LISTED_ROOTS = 4097


def filled(adapter: Expression, content: Expression) -> Expression:
    """`adapter` with `content` for its HOLE."""
    if adapter is HOLE:
        return content
    fields = (filled(f, content) if isinstance(f, Expression) else f for f in adapter.arguments)
    return Expression(adapter.name, tuple(fields), adapter.syntax)


def at(adapter: Expression, placement: str, *fields: int) -> Expression:
    return aggregate("At", adapter, aggregate(placement, *fields))


def strided(adapter: Expression, points: int, stride: int) -> Expression:
    return at(adapter, "Strided", points, stride)


def head(adapter: Expression, count: int | Scalar) -> Expression:
    return aggregate("Head", adapter, count)


def changed(adapter: Expression, change: str, *fields: Expression | Scalar | int) -> Expression:
    return aggregate("With", adapter, aggregate(change, *fields))


def scaled(adapter: Expression, factor: float) -> Expression:
    return adapter if factor == 1 else changed(adapter, "Scale", Scalar(float(factor)))


def times(adapter: Expression, factor: Expression) -> Expression:
    return changed(adapter, "Times", factor)


def table(buffer: Buffer) -> Expression:
    return aggregate("Table", read(buffer))


def roots(order: int, powers: range, dtype: np.dtype[Any], scale: float = 1) -> Expression:
    """Loads scale * exp(-2 pi i powers[p] / order) at position p."""
    if len(powers) <= _LISTED_ROOTS:
        return table(tables.roots(order, powers, dtype, scale))
    split, bits = tables.split_roots(order, powers, dtype, scale)
    return aggregate("Roots", read(split), bits)


def twiddled(adapter: Expression, points: int, stride: int, dtype: np.dtype[Any]) -> Expression:
    """`adapter` with the twiddle that joins lines at `strided(points, stride)` to shorter ones."""
    order = points * stride
    return aggregate("Twiddled", adapter, roots(order, range(order), dtype), stride)
