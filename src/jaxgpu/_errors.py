"""This module defines the error classes, and restores them from the text of XLA's errors."""

import enum
import json
import re
from typing import Any


class JaxGpuError(Exception):
    """This is the base class of jaxgpu's errors. Each message gives the cause, and then a fix.

    A bad argument or setting raises `TypeError` or `ValueError` instead. This class itself is
    raised for a fallback when `JAXGPU_FALLBACK` is `error`.
    """

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. Fix: {fix}.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than the message, so unpickling must skip __init__.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class NoDeviceError(JaxGpuError):
    """A plan for a GPU was asked for, but there is no GPU and `JAXGPU_TARGET` is not set."""


class BackendUnavailableError(JaxGpuError):
    """Something that the kernels need is missing or too old.

    That may be NVRTC, the CUDA driver, the instruction set that `JAXGPU_CPU_ISA` names, or the
    later version of jaxgpu that made an export.
    """


class AllocationError(JaxGpuError):
    """An operation needs more memory than JAX may use, or passes a limit of the GPU or jaxgpu.

    Attributes:
        requested: The operation needs this much, in the unit that the message names.
        limit: This much is allowed.
    """

    def __init__(self, cause: str, fix: str, *, requested: int, limit: int) -> None:
        super().__init__(cause, fix)
        self.requested = requested
        self.limit = limit


class KernelCompilationError(JaxGpuError):
    """NVRTC refused to compile a kernel.

    Attributes:
        log: This is NVRTC's output.
    """

    def __init__(self, cause: str, fix: str, *, log: str) -> None:
        super().__init__(cause, fix)
        self.log = log


class MissingEntryPointError(JaxGpuError):
    """A call's compiled code lacks a kernel that this device can run.

    The usual cause is an export that was made for another architecture or instruction set, or that
    needs more shared memory or larger clusters than this GPU has.

    Attributes:
        name: This is the kernel's name.
    """

    def __init__(self, cause: str, fix: str, *, name: str) -> None:
        super().__init__(cause, fix)
        self.name = name


class BindingMismatchError(JaxGpuError):
    """A call's buffers are not those that its plan declares, or are misaligned or overlap.

    Attributes:
        expected: This describes what the plan declares.
        got: This describes what the call was given.
    """

    def __init__(self, cause: str, fix: str, *, expected: str, got: str) -> None:
        super().__init__(cause, fix)
        self.expected = expected
        self.got = got


class DispatchError(JaxGpuError):
    """A kernel could not be launched, or the plan in an export is damaged."""


class BackendError(JaxGpuError):
    """A call to the CUDA driver, other than a launch, failed.

    Attributes:
        op: This member of `BackendError.Op` says which call failed.
        detail: This is the driver's reason.
    """

    class Op(enum.Enum):
        """Each member names a driver call that can fail."""

        GET_VERSION = "get_version"
        GET_CONTEXT = "get_context"
        LOAD_MODULE = "load_module"
        GET_FUNCTION = "get_function"
        SET_ATTRIBUTE = "set_attribute"
        CLEAR_FLAGS = "clear_flags"

    def __init__(self, cause: str, fix: str, *, op: Op | str, detail: str) -> None:
        super().__init__(cause, fix)
        self.op = BackendError.Op(op)
        self.detail = detail


class ReadbackTimeoutError(JaxGpuError):
    """`wait` gave up before the results were ready.

    Attributes:
        ms: The timeout was this many milliseconds.
    """

    def __init__(self, cause: str, fix: str, *, ms: float) -> None:
        super().__init__(cause, fix)
        self.ms = ms


# csrc/runtime/error.cc writes these messages.
_CLASS_OF_CODE: dict[str, type[JaxGpuError]] = {
    "JAXGPU_BACKEND_UNAVAILABLE": BackendUnavailableError,
    "JAXGPU_MISSING_ENTRY_POINT": MissingEntryPointError,
    "JAXGPU_BINDING_MISMATCH": BindingMismatchError,
    "JAXGPU_DISPATCH": DispatchError,
    "JAXGPU_BACKEND": BackendError,
}
_HANDLER_MESSAGE = re.compile(rf"({'|'.join(_CLASS_OF_CODE)}): (.*?)\. Fix: (.*?)\. (\{{.*?\}})")


def restore(message: str) -> JaxGpuError | None:
    """Returns the error that a handler reported somewhere in `message`, or None."""
    match = _HANDLER_MESSAGE.search(message)
    if match is None:
        return None
    code, cause, fix, attributes = match.groups()
    return _CLASS_OF_CODE[code](cause, fix, **json.loads(attributes))
