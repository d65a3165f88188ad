import ctypes
import resource
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgpu
from benchmarks import combines
from jaxgpu._compile import nvrtc
from jaxgpu._compile.compiler import compile_kernel, compile_kernels
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import target_named
from tests.checks import program_of, run_python
from tests.conv.oracles import pair
from tests.programs import ADD
from tests.sweeps import each_combination, sweep

H100 = target_named("sm_90")


def fft(n, dtype="complex64", inner=1):
    x = jax.ShapeDtypeStruct((8, n, inner), dtype)
    return program_of(lambda x: jaxgpu.ifft(x, axis=1), x)


def assert_clean(program, local_bytes=0):
    for kernel in program.kernels:
        compiled = compile_kernel(kernel, H100)
        assert "warning" not in compiled.log
        assert compiled.local_bytes <= local_bytes, compiled.log


def test_compiling_leaves_no_freed_memory_resident():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    (kernel,) = fft(1000).kernels
    compile_kernel(kernel, H100)
    held = resident_bytes()
    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
    assert held - resident_bytes() < 2 * 2**20  # NVRTC frees over 10 MiB for this kernel.


@pytest.mark.parametrize("n", sweep([1024, 25000, 127, 107], [16, 1000, 16384, 19683]))
def test_transforms_stay_in_registers(n):
    assert_clean(fft(n))


@pytest.mark.parametrize(
    ("dtype", "inner"), [("complex128", 1), ("complex64", 8), ("complex64", 4096)]
)
def test_doubles_and_columns_stay_in_registers(x64, dtype, inner):
    assert_clean(fft(1024, dtype, inner))


@pytest.mark.parametrize(
    ("function", "dtype", "shape"),
    sweep(
        [
            (jaxgpu.rfft, "bfloat16", (8, 400)),
            (jaxgpu.rfft2, "float32", (8, 64, 64)),
            (jaxgpu.fft2, "complex64", (64, 1024, 1024)),
            (jaxgpu.fft2, "complex64", (4, 4096, 4096)),
        ],
        [
            (jaxgpu.irfft, "complex64", (8, 8193)),
            (jaxgpu.idct, "float32", (8, 1024)),
            (jaxgpu.fft2, "complex128", (512, 256, 256)),
            (jaxgpu.rfft, "float32", (128, 2**20)),
        ],
    ),
)
def test_real_and_multi_axis_transforms_stay_in_registers(x64, function, dtype, shape):
    assert_clean(program_of(function, jax.ShapeDtypeStruct(shape, dtype)))


@pytest.mark.parametrize(
    ("mode", "axes", "shapes"),
    sweep(
        [
            ("causal", 2, [(1024, 64, 1024), (1, 64, 1024)]),
            ("causal", 2, [(16, 64, 65536), (1, 64, 65536)]),
            ("causal", 1, [(512, 1024), (512, 1024)]),
            ("filter", 1, [(4096, 1024), (513,)]),
        ],
        [
            ("causal", 2, [(128, 64, 6400), (1, 64, 6400)]),
            ("causal", 1, [(64, 1024, 1024), (1, 1024, 1024)]),
            ("same", 0, [(2**26,), (1025,)]),
        ],
    ),
)
def test_convolutions_spill_a_few_words_at_most(mode, axes, shapes):
    function, _ = pair(mode, axes)
    args = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    assert_clean(program_of(function, *args), local_bytes=32)


def test_a_row_that_barely_fits_a_block_keeps_its_points_in_registers():
    # A small spill costs less than two more passes. A thread's points would take 400 bytes.
    u, k = (jax.ShapeDtypeStruct((rows, 24000), "float32") for rows in (2000, 1))
    assert_clean(program_of(pair("causal", 1)[0], u, k), local_bytes=128)


def test_a_shared_filter_s_gradient_spills_a_few_words_at_most():
    def gradient(u, k, cotangent):
        return jax.linear_transpose(lambda k: pair("causal", 1)[0](u, k), k)(cotangent)

    u, k = (jax.ShapeDtypeStruct((rows, 4096), "float32") for rows in (16384, 1))
    assert_clean(program_of(gradient, u, k, u), local_bytes=32)


@pytest.mark.parametrize("radix", [7, 17])
def test_nvrtc_works_out_the_roots_of_unity(radix):
    # The emulator cannot show this, since another compiler evaluates the roots there.
    (kernel,) = fft(radix).kernels
    code = compile_kernel(kernel, H100).cubin
    for cosine in np.cos(2 * np.pi * np.arange(1, radix) / radix).astype("float32"):
        assert cosine.tobytes() in code or (-cosine).tobytes() in code


