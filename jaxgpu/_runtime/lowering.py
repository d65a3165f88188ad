"""Lowers an operation to a custom call, or to JAX's own operations."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxgpu import _config
from jaxgpu._program import wire
from jaxgpu._program.model import Buffer, Program, Role
from jaxgpu._program.target import CpuTarget
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.operation import JaxRoute, Operation
from jaxgpu._runtime.routes import KernelRoute, choose_route, report_fallback
from jaxgpu._runtime.sharding import split_from_whole


def lower(operation: Operation, platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
    policy = _config.fallback_policy()
    route = choose_route(operation, ctx.avals_in, params, platform)
    if isinstance(route, JaxRoute):
        if BACKENDS[platform].reports_fallbacks:
            report_fallback(operation.label(**params), route, policy)
        function = operation.reference_on_cpu if platform == "cpu" else operation.reference
        return lower_reference(function, ctx, *operands, **params)
    results = _custom_call(route, ctx, operands)
    if not any(aval.sharding.mesh.explicit_axes for aval in ctx.avals_out):
        return results
    pin = mlir.lower_fun(lambda *ys: list(map(split_from_whole, ys)), multiple_results=True)
    return pin(ctx.replace(avals_in=ctx.avals_out), *results)


def lower_reference(
    function: Callable[..., list[jax.Array]], ctx: Any, /, *operands: Any, **params: Any
) -> Any:
    def reference(*arrays: jax.Array) -> list[jax.Array]:
        return function(arrays, **params)

    # This traces it now, perhaps after the end of the `enable_x64` block that made its operands.
    dtypes = [aval.dtype for aval in (*ctx.avals_in, *ctx.avals_out)]
    wide = any(jax.dtypes.canonicalize_dtype(dtype, True) != dtype for dtype in dtypes)
    with jax.enable_x64(wide or jax.enable_x64.value):
        return mlir.lower_fun(reference, multiple_results=True)(ctx, *operands)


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
    name, operands = route.backend.call_target, [*operands, *constants]
    encoded = wire.encode(program, route.target, images)
    if isinstance(route.target, CpuTarget) and any(each.grid > 1 for each in program.launches):
        results = _in_stages(name, call, operands, program, encoded)
    else:
        results = jax.ffi.ffi_lowering(name)(call, *operands, program=encoded)
    return list(results)[: len(ctx.avals_out)]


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
