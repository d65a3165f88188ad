"""This module builds the Programs of the schedules that have no tiles.

Their kernels are in csrc/cuda/scan/small.cuh and serial.cuh.
"""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, power_of_two_from
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda import arrays
from jaxgpu._scan.cuda.adapters import AdaptedScan

# This is the size of a ChunkSpan in csrc/cuda/scan/serial_layout.cuh.
_CHUNK_SPAN_BYTES = 16


def small_program(scan: AdaptedScan) -> Program:
    """Returns one launch in which some threads of a warp hold each line in their registers."""
    view, threads, steps = scan.view, scan.tuning.small_block_threads, scan.tuning.small_chunk_steps
    line_threads = power_of_two_from(ceil_div(view.length, steps))
    launch = stub.launch(
        "jaxgpu_scan_small",
        header="cuda/scan/small.cuh",
        function=template("scan_small", threads, line_threads, steps),
        arguments=[
            arrays.filled_adapter(scan, offsets={}),
            Scalar(view.lines),
            Scalar(view.length),
            1 if view.inner == 1 else Scalar(view.inner),
            scan.direction,
        ],
        grid=ceil_div(view.lines * line_threads, threads),
        block=threads,
        definition=scan.operator.definition,
    )
    return scan.program(Schedule.SMALL, [launch])


def serial_program(scan: AdaptedScan, target: Target) -> Program:
    """Returns launches in which each thread takes one state through a chunk of a line.

    There are just enough chunks to fill the GPU. If whole lines do that, one launch is enough.
    """
    view, tuning, operator = scan.view, scan.tuning, scan.operator
    _, block, resident_threads = next(
        row for row in tuning.serial_occupancy if operator.state_bytes <= row.state_bytes
    )
    offsets, shared_bytes = arrays.lay_out(scan, block, _CHUNK_SPAN_BYTES * block)
    resident_threads = min(resident_threads, block * target.resident_blocks(block, shared_bytes))
    most_chunks = resident_threads * tuning.serial_multiprocessors // view.lines
    if most_chunks < tuning.serial_least_chunks:
        most_chunks = 1
    chunk_steps = max(ceil_div(view.length, most_chunks), tuning.serial_least_chunk_steps)
    chunk_steps = min(chunk_steps, view.length)
    totals_per_line = ceil_div(view.length, chunk_steps) - 1  # Nothing needs the last total.
    count = totals_per_line * view.lines
    totals = Buffer("totals", Role.WORKSPACE, np.dtype("uint32"), count * operator.state_words)

    def launch(
        kernel: str,
        types: Sequence[str],
        arguments: Sequence[Argument],
        threads: int,
        shared_bytes: int,
    ) -> Launch:
        return stub.launch(
            f"jaxgpu_scan_{kernel}",
            header="cuda/scan/serial.cuh",
            function=template(f"scan_{kernel}", block, operator.state_words, *types),
            arguments=arguments,
            grid=ceil_div(threads, block),
            block=block,
            shared_bytes=shared_bytes,
            resident_blocks=resident_threads // block,
            definition=operator.definition,
        )

    def over_chunks(kernel: str, threads: int, words: Argument, binds_outputs: bool) -> Launch:
        sizes = [view.lines, view.length, view.inner, scan.direction, chunk_steps, threads]
        chunks = aggregate("SerialChunks", *map(Scalar, sizes))
        adapter = arrays.filled_adapter(scan, offsets, binds_outputs)
        return launch(kernel, [], [adapter, chunks, words, Scalar(count)], threads, shared_bytes)

    if count == 0:
        return scan.program(Schedule.SERIAL, [over_chunks("chunks", view.lines, "nullptr", True)])
    bits = (totals_per_line - 1).bit_length()
    levels = [
        launch(
            "chunk_level",
            [operator.tuned(tuning)],
            [write(totals), Scalar(count), Scalar(view.lines), Scalar(bit)],
            threads=view.lines << bits - 1,
            shared_bytes=0,
        )
        for bit in range(bits)
    ]
    first = over_chunks("chunk_totals", count, write(totals), False)
    last = over_chunks("chunks", count + view.lines, read(totals), True)
    return scan.program(Schedule.THREE_PASS_SERIAL, [first, *levels, last])
