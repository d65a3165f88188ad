"""This module is the only place for JAX names that are private or differ between its versions."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any

import jax
from jax._src import checkify, compiler, config, core, xla_bridge
from jax._src.interpreters import ad, batching, mlir, partial_eval
from jax._src.lib import xla_client
from jax._src.lib.mlir.dialects import sdy
from jax.extend.core import Jaxpr, JaxprEqn, primitives
from jax.interpreters.mlir import SPMDAxisContext
from jax.sharding import AbstractMesh, AxisType

HloSharding = xla_client.HloSharding


def without_dead_code(jaxpr: Any) -> Jaxpr:
    """Returns `jaxpr` without the equations that no result needs, which `jit` would drop too."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]


def has_side_effects(equation: JaxprEqn) -> bool:
    return any(not isinstance(effect, core.NamedAxisEffect) for effect in equation.effects)


def is_offloaded(equation: JaxprEqn) -> bool:
    """Returns whether `compute_on` has placed an equation. JAX 0.12 makes a call instead."""
    return bool(getattr(equation.ctx, "compute_type", None))


def scope_names(equation: JaxprEqn) -> list[str]:
    """Returns the very objects that named the scopes around an equation, outermost first."""
    return [scope.name for scope in equation.source_info.name_stack.stack]


def rebind(equation: JaxprEqn, *operands: Any) -> Sequence[Any]:
    """Applies an equation's primitive, with its parameters, to other operands."""
    primitive = equation.primitive
    with equation.ctx.manager:
        if primitive.name == "psum_invariant" and not config._check_vma.value:
            return list(jax.lax.psum(operands, equation.params["axes"]))
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def called_jaxpr(call: JaxprEqn) -> Any:
    """Returns the open or closed jaxpr of a call, whichever parameter its primitive keeps it in."""
    return call.params.get("jaxpr", call.params.get("call_jaxpr"))


def scan_counts(loop: JaxprEqn) -> tuple[int, int]:
    """Returns how many constants and how many carries a `scan` has.

    The arrays that it slices and stacks come last, and have one more axis outside its body.
    """

    def stacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        pairs = zip(outer, inner, strict=True)
        return sum(getattr(x.aval, "shape", ()) != getattr(y, "shape", ()) for x, y in pairs)

    body = loop.params["jaxpr"]
    carries = len(loop.outvars) - stacked(loop.outvars, body.out_avals)
    return len(loop.invars) - stacked(loop.invars, body.in_avals) - carries, carries


@cache
def allow_any_int_as_unroll() -> None:
    """Makes `jax_enable_checks` accept a `scan` whose `unroll` is of a subclass of int."""
    if check := getattr(core, "custom_typechecks", {}).get(primitives.scan_p):

        def relaxed(*args: Any, unroll: Any, **params: Any) -> Any:
            return check(*args, unroll=unroll + 0, **params)

        # From JAX 0.12, the primitive of a loop's derivative takes a copy of the check.
        checks = core.custom_typechecks
        checks.update({primitive: relaxed for primitive in checks if checks[primitive] is check})


@contextlib.contextmanager
def retracing(equation: JaxprEqn) -> Iterator[None]:
    """Lets code be traced in an equation's mesh, with types that do not say how they vary."""
    with equation.ctx.manager:
        mesh = jax.sharding.get_abstract_mesh()
        axes = [(name, mesh.shape[name]) for name in mesh.manual_axes]
        with core.extend_axis_env_nd(axes), config._check_vma(False):
            yield


def only_calls(call: JaxprEqn) -> bool:
    """Returns whether a call asks for no sharding, layout, placement or barrier of its own."""
    params = call.params
    shardings = (*params.get("in_shardings", ()), *params.get("out_shardings", ()))
    layouts = (*params.get("in_layouts", ()), *params.get("out_layouts", ()))
    return not (
        any(type(sharding).__name__ != "UnspecifiedValue" for sharding in shardings)
        or any(layout is not None for layout in layouts)
        or (params.get("differentiated") and params.get("prevent_cse"))
        or params.get("compiler_options_kvs")
        or is_offloaded(call)
    )


