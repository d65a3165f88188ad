"""This module finds the copies of NVRTC on this machine, and ranks them for its driver.

One environment often has both major versions, as when PyTorch brings NVRTC 13 to JAX's CUDA 12
plugin. So the search is by the versioned name, and it ignores what other libraries have opened.
"""

import ctypes
import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MAJORS = (13, 12)
_DRIVER = "libcuda.so.1"


def driver_major() -> int | None:
    """Returns the newest major version of CUDA that the driver runs, or None with no driver."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else version.value // 1000


def nvrtc_paths() -> Iterator[str]:
    """Yields the libraries to try, best first.

    A version that is too new for the driver comes last. It can still compile kernels for an export.
    """
    newest = driver_major() or max(_MAJORS)
    for major in sorted(_MAJORS, key=lambda major: major > newest):
        name = f"libnvrtc.so.{major}"
        yield from _existing(name, _environment_folders())
        if (path := _by_loader(name)) is not None:
            yield path
        yield from _existing(name, _toolkit_folders())


def _existing(name: str, folders: Iterator[Path]) -> Iterator[str]:
    return filter(os.path.isfile, (os.path.abspath(folder / name) for folder in folders))


def _environment_folders() -> Iterator[Path]:
    """Yields the library folders of NVIDIA's wheels for CUDA 13 and 12, and then conda's."""
    for packages in sys.path:
        yield from (Path(packages, "nvidia", wheel, "lib") for wheel in ("cu13", "cuda_nvrtc"))
    yield from (Path(root, "lib") for root in (sys.prefix, os.getenv("CONDA_PREFIX")) if root)


def _toolkit_folders() -> Iterator[Path]:
    named = filter(None, map(os.getenv, ("CUDA_PATH", "CUDA_HOME")))
    for root in (*named, *sorted(glob.glob("/usr/local/cuda*"))):
        yield from (Path(root, folder) for folder in ("lib64", "lib"))


def _by_loader(name: str) -> str | None:
    """Returns the file that the dynamic loader finds for `name`, as through LD_LIBRARY_PATH."""
    try:
        function = ctypes.CDLL(name).nvrtcVersion
    except OSError:
        return None
    info = (ctypes.c_char_p * 4)()  # This is a Dl_info, whose first member is the file's name.
    ctypes.CDLL("libdl.so.2").dladdr(function, info)
    return os.fsdecode(info[0] or name)
