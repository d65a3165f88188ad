"""A compiled loop on a mesh keeps the values and the shardings, and adds no communication.

The kinds of mesh are those of `tests.meshes.checks`. In a "hidden" one, only `jit`'s `in_shardings`
split the arrays, so no type shows a mesh.
"""

from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.accelerate.checks import assert_same, compilations, plain
from tests.fusion.test_meshes import bytes_by_kind
from tests.loop.interfaces import EVERY_LOOP, assert_counts, loop_kernels, step, walk, xla_loops
from tests.loop.test_transformations import export
from tests.meshes.checks import compile_on, doubles, make_mesh, on_host_devices, with_vjp
from tests.sweeps import each_combination, sweep

pytestmark = [on_host_devices, pytest.mark.usefixtures("emulated")]
KINDS = ["auto", "explicit", "mixed", "hidden"]
each_kind = pytest.mark.parametrize("kind", sweep(KINDS[:2], KINDS[2:]))
LANES = P(None, "x")


@pytest.fixture
def emulated(emulator, tune, monkeypatch):
    tune(EVERY_LOOP)
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")


def compiled_on(kind, function, args, specs):
    if kind != "hidden":
        return compile_on(kind, function, args, specs)
    shardings = [NamedSharding(make_mesh(kind), spec) for spec in specs]
    return jax.jit(function, in_shardings=shardings).lower(*args).compile(), args


def check(kind, program, args, specs, *, kernels=1, loops=0, shardings=True):
    """Compares `jaxgpu.scan` with `lax.scan` on a mesh, and returns the bytes that it sends."""
    theirs, _ = compiled_on(kind, partial(program, lax.scan), args, specs)
    ours, placed = compiled_on(kind, partial(program, jaxgpu.scan), args, specs)
    got, expected = jaxgpu.wait(ours(*placed)), theirs(*placed)
    assert_same(got, expected, 1e-11)
    assert_counts(ours.as_text(), kernels, loops)
    for y, wanted in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert not shardings or y.sharding.is_equivalent_to(wanted.sharding, y.ndim)
    return bytes_by_kind(ours)


def both(scan, xs):
    return scan(step, xs[0], xs)


@each_combination(
    kind=KINDS,
    spec=[
        LANES,
        P(None, None, "x"),
        P(None, "x", "y"),
        P(None, "y", "x"),
        P(None, ("x", "y")),
        P(),
    ],
    quick=[*((kind, P(None, "x", "y")) for kind in KINDS), ("explicit", P(None, ("x", "y")))],
)
def test_split_lanes_need_no_communication(kind, spec):
    assert not check(kind, both, doubles((5, 8, 4)), [spec])


@each_kind
def test_lanes_that_vmap_puts_first(kind):
    def program(scan, xs):
        return jax.vmap(partial(both, scan))(xs)

    assert not check(kind, program, doubles((8, 5, 4)), [P("x", None, "y")])


@each_kind
def test_lanes_that_follow_an_axis_of_the_state(kind):
    def program(scan, xs):
        return scan(lambda c, x: step(c[::-1] * c[:1], x), xs[0], xs)

    assert not check(kind, program, doubles((5, 2, 8)), [P(None, None, "x")])


@pytest.mark.parametrize("lanes", [3, 7])
def test_uneven_shards(lanes):
    sent = check("uneven", lambda scan, xs: walk(scan, xs).sum(1), doubles((5, lanes)), [LANES])
    assert set(sent) <= {"all-reduce"}


@each_kind
def test_carries_and_operands_that_lack_some_lanes(kind):
    def program(scan, xs, gains, shared):
        def body(carry, x):
            count, row, state = carry
            row = jnp.cos(row) * gains + x[1]
            state = jnp.sin(state) * row + x[0] + count
            return (count + 1, row, state), (count, row, state)

        return scan(body, (0, gains, xs[0]), (xs, shared))

    args, specs = doubles((5, 8, 4), 4, 5), [P(None, "x", "y"), P("y"), P()]
    assert not check(kind, program, args, specs)


@each_kind
def test_results_that_are_uniform(kind):
    def program(scan, xs, shared):
        def body(carry, x):
            level = jnp.sin(carry[0]) + x[1]
            return (level, step(carry[1], x[0])[0]), (jnp.zeros_like(x[0]) + level, xs[0], 1.0)

        return scan(body, (0.0, xs[0]), (xs, shared))

    assert not check(kind, program, doubles((5, 8), 5), [LANES, P()], kernels=None)