def jax_function(equation: JaxprEqn) -> str | None:
    """Returns the name of a `custom_jvp_call`'s function, if it and its rule are JAX's own."""
    if equation.primitive.name != "custom_jvp_call" or not is_from_jax(equation):
        return None
    function, rule = _callee(equation), equation.params["jvp_jaxpr_fun"].debug_info
    return str(function.func_name) if function.func_filename == rule.func_filename else None


def is_from_jax(call: JaxprEqn) -> bool:
    """Returns whether a call, such as a `jit` or a `custom_jvp`, is of a function in JAX itself."""
    folder = os.path.dirname(core.__file__) + os.sep
    return bool((_callee(call).func_filename or "").startswith(folder))


def _callee(call: JaxprEqn) -> Any:
    callee = called_jaxpr(call)
    return getattr(callee, "jaxpr", callee).debug_info


def is_eager() -> bool:
    """Returns whether operations run as they are called, perhaps under `grad` or `vmap`."""
    return not any(isinstance(trace, partial_eval.DynamicJaxprTrace) for trace in _traces())


def derivative_order() -> int:
    """Returns how many derivatives are being taken, counting any unknown kind of trace as one."""
    return sum(not isinstance(trace, core.EvalTrace | batching.BatchTrace) for trace in _traces())


def is_under_jet() -> bool:
    return any(type(trace).__name__ == "JetTrace" for trace in _traces())


def _traces() -> list[Any]:
    return list(core.unsafe_get_trace_stack(core.trace_ctx.trace))


def expanded(equation: Any) -> Any:
    """Returns the jaxpr that a high-level primitive stands for."""
    trace = jax.make_jaxpr(lambda *xs: equation.primitive.to_lojax(*xs, **equation.params))
    return trace(*(variable.aval for variable in equation.invars))


def unwrapped(x: Any) -> tuple[list[Any], int | None] | None:
    """Returns the arrays in a tracer, such as a primal and its tangent, and their mapped axis."""
    if isinstance(x, ad.JVPTracer | ad.LinearizeTracer):
        return [part for part in (x.primal, x.tangent) if not isinstance(part, ad.Zero)], None
    if isinstance(x, batching.BatchTracer):
        return ([x.val], x.batch_dim) if isinstance(x.batch_dim, int | None) else None
    if isinstance(x, partial_eval.DynamicJaxprTracer) and (outer := x.get_const()) is not None:
        return [outer], None
    return None


def maker(x: Any) -> tuple[str, dict[str, Any], Sequence[Any]] | None:
    """Returns the primitive's name, parameters and operands that made a tracer under `jit`."""
    is_staged = isinstance(x, partial_eval.DynamicJaxprTracer)
    if not is_staged or (equation := getattr(x, "parent", None)) is None:
        return None
    return equation.primitive.name, equation.params, equation.in_tracers


def without_constants(closed: Any) -> Jaxpr:
    """Returns a closed jaxpr's open one, with no reference to the values of its constants.

    From JAX 0.12 a jaxpr holds its constants, and would keep any tracers among them alive.
    """
    jaxpr: Jaxpr = closed.jaxpr.replace(constvars=closed.jaxpr.constvars)
    return jaxpr


def staging_constants() -> Any:
    """Returns a context that undoes `ensure_compile_time_eval`, in which devices have no index."""
    return config.eager_constant_folding(False)


def device_counts(ctx: Any) -> tuple[int, int]:
    """Returns the devices of the function being lowered, and how many an array may be split over.

    The second count is smaller within a `shard_map`.
    """
    context = ctx.module_context.axis_context
    if not isinstance(context, SPMDAxisContext):
        return context.num_devices, context.num_devices
    sizes = context.mesh.shape
    return context.mesh.size, math.prod(sizes[name] for name in sizes.keys() - context.manual_axes)


def register_partitioner(
    call_target: str, partition: Callable[..., Any], infer: Callable[..., Any]
) -> None:
    """Registers the callbacks with jaxlib's XLA, and with each plugin's once JAX finds it.

    This starts no backend.
    """
    register = partial(
        xla_client.register_custom_call_partitioner,
        call_target,
        lambda user, *_: user,
        partition,
        infer,
    )
    register()
    xla_bridge.register_plugin_callbacks(register)


