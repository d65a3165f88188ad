"""Fused code means what the same code means to XLA, even at the edges of its types and arrays."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from tests.accelerate.checks import assert_same, plain, signal
from tests.checks import programs_of, random
from tests.fusion.checks import check_fused, fused_lines, unfused
from tests.sweeps import each_combination, sweep

X = signal((3, 32))
Mode = lax.GatherScatterMode


pytestmark = pytest.mark.usefixtures("always")


def unchanged(x):
    """Scans lines of one step, so that a kernel hands over its operand's very bits."""
    return jaxgpu.cummax(x[..., None], -1)[..., 0]


def rows(x):
    return jaxgpu.cumsum(x, -1)


def spectrum(x):
    return jaxgpu.fft(x)


def names(lines, side):
    """Returns the primitives that are fused on one side of any operation."""
    own = (line.partition(": ")[2] for line in lines if line.startswith(side))
    return {name for line in own for name in line.split(", ")}


def check_exactly(function, *args):
    """Checks the bits of a function of small integers, and returns its `fused_lines`."""
    return check_fused(function, *args, tolerance=0)


def on(side, code, operation=unchanged):
    """Puts `code` on one side of an operation. The operation takes the first argument's place."""
    if side == "before":
        return lambda *args: operation(code(*args))
    return lambda x, *rest: code(operation(x), *rest)


@each_combination(
    quick=[("before", "bfloat16"), ("after", "float16")],
    side=["before", "after"],
    dtype=["bfloat16", "float16"],
)
def test_a_cast_rounds_where_it_is_written(kernels, side, dtype):
    def code(x):
        return (x.astype(dtype) + 256 * (8 if dtype == "float16" else 1)).astype(x.dtype) - x

    function = jaxgpu.accelerate(on(side, code))
    assert "convert_element_type" in names(fused_lines(function, X), side)
    # XLA on a GPU may keep more precision than a program asks for, so NumPy is the reference.
    np.testing.assert_array_equal(jax.jit(function)(X), code(X).astype(X.dtype))


def edges(dtype):
    """Returns all the pairs of an integer type's awkward values, as two arrays."""
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, limits.max, 0, 1, 7], dtype)
    return np.meshgrid(*[np.append(values, ~values[3:])] * 2)


@each_combination(
    quick=[("after", "int32"), ("before", "int8")],
    side=["before", "after"],
    dtype=["int8", "int32", "uint32", "int64"],
)
def test_integers_wrap_and_divide_by_zero_as_in_xla(kernels, x64, side, dtype):
    def code(x, y):
        return (x * y - abs(x)) ^ lax.div(x, y) ^ (lax.rem(x, y) * 3) ^ (x << y) ^ (-x >> y)

    assert {"mul", "div", "rem"} <= names(check_exactly(on(side, code), *edges(dtype)), side)


@pytest.mark.parametrize(
    ("side", "operation"),
    sweep([("before", spectrum), ("after", rows)], [("before", rows), ("after", spectrum)]),
)
def test_a_masked_nan_stays_masked(kernels, side, operation):
    mask = random(X.shape, "bool")
    wild = np.where(mask, X, np.resize([np.nan, np.inf, -np.inf], X.shape)).astype(X.dtype)
    function = on(side, lambda x, wild, mask: jnp.where(mask, x * wild, x), operation)
    assert "select_n" in names(check_fused(function, X, wild, mask), side)
    assert np.isfinite(unfused(function, X, wild, mask)).all()


