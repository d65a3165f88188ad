"""A Program lists the buffers that a call declares and the launches that it makes."""

import enum
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxgpu._program.sizes import ALLOCATION_BYTES, checked_product, round_up


class Role(enum.IntEnum):
    """A call lists its buffers in the order of these roles. The wire format holds the numbers."""

    INPUT = 0
    TABLE = 1  # The Program supplies its contents.
    OUTPUT = 2
    WORKSPACE = 3  # It holds arbitrary bytes at first.
    FLAGS = 4  # It is workspace that is zeroed before the first launch of every call.

    @property
    def is_operand(self) -> bool:
        return self <= Role.TABLE


@dataclass(frozen=True)
class Buffer:
    name: str
    role: Role
    dtype: np.dtype[Any]
    size: int
    """The size counts elements, not bytes."""
    contents: bytes = field(default=b"", repr=False)
    """Only a table has contents."""

    @classmethod
    def table(cls, name: str, values: npt.NDArray[Any]) -> "Buffer":
        return cls(name, Role.TABLE, values.dtype, values.size, values.tobytes())

    @property
    def nbytes(self) -> int:
        return checked_product(self.size, self.dtype.itemsize)

    @property
    def allocated_bytes(self) -> int:
        return round_up(self.nbytes, ALLOCATION_BYTES)


@dataclass(frozen=True)
class Binding:
    """A binding passes a buffer to a kernel. One that is both read and written is bound twice."""

    buffer: Buffer
    writes: bool
    is_idle: bool = field(default=False, compare=False, repr=False)
    """This is set if the binding moves no data, but serves a cache hint or a shared kernel."""


def read(buffer: Buffer) -> Binding:
    return Binding(buffer, writes=False)


def write(buffer: Buffer) -> Binding:
    return Binding(buffer, writes=True)


@dataclass(frozen=True)
class Scalar:
    """A scalar is a run-time argument of a kernel, passed as a 64-bit integer or a double."""

    value: int | float


@dataclass(frozen=True)
class Kernel:
    entry: str
    source: str
    """A GPU's source is the stub that instantiates a template. The CPU's is bytecode, as text."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: int
    """The grid counts thread blocks on a GPU, and tasks on the CPU."""
    block: int
    """A thread block has this many threads. The CPU ignores the number."""
    shared_bytes: int
    arguments: tuple[Binding | Scalar, ...]

    @property
    def bindings(self) -> tuple[Binding, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Binding))


@dataclass(frozen=True)
class Statistics:
    launches: int
    bytes_moved: int
    """Each binding counts its whole buffer. Tables and flags stay in a cache, and do not count."""
    trips: float
    """This is `bytes_moved` over the bytes of the inputs and outputs, so it is at least 1."""
    workspace_bytes: int
    table_bytes: int


@dataclass(frozen=True)
class Program:
    algorithm: object
    """The planner's choice is a frozen value that tests can inspect. Its `str` is for people."""
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    update: tuple[int, int] | None = None
    """If this is given, it numbers an operand of the call, and the result that starts as that
    operand and takes its memory. The operand then has no buffer."""

    @classmethod
    def of(
        cls, algorithm: object, arrays: Iterable[Buffer], launches: Sequence[Launch]
    ) -> "Program":
        """Returns a Program that declares `arrays` and whatever else the launches bind."""
        bound = (binding.buffer for launch in launches for binding in launch.bindings)
        buffers = sorted(dict.fromkeys([*arrays, *bound]), key=lambda buffer: buffer.role)
        return cls(algorithm, tuple(buffers), tuple(launches))

    def updating(self, operand: int, result: int) -> "Program":
        """Returns this Program with a result written over an operand, whose type it has.

        The kernels stay as they are. None may read an element once any has written there.
        """
        old, new = self.with_role(Role.INPUT)[operand], self.with_role(Role.OUTPUT)[result]

        def moved(launch: Launch) -> Launch:
            arguments = (read(new) if each == read(old) else each for each in launch.arguments)
            return replace(launch, arguments=tuple(arguments))

        buffers = tuple(buffer for buffer in self.buffers if buffer != old)
        return Program(self.algorithm, buffers, tuple(map(moved, self.launches)), (operand, result))

    @property
    def updated(self) -> tuple[Buffer, ...]:
        """This holds the result that starts as an operand, if there is one."""
        return (self.with_role(Role.OUTPUT)[self.update[1]],) if self.update else ()

    @property
    def name(self) -> str:
        return str(self.algorithm)

    def with_role(self, *roles: Role) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.role in roles)

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(dict.fromkeys(launch.kernel for launch in self.launches))

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint is a hash of the whole content, which is the same in every process."""
        digest = hashlib.sha256(repr((self.name, self.buffers, self.launches)).encode())
        for buffer in self.buffers:
            digest.update(buffer.contents)
        return digest.hexdigest()

    @cached_property
    def statistics(self) -> Statistics:
        moved = sum(
            binding.buffer.nbytes
            for launch in self.launches
            for binding in launch.bindings
            if not binding.is_idle and binding.buffer.role not in (Role.TABLE, Role.FLAGS)
        )
        least = sum(
            buffer.nbytes for buffer in self.with_role(Role.INPUT, Role.OUTPUT) + self.updated
        )
        return Statistics(
            launches=len(self.launches),
            bytes_moved=moved,
            trips=moved / least,
            workspace_bytes=sum(
                buffer.allocated_bytes for buffer in self.with_role(Role.WORKSPACE, Role.FLAGS)
            ),
            table_bytes=sum(buffer.nbytes for buffer in self.with_role(Role.TABLE)),
        )
