"""The FFT planner: picks the algorithm for a Problem."""

import functools

from jaxgpu._errors import AllocationError
from jaxgpu._fft import bluestein, smooth
from jaxgpu._fft.factors import is_smooth
from jaxgpu._fft.problem import Problem
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target

# Bluestein's convolution then stays within 2^32 points, whose squares are exact in 64 bits.
MAX_LENGTH = 2**31


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target) -> Program:
    if problem.n > MAX_LENGTH:
        raise AllocationError(
            f"a transform of {problem.n:,} points is over jaxgpu's limit of {MAX_LENGTH:,}",
            "transform shorter pieces",
            requested=problem.n,
            limit=MAX_LENGTH,
        )
    if is_smooth(problem.n) and (tiles := smooth.tiles(problem, target)):
        algorithm, launches = "Stockham", smooth.launches(problem, tiles)
    else:
        tiles = bluestein.tiles(problem, target)
        assert tiles, "three passes hold any convolution up to the limit"
        algorithm, launches = "Bluestein", bluestein.launches(problem, tiles)
    name = f"{algorithm} {' x '.join(str(tile.length) for tile in tiles)}"
    return Program.of(name, [problem.input, problem.output], launches)