def wild_indices(dtype, size):
    """Returns 32 indices, among which are those that a narrower type would bring into range."""
    limits = np.iinfo(dtype)
    near = [0, size // 2, size, 2**8, 2**16, 2**31, 2**32, limits.max, limits.min, -size, -(2**32)]
    values = [each + step for each in near for step in (0, 1, -1)]
    return np.resize([np.dtype(dtype).type(i) for i in values if limits.min <= i <= limits.max], 32)


def gathered(x, indices, mode, width=1):
    """Takes windows of `width` elements of each row, with no wrapping of negative indices."""
    numbers = lax.GatherDimensionNumbers((0, 2), (), (1,))
    windows = lax.gather(x, indices[:, None], numbers, (len(x), width), mode=mode, fill_value=9)
    return windows.reshape(len(x), -1)


@each_combination(
    quick=[("int32", "fill"), ("int64", "clip"), ("uint32", "promise_in_bounds")],
    dtype=["int8", "uint8", "int32", "uint32", "int64", "uint64"],
    mode=["clip", "fill", "promise_in_bounds"],
)
def test_a_gather_follows_its_mode_at_any_index(kernels, x64, dtype, mode):
    indices = wild_indices(dtype, 32)
    function = jaxgpu.accelerate(lambda x, i: spectrum(gathered(x, i, mode, 2)))
    assert "gather" in names(fused_lines(function, X, indices), "before")
    starts = [min(max(0, int(i)), 30) for i in indices]
    windows = np.stack([X[:, start : start + 2] for start in starts], 1)
    if mode == "fill":
        windows[:, [start != int(i) for start, i in zip(starts, indices, strict=True)]] = 9
    expected = np.fft.fft(windows.reshape(3, 64)).astype("complex64")
    assert_same(jax.jit(function)(X, indices), jnp.asarray(expected))


INDEXING = {
    "brackets": lambda x, i: x[:, i],
    "take": lambda x, i: jnp.take(x, i, 1, fill_value=2),
    "wrap": lambda x, i: jnp.take(x, i, 1, mode="wrap"),
    "along": lambda x, i: jnp.take_along_axis(x, jnp.stack([i, -i, ~i]), 1, "clip"),
    "two axes": lambda x, i: x.at[i[:3, None], i].get(mode="fill", fill_value=2),
}


@each_combination(
    quick=[("brackets", "before"), ("take", "after")], name=INDEXING, side=["before", "after"]
)
def test_numpy_s_indexing_wraps_negative_indices_as_in_jax(kernels, name, side):
    function = on(side, lambda x, table, i: x * INDEXING[name](table, i), rows)
    lines = check_fused(function, X, signal(X.shape, 1), wild_indices("int32", 32))
    assert "gather" in names(lines, side)


WINDOWS = {
    "dynamic_slice": lambda x, i: lax.dynamic_slice_in_dim(x, i, 16, 1),
    "dynamic_update_slice": lambda x, i: lax.dynamic_update_slice_in_dim(x, -x[:, :5], i, 1),
    "scatter": lambda x, i: x.at[:, i].set(-x[:, 0]),
    "scatter-add": lambda x, i: x.at[:, i].add(x[:, 0], mode="clip"),
}


@each_combination(quick=[("dynamic_slice", "int32")], name=WINDOWS, dtype=["int32", "uint32"])
def test_a_window_is_clamped_or_dropped_at_any_start(kernels, name, dtype):
    def function(x, start):
        return rows(WINDOWS[name](x, start) * 2)

    starts, accelerated = wild_indices(dtype, 32), jaxgpu.accelerate(function)
    assert name in names(fused_lines(accelerated, X, jnp.asarray(starts[0])), "before")
    got = list(map(partial(jax.jit(accelerated), X), starts))
    assert_same(got, unfused(lambda x: list(lax.map(partial(function, x), starts)), X))


@pytest.mark.parametrize("operation", sweep([spectrum], [rows]))
def test_padding_takes_its_own_value(kernels, operation):
    def function(x):
        # The reciprocal of the zero that a load gives outside its array would be infinite.
        return operation(lax.pad(1 / x + 5, np.float32(2), [(1, 0, 0), (3, -2, 1)]))

    assert {"div", "pad"} <= names(check_fused(function, X), "before")


@each_combination(
    quick=[(15, jnp.fft.fftshift), (16, jnp.fft.ifftshift)],
    n=[15, 16],
    shift=[jnp.fft.fftshift, jnp.fft.ifftshift],
)
def test_odd_and_even_shifts(kernels, n, shift):
    lines = check_fused(lambda x: shift(jnp.fft.fft(shift(x))), random((3, n)))
    assert "roll" in names(lines, "before") & names(lines, "after")


@pytest.mark.parametrize("operation", sweep([spectrum], [rows]))
def test_an_array_with_two_users_is_right_for_both(kernels, operation):
    def function(x):
        shared = x * x + 1
        y = operation(shared)
        scaled = y * 3
        return shared, y, scaled, scaled[:, ::-1] * 2, scaled.sum(), operation(scaled + shared)

    assert check_fused(function, X)


def moved(x):
    """Reads each element from far away, on both sides of the operation."""
    return x[::-1, ::-1]


DONORS = {
    "transform": lambda x: spectrum(moved(x) * 2) * moved(x),
    "filter": lambda x: jnp.fft.ifft(jnp.fft.fft(moved(x)) * np.arange(x.shape[1])) + moved(x),
    "scan": lambda x: rows(moved(x) * 2) + moved(x),
    "loop": lambda x: lax.fori_loop(0, 2, lambda _, y: spectrum(moved(y) / 8) + moved(y), x),
    "aligned loop": lambda x: lax.fori_loop(0, 2, lambda _, y: spectrum(y / 8) + y, x),
}


@pytest.mark.parametrize("name", sweep(["transform", "loop"], ["filter", "scan", "aligned loop"]))
def test_a_donated_input_is_read_before_it_is_overwritten(kernels, name):
    x, function = random((200, 64)), jaxgpu.accelerate(DONORS[name])
    donated = jnp.array(x)
    assert_same(jax.jit(function, donate_argnums=0)(donated), unfused(DONORS[name], x))
    assert donated.is_deleted()
    assert names(fused_lines(function, x), "after")


def power(x):
    y = jnp.fft.fft(x * 1.1 + 0.3)
    return y.real * y.real + y.imag * y.imag


def peaks(x):
    return (x == x.max(-1, keepdims=True)).astype(x.dtype)


COUNTS = {
    "before": lambda x: rows(peaks(x.real * 1.1 + x.imag * x.imag) * 2)[:, -1] / 2,
    "after": lambda x: peaks(power(x)).sum(-1),
    "between": lambda x: jnp.fft.fft(peaks(power(x)) * 2)[:, 0].real / 2,
}


@pytest.mark.parametrize("name", sweep(["before", "after"], ["between"]))
def test_one_element_of_each_line_equals_its_maximum(kernels, name):
    x, function = random((200, 32)), jaxgpu.accelerate(COUNTS[name])
    np.testing.assert_array_equal(jax.jit(function)(x), 1)
    assert fused_lines(function, x)


EXTREMA = {
    "max": lambda x: power(x).max(-1),
    "max before": lambda x: power(x / (x * x * 1.1 + 0.3).max(-1, keepdims=True)) ** 2,
    "maximum": lambda x: jnp.maximum(power(x), 30 * jnp.exp(x)),
    "maximum before": lambda x: power(jnp.maximum(x * 1.1 + 0.3, jnp.exp(x) / 2)),
    "ties": lambda x: power(jnp.maximum(x.round(), 0)) * x,
}


@pytest.mark.parametrize(
    "name", sweep(["max", "maximum before"], ["max before", "maximum", "ties"])
)
def test_the_gradient_of_an_extremum_finds_the_element_that_won(kernels, name):
    x = random((50, 32), "float32")
    x = x + 1j * x[::-1] if name == "max" else x  # A real line has each power twice.
    assert check_fused(jax.grad(lambda x: EXTREMA[name](x).sum()), x, tolerance=1e-4)


def sources(function, *args):
    programs = programs_of(jaxgpu.accelerate(plain(function)), *args)
    return [kernel.source for program in programs for kernel in program.kernels]


CONSTANTS = {
    "factor": lambda x, c: x * c,
    "two numbers": lambda x, c: x * c + 2.0,
    "threshold": lambda x, c: jnp.where(x > c, x, c),
    "padding": lambda x, c: jnp.pad(x, ((0, 0), (1, 1)), constant_values=c),
    "integer": lambda x, c: x * (lax.iota(int, x.shape[1]) + int(c)),
    "NumPy's array": lambda x, c: x * np.full(x.shape[1], c, "float32"),
    "JAX's array": lambda x, c: x * jnp.asarray(np.arange(x.shape[1]) * c, "float32"),
    "within a jit": lambda x, c: jax.jit(lambda x: x * np.full(x.shape[1], c, "float32") + c)(x),
    "fill": lambda x, c: jnp.take(x, lax.iota(int, 32) * 2, 1, fill_value=c),
}


@pytest.mark.parametrize("operation", [lambda x: spectrum(x).real, rows], ids=["fft", "cumsum"])
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_new_constant_needs_no_new_kernel(name, operation):
    # A transform skips the lines of a padding that it knows to be zeros.
    code, last = CONSTANTS[name], -1.0 if name == "padding" else 0.0
    first, *rest = (
        sources(lambda x, c=c: code(operation(code(x, c)), c), X) for c in (3.5, 2.0, 1.0, last)
    )
    assert first != sources(operation, X)
    assert all(each == first for each in rest)


def test_one_kernel_runs_with_each_constant(kernels):
    for c in (3.5, 2.0, 0.0):
        assert check_fused(lambda x, c=c: rows(x * c + 2.0) * c, X)


@pytest.mark.parametrize("function", sweep([jnp.sqrt], [jnp.log, jnp.arcsin, jnp.arctanh]))
def test_a_complex_function_takes_xla_s_side_of_its_branch_cut(kernels, function):
    def propagated(x, k2):
        return spectrum(x * jnp.exp(1j * function(-(k2 + 0j))))

    assert check_fused(propagated, X, np.linspace(-2, 2, 32, dtype="float32"))
