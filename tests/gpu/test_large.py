"""These tests use arrays that are too large for 32-bit offsets.

The inputs and the expected values have closed forms, so that they can be made on the device.
"""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._measure import precise
from jaxgpu._runtime.devices import cuda_target
from tests.checks import assert_close, random, run_kernels
from tests.fft.oracles import from_scipy, ours
from tests.gpu.large_families import LARGE_FAMILIES
from tests.gpu.transform_families import filter_gradient
from tests.selective.oracles import arguments

pytestmark = [pytest.mark.gpu, pytest.mark.large, pytest.mark.usefixtures("x64")]


@pytest.fixture(autouse=True)
def _empty_pool():
    for x in jax.live_arrays():
        if x.nbytes >= 2**28:
            # The traceback of a test that failed may hold this array.
            x.delete()
    jax.clear_caches()
    gc.collect()
    assert jax.devices()[0].memory_stats()["bytes_in_use"] < 2**28


@pytest.mark.parametrize(
    ("name", "plane"),
    [
        # This case needs 49 GiB, so it comes before other tests fragment the pool.
        ("irfft2", (256, 129)),
        ("rfft", (1, 400)),
        ("dctn", (32, 32)),
        ("rfft", (1, 2**16)),
        ("rfft2", (4096, 4096)),  # The rows' pass does a radix-2 pre-pass for the columns.
    ],
)
def test_real_transforms_of_more_than_2_to_the_31_elements(name, plane):
    one = random((1, *plane), "complex64" if name == "irfft2" else "float32")
    count, options = 2**31 // one.size + 3, {"axes": (1, 2)} if name == "dctn" else {}
    expected = from_scipy(name, **options)(one)

    def spread(values):
        return values * (jnp.arange(count) % 7 + 1).astype("float32")[:, None, None]

    y = run_kernels(lambda one: ours(name, **options)(spread(one)), one)
    worst = jax.jit(lambda y, one: jnp.abs(y - spread(one)).max())(y, expected.astype(y.dtype))
    assert worst < 1e-5 * jnp.abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**21 + 3, 1024), 1),
        ((2**27 + 3, 16), 1),
        ((256, 2**23 + 3), 0),
        ((2**15 + 1, 2**16), 1),  # This is a pipeline.
        ((2**31 // 1009 + 3, 1009), 1),  # This takes Rader's algorithm.
        ((2**31 // 4099 + 3, 4099), 1),  # This takes Bluestein's algorithm in one pass.
        # Bluestein's algorithm takes several passes here, and its workspace is that large too.
        ((1030, 1000003), 1),
    ],
)
def test_transforms_of_more_than_2_to_the_31_elements(shape, axis):
    line = random(shape[axis])
    spectrum = jnp.fft.fft(precise(line)).astype("complex64")

    def spread(values):
        weight = lax.broadcasted_iota("int32", shape, 1 - axis) % 7 + 1
        return jnp.expand_dims(values, 1 - axis) * weight.astype("float32")

    y = run_kernels(lambda line: jaxgpu.fft(spread(line), axis=axis), line)
    worst = jax.jit(lambda y, spectrum: jnp.abs(y - spread(spectrum)).max())(y, spectrum)
    assert worst < 1e-5 * jnp.abs(spectrum).max()


@pytest.mark.parametrize(
    ("shape", "axis", "taps"),
    [
        ((2**32 + 77,), 0, 100),
        ((2**21 + 3, 1024), 1, 1024),
        ((256, 2**23 + 3), 0, 256),
        ((2**15 + 1, 2**16), 1, 2**16),  # This is an unordered four-step convolution.
    ],
)
def test_convolutions_of_more_than_2_to_the_31_elements(shape, axis, taps):
    def pattern(delay=0):
        along = lax.broadcasted_iota("int64", shape, axis)
        line = lax.broadcasted_iota("int64", shape, 1 - axis) % 7 if len(shape) > 1 else 0
        return jnp.where(along < delay, 0, (along - delay) % 11 - line).astype("float32")

    def delayed(k):
        return jaxgpu.fftconvolve(pattern(), k, "causal", axis)

    others = [1 - axis] if len(shape) > 1 else []
    y = run_kernels(delayed, jnp.expand_dims(jnp.zeros(taps, "float32").at[50].set(1), others))
    assert jax.jit(lambda y: jnp.abs(y - pattern(50)).max())(y) < 1e-4


def test_a_filter_s_gradient_over_more_than_2_to_the_31_elements():
    rows, u, cotangent = 2**21 + 3, random((1, 1024), "float32"), random((1, 1024), "float32", 1)
    # The last rows count for half, so an offset that wrapped round would show.
    weights = jnp.ones((rows, 1), "float32").at[-3:].set(rows / 3)
    y = run_kernels(lambda u, c, w: filter_gradient(u * w, c + 0 * w), u, cotangent, weights)
    correlation = jnp.correlate(precise(cotangent[0]), precise(u[0]), "full")[None, 1023:]
    assert_close(y, correlation * precise(weights).sum(), 2e-5)


@pytest.mark.parametrize("plane", [(1024,), (256, 256)])
def test_filters_of_more_than_2_to_the_31_elements(plane):
    one, axes = random(plane, "float32"), tuple(range(-len(plane), 0))
    weights = (jnp.arange(2**31 // one.size + 3) % 7 + 1).astype("float32")
    delay = jnp.exp(-2j * jnp.pi * jnp.fft.rfftfreq(plane[-1])).astype("complex64")

    def spread(values):
        return jnp.expand_dims(weights, axes) * values

    y = run_kernels(lambda one: jaxgpu.fourier_filter(spread(one), delay, axes), one)
    assert jax.jit(lambda y: jnp.abs(y - spread(jnp.roll(one, 1, -1))).max())(y) < 1e-4


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "method"),
    [
        ((2**31 + 5,), 0, "uint32", "auto"),
        ((2**31 + 5,), 0, "uint32", "three_pass"),
        ((2**26 + 1, 33), 1, "uint32", "auto"),
        ((2**26 + 1, 33), 0, "uint32", "auto"),
        ((1025, 2**21 + 1), 0, "uint32", "auto"),
        ((2, 2**31 + 1), 0, "uint8", "auto"),
        ((2**32 + 5,), 0, "uint8", "auto"),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_sums_of_more_than_2_to_the_31_elements(shape, axis, dtype, method, reverse):
    def steps():
        position = lax.broadcasted_iota("int64", shape, axis)
        return shape[axis] - position if reverse else position + 1

    # The first k odd numbers add up to k^2, and go on doing so when they wrap around.
    y = run_kernels(
        lambda: jaxgpu.cumsum((2 * steps() - 1).astype(dtype), axis, reverse=reverse, method=method)
    )
    assert jax.jit(lambda y: (y == (steps() ** 2).astype(dtype)).all())(y)


@pytest.mark.parametrize(("shape", "axis"), [((2**31 + 5,), 0), ((2**11 + 1, 2**10, 2**10 + 1), 1)])
def test_recurrences_of_more_than_2_to_the_31_elements(shape, axis):
    def counts():
        return (lax.broadcasted_iota("int64", shape, axis) + 3).astype("uint32")

    def function():
        # The gate is shared by the last axis, and h[t] = t + 3 whatever it is.
        own = (*shape[: axis + 1], *[1] * (len(shape) - axis - 1))
        a = (lax.broadcasted_iota("int64", own, 0) * 6 + 1).astype("uint32")
        return jaxgpu.linear_recurrence(a, counts() - a * (counts() - 1), 2, axis=axis)

    assert jax.jit(lambda h: (h == counts()).all())(run_kernels(function))


@pytest.mark.parametrize(("n", "lines"), [(2, 1), (3, 37), (8, 3)])
def test_products_of_matrices_with_more_than_2_to_the_31_numbers(n, lines):
    shape = (2**31 // (lines * n * n) + 3, lines, n, n)

    def shears(amount):
        """Products of identities with one more number in a corner add those numbers up."""
        row, column = (lax.broadcasted_iota("int32", shape, axis) for axis in (2, 3))
        step = lax.broadcasted_iota("int32", shape, 0) + 1
        return jnp.where((row == 0) & (column == n - 1), amount(step), row == column)

    y = run_kernels(lambda: jaxgpu.associative_scan(jnp.matmul, shears(lambda k: 2 * k - 1)))
    assert jax.jit(lambda y: (y == shears(jnp.square)).all())(y)


@pytest.mark.parametrize("n", [2**28 + 1, 2**29 - 3, 2**30])
def test_very_long_transforms(n):
    positions, bins = [1, n // 3, n - 1], jnp.arange(0, n, 4099)
    values = random(3)
    x = jnp.zeros(n, "complex64").at[jnp.array(positions)].set(values)
    cycles = bins[:, None] * jnp.array(positions) % n / n
    expected = jnp.exp(-2j * jnp.pi * cycles) @ precise(values)
    assert_close(run_kernels(jaxgpu.fft, x)[bins], expected, 8e-7)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**11 + 3, 2**20), 0), ((2**20 + 3, 2**11), 1), ((3, 2**31 + 5), 0)]
)
def test_a_loop_over_more_than_2_to_the_31_elements(shape, axis):
    def count(x):
        x = jnp.moveaxis(x, axis, 0)
        ys = jaxgpu.scan(lambda total, x: (total + x,) * 2, jnp.zeros_like(x[0]), x)[1]
        return jnp.moveaxis(ys, 0, axis)

    def lanes():
        return (lax.broadcasted_iota("int64", shape, 1 - axis) % 251).astype("uint8")

    def is_right(y):
        return jnp.all(
            y == (lax.broadcasted_iota("int32", shape, axis) + 1).astype("uint8") * lanes()
        )

    assert jax.jit(is_right)(run_kernels(count, jax.jit(lanes)()))


@pytest.mark.parametrize("batch", [1, 2**9 + 1])
def test_a_selective_scan_and_its_gradient_of_more_than_2_to_the_31_elements(batch):
    """Every channel is alike, and a reset starts the same 100 steps again and again."""
    period, channels = 100, 1024
    repeats = 2**31 // (batch * period * channels) + 1
    x = arguments((period, 1), 16, "bfloat16", optional=())
    resets = (np.arange(repeats * period) % period == 0)[:, None]

    def results(x, resets=None):
        y, pull_back = jax.vjp(lambda own: scan(x | own, resets), {n: x[n] for n in ("u", "B")})
        cotangents = pull_back(x["u"])[0]
        return y, cotangents["u"], cotangents["B"].astype("float32") / y.shape[-1]

    def scan(x, resets):
        return jaxgpu.selective_scan(**x, delta_softplus=True, resets=resets)

    def worst(x, resets):
        widths = {"u": channels, "delta": channels, "B": 1, "C": 1}
        large = {name: jnp.tile(x[name], (batch, repeats, each)) for name, each in widths.items()}
        found = results(large | {"A": jnp.tile(x["A"], (channels, 1))}, resets)
        pairs = zip(found, results(x), strict=True)
        return [
            abs(y.reshape(-1, period, y.shape[-1]) - one).max() / abs(one).max() for y, one in pairs
        ]

    assert max(run_kernels(worst, x, resets)) < 2**-7


@pytest.mark.parametrize(("lines", "axis"), [(1, 0), (2**9 + 1, 1), (2**20 + 1, 0)])
def test_a_filter_and_its_gradient_of_more_than_2_to_the_31_elements(lines, axis):
    """The signal repeats, and so do both results once the filter has forgotten the ends."""
    period, sos = 100, np.array([[1, 2, 1, 1, -0.5, 0.1], [1, 0, -1, 2, 0.3, 0.2]], "float32")
    repeats, x = 2**31 // (lines * period) + 1, random(period, "float32")

    def results(sos, x, axis=0):
        y, pull_back = jax.vjp(lambda *args: jaxgpu.sosfilt(*args, axis), sos, x)
        return y, *pull_back(x)

    def errors(sos, x):
        shape = (repeats, period, lines) if axis == 0 else (lines, repeats, period)
        large = jnp.broadcast_to(x[:, None] if axis == 0 else x, shape)
        y, d_sos, d_x = results(sos, lax.collapse(large, axis, axis + 2), axis)
        (_, few, _), (one_y, more, one_d_x) = (results(sos, jnp.tile(x, n)) for n in (2, 3))
        expected = (few + (repeats - 2) * (more - few)) * lines
        worst = [abs(d_sos - expected).max() / abs(expected).max()]
        for found, one in (y, one_y), (d_x, one_d_x):
            middle = lax.slice_in_dim(found.reshape(shape), 1, -1, axis=axis)
            wanted = one[period : 2 * period]
            worst.append(abs(middle - (wanted[:, None] if axis == 0 else wanted)).max())
        return worst

    assert max(run_kernels(errors, sos, x)) < 1e-5


@pytest.mark.parametrize("name", LARGE_FAMILIES)
def test_a_family_on_more_than_2_to_the_31_elements(name):
    large, function = LARGE_FAMILIES[name], LARGE_FAMILIES[name].period.function
    args = [random(shape, large.period.dtype, i) for i, shape in enumerate(large.period.shapes)]
    tiled = jax.jit(large.tiled, static_argnums=0)
    with jax.enable_x64(False):  # JAX's own indices then have 32 bits, as they do for most users.
        large.check(cuda_target())
        # The arguments are made apart from the call, so that the kernels load them from memory.
        whole = run_kernels(function, *tiled(large.repeats, *args))
        few = jax.jit(function)(*tiled(3, *args))
    assert jax.jit(large.error)(whole, few) < 1e-4
