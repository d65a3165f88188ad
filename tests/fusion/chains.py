"""This module makes random programs: producers, one or two of our operations, and then consumers.

A program draws its choices while it is traced, from a generator that starts afresh at each trace.
A producer is asked for an array of some shape and type, and asks others for its own operands. Only
exact numbers meet a comparison or a rounding, so that two right answers never differ by much.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from benchmarks import combines
from jaxgpu._conv.cuda import tuning as conv_tuning
from jaxgpu._dtypes import is_inexact
from jaxgpu._fft.algorithms import Dft
from jaxgpu._fft.cuda import tuning as fft_tuning
from jaxgpu._rewrite.fusion import tuning as fusion_tuning
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda import tuning as scan_tuning
from tests.accelerate.checks import loss_of
from tests.checks import random
from tests.fft.cuda_plans import PIPELINE, PLANE, SMALL_CACHE, dfts_of, has_launch
from tests.gpu.family import has_schedule

_MOST_ELEMENTS = 2**19
NORMS = (None, None, "ortho", "forward")
HALVES = ("float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


class Draw:
    """A Draw makes the choices of one trace. Without `args`, it makes the arguments up."""

    def __init__(self, seed, real, is_smooth, scale, args=None):
        self._rng, self._args = np.random.default_rng(seed), args and iter(args)
        self.real, self.complex = np.dtype(real), np.result_type(real, "complex64")
        self.is_smooth = is_smooth
        """This is set if the program is differentiated, and so must have no kinks."""
        self.scale = scale
        """A batch has up to this many times as many lines."""
        self.makers, self.tunings, self.steps = [], [], []
        self.produced = {}
        """This has the latest array of each shape and type, which may get a second user."""

    def one_of(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def between(self, low, high):
        return int(self._rng.integers(low, high, endpoint=True))

    def chance(self, probability=0.5):
        return bool(self._rng.random() < probability)

    def order(self, count):
        return tuple(map(int, self._rng.permutation(count)))

    def axis(self, shape):
        return self.between(0, len(shape) - 1)

    def some_axes(self, shape):
        return self.order(len(shape))[: self.between(1, len(shape))]

    def thinner(self, shape):
        """Returns a shape that broadcasts to `shape`."""
        return tuple(1 if self.chance(0.4) else size for size in shape)

    def refactored(self, shape):
        """Returns another shape of the same size."""
        size, sizes = math.prod(shape), []
        for _ in range(self.between(0, 3)):
            sizes.append(self.one_of(*(n for n in range(1, 65) if size % n == 0)))
            size //= sizes[-1]
        sizes.insert(self.between(0, len(sizes)), size)
        return tuple(sizes)

    def step(self, choices, *args):
        """Applies one of some functions, and notes which."""
        function = self.one_of(*choices)
        self.steps.append(getattr(function, "func", function).__name__.strip("_"))
        return function(self, *args)

    def argument(self, make):
        """Returns the next argument, whose values `make` gives for a seed."""
        self.makers.append(make)
        return next(self._args) if self._args else jnp.asarray(make(0))

    def array(self, shape, dtype):
        return self.argument(partial(random, shape, dtype))

    def integers(self, shape, low, high, dtype="int32"):
        def make(seed):
            return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape), dtype)

        return self.argument(make)

    def produce(self, shape, dtype, depth=None):
        depth = self.one_of(0, 1, 1, 2, 2, 3, 4) if depth is None else depth
        shape, dtype = tuple(shape), np.dtype(dtype)
        if (shape, dtype) in self.produced and self.chance(0.2):
            return self.produced[shape, dtype]
        if depth <= 0 or not shape:
            x = self.array(shape, dtype)
        else:
            x = self.step(_PRODUCERS, shape, dtype, partial(self._operand, dtype, depth - 1))
        assert (x.shape, x.dtype) == (shape, dtype), self.steps
        self.produced[shape, dtype] = x
        return x

    def _operand(self, dtype, depth, shape, other=None):
        return self.produce(shape, other or dtype, depth - self.chance(0.2))

    def consume(self, y):
        """Returns the results that follow from an array, which may have several users."""
        results = []
        for _ in range(self.one_of(0, 1, 1, 2, 2, 3, 4)):
            if y.ndim and self.chance(0.15):
                results.append(y if self.chance() else self.step(_CONSUMERS, y))
            y = self.step(_CONSUMERS, y) if y.ndim else y
        if y.dtype.kind == "f" and not self.is_smooth and self.chance(0.1):
            y = (y / 1024).clip(-1e4, 1e4).astype(self.one_of(*HALVES))
        return [*results, y]


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _along(axis, index):
    return (*[slice(None)] * axis, index)


# Each producer takes a shape, a type and a function that gives it operands.


def _arithmetic(draw, shape, dtype, operand):
    x, y = operand(shape), operand(draw.one_of(shape, draw.thinner(shape), shape[-1:], ()))
    return draw.one_of(
        lambda: x * y, lambda: x + y, lambda: y - 3 * x, lambda: x * 2 + 1, lambda: -x * x + y
    )()


def _function(draw, shape, dtype, operand):
    if dtype.kind == "c":
        x = operand(shape, draw.real)
        return draw.one_of(
            lambda: lax.complex(x, operand(shape, draw.real)),
            lambda: jnp.exp(1j * x),
            lambda: operand(shape).conj() * x,
            lambda: x.astype(dtype),
        )()
    if dtype.kind == "f":
        if draw.chance(0.2):
            return draw.one_of(jnp.real, jnp.imag)(operand(shape, draw.complex))
        functions = jnp.sin, jnp.tanh, jax.nn.silu, jax.nn.softplus, lambda x: x / (1 + x * x)
        return draw.one_of(*functions)(operand(shape))
    functions = jnp.bitwise_xor, jnp.maximum, jnp.minimum, lax.div, lax.rem, jnp.right_shift
    return draw.one_of(*functions)(operand(shape), operand(shape) % 5)


def _cast(draw, shape, dtype, operand):
    """Casts from half precision, or from integers that wrap round and divide by zero."""
    if dtype.kind in "fc" and draw.chance():
        half = draw.one_of(*HALVES)
        x = draw.array(shape, draw.one_of(half, "float32")).astype(half)
        x = x * draw.array(shape, half) if draw.chance() else x
        return lax.stop_gradient(x).astype(dtype)
    narrow = draw.one_of(*INTEGERS)
    x = operand(shape, narrow)
    if draw.chance():
        x = draw.one_of(lax.div, lax.rem)(x, draw.integers(shape, -1, 2, "int8").astype(narrow))
    x = x.astype(draw.one_of("int8", "uint8")).astype(dtype)
    return x / 64 if dtype.kind in "fc" else x


def _counted(draw, shape, dtype=None):
    """Returns integers that follow from the coordinates alone."""
    dtype = dtype or draw.one_of(*INTEGERS)
    i, j = (lax.broadcasted_iota("int32", shape, draw.axis(shape)).astype(dtype) for _ in "ij")
    a, b = draw.between(1, 9), draw.between(0, 40)
    return draw.one_of(
        lambda: i * a + j - b,
        lambda: (i + b) % a + j,
        lambda: (i - b) // a,
        lambda: jnp.where(i > b, j, i - a),
        lambda: jnp.clip(i - j, 1, b + 1),
        lambda: b - i,
    )()


def _iota(draw, shape, dtype, operand):
    if draw.chance():
        return jnp.where(_counted(draw, shape) < draw.between(0, 9), 2, operand(shape))
    return operand(shape) + (_counted(draw, shape) % 3).astype(dtype)


def _masked(draw, shape, dtype, operand):
    """Masks the NaNs of a square root."""
    x = lax.stop_gradient(draw.array(shape, draw.real))
    root = jnp.sqrt(x).astype(dtype) if dtype.kind in "fc" else operand(shape)
    return jnp.where(x > 0, root, operand(shape))


def _broadcast(draw, shape, dtype, operand):
    axes = sorted(draw.some_axes(shape))
    x = operand(draw.thinner([shape[axis] for axis in axes]))
    return lax.broadcast_in_dim(x, shape, axes) * draw.array(shape, dtype)


def _transpose(draw, shape, dtype, operand):
    order = draw.order(len(shape))
    return operand([shape[axis] for axis in np.argsort(order)]).transpose(order)


def _reshape(draw, shape, dtype, operand):
    return operand(draw.refactored(shape)).reshape(shape)


def _slice(draw, shape, dtype, operand):
    axis, step = draw.axis(shape), draw.one_of(1, 1, 2, 3, -1, -2)
    before, span = draw.between(0, 5), (shape[axis] - 1) * abs(step) + 1
    x = operand(_with(shape, axis, before + span + draw.between(0, 3)))
    if step > 0 and draw.chance():
        return lax.slice_in_dim(x, before, before + span, step, axis)
    return x[_along(axis, slice(before, before + span))][_along(axis, slice(None, None, step))]


def _pad(draw, shape, dtype, operand):
    widths = [(0, 0)] * len(shape)
    for axis in draw.some_axes(shape)[:2]:
        total = draw.between(0, min(shape[axis] - 1, 2 * shape[axis] // 3))
        before = draw.one_of(0, draw.between(0, total))
        widths[axis] = before, total - before
    x = operand([size - sum(each) for size, each in zip(shape, widths, strict=True)])
    mode = draw.one_of("constant", "constant", "value", "reflect", "symmetric", "wrap", "edge")
    if mode == "value":
        return jnp.pad(x, widths, constant_values=draw.one_of(3, draw.array((), dtype)))
    return jnp.pad(x, widths, mode)


def _interior_pad(draw, shape, dtype, operand):
    """Pads between the elements, and by negative widths too."""
    axis, between, low = draw.axis(shape), draw.between(0, 2), draw.between(-3, 3)
    count = max(4, shape[axis] // (between + 1) + draw.between(-1, 3))
    high = shape[axis] - low - count - (count - 1) * between
    config = _with([(0, 0, 0)] * len(shape), axis, (low, high, between))
    return lax.pad(operand(_with(shape, axis, count)), dtype.type(draw.one_of(0, 2)), config)


def _moved(draw, x):
    axes = draw.some_axes(x.shape)
    return draw.one_of(
        lambda: jnp.flip(x, axes),
        lambda: jnp.roll(x, [draw.between(-40, 40) for _ in axes], axes),
        lambda: jnp.roll(x, draw.between(-40, 40)),
        lambda: jnp.roll(x, draw.integers((), -40, 40), axes[0]),
        lambda: jnp.fft.fftshift(x, axes),
        lambda: jnp.fft.ifftshift(x, axes),
    )()


def _move(draw, shape, dtype, operand):
    return _moved(draw, operand(shape))


def _concatenate(draw, shape, dtype, operand):
    axis = draw.axis(shape)
    cuts = sorted(draw.between(0, shape[axis]) for _ in range(draw.between(1, 2)))
    if draw.chance():
        parts = jnp.split(operand(shape), cuts, axis)
        return jnp.concatenate([parts[i] for i in draw.order(len(parts))], axis)
    sizes = filter(None, np.diff([0, *cuts, shape[axis]]).tolist())
    return jnp.concatenate([operand(_with(shape, axis, size)) for size in sizes], axis)


def _repeat(draw, shape, dtype, operand):
    """Stacks, tiles or repeats a shorter array."""
    axis = draw.axis(shape)
    count = draw.one_of(*(n for n in (2, 3, 4) if shape[axis] % n == 0), 1)
    x = operand(_with(shape, axis, shape[axis] // count))
    parts = [x * (i + 1) if draw.chance() else draw.array(x.shape, dtype) for i in range(count)]
    return draw.one_of(
        lambda: jnp.stack(parts, axis + draw.chance()).reshape(shape),
        lambda: jnp.tile(x, _with([1] * len(shape), axis, count)) + draw.array(shape, dtype),
        lambda: jnp.repeat(x, count, axis) + draw.array(shape, dtype),
    )()


def _unstack(draw, shape, dtype, operand):
    axis = draw.between(0, len(shape))
    x, _, y = jnp.unstack(operand((*shape[:axis], 3, *shape[axis:])), axis=axis)
    return x - y


def _gather(draw, shape, dtype, operand):
    axis, size = draw.axis(shape), draw.one_of(2, 7, 40, 300)
    x, index_type = operand(_with(shape, axis, size)), draw.one_of(*INTEGERS)
    own = draw.one_of(shape, shape[axis : axis + 1])
    indices = draw.one_of(
        lambda: draw.integers(own, -2 * size, 2 * size, index_type),
        lambda: draw.integers(own, -size, size - 1),
        lambda: _counted(draw, own, "int32"),
    )()
    indices = indices.astype("int32") if size > 127 and indices.itemsize == 1 else indices
    mode = draw.one_of("clip", "fill", "fill", "wrap", "promise_in_bounds")
    if mode in ("wrap", "promise_in_bounds"):
        indices, mode = indices % size, "promise_in_bounds"
    fill = draw.one_of(None, 5) if mode == "fill" else None
    if len(own) > 1:
        y = jnp.take_along_axis(x, indices, axis, mode, fill)
    else:
        y = x.at[_along(axis, indices)].get(mode=mode, fill_value=fill)
    return jnp.where(jnp.isnan(y), 1, y) if mode == "fill" and fill is None else y


def _frames(draw, shape, dtype, operand):
    if len(shape) < 2:
        return operand(shape)
    *batch, count, length = shape
    hop = draw.between(1, length)
    x = operand((*batch, (count - 1) * hop + length))
    if draw.chance():
        return x[..., hop * jnp.arange(count)[:, None] + jnp.arange(length)]
    frame = partial(lax.dynamic_slice_in_dim, x, slice_size=length, axis=-1)
    return jax.vmap(frame, out_axes=-2)(hop * jnp.arange(count))


def _starts(draw, shape):
    """Returns where a window starts. It may be known or not, and may lie outside the array."""
    if draw.chance():
        return [draw.between(-2, size) for size in shape]
    return [draw.integers((), -size - 2, size + 2) for size in shape]


def _dynamic_slice(draw, shape, dtype, operand):
    x = operand([size + draw.one_of(0, 1, 4) for size in shape])
    return lax.dynamic_slice(x, _starts(draw, x.shape), shape)


def _update(draw, shape, dtype, operand):
    x = jnp.zeros(shape, dtype) if draw.chance(0.3) else operand(shape)
    window = [draw.one_of(size, draw.between(1, size)) for size in shape]
    if draw.chance(0.3):
        return lax.dynamic_update_slice(x, operand(window), _starts(draw, shape))
    starts = [draw.one_of(0, draw.between(0, n - m)) for n, m in zip(shape, window, strict=True)]
    index = [slice(start, start + size) for start, size in zip(starts, window, strict=True)]
    if draw.chance(0.3):
        axis = draw.axis(shape)
        index[axis] = _starts(draw, shape[axis : axis + 1])[0]
        window.pop(axis)
        x = x + draw.array(shape, dtype)
    at = x.at[tuple(index)]
    update = draw.one_of(at.set, at.set, at.add, *[at.multiply] * (not draw.is_smooth))
    return update(operand(window), mode=draw.one_of(None, "clip", "drop"))


def _scanned(draw, shape, dtype, operand):
    """Runs one more operation, which shares the code around it with the others."""
    axis = draw.axis(shape)
    y = jaxgpu.cumsum(operand(shape), axis, dtype)
    return y / shape[axis] if is_inexact(y) else y


_PRODUCERS = (
    _scanned,
    *(_arithmetic, _arithmetic, _function, _function, _cast, _iota, _masked, _broadcast),
    *(_transpose, _reshape, _slice, _pad, _pad, _interior_pad, _move, _move, _concatenate),
    *(_repeat, _unstack, _gather, _gather, _frames, _dynamic_slice, _update, _update),
)


# Each consumer takes an array that follows from an operation.


def _combined(draw, y):
    other = draw.produce(draw.one_of(y.shape, draw.thinner(y.shape)), y.dtype, draw.between(0, 2))
    return draw.one_of(
        lambda: y * other,
        lambda: other - y,
        lambda: y * 3 + other,
        lambda: jnp.where(draw.array(y.shape, bool), y, other),
        lambda: jnp.where(_counted(draw, y.shape) > 3, other, y),
    )()


def _mapped(draw, y):
    if y.dtype.kind in "iu":
        return draw.one_of(y // 3, y * y, y.astype(draw.one_of(*INTEGERS)))
    if y.dtype.kind == "c":
        smooth = jnp.conj, lambda y: y.real + y.imag, lambda y: y.real**2 + y.imag**2
    else:
        smooth = jnp.negative, jnp.square, lambda y: y * (1 + 2j), lambda y: y / 7
    kinked = jnp.abs, lambda y: jax.nn.silu(y.real + y.imag)
    return draw.one_of(*smooth, *kinked * (not draw.is_smooth))(y)


def _crop(draw, y):
    index = [slice(None)] * y.ndim
    for axis in draw.some_axes(y.shape)[:2]:
        size = y.shape[axis]
        start = draw.one_of(0, draw.between(0, size // 3))
        index[axis] = slice(start, draw.between(size // 2 + 1, size), draw.one_of(1, 1, 1, 2, 3))
    if draw.chance():
        return y[tuple(index)]
    return lax.slice(y, *zip(*map(slice.indices, index, y.shape), strict=True))


def _permuted(draw, y):
    return y.transpose(draw.order(y.ndim))


def _reshaped(draw, y):
    return y.reshape(draw.refactored(y.shape))


def _stacked(draw, y):
    parts = draw.one_of([y, 2 * y], [y.real, y.imag, -y.real], [y, _moved(draw, y)])
    return draw.one_of(jnp.stack, jnp.concatenate)(parts, draw.axis(y.shape))


def _with_itself(draw, y):
    return _moved(draw, y) + 2 * (_moved(draw, y) if draw.chance() else y)


def _summed(draw, y):
    if y.shape[-1] > 32:
        return y * 2
    weights = draw.produce(draw.one_of(y.shape, y.shape[-1:]), y.dtype, draw.between(0, 1))
    if not is_inexact(y) or draw.chance(0.4):
        return (y * weights).sum(-1, y.dtype, keepdims=draw.chance())
    factors = draw.one_of((y, weights), (weights, y))
    return jnp.einsum("...n,...n->...", *factors, precision="highest")


_CONSUMERS = (
    *(_combined, _combined, _mapped, _mapped, _crop, _crop, _moved, _moved),
    *(_permuted, _reshaped, _stacked, _with_itself, _summed),
)


# Each operation takes a function that gives its main operand, and a shape and axes for that.


def _signal(draw, operand, shape, library=jaxgpu):
    """Returns a real operand. Our own transforms also take narrower types, and widen them."""
    if library is jaxgpu and draw.real == "float32" and not draw.is_smooth and draw.chance(0.2):
        narrow = draw.one_of(*HALVES, "int8", "int16")
        return _moved(draw, operand(shape, "int8").astype(narrow))
    return operand(shape, draw.real)


def _fourier(draw, operand, shape, axes, names=("fft", "ifft", "rfft", "irfft", "hfft")):
    name, library = draw.one_of(*names), draw.one_of(jnp.fft, jaxgpu)
    lengths, own = [shape[axis] for axis in axes], list(shape)
    if name in ("irfft", "hfft"):
        own[axes[-1]] = lengths[-1] // 2 + 1
    for axis in axes:
        own[axis] = draw.one_of(*[own[axis]] * 4, own[axis] + 3, max(1, own[axis] * 2 // 3))
    is_real = name == "rfft" or draw.chance(0.2)
    x = _signal(draw, operand, own, library) if is_real else operand(own, draw.complex)
    options = {"norm": draw.one_of(*NORMS)}
    if len(axes) == 1:
        name = "ihfft" if name == "rfft" and draw.chance(0.2) else name
        return getattr(library, name)(x, lengths[0], axes[0], **options)
    return getattr(library, f"{name.replace('h', 'ir')}n")(x, lengths, axes, **options)


def _cosine(draw, operand, shape, axes):
    x = operand(shape, draw.real)
    lengths = [max(2, shape[axis] + draw.one_of(0, 0, 0, 3, -2)) for axis in axes]
    options = {"s": lengths, "axes": axes, "norm": draw.one_of(None, "ortho")}
    if draw.chance(0.2):
        return jax.scipy.fft.dctn(x, **options)
    function = draw.one_of(jaxgpu.dctn, jaxgpu.idctn, jaxgpu.dstn, jaxgpu.idstn)
    return function(x, draw.between(1, 4), **options)


def _other_shape(draw, shape, axes):
    """Returns the shape of a second operand, whose batch may be broadcast."""
    thin = draw.one_of(shape, draw.thinner(shape))
    return [shape[axis] if axis in axes else size for axis, size in enumerate(thin)]


def _convolve(draw, operand, shape, axes):
    own, mode = _other_shape(draw, shape, axes), draw.one_of("full", "same", "valid", "causal")
    for axis in axes:
        own[axis] = draw.one_of(own[axis], min(own[axis], draw.between(2, 9)))
    dtypes = [draw.one_of(draw.real, draw.real, draw.complex) for _ in "ab"]
    a, b = operand(shape, dtypes[0]), draw.produce(own, dtypes[1])
    if mode != "causal" and all(own[i] == n for i, n in enumerate(shape) if i not in axes):
        return jax.scipy.signal.fftconvolve(a, b, mode, axes)
    return jaxgpu.fftconvolve(a, b, draw.one_of(mode, mode, "circular"), axes)


def _filter(draw, operand, shape, axes):
    x, own = operand(shape, draw.one_of(draw.real, draw.complex)), _other_shape(draw, shape, axes)
    if x.dtype.kind == "f":
        own[axes[-1]] = own[axes[-1]] // 2 + 1
    return jaxgpu.fourier_filter(x, draw.produce(own, draw.one_of(draw.real, draw.complex)), axes)


def _spectral(draw, operand, shape, axes):
    """Writes a convolution, or something that nearly is one, as transforms and a product."""
    library, is_real = draw.one_of(jnp.fft, jnp.fft, jaxgpu), draw.chance()
    lengths = [draw.one_of(*[shape[i]] * 3, 2 * shape[i], max(2, shape[i] - 1)) for i in axes]

    def transformed(x, is_inverse):
        norm = draw.one_of(*NORMS)
        if is_real and len(axes) == 1 and draw.chance(0.2):
            return (library.hfft if is_inverse else library.ihfft)(x, lengths[0], axes[0], norm)
        is_inverse ^= not is_real and draw.chance(0.2)
        return getattr(library, f"{'i' * is_inverse}{'r' * is_real}fftn")(x, lengths, axes, norm)

    def spectrum(source, shape):
        is_complex = not is_real and draw.chance()
        x = source(shape, draw.complex) if is_complex else _signal(draw, source, shape, library)
        y = transformed(x, False)
        return y.conj() if draw.chance(0.2) else y

    y = first = spectrum(operand, shape)
    shifted = draw.some_axes(shape) if draw.chance(0.2) else ()
    y = jnp.fft.fftshift(y, shifted) if shifted else y
    for kind in draw.one_of("s", "s", "sn", "ns", "sr", "r", "r", "rn", "rr", "d", "sd", "q", "qn"):
        own = draw.one_of(_other_shape(draw, y.shape, axes), draw.thinner(y.shape))
        if kind == "s":
            other = spectrum(draw.produce, _other_shape(draw, shape, axes))
        elif kind == "q":
            other = draw.one_of(first, first.conj())
        elif kind == "n":
            other = draw.one_of(0.5, 1 + 2j, draw.array((), draw.real), draw.array((), y.dtype))
        elif kind == "d":
            other = 2 + draw.produce(draw.one_of(own, ()), draw.real, 1) ** 2
        else:
            other = draw.produce(own, draw.one_of(draw.real, draw.complex))
        y = y / other if kind == "d" else y * other if draw.chance() else other * y
    y = draw.one_of(jnp.fft.ifftshift, jnp.fft.ifftshift, jnp.fft.fftshift)(y, shifted)
    batch = [axis for axis in range(y.ndim) if axis not in axes]
    y = y.sum(draw.one_of(*batch), keepdims=True) if batch and draw.chance(0.2) else y
    result = transformed(y, True)
    return [result, draw.one_of(first, y)] if draw.chance(0.1) else result


def _scan_options(draw, shape, axes, method):
    resets = None
    if draw.chance(0.4):
        own = draw.one_of(shape, draw.thinner(shape))
        resets = draw.produce(own, "int32", draw.between(0, 1)) % 64 == 1
    return {"axis": axes[0], "reverse": draw.chance(), "resets": resets, "method": method}


def _scanned_type(draw):
    exact = [draw.one_of(*INTEGERS)] * (not draw.is_smooth)
    return np.dtype(draw.one_of(draw.real, draw.real, draw.complex, *exact))


def _cumulative(draw, operand, shape, axes, method="auto"):
    kinked = ("cummax", "cummin") * (not draw.is_smooth)
    short = ("cumprod",) * (shape[axes[0]] < 200)  # Each factor of a product adds a rounding.
    name = draw.one_of("cumsum", "cumsum", "cumsum", "cumlogsumexp", *short, *kinked)
    x = operand(shape, _scanned_type(draw) if name == "cumsum" else draw.real)
    if name == "cumprod":
        x = 1 + jnp.sin(x) / (2 * shape[axes[0]])
    if method == "auto" and draw.chance(0.4):
        return getattr(lax, name)(x, axes[0], draw.chance())
    exclusive = name in ("cumsum", "cumprod") and draw.chance(0.3)
    return getattr(jaxgpu, name)(x, exclusive=exclusive, **_scan_options(draw, shape, axes, method))


def _shifted_scan(draw, operand, shape, axes):
    """Writes an exclusive scan, or something that nearly is one, as a scan and a shift."""
    (axis,), (scan, identity) = axes, draw.one_of((jnp.cumsum, 0), (jnp.cumprod, 1))
    x, first = identity + jnp.sin(operand(shape, draw.real)) / 8, draw.one_of(identity, identity, 2)
    crop = _along(axis, draw.one_of(slice(-1), slice(-1), slice(1, None)))
    y = scan(x, axis)[crop] if draw.chance() else scan(x[crop], axis)
    if draw.chance():
        return jnp.concatenate([jnp.full(_with(shape, axis, 1), first, y.dtype), y], axis)
    widths = _with([(0, 0)] * len(shape), axis, draw.one_of((1, 0), (1, 0), (0, 1)))
    return jnp.pad(y, widths, constant_values=first)


def _recurrence(draw, operand, shape, axes, method="auto"):
    b = operand(shape, _scanned_type(draw))
    own = draw.one_of(shape, shape, draw.thinner(shape))
    if b.dtype.kind in "iu":
        a = draw.produce(own, b.dtype) | 1
    else:
        x = b.real if draw.chance(0.3) else draw.produce(own, draw.real)
        a = 0.9 * (jnp.exp(1j * x) if b.dtype.kind == "c" else jnp.cos(x))
    if shape[axes[0]] < 70 and draw.chance(0.4):
        pair = jnp.broadcast_to(a, shape), b
        return lax.associative_scan(combines.affine, pair, draw.chance(), axes[0])[1]
    h0 = draw.produce(np.delete(shape, axes[0]).tolist(), b.dtype) if draw.chance(0.4) else None
    options = _scan_options(draw, shape, axes, method)
    return jaxgpu.linear_recurrence(a, b, h0, return_state=draw.chance(0.3), **options)


def _combine(draw, operand, shape, axes, method="auto", sizes=(2, 3)):
    """Scans with a combine that is compiled, whose elements are matrices or of several types."""
    if draw.is_smooth and shape[axes[0]] > 20:  # The derivative is a tree that is slow to compile.
        return _recurrence(draw, operand, shape, axes, method)
    scan = partial(jaxgpu.associative_scan, method=method)
    scan = lax.associative_scan if shape[axes[0]] < 20 and draw.chance() else scan
    if len(sizes) > 1 and not draw.is_smooth and draw.chance(0.3):
        starts = draw.produce(shape, "int16") % 8 == 1
        fn, elements = combines.segmented_sum, (starts, operand(shape, draw.real))
    else:
        size = draw.one_of(*sizes)
        matrices = jnp.sin(draw.produce((*shape, size, size), draw.real)) / (size + 1)
        fn, elements = combines.matrix_affine, (matrices, operand((*shape, size), draw.real))
    with jax.default_matmul_precision("highest"):
        results = scan(fn, elements, draw.chance(), axes[0])
    return [y.astype(draw.real) for y in results[draw.chance() :]]


def _readout(draw, operand, shape, axes):
    """Sums a scan's results over a short last axis."""
    shape = (*shape, draw.one_of(2, 4, 4, 8, 16, 3))
    y, *rest = jax.tree.leaves(draw.step(_SCANS[:2], operand, shape, axes))
    return [_summed(draw, y), *rest, *[y] * draw.chance(0.2)]


