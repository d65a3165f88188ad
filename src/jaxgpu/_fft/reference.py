"""AxisTransforms through JAX's own operations, for every route but the kernels'."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# These are bound now, since a program may later put jaxgpu's functions in their place.
from jax.numpy.fft import fftn, ifftn, irfft, irfftn, rfftn

from jaxgpu._fft import cosine_reference
from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, EndWeights, Kind
from jaxgpu._fft.problem import number_type, precision_of
from jaxgpu._mesh.types import resize


def run_transforms(
    x: jax.Array, axes: Sequence[int], transforms: Sequence[AxisTransform], dtype: np.dtype[Any]
) -> jax.Array:
    """All that a transform does around its transform commutes with the transforms along other
    axes. So the transforms are done together, which XLA does faster than in turn."""
    along = dict(zip(axes, transforms, strict=True))
    kept = {axis: transform.keep for axis, transform in along.items()}
    if 0 in (*x.shape, *kept.values()):
        return resize(_convert(x, dtype), kept)
    if symbolic := [
        transform.n for transform in transforms if jax.export.is_symbolic_dim(transform.n)
    ]:
        raise NotImplementedError(
            f"jaxgpu: JAX cannot lower a transform of the symbolic length {symbolic[0]}; "
            "make that axis static, or give the length as n or s."
        )
    # Short axes go first, where sums have the least room to grow before they are scaled.
    along = dict(sorted(along.items(), key=lambda item: (item[1].kind.sort_key, item[1].n)))
    precision = precision_of(x.dtype, dtype)
    x = _convert(x, precision if jnp.iscomplexobj(x) else number_type(precision))
    x = resize(x, {axis: transform.input_size for axis, transform in along.items()})
    x = _scale(x, math.prod(transform.prescale for transform in transforms))
    for axis, transform in along.items():
        x = _weight_ends(
            x,
            axis,
            transform.input_end_weights,
            transform.kind is Kind.FROM_HALF and transform.n % 2,
        )
    if transforms[0].kind.is_fourier:
        for (sign, _), group in itertools.groupby(along.items(), lambda item: _company(*item)):
            x = _fourier(x, dict(group), sign)
    else:
        x = _cosines(x, along)
    for axis, transform in along.items():
        x = _weight_ends(
            x,
            axis,
            transform.output_end_weights,
            transform.kind is Kind.TO_HALF and transform.n % 2,
        )
    return _convert(resize(x, kept), dtype)


def _company(axis: int, transform: AxisTransform) -> tuple[int, int | None]:
    """AxisTransforms that agree in this are done together. JAX would normalise forward transforms
    only after all of them, when their sums may have overflowed, so each of those is alone."""
    return transform.sign, axis if transform.sign < 0 and transform.power else None


def _convert(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    drops_imaginary = jnp.iscomplexobj(x) and dtype.kind != "c"
    return lax.convert_element_type(lax.real(x) if drops_imaginary else x, dtype)


def _times(x: jax.Array, factor: Any) -> jax.Array:
    """By a real factor. A complex product would carry a NaN from one part into the other."""
    if jnp.iscomplexobj(x):
        return lax.complex(lax.real(x) * factor, lax.imag(x) * factor)
    product: jax.Array = x * factor
    return product


def _scale(x: jax.Array, factor: float) -> jax.Array:
    return x if factor == 1 else _times(x, factor)


def _finish(x: jax.Array, transforms: Sequence[AxisTransform], divided: bool = False) -> jax.Array:
    """`divided` says that `x` is divided by the periods already, as JAX's inverses leave it."""
    return _scale(
        x, math.prod(transform.scale(divided) / transform.prescale for transform in transforms)
    )


def _positions(x: jax.Array, axis: int) -> jax.Array:
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    return lax.broadcasted_iota(np.uint32, shape, axis)


def _weight_ends(x: jax.Array, axis: int, ends: EndWeights, only_first: bool) -> jax.Array:
    if ends == UNWEIGHTED:
        return x
    real, positions = np.finfo(x.dtype).dtype.type, _positions(x, axis)
    weights = jnp.where(positions == 0, real(ends[0]), real(1))
    if not only_first:
        weights *= jnp.where(positions == np.uint32(x.shape[axis] - 1), real(ends[1]), real(1))
    return _times(x, weights)


def _cosines(x: jax.Array, along: Mapping[int, AxisTransform]) -> jax.Array:
    if jnp.iscomplexobj(x):
        return lax.complex(_cosines(lax.real(x), along), _cosines(lax.imag(x), along))
    for axis, transform in along.items():
        y = cosine_reference.TRANSFORMS[transform.kind](jnp.moveaxis(x, axis, -1))
        x = jnp.moveaxis(_scale(y, transform.dft_scale / transform.prescale), -1, axis)
    return x


def _fourier(x: jax.Array, along: Mapping[int, AxisTransform], sign: int) -> jax.Array:
    """JAX's real transforms have one sign each, and conjugating the spectrum gives the other.

    On the CPU they treat bins 0 and n / 2 as real. Elsewhere that takes another pass.
    """
    transforms = list(along.values())
    # JAX halves the last axis that it is given, and transposes unless the axes ascend.
    axes = sorted(along, key=lambda axis: (along[axis].kind is not Kind.COMPLEX, axis))
    last, sizes = along[axes[-1]], [along[axis].n for axis in axes]
    if last.kind is Kind.TO_HALF:
        y = lax.platform_dependent(
            x,
            cpu=functools.partial(rfftn, axes=axes),
            default=functools.partial(strict_rfftn, axes=axes),
        )
        return _finish(y if sign < 0 else lax.conj(y), transforms)
    # JAX's inverses divide, which would lose the small values of a transform that does not.
    if last.kind is Kind.FROM_HALF and not last.power:
        half = lax.conj(fftn(jnp.conj(x) if sign > 0 else x, axes=axes[:-1]))
        half = jnp.moveaxis(_with_real_ends(half, axes[-1], last.n), axes[-1], -1)
        y = cosine_reference.undivided_irfft(half, last.n)
        return _finish(jnp.moveaxis(y, -1, axes[-1]), transforms)
    if sign > 0 and not last.power:
        return _finish(lax.conj(fftn(jnp.conj(x), axes=axes)), transforms)
    if last.kind is Kind.FROM_HALF:
        y = lax.platform_dependent(
            x if sign > 0 else jnp.conj(x),
            cpu=functools.partial(irfftn, s=sizes, axes=axes),
            default=functools.partial(strict_irfftn, n=last.n, axes=axes),
        )
        return _finish(y, transforms, divided=True)
    return _finish((fftn if sign < 0 else ifftn)(x, axes=axes), transforms, sign > 0)


def strict_rfftn(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    y = rfftn(x, axes=axes)
    return _with_real_ends(y, axes[0], x.shape[axes[0]]) if len(axes) == 1 else y


def strict_irfftn(x: jax.Array, n: int, axes: Sequence[int]) -> jax.Array:
    half = ifftn(x, axes=axes[:-1])
    return irfft(_with_real_ends(half, axes[-1], n), n, axes[-1])


def paired_bins(half: jax.Array, axis: int, n: int) -> jax.Array:
    """A mask of the bins of a half spectrum that stand for two: all but 0 and n / 2."""
    bins = _positions(half, axis)
    return (bins > 0) & (bins < np.uint32((n + 1) // 2))


def _with_real_ends(half: jax.Array, axis: int, n: int) -> jax.Array:
    return lax.complex(lax.real(half), jnp.where(paired_bins(half, axis, n), lax.imag(half), 0))
