"""This module plans the launch of a compiled loop."""

import functools

from jaxgpu._loop.cuda.code import Memory
from jaxgpu._loop.cuda.schedules import Estimate, estimates
from jaxgpu._loop.cuda.source import body_of
from jaxgpu._loop.params import LoopParams
from jaxgpu._loop.tuning import Tuning
from jaxgpu._program import stub
from jaxgpu._program.model import Program
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import Array, input_buffer, output_buffer


@functools.lru_cache(maxsize=64)
def best(params: LoopParams, loaded: tuple[Array, ...], target: Target, tuning: Tuning) -> Estimate:
    """Returns the estimate of the fastest schedule."""
    return min(estimates(Memory(params, loaded), target, tuning), key=lambda each: each.seconds)


@functools.lru_cache(maxsize=64)
def plan(params: LoopParams, loaded: tuple[Array, ...], target: Target, tuning: Tuning) -> Program:
    estimate = best(params, loaded, target, tuning)
    schedule, code = estimate.schedule, estimate.schedule.phases.code
    options: list[int | str]
    if tile := schedule.tile:
        tilings = (code.steps, tile.steps), (code.columns, schedule.lanes)
        kernel, options = "staged", [template("Tiling", *each) for each in tilings]
        options += tile.movers, schedule.batch, *tile.by_step
        options += (template("Slots", *each) for each in tile.slots)
    else:
        kernel, options = "direct", [code.steps, code.columns, schedule.lanes, schedule.batch]
    header = f"cuda/loop/{kernel}.cuh"
    launch = stub.launch(
        f"jaxgpu_loop_{kernel}",
        header=header,
        function=template(kernel, *options),
        arguments=[body_of(schedule.phases, header)],
        grid=schedule.blocks,
        block=schedule.threads,
        shared_bytes=tile.shared_bytes if tile else 0,
        resident_blocks=estimate.resident_blocks,
    )
    arrays = [
        *(input_buffer(loaded, number) for number in range(len(loaded))),
        *(output_buffer(params.stored, number) for number in range(len(params.stored))),
    ]
    return Program.of(schedule, arrays, [launch])
