"""These tests compare the values and first derivatives of each kernel with a loop in float64.

The emulator compiles a kernel for each width and number of states, so the quick cases share them.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._jaxprs import every_equation
from jaxgpu._selective.cuda.tuning import Tuning
from tests.checks import programs_of, random, run_kernels, run_route, runs_cuda
from tests.selective.checks import check_gradient, check_tangent, functions
from tests.selective.oracles import arguments, assert_near, exactly, like, with_vjp
from tests.sweeps import sweep

AS_IF_LARGE = Tuning(multiprocessors=1, launch_nanoseconds=1e9)
"""This gives a small array the tilings of a large one, and never cuts time into chunks."""


def flags(shape, share=0.03):
    return np.random.default_rng(0).random(shape) < share


def chunks_of(x, **options):
    """Returns the chunks of the GPU's forward pass and of its backward pass."""
    ours, _ = functions(**options)
    programs = programs_of(with_vjp(ours), x, like(jax.eval_shape(ours, x)))
    return [program.algorithm.chunks for program in programs]


def test_mamba_s_usual_layer(every_route, tune):
    tune(AS_IF_LARGE)
    check_gradient(arguments((2, 37, 252), 16))


def test_one_long_sequence_is_cut_into_chunks(every_route):
    x, options = arguments((1000, 6), 5, groups=2), {"reverse": True}
    options["resets"] = flags((1000, 6), 0.002)
    assert min(chunks_of(x, **options)) > 4
    check_gradient(x, **options)
    check_tangent(x, **options)


def test_a_gradient_takes_many_states_in_slabs(every_platform):
    x = arguments((2, 20, 8), 67, "bfloat16")
    check_gradient(x, resets=flags((20, 1), 0.1))


@pytest.mark.exhaustive
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("shape", "states", "groups"),
    [
        *(((2, length, 12), 16, None) for length in (1, 2, 7, 15, 16, 17, 32, 33, 700)),
        *(((2, 40, width), 16, None) for width in (1, 2, 3, 31, 32, 33, 64, 66, 77, 129)),
        *(((1, 150, 10), n, None) for n in (1, 2, 3, 4, 8, 12, 24, 31, 32, 33, 64, 255, 256)),
        *(((3, 2, 50, 24), 8, groups) for groups in (1, 2, 3, 24)),
    ],
    ids=str,
)
def test_shapes(every_platform, tune, shape, states, groups, large):
    tune(*[AS_IF_LARGE] * large)
    x = arguments(shape, states, groups=groups)
    check_gradient(x, reverse=large)
    check_tangent(x, reverse=not large)


@pytest.mark.parametrize(
    "optional", sweep([()], [((name,),) for name in ("D", "z", "delta_bias", "h0")]), ids=str
)
def test_without_the_optional_arguments(every_platform, optional):
    x = arguments((2, 21, 8), 4, optional=optional)
    x["delta"] = abs(x["delta"]) + 8 * ("delta_bias" in optional)
    check_gradient(x, delta_softplus=False, return_state=False)


@pytest.mark.parametrize(
    ("dtype", "others"),
    sweep(
        [("float64", {"A": "float32", "B": "float16", "z": "bfloat16"})],
        [
            ("float64", {}),
            ("float16", {}),
            ("bfloat16", {"A": "bfloat16", "D": "float16", "h0": "bfloat16"}),
            ("float32", {"u": "bfloat16", "C": "float16", "delta_bias": "bfloat16"}),
            ("float16", {"A": "float64"}),
        ],
    ),
    ids=str,
)
def test_mixed_types(every_platform, x64, dtype, others):
    x = arguments((2, 300, 6), 4, dtype)
    x |= {name: x[name].astype(jnp.dtype(own)) for name, own in others.items()}
    (y, last), cotangents = check_gradient(x)
    is_double = "float64" in (dtype, *others.values())
    assert (y.dtype, last.dtype) == (x["u"].dtype, "float64" if is_double else "float32")
    assert jax.tree.map(jnp.result_type, cotangents) == jax.tree.map(jnp.result_type, x)


@pytest.mark.parametrize(
    "wanted", sweep([("B",)], [((name,),) for name in ("u", "delta", "A", "C", "D", "z", "h0")])
)
def test_the_gradient_of_one_argument_from_the_last_state_or_the_results(any_platform, wanted):
    x = arguments((2, 300, 6), 4)

    def gradients(function):
        def loss(own, x, index):
            return jnp.sin(function(x | own)[index]).sum()

        return lambda x: [jax.grad(loss)({n: x[n] for n in wanted}, x, i) for i in (0, 1)]

    ours, exact = map(gradients, functions())
    assert_near(run_kernels(ours, x), exactly(exact, x), 1e-5)


@pytest.mark.parametrize("reverse", sweep([False], [True]))
def test_errors_do_not_pile_up_over_a_long_memory(any_platform, reverse):
    """The slowest state remembers 10,000 steps, and every sum over time has terms of one sign."""
    x = arguments((2**15, 4), 4, optional=("D", "delta_bias"))
    x = {name: abs(each) for name, each in x.items()}
    x |= {"A": -np.logspace([-1] * 4, 1, 4, axis=1, dtype="float32"), "delta_bias": x["D"] * 0 - 8}

    def gradient(function):
        return jax.value_and_grad(lambda x: function(x)[0].mean())

    ours, exact = map(gradient, functions(reverse=reverse))
    assert_near(run_kernels(ours, x), exactly(exact, x), 2e-4 if runs_cuda() else 1e-5)


def test_a_step_of_decoding_is_one_launch_on_the_arguments_as_they_are(every_platform):
    x, (ours, exact) = arguments((3, 1, 40), 16, "bfloat16"), functions()
    assert_near(run_kernels(ours, x), exactly(exact, x))
    (program,) = programs_of(ours, x)
    assert (len(program.launches), program.statistics.workspace_bytes) == (1, 0)
    names = {each.primitive.name for each in every_equation(jax.make_jaxpr(ours)(x).jaxpr)}
    assert names <= {"jit", "reshape", "broadcast_in_dim", "squeeze", "jaxgpu_selective_scan"}


def test_b_and_c_may_have_different_groups(any_platform):
    x = arguments((2, 20, 12), 4, groups=2)
    check_gradient(x | {"C": random((2, 20, 3, 4), "float32")})
    check_gradient(x | {"C": random((2, 20, 4), "float32")})


@pytest.mark.parametrize("shape", [(2, 0, 4), (0, 5, 4), (2, 5, 0)], ids=str)
def test_empty_arrays(shape):
    x, (ours, _) = arguments(shape, 3), functions()
    (y, last), cotangents = jax.jit(with_vjp(ours))(x, like(jax.eval_shape(ours, x)))
    assert y.shape == shape
    np.testing.assert_array_equal(last, x["h0"])
    assert not cotangents["A"].any()


def test_integers_and_python_numbers_become_floats(any_route):
    x = arguments((9, 4), 2, optional=())
    whole = np.arange(36).reshape(9, 4)
    with jax.numpy_dtype_promotion("strict"):
        scan = partial(jaxgpu.selective_scan, whole, whole, h0=0.5)
        got = run_route(scan, x["A"], x["B"], x["C"])
    floats = x | dict.fromkeys(["u", "delta"], whole.astype("float32"))
    np.testing.assert_array_equal(got, jaxgpu.selective_scan(**floats, h0=np.full((4, 2), 0.5)))
