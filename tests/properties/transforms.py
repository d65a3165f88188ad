"""This module draws calls of the Fourier, cosine and sine transforms."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from jaxgpu._fft.lengths import is_smooth
from tests.checks import assert_close
from tests.fft import oracles
from tests.fft.oracles import (
    FOURIER_1D,
    FOURIER_2D,
    FOURIER_ND,
    IN_JAX,
    NORMS,
    from_jax,
    from_scipy,
)
from tests.properties.arrays import (
    REAL,
    WIDE,
    OperandSpec,
    dtypes,
    one_in,
    replaced,
    shapes_and_axes,
)
from tests.properties.cases import Case

COSINE_1D = ["dct", "idct", "dst", "idst"]
FROM_HALF = ("irfft", "hfft")


@dataclass(frozen=True)
class Transform(Case):
    name: str
    options: dict
    lengths: dict
    """The transform has these lengths along its axes, whether or not the options give them."""

    linear = ((0,),)

    @property
    def extra_points(self):
        """Half the period of a type 1 transform exceeds its length by this many points, 1 or -1."""
        return (self.options.get("type") == 1) * (1 if "dst" in self.name else -1)

    @property
    def is_too_long(self):
        return max(self.lengths.values()) + max(self.extra_points, 0) > 2**31

    def ours(self, x):
        return oracles.ours(self.name, **self.options)(x)

    def in_jax(self, x):
        if "fft" in self.name:
            return from_jax(self.name, **self.options)(x)
        # JAX lacks most cosine and sine transforms, so each axis gets a matrix from SciPy.
        options = {key: self.options[key] for key in ("type", "norm")}
        for axis, n in self.lengths.items():
            matrix = from_scipy(self.name.rstrip("n"), n=n, **options)(np.eye(x.shape[axis]))
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ matrix.astype("float64"), -1, axis)
        return x

    def check(self, y, x):
        double = x.dtype.name in WIDE
        expected = from_scipy(self.name, **self.options)(
            x.astype("longdouble") if _is_64_bit_integer(x) else x
        )
        assert (np.finfo(y.dtype).bits, y.dtype.kind) == (64 if double else 32, expected.dtype.kind)
        if self._is_in_jax(x):
            in_jax = jax.eval_shape(from_jax(self.name, **self.options), x)
            assert (y.shape, y.dtype) == (in_jax.shape, in_jax.dtype)
        smooth = all(is_smooth(n + self.extra_points) for n in self.lengths.values())
        assert_close(y, expected, (1e-15 if double else 4e-7) * (1 if smooth else 2))

    def _is_in_jax(self, x):
        if "dct" in self.name:
            return self.options["type"] == 2 and self.options["norm"] in (None, "ortho")
        refused = not oracles.takes_complex(self.name) and x.dtype.name in REAL[2:]
        return self.name in IN_JAX and not refused


def _is_64_bit_integer(x):
    return x.dtype.name in ("int64", "uint64")


@st.composite
def _transforms(draw, names, bits, differentiable):
    name = draw(st.sampled_from(names))
    counts = {"n": (2, 1, 2, 3, 3, 4), "2": (2,)}.get(name[-1], (1,))
    shape, axes = draw(shapes_and_axes(bits, counts))
    options = {"norm": draw(st.sampled_from([None, *NORMS]))}
    if "fft" not in name:
        options["type"] = draw(st.sampled_from([2, 1, 3, 4]))
    least = 2 if "dct" in name and options["type"] == 1 else 1
    sizes = [max(least, shape[axis]) for axis in axes]
    given, from_half = list(sizes), name.startswith(FROM_HALF)
    if from_half:
        given[-1] = sizes[-1] // 2 + 1
    resized = draw(one_in(3))
    if resized:
        given = [draw(st.sampled_from([n, n + 1, n // 2 + 1, max(1, n - 3), 2 * n])) for n in given]
    gives_lengths = resized or (from_half and sizes[-1] % 2)
    if name[-1] in "2n":
        options |= {"axes": axes, "s": tuple(sizes) if gives_lengths else None}
        if [axis % len(shape) for axis in axes] == list(range(len(shape))) and draw(st.booleans()):
            del options["axes"]
    else:
        options |= {"axis": axes[0], "n": sizes[0] if gives_lengths else None}
    x = OperandSpec(
        replaced(shape, axes, given), draw(dtypes(differentiable, oracles.takes_complex(name)))
    )
    assume(math.prod(x.shape) <= 2 ** (bits + 2))
    return Transform((x,), draw(one_in(4)), name, options, dict(zip(axes, sizes, strict=True)))


def fourier(bits, differentiable=False):
    return _transforms([*FOURIER_1D, *FOURIER_2D, *FOURIER_ND], bits, differentiable)


def cosine(bits, differentiable=False):
    return _transforms([*COSINE_1D, *(f"{name}n" for name in COSINE_1D)], bits, differentiable)
