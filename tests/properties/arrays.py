"""This module has Hypothesis strategies for shapes, axes and types, and makes arrays from them.

A size is given in `bits`, which means that an array has up to about 2^bits elements.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from tests.checks import random

REAL = ["float32", "float64", "bfloat16", "float16"]
COMPLEX = ["complex64", "complex128"]
EXACT = ["int32", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64", "bool"]
WIDE = {"float64", "complex128", "int64", "uint64"}


def is_inexact(dtype):
    return jnp.issubdtype(dtype, jnp.inexact)


def one_in(n):
    return st.sampled_from([False] * (n - 1) + [True])


def dtypes(differentiable, complex=True):
    """Draws a type. `differentiable` keeps to those whose derivatives exist and do not overflow."""
    floats = st.sampled_from([*REAL[: 3 if differentiable else 4], "float32", *COMPLEX * complex])
    if differentiable:
        return floats
    return one_in(4).flatmap(lambda exact: st.sampled_from(EXACT) if exact else floats)


def _prime_up_to(n):
    while not (n % np.arange(2, math.isqrt(n) + 1)).all():
        n -= 1
    return n


@st.composite
def lengths(draw, bits):
    """Draws a length near 2^bits, of any of the kinds that a planner treats differently."""
    if bits == 0:
        return 1
    kind = draw(st.sampled_from(["any", "power", "edge", "smooth", "prime", "multiple"]))
    if kind == "power":
        return 2**bits
    if kind == "edge":
        return 2**bits + draw(st.sampled_from([-1, 1, 2]))
    if kind == "smooth":
        n = 1
        while 2 * n <= 2**bits:
            primes = [p for p in (2, 2, 2, 3, 3, 5, 5, 7, 11, 13, 23, 47) if p * n <= 2**bits]
            n *= draw(st.sampled_from(primes))
        return n
    n = 2**bits - draw(st.integers(0, 2 ** (bits - 1) - 1))
    factor = min(n, draw(st.sampled_from([2, 3, 4, 16, 60, 256]))) if kind == "multiple" else 1
    return n if kind == "any" else factor * _prime_up_to(n // factor)


def up_to(bits):
    return st.sampled_from(range(bits + 1))


@st.composite
def shapes_and_axes(draw, bits, counts=(1,), max_rank=4):
    """Draws a shape, and the axes to work along, which have most of its size.

    The number of those axes is one of `counts`.
    """
    count = draw(st.sampled_from(counts))
    rank = draw(st.sampled_from(range(count, max(count, max_rank) + 1)))
    order = draw(st.permutations(range(rank)))
    total = max(draw(up_to(bits)), draw(up_to(bits)))
    cuts = [max(draw(up_to(total)), draw(up_to(total))) if rank > count else total]
    cuts += [draw(up_to(cuts[0])) for _ in range(count - 1)]
    cuts += [draw(st.sampled_from(range(cuts[0], total + 1))) for _ in range(rank - count - 1)]
    shares = np.diff([0, *sorted(cuts), total]).tolist()
    sizes = {axis: draw(lengths(share)) for axis, share in zip(order, shares, strict=False)}
    axes = tuple(axis - rank * draw(st.booleans()) for axis in order[:count])
    return tuple(sizes[axis] for axis in range(rank)), axes


@st.composite
def broadcasting_to(draw, shape, keep=(), same_rank=False):
    """Draws a shape that broadcasts to `shape`, and has its sizes along the axes in `keep`."""
    keep = {axis % len(shape) for axis in keep}
    own = [1 if i not in keep and draw(one_in(3)) else n for i, n in enumerate(shape)]
    first = min([*keep, *(i for i, n in enumerate(own) if n > 1), len(own)])
    return tuple(own if same_rank else own[draw(up_to(first)) :])


def replaced(shape, axes, sizes):
    changed = list(shape)
    for axis, size in zip(axes, sizes, strict=True):
        changed[axis] = size
    return tuple(changed)


@dataclass(frozen=True)
class OperandSpec:
    """An OperandSpec describes an array, and makes one when it is called with a seed.

    The `style` chooses values that keep a long scan bounded, and dependent on its earliest steps.
    """

    shape: tuple[int, ...]
    dtype: str
    style: str = "normal"

    @property
    def abstract(self):
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def __call__(self, seed):
        rng, size = np.random.default_rng([seed, 1]), math.prod(self.shape)
        if self.style == "flags":
            return np.asarray(rng.random(self.shape) < (size + 1) ** -rng.uniform(0.2, 1))
        if self.style == "maps":
            states = np.broadcast_to(np.arange(self.shape[-1], dtype=self.dtype), self.shape)
            return rng.permuted(states, axis=-1)
        if not is_inexact(self.dtype):
            x = random(self.shape, self.dtype, seed)
            odd = self.style in ("factors", "gates") and self.dtype != "bool"
            # Products of even numbers would wrap round to 0.
            return np.asarray(x | 1 if odd else x)
        x = random(self.shape, "complex128" if self.dtype in COMPLEX else "float64", seed)
        if self.style == "walk":
            x = np.cumsum(x).reshape(self.shape) / size**0.25
        elif self.style == "factors":
            x = x / abs(x) * np.exp(rng.standard_normal(self.shape) / (2 * math.sqrt(size)))
        elif self.style == "gates":
            x = x / abs(x) * rng.uniform(0.9, 1, self.shape)
        elif self.style == "decays":
            x = -abs(x) / 10
        elif self.style == "orthogonal":
            x = np.linalg.qr(x)[0] * rng.choice([-1, 1], (*self.shape[:-1], 1))
        return np.asarray(x).astype(self.dtype)
