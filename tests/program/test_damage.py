"""These tests give damaged Programs to the fuzzer, in a short seeded run, and to the handlers."""

import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest

import jaxgpu
from jaxgpu._program import wire
from jaxgpu._program.model import Role
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.devices import cpu_target
from tests.checks import program_of
from tests.program import fuzz
from tests.programs import INT32, adding, call, encoded

CHECKSUM, DIGEST, BODY = 12, 16, 48


def test_every_truncation_and_thousands_of_mutations(tmp_path):
    intact = [min(fuzz.stored_programs(), key=len), *fuzz.planned_programs()]
    outcomes = fuzz.run(fuzz.build(tmp_path, ["-Og"]), intact, seed=0, rounds=1000)
    assert outcomes["as it is: its checksum is wrong"] > sum(map(len, intact)) + 5000
    # These outcomes show that mutations get past the checksum, and reach each part of the reader
    # and the launcher.
    for outcome in [
        "a buffer has an unknown role",
        "a buffer has an impossible size",
        "a dtype has the wrong width",
        "an entry point is no identifier",
        "an argument has an unknown kind",
        "a launch binds an undeclared buffer",
        "a launch names an undeclared kernel",
        "a launch has no threads",
        "bytes follow its end",
        "launched",
    ]:
        assert outcomes[f"resealed: {outcome}"] > 10


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :]


def on_the_cpu():
    target = cpu_target()
    program = program_of(jaxgpu.cumsum, np.arange(4, dtype=INT32), target="cpu")
    results = program.with_role(Role.OUTPUT, Role.WORKSPACE, Role.FLAGS)

    def encode(program):
        return wire.encode(program, target, BACKENDS["cpu"].compile(program.kernels, target))

    return program, encode, {"results": results, "target": BACKENDS["cpu"].call_target}


@pytest.fixture(params=["kernels", "on_cpu"])
def loaded(request):
    """Returns a loaded Program's bytes, a function that runs any bytes instead, and its result."""
    request.getfixturevalue(request.param)
    program, encode, options = (
        on_the_cpu() if request.param == "on_cpu" else (adding(), encoded, {})
    )

    def run(data):
        return jaxgpu.wait(call(data, **options))[0].tolist()

    data = encode(program)
    return data, run, run(data)


def test_a_loaded_program_is_not_found_by_another_header_or_length(loaded):
    data, run, result = loaded
    for damaged in flipped(data, CHECKSUM), flipped(data, DIGEST), data[:BODY], data + b"\0":
        with pytest.raises(jaxgpu.DispatchError, match="checksum"):
            run(damaged)
    with pytest.raises(jaxgpu.DispatchError, match="ends early"):
        run(data[: BODY - 1])
    assert run(data) == result


def test_a_damaged_body_under_a_loaded_header_is_never_read(loaded):
    data, run, result = loaded
    assert run(data[:BODY] + b"\xff" * (len(data) - BODY)) == result


def test_a_stale_digest_does_not_stand_in_for_its_program(kernels):
    one, two = encoded(adding(101)), encoded(adding(102))
    rest = one[DIGEST:BODY] + two[BODY:]
    stale = two[:CHECKSUM] + struct.pack("<I", zlib.crc32(rest)) + rest
    assert [call(data)[0][0] for data in (stale, one)] == [102, 101]


def test_a_launch_of_no_tasks_is_refused_and_not_waited_for(on_cpu):
    program, encode, options = on_the_cpu()
    empty = replace(program, launches=(replace(program.launches[0], grid=0),))
    with pytest.raises(jaxgpu.DispatchError, match="no threads"):
        jaxgpu.wait(call(encode(empty), first=np.int64(0), last=np.int64(1), **options), timeout=60)