def register_compile_error_handler(handler: Callable[[Exception], Exception | None]) -> None:
    """When XLA fails to compile, JAX raises what `handler` makes of the error, if anything."""
    compiler.register_xla_runtime_error_handler(handler)


def gpu_allocator() -> str:
    """Returns the name of the allocator that JAX asks for when it starts the CUDA backend."""
    chosen = xla_bridge._options_from_jax_configs("cuda").get("allocator")
    return str(chosen or os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "default")).lower()


def register_nan_check(
    primitive: Any, name: Callable[..., str], body: Callable[..., Any] = lambda **_: None
) -> None:
    """Makes `checkify` report a NaN in any result, as it does for JAX's own arithmetic.

    `name` takes the primitive's parameters, and returns what the error calls the primitive. If
    `body` returns a closed jaxpr for those parameters, `checkify` runs and checks that instead.
    """

    def rule(*arguments: Any, **params: Any) -> Any:
        if (closed := body(**params)) is not None:
            # From JAX 0.11, a context comes first.
            start = len(arguments) - len(closed.in_avals)
            *context, error, enabled = arguments[:start]
            return checkify.checkify_jaxpr(*context, closed, enabled, error, *arguments[start:])
        named = SimpleNamespace(name=name(**params), bind=primitive.bind, multiple_results=True)
        return checkify.nan_error_check(named, *arguments, **params)

    checkify.error_checks[primitive] = rule


# These names are looked up only when they are needed, so jaxgpu imports without them.
_FOR_CHOICES = {
    ad: ["jvp_jaxpr"],
    batching: ["batch_jaxpr2", "batch_jaxpr_axes"],
    checkify: ["checkify_jaxpr"],
    mlir: ["jaxpr_subcomp", "lower_per_platform"],
}


def missing_names() -> list[str]:
    """Returns the private names that the choices of `accelerate` need and this JAX lacks."""
    every = ((module, name) for module, names in _FOR_CHOICES.items() for name in names)
    return [f"{module.__name__}.{name}" for module, name in every if not hasattr(module, name)]


def differentiated(
    closed: Any, changes: Sequence[bool], instantiate: Any
) -> tuple[Any, list[bool]]:
    """Returns the JVP of a closed jaxpr, and which of the results have a tangent.

    The JVP takes the operands and then the tangents of those that change. It returns the results,
    and then the tangents that are not known to be zero or that `instantiate` asks for.
    """
    jvp, changed = ad.jvp_jaxpr(closed, changes, instantiate)
    return jvp, list(changed)


def batched(
    closed: Any, axis: Any, dims: Sequence[int | None], wanted: Sequence[int | None] | None = None
) -> tuple[Any, Sequence[int | None]]:
    """Maps a closed jaxpr over `axis`, and returns the new jaxpr and its results' mapped axes.

    Those axes are the `wanted` ones if any are given, and otherwise lie where JAX's rules put them.
    """
    if wanted is None:
        return batching.batch_jaxpr2(closed, axis, tuple(dims))
    return batching.batch_jaxpr_axes(closed, axis, dims, wanted)[0], wanted


def is_traced_plainly() -> bool:
    """Returns whether the code being run can bind any primitive that has JAX's usual rules.

    It cannot in a Pallas kernel, nor under a transformation from outside JAX's core.
    """
    for trace in filter(None, _traces()):  # A trace that JAX starts for a rule has no parent.
        purpose = getattr(
            getattr(getattr(trace, "frame", None), "debug_info", None), "traced_for", ""
        )
        if "pallas" in purpose or not type(trace).__module__.startswith("jax._src."):
            return False
    return not config.disable_jit.value


