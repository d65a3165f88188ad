"""These tests check what a ScalarFunction may hold, what identifies it, and what reaches C++."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scalar import emit
from jaxgpu._scalar.evaluate import evaluate
from jaxgpu._scalar.ir import BOOL, CONSTANT, INPUT, Node, PackType, ScalarFunction, Unsupported
from jaxgpu._scalar.lowering import driver
from jaxgpu._scalar.lowering.attempts import PackTooLarge
from jaxgpu._scalar.lowering.equations import distinct_size
from tests.checks import program_of, run_python
from tests.scalar.checks import lowered

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
PACKS = (PackType(F32, 1),) * 2
INPUTS = (Node(INPUT, F32, (), (0, 0)), Node(INPUT, F32, (), (1, 0)))
SUM = Node("add", F32, (0, 1))

MALFORMED = {
    "unknown operation": Node("exit(); add", F32, (0, 1)),
    "no operands": Node("add", F32),
    "too few operands": Node("add", F32, (0,)),
    "itself as an operand": Node("add", F32, (0, 2)),
    "negative operand": Node("add", F32, (0, -1)),
    "wrong result type": Node("add", I32, (0, 1)),
    "wrong kind": Node("bit_and", F32, (0, 1)),
    "no boolean to select by": Node("select", F32, (0, 0, 1)),
    "half precision": Node("cast", np.dtype(np.float16), (0,)),
    "bitcast to another size": Node("bitcast", np.dtype(np.int64), (0,)),
    "bitcast to complex": Node("bitcast", np.dtype(np.complex64), (0,)),
    "input beyond the packs": Node(INPUT, F32, (), (2, 0)),
    "input beyond its pack": Node(INPUT, F32, (), (1, 1)),
    "input of another type": Node(INPUT, BOOL, (), (1, 0)),
    "input with operands": Node(INPUT, F32, (7,), (1, 0)),
    "short constant": Node(CONSTANT, F32, (), b"\0"),
    "constant as text": Node(CONSTANT, F32, (), "1.0f"),
}


@pytest.mark.parametrize("node", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_node_is_refused(node):
    with pytest.raises(ValueError, match="malformed at node 2"):
        ScalarFunction(PACKS, (*INPUTS, node), ((0,),))


@pytest.mark.parametrize("result", [(), (4,), (-2,), (2, 3)])
def test_a_result_that_is_no_pack_is_refused(result):
    with pytest.raises(ValueError, match="its result"):
        ScalarFunction(PACKS, (*INPUTS, SUM, Node("lt", BOOL, (0, 1))), (result,))


def scalar_function(fn, shape=(5, 3), dtype=F32):
    """Returns the ScalarFunction of a function of two arrays."""
    jaxpr, _ = lowered(lambda xs, ys: [fn(*xs, *ys)], [np.zeros(shape, dtype)])
    return jaxpr.graph.function([x.pack_type for x in jaxpr.inputs], {0: 0, 1: 1}, jaxpr.results)


def with_constant(constant, shape=(5, 3)):
    return scalar_function(lambda x, y: jnp.maximum(x * constant, y), shape)


def test_the_fingerprint_is_the_same_in_another_process():
    """The other process has another seed for the hashes of strings, and other addresses."""
    code = "from tests.scalar.test_ir import with_constant; print(with_constant(2.0).fingerprint)"
    printed = run_python("-c", code, PYTHONHASHSEED="12345", JAX_PLATFORMS="cpu").stdout
    assert printed.strip() == with_constant(2.0).fingerprint


def test_different_functions_have_different_fingerprints_and_code():
    functions = [
        *map(with_constant, (2.0, 2.0000002, 0.0, -0.0, np.nan)),
        scalar_function(jnp.add),
        scalar_function(jnp.subtract),
        scalar_function(lambda x, y: y - x),
        scalar_function(jnp.add, dtype=I32),
        *(scalar_function(lambda x, y: x[:, ::-1] + y, (5, size)) for size in (2, 3)),
    ]
    codes = {
        tuple(emit.statement(*each, ["x", "y"], "op") for each in enumerate(function.nodes))
        for function in functions
    }
    assert len({function.fingerprint for function in functions}) == len(functions)
    assert len(set(functions)) == len(codes) == len(functions)


def test_the_fingerprint_ignores_independent_axes_and_the_order_of_equations():
    def reordered(x, y):
        cosine, _, sine = jnp.cos(y), jnp.exp(x), jnp.sin(x)
        return sine + cosine

    assert with_constant(2.0) == with_constant(2.0, (9, 4, 7))
    assert scalar_function(reordered) == scalar_function(lambda x, y: jnp.sin(x) + jnp.cos(y))


def lower_three_arguments(fn, max_pack_size=4):
    """Lowers a function of a matrix, a vector and a number, whose result is like the vector."""
    avals = [jax.ShapeDtypeStruct((distinct_size([]), *[2] * rank), F32) for rank in (2, 1, 0)]
    contract = driver.AxisContract(0, [0, 1, 2], [1], max_pack_size)
    return driver.lower(jax.make_jaxpr(fn)(*avals), contract)


def scaled_product(a, x, c):
    return (a * x[:, None]).sum(2) * c[:, None]


def test_a_function_may_have_any_inputs(on_cpu):
    jaxpr = lower_three_arguments(scaled_product)
    packs = [x.pack_type for x in jaxpr.inputs]
    assert packs == [PackType(F32, size) for size in (4, 2, 1)]
    function = jaxpr.graph.function(packs, {0: 0, 1: 1, 2: 2}, jaxpr.results)
    a, x, c = (np.arange(5 * n, dtype=F32).reshape(5, n) for n in (4, 2, 1))
    (got,) = evaluate(function, [a.T, x.T, c.T])
    np.testing.assert_array_equal(got.T, scaled_product(a.reshape(5, 2, 2), x, c[:, 0]))


def test_a_refusal_names_its_cause_and_takes_the_name_of_the_function():
    with pytest.raises(PackTooLarge, match="4 numbers"):
        lower_three_arguments(scaled_product, max_pack_size=3)
    with pytest.raises(driver.PinnedAxisMixed, match="`rev`"):
        lower_three_arguments(lambda a, x, c: x[::-1])
    with pytest.raises(Unsupported) as caught:
        lower_three_arguments(lambda a, x, c: jax.lax.erf_inv(x))
    assert caught.value.about("the body") == "the body calls `erf_inv`, which the kernels lack"


def test_no_name_of_the_user_reaches_the_program():
    @jax.jit
    def private_function(x, y):
        with jax.named_scope("private_scope"):
            return {"private_key": jnp.hypot(x["private_key"], y["private_key"])}

    def scan(x):
        return jaxgpu.associative_scan(private_function, {"private_key": x})

    program = program_of(scan, np.zeros((64, 3), F32))
    sources = [launch.kernel.source for launch in program.launches]
    assert any("::sqrt" in text for text in sources)
    assert "private_" not in repr(program) + "".join(sources)
