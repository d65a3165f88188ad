"""`accelerate` changes the operations within it, and nothing else about a program."""

import dataclasses
import inspect
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.xla_metadata import set_xla_metadata

import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._runtime.tuning import tuned
from tests.accelerate.checks import (
    OURS,
    XLA,
    affine,
    assert_same,
    check,
    check_function,
    compilations,
    kernel_calls,
    loss_of,
    lowered,
    mixture,
    plain,
    product,
    recurrence,
    routes,
    signal,
    spectral,
    total,
)

pytestmark = pytest.mark.usefixtures("always", "on_cpu")

X = signal((3, 4))


def test_arguments_and_results_pass_through_as_they_are():
    given = ("text", 3, None, {"x": X}, np.sin)
    args, kwargs = jaxgpu.accelerate(lambda *args, **kwargs: (args, kwargs))(*given, fn=given)
    assert all(a is b for a, b in zip([*args, kwargs["fn"]], [*given, given], strict=True))


def test_updates_to_arguments_and_to_python_state_are_kept():
    @dataclasses.dataclass
    class Model:
        state: object
        calls: int = 0

        @jaxgpu.accelerate
        def step(self, log):
            self.state, self.calls = mixture(self.state), self.calls + 1
            log.append("called")

    def function(x):
        model, log = Model(x), []
        model.step(log)
        assert (model.calls, log) == (1, ["called"])
        return model.state

    assert routes(lowered(function, X)) == OURS
    assert_same(jax.jit(function)(X), jax.jit(mixture)(X))


def test_an_accelerated_function_keeps_its_name_and_signature():
    def function(x, norm="ortho"):
        """Transforms `x`."""
        return jnp.fft.fft(x, norm=norm)

    accelerated = jaxgpu.accelerate(jaxgpu.accelerate(function))
    assert (accelerated.__name__, accelerated.__doc__) == ("function", function.__doc__)
    assert (
        routes(jax.jit(accelerated, static_argnames="norm").lower(X, "forward").as_text()) == OURS
    )


def test_a_callable_pytree_keeps_its_leaves():
    def model(weights, x, norm=None):
        return mixture(weights * x)

    def placement(a):
        def function(x):
            gradient = jax.grad(lambda f: f(x).sum())(a(jax.tree_util.Partial(model, x + 1)))
            return jax.tree.leaves(gradient)

        return function

    accelerated = jaxgpu.accelerate(jax.tree_util.Partial(model, X))
    assert list(inspect.signature(accelerated).parameters) == ["x", "norm"]
    assert_same(jax.jit(accelerated)(X), jax.jit(model)(X, X))
    assert routes(lowered(placement(jaxgpu.accelerate), X)) == OURS
    assert_same(*(jax.jit(placement(a))(X) for a in (jaxgpu.accelerate, lambda f: f)))


def test_a_method_that_is_a_pytree_is_still_bound():
    @jax.tree_util.register_static
    class Decorated:
        def __call__(self, *args):
            return args

        def __get__(self, instance, owner):
            return partial(self, instance)

    class Model:
        method = jaxgpu.accelerate(Decorated())
        attribute = jaxgpu.accelerate(jax.tree_util.Partial(max, 0))

    model = Model()
    assert (model.method(1), model.attribute(1)) == ((model, 1), 1)


def test_a_value_that_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="takes a function, not ndarray"):
        jaxgpu.accelerate(X)


def test_an_exception_ends_the_acceleration():
    with pytest.raises(ZeroDivisionError):
        jaxgpu.accelerate(lambda: 1 / 0)()
    assert routes(lowered(plain(mixture), X)) == XLA


@pytest.mark.parametrize("function", [spectral, recurrence, total])
@pytest.mark.parametrize("inside_first", [True, False])
def test_a_jitted_function_that_is_shared_with_code_outside(function, inside_first):
    def placement(a):
        shared = jax.jit(plain(function))
        first, second = (a(shared), shared) if inside_first else (shared, a(shared))
        return lambda x: first(x) + second(x + 1)

    text = check(placement, X, route=OURS | XLA)
    assert kernel_calls(text) == kernel_calls(lowered(jaxgpu.accelerate(function), X))


@pytest.mark.parametrize("function", [mixture, total])
@pytest.mark.parametrize("order", [(plain, jaxgpu.accelerate), (jaxgpu.accelerate, plain)])
def test_a_jitted_function_is_compiled_once_for_each_side(function, order):
    shared = jax.jit(plain(function))
    with compilations() as texts:
        results = [a(shared)(X) for a in 2 * order]
    assert list(map(routes, texts)) == [XLA if a is plain else OURS for a in order]
    assert_same(results, results[::-1])


def route_on_another_thread():
    def route():
        with tuned(ALWAYS):
            return routes(lowered(plain(mixture), X))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(route).result()


def test_another_thread_is_untouched():
    assert jaxgpu.accelerate(route_on_another_thread)() == XLA


def test_install_reaches_every_thread(installed):
    assert route_on_another_thread() == OURS


@pytest.mark.parametrize("function", [mixture, total])
def test_install_and_uninstall_reach_a_function_that_was_compiled_earlier(function, request):
    request.addfinalizer(jaxgpu.uninstall)
    jitted, results = jax.jit(jax.grad(loss_of(function))), []
    with compilations() as texts:
        for switch in (jaxgpu.uninstall, jaxgpu.install, jaxgpu.install, jaxgpu.uninstall):
            switch()
            results.append(np.asarray(jitted(X)))
    assert list(map(routes, texts)) == [XLA, OURS]
    assert_same(results[1], results[0])
    np.testing.assert_array_equal(results[3], results[0])


