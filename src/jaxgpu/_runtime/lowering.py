"""This module lowers an operation to our custom call, or to JAX's own operations."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxgpu import _compat, _config
from jaxgpu._mesh.types import tracing_late, whole_along, with_partitions
from jaxgpu._program import wire
from jaxgpu._program.model import Buffer, Program, Role
from jaxgpu._program.target import CpuTarget
from jaxgpu._runtime import automatic_mesh
from jaxgpu._runtime.backends import BACKENDS, Settings
from jaxgpu._runtime.explicit_mesh import in_shard_map, is_explicit, mesh_of
from jaxgpu._runtime.operation import Operation, P, Params
from jaxgpu._runtime.routes import KernelRoute, choose_route, report_fallback, without_plan

_Function: TypeAlias = Callable[..., list[jax.Array]]


def lower(operation: Operation[P], platform: str, ctx: Any, *operands: Any, params: P) -> Any:
    # Every route reads the setting, so that a bad value is always reported.
    policy = _config.fallback_policy()
    _, devices = _compat.device_counts(ctx)
    if devices > 1 and not without_plan(operation, ctx.avals_in, params, platform):
        mesh = mesh_of(ctx.avals_in)
        # An export runs no Python, so XLA's partitioner could not call back into it.
        if not (is_explicit(mesh) or ctx.module_context.lowering_parameters.for_export):
            return automatic_mesh.lower(
                operation, Settings.now(platform), ctx, *operands, params=params
            )
        if not mesh.empty:
            return _traced(partial(in_shard_map, operation), ctx, operands, params)
    route = choose_route(operation, ctx.avals_in, params, platform)
    if isinstance(route, KernelRoute):
        return _custom_call(route, ctx, operands)
    if BACKENDS[platform].reports_fallbacks:
        report_fallback(operation.label(params), route, policy)
    return lower_reference(operation, operation.reference, ctx, *operands, params=params)


def lower_reference(
    operation: Operation[P], function: _Function, ctx: Any, /, *operands: Any, params: P
) -> Any:
    def reference(arrays: Sequence[jax.Array], params: P) -> list[jax.Array]:
        """Gathers the working axes first, since slices of them may not divide among devices."""
        results = function([whole_along(x, params.axes) for x in arrays], params)
        specs = [aval.sharding.spec for aval in ctx.avals_out]
        return list(map(with_partitions, results, specs))

    return _traced(function if operation.refusal(params) else reference, ctx, operands, params)


def _traced(function: _Function, ctx: Any, operands: Sequence[Any], params: Params) -> Any:
    rule = mlir.lower_fun(lambda *arrays: function(arrays, params), multiple_results=True)
    with tracing_late([*ctx.avals_in, *ctx.avals_out]):
        return rule(ctx, *operands)


def _custom_call(route: KernelRoute, ctx: Any, operands: Sequence[Any]) -> Any:
    """Emits the custom call that carries a Program.

    Tables become constant operands and workspace becomes extra results, so XLA owns all the memory.
    """
    program = route.program
    code = route.backend.compile(program.kernels, route.target)
    tables = program.with_role(Role.TABLE)
    constants = [mlir.ir_constant(np.frombuffer(table.contents, table.dtype)) for table in tables]
    call = ctx.replace(
        avals_in=[*ctx.avals_in, *_types(tables)],
        avals_out=[*ctx.avals_out, *_types(program.with_role(Role.WORKSPACE, Role.FLAGS))],
    )
    name, encoded = route.backend.call_target, wire.encode(program, route.target, code)
    on_cpu = isinstance(route.target, CpuTarget)
    operands = [*(operands if on_cpu else map(_behind_barrier, operands)), *constants]
    if on_cpu and any(each.grid > 1 for each in program.launches):
        results = _chain_of_calls(name, call, operands, program, encoded)
    elif program.update:
        # The operand that a result takes over comes last, where the handler expects no buffer.
        operand, result = program.update
        order = sorted(range(len(operands)), key=lambda index: index == operand)
        call = call.replace(avals_in=[call.avals_in[index] for index in order])
        rule = jax.ffi.ffi_lowering(name, operand_output_aliases={len(order) - 1: result})
        results = rule(call, *(operands[index] for index in order), program=encoded)
    else:
        results = jax.ffi.ffi_lowering(name)(call, *operands, program=encoded)
    results = list(results)[: len(ctx.avals_out)]
    return results if on_cpu else list(map(_behind_barrier, results))


def _behind_barrier(value: Any) -> Any:
    """Puts a value behind a barrier, so that XLA gives it a buffer of its own.

    From JAX 0.11, XLA otherwise passes a slice to a GPU's custom call in place, and lets the call
    write its result straight into the array that the result updates. Such buffers can be
    misaligned, and can overlap.
    """
    return stablehlo.optimization_barrier([value])


def _chain_of_calls(
    name: str, call: Any, operands: Sequence[Any], program: Program, encoded: bytes
) -> Sequence[Any]:
    """Emits a custom call for each launch that has several tasks.

    Each call updates the results of the one before in place. A single call would not do: a handler
    can reach XLA's thread pool only until it returns, and it must not wait for that pool.
    """
    threaded = [index for index, launch in enumerate(program.launches) if launch.grid > 1]
    results: Sequence[Any] = []
    for first, last in itertools.pairwise([0, *threaded[1:], len(program.launches)]):
        aliases = {len(operands) + index: index for index in range(len(results))}
        link = call.replace(avals_in=[*call.avals_in, *call.avals_out[: len(results)]])
        results = jax.ffi.ffi_lowering(name, operand_output_aliases=aliases)(
            link, *operands, *results, program=encoded, first=np.int64(first), last=np.int64(last)
        )
    return results


def _types(buffers: Sequence[Buffer]) -> list[ShapedArray]:
    return [ShapedArray((buffer.size,), buffer.dtype) for buffer in buffers]
