"""These tests check that the pass fuses the functions on signals, outside `accelerate` too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._compat import without_dead_code
from jaxgpu._jaxprs import every_equation
from jaxgpu._program.target import target_named
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion.walk import with_fusion
from jaxgpu._rewrite.walk import Region
from tests.accelerate.checks import XLA, assert_same, compilations, kernel_calls, lowered, routes
from tests.checks import random, run_python
from tests.fusion.checks import evaluating, unfused
from tests.signal.checks import check_against_scipy, last, with_vjp
from tests.signal.test_transformations import FUNCTIONS, each_function
from tests.sweeps import sweep

AUDIO = jax.ShapeDtypeStruct((128, 480_000), np.float32)
ROWS = jax.ShapeDtypeStruct((16384, 4096), np.float32)
COMPLEX_ROWS = ROWS.update(dtype=np.complex64)


def large_steps(function, *args):
    """Names the equations that an H100 would run on arrays of a million elements or more."""
    jaxpr = without_dead_code(jax.make_jaxpr(function)(*args).jaxpr)
    jaxpr = with_fusion(jaxpr, Region.OUTSIDE, Situation("cuda", target_named("sm_90")))
    return [
        each.primitive.name.removeprefix("jaxgpu_")
        for each in every_equation(without_dead_code(jaxpr))
        if each.primitive.name != "jit"
        if any(x.aval.size >= 10**6 for x in (*each.invars, *each.outvars))
    ]


def transposed(function, x):
    return (lambda g: jax.linear_transpose(function, x)(g)), jax.eval_shape(function, x)


@pytest.mark.parametrize(
    "options",
    [
        *({"boundary": each} for each in ("zeros", "even", "odd", "constant", None)),
        {"nperseg": 400, "noverlap": 240, "nfft": 512, "scaling": "psd"},
        {"noverlap": 496},
    ],
)
def test_stft_is_one_kernel(options):
    function = last(jaxgpu.stft, **{"nperseg": 512, "noverlap": 384} | options)
    assert large_steps(function, AUDIO) == ["fused"]


@pytest.mark.parametrize("function", [jaxgpu.hilbert, last(jaxgpu.zoom_fft, fn=0.1, m=1000)])
def test_a_function_that_convolves_is_one_launch_and_so_is_its_gradient(function):
    for case in [(function, ROWS), transposed(function, ROWS)]:
        assert large_steps(*case) == ["fused"]
    (entry,) = jaxgpu.explain(function, ROWS, target="sm_90").operations
    assert (entry.name, len(entry.launches)) == ("fourier_filter", 1)


@pytest.mark.parametrize("x", [ROWS, COMPLEX_ROWS])
@pytest.mark.parametrize("num", [3000, 6000])
def test_resample_is_two_kernels(x, num):
    steps = large_steps(last(jaxgpu.resample, num=num, axis=-1, window="hann"), x)
    assert len(steps) == 2
    assert set(steps) <= {"fused", "fft"}


@pytest.mark.parametrize(("name", "hop"), [("stft", 512), ("stft", 32), ("welch", 512)])
def test_the_frames_are_not_gathered_or_scattered_for_a_gradient(name, hop):
    function = last(getattr(jaxgpu, name), nperseg=1024, noverlap=1024 - hop)
    steps = large_steps(with_vjp(function), AUDIO)
    assert not {"gather", "scatter-add", "transpose", "fft"} & set(steps)


def test_istft_is_one_kernel():
    z = jax.ShapeDtypeStruct((128, 257, 1000), np.complex64)
    assert large_steps(last(jaxgpu.istft), z) == ["fused"]


@each_function("stft", "complex resample")
def test_fused_code_gives_the_same_values_and_gradients(name):
    function, x = with_vjp(FUNCTIONS[name]), random((2, 40), "float32")
    expected = unfused(function, x)
    with evaluating():
        assert_same(jax.jit(function)(x), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    sweep(
        [("stft", {"nperseg": 16}), ("hilbert", {})],
        [
            *[("welch", {"nperseg": 16}), ("istft", {}), ("resample", {"num": 48, "axis": 1})],
            *[("zoom_fft", {"fn": 0.3}), ("czt", {"w": 0.999, "m": 9}), ("hilbert", {"N": 63})],
            *[("hilbert", {"axis": 0}), ("stft", {"nperseg": 20, "noverlap": 19})],
        ],
    ),
)
def test_an_eager_call_runs_on_the_cuda_kernels(kernels, name, options):
    x = random((9, 9)) if name == "istft" else random((4, 64), "float32")
    with compilations() as texts:
        check_against_scipy(name, x, **options)
    (text,) = [each for each in texts if kernel_calls(each)]
    assert name != "stft" or "stablehlo.gather" not in text
    assert name != "hilbert" or "stablehlo.complex" not in text


def test_an_eager_backward_pass_is_fused(kernels):
    function, x = last(jaxgpu.stft, nperseg=16), jnp.asarray(random((4, 64), "float32"))
    y, pull_back = jax.vjp(function, x)
    with compilations() as texts:
        pull_back(y)
    (text,) = texts
    assert kernel_calls(text) == 1
    assert "stablehlo.scatter" not in text


def test_the_caller_s_code_stays_as_it_is():
    def function(x):
        z = jaxgpu.stft(jnp.exp(x), detrend=lambda frames: jnp.fft.ifft(frames).real)[2]
        return abs(z)

    (entry,) = jaxgpu.explain(function, AUDIO, target="sm_90").operations
    assert entry.fused[0] == "before: mul"
    assert "abs" not in str(entry.fused)
    assert routes(lowered(function, np.ones((64, 1024), np.float32))) >= XLA


@pytest.mark.exhaustive
def test_a_first_call_sets_the_hook_and_patches_nothing_else(tmp_path):
    code = (
        "import jax, jaxgpu\n"
        "from jax._src.interpreters import mlir\n"
        "lower, code = mlir.lower_jaxpr_to_module, jax.numpy.fft.rfft.__code__\n"
        "print(hasattr(lower, '__wrapped__'))\n"
        "traced = jax.jit(jaxgpu.stft).trace(jax.ShapeDtypeStruct((2, 999), 'float32'))\n"
        "print('stablehlo.gather' in traced.lower(lowering_platforms=('cuda',)).as_text())\n"
        "print(jax.numpy.fft.rfft.__code__ is not code)"
    )
    done = run_python("-c", code, JAXGPU_TARGET="sm_90", JAXGPU_CACHE_DIR=str(tmp_path))
    assert done.stdout.split() == ["False"] * 3