def wrap_module_lowering(wrapper: Callable[..., Any]) -> None:
    """Makes JAX lower each program by `wrapper(lower, closed_jaxpr, for_export)`.

    `lower` maps a closed jaxpr to its module. This does nothing on a JAX that lacks the function,
    or those that `lower_in_place` calls.
    """
    if not all(hasattr(mlir, name) for name in ["lower_jaxpr_to_module", *_FOR_CHOICES[mlir]]):
        return
    lower = mlir.lower_jaxpr_to_module

    @wraps(lower)
    def wrapped(*args: Any, **options: Any) -> Any:
        match args, options:
            case (name, closed), {"lowering_parameters": parameters}:
                return wrapper(partial(lower, name, **options), closed, parameters.for_export)
        return lower(*args, **options)

    mlir.lower_jaxpr_to_module = wrapped


def lower_in_place(
    ctx: Any, body: Jaxpr, edit: Callable[[Jaxpr, str], Jaxpr], operands: Sequence[Any]
) -> Sequence[Any]:
    """Lowers an equation as `edit(body, platform)` on each platform. `body` has no constants."""

    def rule(platform: str, ctx: Any) -> Any:
        module = ctx.module_context
        if ctx.platforms:
            # JAX's cache of lowered `jit` calls does not tell the platforms of an export apart.
            module = module.replace(platforms=tuple(ctx.platforms), cached_primitive_lowerings={})
        results, tokens = mlir.jaxpr_subcomp(
            module,
            edit(body, platform),
            ctx.name_stack,
            ctx.tokens_in,
            [],
            *operands,
            dim_var_values=ctx.dim_var_values,
            const_lowering=ctx.const_lowering,
            outer_traceback=None,
        )
        ctx.set_tokens_out(tokens)
        return results

    # JAX passes a tuple to a rule that it does not cache, and needs a list for several platforms.
    ctx.avals_out = list(ctx.avals_out)
    rules: Any = {name: partial(rule, name) for name in ("cpu", *ctx.module_context.platforms)}
    return mlir.lower_per_platform(ctx, "jaxgpu", rules, None, body.effects)


def partitioned_call(
    ctx: Any,
    call_target: str,
    key: str,
    operands: Sequence[Any],
    factors: Sequence[Sequence[int]],
    sizes: Sequence[int],
) -> Sequence[Any]:
    """Emits a custom call, whose axes Shardy splits alike where they share one of `factors`."""
    types = [mlir.aval_to_ir_type(ctx.module_context, aval) for aval in ctx.avals_out]
    call = mlir.custom_call(call_target, result_types=types, operands=operands, backend_config=key)
    arrays = [
        sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([factor]) for factor in own])
        for own in factors
    ]
    call.attributes["sdy.sharding_rule"] = sdy.OpShardingRuleAttr.get(
        factor_sizes=[min(size, 2**30) for size in sizes],  # XLA reads these back in 32 bits.
        operand_mappings=arrays[: len(operands)],
        result_mappings=arrays[len(operands) :],
        is_custom=True,
    )
    return list(map(partial(mlir.lower_with_sharding_in_types, ctx), call.results, ctx.avals_out))


def tiled(counts: Sequence[int], devices: Any) -> Any:
    """Returns XLA's sharding with those counts of shards. Row i of `devices` holds shard i."""
    proto, copies = xla_client.OpSharding(), devices.shape[1]
    proto.type = xla_client.OpSharding.Type.OTHER
    proto.tile_assignment_dimensions = [*counts, copies] if copies > 1 else list(counts)
    proto.tile_assignment_devices = devices.ravel().tolist()
    proto.replicate_on_last_tile_dim = copies > 1
    return HloSharding.from_proto(proto)


def module_for_each_device(
    function: Callable[..., Any], shards: Sequence[Any], axis: str, devices: int, platform: str
) -> bytes:
    """Lowers a function of each device's shards, with all the devices along one manual axis."""
    mesh: Any = AbstractMesh((devices,), (axis,), (AxisType.Manual,))
    with (
        jax.sharding.use_abstract_mesh(mesh),
        core.extend_axis_env_nd([(axis, devices)]),
        # XLA would look locations up in the caller's table.
        config.traceback_in_locations_limit(0),
    ):
        module = mlir.build_mlir_module_helper(
            jax.make_jaxpr(function)(*shards),
            name="shard",
            platforms=[platform],
            backend=None,
            axis_context=SPMDAxisContext(mesh, frozenset([axis])),
        )
    return mlir.module_to_bytecode(module)
