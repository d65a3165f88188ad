"""Compiled kernels, kept in memory and on disk.

A file holds a checksum and then the image, and appears by rename. Whatever goes wrong with the
disk makes a miss, never an error.
"""

import collections
import contextlib
import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxgpu import _config

_MEMORY_ENTRIES = 512  # an image is tens of KiB
# The directory may hold other people's files, so only these names are ever counted or removed.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+\.partial)?")

_lock = threading.Lock()
_memory: collections.OrderedDict[str, bytes] = collections.OrderedDict()
_counts: collections.Counter[str] = collections.Counter()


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
    sizes = []
    for path in _disk_entries():
        with contextlib.suppress(OSError):
            sizes.append(path.stat().st_size)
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
    for path in _disk_entries():
        with contextlib.suppress(OSError):
            path.unlink()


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
    try:
        data = path.read_bytes()
    except OSError:
        return None
    checksum, image = data[:32], data[32:]
    return image if checksum == _checksum(key, image) else None


def _publish(key: str, image: bytes) -> None:
    if (path := _path(key)) is None:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, image) + image)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)


def _disk_entries() -> list[Path]:
    directory = _config.cache_directory()
    try:
        paths = [] if directory is None else list(directory.iterdir())
    except OSError:
        return []
    return [path for path in paths if _ENTRY_NAME.fullmatch(path.name)]
