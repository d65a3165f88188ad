"""These tests check whose files the disk cache trusts, its size, and what a bad disk changes."""

import errno
import hashlib
import os
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxgpu
from jaxgpu._compile import cache
from tests.checks import ROOT

pytestmark = pytest.mark.usefixtures("empty_cache")

ENTRY_BYTES = 32 + 32 * 100
NOBODY = 65534


def key(number):
    return hashlib.sha256(bytes([number])).hexdigest()


def cubin(number):
    return bytes.fromhex(key(number)) * 100


def entry(number):
    return jaxgpu.cache_info().directory / f"{key(number)}.kernel"


def is_hit(number):
    """Returns whether the disk has the entry, having checked that the cubin is right either way."""
    cache._memory.clear()
    built = []
    found = cache.get_or_build(key(number), lambda: built.append(True) or cubin(number))
    assert found == cubin(number)
    return not built


def store(*numbers):
    """Marks entries as used in that order, long enough ago for the coarsest of clocks."""
    for number in numbers:
        is_hit(number)
        age(entry(number), 1000 - number)


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2, follow_symlinks=False)


def stored():
    return {number for number in range(64) if entry(number).exists()}


def refuse(code):
    def call(*_, **__):
        raise OSError(code, os.strerror(code))

    return call


@pytest.fixture
def small_disk(monkeypatch):
    """Makes the cache hold six entries, and four after a trim."""
    monkeypatch.setattr(cache, "_DISK_BYTES", 6 * ENTRY_BYTES)
    monkeypatch.setattr(cache, "_HEADROOM_BYTES", 2 * ENTRY_BYTES)


@pytest.fixture
def owners(monkeypatch):
    """Pretends that this user is not root and that `owners[inode]` owns each file."""
    uid, found = 1000, {}

    def owned(status):
        fields, extras = status.__reduce__()[1]
        return os.stat_result((*fields[:4], found.get(status.st_ino, uid), *fields[5:]), extras)

    fstat, files = os.fstat, cache._disk_files
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(os, "fstat", lambda descriptor: owned(fstat(descriptor)))
    monkeypatch.setattr(cache, "_disk_files", lambda: [(p, owned(s)) for p, s in files()])
    return found


def test_others_cannot_read_it_whatever_the_umask(empty_cache):
    previous = os.umask(0)
    try:
        store(0)
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (empty_cache, entry(0))] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("mode", "trusted"), [(0o400, True), (0o644, True), (0o620, False), (0o602, False)]
)
def test_an_entry_that_others_can_write_is_replaced(mode, trusted):
    store(0)
    entry(0).chmod(mode)
    assert [is_hit(0), is_hit(0)] == [trusted, True]


@pytest.mark.parametrize(("owner", "trusted"), [(1000, True), (0, True), (NOBODY, False)])
def test_an_entry_is_this_user_s_or_root_s(owners, owner, trusted):
    store(0)
    owners[entry(0).stat().st_ino] = owner
    assert is_hit(0) == trusted


def test_a_link_to_an_entry_is_not_followed_and_a_link_to_the_directory_is(empty_cache, tmp_path):
    store(0)
    elsewhere = entry(0).rename(tmp_path / "elsewhere")
    entry(0).symlink_to(elsewhere)
    before = elsewhere.stat().st_mtime_ns
    assert not is_hit(0)
    assert (entry(0).is_symlink(), elsewhere.stat().st_mtime_ns) == (False, before)
    empty_cache.symlink_to(empty_cache.rename(tmp_path / "moved"))
    assert is_hit(0)


def huge(path):
    path.touch(0o600)
    os.truncate(path, 2**40)  # The file is sparse.


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, huge, lambda path: path.symlink_to(path)])
def test_something_else_in_an_entry_s_place(empty_cache, make):
    empty_cache.mkdir()
    make(entry(0))
    descriptors = os.listdir("/proc/self/fd")
    assert [is_hit(0), is_hit(0)] == [False, make is not os.mkdir]
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
    jaxgpu.clear_cache()
    assert jaxgpu.cache_info().disk_bytes == 0


def test_damage_anywhere_is_a_miss():
    store(0, 1)
    intact = entry(0).read_bytes()
    places = [*range(40), *range(40, len(intact), 199), len(intact) - 1]
    flipped = [intact[:i] + bytes([intact[i] ^ 1]) + intact[i + 1 :] for i in places]
    for data in [*flipped, *(intact[:i] for i in places), intact + b"\0", entry(1).read_bytes()]:
        entry(0).write_bytes(data)
        assert not is_hit(0)
        assert entry(0).read_bytes() == intact


