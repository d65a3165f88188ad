"""This module plans a filter, or its cotangents, for a GPU."""

import functools
from collections.abc import Iterator

from jaxgpu._filter.cuda.arguments import cascade, filters, numbers
from jaxgpu._filter.cuda.passes import Pass
from jaxgpu._filter.cuda.schedules import Schedule, chunk_steps, fastest
from jaxgpu._filter.cuda.tiling import Tiling
from jaxgpu._filter.cuda.tuning import Tuning
from jaxgpu._filter.params import coefficient_dtype
from jaxgpu._filter.problem import Problem
from jaxgpu._program import stub
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, power_of_two_from
from jaxgpu._program.target import WARP_SIZE, Target


@functools.lru_cache(maxsize=256)
def plan(problem: Problem, target: Target, tuning: Tuning) -> Program:
    schedule = fastest(problem, tuning)
    planner = _Planner(problem, schedule, target, tuning)
    if schedule is Schedule.LONG:
        return Program.of(schedule, problem.buffers, [planner.long()])
    launches = planner.gradient() if problem.has_gradient else planner.passes()
    return Program.of(schedule, problem.buffers, list(launches))


class _Planner:
    def __init__(
        self, problem: Problem, schedule: Schedule, target: Target, tuning: Tuning
    ) -> None:
        self._problem, self._schedule = problem, schedule
        self._target, self._tuning = target, tuning
        source = problem.buffer("d_y" if problem.is_backward else "x")
        assert source is not None
        self._source, self._result = source, problem.buffer("d_x" if problem.is_backward else "y")

    def passes(self) -> Iterator[Launch]:
        """Takes as many sections at a time as a thread holds. Nothing is rounded between passes."""
        problem, count = self._problem, self._problem.sections
        states = self._tuning.most_states // (problem.value_dtype.itemsize // 8)
        passes = ceil_div(count, max(1, states // problem.order))
        groups = [range(count * i // passes, count * (i + 1) // passes) for i in range(passes)]
        between = Buffer("between", Role.WORKSPACE, problem.value_dtype, self._source.size)
        for i, group in enumerate(reversed(groups) if problem.is_backward else groups):
            x = self._source if i == 0 else between
            y = self._result if i == passes - 1 else between
            steps = self._steps(between if passes > 1 else x)
            yield from self._launches(Pass(problem, group, problem.is_backward, steps, x, y))

    def gradient(self) -> Iterator[Launch]:
        """Finds both cascades' checkpoints, then each tile's part of the sums, then the sums."""
        problem, tuning, view = self._problem, self._tuning, self._problem.view
        x, d_y, value = problem.buffer("x"), self._source, problem.value_dtype
        assert x is not None
        steps, states = self._steps(x), problem.sections * problem.order
        size, sections = view.lines * ceil_div(view.length, steps) * states, range(problem.sections)
        forward = Buffer("forward checkpoints", Role.WORKSPACE, value, size)
        backward = Buffer("backward checkpoints", Role.WORKSPACE, value, size)
        yield from self._launches(Pass(problem, sections, False, steps, x, checkpoints=forward))
        yield from self._launches(Pass(problem, sections, True, steps, d_y, checkpoints=backward))

        columns = min(view.inner, max(2, tuning.strip_bytes // x.dtype.itemsize))
        chunks = min(
            WARP_SIZE // power_of_two_from(columns), power_of_two_from(ceil_div(view.length, steps))
        )
        run_steps = tuning.run_steps * (2 if problem.sections == 1 else 1)
        has_ends = problem.has("zi") or problem.has("d_zf")
        tiling = Tiling(
            view, WARP_SIZE // chunks, chunks, steps, run_steps, problem.reverse, has_ends
        )
        sums = 2 * states + problem.sections
        kept = max((steps // run_steps - 3) * states, sums) * (WARP_SIZE + 1)
        parts = Buffer("parts", Role.WORKSPACE, value, view.lines * tiling.tiles * sums)
        options = cascade(problem, problem.sections), tiling.source, tiling.width(x.dtype)
        yield stub.launch(
            "filter_gradient",
            header="cuda/filter/gradient.cuh",
            function=stub.template("gradient_parts", *options),
            arguments=[
                *(tiling.extent(), filters(problem), read(x), read(d_y)),
                numbers(problem, self._result, writes=True),
                *(read(forward), write(backward), write(parts)),
            ],
            grid=tiling.strips * tiling.tiles,
            block=WARP_SIZE,
            shared_bytes=2 * tiling.stage_bytes(x.dtype) + kept * value.itemsize,
        )
        yield self._sums(tiling, parts)

    def long(self) -> Launch:
        """Runs a long section. With no state at its ends, its transpose is itself in reverse."""
        problem, tuning, view = self._problem, self._tuning, self._problem.view
        assert self._result is not None
        warps = min(tuning.most_long_warps, ceil_div(problem.order, tuning.lags_per_warp))
        ring = power_of_two_from(min(problem.order, view.length) + WARP_SIZE)
        history = Buffer("history", Role.WORKSPACE, problem.value_dtype, view.lines * ring)
        reverse = problem.reverse != problem.is_backward
        return stub.launch(
            "filter_long",
            header="cuda/filter/long.cuh",
            function=stub.template(
                "run_long", stub.c_type(problem.coefficient_dtype), warps, reverse
            ),
            arguments=[
                *(filters(problem), *map(Scalar, (problem.order, view.length, view.inner))),
                *(read(self._source), write(self._result), write(history), Scalar(ring)),
            ],
            grid=view.lines,
            block=warps * WARP_SIZE,
            shared_bytes=warps * WARP_SIZE * problem.value_dtype.itemsize,
        )

    def _steps(self, widest: Buffer) -> int:
        length = self._problem.view.length
        return chunk_steps(length, self._schedule, widest.dtype.itemsize, self._tuning)

    def _launches(self, one: Pass) -> Iterator[Launch]:
        return one.launches(self._schedule, self._target, self._tuning)

    def _sums(self, tiling: Tiling, parts: Buffer) -> Launch:
        problem, threads = self._problem, self._tuning.sum_threads
        team = min(threads, power_of_two_from(tiling.tiles))
        like = coefficient_dtype(problem.dtype, problem.is_complex)
        results = (
            numbers(problem, problem.buffer(n), writes=True, like=like) for n in ("d_b", "d_a")
        )
        return stub.launch(
            "filter_sums",
            header="cuda/filter/gradient.cuh",
            function=stub.template("gradient_sums", cascade(problem, 1), threads, team),
            arguments=[tiling.extent(), filters(problem), read(parts), *results],
            grid=ceil_div(problem.view.lines * problem.sections * team, threads),
            block=threads,
            shared_bytes=threads * (2 * problem.order + 1) * problem.value_dtype.itemsize,
        )
