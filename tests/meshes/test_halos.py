"""These tests convolve a split signal with a short filter, for which neighbours exchange halos."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import pytest
import scipy.signal
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS
from tests.checks import random
from tests.conv.oracles import convolved
from tests.meshes.checks import (
    bytes_on_a_device,
    check,
    compile_on,
    doubles,
    each_kind,
    is_split_as,
    on_host_devices,
    traffic_of,
    with_vjp,
)
from tests.sweeps import each_combination, sweep

pytestmark = on_host_devices
PERMUTE, GATHER, SUM, SWAP = "collective-permute", "all-gather", "all-reduce", "all-to-all"
MODES = ["same", "causal", "circular", "valid", "full"]
SIGNALS = {
    "line": ((128,), (6,), P(("y", "x"))),
    "slabs": ((48, 7), (4, 3), P("x")),
    "pencils": ((3, 48, 20), (2, 5, 4), P(None, "x", "y")),
}
same = partial(jaxgpu.fftconvolve, mode="same")


def assert_convolved(y, a, b, mode, axes=None):
    is_scipys = mode in ("same", "valid", "full")
    expected = (scipy.signal.fftconvolve if is_scipys else convolved)(a, b, mode, axes)
    np.testing.assert_allclose(y, expected, 0, 1e-12 * abs(expected).max())


def energy_and_gradients(mode):
    """Returns a function whose results are small or have the signal's length, in every mode."""
    return jax.value_and_grad(lambda a, b: jnp.sin(jaxgpu.fftconvolve(a, b, mode)).sum(), (0, 1))


@each_combination(
    kind=["auto", "explicit"],
    mode=MODES,
    name=list(SIGNALS),
    quick=[
        ("auto", "same", "pencils"),
        ("explicit", "causal", "line"),
        ("explicit", "circular", "pencils"),
        ("explicit", "full", "slabs"),
    ],
)
def test_values_and_gradients(kind, mode, name):
    *shapes, spec = SIGNALS[name]
    args = doubles(*shapes)
    run = check(kind, with_vjp(partial(jaxgpu.fftconvolve, mode=mode)), args, [spec, P()])
    y, (gradient, _) = run.results
    assert_convolved(y, *args, mode)
    assert is_split_as(gradient, spec)
    assert run.counts[PERMUTE]
    assert [size for each, size in run.traffic if each == SUM] == [args[1].nbytes]
    if y.shape == args[0].shape:
        assert is_split_as(y, spec)
        assert set(run.counts) == {PERMUTE, SUM}
    else:  # The devices do not divide this result, so they gather it along each split axis.
        assert run.counts[GATHER] <= sum(each is not None for each in spec)


@each_combination(
    mode=["valid", "full"],
    name=list(SIGNALS),
    swapped=[False, True],
    quick=[("valid", "line", False), ("full", "line", True)],
)
def test_a_new_length_stays_split_within_a_function(mode, name, swapped):
    *shapes, spec = SIGNALS[name]
    order = slice(None, None, -1 if swapped else 1)
    run = check("auto", energy_and_gradients(mode), doubles(*shapes)[order], [spec, P()][order])
    assert set(run.counts) == {PERMUTE, SUM}


@pytest.mark.parametrize(
    ("kind", "mode", "shapes", "axes", "halos", "other"),
    sweep(
        [
            # A halo comes from one neighbour's shard, which has 8 values here.
            ("explicit", "causal", [32, 9], None, True, None),
            ("explicit", "causal", [32, 10], None, False, GATHER),
            # Two all-to-alls among four devices move 1.5 shards, or 12 values of each line.
            ("auto", "same", [(32, 4), (13, 1)], 0, True, None),
            ("auto", "same", [(32, 4), (14, 1)], 0, False, SWAP),
        ],
        [
            ("auto", "same", [32, 17], None, True, None),
            ("auto", "same", [32, 18], None, False, GATHER),
            ("auto", "circular", [32, 9], None, True, None),
            ("auto", "circular", [32, 10], None, False, GATHER),
        ],
    ),
)
def test_both_sides_of_the_limits(kind, mode, shapes, axes, halos, other):
    args = doubles(*shapes)
    run = check(kind, partial(jaxgpu.fftconvolve, mode=mode, axes=axes), args, [P("x"), P()])
    assert_convolved(run.results, *args, mode, axes)
    assert set(run.counts) == {PERMUTE if halos else other}


