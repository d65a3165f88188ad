"""Validation must refuse a Program that is malformed or too large for its target."""

from dataclasses import replace

import pytest

from jaxgpu import AllocationError
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.target import target_named
from jaxgpu._program.validation import validate
from tests.programs import ADD, INPUT, INT32, OUTPUT, adding

H100 = target_named("sm_90")
SCRATCH = Buffer("scratch", Role.WORKSPACE, INT32, 4)


def binding(*arguments, buffers=(INPUT, OUTPUT)):
    return Program("test", buffers, (Launch(ADD, 1, 4, 0, arguments),))


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (binding(write(INPUT), write(OUTPUT)), "overwrites input"),
        (binding(read(INPUT)), "output is never written"),
        (binding(read(OUTPUT), write(OUTPUT)), "read before it is written"),
        (binding(write(SCRATCH), write(OUTPUT)), "scratch is not declared"),
        (binding(write(OUTPUT), buffers=(OUTPUT, INPUT)), "order of their roles"),
        (binding(write(OUTPUT), buffers=(INPUT, INPUT, OUTPUT)), "share a name"),
        (binding(write(OUTPUT), buffers=(replace(INPUT, size=0), OUTPUT)), "input is empty"),
        (binding(write(OUTPUT), buffers=(replace(INPUT, role=Role.TABLE), OUTPUT)), "contents"),
        (binding(write(OUTPUT), *[Scalar(0)] * 256), "too many arguments"),
        (adding(grid=0), "no threads"),
    ],
)
def test_malformed_programs(program, cause):
    with pytest.raises(ValueError, match=cause):
        validate(program, H100)


@pytest.mark.parametrize(
    ("target", "field", "limit"),
    [
        ("sm_90", "grid", 2**31 - 1),
        ("sm_90", "block", 1024),
        ("sm_90", "shared_bytes", 227 * 1024),
        ("sm_86", "shared_bytes", 99 * 1024),
        ("sm_75", "shared_bytes", 64 * 1024),
        ("sm_990", "shared_bytes", 64 * 1024),
    ],
)
def test_limits_of_a_target(target, field, limit):
    validate(adding(**{field: limit}), target_named(target))
    with pytest.raises(AllocationError) as caught:
        validate(adding(**{field: limit + 1}), target_named(target))
    assert (caught.value.requested, caught.value.limit) == (limit + 1, limit)


def test_memory_counts_padded_buffers():
    validate(adding(), target_named("sm_90", memory_bytes=512))
    with pytest.raises(AllocationError, match="512 bytes of device memory"):
        validate(adding(), target_named("sm_90", memory_bytes=511))


def test_target_names():
    assert [target_named(f"sm_{n}").has_kernels for n in (70, 75)] == [False, True]
    with pytest.raises(ValueError, match="as in 'sm_90'"):
        target_named("H100")
