"""`accelerate` finds a selective scan by what it computes, and leaves a mere resemblance alone.

Most tests run the rewritten program in JAX's operations, which compiles no kernel.
"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import jaxgpu
from benchmarks.programs import PROGRAMS
from jaxgpu._rewrite.fusion.tuning import Tuning
from tests.accelerate.checks import affine, assert_same, lowered, operations
from tests.accelerate.conftest import installed  # noqa: F401
from tests.checks import platform, random
from tests.fusion.checks import check_fused, unfused
from tests.fusion.test_exports import export, reopened
from tests.meshes.checks import compile_on, make_mesh, on_host_devices
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("always")

BF16, F32 = jnp.bfloat16, jnp.float32
SIZES = {"b": 2, "k": 3, "l": 19, "g": 2, "d": 8, "n": 4, "o": 1}


def arguments(wide="bld", narrow="bln", rates="dn", dtype="float32", steps=None, **sizes):
    """Returns `u`, `dt`, `A`, `B` and `C`, each of whose axes has a letter."""
    every = wide, steps or wide, rates, narrow, narrow
    shapes = [[(SIZES | sizes)[axis] for axis in axes] for axes in every]
    u, dt, a, b, c = (random(shape, dtype, seed) for seed, shape in enumerate(shapes))
    return u, abs(dt) / 4, -abs(a), b, c


def scanned(gates, terms, axis=1, reverse=False):
    elements = jnp.broadcast_arrays(gates, terms)
    return lax.associative_scan(affine, tuple(elements), axis=axis, reverse=reverse)[1]


def steps(u, dt, a, b):
    return jnp.exp(dt[..., None] * a), (dt * u)[..., None] * b[:, :, None]


def states(u, dt, a, b, reverse=False):
    return scanned(*steps(u, dt, a, b), reverse=reverse)


def read(h, c, **options):
    return jnp.einsum("bldn,bln->bld", h, c, **options)


def core(u, dt, a, b, c):
    return read(states(u, dt, a, b), c)


def layer(u, dt, a, b, c):
    y = core(u, jax.nn.softplus(dt + a[:, 0]), a, b, c)
    return (y + a[:, 1] * u) * jax.nn.silu(jnp.cos(u))


def names(function, *args):
    report = jaxgpu.explain(jaxgpu.accelerate(function), *args, target=platform())
    return [entry.name for entry in report.operations]


def check_taken(function, *args, count=1, **options):
    """Checks the route and the values, and returns the primitives that the calls have taken in."""
    assert names(function, *args) == ["selective_scan"] * count
    return set(" ".join(check_fused(function, *args, **options)).replace(",", "").split())


def check_declined(function, *args, **options):
    assert set(names(function, *args)) == {"linear_recurrence"}
    check_fused(function, *args, **options)


def cases(table, *quick):
    return pytest.mark.parametrize("name", sweep(quick, [x for x in table if x not in quick]))


def test_the_kernels_run_a_whole_layer(every_platform):
    assert check_taken(layer, *arguments()) >= {"softplus", "add", "logistic", "dot_general"}
    assert "exponential" not in operations(lowered(jaxgpu.accelerate(layer), *arguments()))


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_the_benchmark_is_one_call(target):
    args = jax.eval_shape(lambda: PROGRAMS["mamba"](False)[1])
    function = jaxgpu.accelerate(PROGRAMS["mamba"](True)[0])
    (entry,) = jaxgpu.explain(function, *args, target=target).operations
    assert (entry.name, entry.replaces) == ("selective_scan", "associative_scan")
    assert entry.route != "jax"
    before, after = "before: sub, softplus, mul, exp", "after: dot_general, mul, add, logistic"
    assert entry.fused == (before, after)


@pytest.mark.parametrize(
    ("wide", "narrow", "rates", "step", "frame"),
    sweep(
        [("odl", "onl", "dn", "odl", "odln"), ("blgd", "blgn", "g", "blg", "blgnd")],
        [
            ("bld", "bln", "dn", "bld", "bldn"),
            ("bdl", "bnl", "dn", "bdl", "bdln"),
            ("lbd", "lbn", "nd", "lbd", "lbdn"),
            ("ld", "ln", "dn", "ld", "nld"),
            ("bkld", "bkln", "kdn", "bkld", "bkldn"),
            ("dlkb", "nbkl", "n", "kl", "kdnbl"),
            ("bld", "ln", "bdn", "bld", "bldn"),
            ("blgd", "bln", "gdn", "blgd", "blgdn"),
            ("olgd", "olgn", "gdn", "olgd", "olgdn"),
        ],
    ),
)
def test_any_layout(evaluator, wide, narrow, rates, step, frame):
    def function(u, dt, a, b, c):
        own = "".join(axis for axis in frame if axis in step + rates)
        gates = jnp.exp(jnp.einsum(f"{step},{rates}->{own}", dt, a))
        gates = jnp.expand_dims(gates, [i for i, axis in enumerate(frame) if axis not in own])
        terms = jnp.einsum(f"{step},{narrow},{wide}->{frame}", dt, b, u)
        h = scanned(gates, terms, frame.index("l"))
        y = jnp.einsum(f"{narrow},{frame}->{wide}", c, h)
        return (u + y) * jax.nn.silu(u + 1), lax.index_in_dim(h, -1, frame.index("l"))

    assert "logistic" in check_taken(function, *arguments(wide, narrow, rates, steps=step))


def with_factors_in_any_order(u, dt, a, b, c):
    u, dt, b, c = u[..., None], dt[..., None], b[:, :, None], c[:, :, None]
    h = scanned(jnp.exp(-(0.5 * dt * abs(a))), b * dt * 3 * u * (b[..., :1] > 0), reverse=True)
    return (c * (h * jnp.arange(4))).sum(-1), h[:, 0]


def with_a_state_and_resets(u, dt, a, b, c, width=1):
    resets = u[..., :width, None] > 1
    h, last = jaxgpu.linear_recurrence(
        *steps(u, dt, a, b), a, axis=1, resets=resets, return_state=True
    )
    return read(h, c), last


def with_the_last_state_read_first(u, dt, a, b, c):
    h = states(u, dt, a, b)
    last = jnp.sin(h[:, -1])
    return last, read(h, jnp.tanh(c))


def with_half_precision_arrays(u, dt, a, b, c):
    u, dt, b, c = (x.astype(BF16).astype(F32) for x in (u, dt, b, c))
    return layer(u, dt, a, b, c).astype(BF16)


TAKEN = {
    "any order": with_factors_in_any_order,
    "state and resets": with_a_state_and_resets,
    "resets by channel": partial(with_a_state_and_resets, width=8),
    "last state first": with_the_last_state_read_first,
    "half precision arrays": with_half_precision_arrays,
    "no C": lambda u, dt, a, b, c: states(u, dt, a, b).sum(-1),
    "two step sizes": lambda u, dt, a, b, c: read(
        scanned(steps(u, dt * abs(u), a, b)[0], steps(dt, abs(u), a, b)[1] * u[..., None]), c
    ),
    "highest": lambda u, dt, a, b, c: read(states(u, dt, a, b), c, precision="highest"),
    "mixed dot": lambda u, dt, a, b, c: read(
        states(u, dt, a, b), c.astype(BF16), preferred_element_type=F32
    ),
    "vmap": lambda u, dt, a, b, c: jax.vmap(core, (None, None, 0, None, None))(
        u, dt, jnp.stack([a, 2 * a]), b, c
    ),
    "jit": lambda u, dt, a, b, c: jax.jit(read)(jax.jit(states)(u, dt, a, b), c),
    "scan": lambda u, *rest: lax.scan(lambda x, _: (layer(x, *rest), None), u, length=2)[0],
}


@cases(TAKEN, "any order", "state and resets", "last state first")
def test_other_spellings(evaluator, name):
    function, args = TAKEN[name], arguments()
    assert [x for x in names(function, *args) if x != "scan"] == ["selective_scan"]
    check_fused(function, *args, tolerance=1e-2 if "half" in name else 2e-5)


@pytest.mark.exhaustive
def test_stacked_layers(evaluator):
    check_taken(lambda u, *rest: layer(layer(u, *rest), *rest), *arguments(), count=2)


@pytest.mark.exhaustive
def test_double_precision(evaluator, x64):
    check_taken(layer, *arguments(dtype="float64"), tolerance=1e-13)


NEIGHBOURS = {
    "another skip": (lambda dt: dt, lambda y, u: y + 2 * jnp.sin(u)),
    "a skip that varies in time": (lambda dt: dt, lambda y, u: y + u * u),
    "another gate": (lambda dt: dt, lambda y, u: y * (u * jax.nn.sigmoid(2 * u))),
    "a rounded gate": (lambda dt: dt, lambda y, u: y * jax.nn.silu(u.astype(BF16))),
    "a second reader": (lambda dt: dt, lambda y, u: (y + u, y)),
    "another logaddexp": (lambda dt: jnp.logaddexp(dt, 1), lambda y, u: y),
    "a rounded softplus": (lambda dt: jax.nn.softplus(dt.astype(BF16)).astype(F32), lambda y, u: y),
    "a bias that varies in time": (lambda dt: dt + jnp.sin(dt), lambda y, u: y),
}


@cases(NEIGHBOURS, "another gate")
def test_other_neighbours_stay_outside_the_call(evaluator, name):
    before, after = NEIGHBOURS[name]

    def function(u, dt, *rest):
        return after(core(u, before(dt), *rest), u)

    taken = check_taken(function, *arguments(), tolerance=1e-2 if "rounded" in name else 2e-5)
    assert taken.isdisjoint({"softplus", "add", "logistic"})


def reading(use):
    return lambda u, dt, a, b, c: use(states(u, dt, a, b), c)


def changing(gates=lambda x: x, terms=lambda x: x):
    def function(u, dt, a, b, c):
        old = steps(u, dt, a, b)
        return read(scanned(gates(old[0]), terms(old[1])), c)

    return function


DECLINED = {
    "states returned": reading(lambda h, c: (read(h, c), h)),
    "first state returned": reading(lambda h, c: (read(h, c), h[:, 0])),
    "C needs the last state": reading(lambda h, c: read(h, c * h[:, -1, :1])),
    "two readouts": reading(lambda h, c: read(h, c) + read(h, c + 1)),
    "squared states": reading(lambda h, c: read(h * h, c)),
    "rounded states": reading(lambda h, c: read(h.astype(BF16).astype(F32), c)),
    "half precision dot": reading(partial(read, preferred_element_type=BF16)),
    "dot algorithm": reading(partial(read, precision=lax.DotAlgorithmPreset.F32_F32_F32)),
    "sum over time": reading(lambda h, c: h.sum(1)),
    "sum over two axes": reading(lambda h, c: h.sum((2, 3))),
    "C of each channel": reading(lambda h, c: (h * jnp.arange(32.0).reshape(8, 4)).sum(-1)),
    "several outputs": reading(lambda h, c: h @ c[0].T),
    "merged axes": reading(lambda h, c: read(h.reshape(2, 8, 4, 8).mT, c)),
    "other gates": changing(gates=jnp.tanh),
    "other terms": changing(terms=lambda x: x + 1),
    "no dt in the terms": lambda u, dt, a, b, c: read(
        scanned(steps(u, dt, a, b)[0], steps(u, u, a, b)[1]), c
    ),
    "transposed dt": lambda u, dt, a, b, c: read(
        scanned(steps(u, dt, a, b)[0], steps(u, dt.mT, a, b)[1]), c
    ),
    "A varies in time": lambda u, dt, a, b, c: core(u, dt, a * abs(b[:, :, None]), b, c),
    "rounded product": lambda u, dt, a, b, c: core(u.astype(BF16), dt.astype(BF16), a, b, c),
    "half precision": lambda *args: core(*(x.astype(BF16) for x in args)),
    "complex": lambda u, dt, a, b, c: core(u, dt, a * (1 + 1j), b + 0j, c),
    "gradient": jax.grad(lambda *args: (core(*args) ** 2).sum(), (0, 1, 2, 3, 4)),
}


@cases(DECLINED, "C needs the last state", "transposed dt", "rounded product", "gradient")
def test_a_resemblance_is_declined(evaluator, name):
    is_rounded = "half" in name or "rounded" in name
    check_declined(DECLINED[name], *arguments(l=8), tolerance=3e-2 if is_rounded else 2e-5)


@pytest.mark.parametrize(
    ("channels", "count", "name"),
    [(7, 4, "linear_recurrence"), (8, 256, "selective_scan"), (8, 257, "linear_recurrence")],
)
def test_the_limits_of_channels_and_states(evaluator, channels, count, name):
    assert Tuning().selective_channels == 8
    assert names(core, *arguments(d=channels, n=count)) == [name]


@pytest.mark.exhaustive
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 3, 4])
def test_a_value_that_is_not_finite_reaches_the_same_results(every_platform, operand, value):
    args = arguments()
    args[operand][1, 5, 2] = value
    got, expected = jax.jit(jaxgpu.accelerate(layer))(*args), unfused(layer, *args)
    assert_same(*(jnp.where(jnp.isfinite(y), y, jnp.nan) for y in (got, expected)))


@on_host_devices
@pytest.mark.parametrize("kind", sweep(["shard_map"], ["auto", "explicit"]))
def test_a_mesh_gets_the_call_only_within_shard_map(evaluator, kind):
    args, specs = arguments(b=8), [P("x"), P("x"), P(), P("x"), P("x")]
    function = layer
    if kind == "shard_map":
        function = jax.shard_map(layer, in_specs=tuple(specs), out_specs=P("x"))
    mesh = "auto" if kind == "auto" else "explicit"
    program, placed = compile_on(mesh, jaxgpu.accelerate(function), args, specs)
    with jax.set_mesh(make_mesh(mesh)):
        (name,) = names(function, *placed)
    assert name == ("selective_scan" if kind == "shard_map" else "linear_recurrence")
    assert_same(np.asarray(program(*placed)), np.asarray(unfused(layer, *args)))


@pytest.mark.exhaustive
def test_an_export_opens_and_runs(every_platform):
    u, *rest = arguments()
    exported = export(lambda x: layer(x, *rest), u, platform())
    assert "exponential" not in operations(exported.mlir_module())
    assert_same(reopened(exported).call(u), unfused(layer, u, *rest))


@pytest.mark.parametrize("how", sweep(["accelerate"], ["install"]))
@pytest.mark.parametrize("count", sweep([70], [16]))
def test_a_direct_call_and_its_gradient_are_unchanged(any_platform, request, count, how):
    def loss(*args):
        return (jaxgpu.selective_scan(*args, delta_softplus=True) ** 2).sum()

    function, args = jax.value_and_grad(loss, range(5)), arguments(n=count)
    expected = jax.jit(function)(*args)
    if how == "install":
        request.getfixturevalue("installed")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        got = jax.jit(function if how == "install" else jaxgpu.accelerate(function))(*args)
    assert_same(got, expected)


@pytest.mark.parametrize("count", [16, 70])
def test_accelerate_keeps_the_kernels_of_a_direct_gradient(count):
    def plans(function):
        shapes = (2, 19, 8), (2, 19, 8), (8, count), (2, 19, count), (2, 19, count)
        args = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        report = jaxgpu.explain(function, *args, target="sm_90")
        return [entry.fingerprint for entry in report.operations if entry.route == "cuda"]

    gradient = jax.grad(lambda *args: (jaxgpu.selective_scan(*args) ** 2).sum(), range(5))
    assert plans(jaxgpu.accelerate(gradient)) == plans(gradient) != []
