"""This module plans the launch of a compiled loop."""

import functools

from jaxgpu._loop.cuda.phases import Code
from jaxgpu._loop.cuda.schedules import Estimate, estimates
from jaxgpu._loop.cuda.source import HEADER, body_of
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
    return min(estimates(Code(params, loaded), target, tuning), key=lambda each: each.seconds)


@functools.lru_cache(maxsize=64)
def plan(params: LoopParams, loaded: tuple[Array, ...], target: Target, tuning: Tuning) -> Program:
    estimate = best(params, loaded, target, tuning)
    schedule, code = estimate.schedule, estimate.schedule.phases.code
    domain = template("Domain", code.steps, code.rows, code.columns, schedule.pitch)
    if schedule.movers:
        tile = template("Tile", schedule.steps, schedule.lanes, schedule.movers)
        slots = (template("Slots", *each) for each in estimate.slots)
        kernel, options = "staged", [tile, schedule.batch, *schedule.by_step, *slots]
    else:
        kernel, options = "direct", [schedule.lanes, schedule.batch]
    launch = stub.launch(
        f"jaxgpu_loop_{kernel}",
        header=HEADER,
        function=template(kernel, domain, *options),
        arguments=[body_of(schedule.phases)],
        grid=schedule.blocks,
        block=schedule.threads,
        shared_bytes=estimate.shared_bytes,
        resident_blocks=estimate.resident_blocks,
    )
    arrays = [
        *(input_buffer(loaded, number) for number in range(len(loaded))),
        *(output_buffer(params.stored, number) for number in range(len(params.stored))),
    ]
    return Program.of(schedule, arrays, [launch])
