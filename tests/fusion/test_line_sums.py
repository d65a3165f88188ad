"""These tests cover the sums over a transform's lines that its kernel makes on chip."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.frames import overlap_add, padded
from jaxgpu._program.target import target_named
from tests.checks import program_of, random
from tests.fusion.checks import check_fused
from tests.sweeps import sweep

# With this tuning, a block takes several steps even if there are few frames.
STEPPING = Tuning(last_wave=1e-4, column_halo_ratio=40)


def synthesis(z, n, length, hop, axis=-1, inverse=jaxgpu.irfft):
    frames = jnp.moveaxis(inverse(z, n, axis), axis, -1)[..., :length]
    signal = overlap_add(frames * np.linspace(1, 2, length, dtype="float32"), hop)
    return signal[..., length // 2 : -1] / 3


def power(x, n, axis=-1, forward=jaxgpu.rfft):
    z = jnp.moveaxis(forward(x, n, axis), axis, -1)
    return (z.real**2 + z.imag**2).sum(-2)


def has_sum(lines):
    return any(line.startswith("sum:") for line in lines)


def swapped(function):
    return lambda z: function(z.swapaxes(-1, -2))


SUMS = sweep(
    [
        (swapped(partial(synthesis, n=64, length=64, hop=16)), (2, 33, 301), "complex64"),
        (partial(power, n=128), (3, 301, 128), "float32"),
    ],
    [
        (partial(synthesis, n=64, length=64, hop=16), (2, 301, 33), "complex64"),
        (partial(synthesis, n=64, length=64, hop=16, axis=-2), (2, 33, 301), "complex64"),
        (partial(synthesis, n=400, length=400, hop=160), (90, 201), "complex64"),
        (partial(synthesis, n=64, length=50, hop=7), (3, 2, 99, 33), "complex64"),
        (partial(synthesis, n=63, length=63, hop=63), (5, 40, 32), "complex64"),
        (partial(synthesis, n=32, length=32, hop=8), (200, 5, 17), "complex64"),
        (partial(synthesis, n=8, length=8, hop=1), (2, 700, 5), "complex64"),
        (partial(synthesis, n=4096, length=4096, hop=1024), (2, 20, 2049), "complex64"),
        (partial(synthesis, n=202, length=202, hop=50), (2, 60, 102), "complex64"),
        (partial(synthesis, n=262, length=262, hop=100), (2, 60, 132), "complex64"),
        (
            partial(synthesis, n=48, length=48, hop=12, inverse=jaxgpu.ifft),
            (2, 99, 48),
            "complex64",
        ),
        (
            partial(synthesis, n=48, length=48, hop=24, inverse=jaxgpu.hfft),
            (2, 99, 25),
            "complex64",
        ),
        (lambda x: overlap_add(jaxgpu.dct(x, 4), 32), (2, 150, 64), "float32"),
        (lambda x: overlap_add(jaxgpu.rfft(x), 11), (2, 150, 64), "float32"),
        (partial(power, n=1024), (70, 1000), "float32"),
        (partial(power, n=16), (2, 1000, 16), "float32"),
        (partial(power, n=45), (2, 200, 45), "float32"),
        (partial(power, n=64, axis=-2), (2, 64, 200), "float32"),
        (partial(power, n=64, forward=jaxgpu.fft), (2, 200, 64), "complex64"),
        (lambda x: jaxgpu.rfft(x).sum((1, 2)), (2, 10, 30, 64), "float32"),
        (lambda z: (jaxgpu.irfft(z) ** 2).sum(0), (300, 33), "complex64"),
    ],
)


@pytest.mark.parametrize(("function", "shape", "dtype"), SUMS)
@pytest.mark.parametrize("tuning", sweep([STEPPING], [Tuning()]))
def test_the_kernels_add_their_lines(always, kernels, tune, tuning, function, shape, dtype):
    tune(tuning)
    assert has_sum(check_fused(function, random(shape, dtype)))


def test_a_nan_stays_in_the_samples_of_its_frame(always, kernels, tune):
    tune(STEPPING)
    (function, shape, dtype), hop, length = SUMS[0], 16, 64
    z, spoilt = random(shape, dtype), np.zeros((2, 300 * hop + length), bool)
    for signal, frame in [(0, 0), (0, 124), (0, 300), (1, 77)]:
        z[signal, 5, frame] = np.nan
        spoilt[signal, frame * hop : frame * hop + length] = True
    got = jax.jit(jaxgpu.accelerate(function))(z)
    np.testing.assert_array_equal(np.isnan(got), spoilt[:, length // 2 : -1])


def test_sums_that_devices_split_stay_with_xla(always, evaluator):
    mesh = jax.make_mesh(
        (2,), ("d",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    function, x = partial(power, n=16), random((2, 120, 16), "float32")
    split = jax.device_put(x, jax.NamedSharding(mesh, jax.P("d")))
    assert not has_sum(check_fused(function, split))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
    assert has_sum(check_fused(mapped, split))


def spectra(x):
    return abs(jaxgpu.rfft(x))


def stft_loss(x):
    return abs(jaxgpu.stft(x.reshape(2, -1), nperseg=16, noverlap=12)[2]).sum()


PROGRAMS = {
    "a mean": (True, lambda x: spectra(x).mean(1)),
    "two axes": (True, lambda x: spectra(x).sum((0, 1))),
    "a crop, transposed": (True, lambda x: spectra(x)[..., :5].swapaxes(1, 2).sum(2)),
    "weights": (True, lambda x: (spectra(x) * x[..., :9]).sum(1)),
    "an inverse": (True, lambda x: synthesis(x[..., :9], 16, 13, 5)),
    "the gradient of stft": (True, jax.grad(stft_loss)),
    "an earlier axis": (False, lambda x: spectra(x).sum(0)),
    "the bins": (False, lambda x: spectra(x).sum(2)),
    "everything": (False, lambda x: spectra(x).sum()),
    "another reader": (False, lambda x: (y := spectra(x), y.sum(1))),
    "later bins": (False, lambda x: spectra(x)[..., 1:].sum(1)),
    "some frames": (False, lambda x: spectra(x)[:, :-1].sum(1)),
    "reversed frames": (False, lambda x: overlap_add(spectra(x)[:, ::-1], 3)),
    "bins as frames": (False, lambda x: overlap_add(spectra(x).swapaxes(1, 2), 3)),
    "padded frames": (False, lambda x: overlap_add(padded(spectra(x), 2, 0, 3), 3)),
    "gaps": (False, lambda x: overlap_add(spectra(x), 10)),
    "few frames": (False, lambda x: overlap_add(spectra(x).reshape(-1, 2, 9), 1)),
    "counts": (False, lambda x: (jaxgpu.rfft(x).real > 100).sum(1)),
    "two transforms": (False, lambda x: abs(jaxgpu.rfft2(x)).sum(0)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_which_sums_are_fused(always, evaluator, name):
    is_fused, function = PROGRAMS[name]
    assert has_sum(check_fused(function, random((2, 120, 16), "float32"))) == is_fused


@pytest.mark.parametrize(("n", "is_fused"), [(8192, True), (2**17, False)])
def test_a_block_must_hold_a_whole_frame(n, is_fused):
    z = jax.ShapeDtypeStruct((100, n // 2 + 1), "complex64")
    program = program_of(jaxgpu.accelerate(partial(synthesis, n=n, length=n, hop=n // 4)), z)
    assert program.launches[0].sums == is_fused


def test_the_short_time_transforms_cross_memory_once_and_do_not_spill():
    x = jax.ShapeDtypeStruct((128, 480_000), "float32")
    z = jax.ShapeDtypeStruct((128, 257, 3751), "complex64")
    options = {"nperseg": 512, "noverlap": 384}
    for function, operand in [(jaxgpu.stft, x), (jaxgpu.istft, z), (jaxgpu.welch, x)]:
        program = program_of(partial(function, **options), operand)
        assert program.statistics.trips < 1.2
        assert program.launches[0].sums == (function is not jaxgpu.stft)
        assert compile_kernel(program.kernels[0], target_named("sm_90")).local_bytes <= 16
