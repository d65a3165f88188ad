"""Loops are compiled inside and outside each of JAX's transformations, and nowhere else."""

import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet
from jax.experimental import pallas as pl

import jaxgpu
from jaxgpu._runtime.backends import BACKENDS
from tests.accelerate.checks import assert_same, compilations, loss_of, lowered, plain
from tests.accelerate.conftest import always, installed  # noqa: F401
from tests.accelerate.wrappers import (
    branch,
    gradient,
    linearized,
    loop,
    tangent,
    transposed,
    with_custom_gradient,
    with_jvp_rule,
    with_jvp_rules,
    with_vjp_rule,
    with_vmap_rule,
)
from tests.checks import platform, random
from tests.loop.interfaces import (
    XS,
    assert_counts,
    check,
    check_function,
    check_placement,
    every_loop,  # noqa: F401
    loop_kernels,
    reasons,
    states,
    step,
    walk,
    xla_loops,
)
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("every_loop")


def direct(xs):
    return walk(jaxgpu.scan, xs)


def layers(f):
    """Puts a function within a loop that stays with XLA, because it has an effect."""

    def layer(x, _):
        jax.debug.callback(lambda: None)
        return f(x), None

    return lambda x: lax.scan(layer, x, length=2)[0]


def nested_vmap(f):
    return lambda x: jax.vmap(jax.vmap(f, 1), 2, -1)(x[:, :, None] * x[0, :3])


# Each name has a transformation, and how many loops of XLA's it has of its own.
TRANSFORMATIONS = {
    "jit": (jax.jit, 0),
    "vmap": (partial(jax.vmap, in_axes=1), 0),
    "vmap of vmap": (nested_vmap, 0),
    "jvp": (tangent, 0),
    "grad": (gradient, 0),
    "grad of jit": (lambda f: gradient(jax.jit(f)), 0),
    "vmap of grad": (lambda f: jax.vmap(gradient(f), 1), 0),
    "linearize": (linearized, 0),
    "linear_transpose": (transposed, 0),
    "grad of grad": (lambda f: gradient(gradient(f)), 0),
    "jvp of grad": (lambda f: tangent(gradient(f)), 0),
    "jacrev": (jax.jacrev, 0),
    "hessian": (lambda f: jax.hessian(loss_of(f)), 0),
    "checkpoint": (lambda f: gradient(jax.checkpoint(f)), 0),
    "while_loop": (loop, 1),
    "cond": (lambda f: gradient(branch(f)), 0),
    "scan": (layers, 1),
    "custom_jvp": (lambda f: gradient(with_jvp_rule(f)), 0),
    "custom_jvp's rule": (lambda f: gradient(jax.jit(with_jvp_rules(f))), 0),
    "custom_vjp": (lambda f: gradient(jax.jit(with_vjp_rule(f))), 0),
    "custom_gradient": (lambda f: gradient(jax.jit(with_custom_gradient(f))), 0),
    "custom_vmap": (lambda f: jax.vmap(with_vmap_rule(f), 1), 0),
}
PLACES = ("inside", "outside", "direct")


def placed(transform, place):
    """Returns a transformed loop, with `accelerate` in that place or with `jaxgpu.scan`."""
    if place == "outside":
        return jaxgpu.accelerate(transform(plain(states)))
    return transform(jaxgpu.accelerate(states) if place == "inside" else plain(direct))


@each_combination(
    name=TRANSFORMATIONS,
    place=PLACES,
    quick=[(name, PLACES[i % 3]) for i, name in enumerate(TRANSFORMATIONS)],
)
def test_a_transformation(name, place):
    transform, loops = TRANSFORMATIONS[name]
    program = jax.jit(placed(transform, place)).lower(XS)
    assert loop_kernels(program.as_text())
    assert_counts(program.as_text(), None, loops)
    assert_same(program.compile()(XS), jax.jit(transform(states))(XS))


EAGER = ["jit", "vmap of vmap", "jvp", "grad", "grad of jit", "grad of grad", "checkpoint"]


