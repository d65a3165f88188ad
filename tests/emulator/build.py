"""This module compiles the emulator and its kernels with the host compiler, and caches them."""

import fcntl
import functools
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from jaxgpu._compile import headers

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
BUILD = HERE.parents[1] / "build" / "emulator"

FLAGS = ["-std=c++17", "-fPIC", "-Wall", "-Wextra", "-Wshadow", "-Werror"]


def _run(*arguments, source=None):
    command = [os.environ.get("CXX", "c++"), *FLAGS, *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")


def _cached(name, inputs, build, suffix=".so"):
    """Returns the file that `build(path)` makes, building it only once for the same `inputs`.

    A file lock lets parallel test workers share the work.
    """
    key = hashlib.sha256(repr((FLAGS, inputs)).encode()).hexdigest()[:24]
    path = BUILD / f"{name}-{key}{suffix}"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                build(path.with_suffix(".partial"))
                path.with_suffix(".partial").rename(path)
    return path


def _library(name, files, *flags):
    def build(path):
        sources = [file for file in files if file.suffix == ".cc"]
        objects = [path.with_suffix(f".{source.stem}.o") for source in sources]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda s, o: _run(*flags, "-c", s, "-o", o), sources, objects))
        _run("-shared", *objects, "-ldl", "-o", path)

    return _cached(name, [flags, *(file.read_text() for file in files)], build)


@functools.cache
def driver():
    return _library("driver", [HERE / "driver.cc", HERE / "fibers.cc", HERE / "fibers.h"], "-O2")


@functools.cache
def handler():
    files = [HERE / "handler.cc", *sorted(CSRC.glob("ffi/call.*")), *sorted(CSRC.glob("runtime/*"))]
    return _library("handler", files, "-O1", "-I", CSRC, "-isystem", jax.ffi.include_dir())


# The sanitiser stops at a signed overflow, a misaligned access or a stray register index.
KERNEL_FLAGS = [
    *("-Og", "-pipe", "-fno-strict-aliasing", "-fsanitize-undefined-trap-on-error"),
    "-fsanitize=signed-integer-overflow,alignment,bounds,shift,integer-divide-by-zero",
]


@functools.cache
def _prelude():
    """Precompiles the header that every kernel starts with.

    Parsing that header each time would be a third of the work.
    """
    text = f'#include <math.h>\n#include "{HERE / "builtins.h"}"\n'

    def build(path):
        path.with_suffix("").write_text(text)
        _run(*KERNEL_FLAGS, "-x", "c++-header", path.with_suffix(""), "-o", path)

    inputs = [KERNEL_FLAGS, text, (HERE / "builtins.h").read_text(), str(driver())]
    return _cached("prelude", inputs, build, ".h.gch").with_suffix("")


def kernel(stub):
    source = f"{stub.source}EMULATE({stub.entry})\n"

    def build(path):
        # The fake driver has loaded the standard libraries, which would be slow to link again.
        _run(
            *(*KERNEL_FLAGS, "-include", _prelude(), "-I", headers.include_directory()),
            *("-shared", "-nostdlib", "-x", "c++", "-", "-x", "none", driver(), "-lgcc"),
            *("-o", path),
            source=source,
        )

    return _cached(stub.entry, [source, headers.included_by(source), str(_prelude())], build)
