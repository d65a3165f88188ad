"""This module calls NVRTC through ctypes. NVRTC needs no GPU, and runs without the GIL."""

import ctypes
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxgpu._compile.libraries import nvrtc_paths
from jaxgpu._errors import BackendUnavailableError, KernelCompilationError

_INSTALL = (
    "install jaxgpu with the extra that matches JAX's CUDA plugin, cuda12 or cuda13, "
    "as in `pip install '.[cuda13]'`"
)


@dataclass(frozen=True)
class Compilation:
    cubin: bytes
    log: str

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)))

    @property
    def local_bytes(self) -> int:
        """A thread's stack takes this many bytes, for spills and for arrays not in registers."""
        return max(map(int, re.findall(r"(\d+) bytes stack frame", self.log)))


class Nvrtc:
    """An Nvrtc is one loaded copy of the library."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        capabilities = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", capabilities)
        self.major = major.value
        self.version = f"{major.value}.{minor.value}"
        self.capabilities = frozenset(capabilities)
        # NVRTC opens its built-ins by name, and some releases do not look in their own folder.
        builtins = Path(path).with_name(f"libnvrtc-builtins.so.{self.version}")
        if builtins.is_file():
            ctypes.CDLL(str(builtins))
        # NVRTC does not report its patch level, but the library's size tells the patches apart.
        self.identity = f"{self.version}+{Path(path).stat().st_size}"
        # NVRTC would lift the whole process's stack limit while it compiles. Any child process
        # started then would inherit that, and it does nothing for the threads that we compile in.
        self._own_options = ["--modify-stack-limit=false"]
        # From 12.9 NVRTC keeps a cache of its own, which would outlive clear_cache and has no logs.
        if (major.value, minor.value) >= (12, 9):
            self._own_options.append("--no-cache")

    def architecture_for(self, capability: int) -> int:
        """Returns the compute capability to compile for, which is the card's own if NVRTC knows it.

        Otherwise it is the first of the card's major version, whose code runs on all that version's
        cards. That is not true of the later ones: sm_101, for example, is Tegra's alone.
        """
        for each in (capability, capability // 10 * 10):
            if each in self.capabilities:
                return each
        raise BackendUnavailableError(
            f"NVRTC {self.version} cannot compile for sm_{capability}; it knows "
            + ", ".join(f"sm_{known}" for known in sorted(self.capabilities)),
            "upgrade NVRTC with `pip install --upgrade nvidia-cuda-nvrtc-cu12`, or "
            "`nvidia-cuda-nvrtc` for a driver from 580 on",
        )

    def compile(
        self, name: str, source: str, headers: Mapping[str, str], options: Sequence[str]
    ) -> Compilation:
        program, options = ctypes.c_void_p(), [*options, *self._own_options]
        self._call(
            "nvrtcCreateProgram",
            ctypes.byref(program),
            source.encode(),
            f"{name}.cu".encode(),
            len(headers),
            _strings(list(headers.values())),
            _strings(list(headers)),
        )
        try:
            status = self._library.nvrtcCompileProgram(program, len(options), _strings(options))
            log = self._output("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
            if status != 0:
                raise KernelCompilationError(
                    f"NVRTC {self.version} refused {name} ({self._describe(status)}):\n{log}",
                    "reinstall jaxgpu and NVRTC; if it recurs, report it with this log",
                    log=log,
                )
            return Compilation(self._output("CUBIN", program), log)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))
            _release_freed_memory()

    def _output(self, kind: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{kind}Size", program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{kind}", program, data)
        return data.raw

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise BackendUnavailableError(f"{function} gave {self._describe(status)}", _INSTALL)

    def _describe(self, status: int) -> str:
        return str(self._library.nvrtcGetErrorString(status).decode())


def _release_freed_memory() -> None:
    """Gives the pages that `malloc` holds unused back to the system.

    NVRTC frees tens of MiB after each kernel. glibc would keep them in the arena of the thread that
    compiled, and it has up to eight arenas for each processor.
    """
    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


@functools.cache
def load() -> Nvrtc:
    """Returns the best NVRTC for this machine's driver."""
    problems = []
    for path in nvrtc_paths():
        try:
            return Nvrtc(path)
        except (OSError, AttributeError) as error:
            problems.append(str(error))
    reason = "; ".join(problems) or "neither libnvrtc.so.12 nor libnvrtc.so.13 is installed"
    raise BackendUnavailableError(
        f"NVRTC, which compiles jaxgpu's kernels, cannot be loaded ({reason})", _INSTALL
    )
