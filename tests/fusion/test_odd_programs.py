"""No program makes fusion raise or go wrong, however odd or long it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.xla_metadata import set_xla_metadata

import jaxgpu
from tests.accelerate.checks import kernel_calls, lowered, operations, plain, signal
from tests.fusion.lowerings import WINDOW, X, check, direct, gated, lowered_lines, sides
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("always")


def through(dtype):
    return lambda x: x.astype(dtype).astype(x.dtype)


def closing_over(make, use):
    """Returns a function with a `jit` that closes over an array, and is inlined."""

    def function(x):
        with jax.ensure_compile_time_eval():
            constant = make()
        return jax.jit(lambda x: gated(use(x, constant)))(x)

    return function


def with_metadata(x):
    with set_xla_metadata(part="gate"):
        return x * x


ODD = {
    "a weak scalar": lambda x: x * jnp.sin(2.0),
    "a weak array": lambda x: jnp.cumsum(lax.full(x.shape, 2.0) * 3, 1) * 2 + x,
    "random numbers": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
    "moved keys": lambda x: x * jax.random.bits(jax.random.split(jax.random.key(0), 4)[::-1][0]),
    "a closed-over key": closing_over(
        lambda: jax.random.key(0), lambda x, key: x * jax.random.uniform(key, x.shape)
    ),
    "a closed-over array": closing_over(lambda: jnp.asarray(X), jnp.multiply),
    "an empty piece": lambda x: jnp.concatenate([x[:, :0] * 2, x, x[:, 16:]], 1),
    "an empty sum": lambda x: x + (x[..., None] * jnp.ones(0)).sum(-1),
    "an empty pad": lambda x: x + jnp.pad(x[:, :0], ((0, 0), (16, 0)), constant_values=2),
    "an empty split": lambda x: lax.split(x, (0, 16), 1)[1],
    "an empty roll": lambda x: x + jnp.concatenate([x[:, :0], x[:, :0]], 1).sum(),
    "an empty update": lambda x: lax.dynamic_update_slice(x, x[:, :0], (0, 3)),
    "an empty transform": lambda x: x + jaxgpu.fft(x[:0] * 2).real.sum(),
    "an empty gather": lambda x: x + x[:, np.zeros(0, int)].sum(),
    "float8": through(jnp.float8_e4m3fn),
    "a float8 product": lambda x: (x.astype(jnp.float8_e5m2) * 2).astype(x.dtype),
    "int4": through(jnp.int4),
    "float0": lambda x: jax.jvp(lambda i: x * i, (3,), (np.zeros((), jax.dtypes.float0),))[0],
    "a bit cast": lambda x: x.view("uint8")[:, ::-1][:, ::-1].view(x.dtype),
    "less precision": lambda x: lax.reduce_precision(x, 8, 20),
    "an accuracy": lambda x: lax.exp(x / 9, accuracy=lax.AccuracyMode.DEFAULT),
    "lists": lambda x: lax.pad(lax.slice(x, [0, 0], [4, 16], [1, 2]), 0.0, [(0, 0, 0), (0, 1, 1)]),
    "NumPy's integers": lambda x: lax.slice(x, np.zeros(2, int), np.array(x.shape)) ** np.int8(2),
    "a reshape that transposes": lambda x: lax.reshape(x, x.shape, (1, 0)),
    "a broadcast that transposes": lambda x: lax.broadcast_in_dim(x, x.shape[::-1], (1, 0)) * 2,
    "a fill": lambda x: jnp.take(x, np.arange(16) * 2, 1, fill_value=np.float32(3)),
    "a scattered function": lambda x: x.at[0].apply(jnp.sin).at[1].max(1.0).at[2].mul(2.0),
    "a barrier": lambda x: lax.optimization_barrier(x * 2),
    "a name": lambda x: checkpoint_name(x * 2, "doubled"),
    "metadata": with_metadata,
    "a token": lambda x: (lax.create_token(), x * 2)[1],
    "a callback": lambda x: jax.pure_callback(np.sin, jax.typeof(x), x * 2),
    "a platform's code": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
    "a placement": lambda x: jax.device_put(x * 2),
    "a product in a wider type": lambda x: (
        jnp.einsum(
            "ij,j->i", *(y.astype("bfloat16") for y in (x, WINDOW)), preferred_element_type=x.dtype
        )[:, None]
        + x
    ),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_code_next_to_an_operation_is_right(evaluator, name):
    check(lambda a: a(lambda x: ODD[name](jaxgpu.cumsum(ODD[name](x), 1))), X)


def test_a_literal_that_is_an_array_is_not_taken_for_a_number(evaluator):
    option = "jax_use_simplified_jaxpr_constants"
    if not hasattr(jax.config, option):
        pytest.skip("this version of JAX has no such literals")
    weights, before = np.arange(4, dtype="float32"), getattr(jax.config, option)
    jax.config.update(option, True)
    try:
        check(lambda a: a(lambda x: jaxgpu.cumsum(x * weights) * weights), X[0, :4])
    finally:
        jax.config.update(option, before)


def by_parts(z, scale):
    return lax.complex(scale(z.real), scale(z.imag))


SCALINGS = {
    "product": lambda z, r: z * r,
    "quotient": lambda z, r: 2.0 * (z / r),
    "parts": lambda z, r: by_parts(by_parts(z, lambda part: r * part), lambda part: part / 3),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_a_real_response_makes_a_convolution_however_jax_writes_the_product(evaluator, name):
    def function(x, response):
        return jnp.fft.irfft(SCALINGS[name](jnp.fft.rfft(x), response))

    assert "between" in sides(check(lambda a: a(function), X, signal((1, 9))))


def test_parts_with_different_factors_make_no_convolution(evaluator):
    def function(x):
        z = jnp.fft.rfft(x)
        return jnp.fft.irfft(lax.complex(z.real * 2, z.imag * 3))

    assert "between" not in sides(check(lambda a: a(function), X))


def test_a_weak_result_stays_weak(evaluator):
    assert check(
        lambda a: a(lambda x: jnp.cumsum(lax.broadcast(x, (16,)) * 2) * 3), jnp.asarray(2.0)
    )


@pytest.mark.parametrize("wrap", [plain, jax.jit, jax.checkpoint])
def test_the_layers_of_a_deep_model_are_fused_and_lowered_once(emulator, wrap):
    @jax.jit
    def layer(x):
        for _ in range(40):
            x = jnp.tanh(x @ np.eye(16, dtype="float32"))
        return gated(x)

    def model(x):
        for _ in range(100):
            x = wrap(plain(layer))(x)
        return gated(x)

    with lowered_lines() as lines:
        text = lowered(jaxgpu.accelerate(wrap(model)), X)
    assert sides(lines) == ["before", "after"] * 101
    # The last layer has a neighbour, and so is rewritten apart from the others.
    assert kernel_calls(text) == 3
    assert operations(text)["dot_general"] == 2 * 40


def test_calls_that_double_at_each_level_stay_calls(evaluator):
    function = jax.jit(direct)
    for _ in range(18):
        function = jax.jit(repeated(function, 2))
    assert len(lowered(jaxgpu.accelerate(function), X)) < 10**6


def repeated(step, count):
    def function(x):
        for _ in range(count):
            x = step(x)
        return x

    return function


# Most of these steps cost no instruction, or double the paths through the code.
STEPS = {
    "reshapes": lambda x: x.ravel().reshape(x.shape),
    "squares": lambda x: x * x,
    "maxima": lambda x: lax.max(x, -x),
    "sums": lambda x: x * 0.5 + x,
    "transposes": lambda x: x.T.T,
    "casts": lambda x: x.real.astype("bfloat16").astype(x.dtype),
    "rolls": lambda x: jnp.roll(x, 1, 1),
    "updates": lambda x: lax.dynamic_update_slice(x, jnp.ones((1, 1), x.dtype), (0, 0)),
}


@pytest.mark.parametrize("name", sweep(list(STEPS)[:3], list(STEPS)[3:]))
def test_a_chain_of_thousands_of_equations_lowers(evaluator, name):
    chain = repeated(STEPS[name], 550)

    def function(x):
        y = jnp.fft.ifft(chain(jnp.fft.fft(x))).real
        return chain(jnp.cumsum(jnp.where(chain(y) > x, x, 0), 1))

    assert lowered(jaxgpu.accelerate(function), X)


def test_a_concatenation_of_a_thousand_pieces_lowers(evaluator):
    def function(x):
        return jnp.fft.fft(lax.concatenate([jnp.full(1, i, x.dtype) for i in range(1000)], 0) * x)

    assert lowered(jaxgpu.accelerate(function), np.float32(2))
