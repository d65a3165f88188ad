"""The statements that algorithms are written in. They apply to every line alike.

One Builder makes them the operations of a single pass, and the other makes each a pass or several.
A statement's results may be its operands, position for position, but overlap them in no other way.
"""

import abc
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._fft.cpu.passes import Pass
from jaxgpu._fft.cpu.views import Factor, Points


@dataclass
class Plan:
    """What the Builders of one call have made."""

    precision: np.dtype[Any]
    preparation: list[Pass] = field(default_factory=list)
    """Passes that depend on no operand, and go first."""
    passes: list[Pass] = field(default_factory=list)
    chirps: dict[tuple[int, int, int], tuple[Points, Points]] = field(default_factory=dict)
    """What those have prepared for Bluestein's method, by the arguments of its tables."""


class Builder(abc.ABC):
    plan: Plan

    @abc.abstractmethod
    def new(self, count: int, is_complex: bool = True) -> Points:
        """Holds nothing yet."""

    @abc.abstractmethod
    def is_near(self, points: Points) -> bool:
        """Whether statements can use slices of them as cheaply as slices of any others."""

    @abc.abstractmethod
    def copy(self, to: Points, source: Points, scales: tuple[float, float] = (1, 1)) -> None: ...

    @abc.abstractmethod
    def product(self, to: Points, a: Points, b: Factor) -> None: ...

    @abc.abstractmethod
    def untangle(
        self, to: tuple[Points, Points], source: tuple[Points, Points], roots: Factor, scale: float
    ) -> None:
        """`untangled` of csrc/core/real.h, for some bins and their mirrors."""

    @abc.abstractmethod
    def dft(
        self,
        to: Points,
        source: Points,
        sign: int = -1,
        before: Factor | None = None,
        after: Factor | None = None,
        shift: int = 0,
    ) -> None:
        """The DFT of `before * source`, times `after`. The shorter side is padded or cropped. The
        shift is as in jaxgpu/_fft/scaling.py, and at most `methods.shift` of the length."""

    def together(self) -> contextlib.AbstractContextManager["Builder"]:
        """For statements on a position or two, which are not worth a pass each."""
        return contextlib.nullcontext(self)

    def duplicate(self, source: Points) -> Points:
        own = self._like(source)
        self.copy(own, source)
        return own

    def near(self, source: Points) -> Points:
        return source if self.is_near(source) else self.duplicate(source)

    @contextlib.contextmanager
    def filling(self, target: Points, rereads: bool = False) -> Iterator[Points]:
        """Gives somewhere near to write, whose contents reach `target` at the end."""
        if self.is_near(target) and not rereads:
            yield target
        else:
            yield (own := self._like(target))
            self.copy(target, own)

    def can_hold(self, target: Points) -> bool:
        """Whether `target` can keep complex values in the meantime."""
        return self.is_near(target) and all(
            part and part.is_plain(target.count, self.plan.precision) for part in target.parts
        )

    def room(self, target: Points) -> Points:
        """For values on their way to `target`: its own place, if that will do."""
        if self.can_hold(target):
            return target.changed(lambda part: replace(part, scale=1.0))
        return self.new(target.count)

    def _like(self, points: Points) -> Points:
        return self.new(points.count, is_complex=points.im is not None)