@pytest.mark.parametrize("n", sweep([2**26], [100003]))
def test_long_transforms_spill_a_few_words_at_most(n):
    assert_clean(fft(n), local_bytes=32)


@pytest.mark.parametrize(
    ("function", "dtype", "shape", "method"),
    sweep(
        [
            (jaxgpu.cumsum, "float32", (1, 10**7), "auto"),
            (jaxgpu.cumsum, "bfloat16", (8, 4096, 4095), "auto"),
            (jaxgpu.cumprod, "complex128", (2, 10**6, 3), "three_pass"),
            (jaxgpu.cummax, "float32", (2, 10**6), "auto"),
            (jaxgpu.cumlogsumexp, "float16", (1000, 16384), "auto"),
        ],
        [
            (jaxgpu.cumsum, "int8", (10**5, 3), "auto"),
            (jaxgpu.cummax, "bool", (2, 10**6), "auto"),
            (jaxgpu.cummin, "float64", (2, 10**6), "auto"),
            (jaxgpu.cummin, "uint64", (2, 100, 100), "auto"),
            (jaxgpu.cumlogsumexp, "float64", (1, 10**6), "auto"),
        ],
    ),
)
def test_cumulative_scans_stay_in_registers(x64, function, dtype, shape, method):
    x = jax.ShapeDtypeStruct(shape, dtype)
    assert_clean(program_of(lambda x: function(x, 1, method=method), x))


@each_combination(
    dtype=["bfloat16", "complex64", "complex128"],
    shape=[(8, 4096, 2048), (1, 10**6, 5), (10**4, 30, 2), (4, 128, 1)],
    quick=[
        ("bfloat16", (8, 4096, 2048)),
        ("complex128", (1, 10**6, 5)),
        ("complex64", (10**4, 30, 2)),
        ("complex64", (4, 128, 1)),
    ],
)
def test_recurrences_stay_in_registers(x64, dtype, shape):
    def function(a, b):
        resets = b[..., :1] != 0
        return jaxgpu.linear_recurrence(a, b, b[:, 0], axis=1, resets=resets, return_state=True)

    x = jax.ShapeDtypeStruct(shape, dtype)
    assert_clean(program_of(function, x, x), local_bytes=32 if dtype == "complex128" else 0)


def compiled(combine, *shapes):
    leaves = [jax.ShapeDtypeStruct((16384, 64, *shape), "float32") for shape in shapes]
    elems = tuple(leaves) if len(leaves) > 1 else leaves[0]
    return program_of(lambda x: jaxgpu.associative_scan(combine, x), elems)


@pytest.mark.parametrize(
    ("combine", "shapes"),
    [
        (combines.log_affine, [(), ()]),
        (combines.matrix_affine, [(4, 4), (4,)]),
        (combines.log_matrix_product, [(3, 3)]),
        (combines.matrix_product, [(8, 8)]),
    ],
)
def test_compiled_combines_spill_a_few_words_at_most(combine, shapes):
    assert_clean(compiled(combine, *shapes), local_bytes=32)


def test_a_refused_kernel_carries_its_log():
    with pytest.raises(jaxgpu.KernelCompilationError, match=r"Fix: .*\.$") as caught:
        compile_kernels([Kernel("k", "__global__ void k() { no_such_name(); }")], H100)
    assert "no_such_name" in caught.value.log


def test_a_card_that_nvrtc_does_not_know():
    with pytest.raises(jaxgpu.BackendUnavailableError, match="cannot compile for sm_990"):
        compile_kernels([ADD], target_named("sm_990"))


@pytest.mark.parametrize(("card", "compiled_for"), [(103, 100), (121, 120), (88, 80), (89, 89)])
def test_a_card_newer_than_nvrtc_gets_code_of_its_major_version(
    empty_cache, monkeypatch, card, compiled_for
):
    known_to_12_8 = {75, 80, 86, 87, 89, 90, 100, 101, 120}
    if compiled_for not in nvrtc.load().capabilities:
        pytest.skip("this NVRTC does not know the card")
    monkeypatch.setattr(nvrtc.load(), "capabilities", known_to_12_8)
    cubin = compile_kernels([ADD], target_named(f"sm_{card}")).code[ADD]
    assert cubin == compile_kernel(ADD, target_named(f"sm_{compiled_for}")).cubin


def test_nvrtc_that_another_library_opened_first():
    code = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1])\n"
        "from tests.compile.test_nvrtc import ADD, H100, compile_kernel\n"
        "print(compile_kernel(ADD, H100).registers)"
    )
    assert int(run_python("-c", code, nvrtc.load()._library._name).stdout) > 0