@each_kind
def test_a_start_that_is_not_split(kind):
    def program(scan, xs):
        spec = P("x") if kind in ("explicit", "mixed") else None
        return scan(step, jnp.zeros(8, out_sharding=spec), xs)

    assert not check(kind, program, doubles((5, 8)), [LANES])


@each_kind
def test_a_state_that_is_split_with_inputs_that_are_not(kind):
    assert not check(kind, lambda scan, c, xs: scan(step, c, xs), doubles(8, (5, 8)), [P("x"), P()])


def leaky(scan, xs, decay, gains):
    return walk(scan, xs, lambda c, x: step(c * decay, x * gains))


@each_kind
def test_the_gradient_in_replicated_parameters(kind):
    def program(scan, *args):
        return with_vjp(partial(leaky, scan))(*args)

    sent = check(kind, program, doubles((5, 8, 4), (), 4), [LANES, P(), P()], kernels=2)
    assert sent <= Counter({"all-reduce": 5 * 8})


@each_kind
def test_a_sum_over_the_lanes_at_each_step(kind):
    def program(scan, xs):
        return scan(lambda c, x: (step(c, x)[0], c.sum()), xs[0], xs)

    assert check(kind, program, doubles((5, 64)), [LANES]) <= Counter({"all-reduce": 5 * 8})


@each_kind
def test_a_product_with_replicated_weights(kind):
    def program(scan, xs, weights):
        run = lambda xs, weights: walk(scan, xs, lambda c, x: step(c @ weights, x))  # noqa: E731
        return with_vjp(run)(xs, weights)

    sent = check(kind, program, doubles((5, 8, 3), (3, 3)), [LANES, P()], kernels=2)
    assert sent <= Counter({"all-reduce": 9 * 8})


@pytest.mark.parametrize("kind", ["auto", "hidden"])
@pytest.mark.parametrize("reverse", [False, True])
def test_split_steps(kind, reverse):
    program = partial(walk, reverse=reverse)
    check(kind, program, doubles((8, 4)), [P("x", "y")], shardings=False)


@each_kind
def test_a_split_axis_that_the_body_mixes(kind):
    program = partial(walk, body=lambda c, x: step(c - c.mean(), x))
    check(kind, program, doubles((3, 512)), [LANES], kernels=0, loops=1)
    # An axis this short fits one lane, and is gathered once if no type says that it is split.
    stays = kind in ("explicit", "mixed")
    counts = {"kernels": int(not stays), "loops": int(stays), "shardings": stays}
    check(kind, program, doubles((3, 4)), [LANES], **counts)


@pytest.mark.parametrize("kind", ["auto", "hidden"])
def test_a_constraint_in_the_body(kind):
    def body(c, x):
        return step(lax.with_sharding_constraint(c, NamedSharding(make_mesh(kind), P("x"))), x)

    program = partial(walk, body=body)
    assert not check(kind, program, doubles((5, 8)), [LANES], kernels=None, loops=None)


@pytest.mark.parametrize("spec", [P("y"), P("y", "x"), P(None, "x"), P()])
def test_a_reshard_in_the_body(spec):
    def body(c, x):
        c = step(c, jax.reshard(x, P("x")))[0]
        return c, jax.reshard(c, spec)

    def program(scan, c, xs):
        return scan(body, c, xs)

    check("explicit", program, doubles((8, 4), (5, 8, 4)), [P("x"), P()])


def mapped(program, specs, result_specs, **options):
    return lambda scan, *args: jax.shard_map(
        partial(program, scan), in_specs=specs, out_specs=result_specs, **options
    )(*args)


each_map = each_combination(
    kind=["auto", "explicit"],
    check_vma=[True, False],
    axis_names=[{"x", "y"}, {"x"}],
    quick=[("auto", True, {"x", "y"}), ("auto", False, {"x"}), ("explicit", True, {"x"})],
)