@each_combination(
    name=EAGER, place=PLACES, quick=[("grad", "inside"), ("grad", "direct"), ("jvp", "outside")]
)
def test_an_eager_transformation(name, place):
    transform, _ = TRANSFORMATIONS[name]
    function = placed(transform, place)
    with compilations() as texts:
        got = function(XS)
    assert loop_kernels("".join(texts)) >= 1 + name.count("grad")
    assert xla_loops("".join(texts)) == 0
    assert_same(got, jax.jit(transform(states))(XS))


@pytest.mark.parametrize("transform", [lambda f: f, gradient, partial(jax.vmap, in_axes=1)])
@pytest.mark.parametrize("function", [direct, jaxgpu.accelerate(states)])
def test_a_repeated_eager_call_compiles_no_more_than_jax(transform, function):
    def count(f):
        transform(f)(XS)
        with compilations(afresh=False) as texts:
            transform(f)(XS + 1)
        return len(texts)

    # JAX itself compiles the loops of an eager gradient anew, unless they lie in a `jit`.
    assert count(function) <= (count(states) if transform is gradient else 0)
    assert count(jax.jit(function)) == 0


def test_the_kernel_is_launched(emulator):
    before = emulator.calls("cuLaunchKernel") + emulator.calls("cuLaunchKernelEx")
    jaxgpu.wait(direct(XS))
    assert emulator.calls("cuLaunchKernel") + emulator.calls("cuLaunchKernelEx") == before + 1


def test_a_loop_within_the_body_of_another():
    def program(scan, xs):
        return scan(lambda c, x: step(walk(scan, x * c)[-1], x[0]), xs[0, 0], xs)

    check(program, random((4, 3, 8), "float32"), kernels=1)


def test_a_checkpointed_body():
    body = jax.checkpoint(step)
    check(lambda scan, xs: gradient(partial(walk, scan, body=body))(xs), XS, kernels=2)


def test_a_constant_that_the_body_closes_over():
    weights = jnp.asarray(XS[1])
    check(partial(walk, body=lambda c, x: step(c * weights, x * np.arange(8))), XS)


@pytest.mark.parametrize("function", [direct, jaxgpu.accelerate(states)])
def test_checkify(function):
    def error_of(f, xs):
        error = jax.jit(checkify.checkify(f, checkify.float_checks))(xs)[0].get()
        return error and error.partition(".")[0]

    bad = XS.copy()
    bad[4, 2] = np.inf
    assert error_of(function, XS) is None
    assert error_of(function, bad) == error_of(states, bad) is not None


def test_checkify_keeps_a_check_in_the_body():
    def body(c, x):
        checkify.check(x > -1, "{} is too small", x)
        return step(c, x)

    def error_of(scan):
        return jax.jit(checkify.checkify(partial(walk, scan, body=body)))(XS[:, 4])[0].get()

    assert error_of(jaxgpu.scan) == error_of(lax.scan) is not None


def test_jet_does_what_it_does_with_jax_s_loop():
    def outcome(f):
        try:
            return jet.jet(f, (XS,), ((XS, XS),))
        except KeyError as error:  # JAX has no rule for a loop.
            return str(error)

    np.testing.assert_equal(outcome(direct), outcome(states))


@pytest.mark.parametrize("function", [direct, jaxgpu.accelerate(states)])
def test_disable_jit(function):
    with jax.disable_jit(), compilations() as texts:
        got = function(XS)
    assert loop_kernels("".join(texts)) == 0
    assert_same(got, states(XS))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_debug_nans(wrap):
    with jax.debug_nans(True):
        assert_same(wrap(direct)(XS), states(XS))
        with pytest.raises(FloatingPointError):
            wrap(direct)(np.full_like(XS, np.inf))


