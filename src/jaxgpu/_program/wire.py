"""This module writes a Program and its kernels' code as the bytes that a custom call carries.

docs/internals/program-format.md defines the bytes, and csrc/runtime/program.cc reads them.
Serialised exports hold them, so any change takes a new VERSION, and the reader keeps reading the
old ones.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jaxgpu._program.model import Binding, Buffer, Kernel, Launch, Program, Scalar
from jaxgpu._program.target import CpuTarget, Target

MAGIC = b"JAXGPUPG"
VERSION = 1


@dataclass(frozen=True)
class KernelCode:
    """This holds the code of a Program's kernels: cubins for a GPU, and bytecode for the CPU."""

    code: Mapping[Kernel, bytes]
    driver_version: int = 0
    """No older driver loads the code. The number is 1000 times a major version of CUDA."""


def encode(program: Program, target: Target | CpuTarget, kernels: KernelCode) -> bytes:
    body = b"".join(
        [
            _text(program.name),
            _text(target.name),
            _u32(kernels.driver_version),
            _list(_buffer(buffer) for buffer in program.buffers),
            _list(_kernel(kernel, kernels.code[kernel]) for kernel in program.kernels),
            _list(_launch(launch, program) for launch in program.launches),
        ]
    )
    checked = hashlib.sha256(body).digest() + body
    return MAGIC + _u32(VERSION, zlib.crc32(checked)) + checked


def _u32(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _blob(data: bytes) -> bytes:
    return _u32(len(data)) + data


def _text(text: str) -> bytes:
    return _blob(text.encode("ascii"))


def _list(items: Iterable[bytes]) -> bytes:
    encoded = list(items)
    return _u32(len(encoded)) + b"".join(encoded)


def _buffer(buffer: Buffer) -> bytes:
    sizes = struct.pack("<IQ", buffer.dtype.itemsize, buffer.size)
    return _text(buffer.name) + _u32(buffer.role) + _text(buffer.dtype.name) + sizes


def _kernel(kernel: Kernel, code: bytes) -> bytes:
    return _text(kernel.entry) + hashlib.sha256(code).digest() + _blob(code)


def _launch(launch: Launch, program: Program) -> bytes:
    head = _u32(
        program.kernels.index(launch.kernel), launch.grid, launch.block, launch.shared_bytes
    )
    return head + _list(_argument(argument, program) for argument in launch.arguments)


def _argument(argument: Binding | Scalar, program: Program) -> bytes:
    if isinstance(argument, Binding):
        return struct.pack("<IQ", 1, program.buffers.index(argument.buffer))
    return struct.pack("<Id" if isinstance(argument.value, float) else "<Iq", 0, argument.value)
