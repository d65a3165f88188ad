"""The error classes, and how they are restored from the messages that XLA hands back."""

import enum
import json
import re
from typing import Any


class JaxGpuError(Exception):
    """The base of every error that is not about a bad argument. Messages end with a fix."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. Fix: {fix}.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than the message, so unpickling must skip __init__.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class NoDeviceError(JaxGpuError):
    """A GPU plan was asked for with no GPU present and no `JAXGPU_TARGET`."""


class BackendUnavailableError(JaxGpuError):
    """The CUDA driver or NVRTC is missing or too old, or the card is not supported."""


class AllocationError(JaxGpuError):
    """A plan needs `requested` of something, and the device or jaxgpu allows only `limit`."""

    def __init__(self, cause: str, fix: str, *, requested: int, limit: int) -> None:
        super().__init__(cause, fix)
        self.requested = requested
        self.limit = limit


class KernelCompilationError(JaxGpuError):
    """NVRTC refused a kernel. `log` holds its output."""

    def __init__(self, cause: str, fix: str, *, log: str) -> None:
        super().__init__(cause, fix)
        self.log = log


class MissingEntryPointError(JaxGpuError):
    """A compiled image lacks the kernel `name`, or has no code for this GPU."""

    def __init__(self, cause: str, fix: str, *, name: str) -> None:
        super().__init__(cause, fix)
        self.name = name


class BindingMismatchError(JaxGpuError):
    """A call's buffers are not those its Program declares. `expected` and `got` describe them."""

    def __init__(self, cause: str, fix: str, *, expected: str, got: str) -> None:
        super().__init__(cause, fix)
        self.expected = expected
        self.got = got


class DispatchError(JaxGpuError):
    """A Program could not be launched."""


class BackendError(JaxGpuError):
    """A driver call other than a launch failed. `op` says which, and `detail` why."""

    class Op(enum.Enum):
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
    """`wait` gave up after `ms` milliseconds."""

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
    """The error that a handler reported somewhere in `message`, if one did."""
    match = _HANDLER_MESSAGE.search(message)
    if match is None:
        return None
    code, cause, fix, attributes = match.groups()
    return _CLASS_OF_CODE[code](cause, fix, **json.loads(attributes))
