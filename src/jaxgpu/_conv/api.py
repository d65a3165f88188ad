"""`fftconvolve` and `fourier_filter`."""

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
from jaxgpu._fft.api.arguments import as_axes, as_tuple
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
    """The convolution of two arrays of one rank. Along each of `axes`,

        full[t] = sum_j in1[t - j] * in2[j]

    This is `jax.scipy.signal.fftconvolve` with two more modes. It also takes float16 and bfloat16,
    which it computes in float32, and it broadcasts the axes that it does not convolve.

    Args:
        in1, in2: Numbers or booleans. The result has their promoted type, made inexact.
        mode: Which part of the result to keep: all of it ("full"), the middle with `in1`'s length
            ("same"), the part that needs no padding ("valid"), or the start with `in1`'s length
            ("causal"). "circular" wraps it round at `in1`'s length.
        axes: Those to convolve. By default, all.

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
    listed = range(a.ndim) if axes is None else _listed(name, axes)
    along = tuple(sorted({as_axis(name, axis, a.ndim) for axis in listed}))
    _check_static(name, along, a, b)
    for axis in set(range(a.ndim)) - set(along):
        if not _broadcast(a.shape[axis], b.shape[axis]):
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


# Under jit an eager call is one dispatch.
@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _convolve(a: jax.Array, b: jax.Array, mode: Mode, axes: tuple[int, ...]) -> jax.Array:
    dtype = _inexact(jnp.result_type(a, b))
    a, b = _readable(a, dtype), _readable(b, dtype)
    spans = {}
    for axis in axes:
        b, spans[axis] = _kept(mode, a.shape[axis], b, axis, dtype)
    if any(0 in (a.shape[axis], b.shape[axis]) for axis in axes):
        sizes = enumerate(zip(a.shape, b.shape, strict=True))
        return jnp.zeros(
            [spans[i].length if i in axes else m if n == 1 else n for i, (n, m) in sizes], dtype
        )
    # Along an axis where an operand has one value, it only scales the other. That is broadcasting.
    scaled = [axis for axis in axes if 1 in (a.shape[axis], b.shape[axis])]
    spans = {axis: span for axis, span in spans.items() if axis not in scaled}
    # Those are now batch axes, which an explicit mesh must not split in conflicting ways.
    batch = mesh_axes(*(p for i, p in enumerate(jax.typeof(b).sharding.spec) if i not in axes))
    clashing = [i for i in scaled if set(batch) & set(mesh_axes(jax.typeof(a).sharding.spec[i]))]
    x, k = whole_along(a, clashing), whole_along(b, scaled)
    if spans:
        return _bind(Form.SIGNALS, x, k, spans, dtype, a)
    wide = precision_of(dtype) if dtype.kind == "c" else _wide(dtype, x)
    return (x.astype(wide) * k.astype(wide)).astype(dtype)


def _kept(mode: Mode, n: int, b: jax.Array, axis: int, dtype: Any) -> tuple[jax.Array, Span]:
    """The part of `b` that reaches the result along an axis where the other operand has `n` values,
    and where the result lies."""
    m = b.shape[axis]
    if mode == "full":
        return b, Span(n + m - 1)
    if mode == "valid":
        return b, Span(abs(n - m) + 1, max(0, min(n, m) - 1))
    if mode == "circular" and n:
        if m > n:
            turns = ceil_div(m, n)
            b = resize(whole_along(b, [axis]).astype(_wide(dtype, b)), {axis: turns * n})
            b = b.reshape(*b.shape[:axis], turns, n, *b.shape[axis + 1 :]).sum(axis)
        return b, Span(n, period=n)
    offset = max(0, m - 1) // 2 if mode == "same" else 0
    first, last = max(0, offset - max(0, n - 1)), min(m, offset + n)
    if last - first < m:
        b = lax.slice_in_dim(whole_along(b, [axis]), first, last, axis=axis)
    return b, Span(n, offset - first)


def fourier_filter(
    x: ArrayLike, response: ArrayLike, axes: Sequence[int] | int = (-1,)
) -> jax.Array:
    """Multiplies the spectrum of `x` by `response`, and transforms back:

        ifftn(fftn(x, axes=axes) * response, axes=axes)

    For real `x` the transforms are `rfftn` and `irfftn`, so the response has n // 2 + 1 values
    along the last axis listed, and the result is real with the lengths of `x`. Neither JAX nor
    SciPy has this function.

    Args:
        x: Numbers or booleans.
        response: Real or complex factors that broadcast against the spectrum. The result has the
            promoted precision of the two.
        axes: The distinct axes of `x` to transform. Any others, before or after, are a batch.

    >>> x = jnp.array([1.0, 5.0, 1.0, 5.0])
    >>> jaxgpu.fourier_filter(x, jaxgpu.rfftfreq(4) < 0.5).round()
    Array([3., 3., 3., 3.], dtype=float32)
    """
    name = "fourier_filter"
    signal, factors = as_array(name, x), as_array(name, response)
    along = as_axes(name, _listed(name, axes), None, signal.ndim)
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
        if not (size in (1, bins[axis]) if axis in along else _broadcast(size, bins[axis])):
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
    operands = _readable(signal, dtype), _readable(response, dtype)
    return _bind(Form.RESPONSE, *operands, spans, dtype, x)


def _filtered_dtype(x: jax.Array, response: jax.Array) -> np.dtype[Any]:
    """A response gives the result its precision, but never makes it complex."""
    if response.weak_type or not jnp.issubdtype(response.dtype, jnp.inexact):
        return _inexact(x.dtype)
    signal = x if jnp.issubdtype(x.dtype, jnp.inexact) else _inexact(x.dtype)
    with jax.numpy_dtype_promotion("standard"):
        return _inexact(jnp.result_type(signal, jnp.finfo(response.dtype).dtype))


def _listed(name: str, axes: Any) -> tuple[Any, ...]:
    is_lone = hasattr(axes, "__index__") and not np.ndim(axes)
    return (axes,) if is_lone else as_tuple(name, "axes", axes)


def _broadcast(n: Any, m: Any) -> bool:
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


def _wide(dtype: np.dtype[Any], x: jax.Array) -> np.dtype[Any]:
    """The type of the arithmetic for a result of `dtype`, real or complex as `x` is."""
    precision = precision_of(dtype)
    return precision if jnp.iscomplexobj(x) else np.finfo(precision).dtype


def _readable(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """`x` in a type that the kernels read. A weak type becomes that of the arithmetic."""
    keeps = has_c_type(x.dtype) and not x.weak_type
    return lax.convert_element_type(x, x.dtype if keeps else _wide(dtype, x))


def _bind(
    form: Form, a: jax.Array, b: jax.Array, spans: dict[int, Span], dtype: Any, like: jax.Array
) -> jax.Array:
    """The result adopts the partitions of `like` along the working axes."""
    stored = np.dtype(dtype if has_c_type(dtype) else np.float32)
    params = ConvolveParams(form, tuple(spans), tuple(spans.values()), stored)
    (y,) = CONVOLVE.bind(vary_alike([a, b]), params)
    spec = [None if axis in spans else own for axis, own in enumerate(jax.typeof(y).sharding.spec)]
    return with_partitions(y.astype(dtype), adopting(spec, y.shape, jax.typeof(like), spans))
