"""These tests transform values that are near the largest and the smallest normal numbers."""

import jax
import numpy as np
import pytest
import scipy.fft

import jaxgpu
from jaxgpu._fft.algorithms import Dft
from tests.checks import assert_close, planned_program, random, run_route
from tests.fft.oracles import from_scipy, ours, takes_complex
from tests.sweeps import sweep

# For each number of bits, these are a tiny value, a huge value and the tolerance.
LIMITS = {32: (1e-36, 2e38, 8e-7), 64: (1e-306, 1e308, 2e-15)}


def assert_rows_close(got, expected):
    """Compares each row by itself, scaled so that its squares neither overflow nor underflow."""
    for row, right in zip(np.asarray(got), expected, strict=True):
        size = abs(right).max()
        assert_close(row / size, right / size, LIMITS[np.finfo(row.dtype).bits][2])


def extremes(name, shape, real="float32", **options):
    """Returns three inputs: a tiny constant, and a constant and an impulse with huge results."""
    small, large, _ = LIMITS[np.finfo(real).bits]
    ones = np.ones(shape, np.longdouble)
    impulse = np.eye(1, ones.size, dtype=np.longdouble).reshape(shape)
    rows = [ones * small]
    for x in ones, impulse:
        rows.append(x * large / max(1, abs(getattr(scipy.fft, name)(x, **options)).max()))
    is_complex = "ft" in name and takes_complex(name)
    return np.array(rows).astype(np.result_type(real, 1j) if is_complex else real)


def test_rfft_of_a_huge_impulse(every_route):
    y = run_route(jaxgpu.rfft, np.float32([2e38, 0, 0, 0]))
    np.testing.assert_array_equal(y, np.full(3, 2e38, "complex64"))


def test_idct_of_a_large_constant(every_route):
    x = np.full((1, 4099), 1e35, "float32")
    assert_rows_close(run_route(jaxgpu.idct, x), from_scipy("idct")(x))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    sweep(
        [
            ("hfft", (9,), {}),
            ("dct", (48,), {"type": 3}),
            ("fft2", (64, 64), {"norm": "ortho"}),
        ],
        [
            ("rfft", (1000,), {}),
            ("ihfft", (6,), {"norm": "forward"}),
            ("dct", (64,), {}),
            ("dst", (31,), {"type": 1}),
            ("dst", (32,), {"type": 4}),
        ],
    ),
)
def test_no_sum_is_larger_than_the_result(every_platform, name, shape, options):
    x, function = extremes(name, shape, **options), ours(name, **options)
    assert_rows_close(run_route(function, x), from_scipy(name, **options)(x))


@pytest.mark.parametrize(
    ("name", "shape", "options", "real"),
    sweep(
        [
            ("ifft", (2**16,), {}, "float32"),
            ("irfft", (513,), {}, "float32"),
            ("idctn", (32, 32), {"axes": (-2, -1)}, "float32"),
        ],
        [
            ("ifft", (1000,), {}, "float32"),
            ("ifft", (4096,), {}, "float64"),
            ("ifft", (37,), {}, "float32"),
            ("rfft", (2**16,), {"norm": "forward"}, "float32"),
            ("idst", (100,), {}, "float32"),
            ("ifft2", (4, 512), {}, "float32"),
        ],
    ),
)
def test_a_mean_is_finite_where_the_sum_is_not(every_platform, name, shape, options, real):
    """The huge constant leaves room for the sum of one butterfly, and for no longer sum."""
    x = extremes(name, shape, real, **options)[:2]
    x[1] /= 40
    # Most results of these two transforms are much smaller than their input.
    x[0] *= 1e6 if name in ("idst", "idctn") else 1
    with jax.enable_x64(real == "float64"):
        assert_rows_close(run_route(ours(name, **options), x), from_scipy(name, **options)(x))


@pytest.mark.parametrize(
    ("n", "dft"), [(257, Dft.RADER), (1283, Dft.BLUESTEIN), (40009, Dft.BLUESTEIN)]
)
def test_rader_and_bluestein_keep_the_range(every_platform, n, dft):
    x = np.stack([random(n) * 1e-28, random(n) * (2e37 / n**0.5), np.full(n, 2e38 / n)])
    x = x.astype("complex64")
    (axis,) = planned_program(jaxgpu.ifft, x).algorithm.axes
    assert dft in [factor.dft for factor in axis.factors]
    assert_rows_close(run_route(jaxgpu.ifft, x), from_scipy("ifft")(x))


