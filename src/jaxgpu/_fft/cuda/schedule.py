"""Turns a chain of passes into launches: which share a kernel, and where their arrays lie."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgpu._fft.cuda.launches import alone
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.pipelines import Pipeline
from jaxgpu._fft.cuda.planes import Plane
from jaxgpu._program.model import Buffer, Launch, Role
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target

Hop = Pass | Plane  # from one array in device memory to the next


def schedule(
    passes: Sequence[Pass], first: Buffer, last: Buffer, target: Target, prefix: str = ""
) -> list[Launch]:
    """`prefix` starts the names of its own buffers, if a Program has several chains."""
    hops: list[Hop] = list(passes)
    for index in range(1, len(passes) - 1):
        if passes[index].method.turns and (
            plane := Plane.of(passes[index - 1 : index + 2], target)
        ):
            hops[index - 1 : index + 2] = [plane]
    for index in range(len(passes) - 1):
        match hops[index : index + 2]:
            case [Pass() as one, Pass() as other] if plane := Plane.of([one, other], target):
                hops[index : index + 2] = [plane]
    buffers = [first, *_intermediates(hops, last, passes[0].dtype, prefix), last]
    pipelines = _pipelines(hops, buffers, target)

    result, index = [], 0
    while index < len(hops):
        hop, (source, destination) = hops[index], buffers[index : index + 2]
        if pipeline := pipelines.get(index):
            result.append(pipeline.launch(f"{prefix}counters_{index}", target))
        elif isinstance(hop, Plane):
            result.append(hop.launch(source, destination, target))
        else:
            result.append(alone(hop, source, destination, target))
        index += len(pipeline.passes) if pipeline else 1
    return result


def _intermediates(
    hops: Sequence[Hop], output: Buffer, dtype: np.dtype[Any], prefix: str
) -> list[Buffer]:
    """The buffer that each hop but the first starts from: the output wherever that will do."""
    places, sizes = [0], [output.nbytes, 0, 0]  # the output and two workspaces
    for hop in reversed(hops[1:]):
        nbytes = (hop.passes[0] if isinstance(hop, Plane) else hop).source.array.nbytes
        free = [i for i in range(3) if i != places[0] and (i or nbytes <= output.nbytes)]
        places.insert(0, places[0] if hop.in_place else free[0])
        sizes[places[0]] = max(sizes[places[0]], nbytes)
    workspace = Buffer(f"{prefix}workspace", Role.WORKSPACE, dtype, 0)
    buffers = [
        output,
        replace(workspace, size=ceil_div(sizes[1], dtype.itemsize)),
        replace(
            workspace, name=f"{prefix}second_workspace", size=ceil_div(sizes[2], dtype.itemsize)
        ),
    ]
    return [buffers[place] for place in places[:-1]]


def _pipelines(
    hops: Sequence[Hop], buffers: Sequence[Buffer], target: Target
) -> dict[int, Pipeline]:
    """By the index of their first hop. The three passes of a convolution are best all together.
    Of pairs, those with the smallest groups have first choice."""

    def pipeline(index: int, count: int) -> Pipeline | None:
        passes = [hop for hop in hops[index : index + count] if isinstance(hop, Pass)]
        ends = buffers[index : index + count + 1]
        return Pipeline.of(passes, ends, target) if len(passes) == count else None

    turns = len(hops) == 3 and isinstance(hops[1], Pass) and hops[1].method.turns
    if turns and (whole := pipeline(0, 3)):
        return {0: whole}
    possible = {i: pair for i in range(len(hops) - 1) if (pair := pipeline(i, 2))}
    chosen: dict[int, Pipeline] = {}
    for index in sorted(possible, key=lambda index: possible[index].least_group_bytes):
        if not {index - 1, index + 1} & chosen.keys():
            chosen[index] = possible[index]
    return chosen
