"""This module turns an Operation into a JAX primitive, with the rules that all of ours share."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import jet
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval, xla

from jaxgpu import _compat
from jaxgpu._mesh.types import broadcast, resized, vary_alike
from jaxgpu._runtime.lowering import lower, lower_reference
from jaxgpu._runtime.operation import Operation, P, Params
from jaxgpu._runtime.taylor import taylor_series

OPERATIONS: dict[Primitive, Operation[Any]] = {}


def params_of(equation: JaxprEqn) -> Any:
    """Returns the Params of an equation of one of our primitives."""
    return equation.params["params"]


def define_primitive(operation: Operation[Any]) -> Primitive:
    """Makes the operation's primitive, registers its rules with JAX, and returns it."""
    primitive = Primitive(f"jaxgpu_{operation.name}")
    primitive.multiple_results = True
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(lambda *avals, params: operation.result_types(avals, params))
    batching.primitive_batchers[primitive] = partial(_batch, primitive)
    ad.primitive_jvps[primitive] = operation.jvp
    ad.primitive_transposes[primitive] = partial(_transpose, operation)
    partial_eval.dce_rules[primitive] = partial(_prune, operation)
    _compat.register_nan_check(primitive, lambda params: f"jaxgpu.{operation.label(params)}")
    jet.jet_rules[primitive] = partial(taylor_series, primitive)
    mlir.register_lowering(primitive, partial(lower_reference, operation, operation.reference))
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, partial(lower, operation, platform), platform=platform)
    OPERATIONS[primitive], operation.primitive = operation, primitive
    return primitive


def _batch(
    primitive: Primitive,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    params: Params,
) -> tuple[list[jax.Array], list[int]]:
    """Treats the mapped axis as one more batch axis, and keeps it where a full operand has it."""
    operation = OPERATIONS[primitive]
    shared = [operation.broadcasts(i, params) for i in range(len(operands))]
    mapped = [i for i, d in enumerate(dims) if d is not None]
    leader = next((i for i in mapped if not shared[i]), mapped[0])
    model, own_dim = operands[leader], dims[leader]
    assert own_dim is not None
    dim = operation.batch_axis(own_dim, params)

    def aligned(x: jax.Array, own: int | None, may_broadcast: bool) -> jax.Array:
        if own is not None:
            return jnp.moveaxis(x, own, dim)
        x = jnp.expand_dims(x, dim)
        if may_broadcast:
            return x
        partition = jax.typeof(model).sharding.spec[own_dim]
        return broadcast(x, resized(jax.typeof(x), dim, model.shape[own_dim], partition))

    operands = list(map(aligned, operands, dims, shared))
    params = params.renumbered(lambda axis: axis + (dim <= axis))
    results = operation.bind(vary_alike(operands), params)
    return results, [dim] * len(results)


def _prune(
    operation: Operation[Any], used: list[bool], *rest: Any
) -> tuple[list[bool], JaxprEqn | None]:
    # From JAX 0.12, a list of the live operands precedes the equation.
    equation: JaxprEqn = rest[-1]
    if not any(used):
        return [False] * len(equation.invars), None
    if all(used) or (pruned := operation.pruned(used, params_of(equation))) is None:
        return [True] * len(equation.invars), equation
    needed, params = pruned
    operands, results = (
        list(compress(equation.invars, needed)),
        list(compress(equation.outvars, used)),
    )
    return needed, equation.replace(invars=operands, outvars=results, params={"params": params})


def _transpose(
    operation: Operation[P], cotangents: Sequence[Any], *operands: Any, params: P
) -> list[jax.Array | None]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(operands)
    dense = [ad.instantiate_zeros(cotangent) for cotangent in cotangents]
    return operation.transpose(dense, operands, params)
