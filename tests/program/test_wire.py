"""These tests hold the Python writer and the C++ reader of Programs to the documented format."""

import hashlib
import struct
import zlib

import numpy as np
import pytest

import jaxgpu
from jaxgpu._program import wire
from tests.programs import ADD, adding, backend, call, encoded

pytestmark = pytest.mark.usefixtures("emulator")


def blob(data):
    return struct.pack("<I", len(data)) + data


def sealed(body, version=1):
    rest = hashlib.sha256(body).digest() + body
    return b"JAXGPUPG" + struct.pack("<II", version, zlib.crc32(rest)) + rest


def version_1(kernel=0, buffer=1, role=2, item_bytes=4, entry=b"add", grid=1, spare=0):
    """Builds the body of `adding(-7)` by hand, following docs/internals/program-format.md.

    Exports hold such bytes, so they must never change. The arguments damage single fields.
    """
    code = backend().compile([ADD], None).code[ADD]
    return b"".join(
        [
            blob(b"adding") + blob(b"sm_90") + struct.pack("<I", 12000),
            struct.pack("<I", 2),
            blob(b"input") + struct.pack("<I", 0) + blob(b"int32") + struct.pack("<IQ", 4, 4),
            blob(b"output") + struct.pack("<I", role) + blob(b"int32"),
            struct.pack("<IQ", item_bytes, 4),
            struct.pack("<I", 1) + blob(entry) + hashlib.sha256(code).digest() + blob(code),
            struct.pack("<I", 1) + struct.pack("<4I", kernel, grid, 4, 0),
            struct.pack("<I", 3 + spare) + struct.pack("<IQIqIQ", 1, 0, 0, -7, 1, buffer),
            struct.pack("<IQ", 0, 0) * spare,
        ]
    )


@pytest.mark.parametrize("spare", [0, 253])
def test_version_1_runs(spare):
    np.testing.assert_array_equal(call(sealed(version_1(spare=spare)))[0], [-7, -6, -5, -4])


def test_the_writer_follows_the_format():
    assert encoded(adding(-7)) == sealed(version_1())


def test_a_later_version_asks_for_a_later_release():
    with pytest.raises(jaxgpu.BackendUnavailableError, match="format version"):
        jaxgpu.wait(call(sealed(version_1(), version=wire.VERSION + 1)))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: b"", "ends early"),
        (lambda: b"not a Program at all", "does not start as a Program"),
        (lambda: sealed(version_1(), version=0), "version is zero"),
        (lambda: sealed(version_1())[:-1], "checksum"),
        (lambda: sealed(version_1())[:-1] + b"\1", "checksum"),
        (lambda: sealed(version_1()[:-1]), "ends early"),
        (lambda: sealed(version_1() + b"\0"), "bytes follow"),
        (lambda: sealed(version_1(kernel=1)), "undeclared kernel"),
        (lambda: sealed(version_1(buffer=2)), "undeclared buffer"),
        (lambda: sealed(version_1(role=5)), "unknown role"),
        (lambda: sealed(version_1(item_bytes=8)), "wrong width"),
        (lambda: sealed(version_1(entry=b"../add")), "no identifier"),
        (lambda: sealed(version_1(grid=0)), "no threads"),
        (lambda: sealed(version_1(spare=254)), "too many arguments"),
    ],
)
def test_damaged_bytes_are_refused(damage, cause):
    with pytest.raises(jaxgpu.DispatchError, match=cause):
        jaxgpu.wait(call(damage()))
