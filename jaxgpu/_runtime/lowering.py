"""Lowers an operation to one custom call, or to JAX's own operations."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jaxgpu import _config
from jaxgpu._program import wire
from jaxgpu._program.model import Buffer, Role
from jaxgpu._runtime.operation import JaxRoute, Operation
from jaxgpu._runtime.routes import KernelRoute, choose_route, report_fallback


def lower(operation: Operation, platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
    policy = _config.fallback_policy()
    route = choose_route(operation, ctx.avals_in, params, platform)
    if isinstance(route, JaxRoute):
        report_fallback(operation.label(**params), route, policy)
        function = operation.reference_on_cpu if platform == "cpu" else operation.reference
        return lower_reference(function, ctx, *operands, **params)
    return _custom_call(route, ctx, operands)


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
    results = jax.ffi.ffi_lowering(route.backend.call_target)(
        call, *operands, *constants, program=wire.encode(program, route.target, images)
    )
    return list(results)[: len(ctx.avals_out)]


def _types(buffers: Sequence[Buffer]) -> list[ShapedArray]:
    return [ShapedArray((buffer.size,), buffer.dtype) for buffer in buffers]
