"""A loop that cannot be compiled stays a `lax.scan`, keeps its effects, and says why."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import io_callback

import jaxgpu
from jaxgpu._runtime import routes
from tests.accelerate.checks import assert_same, compilations, lowered
from tests.accelerate.wrappers import gradient
from tests.checks import random
from tests.loop.interfaces import (
    XS,
    check,
    every_loop,  # noqa: F401
    fallbacks_allowed,  # noqa: F401
    loop_kernels,
    mixing_step,
    reasons,
    states,
    step,
    walk,
)

pytestmark = pytest.mark.usefixtures("fallbacks_allowed")
compiling = pytest.mark.usefixtures("every_loop")
WIDE = random((9, 512), "float32")


def logged(record, x):
    return io_callback(record, None, x, ordered=True)


@compiling
@pytest.mark.parametrize(
    "effect", [jax.debug.callback, partial(jax.debug.callback, ordered=True), logged]
)
@pytest.mark.parametrize("is_used", [True, False])
def test_a_callback_runs_at_each_step(effect, is_used):
    seen = []

    def body(c, x):
        effect(lambda x: seen.append(float(x)), x[0])
        return step(c, x)

    def program(scan, xs):
        ys = walk(scan, xs, body)
        return ys if is_used else xs

    check(program, XS, kernels=0, loops=1)
    jax.effects_barrier()
    assert sorted(seen) == sorted(2 * XS[:, 0].tolist())
    assert reasons(partial(program, jaxgpu.scan), XS) == ["the body has side effects"]


@compiling
def test_debug_print(capsys):
    def body(count, _):
        jax.debug.print("{}", count, ordered=True)
        return count + 1, None

    assert jaxgpu.scan(body, 0, length=3)[0] == 3
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


@compiling
def test_a_pure_callback_keeps_its_own_batching():
    def body(c, x):
        return step(c, jax.pure_callback(lambda x: x - x.mean(), x, x, vmap_method="expand_dims"))

    check(partial(walk, body=body), XS, kernels=None, loops=None)


@compiling
def test_a_ref_that_the_body_updates():
    def program(scan, xs):
        total = jax.new_ref(xs[0])

        def body(c, x):
            total[...] += c
            return step(c, x)

        return walk(scan, xs, body), total[...]

    check(program, XS, kernels=None, loops=None)  # JAX may have made a carry of the ref.


@compiling
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_ref_that_outlives_the_loop(wrap):
    total = jax.new_ref(jnp.zeros(8))

    def body(c, x):
        total[...] += (c := step(c, x)[0])
        return c, None

    wrap(partial(walk, jaxgpu.scan, body=body))(XS)
    assert_same(total[...], states(XS).sum(0))


@compiling
def test_a_ref_within_the_body():
    def body(c, x):
        scratch = jax.new_ref(c)
        scratch[...] += x
        return step(scratch[...], x)

    check(partial(walk, body=body), XS, kernels=None, loops=None)


MIXTURES = {
    "concatenate|slice|roll": lambda c: jnp.roll(c, 1),
    "reduce_sum": lambda c: c - c.mean(),
    "dot_general": lambda c: jnp.tanh(c @ random((c.size, c.size), "float32") / 64),
    "sort": jnp.sort,
    "cumsum": lambda c: jnp.cumsum(c) / c.size,
    "fft": lambda c: jnp.fft.ifft(c).real,
}


@compiling
@pytest.mark.parametrize("names", MIXTURES)
def test_a_body_that_mixes_its_lanes_stays_a_loop(names):
    program = partial(walk, body=lambda c, x: (MIXTURES[names](c) + x,) * 2)
    check(program, WIDE[:3], kernels=0, loops=1)
    (reason,) = reasons(partial(program, jaxgpu.scan), WIDE)
    assert any(name in reason for name in names.split("|")), reason


@pytest.fixture
def reporting(every_loop, monkeypatch):  # noqa: F811
    """Gives a function that sets JAXGPU_FALLBACK. No fallback has been reported so far."""
    monkeypatch.setattr(routes, "_warned", set())
    return partial(monkeypatch.setenv, "JAXGPU_FALLBACK")


def test_a_fallback_warns_once(reporting):
    reporting("warn")
    with pytest.warns(RuntimeWarning, match="jaxgpu.scan runs JAX's operations.*Fix: ") as caught:
        [lowered(partial(walk, jaxgpu.scan, body=mixing_step), WIDE) for _ in range(2)]
    assert len(caught) == 1


def test_a_fallback_can_be_an_error(reporting):
    reporting("error")
    program = partial(walk, jaxgpu.scan, body=mixing_step)
    for function in (program, jax.jit(program), gradient(program), jaxgpu.accelerate(program)):
        with pytest.raises(jaxgpu.JaxGpuError, match=r"jaxgpu\.scan runs JAX's operations"):
            function(WIDE)
    assert reasons(program, WIDE)


def test_only_a_fallback_of_the_direct_function_is_reported(reporting):
    reporting("error")
    lowered(jaxgpu.accelerate(partial(walk, lax.scan, body=mixing_step)), WIDE)
    lowered(lambda xs: jaxgpu.scan(step, XS[0], xs), XS[:0])
    lowered(lambda xs: jaxgpu.scan(step, XS[0, :0], xs), XS[:, :0])
    lowered(lambda xs: jaxgpu.scan(lambda c, x: (c, jnp.sin(x)), None, xs), XS)
    lowered(lambda xs: gradient(partial(walk, jaxgpu.scan))(xs), XS)
    reporting("allow")
    with warnings.catch_warnings(action="error"):
        lowered(partial(walk, jaxgpu.scan, body=mixing_step), WIDE)


def test_a_bad_fallback_setting_is_reported(reporting):
    reporting("never")
    with pytest.raises(ValueError, match="JAXGPU_FALLBACK"):
        lowered(partial(walk, jaxgpu.scan), XS)


def test_accelerate_leaves_a_loop_that_xla_fuses_whole(kernels):
    """The direct function compiles it all the same, in either order of eager calls."""
    xs = jnp.asarray(XS[:3])
    program = partial(walk, xs=xs, unroll=True)
    assert reasons(lambda: jaxgpu.accelerate(program)(lax.scan)) == [
        "XLA's loop is likely to be faster"
    ]
    scans = {jaxgpu.accelerate(lax.scan): 0, jaxgpu.scan: 1, lax.scan: 0}
    for order in (scans, reversed(scans)):
        with compilations() as texts:
            for scan in order:
                texts.clear()
                program(scan)
                assert (bool(texts), loop_kernels("".join(texts))) == (True, scans[scan])


@pytest.mark.parametrize("unroll", [1, 2, True])
@pytest.mark.parametrize("transform", [lambda f: f, gradient])
def test_the_cpu_runs_the_program_that_jax_would(on_cpu, monkeypatch, unroll, transform):
    def text(scan):
        return lowered(lambda xs: transform(partial(walk, scan, unroll=unroll))(xs), XS)

    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    assert text(jaxgpu.scan) == text(jaxgpu.accelerate(lax.scan)) == text(lax.scan)
    assert reasons(partial(walk, jaxgpu.scan), XS) == ["loops are compiled only for a GPU"]
