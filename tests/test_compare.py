"""These tests check what `compare` runs on each side, and what it prints and returns."""

import dataclasses
import math
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu import _compare, _measure, _switch
from jaxgpu._rewrite.tuning import ALWAYS
from tests.checks import random

NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def _one_round(monkeypatch, any_platform):
    monkeypatch.setattr(_compare, "_TIMING_SECONDS", 0)


@pytest.fixture
def compare(capsys):
    """Gives a `compare` that also returns the printed lines, by their labels."""

    def call(fn, /, *args, **kwargs):
        result = jaxgpu.compare(fn, *args, **kwargs)
        lines = capsys.readouterr().out.splitlines()
        return result, {line[:11].strip(): line[12:] for line in lines}

    return call


@pytest.fixture
def x(any_platform):
    return jnp.asarray(random((64, 256)))


def transform(x):
    return jnp.fft.fft(x)


def untraceable(x):
    return jnp.fft.fft(x) if x[0, 0].real < 100 else x


def by_side(plain, ours):
    """Returns a function whose result depends on whether it is accelerated."""
    return lambda: ours if _switch.is_on() else plain


def test_the_figures_are_printed_once_and_returned(compare, x, any_platform):
    result, lines = compare(transform, x)
    expected = np.asarray(transform(x), complex)
    gap = abs(np.asarray(jaxgpu.fft(x)) - expected).max()
    assert result.difference == pytest.approx(gap)
    assert result.relative_difference == pytest.approx(gap / abs(expected).max(), rel=1e-4)
    assert (result.taken, result.left, result.mismatches, result.jitted) == (1, 0, 0, True)
    assert result.speed_up == result.jax_seconds / result.jaxgpu_seconds
    assert ("CPU" in result.device) == (any_platform == "on_cpu")
    assert re.fullmatch(
        r"[\d.]+ m?s [\d.]+ m?s", f"{lines.pop('plain JAX')} {lines.pop('accelerate')}"
    )
    assert lines == {
        "device": result.device,
        "speed-up": f"{result.speed_up:.2f}x",
        "difference": f"at most {gap:.1e}, or {result.relative_difference:.1e} of the largest "
        "magnitude",
        "operations": "1 taken by jaxgpu's kernels, 0 left to XLA",
    }
    assert repr(result) == f"<Comparison: {lines['speed-up']}>"
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.taken = 2


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [jaxgpu.accelerate, lambda fn: jax.jit(jaxgpu.accelerate(fn)), jax.jit],
    ids=["accelerate", "jit of accelerate", "jit"],
)
def test_only_one_side_runs_our_kernels(compare, monkeypatch, request, x, wrap, installed):
    texts = []

    def lowering(context, function, arrays):
        with context():
            texts.append(function.lower(*arrays).as_text())
            return function(*arrays)

    monkeypatch.setattr(_compare, "_call_in", lowering)
    if installed:
        request.addfinalizer(jaxgpu.uninstall)
        jaxgpu.install()
    fn = wrap(transform)
    fn(x)
    result, _ = compare(fn, x)
    assert ["custom_call @jaxgpu" in text for text in texts] == [False, True] * 2
    assert (result.taken, result.left, _switch.is_on()) == (1, 0, installed)


@pytest.mark.parametrize(
    ("fn", "taken", "left", "text"),
    [
        (jnp.sin, 0, 0, "none taken, .*: no FFT, convolution or scan"),
        (lambda x: jnp.cumsum(x[0, :2].real), 0, 1, "none taken, .*: 1 left to XLA .*explain"),
        (lambda x: jnp.cumsum(transform(x)[0, :2].real), 1, 1, "1 taken .*, 1 left .*explain"),
    ],
)
def test_operations_that_are_not_taken(compare, x, fn, taken, left, text):
    result, lines = compare(fn, x)
    assert (result.taken, result.left) == (taken, left)
    assert re.match(text, lines["operations"])


def test_direct_calls_are_counted_apart(compare, x):
    result, lines = compare(jaxgpu.fft, x)
    assert (result.taken, result.left, lines["difference"]) == (0, 0, "none")
    assert lines["direct"].startswith("1 from jaxgpu's own functions")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    activation: object

    def __call__(self, x):
        return self.activation(jnp.cumsum(x * self.weights, 1))


def test_arguments_and_results_of_any_kind(compare, tune):
    tune(ALWAYS)

    def model(layer, batch, key, *, fn, target, n, records):
        assert (fn, target, records["a"][0]) == ("ortho", 2, 0)
        y = layer(batch["x"]) + jax.random.normal(key)
        narrow = [jnp.ones(2, dtype) for dtype in ("bfloat16", "float8_e4m3fn", "int4")]
        others = (layer, "text", None, 2**70, 1j, True, np.float32(2), records, batch["empty"])
        return jnp.fft.fft(y, n, norm=fn), y > 9, jax.random.split(key), narrow, others

    layer = Layer(random((256,), "float32"), jnp.tanh)
    batch = {"x": np.asarray(random((64, 256), "float32")), "empty": np.zeros((0, 3), jnp.bfloat16)}
    options = {"fn": "ortho", "target": 2, "n": np.int64(128), "records": np.zeros(1, [("a", int)])}
    result, _ = compare(model, layer, batch, jax.random.key(0), **options)
    assert (result.taken, result.mismatches, result.jitted) == (2, 0, True)
    assert result.relative_difference < 1e-5


