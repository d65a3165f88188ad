"""Fusion reaches all the code within `accelerate` and no other, and no program makes it raise."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify, io_callback
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._jaxprs import every_equation
from jaxgpu._rewrite import lowering
from jaxgpu._rewrite.notes import fusion_notes_on
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.primitive import OPERATIONS
from tests.accelerate.checks import assert_same, kernel_calls, lowered, operations, plain, signal
from tests.checks import platform
from tests.exports.test_exports import programs
from tests.fusion.checks import evaluating, fused_lines, unfused
from tests.sweeps import sweep

X = signal((4, 16))
WINDOW = np.hanning(16).astype("float32")


@pytest.fixture(autouse=True)
def _always(tune):
    tune(ALWAYS)


@pytest.fixture
def evaluator():
    with evaluating():
        yield


@contextlib.contextmanager
def lowered_lines():
    """Yields a list that receives the lines of `Entry.fused` for the programs that are lowered."""
    lines = []

    def recording(*args, with_fusion=lowering.with_fusion):
        jaxpr = with_fusion(*args)
        for call in (each for each in every_equation(jaxpr) if each.primitive in OPERATIONS):
            lines.extend(line for note in fusion_notes_on(call) for line in note.fused)
        return jaxpr

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "with_fusion", recording)
        yield lines


def check(placement, *args):
    """Checks a placement's results, and returns what its lowering fuses, as `explain` must say."""
    with lowered_lines() as lines:
        got = jax.jit(placement(jaxgpu.accelerate))(*args)
    assert_same(got, unfused(placement(plain), *args))
    assert fused_lines(placement(jaxgpu.accelerate), *args) == lines
    return lines


def sides(lines):
    return [line.partition(":")[0] for line in lines]


def gated(x, rfft=jnp.fft.rfft):
    return rfft(x * WINDOW, 30).real / 16


GATED = ["before: mul", "after: real, div"]
direct = partial(gated, rfft=jaxgpu.rfft)


def export(function, x, *platforms):
    allowed = [
        jax.export.DisabledSafetyCheck.custom_call(each.call_target) for each in BACKENDS.values()
    ]
    jitted = jax.jit(jaxgpu.accelerate(function))
    return jax.export.export(jitted, platforms=platforms, disabled_checks=allowed)(x)


def reopened(exported):
    return jax.export.deserialize(bytearray(exported.serialize()))


def test_an_export_opens_and_runs(kernels):
    exported = export(gated, X, platform())
    assert "multiply" not in operations(exported.mlir_module())
    assert_same(reopened(exported).call(X), unfused(gated, X))


def test_an_export_that_works_in_place_opens_and_runs(kernels):
    def steps(x):
        return lax.fori_loop(0, 3, lambda _, z: jnp.fft.fft(z * WINDOW, norm="ortho"), x * 1j)

    exported = export(steps, X, platform())
    assert "output_operand_alias<" in exported.mlir_module()
    assert_same(reopened(exported).call(X), unfused(steps, X))


def test_each_platform_of_an_export_has_its_own_fusion(on_cpu, monkeypatch):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")
    with lowered_lines() as lines:
        exported = export(jax.jit(plain(gated)), X, "cpu", "cuda", "tpu")
    assert lines == GATED
    assert len(programs(exported.serialize())) == 2
    assert operations(exported.mlir_module())["multiply"] == 2
    assert_same(reopened(exported).call(X), unfused(gated, X))


@pytest.mark.parametrize(("kind", "fused"), [(AxisType.Explicit, GATED), (AxisType.Auto, [])])
def test_an_export_is_fused_where_it_knows_the_shards(emulator, kind, fused):
    sharding = NamedSharding(AbstractMesh((4,), ("x",), (kind,)), P("x"))
    with lowered_lines() as lines:
        exported = export(direct, jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=sharding), "cpu")
    assert lines == fused
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (kind,), devices=jax.devices("cpu")[:4])):
        got = jax.jit(reopened(exported).call)(jax.device_put(X, P("x")))
    assert_same(jnp.asarray(np.asarray(got)), unfused(gated, X))


@pytest.mark.parametrize("shape", ["n, 16", "4, 16"])
def test_symbolic_shapes_stay_unfused_in_an_export(evaluator, shape):
    def function(args):
        x, y = args
        return direct(x * y.shape[0] + y.sum()), jnp.tile(direct(x)[:1], (y.shape[0], 1))

    types = jax.export.symbolic_args_specs((X, X), (shape, "n, 16"))
    assert_same(export(function, types, "cpu").call((X, X)), unfused(function, (X, X)))


def test_the_cpu_s_kernels_stay_one_for_one(on_cpu):
    def function(x):
        return jaxgpu.irfft(jaxgpu.rfft(x * WINDOW) * 2j) / 3

    ours, theirs = (lowered(a(function), X) for a in (jaxgpu.accelerate, plain))
    assert operations(ours) == operations(theirs)
    assert kernel_calls(ours) == 2
    assert fused_lines(jaxgpu.accelerate(function), X) == []