def _loop(draw, operand, shape, axes):
    """Runs operations on the carries of a loop, where they may work in place."""
    dtype, produced = draw.one_of(draw.real, draw.complex), draw.produced
    carries = operand(shape, dtype), operand(shape, dtype)

    def nearby(y, carries):
        other = draw.one_of(*carries, draw.produce(shape, dtype, 1))
        y = _moved(draw, y) if draw.chance(0.3) else y
        return draw.one_of(y, y / 2, (y + other) / 2, (y - _moved(draw, other)) / 2)

    def operation(x):
        if draw.chance(0.3):
            return jnp.cumsum(x, axes[0]) / shape[axes[0]]
        if dtype.kind == "c" and draw.chance():
            return jnp.fft.fftn(x, axes=axes, norm="ortho")
        if draw.chance(0.3) and dtype.kind == "f":
            return jaxgpu.dctn(x, axes=axes, norm="ortho")
        return _filter(draw, lambda *_: x, shape, axes)

    def body(carries, _):
        draw.produced, new = dict(produced), list(carries)
        for _ in range(draw.between(1, 2)):
            x = nearby(draw.one_of(*new), carries)
            new[draw.chance()] = nearby(operation(x), carries)
        return tuple(draw.one_of(new, new, new[::-1])), None

    results, draw.produced = lax.scan(body, carries, length=2)[0], produced
    return results


