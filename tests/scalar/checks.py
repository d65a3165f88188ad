"""These helpers apply a function once through the scalar compiler, for comparison with JAX.

The functions under test take two lists of arrays of the same types, and return a third such list.
`associative_scan` can then run any of them in a kernel, as the second step of a scan.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._mesh.types import resized
from jaxgpu._scalar.ir import CONSTANT, reached
from jaxgpu._scalar.lowering import driver
from jaxgpu._scalar.lowering.equations import compute, distinct_size
from jaxgpu._scalar.ops import OPS
from tests.checks import has_gpu


def run_once(function, *args):
    """Runs a function under `jit`, without optimisations that would take longer than it does."""
    options = None if has_gpu() else {"xla_backend_optimization_level": 0}
    with jax.default_matmul_precision("highest"):
        return jax.jit(function).lower(*args).compile(options)(*args)


def scan_entries(fn, elems, axis=0):
    """Returns what `explain` reports for a scan with `fn` on an H100."""

    def scan(x):
        return jaxgpu.associative_scan(fn, x, axis=axis)

    return jaxgpu.explain(scan, elems, target="sm_90").operations


def scanned_once(fn, earlier, later, axis=0, traced=()):
    """Returns `fn(earlier, later, *traced)` as a scan computes it, which must have a kernel."""
    elems = jax.tree.map(lambda *pair: np.concatenate(pair, axis), earlier, later)

    def second(x, *more):
        results = jaxgpu.associative_scan(lambda a, b: fn(a, b, *more), x, axis=axis)
        return jax.tree.map(lambda y: lax.slice_in_dim(y, 1, 2, axis=axis), results)

    operations = jaxgpu.explain(second, elems, *traced, target="sm_90").operations
    assert {entry.route for entry in operations} == {"cuda"}, operations
    return jaxgpu.wait(run_once(second, elems, *traced))


def lowered(fn, arrays, axis=0, rules=driver.RULES):
    """Returns the LoweredJaxpr of `fn` with `axis` pinned, and the constants of its jaxpr."""
    size = distinct_size(x.shape for x in arrays)
    avals = [resized(jax.typeof(x), axis, size) for x in arrays]
    closed = jax.make_jaxpr(lambda first, second: fn(first, second))(avals, avals)
    like = range(len(arrays))
    contract = driver.AxisContract(axis, [*like, *like], like, max_pack_size=160)
    return driver.lower(closed, contract, rules), closed.consts


def interpreted(jaxpr, constants, first, second):
    """Returns the results that a LoweredJaxpr stands for, by evaluating its nodes one at a time."""
    inputs, nodes = jaxpr.inputs, jaxpr.graph.nodes
    captured = [each.variable for each in inputs[2 * len(first) :]]
    arrays = [*first, *second, *compute(captured, constants)]

    def unrolled_first(array):
        return np.argsort([-1 if label is None else label for label in array.labels], kind="stable")

    def read(node, labels):
        """Returns the values of an INPUT node, with an axis for each of `labels`."""
        pack, position = node.value
        array, x = inputs[pack], np.asarray(arrays[pack]).astype(node.dtype)
        sizes = dict(zip(array.labels, x.shape, strict=True))
        assert sizes.keys() - {None} <= set(labels)
        shape = [len(array.nodes), *(sizes.get(label, 1) for label in labels)]
        return x.transpose(unrolled_first(array)).reshape(shape)[position]

    results = []
    for result, array, x in zip(jaxpr.results, inputs, first, strict=False):
        labels, values = sorted(set(array.labels) - {None}), {}
        assert labels[0] == driver.PINNED
        shape = [x.shape[array.labels.index(label)] for label in labels]
        for index in reached(nodes, result):
            node = nodes[index]
            if node.operands:
                value = _apply(node, *(values[operand] for operand in node.operands))
            else:
                value = node.number if node.op == CONSTANT else read(node, labels)
            values[index] = np.broadcast_to(value, shape).astype(node.dtype)
        order = unrolled_first(array)
        stacked = np.array([values[index] for index in result]).astype(x.dtype)
        results.append(stacked.reshape(np.take(x.shape, order)).transpose(np.argsort(order)))
    return results


def _apply(node, *operands):
    if node.op == "select":
        return np.where(operands[0], operands[2], operands[1])
    if node.op == "cast" and operands[0].dtype.kind == "f" and node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)
        return np.nan_to_num(operands[0].astype(float)).clip(limits.min, limits.max)
    op = OPS[node.op]
    if op.fold and operands[0].dtype.kind != "c":
        with np.errstate(all="ignore"):
            return op.fold(*operands)
    return op.in_jax(*map(jnp.asarray, operands), *[node.dtype] * (op.result == "given"))
