"""This module plans a transform whose blocks add up their lines before they store anything.

csrc/cuda/fft/line_sums.cuh has the tasks, and says what frames, stretches and halos are.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._fft.algorithms import TransformAlgorithm
from jaxgpu._fft.axis_transforms import Kind
from jaxgpu._fft.cuda import arrays, launches, plans, tile_search
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, filled
from jaxgpu._fft.cuda.arrays import PassArray, Slabs
from jaxgpu._fft.cuda.partial_sums import adding_launch
from jaxgpu._fft.cuda.pass_code import PassCode, TaskCall, tile_function
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import MemoryAccess, ThreadOrder, Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.problem import Problem, number_type, precision_of
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Buffer, Program, Role, write
from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.cuda import function_object
from jaxgpu._scalar.arrays.function import Fusion, LineSum
from jaxgpu._scalar.ir import Unsupported


@dataclass(frozen=True)
class Stretches:
    """Stretches deal out the frames of a sum to blocks, which each take `steps` tiles."""

    line_sum: LineSum
    tile: Tile
    steps: int

    @classmethod
    def of(cls, line_sum: LineSum, tile: Tile, tuning: Tuning) -> "Stretches":
        """Takes the steps that make a halo or a partial sum cheap, if enough blocks remain."""
        signals, count, _ = line_sum.terms.domain
        lines = tuning.halo_ratio * line_sum.halo if line_sum.hop else tuning.summed_lines
        plenty = signals * count // (tuning.stretch_blocks * tile.lines)
        steps = max(min(ceil_div(lines, tile.lines), plenty), 2 * line_sum.halo // tile.lines + 1)
        if not line_sum.hop:
            tiles = ceil_div(count, tile.lines)
            steps = ceil_div(tiles, ceil_div(tiles, steps))
        return cls(line_sum, tile, steps)

    @property
    def frames(self) -> int:
        """Returns the number of frames in a stretch, without its halo."""
        return self.steps * self.tile.lines - self.line_sum.halo

    @property
    def places(self) -> int:
        """Returns how many numbers each signal takes, which is at least one for each frame."""
        line_sum, (_, count, _) = self.line_sum, self.line_sum.terms.domain
        if not line_sum.hop:
            return round_up(count, self.frames)
        return max(count + line_sum.halo, ceil_div(line_sum.size, line_sum.hop))

    @property
    def blocks(self) -> int:
        return ceil_div(self.line_sum.terms.domain[0] * self.places, self.frames)

    @property
    def partial_sums(self) -> int:
        """Returns how many sums a block makes if there is no hop, as Sweep has it in the C++."""
        rows = self.tile.block // self.line_sum.terms.domain[-1]
        return min(max(1, rows), self.tile.lines)

    def numbering(self, inner: int) -> Expression:
        signals, count, _ = self.line_sum.terms.domain
        fields = signals, count, self.places, self.frames, self.line_sum.halo, inner
        return aggregate("Frames", *fields)


class _SummingCode(PassCode):
    """This code leaves a pass's lines in shared memory, and ends with the task that adds them."""

    def __init__(
        self,
        pass_: Pass,
        stretches: Stretches,
        source: AdapterTree,
        sums: tuple[PassArray, Buffer],
        tuning: Tuning,
    ) -> None:
        self._stretches, self._sums = stretches, sums
        numbering = stretches.numbering(pass_.inner)
        super().__init__(pass_, stretches.tile, source, HOLE, tuning, numbering)

    def _stored(self, memory: AdapterTree) -> tuple[AdapterTree, list[TaskCall]]:
        line_sum, destination = self._stretches.line_sum, self.pass_.destination
        array, (sums, buffer), length = destination.array, self._sums, line_sum.terms.domain[-1]
        width = 1
        store: AdapterTree
        load: AdapterTree
        if (m := self.pass_.packed_points) is not None:
            # The adapters of a half spectrum commute, so they serve a load as well as a store.
            store, bins = self._bins(m, 1)
            load = filled(destination.adapter, bins)
        else:
            slabs = self._reserve(array.value, array.size, 1, dense=False)
            load = arrays.shared(array.value, slabs)
            store = filled(destination.adapter, load)
            if array.is_complex and line_sum.terms.arrays[0].dtype.kind != "c":
                # The stages store pairs of real values, and the sum takes pairs too if it can.
                are_even = math.gcd(length, line_sum.hop) % 2 == 0 and not sums.is_complex
                if line_sum.hop and are_even and (pairs := sums.paired()):
                    sums, width = pairs, 2
                else:
                    singles = Slabs(1, 2 * slabs.slab_stride, 1)
                    load = arrays.shared(number_type(array.value), singles)

        load = aggregate("With", load, _terms(line_sum, width, sums.element))
        carry, steps = round_up(self.shared_bytes, VECTOR_BYTES), self._stretches.steps
        length, hop, total = length // width, line_sum.hop // width, sums.in_memory(write(buffer))
        if hop:
            task = TaskCall("overlap_add", [length, hop, steps, carry], [sums.size, load, total])
            carried = 2 * line_sum.halo * hop
        else:
            task = TaskCall("add_frames", [length, steps, carry], [load, total])
            carried = self._stretches.partial_sums * length
        self.shared_bytes = carry + (steps > 1) * carried * sums.itemsize
        return store, [task]


