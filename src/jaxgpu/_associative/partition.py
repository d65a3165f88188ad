"""Shares a combine's leaves out among calls of the primitives.

A call carries only the leaves that its results need. One with fewer lanes than the call, such as a
flag for each step, is read there without being expanded, and gets its result from a smaller call.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax

from jaxgpu._associative.layout import arranged, restored
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._associative.recognition import BuiltIn, recognise
from jaxgpu._associative.uniform_axes import repeats, shrunk
from jaxgpu._mesh.types import broadcast, split_like, vary_alike
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.ir import Combine, Unsupported
from jaxgpu._scalar.lowering.driver import STEPS, Analysis
from jaxgpu._scalar.lowering.equations import compute
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.params import ScanMethod, ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate
from jaxgpu._scan.primitive.recurrence import recur

MAX_ARRAYS = 32  # in one call, so that their addresses fit a launch's arguments


@dataclass(frozen=True)
class Job:
    parts: tuple[int, ...]
    wanted: tuple[int, ...]
    order: tuple[int, ...]
    """Its lanes, as its first result has them."""


def _divide(analysis: Analysis, leaves: Iterable[int]) -> list[Job]:
    """Jobs that give `leaves`, and whatever else they happen to. Light ones are joined."""

    def kind(part: int) -> Any:
        varying = analysis.parts[part].variable.aval.manual_axis_type.varying
        return frozenset(analysis.parts[part].order), varying

    def is_light(parts: Iterable[int]) -> bool:
        return not in_force(Tuning).is_wide(sum(analysis.parts[i].field.nbytes for i in parts))

    groups: dict[int, set[int]] = {}
    for leaf in sorted(leaves, key=lambda leaf: -len(analysis.needs[leaf])):
        needed = analysis.needs[leaf]
        alike = (parts for leader, parts in groups.items() if kind(leader) == kind(leaf))
        host = next((parts for parts in alike if leaf in parts or is_light(parts | needed)), None)
        (groups.setdefault(leaf, set()) if host is None else host).update(needed)
    jobs, left = [], set(range(analysis.leaves))
    for leader, parts in groups.items():
        wanted = sorted(part for part in parts & left if kind(part) == kind(leader))
        left.difference_update(wanted)
        jobs.append(Job(tuple(sorted(parts)), tuple(wanted), analysis.parts[leader].order))
    return [job for job in jobs if job.wanted]


class Scan:
    """The calls that compute a scan. It holds no array, so it can be traced any number of times."""

    def __init__(
        self, analysis: Analysis, leaves: Sequence[jax.Array], reverse: bool, method: ScanMethod
    ) -> None:
        self.analysis, self.reverse, self.method = analysis, reverse, method
        known = recognise(analysis)
        others = [leaf for leaf in range(analysis.leaves) if leaf not in known]
        self._compiled: dict[Job, Combine] = {}
        for job in _divide(analysis, others):
            if len(job.parts) > MAX_ARRAYS:
                raise Unsupported(
                    f"the combine ties {len(job.parts)} arrays into one state, and a kernel takes "
                    f"{MAX_ARRAYS}"
                )
            self._compiled[job] = analysis.combine(job.parts)
        done = {leaf for job in self._compiled for leaf in job.wanted}
        self._built_in = {leaf: how for leaf, how in known.items() if leaf not in done}
        self._repeats = [repeats(x) for x in leaves]
        read = {part for job in self._compiled for part in job.parts}
        self.tied = [i for i in range(analysis.leaves) if i in read or analysis.has_own_derivatives]
        """The leaves that cannot take the derivative of a built-in scan. One that a compiled leaf
        reads has to break ties as it does there, or their shares of a gradient would not cancel."""

    @property
    def is_built_in(self) -> bool:
        return not self._compiled

    def __call__(
        self, wanted: Sequence[int], constants: Sequence[Any], leaves: Sequence[jax.Array]
    ) -> dict[int, jax.Array]:
        """The results of the `wanted` leaves."""
        parts, uniform = self.analysis.parts, self._repeats
        jobs = {job: c for job, c in self._compiled.items() if set(job.wanted) & set(wanted)}
        read = sorted({i for job in jobs for i in job.parts if i >= len(leaves)})
        arrays = dict(zip(read, compute([parts[i].variable for i in read], constants), strict=True))
        results: dict[int, jax.Array] = {}

        def operand(i: int, order: Sequence[int], shrinks: bool) -> jax.Array:
            x, lanes = leaves[i] if i < len(leaves) else arrays[i], parts[i].lanes
            if shrinks and i < len(leaves):
                x = shrunk(x, (axis for axis in uniform[i] if lanes[axis] is not None))
            return arranged(x, lanes, order)

        for leaf, how in self._built_in.items():
            if leaf not in wanted:
                continue
            order = parts[leaf].order
            x, gate, resets = (
                None if i is None else _of_numbers(operand(i, order, i != leaf), len(order))
                for i in (leaf, how.gate, how.resets)
            )
            y = self._run_built_in(how, x, gate, resets, order.index(STEPS))
            results[leaf] = _like(y.reshape(leaves[leaf].shape), leaves[leaf])

        for job, combine in jobs.items():
            # One leaf has to say how many steps there are.
            first = job.wanted[0]
            stepped = [
                i
                for i in job.parts
                if i < len(leaves) and parts[i].lanes.index(STEPS) not in uniform[i]
            ]
            scanned = COMBINE_SCAN.bind(
                vary_alike([operand(i, job.order, bool(stepped) or i != first) for i in job.parts]),
                CombineParams(
                    combine=combine,
                    wanted=tuple(map(job.parts.index, job.wanted)),
                    rank=len(job.order),
                    axis=job.order.index(STEPS),
                    reverse=self.reverse,
                    method=self.method,
                ),
            )
            for leaf, y in zip(job.wanted, scanned, strict=True):
                results[leaf] = _like(restored(y, parts[leaf].lanes, job.order), leaves[leaf])
        return {leaf: results[leaf] for leaf in wanted}

    def _run_built_in(self, how: BuiltIn, x: Any, gate: Any, resets: Any, axis: int) -> jax.Array:
        x = split_like(x, gate, resets)
        scan = ScanParams(axis, self.reverse, self.method)
        if gate is None:
            return accumulate(how.function, x, resets, scan)
        return recur(gate, x, None, resets, scan)[0]


def _of_numbers(x: jax.Array, rank: int) -> jax.Array:
    return lax.squeeze(x, range(rank, x.ndim))


def _like(y: jax.Array, leaf: jax.Array) -> jax.Array:
    """A result with the shape and partitions of its leaf."""
    aval = jax.typeof(leaf)
    return (
        y
        if (y.shape, jax.typeof(y).sharding.spec) == (aval.shape, aval.sharding.spec)
        else broadcast(y, aval)
    )
