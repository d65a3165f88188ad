"""Each private name or behaviour of JAX that `accelerate` relies on has a test here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax._src.interpreters import mlir as private_mlir
from jax.experimental import checkify, compute_on, io_callback, jet
from jax.experimental import pallas as pl
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from jaxgpu import _compat
from jaxgpu._jaxprs import every_equation
from jaxgpu._rewrite.walk import Region, bodies
from tests.accelerate import wrappers
from tests.accelerate.checks import assert_same, signal

pytestmark = pytest.mark.usefixtures("on_cpu")

X = signal((2, 3))


def test_no_name_is_missing():
    assert _compat.missing_names() == []


def test_jvp_jaxpr_leaves_out_the_tangents_that_are_zero():
    closed = jax.make_jaxpr(lambda x, y: (x * y, 2 * y))(X, X)
    jvp, changed = _compat.differentiated(closed, [True, False], False)
    assert changed == [True, False]
    assert_same(jaxpr_as_fun(jvp)(X, X + 1, X + 2), [X * (X + 1), 2 * (X + 1), (X + 2) * (X + 1)])
    assert _compat.differentiated(closed, [True, False], [False, True])[1] == [True, True]


def batched(wanted):
    """Returns what `batched` gives in a batching rule, for a jaxpr with one mapped result."""
    closed, found = jax.make_jaxpr(lambda x, y: (-x, -y))(X[:, 0], X[:, 0]), []

    def rule(axis, operands, dims):
        found.extend(_compat.batched(closed, axis, dims, wanted))
        return operands[0], dims[0]

    primitive = Primitive("probe")
    batching.fancy_primitive_batchers[primitive] = rule
    jax.vmap(primitive.bind, (1, None))(X, X[:, 0])
    return [aval.shape for aval in found[0].out_avals], list(found[1])


def test_batch_jaxpr2_leaves_the_mapped_axes_where_they_are():
    assert batched(None) == ([(2, 3), (2,)], [1, None])


def test_batch_jaxpr_axes_moves_the_mapped_axes():
    assert batched([0, None]) == ([(3, 2), (2,)], [0, None])


def test_checkify_jaxpr_checks_the_body_of_a_primitive():
    closed, primitive = jax.make_jaxpr(jnp.log)(X), Primitive("probe")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda x: [x])
    _compat.register_nan_check(primitive, lambda: "probe", lambda: closed)
    error, _ = checkify.checkify(primitive.bind, checkify.nan_checks)(-X)
    assert "primitive: log" in error.get()


def seen_within(wrap, probe):
    """Returns the answers that `probe` gives each time that `wrap` calls a function."""
    answers = set()
    wrap(lambda x: (answers.add(probe()), x * x)[1])(jnp.asarray(X))
    return answers


def in_a_kernel(f):
    def kernel(x, y):
        y[...] = f(x[...])

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(X.shape, X.dtype), interpret=True)


def in_late_rules(f):
    return jax.jit(wrappers.gradient(wrappers.layers(wrappers.with_vjp_rule(f))))


@pytest.mark.parametrize(
    ("wrap", "is_plain"),
    [
        (lambda f: f, True),
        (lambda f: jax.jit(jax.vmap(wrappers.gradient(f))), True),
        (in_late_rules, True),
        (in_a_kernel, False),
        (lambda f: in_a_kernel(jax.jit(f)), False),
        (lambda f: lambda x: jet.jet(f, (x,), ((x,),)), False),
        (jax.disable_jit(), False),
    ],
)
def test_the_stack_of_traces_shows_kernels_and_foreign_transformations(wrap, is_plain):
    assert seen_within(wrap, _compat.is_traced_plainly) == {is_plain}


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [(jax.vmap, (True, False)), (wrappers.gradient, (True, True)), (jax.jit, (False, True))],
)
def test_the_stack_of_traces_shows_eager_calls_and_derivatives(wrap, expected):
    answers = seen_within(wrap, lambda: (_compat.is_eager(), _compat.derivative_order() > 0))
    assert answers == {expected}


def test_a_scope_keeps_the_object_that_names_it_through_transformations():
    class Name(str):
        pass

    name = Name("scope")
    function = jax.vmap(wrappers.gradient(jax.named_scope(name)(jnp.sin)))
    equations = [e for e in jax.make_jaxpr(function)(X).eqns if e.primitive.name in ("sin", "cos")]
    assert len(equations) == 2
    assert all(any(each is name for each in _compat.scope_names(e)) for e in equations)


def test_offloaded_code_is_recognised():
    if hasattr(compute_on, "compute_on2"):
        offload = compute_on.compute_on("device_host")
    else:
        spaces = jax.memory.Space.Device
        offload = compute_on.compute_on(compute_type="device_host", out_memory_spaces=spaces)
    (equation,) = jax.make_jaxpr(offload(jax.jit(lax.cumsum)))(X).eqns
    assert Region.INSIDE.of_bodies(equation) is Region.FOREIGN


def with_state(x):
    return pl.run_state(lambda ref: ref.__setitem__(..., jnp.sin(ref[...])))(x)


def sharded(x):
    mesh, whole = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P()
    return jax.shard_map(jnp.sin, mesh=mesh, in_specs=whole, out_specs=whole)(x)


@pytest.mark.parametrize(
    "function",
    [
        *(wrap(jnp.sin) for wrap in (jax.jit, jax.checkpoint, wrappers.layers, wrappers.loop)),
        *(wrap(jnp.sin) for wrap in (wrappers.branch, wrappers.with_vmap_rule)),
        *(wrap(jnp.sin) for wrap in (wrappers.with_jvp_rule, wrappers.with_vjp_rule)),
        wrappers.gradient(wrappers.with_vjp_rule(jnp.sin, optimize_remat=True)),
        wrappers.gradient(wrappers.layers(jax.checkpoint(jnp.sin))),
        lambda x: lax.custom_linear_solve(jnp.negative, x, lambda _, b: -b),
        lambda x: jax.custom_derivatives.linear_call(lax.mul, lax.mul, x, x),
        with_state,
        sharded,
    ],
)
def test_the_pass_knows_the_names_of_jax_s_calls(function):
    equations = every_equation(jax.make_jaxpr(function)(X).jaxpr)
    calls = [each for each in equations if any(bodies(tuple(each.params.values())))]
    assert {Region.INSIDE.of_bodies(call) for call in calls} == {Region.INSIDE}


def test_lower_jaxpr_to_module_lowers_every_program(monkeypatch):
    def wrapper(lower, closed, for_export):
        seen.append(([each.primitive.name for each in closed.jaxpr.eqns], for_export))
        return lower(closed)

    seen, jitted = [], jax.jit(lambda x: lax.sin(x))
    monkeypatch.setattr(private_mlir, "lower_jaxpr_to_module", private_mlir.lower_jaxpr_to_module)
    _compat.wrap_module_lowering(wrapper)
    jitted(X)
    export.export(jitted)(X)
    assert seen == [(["sin"], False), (["sin"], True)]


def test_a_call_of_another_form_passes_the_hook_by(monkeypatch):
    monkeypatch.setattr(private_mlir, "lower_jaxpr_to_module", lambda *args, **options: options)
    _compat.wrap_module_lowering(pytest.fail)
    assert private_mlir.lower_jaxpr_to_module("name", jaxpr=3) == {"jaxpr": 3}


def holder_of(function):
    """Returns a function that binds a primitive, which `lower_in_place` lowers as `function`."""
    jaxpr, primitive = jax.make_jaxpr(function)(X).jaxpr, Primitive("probe")
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(lambda x: ([x], jaxpr.effects))

    def rule(ctx, *operands):
        return _compat.lower_in_place(ctx, jaxpr, lambda body, platform: body, operands)

    mlir.register_lowering(primitive, rule, cacheable=False)
    return jax.jit(lambda x: primitive.bind(x)[0])


def test_jaxpr_subcomp_emits_equations_and_passes_tokens_on():
    log = []

    def function(x):
        io_callback(lambda: log.append("called"), None, ordered=True)
        return -x

    assert_same(holder_of(function)(X), -X)
    jax.effects_barrier()
    assert log == ["called"]


def test_lower_per_platform_lowers_a_shared_jit_for_each_platform():
    by_platform = Primitive("by_platform")
    by_platform.def_abstract_eval(lambda x: x)
    for platform, function in [("tpu", jnp.cos), ("cpu", jnp.sin)]:
        mlir.register_lowering(by_platform, mlir.lower_fun(function, False), platform)
    holder = holder_of(jax.jit(by_platform.bind))
    exported = export.export(holder, platforms=["tpu", "cpu"])(X)
    assert "stablehlo.cosine" in exported.mlir_module()
    assert_same(exported.call(X), np.sin(X))