@pytest.mark.usefixtures("small_disk")
@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_read_only_disk_still_gives_its_entries(monkeypatch, code):
    store(*range(6))
    before, open_file = stored(), os.open

    def open_to_read(path, flags, *mode):
        return (refuse(code) if flags & os.O_ACCMODE else open_file)(path, flags, *mode)

    with monkeypatch.context() as patch:
        for name in ("mkdir", "replace", "unlink", "utime"):
            patch.setattr(os, name, refuse(code))
        patch.setattr(os, "open", open_to_read)
        jaxgpu.clear_cache()
        assert {number for number in [*range(12), *range(12)] if is_hit(number)} == before
    assert stored() == before


@pytest.mark.parametrize("failing", ["write", "close", "replace"])
def test_a_disk_that_fills_up_leaves_nothing_behind(empty_cache, monkeypatch, failing):
    store(0)

    class HalfWritten:
        def __init__(self, descriptor, _):
            self.descriptor = descriptor

        def __enter__(self):
            return self

        def write(self, data):
            os.write(self.descriptor, data[: len(data) // 2])
            if failing == "write":
                refuse(errno.ENOSPC)()

        def __exit__(self, *_):
            os.close(self.descriptor)
            if failing == "close":
                refuse(errno.ENOSPC)()

    with monkeypatch.context() as patch:
        if failing == "replace":
            patch.setattr(os, "replace", refuse(errno.ENOSPC))
        else:
            patch.setattr(os, "fdopen", HalfWritten)
        assert [is_hit(0), is_hit(1), is_hit(1)] == [True, False, False]
    assert list(empty_cache.iterdir()) == [entry(0)]
    assert [is_hit(1), is_hit(1)] == [False, True]


@pytest.mark.usefixtures("small_disk")
def test_the_least_recently_used_entries_make_room():
    store(0)
    for number in range(1, 40):
        store(number)
        assert is_hit(0)
        assert jaxgpu.cache_info().disk_bytes <= cache._DISK_BYTES
        others = sorted(stored() - {0})
        assert others == list(range(others[0], number + 1))
        assert len(others) >= min(number, 3)


def test_the_directory_is_listed_at_the_first_write_and_not_at_each(monkeypatch):
    listings = []
    monkeypatch.setattr(cache, "_disk_files", lambda: listings.append(True) or [])
    assert [is_hit(number) for number in [*range(20), 0]] == [False] * 20 + [True]
    assert len(listings) == 1


def test_trimming_takes_only_our_entries_and_abandoned_files(empty_cache, owners, monkeypatch):
    store(0, 1, 2)
    owners[entry(0).stat().st_ino] = NOBODY
    entry(3).symlink_to(entry(0))
    entry(4).mkdir()
    huge(entry(5))
    names = ["thesis.kernel", f"{key(6)}.kernel.old.partial", f"{key(6)}.kernel.new.partial"]
    thesis, old, new = (empty_cache / name for name in names)
    for path in thesis, old, new:
        path.write_bytes(cubin(6))
    for path in entry(0), entry(3), entry(4), thesis, old:
        age(path, 10**6)

    monkeypatch.setattr(cache, "_DISK_BYTES", cache._HEADROOM_BYTES + 2 * ENTRY_BYTES)
    cache._room.clear()  # A new process starts like this.
    assert not is_hit(7)
    assert set(empty_cache.iterdir()) == {*map(entry, [0, 2, 3, 4, 7]), thesis, new}


def test_an_image_too_large_to_read_is_not_written(monkeypatch):
    monkeypatch.setattr(cache, "_ENTRY_BYTES", ENTRY_BYTES - 1)
    assert (is_hit(0), stored()) == (False, set())


# The script leaves out the package's __init__, since importing JAX would be nearly all of the work.
OTHER_PROCESS = f"""
import hashlib, select, sys, types
sys.modules["jaxgpu"] = package = types.ModuleType("jaxgpu")
package.__path__ = [{str(ROOT / "src/jaxgpu")!r}]
from jaxgpu._compile import cache
cache._DISK_BYTES, cache._HEADROOM_BYTES = {6 * ENTRY_BYTES}, {2 * ENTRY_BYTES}
cache._MEMORY_ENTRIES = 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for number in [*range(10), 8, 9]:
        key = hashlib.sha256(bytes([number])).digest()
        assert cache.get_or_build(key.hex(), lambda: key * 100) == key * 100
    cache.clear_cache()
"""


@pytest.mark.usefixtures("small_disk")
def test_threads_and_processes_that_write_evict_and_clear_at_once(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "_MEMORY_ENTRIES", 2)

    def work(step):
        number = step // 4 % 10  # With few keys, the threads often want the same entry.
        assert cache.get_or_build(key(number), lambda: cubin(number)) == cubin(number)
        if step % 50 == 0:
            jaxgpu.cache_info()
            jaxgpu.clear_cache()
        elif step % 75 == 0:
            shutil.rmtree(empty_cache, ignore_errors=True)

    command = [sys.executable, "-c", OTHER_PROCESS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(1000)))
    assert other.returncode == 0
    assert not list(empty_cache.glob("*.partial"))
    assert all(map(is_hit, stored()))
