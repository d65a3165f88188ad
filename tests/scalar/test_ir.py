"""What a Combine may hold, what identifies it, and what of it reaches C++."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scalar import emit
from jaxgpu._scalar.ir import BOOL, CONSTANT, EARLIER, LATER, Combine, Field, Node
from tests.checks import program_of
from tests.scalar.checks import analysed

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
INPUTS = (Node(EARLIER, F32, (), 0), Node(LATER, F32, (), 0))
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
    "input beyond the state": Node(LATER, F32, (), 1),
    "input of another type": Node(LATER, BOOL, (), 0),
    "input with operands": Node(LATER, F32, (7,), 0),
    "short constant": Node(CONSTANT, F32, (), b"\0"),
    "constant as text": Node(CONSTANT, F32, (), "1.0f"),
}


@pytest.mark.parametrize("node", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_node_is_refused(node):
    with pytest.raises(ValueError, match="malformed at node 2"):
        Combine((Field(F32, 1),), (*INPUTS, node), (0,))


@pytest.mark.parametrize("results", [(), (2, 2), (4,), (-2,), (3,)])
def test_malformed_results_are_refused(results):
    with pytest.raises(ValueError, match="its results"):
        Combine((Field(F32, 1),), (*INPUTS, SUM, Node("lt", BOOL, (0, 1))), results)


def with_constant(constant, shape=(5, 3)):
    def fn(earlier, later):
        return [jnp.maximum(earlier[0] * constant, later[0])]

    return analysed(fn, [np.zeros(shape, F32)])[0].combine([0])


def test_the_fingerprint_is_the_same_in_every_process():
    assert with_constant(2.0).fingerprint[:16] == "841d48dc10a4e05d"


def test_a_combine_depends_on_its_constants_and_not_on_its_lanes():
    assert with_constant(2.0) == with_constant(2.0, (9, 4, 7))
    combines = [with_constant(constant) for constant in (2.0, 2.0000002, 0.0, -0.0, np.nan)]
    assert len(set(combines)) == len(set(map(emit.operator, combines))) == len(combines)


def test_no_name_of_the_user_reaches_the_program():
    @jax.jit
    def private_function(x, y):
        with jax.named_scope("private_scope"):
            return {"private_key": jnp.hypot(x["private_key"], y["private_key"])}

    def scan(x):
        return jaxgpu.associative_scan(private_function, {"private_key": x})

    program = program_of(scan, np.zeros((64, 3), F32))
    sources = [launch.kernel.source for launch in program.launches]
    assert any("op::sqrt" in text for text in sources)
    assert "private_" not in repr(program) + "".join(sources)
