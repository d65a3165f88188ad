"""This module draws the random code that comes before an operation and after it.

A producer is asked for an array of some shape and type, and asks others for its own operands. Only
exact numbers meet a comparison or a rounding, so that two right answers never differ by much.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._dtypes import is_inexact
from tests.checks import random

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
                results.append(y if self.chance() else self.step(CONSUMERS, y))
            y = self.step(CONSUMERS, y) if y.ndim else y
        if y.dtype.kind == "f" and not self.is_smooth and self.chance(0.1):
            y = (y / 1024).clip(-1e4, 1e4).astype(self.one_of(*HALVES))
        return [*results, y]


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def along_axis(axis, index):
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
    x = operand(resized(shape, axis, before + span + draw.between(0, 3)))
    if step > 0 and draw.chance():
        return lax.slice_in_dim(x, before, before + span, step, axis)
    return x[along_axis(axis, slice(before, before + span))][
        along_axis(axis, slice(None, None, step))
    ]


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
    config = resized([(0, 0, 0)] * len(shape), axis, (low, high, between))
    return lax.pad(operand(resized(shape, axis, count)), dtype.type(draw.one_of(0, 2)), config)


def moved(draw, x):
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
    return moved(draw, operand(shape))


def _concatenate(draw, shape, dtype, operand):
    axis = draw.axis(shape)
    cuts = sorted(draw.between(0, shape[axis]) for _ in range(draw.between(1, 2)))
    if draw.chance():
        parts = jnp.split(operand(shape), cuts, axis)
        return jnp.concatenate([parts[i] for i in draw.order(len(parts))], axis)
    sizes = filter(None, np.diff([0, *cuts, shape[axis]]).tolist())
    return jnp.concatenate([operand(resized(shape, axis, size)) for size in sizes], axis)


def _repeat(draw, shape, dtype, operand):
    """Stacks, tiles or repeats a shorter array."""
    axis = draw.axis(shape)
    count = draw.one_of(*(n for n in (2, 3, 4) if shape[axis] % n == 0), 1)
    x = operand(resized(shape, axis, shape[axis] // count))
    parts = [x * (i + 1) if draw.chance() else draw.array(x.shape, dtype) for i in range(count)]
    return draw.one_of(
        lambda: jnp.stack(parts, axis + draw.chance()).reshape(shape),
        lambda: jnp.tile(x, resized([1] * len(shape), axis, count)) + draw.array(shape, dtype),
        lambda: jnp.repeat(x, count, axis) + draw.array(shape, dtype),
    )()


def _unstack(draw, shape, dtype, operand):
    axis = draw.between(0, len(shape))
    x, _, y = jnp.unstack(operand((*shape[:axis], 3, *shape[axis:])), axis=axis)
    return x - y


def _gather(draw, shape, dtype, operand):
    axis, size = draw.axis(shape), draw.one_of(2, 7, 40, 300)
    x, index_type = operand(resized(shape, axis, size)), draw.one_of(*INTEGERS)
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
        y = x.at[along_axis(axis, indices)].get(mode=mode, fill_value=fill)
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
    parts = draw.one_of([y, 2 * y], [y.real, y.imag, -y.real], [y, moved(draw, y)])
    return draw.one_of(jnp.stack, jnp.concatenate)(parts, draw.axis(y.shape))


def _with_itself(draw, y):
    return moved(draw, y) + 2 * (moved(draw, y) if draw.chance() else y)


def summed_last_axis(draw, y):
    if y.shape[-1] > 32:
        return y * 2
    weights = draw.produce(draw.one_of(y.shape, y.shape[-1:]), y.dtype, draw.between(0, 1))
    if not is_inexact(y) or draw.chance(0.4):
        return (y * weights).sum(-1, y.dtype, keepdims=draw.chance())
    factors = draw.one_of((y, weights), (weights, y))
    return jnp.einsum("...n,...n->...", *factors, precision="highest")


CONSUMERS = (
    *(_combined, _combined, _mapped, _mapped, _crop, _crop, moved, moved),
    *(_permuted, _reshaped, _stacked, _with_itself, summed_last_axis),
)