@pytest.mark.parametrize(
    ("name", "shape", "norm", "axes"),
    sweep(
        [("ifftn", (4, 257), "backward", (1, 2)), ("fftn", (2, 1283), "ortho", (1, 2))],
        [
            ("ifftn", (257, 4), "backward", (2, 1)),
            ("fftn", (2, 40009), "forward", (1, 2)),
            ("idctn", (8, 257), "backward", (1, 2)),
        ],
    ),
)
def test_a_prime_axis_has_the_headroom_of_a_short_one(every_platform, name, shape, norm, axes):
    """SciPy can apply the whole scale after the short axis, so its sums grow only that much."""
    options = {"norm": norm, "axes": axes}
    constant = extremes(name, shape, norm=norm)[1] / (20 if norm != "ortho" else 1)
    x = np.stack([constant, random(shape, constant.dtype) * 5e36])
    assert_rows_close(run_route(ours(name, **options), x), from_scipy(name, **options)(x))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    sweep(
        [("irfftn", (2, 47), {"norm": "forward"})],
        [("dctn", (16, 16), {"type": 3}), ("dctn", (1283, 4), {"type": 1})],
    ),
)
def test_a_wave_nearly_as_high_as_the_largest_number(every_platform, name, shape, options):
    options, x = options | {"axes": (1, 2)}, np.zeros((1, *shape), "float32")
    x[0, 0, 1] = 1
    x[0, 0, 1] = 3e38 / abs(from_scipy(name, **options)(x)).max()
    assert_rows_close(run_route(ours(name, **options), x), from_scipy(name, **options)(x))


@pytest.mark.parametrize(
    ("name", "n", "norm"),
    sweep(
        [("ifft", 1024, "backward"), ("fft", 257, "ortho")],
        [("irfft", 1025, "backward"), ("idct", 1024, "backward"), ("fft", 1283, "ortho")],
    ),
)
def test_tiny_noise_is_not_flushed(every_kernel, name, n, norm):
    x = (random((2, n)) * (1e-37 if norm == "ortho" else 2e-36)).astype("complex64")
    assert_rows_close(run_route(ours(name, norm=norm), x), from_scipy(name, norm=norm)(x))


def test_xla_still_flushes_after_a_transform(on_cpu):
    def shrunk(x):
        return jax.lax.optimization_barrier(jaxgpu.rfft(x).real) * 1e-30

    # One row is one task on the calling thread, and 4096 rows are many tasks.
    for rows in (1, 4096):
        assert not np.asarray(run_route(shrunk, np.full((rows, 64), 1e-12, "float32"))).any()


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("dct", {"type": 3}, 1e35),
        ("dct", {"type": 3}, 1e-33),
        ("hfft", {}, 1e-37),
        ("ifft", {"norm": "forward"}, 1e-37),
        ("fft2", {"norm": "forward"}, 5e35),
    ],
)
def test_the_reference_keeps_the_range_of_scipy(on_reference, name, options, size):
    x = np.full((1, 4, 512), size, "float32")
    # A small input is an impulse, so that its results are no larger than it is.
    x[..., 1:] *= size > 1
    assert_rows_close(run_route(ours(name, **options), x), from_scipy(name, **options)(x))


def test_the_gradient_of_rfft_with_a_huge_cotangent(every_route):
    transpose = jax.linear_transpose(jaxgpu.rfft, np.zeros(4, "float32"))
    (got,) = run_route(transpose, np.complex64([2e38, 0, 0]))
    np.testing.assert_array_equal(got, np.full(4, 2e38, "float32"))


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_a_transform_of_one_point_only_scales_it(any_route, norm):
    x = np.float32([[np.inf], [-np.inf], [3]])
    cases = [(name, {"n": 1}) for name in ("fft", "rfft", "irfft")]
    cases += [("dst", {"type": 1}), ("idst", {"type": 4}), ("dct", {}), ("dct", {"type": 4})]
    results = run_route(
        lambda x: [ours(name, norm=norm, **options)(x) for name, options in cases], x
    )
    for (name, options), y in zip(cases, results, strict=True):
        np.testing.assert_allclose(y, from_scipy(name, norm=norm, **options)(x), 2e-7)
