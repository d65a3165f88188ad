"""Compiled kernels, kept in memory and on disk.

A file holds a checksum and then the image, and appears by rename. Whatever goes wrong with the
disk makes a miss, never an error. Processes share the directory without locks.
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

_MEMORY_ENTRIES = 512  # an image is tens of KiB
_DISK_BYTES = 256 * 2**20
_ENTRY_BYTES = 32 * 2**20  # far more than any kernel, and little enough to read
# Listing a full directory takes tens of milliseconds. So a process trims it at its first write, to
# this much below the limit, and again only when it has written as much.
_HEADROOM_BYTES = 16 * 2**20
_ABANDONED_SECONDS = 3600  # a younger partial file may still have its writer
# The directory may hold other people's files, so only these names are ever counted or removed.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+\.partial)?")

_lock = threading.Lock()
_memory: collections.OrderedDict[str, bytes] = collections.OrderedDict()
_counts: collections.Counter[str] = collections.Counter()
_room: dict[Path, int] = {}  # what is left of each directory's headroom


@dataclass(frozen=True)
class CacheInfo:
    memory_hits: int
    disk_hits: int
    compilations: int
    memory_entries: int
    disk_entries: int
    disk_bytes: int
    directory: Path | None


def cache_info() -> CacheInfo:
    """The state of the kernel cache.

    `memory_hits`, `disk_hits` and `compilations` count the kernels that this process has asked for
    since the last `clear_cache`. `memory_entries`, `disk_entries` and `disk_bytes` say what the
    cache holds, and `directory` where.

    >>> jaxgpu.cache_info().compilations >= 0
    True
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
    """The image stored under `key`, a SHA-256 in hex; `build` makes it if there is none."""
    with _lock:
        image, origin = _memory.get(key), "memory"
    if image is None:
        image, origin = _read(key), "disk"
    if image is None:
        image, origin = build(), "compiled"
        _publish(key, image)
    with _lock:
        _counts[origin] += 1
        _memory[key] = image
        _memory.move_to_end(key)
        if len(_memory) > _MEMORY_ENTRIES:
            _memory.popitem(last=False)
    return image


def _path(key: str) -> Path | None:
    directory = _config.cache_directory()
    return None if directory is None else directory / f"{key}.kernel"


def _checksum(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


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
                os.utime(file.fileno())  # for _trim, since many disks keep no access times
    except OSError:
        return None
    checksum, image = data[:32], data[32:]
    return image if checksum == _checksum(key, image) else None


def _is_trusted(status: os.stat_result) -> bool:
    """Anyone can compute a checksum, and an entry is machine code. Root's may come in an image."""
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_uid in (os.geteuid(), 0)
        and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        and status.st_size <= _ENTRY_BYTES
    )


def _publish(key: str, image: bytes) -> None:
    data = _checksum(key, image) + image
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
            is_kept = False  # it is never read, and must not push out those that are
        else:
            total += status.st_size
            is_kept = total <= _DISK_BYTES - _HEADROOM_BYTES
        if not is_kept:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _disk_files() -> list[tuple[str, os.stat_result]]:
    """The regular files that have our names."""
    files = []
    if (directory := _config.cache_directory()) is not None:
        with contextlib.suppress(OSError), os.scandir(directory) as listing:
            for entry in listing:
                try:
                    if _ENTRY_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        files.append((entry.path, entry.stat(follow_symlinks=False)))
                except OSError:
                    continue  # another process has removed it
    return files
