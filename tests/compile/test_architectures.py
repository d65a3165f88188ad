"""Both major versions of NVRTC compile every family of kernels, spread over the architectures."""

from functools import partial

import jax

import jaxgpu
from benchmarks import combines
from jaxgpu._compile import headers
from jaxgpu._compile.compiler import options
from jaxgpu._program.target import target_named
from jaxgpu._scan.algorithms import Schedule
from tests.cards import CARDS
from tests.checks import programs_of
from tests.compile.versions import nvrtc_of, unavailable
from tests.fft.cuda_plans import (
    ADD_PARTIAL_SUMS,
    CONVOLVE,
    PIPELINE,
    PLANE,
    RADER,
    has_entry,
    has_launch,
    has_radix2_prepass,
    has_segments,
)
from tests.gpu import fused_families, loop_families
from tests.gpu.family import has_schedule
from tests.gpu.filter_families import filtered, long, with_state
from tests.gpu.filter_families import gradient as sections_gradient
from tests.gpu.loop_families import goes, selective, smoothed
from tests.gpu.selective_families import gradient, layer, tangent
from tests.sweeps import each_combination

causal = partial(jaxgpu.fftconvolve, mode="causal", axes=1)
many_filters = partial(jaxgpu.fftconvolve, mode="causal", axes=2)
windowed = partial(jaxgpu.fftconvolve, mode="same")
column_fft = partial(jaxgpu.fft, axis=1)
cumsum = partial(jaxgpu.cumsum, axis=1)
three_pass = partial(jaxgpu.cumsum, axis=1, method="three_pass")
recurrence = partial(jaxgpu.linear_recurrence, axis=1)
matrices = partial(jaxgpu.associative_scan, combines.matrix_product)
MAMBA = [(4, 2048, 1536)] * 2 + [(1536, 16)] + [(4, 2048, 16)] * 2


def filter_gradient(u, k):
    return jax.linear_transpose(partial(causal, u), k)(u)


def has_clusters(program):
    return any(launch.cluster > 1 for launch in program.launches)


def is_overlap_save(program):
    return has_segments(program) and has_launch(CONVOLVE)(program)


def log_affine(a, b):
    return jaxgpu.associative_scan(combines.log_affine, (a, b))


looks_back = has_schedule(Schedule.LOOK_BACK)