_TRANSFORMS = (_fourier, _fourier, _fourier, _cosine)
_CONVOLUTIONS = (_convolve, _filter, _spectral)
_SCANS = (_cumulative, _recurrence, _combine)


@dataclass(frozen=True)
class Route:
    """A Route is some operations, with sizes and tunings that reach one kind of the GPU's plans."""

    operations: tuple[Callable, ...]
    lengths: tuple[tuple[int, ...], ...]
    """The operation's own axes have one of these sets of lengths."""
    tunings: tuple = ()
    batches: tuple[tuple[int, int], ...] = ((1, 1), (3, 1), (6, 1), (1, 4), (2, 3), (3, 8))
    """So many lines lie before those axes, and so many after."""
    has_plan: Callable = lambda program: True
    """This says whether a Program is of the kind that the route is meant to reach."""

    def apply(self, draw):
        draw.tunings += self.tunings
        lengths, (outer, inner) = draw.one_of(*self.lengths), draw.one_of(*self.batches)
        outer *= max(1, min(draw.scale, _MOST_ELEMENTS // (math.prod(lengths) * outer * inner)))
        before = [2, outer // 2] if outer % 2 == 0 and draw.chance() else [outer] * (outer > 1)
        shape = (*before, *lengths, *[inner] * (inner > 1))
        axes = tuple(range(len(before), len(before) + len(lengths)))
        axes = tuple(axes[i] for i in draw.order(len(axes))) if draw.chance(0.2) else axes
        return draw.step(self.operations, draw.produce, shape, axes)


def _tiled(**changes):
    fixed = {"small_line_threads": 0, "tile_bytes": 16384, "tile_loop_tiles": 1}
    return (scan_tuning.Tuning(**fixed | changes, workspace_share=1),)


def _sequences(count):
    return _tiled(chained_sequences=count, narrow_chained_sequences=count)


def _three_pass(draw, *args):
    return draw.step([partial(each, method="three_pass") for each in _SCANS], *args)


_LINES = ((2,), (7,), (12,), (16,), (30,), (45,), (64,), (100,), (256,))
_PLANES = ((4, 6), (9, 5), (16, 16), (32, 64), (15, 20), (4, 5, 6), (8, 3, 7))
_PRIMES = ((83,), (166,), (263,), (4099,), (6, 263))
_LONG = ((1001,), (2002,), (512,), (1262,), (40, 36))
_ROWS = ((5, 1), (7, 1))
_STRIPS = replace(SMALL_CACHE, group_bytes=2**17, max_group_bytes=2**18, max_pass_points=80)
_SMALL_CACHE_CONVOLUTIONS = conv_tuning.Tuning(transforms=SMALL_CACHE)
_HAS_PIPELINE = has_launch(PIPELINE)
_SEVERAL_PASSES = (fft_tuning.Tuning(max_pass_points=16),)
_STEPS = ((5,), (16,), (33,), (64,), (127,))
_TILES = {"lengths": ((5001,), (8200,)), "batches": ((3, 1), (2, 4), (1, 5))}
_WIDE = {"lengths": ((200,), (301,)), "batches": ((2, 131), (1, 256))}


def _has_dft(dft):
    return lambda program: hasattr(program.algorithm, "axes") and dft in dfts_of(program)


def _scans(schedule, operations=_SCANS, **fields):
    return Route(operations, has_plan=has_schedule(schedule), **fields)


ROUTES = {
    "lines": Route(_TRANSFORMS, _LINES),
    "several axes": Route(_TRANSFORMS, _PLANES),
    "planes": Route((_fourier,), ((32, 64), (64, 64)), (), ((301, 1),), has_launch(PLANE)),
    "rader": Route(_TRANSFORMS, ((101,), (202,), (1009,), (12, 101)), has_plan=_has_dft(Dft.RADER)),
    "bluestein": Route(_TRANSFORMS, _PRIMES, has_plan=_has_dft(Dft.BLUESTEIN)),
    "passes": Route(_TRANSFORMS, _LONG, _SEVERAL_PASSES, has_plan=lambda p: len(p.launches) > 2),
    "pipelines": Route(_TRANSFORMS, ((30000,), (200, 150)), (SMALL_CACHE,), _ROWS, _HAS_PIPELINE),
    "strips": Route(
        (_fourier,), ((1000,),), (_STRIPS,), ((2, 96),), has_launch(PIPELINE, in_strips=True)
    ),
    "convolutions": Route(_CONVOLUTIONS[:2], _LINES[1:] + _PLANES),
    "long convolutions": Route(
        _CONVOLUTIONS, ((20001,), (32768,)), (_SMALL_CACHE_CONVOLUTIONS,), _ROWS, _HAS_PIPELINE
    ),
    "products": Route((_spectral,), _LINES + _PRIMES[:2]),
    "products of planes": Route((_spectral,), _PLANES),
    "small scans": Route(_SCANS, _STEPS),
    "shifted scans": Route((_shifted_scan,), _STEPS),
    "whole lines": _scans(
        Schedule.ONE_TILE, lengths=_STEPS, tunings=_tiled(), batches=((37, 1), (5, 3), (2, 40))
    ),
    "tile loops": _scans(Schedule.TILE_LOOP, tunings=_tiled(tile_loop_tiles=10**9), **_TILES),
    "chained scans": _scans(Schedule.CHAINED, tunings=_sequences(1), **_TILES),
    "look-backs": _scans(Schedule.LOOK_BACK, tunings=_sequences(10**9), **_TILES),
    "strips of scans": Route(_SCANS[:2], tunings=_sequences(10**9), **_WIDE),
    "three passes": _scans(Schedule.THREE_PASS, (_three_pass,), tunings=_tiled(), **_TILES),
    "serial scans": _scans(
        Schedule.THREE_PASS_SERIAL,
        (partial(_combine, sizes=(7,)),),
        lengths=((101,),),
        batches=((1, 3), (2, 1)),
    ),
    "serial lines": _scans(
        Schedule.SERIAL, (partial(_combine, sizes=(7,)),), lengths=((4,),), batches=((2, 3), (4, 1))
    ),
    "readouts": Route((_readout,), (*_STEPS, (700,)), _tiled()),
    "loops": Route((_loop,), _LINES[2:] + _PLANES),
    "loops of passes": Route((_loop,), _LONG, _SEVERAL_PASSES),
}

# With these, small arrays meet the cuts that large ones do, and more code is fused than would pay.
_FUSION_TUNINGS = (
    *[fusion_tuning.Tuning()] * 2,
    fusion_tuning.Tuning(launch_bytes=0, cached_bytes=0),
    fusion_tuning.Tuning(launch_bytes=2**40, cached_bytes=2**40, instruction_bytes=0),
)


def _body(route, draw):
    results = jax.tree.leaves(route.apply(draw))
    y = results[0]
    if y.ndim and 1 < y.shape[-1] <= 256 and is_inexact(y) and draw.chance(0.25):
        y = draw.step(_CONSUMERS[:2], y) if draw.chance() else _moved(draw, y)

        def operand(shape, dtype):
            x = y if dtype.kind == "c" else y.real + y.imag
            return x.astype(dtype)

        second = draw.one_of(
            lambda: jnp.fft.ifft(y),
            lambda: jnp.cumsum(y, draw.axis(y.shape)),
            lambda: _filter(draw, operand, y.shape, (y.ndim - 1,)),
        )
        results[0] = second()
    return [each for y in results for each in draw.consume(y)]


@dataclass(frozen=True)
class Chain:
    """A Chain is a random program, with the arguments and the tunings to run it with."""

    placement: Callable
    """This takes `accelerate` or a stand-in for it, and returns the program."""
    args: list
    tunings: list
    description: str


def chain(route, seed, real="float32", scale=1):
    """Returns the program of a seed, for one of ROUTES. float64 needs JAX's 64-bit mode."""
    entropy = [seed, *route.encode()]
    choices = Draw([*entropy, 0], real, False, scale)
    wrapper = choices.one_of(*["jit"] * 6, "grad inside", "grad outside", "vmap")
    new_draw = partial(Draw, entropy, real, "grad" in wrapper, scale)
    first = new_draw()
    jax.eval_shape(lambda: _body(ROUTES[route], first))
    args = [make(i) for i, make in enumerate(first.makers)]
    inexact = [i for i, x in enumerate(args) if is_inexact(x)]
    wrapper = wrapper if inexact else "jit"
    in_axes = [choices.one_of(None, 0, x.ndim) if i else 0 for i, x in enumerate(args)]
    if wrapper == "vmap":
        args = [
            x if axis is None else np.stack([x, make(len(args) + i)], axis)
            for i, (x, make, axis) in enumerate(zip(args, first.makers, in_axes, strict=True))
        ]

    def function(*args):
        return _body(ROUTES[route], new_draw(args))

    placements = {
        "jit": lambda a: a(function),
        "grad inside": lambda a: a(jax.grad(loss_of(function), inexact)),
        "grad outside": lambda a: jax.grad(a(loss_of(function)), inexact),
        "vmap": lambda a: jax.vmap(a(function), in_axes),
    }
    tunings = [ALWAYS, choices.one_of(*_FUSION_TUNINGS), *first.tunings]
    description = f"{route}, seed {seed}, {real}, {wrapper}: {', '.join(first.steps)}"
    return Chain(placements[wrapper], args, tunings, description)
