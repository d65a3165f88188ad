"""This module holds `fftconvolve` and `fourier_filter`.

Each checks its arguments, and then calls a jitted function that binds the primitive. Under `jit`,
an eager call is one dispatch.
"""

import functools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.primitive import CONVOLVE
from jaxgpu._conv.problem import Form, Span
from jaxgpu._fft.arguments import as_axes, as_tuple
from jaxgpu._fft.problem import precision_of
from jaxgpu._mesh.types import (
    adopting,
    dividing,
    mesh_axes,
    resize,
    vary_alike,
    whole_along,
    with_partitions,
)
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.arguments import as_array, as_axis

Mode = Literal["full", "same", "valid", "causal", "circular"]


def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: Mode = "full", axes: Sequence[int] | int | None = None
) -> jax.Array:
    """Convolves two arrays through the FFT.

    Along each of `axes`, the result is the part that `mode` selects of::

        full[t] = sum_j in1[t - j] * in2[j]

    With n values in `in1` and m values in `in2`, the modes are these:

    - "full" keeps all n + m - 1 values.
    - "same" keeps n values, from position (m - 1) // 2 on.
    - "valid" keeps the abs(n - m) + 1 values that need no padding. One input has to be at least as
      long as the other along every convolved axis.
    - "causal" keeps the first n values.
    - "circular" wraps the whole result round at n values. `in2` may be longer than n.

    This replaces `jax.scipy.signal.fftconvolve`. It adds the last two modes, takes float16 and
    bfloat16, and broadcasts the axes that it does not convolve. In mode "same", SciPy also crops
    those axes to the sizes of `in1`, and jaxgpu does not.

    Pass a shared filter with axes of size 1, or unmapped under `vmap`, and it is transformed only
    once. `broadcast_to` would hide that it is shared. The exception is a "valid" result that is
    much shorter than either input, for which short segments of both inputs may be transformed.

    As in any convolution by FFT, rounding errors scale with the largest values of a signal and
    reach all of it. A causal result therefore depends on later inputs by about 1e-7 of their size
    in float32. A NaN or an infinity can spoil its whole signal, but no other signal of the batch.
    An axis along which either input has one value is not transformed, so nothing spreads along it.
    If that leaves no axis, the result is a plain product, which `explain` does not list.

    No axis is transformed at more than 2^31 points. A longer signal works if its filter is short,
    because it is cut into segments, except in a "circular" convolution on the CPU.

    Args:
        in1: An array of numbers or booleans.
        in2: An array of numbers or booleans, with as many dimensions as `in1`.
        mode: The part of the result to keep: "full", "same", "valid", "causal" or "circular".
        axes: The axis or axes to convolve. The default is every axis.

    Returns:
        The convolution. It has the promoted type of the inputs, except that 64-bit integers give
        float64, and other integers and booleans give float32. A float16 or bfloat16 result is
        computed in float32 and rounded once.

    Raises:
        TypeError: An input is a list or is not numeric, or an axis is not an integer.
        ValueError: The inputs differ in rank, do not broadcast, are both empty along a convolved
            axis or do not suit mode "valid", or an axis is out of bounds, or `mode` is unknown.
        NotImplementedError: A convolved axis has a symbolic length.

    Examples:
        >>> u, k = jnp.array([[1.0, 2.0, 3.0], [4.0, 4.0, 4.0]]), jnp.array([[1.0, 10.0]])
        >>> jaxgpu.fftconvolve(u, k, "causal", axes=-1).round()
        Array([[ 1., 12., 23.],
               [ 4., 44., 44.]], dtype=float32)
    """
    name = "fftconvolve"
    a, b = as_array(name, in1), as_array(name, in2)
    if a.ndim != b.ndim:
        raise ValueError(
            f"jaxgpu.{name}: in1 and in2 must have the same number of dimensions, got shapes "
            f"{a.shape} and {b.shape}; add axes of size 1 to a shared filter, as in k[None]."
        )
    if not isinstance(mode, str) or mode not in get_args(Mode):
        raise ValueError(f"jaxgpu.{name}: mode must be one of {get_args(Mode)}, got {mode!r}.")
    listed = range(a.ndim) if axes is None else _as_axis_tuple(name, axes)
    along = tuple(sorted({as_axis(name, axis, a.ndim) for axis in listed}))
    _check_static(name, along, a, b)
    for axis in set(range(a.ndim)) - set(along):
        if not _can_broadcast(a.shape[axis], b.shape[axis]):
            raise ValueError(
                f"jaxgpu.{name}: shapes {a.shape} and {b.shape} do not broadcast along axis "
                f"{axis}, which is not convolved; make those sizes equal or 1, or list it in axes."
            )
    sizes = [(a.shape[axis], b.shape[axis]) for axis in along]
    if (0, 0) in sizes:
        raise ValueError(
            f"jaxgpu.{name}: shapes {a.shape} and {b.shape} are both empty along an axis, so "
            "there is no convolution; give them at least one value."
        )
    if mode == "valid" and any(n < m for n, m in sizes) and any(n > m for n, m in sizes):
        raise ValueError(
            f'jaxgpu.{name}: in mode "valid" one input must be at least as long as the other along '
            f"every convolved axis, got shapes {a.shape} and {b.shape}; pass axes, or another mode."
        )
    result: jax.Array = _convolve(a, b, mode, along)
    return result


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _convolve(a: jax.Array, b: jax.Array, mode: Mode, axes: tuple[int, ...]) -> jax.Array:
    dtype = _inexact(jnp.result_type(a, b))
    a, b = _in_kernel_type(a, dtype), _in_kernel_type(b, dtype)
    spans = {}
    for axis in axes:
        b, spans[axis] = _crop_filter(mode, a.shape[axis], b, axis, dtype)
    if any(0 in (a.shape[axis], b.shape[axis]) for axis in axes):
        sizes = enumerate(zip(a.shape, b.shape, strict=True))
        return jnp.zeros(
            [spans[i].length if i in axes else m if n == 1 else n for i, (n, m) in sizes], dtype
        )
    # An operand with one value along an axis only scales the other operand, as broadcasting does.
    scaled = [axis for axis in axes if 1 in (a.shape[axis], b.shape[axis])]
    spans = {axis: span for axis, span in spans.items() if axis not in scaled}
    # Such axes become batch axes, which an explicit mesh must not split in conflicting ways.
    batch = mesh_axes(*(p for i, p in enumerate(jax.typeof(b).sharding.spec) if i not in axes))
    clashing = [i for i in scaled if set(batch) & set(mesh_axes(jax.typeof(a).sharding.spec[i]))]
    x, k = whole_along(a, clashing), whole_along(b, scaled)
    if spans:
        return _bind(Form.SIGNALS, x, k, spans, dtype, a)
    wide = precision_of(dtype) if dtype.kind == "c" else _arithmetic_dtype(dtype, x)
    return (x.astype(wide) * k.astype(wide)).astype(dtype)


