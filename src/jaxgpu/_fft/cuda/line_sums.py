"""This module plans a transform whose blocks add up their lines before they store anything.

csrc/cuda/fft/line_sums.cuh has the tasks, and says what frames, stretches and halos are.
"""

import functools
import math
from dataclasses import dataclass, replace

from jaxgpu._fft.algorithms import TransformAlgorithm
from jaxgpu._fft.axis_transforms import Kind
from jaxgpu._fft.cuda import arrays, launches, plans, tile_search
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, changed, filled
from jaxgpu._fft.cuda.arrays import PassArray, Slabs
from jaxgpu._fft.cuda.partial_sums import adding_launch
from jaxgpu._fft.cuda.pass_code import PassCode, TaskCall, tile_function
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import WIDE, MemoryAccess, ThreadOrder, Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.problem import Problem, number_type, precision_of
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Program, Role, read, write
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
    in_pairs: bool = False
    """This is set if a thread adds up bins k and m - k of a half spectrum together."""

    @classmethod
    def of(cls, line_sum: LineSum, pass_: Pass, tile: Tile, tuning: Tuning) -> "Stretches":
        """Balances the cost of each block's halo or partial sum against that of the last wave."""
        (signals, count, length), halo = line_sum.terms.domain, line_sum.halo
        share = signals * count / (tuning.multiprocessors * tile.resident_blocks)
        overhead = halo if line_sum.hop else tuning.partial_sum_lines
        lines = halo + max(halo, 1, math.isqrt(int(overhead * share / tuning.last_wave)))
        if line_sum.hop and pass_.request(tuning).load.columns == WIDE:
            lines = min(lines, max(1, tuning.column_halo_ratio * halo))
        steps = ceil_div(lines, tile.lines)
        if line_sum.hop:
            return cls(line_sum, tile, steps)
        tiles = ceil_div(count, tile.lines)
        steps = ceil_div(tiles, ceil_div(tiles, steps))
        return cls(line_sum, tile, steps, in_pairs=pass_.packed_points == length - 1)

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
    def positions(self) -> int:
        """Returns the number of terms in a frame, of which each may be a pair of bins."""
        return ceil_div(self.line_sum.terms.domain[-1], 1 + self.in_pairs)

    @property
    def partial_sums(self) -> int:
        """Returns how many sums a block makes if there is no hop, as Sweep has it in the C++."""
        return min(max(1, self.tile.block // self.positions), self.tile.lines)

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
        stretches, (sums, buffer) = self._stretches, self._sums
        line_sum, length, width = stretches.line_sum, stretches.positions, 1
        store: AdapterTree
        if (m := self.pass_.packed_points) is not None:
            store, bins = self._bins(m, 1, stretches.in_pairs)
            # The changes to a half spectrum commute, so they serve a load as well as a store.
            load = _terms(self.pass_.destination.adapter, line_sum, width, sums)
            load = filled(_on_both(load, m) if stretches.in_pairs else load, bins)
        else:
            store, held, width = self._held()
            sums = (width == 2 and sums.paired()) or sums
            load = _terms(held, line_sum, width, sums)

        total = sums.in_memory(write(buffer))
        carry, hop = round_up(self.shared_bytes, VECTOR_BYTES), line_sum.hop // width
        if hop:
            sizes = length // width, hop, stretches.steps, carry
            task = TaskCall("overlap_add", sizes, [sums.size, load, total])
            carried = 2 * line_sum.halo * hop
        else:
            total = aggregate("InPairs", total, m, m) if m and stretches.in_pairs else total
            task = TaskCall("add_frames", [length, stretches.steps, carry], [load, total])
            carried = stretches.partial_sums * length * (1 + stretches.in_pairs)
        self.shared_bytes = carry + (stretches.steps > 1) * carried * sums.itemsize
        return store, [task]

    def _held(self) -> tuple[AdapterTree, Expression, int]:
        """Returns the stages' store, the load of their results, and how many it loads at once."""
        line_sum, destination = self._stretches.line_sum, self.pass_.destination
        array, (lines, terms) = destination.array, line_sum.terms.arrays
        slabs = self._reserve(array.value, array.size, 1, dense=False)
        held = arrays.shared(array.value, slabs)
        store = filled(destination.adapter, held)
        if lines.dtype.kind == "c" or not array.is_complex:
            return store, held, 1
        # The stages store pairs of real values, and the sum takes pairs too if it can.
        are_even = math.gcd(terms.shape[-1], line_sum.hop, line_sum.size) % 2 == 0
        if line_sum.hop and are_even and terms.dtype.kind != "c":
            return store, held, 2
        return store, arrays.shared(number_type(array.value), Slabs(1, 2 * slabs.slab_stride, 1)), 1


def _on_both(adapter: Argument, m: int) -> AdapterTree:
    """Makes a chain of changes around HOLE apply to both values of each MirroredPair."""
    if not isinstance(adapter, Expression):
        return HOLE
    inner, change = adapter.arguments
    return changed(_on_both(inner, m), "OnBoth", change, m)


def _terms(lines: AdapterTree, line_sum: LineSum, width: int, sums: PassArray) -> AdapterTree:
    """Returns the load that makes a term of `sums` from `width` neighbouring elements of a line."""
    (signals, count, length), code = line_sum.terms.domain, line_sum.terms
    sizes = signals * count, length // width
    function = function_object(code, "cuda/fft/fused.cuh", sizes, width)
    types = [c_type(dtype) for _, dtype in code.arrays]
    change = template("FusedTerm", function.name, *types, c_type(sums.element), width)
    return changed(lines, change, function)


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
    output = line_sum.result.buffer("output", Role.OUTPUT)
    trips = pass_.trips(output.nbytes)
    request = replace(pass_.request(tuning), store=store, adds_lines=True, trips=trips)
    signals, count, _ = line_sum.terms.domain

    for tile in tile_search.ranked(request, target, tuning):
        stretches = Stretches.of(line_sum, pass_, tile, tuning)
        partials = 1 if line_sum.hop else stretches.blocks // signals * stretches.partial_sums
        view = View(signals * partials, line_sum.size, 1)
        sums = PassArray.of(view, output.dtype, line_sum.size, precision_of(output.dtype))
        workspace = Buffer("partial sums", Role.WORKSPACE, output.dtype, view.size)
        stored = replace(sums, fused=fusion.epilogue), workspace if partials > 1 else output
        load = pass_.source.array.in_memory(read(source))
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
