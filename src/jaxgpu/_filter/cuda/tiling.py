"""This module shapes the tiles of filters, which csrc/cuda/filter/tile.cuh describes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.target import WARP_SIZE

LEAST_STEPS = 16
"""The tensor cores total a chunk this many steps at a time."""


@dataclass(frozen=True)
class Tiling:
    view: View
    lines: int
    chunks: int
    steps: int
    """A tile has that many lines, each of that many chunks, each of this many steps."""
    run_steps: int
    reverse: bool
    has_ends: bool
    """This is set if a state enters or leaves at an end of the lines."""

    @property
    def threads(self) -> int:
        return self.lines * self.chunks

    @property
    def strips(self) -> int:
        return ceil_div(self.view.lines, self.lines)

    @property
    def tiles(self) -> int:
        """Each strip has this many tiles."""
        return ceil_div(self.view.length, self.chunks * self.steps)

    @property
    def has_columns(self) -> bool:
        return self.view.inner > 1

    @property
    def is_interleaved(self) -> bool:
        return self.has_columns and self.chunks < WARP_SIZE

    @property
    def source(self) -> str:
        sizes = self.lines, self.chunks, self.steps, self.run_steps
        return stub.template("Shape", *sizes, self.has_columns, self.reverse, self.has_ends)

    def extent(self, ahead: int = 0) -> Argument:
        """Returns the kernels' Extent. A new batch or length needs no new compilation."""
        view = self.view
        inner = Scalar(view.inner) if self.has_columns else 1
        counts = map(Scalar, (self.strips, self.tiles))
        return aggregate("Extent", Scalar(view.lines), Scalar(view.length), inner, *counts, ahead)

    def width(self, dtype: np.dtype[Any]) -> int:
        """Returns how many elements one aligned access to global memory can move."""
        if self.has_columns and not self.is_interleaved:
            return 1
        adjacent = (self.view.inner, self.lines) if self.has_columns else (self.view.length,)
        return math.gcd(VECTOR_BYTES // dtype.itemsize, *adjacent)

    def stage_bytes(self, dtype: np.dtype[Any]) -> int:
        if self.is_interleaved:
            return round_up(self.threads * (self.steps + 1) * dtype.itemsize, VECTOR_BYTES)
        vectors = self.chunks + self.has_columns * max(1, 8 // self.lines)
        return self.threads * self.steps * dtype.itemsize + self.lines * vectors * VECTOR_BYTES
