"""Turns an Operation into a JAX primitive, with the rules that all of ours share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgpu._runtime.lowering import lower, lower_reference
from jaxgpu._runtime.operation import Operation

OPERATIONS: dict[Primitive, Operation] = {}


def define_primitive(operation: Operation) -> Primitive:
    """A primitive whose `bind` returns a list of results."""
    primitive = Primitive(f"jaxgpu_{operation.name}")
    primitive.multiple_results = True
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(lambda *avals, **params: operation.result_types(avals, **params))
    batching.primitive_batchers[primitive] = partial(_batch, primitive)
    ad.primitive_jvps[primitive] = partial(operation.jvp, primitive)
    ad.primitive_transposes[primitive] = partial(_transpose, operation)
    mlir.register_lowering(primitive, partial(lower_reference, operation))
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, partial(lower, operation, platform), platform=platform)
    OPERATIONS[primitive] = operation
    return primitive


def _batch(
    primitive: Primitive,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    axis: int,
    **params: Any,
) -> tuple[list[jax.Array], list[int]]:
    """The mapped axis is one more batch axis. It stays where it is if the operands agree on it."""
    dim, size = next((d, x.shape[d]) for x, d in zip(operands, dims, strict=True) if d is not None)
    if any(other != dim for other in dims):
        operands = [batching.bdim_at_front(x, d, size) for x, d in zip(operands, dims, strict=True)]
        dim = 0
    results = primitive.bind(*operands, axis=axis + (dim <= axis), **params)
    return results, [dim] * len(results)


def _transpose(
    operation: Operation, cotangents: Sequence[Any], *operands: Any, **params: Any
) -> list[jax.Array | None]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(operands)
    dense = [ad.instantiate_zeros(cotangent) for cotangent in cotangents]
    return operation.transpose(dense, operands, **params)
