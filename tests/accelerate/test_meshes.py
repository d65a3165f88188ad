"""These tests check that `accelerate` keeps a mesh's values and shardings, and adds no gather."""

import jax
import jax.numpy as jnp
import jax.scipy.fft
import jax.scipy.signal
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.accelerate.checks import XLA, affine, mixture, recurrence, routes, signal
from tests.meshes.checks import compile_on, make_mesh, on_host_devices, traffic_of, with_vjp
from tests.sweeps import sweep

pytestmark = [on_host_devices, pytest.mark.usefixtures("always")]


def gathered_bytes(compiled):
    return sum(size for kind, size in traffic_of(compiled) if kind == "all-gather")


def run_both(kind, function, x, spec):
    """Checks that kernels give JAX's values, and returns the two executables and results."""
    (theirs, placed), (ours, _) = (
        compile_on(kind, f, [x], [spec]) for f in (function, jaxgpu.accelerate(function))
    )
    assert "jaxgpu_cpu_v1" in ours.as_text()
    expected, got = (jax.tree.leaves(each(*placed)) for each in (theirs, ours))
    for y, wanted in zip(got, expected, strict=True):
        assert jax.typeof(y) == jax.typeof(wanted)
        np.testing.assert_allclose(y, wanted, rtol=0, atol=1e-11 * abs(np.asarray(wanted)).max())
    return theirs, ours, got


ALONG_ROWS = {
    "mixture": mixture,
    "dct": jax.scipy.fft.dct,
    "fftconvolve": lambda x: jax.scipy.signal.fftconvolve(x, x[:, :3], "same", axes=[1]),
    "cummax": lambda x: lax.cummax(x, 1) + lax.cumlogsumexp(x, 1),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    sweep(
        [("auto", "mixture"), ("explicit", "mixture")],
        [(kind, name) for kind in ("auto", "explicit") for name in list(ALONG_ROWS)[1:]],
    ),
)
def test_a_split_batch_needs_no_communication(kind, name):
    x = signal((8, 16), dtype="float64")
    _, ours, results = run_both(kind, with_vjp(ALONG_ROWS[name]), x, P("x"))
    assert traffic_of(ours) == []
    assert {y.addressable_shards[0].data.shape for y in results} == {(2, 16)}


@pytest.mark.parametrize(
    ("kind", "function", "shape"),
    sweep(
        [("auto", jnp.fft.rfft, (64,)), ("explicit", jnp.fft.fft2, (16, 16))],
        [
            ("auto", jnp.fft.fft, (64,)),
            ("auto", jnp.fft.fft2, (16, 16)),
            ("auto", lambda x: jnp.fft.irfft(jnp.fft.rfft(x, axis=0), axis=0), (32, 16)),
            ("auto", lambda x: jnp.cumsum(x, 0), (64, 4)),
            ("auto", lambda x: jnp.cumprod(x, 0), (64, 4)),
        ],
    ),
)
def test_a_split_working_axis_is_gathered_no_more_than_in_jax(kind, function, shape):
    theirs, ours, _ = run_both(kind, function, signal(shape, dtype="float64"), P("x"))
    assert gathered_bytes(ours) <= gathered_bytes(theirs)


def test_a_recurrence_over_split_steps_exchanges_only_totals():
    def states(x):
        return lax.associative_scan(affine, (jnp.cos(x), x))[1]

    traffic = [
        traffic_of(run_both("auto", states, signal((n, 2), dtype="float64"), P("x"))[1])
        for n in (16, 64)
    ]
    assert traffic[0] == traffic[1]


@pytest.mark.parametrize("kind", sweep(["explicit"], ["auto"]))
@pytest.mark.parametrize("inside", [False, True])
def test_shard_map_with_a_shared_gate(kind, inside):
    def local(x, gate):
        states = lax.associative_scan(affine, (jnp.broadcast_to(gate, x.shape), x), axis=1)[1]
        return mixture(states / 8)

    def gradient(function):
        return jax.jit(jax.grad(lambda *args: function(*args).sum(), (0, 1)))

    # JAX 0.11.2 crashes in compiling its own tree here, so the expected values are one device's.
    x, gate = signal((8, 16), dtype="float64"), np.full(16, 0.5)
    expected = gradient(local)(x, gate)
    with jax.set_mesh(make_mesh(kind)):
        mapped, accelerate = (
            jax.shard_map(in_specs=(P("x"), P()), out_specs=P("x")),
            jaxgpu.accelerate,
        )
        program = gradient(mapped(accelerate(local)) if inside else accelerate(mapped(local)))
        args = jax.device_put((x, gate), (P("x"), P()))
        assert routes(program.lower(*args).as_text()) == {"ours"}
        got = program(*args)
    for y, wanted, argument in zip(got, expected, args, strict=True):
        assert y.sharding.is_equivalent_to(argument.sharding, y.ndim)
        np.testing.assert_allclose(y, wanted, rtol=1e-9, atol=1e-12)


def test_a_tree_stays_with_xla_where_only_a_gather_could_join_its_steps():
    with jax.set_mesh(make_mesh("auto")):
        x = jax.device_put(signal((8, 16)), P("x", "y"))
        mapped = jax.shard_map(recurrence, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
        (entry,) = jaxgpu.explain(jaxgpu.accelerate(mapped), x).operations
        assert routes(jax.jit(jaxgpu.accelerate(mapped)).lower(x).as_text()) == XLA
    assert "gathered" in entry.reason


@pytest.mark.parametrize(("kind", "route"), [("auto", XLA), ("explicit", {"ours"})])
def test_an_export_has_kernels_only_where_it_knows_the_shards(kind, route):
    mesh = make_mesh(kind)
    x = jax.ShapeDtypeStruct((8, 16), "float32", sharding=NamedSharding(mesh, P("x")))
    allowed = [jax.export.DisabledSafetyCheck.custom_call("jaxgpu_cpu_v1")]
    with jax.set_mesh(mesh):
        function = jax.jit(jaxgpu.accelerate(mixture))
        exported = jax.export.export(function, platforms=["cpu"], disabled_checks=allowed)(x)
    assert routes(exported.mlir_module()) == route


def test_an_explicit_mesh_keeps_jax_s_refusal_of_a_split_scan():
    with jax.set_mesh(make_mesh("explicit")):
        x = jax.device_put(signal((8, 16)), P(None, "x"))
        with pytest.raises(Exception, match=r"(?i)shard") as refusal:
            jax.jit(recurrence)(x)
        with pytest.raises(refusal.type):
            jax.jit(jaxgpu.accelerate(recurrence))(x)
