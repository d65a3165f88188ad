"""These tests put JAX's transformations round `selective_scan`, and round the loop in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, jet

import jaxgpu
from jaxgpu._runtime.backends import BACKENDS
from tests.checks import platform, programs_of, run_kernels
from tests.selective.checks import functions
from tests.selective.oracles import arguments, assert_near, like, with_vjp
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform", "x64")
RESETS = np.arange(18)[:, None] == 5


def inputs(states=3):
    return arguments((2, 18, 4), states, "float64", groups=2)


def loss_of(function):
    return lambda x: sum(jnp.sin(y).sum() for y in function(x))


def compare(transformation, x):
    ours, exact = map(transformation, functions(resets=RESETS))
    assert_near(run_kernels(ours, x), jax.tree.map(np.asarray, jax.jit(exact)(x)), 1e-12)


def mapped(function, names, axis=0):
    def scaled(x):
        stacks = {name: jnp.stack([x[name], x[name] / 2], axis) for name in names}
        return jax.vmap(lambda own: function(x | own), axis)(stacks)

    return scaled


def along(function):
    return lambda x: jax.jvp(function, [x], [like(x)])


def pulled_back_twice(function):
    def twice(x):
        y, pull_back = jax.vjp(function, x)
        return jax.linear_transpose(pull_back, y)((like(x),))

    return twice


QUICK = {
    "grad of nested vmaps": lambda f: jax.grad(loss_of(mapped(mapped(f, ["A"], -1), ["u", "D"]))),
    "vmap of grad": lambda f: mapped(jax.grad(loss_of(f)), ["B", "delta_bias"], -1),
    "checkpoint": lambda f: jax.grad(loss_of(jax.checkpoint(f))),
    "jvp of grad": lambda f: along(jax.grad(loss_of(f))),
}
OTHERS = {
    "grad of grad": lambda f: jax.grad(loss_of(lambda x: jax.grad(loss_of(f))(x).values())),
    "grad of jvp": lambda f: jax.grad(loss_of(lambda x: along(f)(x)[1])),
    "jvp of jvp": lambda f: along(along(f)),
    "jacfwd": lambda f: lambda x: jax.jacfwd(lambda a: f(x | {"A": a}))(x["A"]),
    "jacrev": lambda f: lambda x: jax.jacrev(lambda a: f(x | {"A": a})[1])(x["A"]),
    "linearize": lambda f: lambda x: jax.linearize(f, x)[1](like(x)),
    "transpose of vjp": pulled_back_twice,
    "in a loop": lambda f: jax.grad(
        lambda x: jax.lax.fori_loop(0, 3, lambda _, h: f(x | {"h0": h})[1], x["h0"]).sum()
    ),
    **{f"vmap of {name}": lambda f, name=name: mapped(f, [name]) for name in inputs()},
}


@pytest.mark.parametrize("name", sweep(QUICK, OTHERS))
@pytest.mark.parametrize("states", sweep([3], [35]))
def test_transformations(name, states):
    compare((QUICK | OTHERS)[name], inputs(states))


def test_an_eager_gradient_is_the_compiled_one():
    x, (ours, _) = inputs(), functions()
    gradient = jax.grad(loss_of(ours))
    assert_near(gradient(x), jax.tree.map(np.asarray, jax.jit(gradient)(x)))


def test_the_transpose_in_the_input_and_the_state_is_the_gradient():
    x, (ours, _) = inputs(), functions()
    linear, cotangent = {name: x[name] for name in ("u", "h0")}, like(ours(x))
    transposed = jax.linear_transpose(lambda own: ours(x | own), linear)
    expected = with_vjp(ours)(x, cotangent)[1]
    assert_near(transposed(cotangent)[0], {name: np.asarray(expected[name]) for name in linear})
    with pytest.raises(NotImplementedError, match=r"use jax\.vjp"):
        jax.linear_transpose(lambda a: ours(x | {"A": a}), x["A"])(cotangent)


@pytest.mark.exhaustive
def test_jet_gives_the_derivatives_along_a_line():
    x, (ours, _) = inputs(), functions()
    function, step = (lambda a: ours(x | {"A": a})[0]), like(x["A"])
    _, (first, second) = jet.jet(function, [x["A"]], [[step, 0 * step]])
    expected = jax.jvp(lambda a: jax.jvp(function, [a], [step])[1], [x["A"]], [step])
    assert_near((first, second), jax.tree.map(np.asarray, expected), 1e-12)


def test_checkify_names_the_function():
    x, (ours, _) = inputs(), functions()
    x["u"][0, 0, 0], x["B"][:] = np.inf, 0
    error, _ = checkify.checkify(ours, checkify.nan_checks)(x)
    assert "jaxgpu.selective_scan" in error.get()


@pytest.mark.parametrize(("states", "kept"), [(16, 1), (256, 0)])
def test_a_gradient_needs_memory_in_proportion_to_the_inputs(states, kept):
    """It keeps the arguments, and checkpoints of the size of `u` where the states are few."""
    x, (ours, _) = arguments((2, 512, 512), states), functions(return_state=False)
    residuals = jax.tree.leaves(jax.eval_shape(lambda x: jax.vjp(ours, x)[1], x))
    assert (
        sum(each.size for each in residuals) == sum(map(np.size, x.values())) + kept * x["u"].size
    )
    for target in ("sm_90", "cpu"):
        for program in programs_of(with_vjp(ours), x, x["u"], target=target):
            assert program.statistics.workspace_bytes <= 16 * x["u"].nbytes


def test_an_export_holds_the_kernels_of_the_gradient():
    x, (ours, _) = inputs(), functions()
    allowed = [jax.export.DisabledSafetyCheck.custom_call(BACKENDS[platform()].call_target)]
    exported = jax.export.export(jax.jit(ours), platforms=[platform()], disabled_checks=allowed)(x)
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1))
    got, expected = (run_kernels(jax.grad(loss_of(f)), x) for f in (loaded.call, ours))
    assert_near(got, jax.tree.map(np.asarray, expected))


def test_a_symbolic_batch_and_length_fall_back_to_jax(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    x = arguments((2, 18, 4), 3, "float64", optional=())
    shapes = jax.export.symbolic_args_specs(x, {n: "..." if n == "A" else "b, t, ..." for n in x})
    gradient = jax.jit(jax.grad(lambda x: jaxgpu.selective_scan(**x, delta_softplus=True).sum()))
    exported = jax.export.export(gradient, platforms=[platform()])(shapes)
    assert_near(exported.call(x), jax.tree.map(np.asarray, gradient(x)), 1e-12)