@pytest.mark.parametrize(("taps", "expected"), [(9, PERMUTE), (10, GATHER)])
def test_a_halo_moves_no_more_than_a_gather_would(taps, expected):
    assert set(check("explicit", same, doubles(16, taps), [P("y"), P()]).counts) == {expected}


def test_every_split_axis_needs_a_halo():
    run = check("explicit", same, doubles((16, 8), (12, 2)), [P("x", "y"), P()])
    assert set(run.counts) == {GATHER}


@pytest.mark.parametrize(
    ("mode", "n", "m"),
    sweep(
        [("same", 37, 4), ("circular", 37, 4)],
        itertools.product(MODES, [5, 9, 30, 43], [2, 3, 9]),
    ),
)
def test_padding_reaches_no_result(mode, n, m):
    def padded_with_nan(a, b):
        return jaxgpu.fftconvolve(a * a / a, b, mode)

    args = doubles(n, m)
    run = check("uneven", with_vjp(padded_with_nan), args, [P("x"), P()])
    assert_convolved(run.results[0], *args, mode)


def test_each_operand_is_the_short_one_along_one_axis():
    args = doubles((32, 3), (4, 16))
    run = check("uneven", with_vjp(jaxgpu.fftconvolve), args, [P("x", "y")] * 2)
    assert_convolved(run.results[0], *args, "full")
    assert run.counts[PERMUTE]


@each_kind
def test_only_a_split_filter_is_gathered(kind):
    args = doubles(64, 4)
    run = check(kind, same, args, [P("x")] * 2)
    assert run.traffic == [(GATHER, 32), (PERMUTE, 8), (PERMUTE, 16)]


@pytest.mark.parametrize("kind", sweep(["explicit"], ["auto", "mixed"]))
def test_a_shared_filter_under_vmap_has_one_sum(kind):
    function = with_vjp(jax.vmap(same, (0, None)))
    run = check(kind, function, doubles((2, 32, 5), (3, 3)), [P("y", "x"), P()])
    assert set(run.counts) == {PERMUTE, SUM}
    assert run.counts[SUM] == 1


@pytest.mark.parametrize("kind", sweep(["auto"], ["explicit"]))
def test_second_derivatives(kind):
    def curvature(*args):
        return jax.jvp(energy_and_gradients("causal"), args, tuple(map(jnp.cos, args)))

    assert set(check(kind, curvature, doubles(64, 5), [P("x"), P()]).counts) == {PERMUTE, SUM}


def test_within_a_shard_map_over_another_axis():
    def outer(a, b):
        inner = partial(same, axes=1)
        if jax.sharding.get_abstract_mesh().empty:
            return inner(a, b)
        return jax.shard_map(inner, out_specs=P("x"), axis_names={"x"})(a, b)

    run = check("explicit", outer, doubles((4, 16), (4, 3)), [P("x", "y"), P("x")])
    assert run.counts[PERMUTE] == 2  # JAX 0.10 also gathers at the edges of such a `shard_map`.


@pytest.mark.parametrize("dtype", sweep(["bfloat16"], ["complex64", "int8", "bool"]))
def test_other_types(dtype):
    values = random(64, "complex64" if dtype == "complex64" else "float32")
    a = (values > 0 if dtype == "bool" else 4 * values).astype(jnp.dtype(dtype))
    b = random(5, "float32", 1).astype(jnp.bfloat16)
    run = check("explicit", with_vjp(same), [a, b], [P("x"), P()], tolerance=1e-2)
    assert set(run.counts) == {PERMUTE, SUM}


def test_jaxs_function_under_accelerate(tune):
    tune(ALWAYS)
    args = doubles((32, 16), (3, 5))
    function = jaxgpu.accelerate(lambda a, b: jax.scipy.signal.fftconvolve(a, b, "same"))
    run = check("auto", with_vjp(function), args, [P("x", "y"), P()])
    assert_convolved(run.results[0], *args, "same")
    assert set(run.counts) == {PERMUTE, SUM}


@each_kind
def test_traffic_and_memory_are_a_share_of_the_signal(kind):
    a, b = np.zeros((512, 256)), np.zeros((5, 3))
    compiled, _ = compile_on(kind, same, [a, b], [P("x", "y"), P()])
    rows, columns = (PERMUTE, 2 * 128 * 8), (PERMUTE, (128 + 4) * 8)
    assert traffic_of(compiled) == [columns, columns, rows, rows]
    assert bytes_on_a_device(compiled) <= 6 * a.nbytes / 8