def _crop_filter(
    mode: Mode, n: int, b: jax.Array, axis: int, dtype: np.dtype[Any]
) -> tuple[jax.Array, Span]:
    """Returns the part of `b` that reaches the result along `axis`, and the result's Span.

    The other operand has `n` values along the axis. In a circular convolution, a `b` that is longer
    than that is wrapped round and summed.
    """
    m = b.shape[axis]
    if mode == "full":
        return b, Span(n + m - 1)
    if mode == "valid":
        return b, Span(abs(n - m) + 1, max(0, min(n, m) - 1))
    if mode == "circular" and n:
        if m > n:
            periods = ceil_div(m, n)
            b = whole_along(b, [axis]).astype(_arithmetic_dtype(dtype, b))
            b = resize(b, {axis: periods * n})
            b = b.reshape(*b.shape[:axis], periods, n, *b.shape[axis + 1 :]).sum(axis)
        return b, Span(n, period=n)
    offset = max(0, m - 1) // 2 if mode == "same" else 0
    first, last = max(0, offset - max(0, n - 1)), min(m, offset + n)
    if last - first < m:
        b = lax.slice_in_dim(whole_along(b, [axis]), first, last, axis=axis)
    return b, Span(n, offset - first)


def fourier_filter(
    x: ArrayLike, response: ArrayLike, axes: Sequence[int] | int = (-1,)
) -> jax.Array:
    """Multiplies the spectrum of `x` by `response`, and transforms the product back.

    For complex `x` and for real `x`, in that order, the result is::

        ifftn(fftn(x, axes=axes) * response, axes=axes)
        irfftn(rfftn(x, axes=axes) * response, s=[x.shape[i] for i in axes], axes=axes)

    Neither JAX nor SciPy has this function.

    As in any convolution by FFT, rounding errors scale with the largest values of a signal and
    reach all of it. A NaN or an infinity can spoil its whole signal, but no other signal of the
    batch. Every axis in `axes` is transformed, whatever the shape of the response, and may have up
    to 2^31 points.

    Args:
        x: An array of numbers or booleans.
        response: The real or complex factor for each frequency. It broadcasts against the spectrum
            as in NumPy, so it can also add batch axes. For real `x`, the spectrum has n // 2 + 1
            values along the last axis listed, where `x` has n.
        axes: The distinct axes of `x` to transform, or one integer. Any other axes, before or after
            these, are a batch.

    Returns:
        The filtered array, which has the lengths of `x` along `axes`, whether they are odd or even.
        It is real if `x` is real, and has the promoted precision of `x` and `response`.

    Raises:
        TypeError: An input is a list or is not numeric, or an axis is not an integer.
        ValueError: `axes` is empty, an axis is out of bounds, repeated or empty, or `response` does
            not broadcast against the spectrum.
        NotImplementedError: A transformed axis has a symbolic length.

    Examples:
        >>> x = jnp.array([1.0, 5.0, 1.0, 5.0])
        >>> jaxgpu.fourier_filter(x, jaxgpu.rfftfreq(4) < 0.5).round()
        Array([3., 3., 3., 3.], dtype=float32)
    """
    name = "fourier_filter"
    signal, factors = as_array(name, x), as_array(name, response)
    along = as_axes(name, _as_axis_tuple(name, axes), None, signal.ndim)
    if not along:
        raise ValueError(f"jaxgpu.{name}: axes is empty; list at least one axis to transform.")
    _check_static(name, along, signal)
    if any(signal.shape[axis] == 0 for axis in along):
        raise ValueError(
            f"jaxgpu.{name}: an axis in {along} of shape {signal.shape} is empty, so it has no "
            "spectrum; pass at least one value along each."
        )
    bins, is_real = list(signal.shape), not jnp.iscomplexobj(signal)
    if is_real:
        bins[along[-1]] = bins[along[-1]] // 2 + 1
    for axis, size in zip(range(signal.ndim)[::-1], factors.shape[::-1], strict=False):
        if not (size in (1, bins[axis]) if axis in along else _can_broadcast(size, bins[axis])):
            raise ValueError(
                f"jaxgpu.{name}: a response of shape {factors.shape} does not broadcast against "
                f"the spectrum of shape {tuple(bins)}; give it the frequencies of "
                f"{'rfftn' if is_real else 'fftn'}(x, axes={along}), and size 1 where it is shared."
            )
    result: jax.Array = _filter(signal, factors, along)
    return result


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _filter(x: jax.Array, response: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    dtype = _filtered_dtype(x, response)
    added = max(0, response.ndim - x.ndim)
    x, axes = jnp.expand_dims(x, range(added)), tuple(axis + added for axis in axes)
    response = jnp.expand_dims(response, range(x.ndim - response.ndim))
    spans = {axis: Span(x.shape[axis], period=x.shape[axis]) for axis in axes}
    # An explicit mesh must divide the half spectrum, or every device would hold all the response.
    own = jax.typeof(x).sharding.spec
    bins = {} if jnp.iscomplexobj(x) else {axes[-1]: [x.shape[axes[-1]] // 2 + 1]}
    moved = dividing(jax.typeof(x), bins, sorted(axes))
    signal = with_partitions(x, moved) if len(mesh_axes(*moved)) == len(mesh_axes(*own)) else x
    operands = _in_kernel_type(signal, dtype), _in_kernel_type(response, dtype)
    return _bind(Form.RESPONSE, *operands, spans, dtype, x)


def _filtered_dtype(x: jax.Array, response: jax.Array) -> np.dtype[Any]:
    """Returns the result's type. A response can make it more precise, but never complex."""
    if response.weak_type or not jnp.issubdtype(response.dtype, jnp.inexact):
        return _inexact(x.dtype)
    signal = x if jnp.issubdtype(x.dtype, jnp.inexact) else _inexact(x.dtype)
    with jax.numpy_dtype_promotion("standard"):
        return _inexact(jnp.result_type(signal, jnp.finfo(response.dtype).dtype))


def _as_axis_tuple(name: str, axes: Any) -> tuple[Any, ...]:
    is_lone = hasattr(axes, "__index__") and not np.ndim(axes)
    return (axes,) if is_lone else as_tuple(name, "axes", axes)


def _can_broadcast(n: Any, m: Any) -> bool:
    return bool(n == m or n == 1 or m == 1)


def _check_static(name: str, axes: Sequence[int], *arrays: jax.Array) -> None:
    for size in (x.shape[axis] for x in arrays for axis in axes):
        if jax.export.is_symbolic_dim(size):
            raise NotImplementedError(
                f"jaxgpu.{name}: JAX cannot lower a transform of the symbolic length {size}; "
                "make that axis static."
            )


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def _arithmetic_dtype(dtype: np.dtype[Any], x: jax.Array) -> np.dtype[Any]:
    """Returns the type that computes a result of `dtype`. It is complex only if `x` is."""
    precision = precision_of(dtype)
    return precision if jnp.iscomplexobj(x) else np.finfo(precision).dtype


def _in_kernel_type(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Returns `x` in a type that the kernels read. A weak type becomes that of the arithmetic."""
    keeps = has_c_type(x.dtype) and not x.weak_type
    return lax.convert_element_type(x, x.dtype if keeps else _arithmetic_dtype(dtype, x))


def _bind(
    form: Form,
    a: jax.Array,
    b: jax.Array,
    spans: dict[int, Span],
    dtype: np.dtype[Any],
    like: jax.Array,
) -> jax.Array:
    """Binds the primitive, and splits the result's convolved axes as `like` is split."""
    stored = np.dtype(dtype if has_c_type(dtype) else np.float32)
    params = ConvolveParams(form, tuple(spans), tuple(spans.values()), stored)
    (y,) = CONVOLVE.bind(vary_alike([a, b]), params)
    spec = [None if axis in spans else own for axis, own in enumerate(jax.typeof(y).sharding.spec)]
    return with_partitions(y.astype(dtype), adopting(spec, y.shape, jax.typeof(like), spans))