def _terms(line_sum: LineSum, width: int, total: np.dtype[Any]) -> Expression:
    """Returns the change that makes a term of `width` neighbouring elements of a line."""
    (signals, count, length), code = line_sum.terms.domain, line_sum.terms
    sizes = signals * count, length // width
    function = function_object(code, "cuda/fft/fused.cuh", sizes, width)
    types = [c_type(dtype) for _, dtype in code.arrays]
    return aggregate(template("FusedTerm", function.name, *types, c_type(total), width), function)


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target, tuning: Tuning, fusion: Fusion) -> Program:
    """Returns the Program for a transform of one axis and its line sum, or raises Unsupported."""
    line_sum, (source, _) = fusion.line_sum, problem.buffers
    assert line_sum
    (chain,) = plans.axis_chains(problem, target, tuning, fusion)
    if len(chain.passes) > 1:
        raise Unsupported("no block holds a whole line")
    (pass_,), (transform,) = chain.passes, problem.transforms
    if pass_.packed_points is not None and transform.kind is not Kind.TO_HALF:
        raise Unsupported("each bin makes two results")
    store = MemoryAccess(1, pass_.destination.array.itemsize, (ThreadOrder.COPIED,))
    request = replace(pass_.request(tuning), store=store)
    output = line_sum.result.buffer("output", Role.OUTPUT)
    signals, count, _ = line_sum.terms.domain

    for tile in tile_search.ranked(request, target, tuning):
        stretches = Stretches.of(line_sum, tile, tuning)
        partials = 1 if line_sum.hop else stretches.blocks // signals * stretches.partial_sums
        view = View(signals * partials, line_sum.size, 1)
        sums = PassArray.of(view, output.dtype, line_sum.size, precision_of(output.dtype))
        workspace = Buffer("partial sums", Role.WORKSPACE, output.dtype, view.size)
        stored = replace(sums, fused=fusion.epilogue), workspace if partials > 1 else output
        load = launches.loading(pass_, tile, source, tuning)
        code = _SummingCode(pass_, stretches, load, stored, tuning)
        # The kernel numbers its lines in 32 bits.
        is_cheap = stretches.places <= tuning.most_places_ratio * count
        if (
            is_cheap
            and signals * stretches.places < 2**31
            and code.shared_bytes <= target.shared_bytes
        ):
            break
    else:
        raise Unsupported("its frames do not suit a block")

    function, blocks = template("each_stretch", stretches.steps), stretches.blocks
    made = launches.launch(
        pass_.method.task, [tile_function(code)], [code], blocks, target, function=function
    )
    found = [replace(made, interleaved=False, sums=True)]
    if partials > 1:
        shape, result = ((signals, each, line_sum.size) for each in (partials, 1))
        found.append(adding_launch(workspace, shape, output, result, tuning))
    return Program.of(TransformAlgorithm((chain.algorithm,)), [source, output], found)
