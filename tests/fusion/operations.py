"""This module draws random calls of the operations that take fused code."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from benchmarks import combines
from tests.fusion.neighbours import HALVES, INTEGERS, along_axis, moved, resized, summed_last_axis

NORMS = (None, None, "ortho", "forward")


# Each operation takes a function that gives its main operand, and a shape and axes for that.


def _signal(draw, operand, shape, library=jaxgpu):
    """Returns a real operand. Our own transforms also take narrower types, and widen them."""
    if library is jaxgpu and draw.real == "float32" and not draw.is_smooth and draw.chance(0.2):
        narrow = draw.one_of(*HALVES, "int8", "int16")
        return moved(draw, operand(shape, "int8").astype(narrow))
    return operand(shape, draw.real)


def fourier(draw, operand, shape, axes, names=("fft", "ifft", "rfft", "irfft", "hfft")):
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


def filtered(draw, operand, shape, axes):
    x, own = operand(shape, draw.one_of(draw.real, draw.complex)), _other_shape(draw, shape, axes)
    if x.dtype.kind == "f":
        own[axes[-1]] = own[axes[-1]] // 2 + 1
    return jaxgpu.fourier_filter(x, draw.produce(own, draw.one_of(draw.real, draw.complex)), axes)


def spectral(draw, operand, shape, axes):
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


def shifted_scan(draw, operand, shape, axes):
    """Writes an exclusive scan, or something that nearly is one, as a scan and a shift."""
    (axis,), (scan, identity) = axes, draw.one_of((jnp.cumsum, 0), (jnp.cumprod, 1))
    x, first = identity + jnp.sin(operand(shape, draw.real)) / 8, draw.one_of(identity, identity, 2)
    crop = along_axis(axis, draw.one_of(slice(-1), slice(-1), slice(1, None)))
    y = scan(x, axis)[crop] if draw.chance() else scan(x[crop], axis)
    if draw.chance():
        return jnp.concatenate([jnp.full(resized(shape, axis, 1), first, y.dtype), y], axis)
    widths = resized([(0, 0)] * len(shape), axis, draw.one_of((1, 0), (1, 0), (0, 1)))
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


def combine(draw, operand, shape, axes, method="auto", sizes=(2, 3)):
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


def readout(draw, operand, shape, axes):
    """Sums a scan's results over a short last axis."""
    shape = (*shape, draw.one_of(2, 4, 4, 8, 16, 3))
    y, *rest = jax.tree.leaves(draw.step(SCANS[:2], operand, shape, axes))
    return [summed_last_axis(draw, y), *rest, *[y] * draw.chance(0.2)]


def loop(draw, operand, shape, axes):
    """Runs operations on the carries of a loop, where they may work in place."""
    dtype, produced = draw.one_of(draw.real, draw.complex), draw.produced
    carries = operand(shape, dtype), operand(shape, dtype)

    def nearby(y, carries):
        other = draw.one_of(*carries, draw.produce(shape, dtype, 1))
        y = moved(draw, y) if draw.chance(0.3) else y
        return draw.one_of(y, y / 2, (y + other) / 2, (y - moved(draw, other)) / 2)

    def operation(x):
        if draw.chance(0.3):
            return jnp.cumsum(x, axes[0]) / shape[axes[0]]
        if dtype.kind == "c" and draw.chance():
            return jnp.fft.fftn(x, axes=axes, norm="ortho")
        if draw.chance(0.3) and dtype.kind == "f":
            return jaxgpu.dctn(x, axes=axes, norm="ortho")
        return filtered(draw, lambda *_: x, shape, axes)

    def body(carries, _):
        draw.produced, new = dict(produced), list(carries)
        for _ in range(draw.between(1, 2)):
            x = nearby(draw.one_of(*new), carries)
            new[draw.chance()] = nearby(operation(x), carries)
        return tuple(draw.one_of(new, new, new[::-1])), None

    results, draw.produced = lax.scan(body, carries, length=2)[0], produced
    return results


TRANSFORMS = (fourier, fourier, fourier, _cosine)
CONVOLUTIONS = (_convolve, filtered, spectral)
SCANS = (_cumulative, _recurrence, combine)