@pytest.mark.parametrize("returned", [None, "text", np.zeros(0)])
def test_a_function_without_values_to_compare(compare, returned):
    result, lines = compare(lambda: returned)
    assert result.difference == 0
    assert lines["difference"].startswith("unknown, because the function returns no values")


@pytest.mark.parametrize(
    ("plain", "ours", "figures", "text"),
    [
        ([NAN, INF, -INF, 1], [NAN, INF, -INF, 1], (0, 0, 0), "none"),
        ([NAN, INF, 4, 1], [NAN, INF, 4, 2], (1, 0.25, 0), "at most 1.0e+00, or 2.5e-01"),
        ([NAN, INF, INF, 0], [1, -INF, NAN, 0], (0, 0, 3), "DIFFER at 3 of 4 values"),
        ([1, 2], [NAN, 1], (1, 0.5, 1), "DIFFER at 1 of 2 values; elsewhere at most 1.0e+00"),
        ([0, 1j], [0, -1j], (2, 2, 0), "at most 2.0e+00"),
        ([False, True], [True, True], (1, 1, 0), "at most 1.0e+00"),
        (np.uint8([255, 0]), np.uint8([0, 255]), (255, 1, 0), "at most 2.6e+02"),
        ([1, 2], [1], (INF, INF, 0), "DIFFER IN SHAPE"),
    ],
)
def test_differences(compare, monkeypatch, plain, ours, figures, text):
    monkeypatch.setattr(_measure, "_CHUNK", 3)
    result, lines = compare(by_side(np.array(plain), np.array(ours)))
    assert (result.difference, result.relative_difference, result.mismatches) == figures
    assert text in lines["difference"]


def test_a_large_result_does_not_hide_the_error_of_a_small_one(compare):
    result, _ = compare(by_side((1e6, 1.0), (1e6 + 8, 0.5)))
    assert (result.difference, result.relative_difference) == (8, 0.5)


def test_keys_are_compared_by_their_bits(compare):
    assert compare(by_side(jax.random.key(1), jax.random.key(3)))[0].difference == 2


@pytest.mark.parametrize(
    "fn",
    [
        untraceable,
        jaxgpu.accelerate(untraceable),
        lambda x: np.abs(np.asarray(transform(x))),
        lambda x: transform(x).block_until_ready(),
    ],
)
def test_a_function_that_cannot_be_jitted_runs_eagerly(compare, x, fn):
    result, lines = compare(fn, x)
    assert (result.jitted, result.taken, result.left) == (False, None, None)
    assert 0 < result.relative_difference < 1e-6
    assert lines["mode"].startswith("eager, because jax.jit cannot trace")


def test_an_eager_function_gets_device_arrays_and_its_integers_are_compared(compare):
    def fn(x):
        assert isinstance(x, jax.Array)
        return int(x[0]) + _switch.is_on()

    assert compare(fn, np.ones(2))[0].difference == 1


@pytest.mark.parametrize("jitted", [True, False])
def test_donated_arguments_survive(compare, x, jitted):
    step = jax.jit(transform, donate_argnums=0)
    result, _ = compare(step if jitted else lambda x: np.asarray(step(x)), x)
    assert (result.jitted, x.is_deleted()) == (jitted, False)
    assert result.relative_difference < 1e-6


def test_the_function_s_own_error_is_raised_alone(x):
    with pytest.raises(ValueError, match="norm") as raised:
        jaxgpu.compare(jnp.fft.fft, x, norm="wrong")
    assert raised.value.__context__ is None


def test_bad_arguments(x):
    with pytest.raises(TypeError, match=r"takes a function, .* compare\(fn, x\)"):
        jaxgpu.compare(x)
    with pytest.raises(TypeError, match=r"needs arrays and not ShapeDtypeStruct.*jaxgpu\.explain"):
        jaxgpu.compare(transform, x=jax.ShapeDtypeStruct((8,), "float32"))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: jaxgpu.compare(transform, x))(x)


@pytest.mark.parametrize(
    ("cost", "queues", "turns"),
    [
        (8, False, "abb"),
        (8, True, "abb"),
        (2**-7, False, "abb" * 43),
        (2**-7, True, "abb" + "aaaabbbbbbbb" * 11),
    ],
)
def test_the_sides_take_turns_until_the_time_is_up(monkeypatch, cost, queues, turns):
    ticks = []
    monkeypatch.setattr(_measure, "time", SimpleNamespace(perf_counter=lambda: cost * len(ticks)))
    functions = {"a": lambda: ticks.extend("a"), "b": lambda: ticks.extend("bb")}
    assert _measure.seconds_per_call_within(functions, 1, queues) == {"a": cost, "b": 2 * cost}
    assert "".join(ticks) == turns


def test_a_model_that_updates_its_state_is_jitted_and_left_alone():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Counter:
        calls: jax.Array

        def __call__(self, x):
            self.calls += 1
            return x * self.calls

    model = Counter(jnp.zeros(()))
    result = jaxgpu.compare(model, jnp.ones(4))
    assert (result.jitted, result.difference, float(model.calls)) == (True, 0, 0)
