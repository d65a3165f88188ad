"""This module describes a call of any family to the property tests, and compares results."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._measure import precise
from tests.properties.arrays import WIDE, OperandSpec, is_inexact


@dataclass(frozen=True)
class Case:
    """A Case is one call. Each subclass has three methods, which take an array for each operand:

    - `ours` calls jaxgpu, and returns an array or a tuple of arrays.
    - `in_jax` does the same in JAX's operations, which a test transforms in double precision.
    - `check` takes our results first, and compares them with an oracle in higher precision.
    """

    operands: tuple[OperandSpec, ...]
    x64: bool
    """If this is set, 64-bit types are enabled even if no operand has one."""

    linear = ()
    """The call is linear in each of these sets of operands, given by their indices."""
    is_compiled = False
    """This is set if the call has a compiled combine, for which only CUDA has kernels."""
    is_trivial = False
    """This is set if the call leaves the kernels nothing to compute."""
    is_too_long = False
    """This is set if the call may need a longer transform than the manual allows."""

    def precision(self):
        return jax.enable_x64(self.x64 or any(x.dtype in WIDE for x in self.operands))

    def arrays(self, seed):
        return [operand(seed + i) for i, operand in enumerate(self.operands)]


def doubled(x):
    if not is_inexact(x.dtype):
        return x
    return np.asarray(x).astype("complex128" if np.iscomplexobj(x) else "float64")


def in_doubles(function):
    """Returns a function that runs `function` on the CPU in double precision.

    Integers keep their types, so that they wrap around as ours do.
    """
    jitted = jax.jit(function)

    def run(*arrays):
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            return [np.asarray(y) for y in jax.tree.leaves(jitted(*map(doubled, arrays)))]

    return run


def norm(x):
    return float(np.linalg.norm(np.ravel(x)))


def assert_near(got, expected, tolerance, typical=0.0):
    """Checks the error in the L2 norm, relative to `expected` or to values of the `typical` size.

    The larger of the two counts. A few results may all be small by chance, and that does not make
    their errors smaller.
    """
    got = np.asarray(got)
    assert got.shape == expected.shape
    if not is_inexact(got.dtype):
        np.testing.assert_array_equal(got, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(precise(got)[~finite], expected[~finite])
    error = norm(precise(got)[finite] - expected[finite])
    assert error <= tolerance * max(norm(expected[finite]), typical * np.sqrt(finite.sum()))


def rounding(dtype, count):
    """Returns the error of `count` roundings in computing a `dtype`, and of one in storing it."""
    if not is_inexact(dtype):
        return 0
    stored = float(jnp.finfo(dtype).eps)
    return (count * min(stored, 2.0**-23) + stored) / 2
