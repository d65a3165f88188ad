"""This module keeps compiled kernels in memory and on disk.

A file holds a checksum and then the cubin, and is renamed into place once it is whole. Any failure
of the disk is a miss, never an error. Processes share the directory without locks.
"""

import collections
import contextlib
import hashlib
import os
import re
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxgpu import _config

_MEMORY_ENTRIES = 512  # A cubin takes tens of KiB.
_DISK_BYTES = 256 * 2**20
_ENTRY_BYTES = 32 * 2**20  # This is far more than any kernel takes, and little enough to read.
# Listing a full directory takes tens of milliseconds. So a process trims it at its first write, to
# this much below the limit, and again only when it has written as much.
_HEADROOM_BYTES = 16 * 2**20
_ABANDONED_SECONDS = 3600  # A younger partial file may still have its writer.
# The directory may hold other people's files, so only these names are ever counted or removed.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+\.partial)?")

_lock = threading.Lock()
_memory: collections.OrderedDict[str, bytes] = collections.OrderedDict()
_counts: collections.Counter[str] = collections.Counter()
_room: dict[Path, int] = {}  # This maps each directory to the bytes that are left of its headroom.


@dataclass(frozen=True)
class CacheInfo:
    """`cache_info` returns this summary of the kernel cache.

    The first three attributes count the kernels that this process has asked for since it started or
    last called `clear_cache`.

    Attributes:
        memory_hits: This many kernels were found in memory.
        disk_hits: This many were read from disk.
        compilations: This many had to be compiled.
        memory_entries: The cache in memory holds this many kernels.
        disk_entries: The cache on disk holds this many.
        disk_bytes: The files on disk take this many bytes.
        directory: The files lie in this folder. It is None for a user with no home folder.
    """

    memory_hits: int
    disk_hits: int
    compilations: int
    memory_entries: int
    disk_entries: int
    disk_bytes: int
    directory: Path | None


def cache_info() -> CacheInfo:
    """Returns the state of the cache of compiled GPU kernels.

    The CPU's kernels are built into the wheel, so they never use the cache.

    Examples:
        This compiles one kernel for an H100, which needs NVRTC but no GPU.

        >>> import os
        >>> os.environ["JAXGPU_TARGET"] = "sm_90"
        >>> jaxgpu.clear_cache()
        >>> traced = jax.jit(lambda x: jaxgpu.fft(x)).trace(jnp.zeros((4, 64), jnp.complex64))
        >>> lowered = traced.lower(lowering_platforms=("cuda",))
        >>> info = jaxgpu.cache_info()
        >>> info.compilations, info.disk_entries
        (1, 1)
        >>> del os.environ["JAXGPU_TARGET"]
    """
    sizes = [status.st_size for _, status in _disk_files()]
    with _lock:
        return CacheInfo(
            memory_hits=_counts["memory"],
            disk_hits=_counts["disk"],
            compilations=_counts["compiled"],
            memory_entries=len(_memory),
            disk_entries=len(sizes),
            disk_bytes=sum(sizes),
            directory=_config.cache_directory(),
        )


def clear_cache() -> None:
    """Empties the kernel cache, in memory and on disk, and resets its counters.

    Functions that JAX has already compiled carry their own kernels and keep working.

    Examples:
        >>> jaxgpu.clear_cache()
        >>> jaxgpu.cache_info().disk_entries
        0
    """
    with _lock:
        _memory.clear()
        _counts.clear()
    for path, _ in _disk_files():
        with contextlib.suppress(OSError):
            os.unlink(path)


def get_or_build(key: str, build: Callable[[], bytes]) -> bytes:
    """Returns the cubin stored under `key`, a SHA-256 in hex. `build` makes it if there is none."""
    with _lock:
        cubin, origin = _memory.get(key), "memory"
    if cubin is None:
        cubin, origin = _read(key), "disk"
    if cubin is None:
        cubin, origin = build(), "compiled"
        _publish(key, cubin)
    with _lock:
        _counts[origin] += 1
        _memory[key] = cubin
        _memory.move_to_end(key)
        if len(_memory) > _MEMORY_ENTRIES:
            _memory.popitem(last=False)
    return cubin


def _path(key: str) -> Path | None:
    directory = _config.cache_directory()
    return None if directory is None else directory / f"{key}.kernel"


def _checksum(key: str, cubin: bytes) -> bytes:
    return hashlib.sha256(key.encode() + cubin).digest()


def _read(key: str) -> bytes | None:
    if (path := _path(key)) is None:
        return None
    # Opening a FIFO would wait for a writer. The checks are of the open file, so none can be raced.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        with open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
            status = os.fstat(file.fileno())
            if not _is_trusted(status):
                return None
            data = file.read(status.st_size)
            with contextlib.suppress(OSError):
                # _trim reads this time, since many disks keep no access times.
                os.utime(file.fileno())
    except OSError:
        return None
    checksum, cubin = data[:32], data[32:]
    return cubin if checksum == _checksum(key, cubin) else None


def _is_trusted(status: os.stat_result) -> bool:
    """Returns whether only this user or root can have written an entry.

    An entry is machine code, and anyone can compute its checksum. Root's entries may come with a
    container image.
    """
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_uid in (os.geteuid(), 0)
        and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        and status.st_size <= _ENTRY_BYTES
    )


def _publish(key: str, cubin: bytes) -> None:
    data = _checksum(key, cubin) + cubin
    if (path := _path(key)) is None or len(data) > _ENTRY_BYTES:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    with _lock:
        room = _room.get(path.parent, 0) - len(data)
        _room[path.parent] = _HEADROOM_BYTES if room < 0 else room
    if room < 0:
        _trim()


def _trim() -> None:
    """Removes abandoned files, and the least recently used entries until there is headroom."""
    ours = [file for file in _disk_files() if file[1].st_uid == os.geteuid()]
    total = 0
    for path, status in sorted(ours, key=lambda file: file[1].st_mtime_ns, reverse=True):
        if path.endswith(".partial"):
            is_kept = time.time() - status.st_mtime < _ABANDONED_SECONDS
        elif status.st_size > _ENTRY_BYTES:
            is_kept = False  # An oversized entry is never read, and must not push out usable ones.
        else:
            total += status.st_size
            is_kept = total <= _DISK_BYTES - _HEADROOM_BYTES
        if not is_kept:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _disk_files() -> list[tuple[str, os.stat_result]]:
    """Returns the regular files in the directory that are named like our entries."""
    files = []
    if (directory := _config.cache_directory()) is not None:
        with contextlib.suppress(OSError), os.scandir(directory) as listing:
            for entry in listing:
                try:
                    if _ENTRY_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        files.append((entry.path, entry.stat(follow_symlinks=False)))
                except OSError:
                    continue  # Another process has removed the file.
    return files