# Each sample has a card, a function with its operands' type and shapes, and a check that the
# planner has chosen that family. Before sm_80 the headers have other code for copies, minima and
# half precision.
SAMPLE = {
    "one pass, sm_75": (
        75,
        jaxgpu.ifft,
        "complex64",
        [(8, 4096)],
        has_entry("jaxgpu_transform_4096"),
    ),
    "one pass, sm_86": (
        86,
        jaxgpu.ifft,
        "complex64",
        [(8, 4096)],
        has_entry("jaxgpu_transform_4096"),
    ),
    "real": (75, jaxgpu.rfft, "bfloat16", [(8, 64)], has_entry("jaxgpu_transform_32")),
    "real inverse": (100, jaxgpu.irfft, "complex128", [(8, 33)], has_entry("jaxgpu_transform_32")),
    "cosine": (89, jaxgpu.dct, "float16", [(8, 64)], has_entry("jaxgpu_transform_32")),
    "cosine inverse": (120, jaxgpu.idct, "float32", [(8, 64)], has_entry("jaxgpu_transform_32")),
    "plane": (86, jaxgpu.rfft2, "float32", [(8, 32, 32)], has_launch(PLANE)),
    "pipeline": (80, jaxgpu.fft2, "complex64", [(512, 256, 256)], has_launch(PIPELINE)),
    "cluster, sm_90": (90, column_fft, "complex64", [(64, 256, 1001)], has_clusters),
    "cluster, sm_120": (120, column_fft, "complex64", [(64, 256, 1001)], has_clusters),
    "radix-2 pre-pass": (120, jaxgpu.fft2, "complex64", [(2, 2160, 2048)], has_radix2_prepass),
    "interleaved": (
        89,
        many_filters,
        "float32",
        [(4, 8192, 256), (1, 8192, 256)],
        has_launch(CONVOLVE, interleaved=True),
    ),
    "Rader": (89, jaxgpu.fft, "complex64", [(8, 127)], has_launch(RADER)),
    "Bluestein": (100, jaxgpu.fft, "complex64", [(8, 107)], has_entry("jaxgpu_convolve_224")),
    "convolution": (80, windowed, "float32", [(2**22,), (33,)], is_overlap_save),
    "filter's sum": (
        120,
        filter_gradient,
        "float32",
        [(16384, 128), (1, 128)],
        has_launch(ADD_PARTIAL_SUMS),
    ),
    "small scan": (90, cumsum, "int8", [(10**5, 3)], has_schedule(Schedule.SMALL)),
    "tile loop": (120, cumsum, "float32", [(1000, 12000)], has_entry("jaxgpu_scan_tile_loop")),
    "chained scan": (
        89,
        recurrence,
        "complex64",
        [(8, 4096, 2048)] * 2,
        has_schedule(Schedule.CHAINED),
    ),
    "three passes": (80, three_pass, "float64", [(1, 10**8)], has_entry("jaxgpu_scan_level")),
    "float16, sm_75": (75, jaxgpu.cummin, "float16", [(10**6,)], looks_back),
    "bfloat16, sm_75": (75, jaxgpu.cummin, "bfloat16", [(10**6,)], looks_back),
    "float16, sm_86": (86, jaxgpu.cummin, "float16", [(10**6,)], looks_back),
    "bfloat16, sm_86": (86, jaxgpu.cummin, "bfloat16", [(10**6,)], looks_back),
    "combine": (100, log_affine, "float32", [(16384, 64)] * 2, looks_back),
    "direct loop": (120, partial(smoothed, 0), "float32", [(37, 200001)], goes(None)),
    "staged loop": (
        75,
        selective,
        "float32",
        [(301, 2, 4001), (301, 2, 16), (301, 2, 4001)],
        has_entry("jaxgpu_loop_staged"),
    ),
    "large state": (
        75,
        matrices,
        "float32",
        [(16384, 64, 7, 7)],
        has_entry("jaxgpu_scan_chunk_level"),
    ),
    "selective scan": (120, layer, "float16", MAMBA, has_entry("selective_forward")),
    "selective tangent": (80, tangent, "float64", MAMBA, has_entry("selective_forward")),
    "selective gradient": (75, gradient, "bfloat16", MAMBA, has_entry("selective_backward")),
    "filter": (90, filtered, "float32", [(128, 480000)], has_entry("filter_scan")),
    "filter's gradient": (
        75,
        sections_gradient,
        "float32",
        [(8, 9001)],
        has_entry("filter_gradient"),
    ),
    "filter of short lines": (
        120,
        with_state,
        "complex64",
        [(50, 20, 3)],
        has_entry("filter_lines"),
    ),
    "long filter": (86, long, "float64", [(8, 9001)], has_entry("filter_long")),
}
LOCAL_BYTES = {
    "selective gradient": 32,
    "convolution": 32,
    "filter's sum": 32,
    "combine": 32,
    "large state": 512,
    "fused serial scan": 512,
}
# Other samples already reach the headers and the architectures that these samples do.
REPEATED = ["one pass, sm_86", "cosine inverse", "cluster, sm_120", "selective tangent"]
REPEATED += ["filter's gradient", "filter of short lines", "long filter"]


def assert_compiles(program, compiler, target, local_bytes):
    for kernel in program.kernels:
        included = headers.included_by(kernel.source)
        compiled = compiler.compile(kernel.entry, kernel.source, included, options(target))
        assert "warning" not in compiled.log
        assert compiled.local_bytes <= local_bytes, compiled.log


@each_combination(
    family=SAMPLE,
    major=[12, 13],
    quick=[(name, 12 + i % 2) for i, name in enumerate(SAMPLE) if name not in REPEATED],
)
def test_a_family_compiles_cleanly(x64, family, major):
    capability, function, dtype, shapes, has_plan = SAMPLE[family]
    compiler, target = nvrtc_of(major), target_named(f"sm_{capability}")
    if capability not in compiler.capabilities:
        unavailable(f"NVRTC {compiler.version} is older than {target.name}")
    args = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    *_, program = programs_of(function, *args, target=target)
    assert has_plan(program)
    assert_compiles(program, compiler, target, LOCAL_BYTES.get(family, 0))


# The kernels of these families hold generated code, which depends on the plan for each card.
GENERATED = fused_families.FAMILIES | loop_families.FAMILIES


@each_combination(
    family=GENERATED,
    card=CARDS,
    quick=[("fused frames", "sm_75"), ("fused look-back scan", "sm_120")],
)
def test_fused_kernels_and_loops_compile_for_every_card(family, card):
    target = target_named(card)
    knowing = [each for each in map(nvrtc_of, (12, 13)) if target.capability in each.capabilities]
    if not knowing:
        unavailable(f"neither version of NVRTC knows {card}")
    programs = GENERATED[family].programs(target)
    assert len(programs) >= GENERATED[family].calls
    for program in programs:
        assert_compiles(program, knowing[0], target, LOCAL_BYTES.get(family, 64))
