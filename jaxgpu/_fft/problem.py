"""What a transform is asked to do, apart from how."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._fft import adapters
from jaxgpu._program.model import Buffer, Role, read, write
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import Make


@dataclass(frozen=True)
class Problem:
    """Pad or crop the axis to `n`, transform it, multiply by `scale` and keep the first `keep`."""

    view: View
    dtype: np.dtype[Any]
    n: int
    keep: int
    inverse: bool
    scale: float

    def resized(self, length: int) -> View:
        return View(self.view.outer, length, self.view.inner)

    @property
    def input(self) -> Buffer:
        return Buffer("input", Role.INPUT, self.dtype, self.view.size)

    @property
    def output(self) -> Buffer:
        return Buffer("output", Role.OUTPUT, self.dtype, self.resized(self.keep).size)

    def workspace(self, length: int) -> Buffer:
        return Buffer("workspace", Role.WORKSPACE, self.dtype, self.resized(length).size)

    def load(self, placement: Make, length: int) -> Make:
        """The adapter that starts a transform of `length` points: `n`, or Bluestein's more."""
        array = adapters.memory(read(self.input), self.view.length, placement, length, self.n)
        return adapters.swapped(array, self.inverse)

    def store(self, placement: Make, length: int) -> Make:
        """The adapter that ends it."""
        array = adapters.memory(write(self.output), self.keep, placement, length)
        return adapters.scaled(adapters.swapped(array, self.inverse), self.scale)