SHARED = jax.jit(direct)
# Each of these has a placement, and says whether one call takes fused code.
PLACES = {
    "nowhere": (lambda a: direct, False),
    "a direct call": (lambda a: a(direct), True),
    "the call alone": (lambda a: partial(gated, rfft=a(jnp.fft.rfft)), False),
    "all but the call": (lambda a: lambda x: a(jnp.real)(jaxgpu.rfft(a(jnp.square)(x))), False),
    "the first use": (lambda a: lambda x: SHARED(a(SHARED)(x)), True),
    "the second use": (lambda a: lambda x: a(SHARED)(SHARED(x)), True),
    "within a jit": (lambda a: jax.jit(lambda x: a(gated)(x + 1) + 1), True),
    "around a jit": (lambda a: lambda x: a(jax.jit(plain(gated)))(x + 1) + 1, True),
}


@pytest.mark.parametrize("name", PLACES)
def test_only_code_within_accelerate_is_fused(evaluator, name):
    placement, is_fused = PLACES[name]
    lines = check(placement, X)
    assert sides(lines) == ["before", "after"] * is_fused
    assert "add" not in "".join(lines)


def test_explain_says_what_accelerate_would_fuse():
    (entry,) = jaxgpu.explain(gated, X, target="sm_90").candidates
    assert list(entry.fused) == GATED


def test_install_fuses_until_it_is_undone(evaluator):
    function = jax.jit(plain(direct))
    with lowered_lines() as lines, contextlib.ExitStack() as stack:
        stack.callback(jaxgpu.uninstall)
        jaxgpu.install()
        got = function(X)
        assert lines == fused_lines(function, X) == GATED
    with lowered_lines() as lines:
        assert_same(got, function(X))
    assert lines == fused_lines(function, X) == []


def with_own_gradient(function):
    wrapped = jax.custom_vjp(lambda x: function(x))
    wrapped.defvjp(lambda x: (function(x), None), lambda _, y: (function(y),))
    return wrapped


def checked(function):
    def checking(x):
        checkify.check(x.sum() > 0, "The sum is negative.")
        return function(x)

    return lambda x: checkify.checkify(checking)(x)[1]


def gradient(function):
    return jax.grad(lambda x: (function(x) ** 2).sum())


BODIES = {
    "scan": lambda f: lambda x: lax.scan(lambda c, y: (f(c) + y, c), x, jnp.stack([x, x])),
    "while": lambda f: lambda x: lax.while_loop(lambda c: c.sum() > 20, f, x),
    "cond": lambda f: lambda x: lax.cond(x.sum() > 0, f, jnp.sin, x),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "custom_vjp": lambda f: gradient(with_own_gradient(f)),
    "checkify": checked,
    "jits": lambda f: jax.jit(jax.jit(jax.jit(f))),
    "vmap": lambda f: lambda x: jax.vmap(f)(x[None]),
}


@pytest.mark.parametrize("is_around", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_the_bodies_of_jax_s_primitives_are_fused(evaluator, name, is_around):
    body = BODIES[name]
    lines = check(lambda a: a(body(plain(gated))) if is_around else body(a(gated)), X)
    assert set(sides(lines)) == {"before", "after"}


def test_checkify_finds_an_error_in_fused_code(evaluator):
    function = jaxgpu.accelerate(lambda x: jnp.log(gated(x) - 9))
    error, _ = jax.jit(checkify.checkify(function, checkify.nan_checks))(X)
    assert "nan generated by primitive: log" in error.get()


def printing(number, x):
    jax.debug.print("{0}", number, ordered=True)
    return jnp.cos(x)


def calling_back(number, x):
    return io_callback(lambda x: print(number) or np.cos(x), jax.typeof(x), x, ordered=True)


@pytest.mark.parametrize("say", [printing, calling_back])
def test_effects_keep_their_order(evaluator, capsys, say):
    def function(x):
        y = jnp.fft.fft(x * WINDOW).real
        z = gated(y * say(1, y))
        scale = say(2, x)
        jax.jit(lambda z: say(3, gated(z * 2)))(z)
        say(4, x)
        return z * scale, y * scale

    expected = unfused(function, X)
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == list("1234")
    with lowered_lines() as lines:
        assert_same(jax.jit(jaxgpu.accelerate(function))(X), expected)
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == list("1234")
    assert lines


@pytest.mark.parametrize("is_argument", [False, True])
def test_reads_and_writes_of_a_ref_keep_their_order(evaluator, is_argument):
    def function(x, ref=None):
        ref = jax.new_ref(x) if ref is None else ref
        y = gated(ref[...] * x)
        earlier = ref[...]
        ref[...] = y * earlier
        return gated(earlier + ref[...]) * ref[...]

    results = []
    with lowered_lines() as lines:
        for a in (plain, jaxgpu.accelerate):
            refs = [jax.new_ref(jnp.asarray(X))] * is_argument
            results.append((jax.jit(a(function))(X, *refs), [ref[...] for ref in refs]))
    assert_same(*results)
    assert lines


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
