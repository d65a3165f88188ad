"""This module turns a chain of passes into launches.

It decides which passes share a kernel, and which buffer holds each intermediate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgpu._fft.cuda.kernels import FftLaunch
from jaxgpu._fft.cuda.launches import alone
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.pipelines import Pipeline
from jaxgpu._fft.cuda.planes import Plane
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.model import Buffer, Role
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target

Trip = Pass | Plane  # A trip goes from one array in global memory to the next.


def schedule(
    passes: Sequence[Pass],
    first: Buffer,
    last: Buffer,
    target: Target,
    tuning: Tuning,
    prefix: str = "",
) -> list[FftLaunch]:
    """Returns the launches that take the array in `first` through `passes` to `last`.

    `prefix` starts the names of the new buffers, which keeps several chains in one Program apart.
    """
    trips = _trips(passes, target, tuning)
    buffers = [first, *_intermediates(trips, last, passes[0].dtype, prefix), last]
    pipelines = _pipelines(trips, buffers, target, tuning)

    launches, index = [], 0
    while index < len(trips):
        trip, (source, destination) = trips[index], buffers[index : index + 2]
        if pipeline := pipelines.get(index):
            launches.append(pipeline.launch(f"{prefix}pipeline_{index}", target))
        elif isinstance(trip, Plane):
            launches.append(trip.launch(source, destination, target, tuning))
        else:
            launches.append(alone(trip, source, destination, target, tuning))
        index += len(pipeline.passes) if pipeline else 1
    return launches


def _trips(passes: Sequence[Pass], target: Target, tuning: Tuning) -> list[Trip]:
    """Joins passes into planes: first a multiply pass with both its neighbours, and then pairs."""
    trips: list[Trip] = list(passes)
    for index in range(1, len(passes) - 1):
        three = slice(index - 1, index + 2)
        if passes[index].method.inverts and (plane := Plane.of(passes[three], target, tuning)):
            trips[three] = [plane]
    for index in range(len(passes) - 1):
        match trips[index : index + 2]:
            case [Pass() as one, Pass() as other]:
                if plane := Plane.of([one, other], target, tuning):
                    trips[index : index + 2] = [plane]
    return trips


def _intermediates(
    trips: Sequence[Trip], output: Buffer, dtype: np.dtype[Any], prefix: str
) -> list[Buffer]:
    """Returns the source of each trip but the first, which is the output wherever that will do."""
    # Place 0 is the output, and places 1 and 2 are workspaces.
    places, sizes = [0], [output.nbytes, 0, 0]
    for trip in reversed(trips[1:]):
        nbytes = (trip.passes[0] if isinstance(trip, Plane) else trip).source.array.nbytes
        free = [i for i in range(3) if i != places[0] and (i or nbytes <= output.nbytes)]
        places.insert(0, places[0] if trip.in_place else free[0])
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
    trips: Sequence[Trip], buffers: Sequence[Buffer], target: Target, tuning: Tuning
) -> dict[int, Pipeline]:
    """Returns the pipelines to use, by the index of their first trip.

    The three passes of a convolution are best all together. Among pairs that overlap, the pair with
    the smallest pieces wins.
    """

    def pipeline(index: int, count: int) -> Pipeline | None:
        passes = [trip for trip in trips[index : index + count] if isinstance(trip, Pass)]
        around = buffers[index : index + count + 1]
        return Pipeline.of(passes, around, target, tuning) if len(passes) == count else None

    convolves = len(trips) == 3 and isinstance(trips[1], Pass) and trips[1].method.inverts
    if convolves and (whole := pipeline(0, 3)):
        return {0: whole}
    possible = {i: pair for i in range(len(trips) - 1) if (pair := pipeline(i, 2))}
    chosen: dict[int, Pipeline] = {}
    for index in sorted(possible, key=lambda index: possible[index].piece_bytes):
        if not {index - 1, index + 1} & chosen.keys():
            chosen[index] = possible[index]
    return chosen