@pytest.mark.parametrize(
    "setting",
    [
        partial(jax.enable_checks, True),
        partial(jax.checking_leaks),
        partial(jax.numpy_dtype_promotion, "strict"),
        partial(jax.numpy_rank_promotion, "raise"),
    ],
)
def test_a_strict_setting(setting):
    def function(xs):
        def body(carry, x):
            count, state = carry
            return (count + 1, step(state * xs[0, 0], x)[0]), (state.sum(), 1.0)

        return lax.scan(body, (0, xs[0]), xs)

    with setting():
        check_placement(
            lambda a: a(lambda xs: (function(xs), gradient(function)(xs))), XS, kernels=None
        )


@pytest.mark.parametrize("scan", [lax.scan, jaxgpu.scan])
def test_a_pallas_kernel_is_left_alone(scan):
    def kernel(xs, out):
        out[...] = walk(scan, xs[...])

    def function(xs):
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(xs.shape, xs.dtype), interpret=True)(xs)

    check_function(function, XS, kernels=0, loops=None)


def test_a_loop_around_a_pallas_kernel():
    def kernel(c, x, out):
        out[...] = jnp.sin(c[...]) + x[...]

    def body(c, x):
        return (pl.pallas_call(kernel, jax.typeof(c), interpret=True)(c, x),) * 2

    check_function(partial(walk, lax.scan, body=body), XS, kernels=0, loops=None)


def test_install(installed):  # noqa: F811
    function = jax.jit(gradient(plain(states)))
    with compilations() as texts:
        got = function(XS)
        assert_counts("".join(texts), 2, 0)
        jaxgpu.uninstall()
        texts.clear()
        assert_same(got, function(XS))
        assert_counts("".join(texts), 0, 2)


def test_a_function_that_was_traced_under_install_and_is_lowered_after_it(installed):  # noqa: F811
    traced = jax.jit(plain(states)).trace(XS)
    jaxgpu.uninstall()
    assert_same(traced.lower().compile()(XS), states(XS))


