"""`accelerate` works inside and outside each of JAX's transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_batching import sequential_vmap
from jax.experimental import checkify, jet, sparse

import jaxgpu
from tests.accelerate.checks import (
    OURS,
    affine,
    assert_same,
    check,
    check_eagerly,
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
from tests.accelerate.wrappers import (
    branch,
    gradient,
    layers,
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
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("always", "on_cpu")

FUNCTIONS = {each.__name__: each for each in (spectral, recurrence, product, total)}
X = signal((3, 4))
policies = jax.checkpoint_policies


def named(f):
    return lambda x: checkpoint_name(f(x), "kept") ** 2


TRANSFORMATIONS = {
    "vmap": jax.vmap,
    "vmap along the last axis": partial(jax.vmap, in_axes=1, out_axes=-1),
    "vmap of vmap": lambda f: lambda x: jax.vmap(jax.vmap(f, 1), 2)(x[:, :, None] * x[0]),
    "an unmapped vmap": lambda f: lambda x: jax.vmap(lambda _: f(x), out_axes=None)(x),
    "jvp": tangent,
    "grad": gradient,
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "grad of vmap": lambda f: gradient(jax.vmap(f, 1)),
    "vmap of grad": lambda f: jax.vmap(gradient(f), 1),
    "linearize": linearized,
    "linear_transpose": transposed,
    "grad of grad": lambda f: gradient(gradient(f)),
    "jvp of grad": lambda f: tangent(gradient(f)),
    "vmap of grad of grad": lambda f: jax.vmap(gradient(gradient(f))),
    "grad of jvp": lambda f: gradient(tangent(f)),
    "jvp of jvp": lambda f: tangent(tangent(f)),
    "jacrev": jax.jacrev,
    "jacfwd": jax.jacfwd,
    "hessian": lambda f: jax.hessian(loss_of(f)),
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "checkpoint of all": lambda f: gradient(jax.checkpoint(f, policy=policies.everything_saveable)),
    "checkpoint by name": lambda f: gradient(
        jax.checkpoint(named(f), policy=policies.save_only_these_names("kept"))
    ),
    "scan": lambda f: gradient(layers(f)),
    "scan of checkpoint": lambda f: gradient(layers(jax.checkpoint(f))),
    "scan, twice": lambda f: gradient(gradient(layers(f))),
    "while_loop": lambda f: tangent(loop(f)),
    "cond": lambda f: gradient(branch(f)),
    "vmap of cond": lambda f: jax.vmap(branch(f)),
    "map": lambda f: gradient(partial(lax.map, f)),
    "custom_jvp": lambda f: gradient(with_jvp_rule(f)),
    "custom_jvp in a jit": lambda f: gradient(jax.jit(with_jvp_rule(f))),
    "custom_vjp": lambda f: gradient(with_vjp_rule(f)),
    "custom_vjp in a scan": lambda f: gradient(layers(with_vjp_rule(f))),
    "custom_vjp with optimize_remat": lambda f: gradient(
        jax.checkpoint(with_vjp_rule(f, optimize_remat=True))
    ),
    "platform_dependent": lambda f: gradient(partial(lax.platform_dependent, cpu=f, default=f)),
    "custom_vmap": lambda f: jax.vmap(with_vmap_rule(f)),
    "sequential_vmap": lambda f: jax.vmap(sequential_vmap(f)),
    "named_call": lambda f: gradient(jax.named_call(f, name="inner")),
    "closure_convert": lambda f: lambda x: jax.closure_convert(f, x)[0](x),
}


@each_combination(
    transformation=TRANSFORMATIONS,
    function=FUNCTIONS,
    inside=[True, False],
    quick=[(name, list(FUNCTIONS)[i % 3], i % 2 == 0) for i, name in enumerate(TRANSFORMATIONS)],
)
def test_a_transformation(transformation, function, inside):
    transform, f = TRANSFORMATIONS[transformation], FUNCTIONS[function]
    check(lambda a: transform(a(f)) if inside else a(transform(f)), X)


@pytest.mark.parametrize("function", sweep([recurrence], [product]))
def test_a_third_derivative(function):
    check(lambda a: tangent(gradient(gradient(a(function)))), X[:1, :3])


def test_the_transpose_of_a_derivative_in_another_operand():
    def placement(a):
        def changes(terms):
            return jax.jvp(lambda gates: a(both_leaves)(gates, terms)[1], (X,), (X,))[1]

        return jax.vmap(lambda x: jax.linear_transpose(changes, x)(x))

    check(placement, np.stack([X, -X]))


def test_an_empty_batch():
    check(lambda a: jax.vmap(gradient(a(mixture))), X[:0], route=None)


EAGER = ["vmap of vmap", "jvp", "grad", "jvp of grad", "checkpoint", "scan", "custom_vjp"]


@each_combination(
    transformation=EAGER,
    function=FUNCTIONS,
    inside=[True, False],
    quick=[("grad", "spectral", True), ("grad", "recurrence", True), ("grad", "total", True)],
)
def test_an_eager_transformation(transformation, function, inside):
    transform, f = TRANSFORMATIONS[transformation], FUNCTIONS[function]
    check_eagerly(lambda a: transform(a(f)) if inside else a(transform(f)), X)


def test_an_eager_gradient_of_a_jitted_function():
    def function(x):
        return total(lax.fft(lax.fft(x, "RFFT", (4,)), "IRFFT", (4,)))

    check_eagerly(lambda a: gradient(a(jax.jit(plain(function)))), X)


@pytest.mark.parametrize("name", sweep(["grad", "checkpoint"], ["vmap", "jvp", "linearize"]))
def test_a_repeated_eager_call_compiles_nothing(name):
    def call(x):
        return TRANSFORMATIONS[name](jaxgpu.accelerate(mixture))(x)

    call(X)
    with compilations(afresh=False) as texts:
        call(X + 1)
    assert texts == []


@pytest.mark.parametrize("rule", [with_vjp_rule, with_jvp_rules, with_custom_gradient])
@pytest.mark.parametrize("function", [spectral, recurrence])
def test_a_custom_rule_that_is_traced_after_accelerate_has_returned(rule, function):
    check(lambda a: gradient(jax.jit(a(rule(function)))), X)


def test_a_custom_rule_keeps_its_options():
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def scaled(factor, x, unused=1.0):
        return factor * spectral(x)

    scaled.defvjp(
        lambda factor, x, _: (scaled(factor, x.value), None),
        lambda factor, _, dy: (factor * spectral(dy), None),
        symbolic_zeros=True,
    )
    check(lambda a: gradient(a(lambda x: scaled(3, x=x))), X)


def both_leaves(gates, terms):
    return lax.associative_scan(affine, (gates, terms))


@pytest.mark.parametrize("transform", [lambda f: f, gradient])
@pytest.mark.parametrize(
    ("in_axes", "out_axes"), [((None, 1), (None, 0)), ((1, None), (1, 0)), ((0, 1), 1)]
)
def test_vmap_of_some_operands(in_axes, out_axes, transform):
    args = [signal(4 if axis is None else (4, 4), i) for i, axis in enumerate(in_axes)]
    check(lambda a: transform(jax.vmap(a(both_leaves), in_axes, out_axes)), *args)


def test_vmap_of_one_operand_of_a_convolution():
    def placement(a):
        convolve = a(jax.scipy.signal.fftconvolve)
        return jax.grad(loss_of(jax.vmap(jax.vmap(convolve, (None, 1)), (0, None))), (0, 1))

    check(placement, signal((2, 6)), signal((4, 3)))


def test_a_named_axis_in_a_combine():
    def function(x):
        return lax.associative_scan(lambda p, q: p + q + lax.axis_index("i"), x), spectral(x)

    check(lambda a: jax.vmap(a(function), axis_name="i"), X, route=None)


@pytest.mark.parametrize("argnums", [0, 1])
def test_the_gradient_in_one_operand(argnums):
    check(lambda a: jax.grad(loss_of(a(both_leaves)), argnums), X, X + 1)


def test_the_gradient_beside_integer_and_boolean_leaves():
    def segmented(p, q):
        return p[0] | q[0], jnp.where(q[0], q[1], p[1] + q[1]), p[2] + q[2]

    def function(x):
        return lax.associative_scan(segmented, (x > 1, x, (4 * x).astype(int)), axis=1)

    check(lambda a: gradient(a(function)), X)
    check(lambda a: tangent(a(lambda x: function(x)[1])), X)


@pytest.mark.parametrize(
    "function",
    [
        partial(jnp.fft.rfft, n=6),
        partial(lax.associative_scan, jnp.add),
        lambda x: lax.associative_scan(affine, (X, x))[1],
        lambda x: jax.scipy.signal.fftconvolve(X, x),
    ],
)
def test_the_transpose_of_a_linear_function(function):
    def placement(a):
        return lambda x: jax.linear_transpose(a(function), x)(a(function)(x))

    check(placement, X)


def test_custom_linear_solve():
    def solution(x):
        def scaled(power, v):
            return jnp.fft.irfft(jnp.fft.rfft(v) * (2 + x[0, :3] ** 2) ** power)

        solve = lambda _, v: scaled(-1, v)  # noqa: E731
        return lax.custom_linear_solve(partial(scaled, 1), x, solve, symmetric=True)

    check(lambda a: gradient(a(solution)), X)


def test_a_conjugate_gradient_solver():
    def solution(x):
        def operator(v):
            return jax.scipy.fft.idct(jax.scipy.fft.dct(v) * (2 + x[0]))

        return jax.scipy.sparse.linalg.cg(operator, x, tol=1e-7)[0]

    check(lambda a: a(gradient(solution)), X, tolerance=1e-4)


def error_of(function, x, errors):
    return jax.jit(checkify.checkify(function, errors))(x)[0].get()


@pytest.mark.parametrize("inside", [True, False])
def test_checkify_keeps_a_user_s_check(inside):
    def function(x):
        checkify.check(mixture(x).sum() > 1e9, "too small")
        return x

    a = jaxgpu.accelerate
    checked = checkify.checkify(a(function)) if inside else a(checkify.checkify(function))
    assert routes(lowered(checked, X)) == OURS
    assert "too small" in jax.jit(checked)(X)[0].get()


@pytest.mark.parametrize("function", FUNCTIONS.values())
def test_checkify_reports_a_nan_where_jax_does(function):
    accelerated = jaxgpu.accelerate(function)
    assert error_of(accelerated, X, checkify.float_checks) is None
    assert "nan generated" in error_of(accelerated, X * np.nan, checkify.float_checks)


def test_checkify_looks_into_a_combine():
    def function(x):
        return lax.associative_scan(lambda p, q: jnp.take_along_axis(q, p, 1, mode="fill"), x)

    def checked(p, q):
        checkify.check((p > 0).all(), "not positive")
        return p + q

    x = np.full((3, 3), 7, "int32")
    for f, x in [(function, x), (partial(lax.associative_scan, checked), -X)]:  # noqa: B020
        errors = (error_of(a(f), x, checkify.all_checks) for a in (jaxgpu.accelerate, plain))
        got, expected = (error and error.partition("(")[0] for error in errors)
        assert got == expected


def expanded(f):
    return lambda x: jet.jet(f, (x,), ((x, jnp.cos(x)),))


def jet_functions(x):
    return jnp.fft.fft(x * x).real, jnp.cumsum(x * x, 1), lax.associative_scan(lax.mul, x)


@pytest.mark.parametrize("inside", [True, False])
def test_jet(inside):
    def placement(a):
        return expanded(a(jet_functions)) if inside else a(expanded(jet_functions))

    check(placement, X, route=None)
    check_eagerly(placement, jnp.asarray(X), route=None)


def test_jet_of_a_jitted_function_that_was_traced_earlier():
    def placement(a):
        function = jax.jit(a(jet_functions))
        function(X)
        return expanded(function)

    assert "stablehlo.fft" not in check(placement, X, route=None)


def test_sparsify():
    def function(x):
        return sparse.sparsify(lambda m, v: mixture(m @ v))(sparse.BCOO.fromdense(x, nse=12), x.T)

    check_function(function, X, route=None)


def test_disable_jit():
    with jax.disable_jit():
        assert_same(*(gradient(a(mixture))(X[:1, :2]) for a in (jaxgpu.accelerate, plain)))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("function", [jnp.fft.fft, product, partial(lax.associative_scan, lax.mul)])
def test_debug_nans(function, wrap):
    accelerated = wrap(jaxgpu.accelerate(function))
    with jax.debug_nans(True):
        assert_same(accelerated(X), function(X))
        with pytest.raises(FloatingPointError):
            accelerated(np.array([[0, np.inf], [np.inf, np.inf]], "float32"))


def test_64_bit_mode(x64):
    check(lambda a: gradient(a(mixture)), X.astype("float64"), tolerance=1e-13)
    check(lambda a: gradient(a(mixture)), X)


@pytest.mark.parametrize(
    "setting",
    sweep(
        [partial(jax.numpy_dtype_promotion, "strict")],
        [
            partial(jax.numpy_rank_promotion, "raise"),
            partial(jax.enable_checks, True),
            partial(jax.checking_leaks),
        ],
    ),
)
def test_a_strict_setting(setting):
    def function(x):
        y = jax.scipy.signal.fftconvolve(lax.cumlogsumexp(x, 1), x, "same")
        return total(recurrence(product(y / 32))) + jnp.fft.irfft(jnp.fft.rfft(x))

    with setting():
        check(lambda a: jax.vmap(jax.jacrev(a(function))), X[None])


def test_constants_computed_while_tracing():
    def function(x):
        with jax.ensure_compile_time_eval():
            size = int(mixture(jnp.ones((2, 4))).sum() > -99)
        return spectral(x[size:])

    check_function(function, X)


def by_hand(x):
    return jaxgpu.associative_scan(affine, (jnp.cos(x), x * x), axis=1)[1]


def unchanged(x):
    return lax.associative_scan(affine, (jnp.cos(x), x * x), axis=1)[1]


@pytest.mark.parametrize("around", [lambda f: f, jax.jit, layers, jax.checkpoint])
@pytest.mark.parametrize(
    ("function", "direct"),
    [(unchanged, by_hand), (product, partial(jaxgpu.cumprod, axis=1))],
    ids=["recurrence", "cumprod"],
)
def test_a_gradient_costs_what_it_does_with_the_direct_function(function, direct, around):
    def cost(f):
        program = jax.jit(gradient(around(f))).lower(signal((64, 64)))
        memory = program.compile().memory_analysis().temp_size_in_bytes
        return kernel_calls(program.as_text()), memory

    for ours, allowed in zip(cost(jaxgpu.accelerate(function)), cost(direct), strict=True):
        assert ours <= allowed
