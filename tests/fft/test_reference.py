"""These tests compare the route through JAX's own operations with SciPy in higher precision."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._fft import cosine_reference, reference
from tests.checks import assert_close, random
from tests.fft.oracles import FOURIER_1D, NORMS, from_scipy, ours, widest_input
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("on_reference")


def check(name, x, calls, tolerance):
    """Compares the result for each set of options in `calls`. One compilation serves them all."""
    results = jax.jit(lambda x: [ours(name, **options)(x) for options in calls])(x)
    for options, y in zip(calls, results, strict=True):
        assert_close(y, from_scipy(name, **options)(x), tolerance)


@pytest.mark.parametrize("name", FOURIER_1D)
def test_fourier_lengths_and_norms(x64, name):
    x = random((3, 6), widest_input(name)) * np.float64(1)
    check(name, x, [{"n": n, "norm": norm} for n in (1, 2, 7, 12) for norm in NORMS], 1e-15)


@pytest.mark.parametrize("name", sweep(["dct", "idst"], ["idct", "dst"]))
@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_lengths_and_norms(x64, name, type):
    shortest = 2 if type == 1 and "dct" in name else 1
    calls = [(shortest, "ortho"), (2, "forward"), (5, "ortho"), (8, None)]
    calls = [{"type": type, "n": n, "norm": norm} for n, norm in calls]
    check(name, random((3, 6), "float64"), calls, 1e-15)


@pytest.mark.parametrize("n", [2 * cosine_reference._TABLE_SIZE - 1, 100_000])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 8e-7), ("float64", 2e-15)])
def test_both_sides_of_what_one_table_of_twiddles_holds(x64, n, dtype, tolerance):
    check("dct", random(n, dtype), [{"type": 2}, {"type": 3}], tolerance)


def test_a_long_cosine_transform_has_small_tables():
    lowered = jax.jit(jaxgpu.dct).lower(jax.ShapeDtypeStruct((2**24,), "float32"))
    assert len(lowered.as_text()) < 500_000


@pytest.mark.parametrize("n", [6, 7])
def test_real_transforms_off_the_cpu(n):
    x = random((4, n), "float32")
    half = jax.jit(lambda x: reference.strict_rfftn(x, [1]))(x)
    assert_close(half, np.fft.rfft(x), 4e-7)
    spectrum = random((4, 4))
    whole = jax.jit(lambda x: reference.strict_irfftn(x, n, [0, 1]))(spectrum)
    assert_close(whole, np.fft.irfft2(spectrum, (4, n)), 4e-7)
    spectrum.imag[:, 0] = np.nan
    rows = jax.jit(lambda x: reference.strict_irfftn(x, n, [1]))(spectrum)
    assert_close(rows, np.fft.irfft(np.nan_to_num(spectrum), n), 4e-7)


@pytest.mark.parametrize("name", ["rfft2", "irfft2", "dstn"])
def test_other_platforms_lower(name):
    traced = jax.jit(ours(name)).trace(jax.ShapeDtypeStruct((4, 6), "bfloat16"))
    for platforms in [("tpu",), ("cpu", "rocm")]:
        assert "stablehlo.fft" in traced.lower(lowering_platforms=platforms).as_text()


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    sweep(
        [("irfft", "b, 4, 6", {"norm": "ortho"}), ("dst", "b, 4, m", {"n": 9})],
        [
            ("rfft2", "b, 4, 6", {}),
            ("idct", "b, 4, 6", {"axis": 1, "norm": "ortho"}),
            ("fft", "b, 4, m", {"n": 4}),
        ],
    ),
)
def test_symbolic_shapes(name, shape, options):
    def function(x):
        y, pull_back = jax.vjp(ours(name, **options), x)
        return y, pull_back(y)[0]

    x = random((3, 4, 6), "float32")
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), x.dtype)
    y, back = jax.export.export(jax.jit(function), platforms=["cpu"])(symbolic).call(x)
    assert_close(y, from_scipy(name, **options)(x), 1e-6)
    assert_close(back, jax.jit(function)(x)[1], 1e-6)


@pytest.mark.parametrize(("name", "size"), [("fft", "m"), ("irfft", "2*m - 2"), ("dct", "m")])
def test_a_symbolic_length_traces_but_as_in_jax_does_not_lower(name, size):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("4, m"), "float32")
    assert str(jax.eval_shape(ours(name), x).shape[1]) == size
    (entry,) = jaxgpu.explain(ours(name), x, target="sm_90").operations
    assert entry.reason == "a shape is symbolic"
    with pytest.raises(NotImplementedError, match="symbolic length"):
        jax.export.export(jax.jit(ours(name)), platforms=["cpu"])(x)


@pytest.mark.parametrize("kind", ["explicit", "manual"])
@pytest.mark.parametrize("name", sweep(["irfft2"], ["rfft2", "idstn"]))
def test_a_sharded_batch(name, kind):
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu")[:4])
    options = {"s": (3, 6), "axes": (1, 2), "norm": "ortho"}
    x = random((8, 4, 5), "float32")

    def both(x):
        y, pull_back = jax.vjp(ours(name, **options), x)
        return y, pull_back(y)[0]

    expected, function = jax.jit(both)(x), both
    if kind == "manual":
        function = jax.shard_map(both, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
    with jax.set_mesh(mesh):
        got = jax.jit(function)(jax.device_put(x, NamedSharding(mesh, P("batch"))))
    for a, b in zip(got, expected, strict=True):
        assert a.sharding.spec[0] == "batch"
        assert_close(a, b, 1e-6)


def test_a_cosine_transform_of_an_axis_that_an_explicit_mesh_divides():
    mesh = jax.make_mesh((2,), ("a",), (AxisType.Explicit,), devices=jax.devices("cpu")[:2])
    x = random((8, 8), "float32")
    with jax.set_mesh(mesh):
        y = jaxgpu.dctn(jax.device_put(x, NamedSharding(mesh, P("a"))))
    assert y.sharding.spec[0] == "a"
    assert_close(y, from_scipy("dctn")(x), 4e-7)
