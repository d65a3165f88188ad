"""Builds the Program of the schedule in csrc/cuda/scan/serial.cuh."""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target
from jaxgpu._scan.cuda import arrays, tuning
from jaxgpu._scan.cuda.schedules import program
from jaxgpu._scan.problem import Problem

_COURSE_BYTES = 16  # see csrc/cuda/scan/rounds.cuh


def serial(problem: Problem, target: Target) -> Program:
    view, adapter = problem.view, problem.adapter
    block, resident = next(
        row[1:] for row in tuning.SERIAL_THREADS if adapter.state_bytes <= row[0]
    )
    offsets, shared_bytes = arrays.place(problem, block, _COURSE_BYTES * block)
    resident = min(resident, block * target.resident_blocks(block, shared_bytes))
    most_chunks = resident * tuning.SERIAL_MULTIPROCESSORS // view.lines
    if most_chunks <= 2:  # which would be twice the work for twice the threads
        most_chunks = 1
    items = min(view.length, max(ceil_div(view.length, most_chunks), tuning.SERIAL_ITEMS))
    earlier = ceil_div(view.length, items) - 1
    count = earlier * view.lines
    totals = Buffer("totals", Role.WORKSPACE, np.dtype("uint32"), count * adapter.state_words)

    def launch(
        name: str, types: Sequence[str], arguments: Sequence[Argument], threads: int
    ) -> Launch:
        """Only a level of the tree has `types`. It has no adapter, and so no shared memory."""
        return stub.launch(
            f"jaxgpu_scan_{name}",
            header="cuda/scan/serial.cuh",
            function=template(f"scan_{name}", block, adapter.state_words, *types),
            arguments=arguments,
            grid=ceil_div(threads, block),
            block=block,
            shared_bytes=0 if types else shared_bytes,
            resident_blocks=resident // block,
            definition=adapter.definition,
        )

    def walk(name: str, threads: int, words: Argument, outputs: bool) -> Launch:
        sizes = map(Scalar, [view.lines, view.length, view.inner, -1 if problem.reverse else 1])
        chunks = aggregate("Chunks", *sizes, Scalar(items), Scalar(threads))
        scan = arrays.adapter(problem, offsets, outputs)
        return launch(name, [], [scan, chunks, words, Scalar(count)], threads)

    if count == 0:
        return program(problem, "serial", [walk("chunks", view.lines, "nullptr", True)])
    bits = (earlier - 1).bit_length()
    sizes: list[Argument] = [write(totals), Scalar(count), Scalar(view.lines)]
    launches = [
        walk("chunk_totals", count, write(totals), False),
        *(
            launch("chunk_level", [adapter.operator], [*sizes, Scalar(bit)], view.lines << bits - 1)
            for bit in range(bits)
        ),
        walk("chunks", count + view.lines, read(totals), True),
    ]
    return program(problem, "three-pass serial", launches)