@each_map
def test_within_shard_map(kind, check_vma, axis_names):
    spec = P(None, "x", "y" if "y" in axis_names else None)
    program = mapped(walk, spec, spec, check_vma=check_vma, axis_names=axis_names)
    args, specs = doubles((5, 8, 4)), [P(None, "x", "y")]
    # JAX itself gathers an explicit axis at the edge of a `shard_map` that leaves it out.
    edges = bytes_by_kind(compiled_on(kind, partial(program, lax.scan), args, specs)[0])
    assert not edges or (kind, axis_names) == ("explicit", {"x"})
    assert check(kind, program, args, specs) <= edges


@each_map
def test_the_gradient_in_replicated_parameters_within_shard_map(kind, check_vma, axis_names):
    run = mapped(leaky, (LANES, P(), P()), LANES, check_vma=check_vma, axis_names=axis_names)

    def program(scan, *args):
        return with_vjp(partial(run, scan))(*args)

    sent = check(kind, program, doubles((5, 8, 4), (), 4), [LANES, P(), P()], kernels=None)
    assert set(sent) == {"all-reduce"}


COLLECTIVES = {
    "psum": lambda x: lax.pcast(lax.psum(x, "x"), "x", to="varying"),
    "ppermute": lambda x: lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)]),
    "all_gather": lambda x: lax.all_gather(x, "x")[1],
    "axis_index": lambda x: x + lax.axis_index("x"),
}


@each_combination(
    name=COLLECTIVES,
    place=["input", "carry", "result"],
    quick=[("psum", "result"), ("psum", "carry"), ("ppermute", "input"), ("axis_index", "carry")],
)
def test_a_collective_in_the_body(name, place):
    def at(where, x):
        return COLLECTIVES[name](x) if where == place else x

    def body(c, x):
        c, y = step(at("carry", c), at("input", x))
        return c, at("result", y)

    stays = name != "axis_index" and (name != "psum" or place == "carry")
    program = mapped(partial(walk, body=body), LANES, LANES)
    check("auto", program, doubles((5, 8)), [LANES], kernels=int(not stays), loops=int(stays))


@pytest.mark.parametrize("kind", ["auto", "explicit"])
@pytest.mark.parametrize("has_mesh", [False, True])
def test_an_eager_call(kind, has_mesh):
    mesh, (xs,) = make_mesh(kind), doubles((5, 8))
    start, xs = jax.device_put(
        (xs[0], xs), (NamedSharding(mesh, P("x")), NamedSharding(mesh, LANES))
    )
    with jax.set_mesh(mesh if has_mesh else None), compilations() as texts:
        got, expected = jaxgpu.scan(step, start, xs), lax.scan(step, start, xs)
    assert xla_loops("".join(texts)) == 1
    assert_same(got, expected, 1e-11)
    assert [y.sharding for y in got] == [y.sharding for y in expected]


def test_pmap():
    (xs,) = doubles((4, 5, 2))
    with compilations() as texts:
        got = jax.pmap(partial(walk, jaxgpu.scan), backend="cpu")(xs)
    assert_counts("".join(texts), 1, 0)
    np.testing.assert_allclose(got, jax.vmap(partial(walk, lax.scan))(xs), 1e-11)


@pytest.mark.parametrize(("kind", "count"), [(AxisType.Explicit, 1), (AxisType.Auto, 0)])
def test_an_export_has_a_kernel_where_it_knows_the_shards(kind, count):
    (xs,), sharding = doubles((5, 8)), NamedSharding(AbstractMesh((4,), ("x",), (kind,)), LANES)
    shape = jax.ShapeDtypeStruct(xs.shape, xs.dtype, sharding=sharding)
    exported = export(partial(walk, jaxgpu.scan), shape, "cpu")
    assert loop_kernels(exported.mlir_module()) == count
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (kind,), devices=jax.devices("cpu")[:4])):
        got = jax.jit(exported.call)(jax.device_put(xs, LANES))
    np.testing.assert_allclose(got, jax.jit(plain(partial(walk, lax.scan)))(xs), 1e-11)


def test_explain_gives_what_each_device_runs():
    with jax.set_mesh(make_mesh("explicit")):
        xs = jax.device_put(doubles((5, 8))[0], LANES)
        (entry,) = jaxgpu.explain(partial(walk, jaxgpu.scan), xs, target="sm_90").operations
    assert (entry.name, entry.route) == ("scan", "cuda")
    assert "[5,2]" in entry.signature
