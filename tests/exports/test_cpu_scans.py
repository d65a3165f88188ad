"""A stored export holds the CPU's kernels that came with 0.2.0. The file is never regenerated."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
from jax import lax

import jaxgpu
from benchmarks import combines
from jaxgpu._measure import precise
from tests.checks import assert_close, random
from tests.selective.oracles import exactly, loop

# This file is an export of `function` below, made with JAX 0.10.2. It has `scan_tree`, the four
# kernels of the selective scan, the two of the filters, and a DFT with scales.
VERSION_1 = Path(__file__).with_name("version_1_cpu_scans.bin")
X = random(2**15, "float32")
SOS = np.array([[1, 2, 1, 1, -0.5, 0.1], [1, 0, -1, 1, 0.3, 0.2]], "float32")

UNARY = (
    *(lax.neg, lax.abs, lax.sign, lax.sqrt, lax.rsqrt, lax.exp, lax.exp2, lax.expm1, lax.log),
    *(lax.log1p, lax.logistic, lax.sin, lax.cos, lax.tan, lax.sinh, lax.cosh, lax.tanh, lax.asin),
    *(lax.acos, lax.atan, lax.asinh, lax.atanh, lax.cbrt, lax.erf, lax.erfc, lax.lgamma),
)
BINARY = (lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min, lax.pow, lax.atan2)
BITWISE = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left, lax.rem)
BITWISE += (lax.shift_right_logical, lax.shift_right_arithmetic, lax.eq, lax.ne, lax.lt, lax.le)


def instructions(earlier, later):
    """Gives each number of the state an instruction of its own. Two steps need no associativity."""
    a, b = earlier[..., 0], later[..., 0]
    i, j = (8 * a).astype("int32") - 4, (8 * b).astype("int32") + 1
    results = [f(a) for f in UNARY] + [f(a, b) for f in BINARY] + [f(i, j) for f in BITWISE]
    results += [f(8 * b) for f in (lax.floor, lax.ceil, lax.round, jnp.round)]
    results += [lax.acosh(2 + a), lax.population_count(i), lax.clz(j), jnp.where(a < b, b, -a)]
    return jnp.stack([each.astype(a.dtype) for each in results], -1)


def scans(associative_scan, selective_scan, x):
    def part(*shape):
        return x[: np.prod(shape)].reshape(shape)

    def affine_maps(a, b):
        return associative_scan(combines.matrix_affine, (a / 4, b))[1]

    def layer(u, rates, b):
        skip = rates[:, 0]
        return selective_scan(u, -u, -jnp.exp(rates), b, b[::-1], skip, u, skip, True)

    numbers = jax.eval_shape(instructions, x[:1], x[:1]).size
    pairs = 0.1 + 0.8 * jax.nn.sigmoid(part(2, 16, numbers))
    results = [*associative_scan(instructions, pairs)[1].T]
    maps = part(130, 2, 3, 3), part(130, 2, 3)
    layers = part(100, 320), part(320, 16), part(100, 16)
    for function, args in (affine_maps, maps), (layer, layers):
        y, pull_back = jax.vjp(function, *args)
        results += [y, *pull_back(y)]
    return [*results, jax.jvp(layer, layers, layers)[1]]


def function(x):
    rows = x[:900].reshape(3, 300)
    y, pull_back = jax.vjp(jaxgpu.sosfilt, SOS, rows)
    d_sos, d_x = pull_back(rows)
    others = [jaxgpu.ifft(rows), y, d_x, d_sos[:, 1]]
    return scans(jaxgpu.associative_scan, jaxgpu.selective_scan, x) + others


def expected(x):
    rows, sos = precise(x[:900].reshape(3, 300)), precise(SOS)
    filtered = partial(scipy.signal.sosfilt, x=rows)
    # The result is linear in each section's numerator, so a difference gives its derivative.
    steps = np.eye(2)[:, :, None] * (np.arange(6) == 1)
    d_sos = [np.sum(rows * (filtered(sos + step) - filtered(sos))) for step in steps]
    d_x = filtered(sos, x=rows[:, ::-1])[:, ::-1]
    others = [np.fft.ifft(rows), filtered(sos), d_x, d_sos]
    return exactly(partial(scans, lax.associative_scan, loop), x) + others


def test_a_stored_export_runs(on_cpu):
    stored = jax.export.deserialize(bytearray(VERSION_1.read_bytes()))
    for got, want in zip(stored.call(X), expected(X), strict=True):
        assert_close(got, want, 1e-5)