def test_uninstall_leaves_accelerate_alone():
    def function(x):
        jaxgpu.uninstall()
        return mixture(x)

    check_function(function, X)


def test_ordered_effects_keep_their_order():
    log = []

    def say(word):
        io_callback(lambda: log.append(word), None, ordered=True)

    def body(x, _):
        say("b")
        return spectral(x), say("c")

    def placement(a):
        return lambda x: (say("a"), a(partial(lax.scan, body, length=2))(x)[0], say("d"))

    check(placement, X)
    jax.effects_barrier()
    assert "".join(log) == 2 * "abcbcd"


def test_a_callback_whose_result_is_unused_still_runs():
    seen = []
    jax.jit(jaxgpu.accelerate(lambda x: jax.debug.callback(seen.append, mixture(x))))(X)
    jax.effects_barrier()
    assert_same(seen, [jax.jit(mixture)(X)])


def test_refs():
    outer = jax.new_ref(jnp.zeros_like(X))

    def function(given):
        inner = jax.new_ref(spectral(given[...]))
        lax.fori_loop(0, 2, lambda *_: inner.__setitem__(..., total(inner[...])), None)
        given[...], outer[...] = recurrence(inner[...]), product(inner[...])

    def updated(f):
        given = jax.new_ref(jnp.asarray(X))
        jax.jit(f)(given)
        return given[...], outer[...]

    with compilations() as texts:
        got = updated(jaxgpu.accelerate(function))
    assert routes("".join(texts)) == OURS
    assert_same(got, updated(function))


def test_a_combine_that_reads_a_ref():
    def function(x):
        offset = jax.new_ref(x[0, 0])
        return lax.associative_scan(lambda p, q: p + q + offset[...], x)

    check(lambda a: jax.value_and_grad(loss_of(a(function))), X, route=None)


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_large_constants(kind):
    first, second, third = (kind(signal((512, 3, 4), seed)) for seed in range(3))

    def function(x):
        inner = jax.jit(lambda x: jax.scipy.signal.fftconvolve(x * first, second, "same", -1))
        return lax.associative_scan(affine, (third / 2, inner(x)), axis=2)[1] - first

    check_function(function, X)
    check(lambda a: jax.grad(loss_of(a(function))), X, tolerance=1e-4)


def test_results_that_are_operands_constants_or_repeated():
    def function(x, unused):
        y = jnp.fft.fft(x)
        return x, 1.5, y, y, *lax.associative_scan(lambda p, q: (q[0], p[1] + q[1]), (x, x))

    check_function(function, X, X, route=None)
    jax.jit(jaxgpu.accelerate(function), keep_unused=True)(X, X)


def test_donation():
    x = jnp.asarray(X) + 0
    y = jax.jit(jaxgpu.accelerate(mixture), donate_argnums=0)(x)
    assert x.is_deleted()
    assert_same(y, jax.jit(mixture)(X))


def test_random_keys():
    def function(key):
        keys = lax.associative_scan(lambda p, q: q, jax.random.split(key, 1))
        return spectral(jax.random.normal(keys[0], (8,)))

    check_function(function, jax.random.key(0))


def test_xla_metadata():
    with set_xla_metadata(label="kept"):
        text = check_function(lambda x: (x, mixture(x)), X)
    assert "kept" in text


def sorting(p, q):
    return lax.top_k(jnp.hstack([p, q]), 4)[0]


def test_what_stays_with_xla_is_no_fallback(kernels, monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")

    def function(x):
        scanned = lax.associative_scan(sorting, x), lax.associative_scan(jnp.maximum, x)
        return *scanned, lax.cummin(x)

    check(lambda a: jax.grad(loss_of(a(function))), X, route=XLA)


DIRECT = {
    "a transform": partial(jaxgpu.dct, type=3),
    "a convolution": lambda x: jaxgpu.fftconvolve(x, x),
    "an extremum": jaxgpu.cummax,
    "a complex cumlogsumexp": lambda x: jaxgpu.cumlogsumexp(x + 1j),
    "a built-in scan": lambda x: jaxgpu.associative_scan(affine, (x, x)),
    "a compiled combine": lambda x: jaxgpu.associative_scan(
        lambda p, q: (p[0] + q[0], p[1] + jnp.exp(p[0]) * q[1]), (x, x)
    ),
    "a fallback": partial(jaxgpu.associative_scan, sorting),
}


@pytest.mark.parametrize("name", DIRECT)
def test_a_direct_call_is_the_same_within_accelerate_on_the_cpu(on_cpu, name):
    def outcome(a):
        function = a(jax.value_and_grad(loss_of(jax.jit(plain(DIRECT[name])))))
        report = jaxgpu.explain(function, X, target="cpu")
        entries = [(entry.name, entry.reason, entry.replaces) for entry in report.operations]
        with warnings.catch_warnings(action="error"):
            return entries, report.candidates, lowered(function, X).partition("\n")[2]

    got = outcome(jaxgpu.accelerate)
    assert got == outcome(plain)
    assert got[1] == ()


@pytest.mark.parametrize(
    ("function", "first_parameter"),
    [(jnp.fft.fft, "a"), (lax.associative_scan, "fn"), (jax.scipy.fft.dct, "x")],
)
def test_a_patched_function_still_looks_like_itself(function, first_parameter):
    jaxgpu.accelerate(mixture)
    assert next(iter(inspect.signature(function).parameters)) == first_parameter
    assert f"def {function.__name__}(" in inspect.getsource(function)
    assert pickle.loads(pickle.dumps(function)) is function
    assert function.__doc__


def test_a_patched_function_can_be_jitted():
    check_function(lambda x: jax.jit(jnp.fft.fft, static_argnames="n")(x, 6), X)
