"""This module plans a selective scan, or one of its derivatives, for a GPU."""

import functools
from collections.abc import Sequence

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.target import Target
from jaxgpu._runtime.named import derivative, primal
from jaxgpu._selective.cuda.schedules import Schedule, fastest
from jaxgpu._selective.cuda.tiling import Tiling
from jaxgpu._selective.cuda.tuning import Tuning
from jaxgpu._selective.params import INPUTS
from jaxgpu._selective.problem import Algorithm, Mode, Problem

_ABSENT = aggregate("Absent")
_SUM_THREADS = 256


@functools.lru_cache(maxsize=256)
def plan(problem: Problem, target: Target, tuning: Tuning) -> Program:
    return _Planner(problem, fastest(problem, target, tuning)).program()


class _Planner:
    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        self._problem = problem
        self._tiling, self._chunks, self._chunk_steps, self._tiling_of_totals = schedule

    def program(self) -> Program:
        problem = self._problem
        launches = self._backward() if problem.mode is Mode.BACKWARD else self._forward()
        return Program.of(Algorithm(problem.mode, self._chunks), problem.buffers, launches)

    def _forward(self) -> list[Launch]:
        problem = self._problem
        launches = self._totals({n: n for n in ("u", "delta", "A", "B", "bias", "resets")})
        arrays = {
            name: self._number(name)
            for name in INPUTS
            if problem.reads_out or name not in ("C", "D", "z")
        }
        arrays |= {name: self._number(name) for name in ("y", "last")}
        if problem.mode is Mode.FORWARD:
            arrays["checkpoints"] = self._array("checkpoints")
        arrays["before"] = self._array_of_totals(writes=False)
        return [*launches, self._forward_launch(self._tiling, arrays, self._chunks)]

    def _totals(self, sources: dict[str, str]) -> list[Launch]:
        """Returns any launch that totals the chunks, given the problem's name for each input."""
        if self._tiling_of_totals is None:
            return []
        arrays = {name: self._number(source) for name, source in sources.items()}
        arrays["totals"] = self._array_of_totals(writes=True)
        return [self._forward_launch(self._tiling_of_totals, arrays, self._chunks - 1)]

    def _forward_launch(self, tiling: Tiling, arrays: dict[str, Argument], chunks: int) -> Launch:
        is_adjoint = self._problem.mode is Mode.BACKWARD
        names = (*INPUTS, "before", "y", "last", "checkpoints", "totals")
        arguments = [self._extent(tiling, is_adjoint), *(arrays.get(n, _ABSENT) for n in names)]
        return self._launch("forward", tiling, [is_adjoint], arguments, chunks)

    def _backward(self) -> list[Launch]:
        problem, tiling = self._problem, self._tiling
        same = {name: name for name in ("delta", "A", "z", "bias", "resets")}
        launches = self._totals(same | {"u": "d_y", "B": "C"})
        counts = dict.fromkeys(("d_B", "d_C"), tiling.strips)
        counts |= dict.fromkeys(("d_A", "d_D", "d_bias"), self._chunks)
        sums = {
            name: (
                whole,
                Buffer(f"parts of {name}", Role.WORKSPACE, problem.dtype, count * whole.size),
            )
            for name, count in counts.items()
            if count > 1 and (whole := problem.buffer(name))
        }
        inputs = [name for name in INPUTS if name != "h0"]
        arguments = [
            self._extent(tiling, is_adjoint=False),
            *map(self._array, (*inputs, "checkpoints", "d_y", "d_last")),
            self._array_of_totals(writes=False),
            *(
                self._array(name, sums[name][1] if name in sums else None)
                for name in map(derivative, INPUTS)
                if name != "d_resets"
            ),
        ]
        launches.append(self._launch("backward", tiling, [], arguments, self._chunks))
        return [*launches, self._add_parts(list(sums.values()))] if sums else launches

    def _add_parts(self, sums: Sequence[tuple[Buffer, Buffer]]) -> Launch:
        arguments, threads = list[Argument](), 0
        for whole, parts in sums:
            size, count = Scalar(whole.size), Scalar(parts.size // whole.size)
            source = aggregate("Input", read(parts), 0, size)
            destination = aggregate("Output", write(whole), 0, 0)
            arguments.append(
                aggregate("SumOfParts", source, destination, count, size, Scalar(threads))
            )
            threads += round_up(whole.size, _SUM_THREADS)
        return stub.launch(
            "selective_parts",
            header="cuda/selective/parts.cuh",
            function=stub.template("add_parts", stub.c_type(self._problem.dtype), _SUM_THREADS),
            arguments=arguments,
            grid=threads // _SUM_THREADS,
            block=_SUM_THREADS,
        )

    def _launch(
        self,
        kernel: str,
        tiling: Tiling,
        options: Sequence[bool],
        arguments: Sequence[Argument],
        chunks: int,
    ) -> Launch:
        return stub.launch(
            f"selective_{kernel}",
            header=f"cuda/selective/{kernel}.cuh",
            function=stub.template(kernel, tiling.source, *options),
            arguments=arguments,
            grid=tiling.blocks * chunks,
            block=tiling.threads,
            shared_bytes=tiling.shared_bytes,
            resident_blocks=tiling.resident_blocks,
        )

    def _extent(self, tiling: Tiling, is_adjoint: bool) -> Argument:
        """Returns the kernel's Extent. A new batch or length needs no new compilation."""
        problem = self._problem
        # The adjoint form runs the same chunks backwards, from the far end of the last.
        steps = self._chunks * self._chunk_steps if is_adjoint else problem.length
        flags = problem.reverse != is_adjoint, problem.softplus, is_adjoint or problem.has("h0")
        return aggregate(
            "Extent",
            *(Scalar(problem.batch), Scalar(problem.length)),
            *(problem.groups, problem.width, problem.states),
            Scalar(steps - problem.length) if is_adjoint else 0,
            Scalar(ceil_div(steps, tiling.steps)),
            Scalar(self._chunk_steps // tiling.steps),
            *(str(flag).lower() for flag in flags),
        )

    def _number(self, name: str) -> Argument:
        """Returns an array of the kernel's numbers, which are dual if it computes tangents."""
        if self._problem.mode is not Mode.TANGENT or name == "resets":
            return self._array(name)
        return _dual(self._array(name), self._array(derivative(name)))

    def _array(self, name: str, instead: Buffer | None = None) -> Argument:
        """Returns the problem's array of that name, or another with the same strides `instead`."""
        problem, buffer = self._problem, self._problem.buffer(name)
        if buffer is None:
            return _ABSENT
        is_repeated = name == "resets" and not problem.has_resets_by_channel
        rows = dict.fromkeys(("A", "h0", "last"), problem.states)
        rows |= dict.fromkeys(("B", "C"), problem.groups * problem.states)
        row_stride = 1 if is_repeated else rows.get(primal(name), problem.channels)
        # The parts of the cotangents of B and C each have the whole batch.
        member_stride = buffer.size if primal(name) in ("B", "C") else problem.batch_stride(buffer)
        array = _matrices(instead or buffer, buffer.role is Role.OUTPUT, member_stride, row_stride)
        return aggregate("Repeated", array) if is_repeated else array

    def _array_of_totals(self, writes: bool) -> Argument:
        problem = self._problem
        each = 2 * (self._chunks - 1) * problem.states * problem.channels
        if each == 0:
            return _ABSENT
        names, size = ("totals", "d_totals"), problem.batch * each
        buffers = (Buffer(name, Role.WORKSPACE, problem.dtype, size) for name in names)
        values, tangents = (_matrices(x, writes, each, problem.channels) for x in buffers)
        return _dual(values, tangents) if problem.mode is Mode.TANGENT else values


def _matrices(buffer: Buffer, writes: bool, member_stride: int, row_stride: int) -> Argument:
    kind, binding = ("Output", write(buffer)) if writes else ("Input", read(buffer))
    return aggregate(kind, binding, Scalar(member_stride), row_stride)


def _dual(values: Argument, tangents: Argument) -> Argument:
    return _ABSENT if values == tangents == _ABSENT else aggregate("DualArray", values, tangents)
