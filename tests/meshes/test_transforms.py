"""These tests transform and convolve along axes that are split over devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.checks import random
from tests.meshes.checks import (
    bytes_on_a_device,
    check,
    compile_on,
    counts_of,
    doubles,
    each_kind,
    is_split_as,
    on_host_devices,
    traffic_of,
    with_vjp,
)
from tests.sweeps import sweep

pytestmark = on_host_devices
SLABS, PENCILS = P(("x", "y")), P("x", "y")
filter_3d = partial(jaxgpu.fourier_filter, axes=(0, 1, 2))


@each_kind
@pytest.mark.parametrize(
    ("function", "shape", "spec", "all_to_alls"),
    sweep(
        [
            (jaxgpu.fftn, (8, 16, 6), SLABS, 2),
            (jaxgpu.irfftn, (8, 6, 15), PENCILS, 2),
            # This half spectrum has too few bins to scatter over 8 devices.
            (jaxgpu.rfftn, (8, 16, 6), PENCILS, 4),
            (partial(jaxgpu.dctn, norm="ortho"), (8, 7), P("x"), 2),
        ],
        [
            (jaxgpu.ifftn, (4, 6, 16), PENCILS, 2),
            (jaxgpu.ifftn, (8, 6, 4), P(None, "y", "x"), 2),
            (jaxgpu.rfftn, (8, 6, 28), PENCILS, 2),
            (jaxgpu.fft2, (16, 8), PENCILS, 4),
            (jaxgpu.rfft2, (2, 8, 13), P("y", "x"), 2),
            (partial(jaxgpu.fft, axis=0), (8, 4), P("x"), 2),
        ],
    ),
)
def test_the_result_is_split_as_the_input_is(kind, function, shape, spec, all_to_alls):
    run = check(kind, with_vjp(function), doubles(shape), [spec])
    assert run.counts == {"all-to-all": 2 * all_to_alls}
    assert all(is_split_as(y, spec) for y in jax.tree.leaves(run.results))


@pytest.mark.parametrize(
    ("function", "shape", "spec", "moved"),
    [
        (jaxgpu.rfft2, (8, 8), P(None, "x"), P("x")),
        (jaxgpu.rfftn, (8, 8, 8), P("y", None, "x"), P(("y", "x"))),
        (jaxgpu.rfftn, (2, 8, 8), P(None, "y", "x"), P(None, ("y", "x"))),
        (jaxgpu.irfft, (4, 8), P(None, "x"), P("x")),
        (partial(jaxgpu.fft2, s=(7, 8)), (8, 8), P("x"), P(None, "x")),
        # This partition moves only in the gradient.
        (partial(jaxgpu.rfft, n=7), (4, 8), P(None, "x"), P(None, "x")),
    ],
)
def test_an_explicit_partition_moves_off_a_length_that_it_cannot_divide(
    function, shape, spec, moved
):
    run = check("explicit", with_vjp(function), doubles(shape), [spec])
    y, (gradient,) = run.results
    assert is_split_as(y, moved)
    assert is_split_as(gradient, spec)
    assert set(run.counts) == {"all-to-all"}


def test_a_half_spectrum_stays_split_within_a_function():
    def round_trip(x):
        return jaxgpu.irfft2(jaxgpu.rfft2(x) ** 2)

    run = check("auto", with_vjp(round_trip), doubles((8, 16)), [P(None, "x")])
    assert set(run.counts) == {"all-to-all"}


@pytest.mark.parametrize("spec", sweep([PENCILS], [SLABS, P(None, "y", "x")]))
@pytest.mark.parametrize(
    "function",
    [jaxgpu.rfftn, partial(jaxgpu.irfftn, s=(9, 3, 7)), partial(jaxgpu.idstn, s=(4, 8, 3))],
)
def test_sizes_that_do_not_divide(function, spec):
    check("uneven", with_vjp(function), doubles((5, 7, 6)), [spec])


@each_kind
def test_one_long_transform_gathers(kind):
    run = check(kind, jaxgpu.fft, doubles(64), [P("x")])
    assert run.counts == {"all-gather": 1}
    assert is_split_as(run.results, P("x"))


def test_a_result_that_is_whole_is_not_gathered_again():
    run = check("explicit", jaxgpu.fftconvolve, doubles(64, 25), [P("x"), P()])
    assert run.counts == {"all-gather": 1}


def test_single_precision_and_narrow_types():
    x = random((8, 16, 12), "float32").astype(jnp.bfloat16)
    y, _ = check("auto", with_vjp(jaxgpu.rfftn), [x], [PENCILS], tolerance=1e-2).results
    expected = np.fft.rfftn(x.astype(float))
    assert np.linalg.norm(y - expected) < 4e-7 * np.linalg.norm(expected)


@each_kind
@pytest.mark.parametrize(
    ("shape", "spec", "response", "response_spec", "all_to_alls"),
    [
        ((8, 16, 6), SLABS, (8, 16, 4), SLABS, 3),
        ((8, 16, 6), SLABS, (8, 1, 4), P(), 2),
        ((8, 6, 28), PENCILS, (8, 6, 15), PENCILS, 3),
        ((8, 6, 28), PENCILS, (8, 6, 15), P("x"), 3),
    ],
)
def test_filters(kind, shape, spec, response, response_spec, all_to_alls):
    args, specs = doubles(shape, response), [spec, response_spec]
    compiled, _ = compile_on(kind, filter_3d, args, specs)
    assert counts_of(compiled) == {"all-to-all": all_to_alls}
    y, (gradient, _) = check(kind, with_vjp(filter_3d), args, specs).results
    assert is_split_as(y, spec)
    assert is_split_as(gradient, spec)


@pytest.mark.parametrize(
    ("kind", "dtype", "shapes", "specs"),
    [
        ("explicit", "float64", [(8, 8), (8, 5)], [P(None, "x"), P("x")]),
        ("explicit", "complex128", [(8, 4), (8, 4)], [PENCILS] * 2),
        ("explicit", "float64", [(16, 8, 6), (8, 4)], [P(None, "x"), P()]),
        ("auto", "float64", [(2, 8, 6), (1, 8, 1)], [P("y", "x"), P(None, "x")]),
        ("uneven", "float64", [(5, 7), (5, 4)], [PENCILS] * 2),
        ("uneven", "complex128", [(3, 7, 5), (7, 5)], [P("y", None, "x"), P("x")]),
    ],
)
def test_filters_of_planes(kind, dtype, shapes, specs):
    args = [random(shapes[0], dtype), random(shapes[1], "complex128", 1) / 4]
    run = check(kind, with_vjp(partial(jaxgpu.fourier_filter, axes=(-2, -1))), args, specs)
    if kind == "explicit" and specs[1] != P():
        assert set(run.counts) == {"all-to-all"}
    assert kind == "uneven" or is_split_as(run.results[0], specs[0])


@pytest.mark.parametrize(
    ("kind", "mode", "shapes", "specs"),
    [
        ("auto", "causal", [(2, 4, 16), (1, 4, 16)], [P("y", None, "x"), P(None, None, "x")]),
        ("explicit", "causal", [(8, 1, 16), (1, 1, 5)], [P(None, None, "x"), P()]),
        ("explicit", "circular", [(2, 4, 8), (2, 1, 12)], [P(None, "y", "x"), P(None, None, "x")]),
        ("explicit", "same", [(1, 1, 4), (1, 2, 16)], [P(None, None, "y"), P(None, None, "x")]),
        ("uneven", "full", [(3, 5, 7), (1, 5, 6)], [P("y", None, "x"), P(None, None, "x")]),
    ],
)
def test_convolutions(kind, mode, shapes, specs):
    function = partial(jaxgpu.fftconvolve, mode=mode, axes=2)
    check(kind, with_vjp(function), doubles(*shapes), specs)


@each_kind
def test_a_batch_spares_a_convolution_the_gather(kind):
    function = partial(jaxgpu.fftconvolve, mode="causal", axes=1)
    run = check(kind, function, doubles((8, 32), (1, 25)), [P(None, "x"), P()])
    assert run.counts == {"all-to-all": 2}


@each_kind
@pytest.mark.parametrize(("mesh", "spec"), [((4,), P("x")), ((4, 2), PENCILS)])
@pytest.mark.parametrize("name", ["fftn", "rfftn", "filter"])
def test_memory_and_traffic_are_a_share_of_the_array(kind, mesh, spec, name):
    x = np.zeros((32, 32, 126), "float64") if name == "rfftn" else np.zeros((32, 32, 64), complex)
    args, share = [x] * (1 + (name == "filter")), x.nbytes / np.prod(mesh)
    function = filter_3d if name == "filter" else getattr(jaxgpu, name)
    compiled, _ = compile_on(kind, function, args, [spec] * len(args), mesh)
    assert all(each.nbytes <= 1.02 * share for each in traffic_of(compiled))
    assert bytes_on_a_device(compiled) <= (3 * len(args) + 2) * share


@each_kind
@pytest.mark.parametrize(
    ("function", "shapes", "specs"),
    [
        (jaxgpu.fftconvolve, [(8, 4), (1, 1)], [P("x", "y"), P()]),
        (jaxgpu.fftconvolve, [(8, 1), (1, 4)], [P("x"), P(None, "x")]),
        (partial(jaxgpu.fftconvolve, axes=1), [(1, 8), (4, 1)], [P(None, "x"), P("x")]),
    ],
)
def test_operands_that_only_scale_one_another(kind, function, shapes, specs):
    args = doubles(*shapes)
    args[0][0, 0] = np.inf
    y, _ = check(kind, with_vjp(function), args, specs, kernels=False).results
    np.testing.assert_array_equal(y, args[0] * args[1])


def test_a_split_transform_keeps_the_range():
    x = np.full((16, 32), 1e306, complex)
    y = check("explicit", jaxgpu.ifft2, [x], [P("x", "y")]).results
    np.testing.assert_array_equal(y, 1e306 * np.eye(1, x.size).reshape(x.shape))
