"""This module computes the transforms with JAX's own operations, wherever the kernels do not run.

It does the padding, scaling and end weights of every kind, and the Fourier transforms themselves.
The cosine and sine transforms are in cosine_reference.py.
"""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# These names are bound on import, since a program may later put jaxgpu's functions in their place.
from jax.numpy.fft import fftn, ifftn, irfft, irfftn, rfftn
from jax.typing import ArrayLike

from jaxgpu._fft import cosine_reference
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.problem import number_type, precision_of
from jaxgpu._mesh.types import resize


def run_transforms(
    x: jax.Array, transforms: Mapping[int, AxisTransform], dtype: np.dtype[Any]
) -> jax.Array:
    """Applies each of `transforms` along its axis, and returns the result in `dtype`.

    The padding, scaling and end weights along one axis commute with the transforms along the
    others. So those come first and last, and in between XLA transforms several axes in one call,
    which is faster than one axis at a time.
    """
    kept = {axis: transform.keep for axis, transform in transforms.items()}
    if 0 in (*x.shape, *kept.values()):
        return resize(_convert(x, dtype), kept)
    for transform in transforms.values():
        if jax.export.is_symbolic_dim(transform.n):
            raise NotImplementedError(
                f"jaxgpu: JAX cannot lower a transform of the symbolic length {transform.n}; "
                "make that axis static, or give the length as n or s."
            )
    # Short axes go first, where sums have the least room to grow before they are scaled.
    ordered = dict(sorted(transforms.items(), key=lambda item: (item[1].kind.sort_key, item[1].n)))
    precision = precision_of(x.dtype, dtype)
    x = _convert(x, precision if jnp.iscomplexobj(x) else number_type(precision))
    x = resize(x, {axis: transform.input_size for axis, transform in ordered.items()})
    x = _scale(x, math.prod(transform.prescale for transform in ordered.values()))
    for axis, transform in ordered.items():
        x = _weight_ends(x, axis, transform.input_ends)
    if all(transform.kind.is_fourier for transform in ordered.values()):
        for (sign, _), group in itertools.groupby(ordered.items(), lambda item: _group_key(*item)):
            x = _fourier(x, dict(group), sign)
    else:
        x = _cosine(x, ordered)
    for axis, transform in ordered.items():
        x = _weight_ends(x, axis, transform.output_ends)
    return _convert(resize(x, kept), dtype)


def _group_key(axis: int, transform: AxisTransform) -> tuple[int, int | None]:
    """Returns a key that is equal for the axes that one call of JAX may transform together.

    JAX would normalise forward transforms only after all the axes, when the sums may have
    overflowed. So each normalised forward transform has a key of its own.
    """
    return transform.sign, axis if transform.sign < 0 and transform.power else None


