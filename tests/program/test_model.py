"""These tests cover a Program as a value: its fingerprint, its statistics and its stubs."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from jaxgpu import AllocationError
from jaxgpu._program import stub
from jaxgpu._program.expression import aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import View
from tests.checks import run_python
from tests.programs import ADD, INPUT, INT32, OUTPUT, adding


def test_programs_are_values():
    assert adding() == adding()
    assert hash(adding()) == hash(adding())
    assert adding(1) != adding(2)
    with pytest.raises(FrozenInstanceError):
        adding().algorithm = "other"


def test_fingerprint_covers_every_part():
    def with_table(value):
        table = Buffer.table("table", np.full(2000, value, INT32))
        return replace(adding(), buffers=(INPUT, table, OUTPUT))

    programs = [
        *(adding(), adding(2), adding(1.0), adding(grid=2), adding(block=2)),
        adding(shared_bytes=8),
        adding(kernel=replace(ADD, source=ADD.source + "\n")),
        *(with_table(0), with_table(1)),
    ]
    assert len({program.fingerprint for program in programs}) == len(programs)


def test_fingerprint_is_the_same_in_another_process():
    code = "from tests.programs import adding; print(adding().fingerprint)"
    assert run_python("-c", code).stdout.strip() == adding().fingerprint


def test_statistics():
    between = Buffer("between", Role.WORKSPACE, INT32, 4)
    table = Buffer.table("table", np.arange(3, dtype=INT32))
    launches = [
        Launch(ADD, 1, 4, 0, (read(INPUT), read(table), write(between))),
        Launch(ADD, 1, 4, 0, (read(between), write(OUTPUT))),
    ]
    program = Program.of("twice", [INPUT, OUTPUT], launches)
    assert program.buffers == (INPUT, table, OUTPUT, between)
    assert program.kernels == (ADD,)
    statistics = program.statistics
    assert (statistics.launches, statistics.bytes_moved, statistics.trips) == (2, 64, 2)
    assert (statistics.workspace_bytes, statistics.table_bytes) == (256, 12)


def test_sizes_past_64_bits_are_refused():
    assert View.of((2**31, 2**31, 1), 1).size == 2**62
    with pytest.raises(AllocationError, match="64 bits") as caught:
        _ = Buffer("huge", Role.INPUT, INT32, 2**61).nbytes
    assert (caught.value.requested, caught.value.limit) == (2**63, 2**63 - 1)


def launch(literal, scalar, result=OUTPUT):
    arguments = [aggregate("Pair", literal, Scalar(scalar)), read(INPUT), write(result)]
    return stub.launch(
        "k", header="cuda/a/b.cuh", function="f", arguments=arguments, grid=1, block=32
    )


def test_a_stub_folds_literals_and_passes_scalars():
    assert launch(1, 5).kernel == launch(1, 6).kernel != launch(2, 5).kernel
    assert launch(1, 5).arguments == (Scalar(5), read(INPUT), write(OUTPUT))


def test_a_stub_tells_the_compiler_of_no_aliasing_unless_it_works_in_place():
    assert "__restrict__" in launch(1, 5).kernel.source
    assert "__restrict__" not in launch(1, 5, result=INPUT).kernel.source