@pytest.mark.parametrize("wrap", [plain, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("transform", "loops"), [(lambda f: f, 1), (gradient, 2)])
def test_a_loop_outside_accelerate_is_untouched(wrap, order, transform, loops):
    def placement(a):
        shared = wrap(plain(states))
        first, second = [a(shared), shared][::order]
        return lambda xs: (transform(first)(xs), transform(second)(xs + 1))

    text = lowered(placement(jaxgpu.accelerate), XS)
    assert loop_kernels(text) == xla_loops(text) >= loops
    check_placement(placement, XS, kernels=None, loops=None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_loop_beside_the_direct_function_is_untouched(order):
    def program(scan, xs):
        return [walk(each, xs) for each in [scan, lax.scan][::order]]

    check(program, XS, kernels=1, loops=1)


def test_an_eager_loop_outside_accelerate_is_untouched():
    with compilations() as texts:
        gradient(direct)(XS)
        texts.clear()
        gradient(states)(XS)
    assert_counts("".join(texts), 0, 2)


def test_a_loop_on_another_thread_is_untouched():
    texts = []

    def body(c, x):
        thread = threading.Thread(target=lambda: texts.append(lowered(plain(states), XS)))
        thread.start()
        thread.join()
        return step(c, x)

    lowered(partial(walk, jaxgpu.scan, body=body), XS)
    assert_counts(texts[0], 0, 1)


OPERATIONS = {"fft": lambda x: jnp.fft.fft(x).real / 512, "cumsum": lambda x: jnp.cumsum(x) / 512}


@each_combination(
    name=OPERATIONS,
    place=["input", "carry", "result"],
    transform=[plain, gradient],
    quick=[("fft", "input", plain), ("fft", "carry", plain), ("cumsum", "result", plain)],
)
def test_an_operation_of_ours_in_the_body_keeps_its_kernel(always, name, place, transform):  # noqa: F811
    def at(where, x):
        return OPERATIONS[name](x) if where == place else x

    def body(c, x):
        c, y = step(at("carry", c), at("input", x))
        return c, at("result", y)

    function, xs = transform(partial(walk, lax.scan, body=body)), random((3, 512), "float32")
    check_function(function, xs, kernels=None, loops=None)
    text = lowered(jaxgpu.accelerate(function), xs)
    assert (loop_kernels(text) == 0, xla_loops(text) > 0) == (place == "carry",) * 2
    assert text.count("custom_call @jaxgpu") > loop_kernels(text)


@pytest.mark.parametrize("function", [jaxgpu.cumsum, lambda x: jaxgpu.fft(x).real])
@pytest.mark.parametrize("size", sweep([4], [64]))
def test_a_direct_function_in_the_body(function, size, monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    xs = random((3, size), "float32")
    check(partial(walk, body=lambda c, x: step(c, function(x))), xs)
    check(
        partial(walk, body=lambda c, x: step(function(c) / size, x)), xs, kernels=None, loops=None
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_donation(reverse):
    def program(scan, start, xs):
        return scan(lambda c, x: (step(c, x)[0], c), start, xs[::-1], reverse=reverse)

    start, xs = jnp.array(XS[0]), jnp.array(XS)
    function = jax.jit(partial(program, jaxgpu.scan), donate_argnums=(0, 1))
    assert_counts(function.lower(start, xs).as_text(), 1, 0)
    assert_same(function(start, xs), program(lax.scan, XS[0], XS))
    assert (start.is_deleted(), xs.is_deleted()) == (True, True)


def test_the_inputs_are_left_alone():
    start, xs = jnp.array(XS[0]), jnp.array(XS)
    jaxgpu.wait(jaxgpu.scan(step, start, xs))
    assert_same((start, xs), (XS[0], XS), 0)


def export(function, x, *platforms):
    allowed = [
        jax.export.DisabledSafetyCheck.custom_call(each.call_target) for each in BACKENDS.values()
    ]
    jitted = jax.jit(plain(function))
    exported = jax.export.export(jitted, platforms=platforms, disabled_checks=allowed)(x)
    return jax.export.deserialize(bytearray(exported.serialize()))


@pytest.mark.parametrize("function", [direct, jaxgpu.accelerate(states)])
@pytest.mark.parametrize(("transform", "count"), [(lambda f: f, 1), (gradient, 2)])
def test_an_export_opens_and_runs(function, transform, count):
    exported = export(transform(function), XS, platform())
    assert_counts(exported.mlir_module(), count, 0)
    assert_same(exported.call(XS), transform(states)(XS))


def test_install_alone_leaves_an_export_plain(installed):  # noqa: F811
    exported = jax.export.export(jax.jit(gradient(plain(states))))(XS)
    assert_counts(exported.mlir_module(), 0, 2)
    assert_counts(export(direct, XS, platform()).mlir_module(), 1, 0)
    reopened = jax.export.deserialize(exported.serialize(vjp_order=1))
    assert_same(reopened.call(XS), gradient(states)(XS))


@pytest.mark.parametrize("wrap", [plain, jax.jit])
def test_each_platform_of_an_export_has_its_own_loop(wrap):
    exported = export(wrap(direct), XS, "tpu", platform(), "rocm")
    assert loop_kernels(exported.mlir_module()) == 1
    assert xla_loops(exported.mlir_module())
    assert_same(exported.call(XS), states(XS))


@pytest.mark.parametrize("shape", ["n, 8", "9, n"])
def test_an_export_with_a_symbolic_shape_keeps_the_loop(shape, monkeypatch):
    xs = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), XS.dtype)
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    with pytest.raises(jaxgpu.JaxGpuError, match="a shape is symbolic"):
        export(direct, xs, platform())
    exported = export(jaxgpu.accelerate(states), xs, platform())
    assert_counts(exported.mlir_module(), 0, 1)
    assert_same(exported.call(XS), states(XS))


def test_explain_tells_operations_from_candidates():
    def function(xs):
        return states(direct(jaxgpu.accelerate(states)(xs)))

    report = jaxgpu.explain(function, XS, target="sm_90")
    assert [(each.name, each.route) for each in report.operations] == [("scan", "cuda")] * 2
    assert [(each.name, each.route) for each in report.candidates] == [("scan", "cuda")]
    assert reasons(function, XS) == []
