"""These tests split a filter's lines or its time over a mesh of CPU devices."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from scipy import signal

import jaxgpu
from tests.checks import random
from tests.filter.oracles import arguments, ours, stable
from tests.meshes.checks import check, is_split_as, on_host_devices, with_vjp
from tests.sweeps import each_combination

pytestmark = on_host_devices


@pytest.mark.parametrize("kind", ["auto", "explicit"])
def test_split_lines_are_never_gathered(kind):
    args, specs = arguments((4, 2, 30), 2, 2, "float64"), [P(), P("x", "y"), P(None, "x", "y")]
    forward = check(kind, ours, args, specs)
    assert not forward.counts
    assert all(map(is_split_as, forward.results, specs[1:]))
    assert set(check(kind, with_vjp(ours), args, specs).counts) == {"all-reduce"}


def _halves(function, **options):
    return lambda rows, x: function(rows[0, :4], rows[0, 4:], x, **options)


X, CUBIC = random((4, 48), "float64"), stable(1, 3)
CASES = {
    "sosfilt": (jaxgpu.sosfilt, stable(5)),
    "lfilter": (_halves(jaxgpu.lfilter), CUBIC),
    "tangent": (lambda *args: jax.jvp(jaxgpu.sosfilt, args, args)[1], stable(2)),
    "sosfiltfilt": (jaxgpu.sosfiltfilt, stable(2)),
    "gust": (_halves(jaxgpu.filtfilt, method="gust"), CUBIC),
    "finite": (lambda b, x: jaxgpu.lfilter(b[0], 2, x, zi=np.ones((1, 7))), CUBIC),
    "comb": (lambda k, x: k * jaxgpu.lfilter(*signal.iircomb(1, 30, fs=35), x), np.ones(1)),
}


@each_combination(
    kind=["auto", "explicit", "mixed"],
    case=CASES,
    spec=[P("x"), P("y", "x")],
    quick=[("explicit", "sosfiltfilt", P("y", "x"))],
)
def test_other_splits(kind, case, spec):
    function, rows = CASES[case]
    check(kind, with_vjp(function), [rows, X], [P(), spec], tolerance=1e-9)


@each_combination(kind=["auto", "explicit"], quick=[("auto",)])
def test_each_devices_lines_have_their_own_filters(kind):
    sos = np.stack([stable(2, seed=seed) for seed in range(4)])
    assert not check(kind, with_vjp(jax.vmap(jaxgpu.sosfilt)), [sos, X], [P("x"), P("x")]).counts
