"""A Problem is what either planner of selective scans is asked to compute."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._program.model import Buffer
from jaxgpu._runtime.named import NamedBuffers


class Mode(enum.Enum):
    """A mode is the scan itself or one of its derivatives. `explain` prints its value."""

    FORWARD = "selective scan"
    """The results are some of `y`, `last` and `checkpoints`."""
    TANGENT = "selective scan of tangents"
    """Some inputs have tangents, and the results are some of `d_y` and `d_last`."""
    BACKWARD = "selective backward pass"
    """The operands include `checkpoints`, `d_y` and perhaps `d_last`. The results are the
    cotangents of some inputs. Those of `A`, `D` and `bias` are not summed over the batch.
    """


@dataclass(frozen=True)
class Algorithm:
    mode: Mode
    chunks: int = 1
    """Time is cut into this many chunks, which run side by side."""

    def __str__(self) -> str:
        return self.mode.value + (f" in {self.chunks} chunks of time" if self.chunks > 1 else "")


@dataclass(frozen=True)
class Problem(NamedBuffers):
    mode: Mode
    batch: int
    """All the batch's axes count as one."""
    length: int
    groups: int
    width: int
    states: int
    dtype: np.dtype[Any]
    """The arithmetic is in float32 or float64, and no array has a wider type."""
    reverse: bool
    softplus: bool
    buffers: tuple[Buffer, ...]
    """These are the operands and then the results, under the names that `params` gives them."""
    shared: frozenset[str]
    """The whole batch shares each of the arrays that are named here."""

    @property
    def channels(self) -> int:
        return self.groups * self.width

    @property
    def has_resets_by_channel(self) -> bool:
        resets = self.buffer("resets")
        return resets is not None and resets.size > self.batch * self.length

    @property
    def reads_out(self) -> bool:
        """This is false if only states are wanted, so that `C`, `D` and `z` are not needed."""
        return self.has("y") or self.has("d_y")

    def batch_stride(self, buffer: Buffer) -> int:
        """Returns the elements from one member of the batch to the next."""
        return 0 if buffer.name in self.shared else buffer.size // self.batch
