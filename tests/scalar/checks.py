"""Ways to apply a combine once, so that any function can be compared with JAX's value of it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._scalar.ir import CONSTANT, EARLIER, LATER, reached
from jaxgpu._scalar.lowering.driver import STEPS, analyse, steps_for, trace
from jaxgpu._scalar.lowering.equations import compute
from jaxgpu._scalar.ops import OPS
from tests.checks import has_gpu


def run_once(function, *args):
    """XLA would spend far longer optimising it than running it."""
    options = None if has_gpu() else {"xla_backend_optimization_level": 0}
    with jax.default_matmul_precision("highest"):
        return jax.jit(function).lower(*args).compile(options)(*args)


def routes(fn, elems, axis=0):
    def scan(x):
        return jaxgpu.associative_scan(fn, x, axis=axis)

    return jaxgpu.explain(scan, elems, target="sm_90").operations


def scanned_once(fn, earlier, later, axis=0, traced=()):
    """`fn(earlier, later, *traced)` as a scan's second step, having checked its route."""
    elems = jax.tree.map(lambda *pair: np.concatenate(pair, axis), earlier, later)

    def second(x, *more):
        results = jaxgpu.associative_scan(lambda a, b: fn(a, b, *more), x, axis=axis)
        return jax.tree.map(lambda y: lax.slice_in_dim(y, 1, 2, axis=axis), results)

    operations = jaxgpu.explain(second, elems, *traced, target="sm_90").operations
    assert {entry.route for entry in operations} == {"cuda"}, operations
    return jaxgpu.wait(run_once(second, elems, *traced))


def analysed(fn, leaves, axis=0):
    """The Analysis of a function of two lists of arrays, and its jaxpr's constants."""
    avals = [jax.typeof(x) for x in leaves]
    closed = trace(fn, avals, axis, steps_for([x.shape for x in leaves]))
    return analyse(closed, axis), closed.consts


def interpreted(analysis, constants, earlier, later):
    """What the analysis claims that its function gives, worked out without compiling it."""
    parts, nodes = analysis.parts, analysis.graph.nodes
    others = compute([part.variable for part in parts[analysis.leaves :]], constants)
    arrays = {EARLIER: [*earlier, *others], LATER: [*later, *others]}

    def state_first(part):
        return np.argsort([-1 if lane is None else lane for lane in part.lanes], kind="stable")

    def number(node, lanes):
        (index, place), part = node.value, parts[node.value[0]]
        x = np.asarray(arrays[node.op][index]).astype(node.dtype)
        sizes = dict(zip(part.lanes, x.shape, strict=True))
        assert sizes.keys() - {None} <= set(lanes)
        shape = [len(part.results), *(sizes.get(lane, 1) for lane in lanes)]
        return x.transpose(state_first(part)).reshape(shape)[place]

    results = []
    for part, leaf in zip(parts, later, strict=False):
        lanes, values = sorted(set(part.lanes) - {None}), {}
        assert lanes[0] == STEPS
        shape = [leaf.shape[part.lanes.index(lane)] for lane in lanes]
        for index in reached(nodes, part.results):
            node = nodes[index]
            if node.operands:
                value = _apply(node, *(values[operand] for operand in node.operands))
            else:
                value = node.number if node.op == CONSTANT else number(node, lanes)
            values[index] = np.broadcast_to(value, shape).astype(node.dtype)
        order = state_first(part)
        stacked = np.array([values[index] for index in part.results]).astype(leaf.dtype)
        results.append(stacked.reshape(np.take(leaf.shape, order)).transpose(np.argsort(order)))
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
