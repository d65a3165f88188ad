"""This module chooses how a block of the selective scan shares out its channels and states.

csrc/cuda/selective/block.cuh explains the words: strip, mover, walker and plane.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from jaxgpu._program.sizes import VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import SM_REGISTERS, WARP_SIZE, Target
from jaxgpu._selective.cuda.tuning import Tuning
from jaxgpu._selective.params import CHECKPOINT_STEPS
from jaxgpu._selective.problem import Mode, Problem


@dataclass(frozen=True)
class Tiling:
    problem: Problem
    steps: int
    """A tile has this many steps."""
    lanes: int
    """This many walkers lie side by side across a strip. They are in one warp."""
    channels: int
    """A walker has this many channels."""
    states: int
    """A walker has this many states of each channel."""
    registers: int = 128

    @property
    def slices(self) -> int:
        """This many runs of lanes cover the states. Together they are whole warps."""
        return round_up(ceil_div(self.problem.states, self.states), WARP_SIZE // self.lanes)

    @property
    def threads(self) -> int:
        return self.lanes * self.slices

    @property
    def strip(self) -> int:
        return self.lanes * self.channels

    @property
    def strips(self) -> int:
        """This many strips cover a group."""
        return ceil_div(self.problem.width, self.strip)

    @property
    def blocks(self) -> int:
        """Each chunk of time has this many blocks."""
        return self.problem.batch * self.problem.groups * self.strips

    @property
    def shared_bytes(self) -> int:
        problem = self.problem
        if problem.mode is Mode.BACKWARD:
            inputs, sums, of_states = 3, 2 + problem.has("d_z"), 4
        else:
            inputs, sums, of_states = 2, int(problem.has("y") or problem.has("d_y")), 2
        of_channels = inputs + problem.has("resets") + sums * self.slices
        numbers = of_channels * self.strip + of_states * self.slices * self.states
        return self.steps * numbers * number_bytes(problem)

    def resident_blocks(self, target: Target) -> int:
        by_registers = SM_REGISTERS // (self.threads * self.registers)
        return max(1, min(by_registers, target.resident_blocks(self.threads, self.shared_bytes)))

    @property
    def source(self) -> str:
        problem, real = self.problem, c_type(self.problem.dtype)
        return template(
            "Tiling",
            real,
            template("Dual", real) if problem.mode is Mode.TANGENT else real,
            *(self.steps, self.lanes, self.slices, self.channels, self.states),
            math.gcd(_vector(problem), problem.width, self.strip),
            math.gcd(_vector(problem), problem.states, self.states),
        )


def number_bytes(problem: Problem) -> int:
    return problem.dtype.itemsize * (2 if problem.mode is Mode.TANGENT else 1)


def _vector(problem: Problem) -> int:
    return VECTOR_BYTES // problem.dtype.itemsize


def tiling_of(problem: Problem, target: Target, tuning: Tuning) -> Tiling:
    return next(t for t in _candidates(problem) if t.shared_bytes <= target.shared_bytes)


def _candidates(problem: Problem) -> Iterator[Tiling]:
    states = max(4, ceil_div(problem.states, 32) * 4) if problem.states > 8 else 2
    for lanes in (32, 16, 8):
        yield Tiling(
            problem,
            CHECKPOINT_STEPS,
            lanes,
            2 if problem.width % 2 == 0 and problem.states <= 32 else 1,
            states,
            255,
        )
