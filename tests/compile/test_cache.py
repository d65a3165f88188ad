from dataclasses import replace

import jax
import pytest

import jaxgpu
from jaxgpu._compile import cache, headers
from jaxgpu._compile.compiler import compile_kernels, kernel_key
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import target_named
from tests.programs import ADD

pytestmark = pytest.mark.usefixtures("empty_cache")

H100 = target_named("sm_90")


def cubin():
    return compile_kernels([ADD], H100).code[ADD]


def counts():
    info = jaxgpu.cache_info()
    return info.compilations, info.memory_hits, info.disk_hits


def test_a_kernel_comes_from_nvrtc_then_memory_then_disk(empty_cache):
    first = cubin()
    assert first.startswith(b"\x7fELF")
    assert (cubin(), counts()) == (first, (1, 1, 0))
    cache._memory.clear()
    assert (cubin(), counts()) == (first, (1, 1, 1))
    info = jaxgpu.cache_info()
    assert (info.directory, info.memory_entries, info.disk_entries) == (empty_cache, 1, 1)
    assert info.disk_bytes > len(first)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"\xff"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(empty_cache, damage):
    first = cubin()
    (path,) = empty_cache.iterdir()
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    cache._memory.clear()
    assert (cubin(), counts()) == (first, (2, 0, 0))
    assert path.read_bytes() == intact


def test_a_directory_that_cannot_be_written_changes_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXGPU_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cubin() == cubin()
    assert (counts(), jaxgpu.cache_info().disk_entries) == ((1, 1, 0), 0)


def test_clearing_removes_only_our_files(empty_cache):
    cubin()
    (empty_cache / "thesis.kernel").touch()
    jaxgpu.clear_cache()
    assert [path.name for path in empty_cache.iterdir()] == ["thesis.kernel"]
    assert (counts(), jaxgpu.cache_info().memory_entries) == ((0, 0, 0), 0)


def test_the_key_covers_stub_headers_target_and_compiler(monkeypatch):
    kernel = Kernel("k", '#include "core/butterfly.h"\n')
    keys = {
        kernel_key(kernel, H100, "13.0"),
        kernel_key(replace(kernel, source=kernel.source + "\n"), H100, "13.0"),
        kernel_key(kernel, target_named("sm_80"), "13.0"),
        kernel_key(kernel, H100, "13.1"),
    }
    read = headers._read
    monkeypatch.setattr(headers, "_read", lambda name: read(name) + " " * (name == "core/types.h"))
    assert len({*keys, kernel_key(kernel, H100, "13.0")}) == 5


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jaxgpu.fft, [(2, 64), (1001, 64), (3, 5, 64)]),
        (jaxgpu.cumsum, [(10**5,), (10**5 + 1,), (3, 10**9)]),
    ],
)
def test_batch_sizes_and_scan_lengths_cause_no_compilation(monkeypatch, function, shapes):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")
    jax.clear_caches()
    compilations = []
    for shape in shapes:
        traced = jax.jit(lambda x: function(x, axis=-1)).trace(
            jax.ShapeDtypeStruct(shape, "float32")
        )
        assert "jaxgpu_cuda_v1" in traced.lower(lowering_platforms=("cuda",)).as_text()
        compilations.append(jaxgpu.cache_info().compilations)
    assert compilations[0] == compilations[-1] > 0
