"""This module has a small program, and checks of what a program's lowering fuses."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._jaxprs import every_equation
from jaxgpu._rewrite import lowering
from jaxgpu._rewrite.notes import fusion_notes_on
from jaxgpu._runtime.primitive import OPERATIONS
from tests.accelerate.checks import assert_same, plain, signal
from tests.fusion.checks import fused_lines, unfused

X = signal((4, 16))
WINDOW = np.hanning(16).astype("float32")


@contextlib.contextmanager
def lowered_lines():
    """Yields a list that receives the lines of `Entry.fused` for the programs that are lowered."""
    lines = []

    def recording(*args, with_fusion=lowering.with_fusion):
        jaxpr = with_fusion(*args)
        for call in (each for each in every_equation(jaxpr) if each.primitive in OPERATIONS):
            lines.extend(line for note in fusion_notes_on(call) for line in note.fused)
        return jaxpr

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "with_fusion", recording)
        yield lines


def check(placement, *args):
    """Checks a placement's results, and returns what its lowering fuses, as `explain` must say."""
    with lowered_lines() as lines:
        got = jax.jit(placement(jaxgpu.accelerate))(*args)
    assert_same(got, unfused(placement(plain), *args))
    assert fused_lines(placement(jaxgpu.accelerate), *args) == lines
    return lines


def sides(lines):
    return [line.partition(":")[0] for line in lines]


def gated(x, rfft=jnp.fft.rfft):
    return rfft(x * WINDOW, 30).real / 16


GATED = ["before: mul", "after: real, div"]
direct = partial(gated, rfft=jaxgpu.rfft)