def _convert(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    drops_imaginary = jnp.iscomplexobj(x) and dtype.kind != "c"
    return lax.convert_element_type(lax.real(x) if drops_imaginary else x, dtype)


def _times_real(x: jax.Array, factor: ArrayLike) -> jax.Array:
    # A complex product would carry a NaN from one part into the other.
    if jnp.iscomplexobj(x):
        return lax.complex(lax.real(x) * factor, lax.imag(x) * factor)
    return x * factor


def _scale(x: jax.Array, factor: float) -> jax.Array:
    return x if factor == 1 else _times_real(x, factor)


def _postscale(
    x: jax.Array, transforms: Collection[AxisTransform], divided: bool = False
) -> jax.Array:
    """Applies the part of the transforms' scales that their prescales have left.

    `divided` says that `x` is divided by the periods already, as JAX's inverses leave it.
    """
    return _scale(x, math.prod(each.scale(divided) / each.prescale for each in transforms))


def _positions(x: jax.Array, axis: int) -> jax.Array:
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    return lax.broadcasted_iota(np.uint32, shape, axis)


def _weight_ends(x: jax.Array, axis: int, ends: Sequence[tuple[int, float]]) -> jax.Array:
    if all(weight == 1 for _, weight in ends):
        return x
    real, positions = np.finfo(x.dtype).dtype.type, _positions(x, axis)
    weights = [jnp.where(positions == np.uint32(at), real(weight), real(1)) for at, weight in ends]
    return _times_real(x, functools.reduce(jnp.multiply, weights))


def _cosine(x: jax.Array, transforms: Mapping[int, AxisTransform]) -> jax.Array:
    if jnp.iscomplexobj(x):
        return lax.complex(_cosine(lax.real(x), transforms), _cosine(lax.imag(x), transforms))
    for axis, transform in transforms.items():
        y = cosine_reference.TRANSFORMS[transform.kind](jnp.moveaxis(x, axis, -1))
        x = jnp.moveaxis(_scale(y, transform.dft_scale / transform.prescale), -1, axis)
    return x


def _fourier(x: jax.Array, by_axis: Mapping[int, AxisTransform], sign: int) -> jax.Array:
    """Applies Fourier transforms that all have this sign, and their postscales.

    JAX's real transforms have one sign each, and conjugating the spectrum gives the other sign. On
    the CPU they treat bins 0 and n / 2 as real. On other platforms, that takes another pass.
    """
    transforms = by_axis.values()
    # JAX's real axis is the last one that it is given, and it transposes unless the axes ascend.
    axes = sorted(by_axis, key=lambda axis: (by_axis[axis].kind is not Kind.COMPLEX, axis))
    last, sizes = by_axis[axes[-1]], [by_axis[axis].n for axis in axes]
    if last.kind is Kind.TO_HALF:
        y = lax.platform_dependent(
            x,
            cpu=functools.partial(rfftn, axes=axes),
            default=functools.partial(strict_rfftn, axes=axes),
        )
        return _postscale(y if sign < 0 else lax.conj(y), transforms)
    # JAX's inverses divide by n, which would lose the small values of an unnormalised transform.
    # So the next two cases use JAX's forward transforms.
    if last.kind is Kind.FROM_HALF and not last.power:
        half = lax.conj(fftn(jnp.conj(x) if sign > 0 else x, axes=axes[:-1]))
        half = jnp.moveaxis(_with_real_ends(half, axes[-1], last.n), axes[-1], -1)
        y = cosine_reference.unnormalised_irfft(half, last.n)
        return _postscale(jnp.moveaxis(y, -1, axes[-1]), transforms)
    if sign > 0 and not last.power:
        return _postscale(lax.conj(fftn(jnp.conj(x), axes=axes)), transforms)
    if last.kind is Kind.FROM_HALF:
        y = lax.platform_dependent(
            x if sign > 0 else jnp.conj(x),
            cpu=functools.partial(irfftn, s=sizes, axes=axes),
            default=functools.partial(strict_irfftn, n=last.n, axes=axes),
        )
        return _postscale(y, transforms, divided=True)
    return _postscale((fftn if sign < 0 else ifftn)(x, axes=axes), transforms, divided=sign > 0)


def strict_rfftn(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Returns `rfftn`, in which a transform of one axis has exactly real bins 0 and n / 2."""
    y = rfftn(x, axes=axes)
    return _with_real_ends(y, axes[0], x.shape[axes[0]]) if len(axes) == 1 else y


def strict_irfftn(x: jax.Array, n: int, axes: Sequence[int]) -> jax.Array:
    """Returns `irfftn` as NumPy computes it, even for an input that is not Hermitian."""
    half = ifftn(x, axes=axes[:-1])
    return irfft(_with_real_ends(half, axes[-1], n), n, axes[-1])


def paired_bins(half: jax.Array, axis: int, n: int) -> jax.Array:
    """Returns a mask of the bins of a half spectrum that also stand for their conjugates.

    Those are all the bins but 0 and n / 2.
    """
    bins = _positions(half, axis)
    return (bins > 0) & (bins < np.uint32((n + 1) // 2))


def _with_real_ends(half: jax.Array, axis: int, n: int) -> jax.Array:
    return lax.complex(lax.real(half), jnp.where(paired_bins(half, axis, n), lax.imag(half), 0))
