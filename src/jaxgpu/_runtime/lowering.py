"""Lowers an operation to a custom call, or to JAX's own operations."""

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
from jaxgpu._runtime.explicit_mesh import by_types, is_explicit, mesh_of
from jaxgpu._runtime.operation import Operation, P, Params
from jaxgpu._runtime.routes import KernelRoute, choose_route, report_fallback, without_plan

_Function: TypeAlias = Callable[..., list[jax.Array]]


def lower(operation: Operation[P], platform: str, ctx: Any, *operands: Any, params: P) -> Any:
    policy = _config.fallback_policy()  # on every route, so that a bad setting is always reported
    _, devices = _compat.device_counts(ctx)
    if devices > 1 and not without_plan(operation, ctx.avals_in, params, platform):
        mesh = mesh_of(ctx.avals_in)
        # An export runs no Python, so XLA could not call back.
        if not (is_explicit(mesh) or ctx.module_context.lowering_parameters.for_export):
            return automatic_mesh.lower(
                operation, Settings.now(platform), ctx, *operands, params=params
            )
        if not mesh.empty:
            return _traced(partial(by_types, operation), ctx, operands, params)
    route = choose_route(operation, ctx.avals_in, params, platform)
    if isinstance(route, KernelRoute):
        return _custom_call(route, ctx, operands)
    if BACKENDS[platform].reports_fallbacks:
        report_fallback(operation.label(params), route, policy)
    function = operation.reference_on_cpu if platform == "cpu" else operation.reference
    return lower_reference(operation, function, ctx, *operands, params=params)


def lower_reference(
    operation: Operation[P], function: _Function, ctx: Any, /, *operands: Any, params: P
) -> Any:
    def reference(arrays: Sequence[jax.Array], params: P) -> list[jax.Array]:
        """JAX's operations slice the working axes at lengths that an explicit mesh cannot split."""
        results = function([whole_along(x, params.axes) for x in arrays], params)
        specs = [aval.sharding.spec for aval in ctx.avals_out]
        return list(map(with_partitions, results, specs))

    return _traced(function if operation.refusal(params) else reference, ctx, operands, params)


def _traced(function: _Function, ctx: Any, operands: Sequence[Any], params: Params) -> Any:
    rule = mlir.lower_fun(lambda *arrays: function(arrays, params), multiple_results=True)
    with tracing_late([*ctx.avals_in, *ctx.avals_out]):
        return rule(ctx, *operands)


def _custom_call(route: KernelRoute, ctx: Any, operands: Sequence[Any]) -> Any:
    """Tables ride as constant operands and workspace as extra results, so XLA owns all memory."""
    program = route.program
    images = route.backend.compile(program.kernels, route.target)
    tables = program.with_role(Role.TABLE)
    constants = [mlir.ir_constant(np.frombuffer(table.contents, table.dtype)) for table in tables]
    call = ctx.replace(
        avals_in=[*ctx.avals_in, *_types(tables)],
        avals_out=[*ctx.avals_out, *_types(program.with_role(Role.WORKSPACE, Role.FLAGS))],
    )
    name, encoded = route.backend.call_target, wire.encode(program, route.target, images)
    on_cpu = isinstance(route.target, CpuTarget)
    operands = [*(operands if on_cpu else map(_kept_whole, operands)), *constants]
    if on_cpu and any(each.grid > 1 for each in program.launches):
        results = _in_stages(name, call, operands, program, encoded)
    else:
        results = jax.ffi.ffi_lowering(name)(call, *operands, program=encoded)
    results = list(results)[: len(ctx.avals_out)]
    return results if on_cpu else list(map(_kept_whole, results))


def _kept_whole(value: Any) -> Any:
    """From JAX 0.11, XLA hands a GPU's custom call a slice where it lies, and has it write its
    result into the array that it updates. Those can be misaligned, and can overlap."""
    return stablehlo.optimization_barrier([value])


def _in_stages(
    name: str, call: Any, operands: Sequence[Any], program: Program, encoded: bytes
) -> Sequence[Any]:
    """A handler can reach XLA's thread pool only until it returns, and must not wait for it. So
    each launch of several tasks gets a call, which takes over the results of the last in place."""
    threaded = [index for index, launch in enumerate(program.launches) if launch.grid > 1]
    results: Sequence[Any] = []
    for first, last in itertools.pairwise([0, *threaded[1:], len(program.launches)]):
        aliases = {len(operands) + index: index for index in range(len(results))}
        stage = call.replace(avals_in=[*call.avals_in, *call.avals_out[: len(results)]])
        results = jax.ffi.ffi_lowering(name, operand_output_aliases=aliases)(
            stage, *operands, *results, program=encoded, first=np.int64(first), last=np.int64(last)
        )
    return results


def _types(buffers: Sequence[Buffer]) -> list[ShapedArray]:
    return [ShapedArray((buffer.size,), buffer.dtype) for buffer in buffers]
