"""This module lists the ways in which a block can share out its channels and states.

csrc/cuda/selective/block.cuh explains the words: strip, mover, walker and plane.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._program.sizes import VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target
from jaxgpu._selective.cuda.tuning import Tuning
from jaxgpu._selective.params import CHECKPOINT_STEPS
from jaxgpu._selective.problem import Mode, Problem


@dataclass(frozen=True)
class Tiling:
    problem: Problem
    target: Target
    tuning: Tuning
    steps: int
    """A tile has this many steps."""
    lanes: int
    """This many walkers lie side by side across a strip. They are in one warp, or fill two."""
    channels: int
    """A walker has this many channels."""
    states: int
    """A walker has this many states of each channel."""

    @cached_property
    def slices(self) -> int:
        """This many runs of lanes cover the states. Idle ones make up whole warps, or movers."""
        movers = ceil_div(self.steps * self.channels, self.tuning.most_moved)
        needed = max(ceil_div(self.problem.states, self.states), movers)
        return round_up(needed, ceil_div(WARP_SIZE, self.lanes))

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

    @cached_property
    def blocks(self) -> int:
        """Each chunk of time has this many blocks."""
        return self.problem.batch * self.problem.groups * self.strips

    @property
    def words(self) -> int:
        """One of the kernel's numbers takes this many registers."""
        return self.problem.dtype.itemsize // 4 * (2 if self.problem.mode is Mode.TANGENT else 1)

    @cached_property
    def shared_bytes(self) -> int:
        problem = self.problem
        if problem.mode is Mode.BACKWARD:
            warps_across = ceil_div(self.lanes, WARP_SIZE)
            inputs, sums, of_states = 3, 2 + problem.has("d_z"), 2 + 2 * warps_across
        else:
            inputs, sums, of_states = 2, int(problem.reads_out), 2
        of_channels = inputs + problem.has("resets") + sums * self.slices
        numbers = of_channels * self.strip + of_states * self.slices * self.states
        return self.steps * numbers * 4 * self.words

    @property
    def registers(self) -> int:
        """This estimates the registers with which a thread would spill nothing."""
        own, moved = self.channels * self.states, ceil_div(self.steps * self.channels, self.slices)
        weights = 2 * ceil_div(self.steps * self.states, self.lanes)
        if self.problem.mode is Mode.BACKWARD:
            numbers = (self.steps + 1) * own + 6 * moved + weights
        else:
            numbers = 2 * own + self.steps * self.channels + 8 * moved + weights
        return self.tuning.base_registers * self.problem.dtype.itemsize // 4 + self.words * numbers

    @cached_property
    def resident_blocks(self) -> int:
        """A multiprocessor holds this many blocks. Each of its four schedulers has whole warps."""
        warps = SM_REGISTERS // 4 // (WARP_SIZE * round_up(self.registers, 8)) * 4
        by_registers = max(1, warps * WARP_SIZE // self.threads)
        return min(by_registers, self.target.resident_blocks(self.threads, self.shared_bytes))

    @property
    def source(self) -> str:
        problem, real = self.problem, c_type(self.problem.dtype)
        vector = VECTOR_BYTES // problem.dtype.itemsize
        return template(
            "Tiling",
            real,
            template("Dual", real) if problem.mode is Mode.TANGENT else real,
            *(self.steps, self.lanes, self.slices, self.channels, self.states),
            math.gcd(vector, problem.width),
            math.gcd(vector, problem.states, self.states),
        )


def tilings(problem: Problem, target: Target, tuning: Tuning) -> list[Tiling]:
    """Returns the tilings that fit, each with the longest tiles that it has a use and room for."""
    is_backward = problem.mode is Mode.BACKWARD
    # Two channels halve the shuffles that sum over the lanes. The forward kernel has none.
    channels = (2, 1) if is_backward and problem.width % 2 == 0 else (1,)
    lengths = [steps for steps in (CHECKPOINT_STEPS, 8, 4, 2, 1) if steps < 2 * problem.length]
    states = (4, 2, 1) if is_backward else (32, 16, 8, 4, 2, 1)
    shapes = list(itertools.product((32, 16, 8, 4), channels, states))
    # A strip of two warps leaves half as many parts to add. Only the largest walkers gain from one.
    shapes += [(64, 2, 4)] if 2 in channels else []
    found = list[Tiling]()
    for shape in shapes:
        each = (
            Tiling(problem, target, tuning, steps, *shape)
            for steps in ([CHECKPOINT_STEPS] if is_backward else lengths)
        )
        found += itertools.islice(filter(_fits, each), 1)
    return found


def _fits(tiling: Tiling) -> bool:
    tuning = tiling.tuning
    return (
        tiling.threads <= tuning.most_threads
        and (tiling.states > 1 or tiling.problem.states <= tuning.few_states)
        and tiling.steps * tiling.states <= tuning.most_moved * tiling.lanes
        and tiling.shared_bytes <= tiling.target.shared_bytes
        and tiling.registers
        <= min(MAX_THREAD_REGISTERS, SM_REGISTERS // round_up(tiling.threads, 4 * WARP_SIZE))
    )
