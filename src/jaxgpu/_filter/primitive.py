"""This module defines the primitives of a filter and of its first derivatives.

A filter is linear in its signal and state, so its JVP in those is `FORWARD` again. Its JVP in the
coefficients is `TANGENT`, which has no kernels of its own. The transpose of both is `BACKWARD`.
"""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from jaxgpu._filter import distributed, reference
from jaxgpu._filter.cpu import plans as cpu_plans
from jaxgpu._filter.cpu.tuning import Tuning as CpuTuning
from jaxgpu._filter.cuda import plans as cuda_plans
from jaxgpu._filter.cuda.tuning import Tuning as CudaTuning
from jaxgpu._filter.exact import values_of
from jaxgpu._filter.params import (
    COEFFICIENTS,
    EXACT,
    GRADIENT_ORDER,
    GRADIENT_SECTIONS,
    INPUTS,
    SIGNALS,
    FilterParams,
    doubled,
    type_of,
)
from jaxgpu._filter.problem import Problem
from jaxgpu._filter.tangents import sections_of, tangents
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast, type_like, whole_along, with_partitions, zeros
from jaxgpu._program.model import Program
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target
from jaxgpu._runtime.named import (
    Arrays,
    NamedOperation,
    Types,
    derivative,
    moving,
    primal,
    without_tangents,
)
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force

_COTANGENTS = ("d_y", "d_zf")


class _Filter(NamedOperation[FilterParams]):
    def call(self, arrays: Arrays, results: Sequence[str], like: FilterParams) -> Arrays:
        signals = {name: x for name, x in arrays.items() if primal(name) in SIGNALS}
        return super().call(signals | arrays, results, like)

    def bind(self, operands: Sequence[jax.Array], params: FilterParams) -> list[jax.Array]:
        """Broadcasts the coefficients until only consecutive lines share a filter."""
        x, given = jax.typeof(operands[0]), params.named(operands)
        shared = [name for name in given if primal(name) in COEFFICIENTS]
        varying = (i for n in shared for i in range(x.ndim) if given[n].shape[i] != 1)
        last = max(varying, default=-1)
        filters = tuple(n if params.axis != i <= last else 1 for i, n in enumerate(x.shape))
        for name in shared:
            if (own := given[name]).shape[:-2] != filters:
                given[name] = broadcast(own, type_like(x, filters + own.shape[-2:], own.dtype))
        return super().bind(list(given.values()), params)

    def result_types(
        self, operands: Sequence[ShapedArray], params: FilterParams
    ) -> list[ShapedArray]:
        return [type_of(name, params.named(operands), params) for name in params.results]

    def problem(self, operands: Sequence[ShapedArray], params: FilterParams) -> Problem:
        view = View.of(operands[0].shape, params.axis)
        *filters, sections, _ = params.named(operands)["a"].shape
        return Problem(
            view=view,
            sections=sections,
            order=params.order,
            dtype=operands[0].dtype,
            is_complex=params.is_complex,
            reverse=params.reverse,
            lines_per_filter=view.lines // math.prod(filters),
            buffers=self.buffers(operands, params),
        )

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: FilterParams
    ) -> Program:
        return cuda_plans.plan(self.problem(operands, params), target, in_force(CudaTuning))

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: FilterParams) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))

    def batch_axis(self, own: int, params: FilterParams) -> int:
        return own if own <= params.rank else 0

    def broadcasts(self, index: int, params: FilterParams) -> bool:
        return primal(params.operands[index]) in COEFFICIENTS

    def shared_rank(self, shape: Sequence[int], params: FilterParams) -> int:
        return params.rank

    def on_shards(self, operands: Sequence[Shard], params: FilterParams) -> list[Shard]:
        return distributed.on_shards(self, operands, params)

    def label(self, params: FilterParams) -> str:
        return params.function


class Forward(_Filter):
    name, in_jax = "filter", staticmethod(reference.forward)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: FilterParams
    ) -> tuple[list[jax.Array], list[Any]]:
        arrays, wanted = params.named(operands) | moving(tangents, params), params.results
        found = _pushed(arrays, list(map(derivative, wanted)), jax.typeof(operands[0]), params)
        return self.bind(operands, params), list(found.values())

    def transposed(self, arrays: Arrays, linear: Types, params: FilterParams) -> Arrays:
        if not linear.keys().isdisjoint(COEFFICIENTS):
            raise NotImplementedError(
                f"jaxgpu.{params.function} has a transpose only with respect to its signal and "
                "its state; use jax.vjp."
            )
        signal = linear["x"] if "x" in linear else jax.typeof(arrays["x"])
        given = {name: arrays[name] for name in COEFFICIENTS}
        given |= {derivative(name): arrays[name] for name in params.results}
        found = _pulled(given, {derivative(n): aval for n, aval in linear.items()}, signal, params)
        return {primal(name): x for name, x in found.items()}


def _composed(arrays: Arrays, params: FilterParams) -> Arrays:
    return tangents(FORWARD.call, arrays, params)


class Tangent(_Filter):
    name, in_jax = "filter_tangent", staticmethod(_composed)

    def refusal(self, params: FilterParams) -> JaxRoute:
        return JaxRoute("a tangent in the coefficients is several filters with sums between them")

    def reference(self, operands: Sequence[jax.Array], params: FilterParams) -> list[jax.Array]:
        """Works in double precision, because the poles amplify the rounding of each sum."""
        with jax.enable_x64(True):
            wide = [x if x.dtype == EXACT else values_of(x, doubled(x.dtype)) for x in operands]
            return [y.astype(operands[0].dtype) for y in self.differentiable(wide, params)]

    def differentiable(
        self, operands: Sequence[jax.Array], params: FilterParams
    ) -> list[jax.Array]:
        return self.computed(self.in_jax, operands, params)

    def transposed(self, arrays: Arrays, linear: Types, params: FilterParams) -> Arrays:
        return _pulled(without_tangents(arrays, params), linear, jax.typeof(arrays["x"]), params)


class Backward(_Filter):
    name, in_jax = "filter_backward", staticmethod(reference.backward)

    def differentiable(
        self, operands: Sequence[jax.Array], params: FilterParams
    ) -> list[jax.Array]:
        types = self.result_types(list(map(jax.typeof, operands)), params)
        wanted = dict(zip(params.results, types, strict=True))
        return self.computed(functools.partial(_through_tangents, wanted), operands, params)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: FilterParams
    ) -> tuple[list[jax.Array], list[Any]]:
        if _has_coefficients(params.results):
            return super().jvp(operands, tangents, params)
        # The transposed filter changes with its coefficients by the transpose of their tangent.
        given, changes = params.named(operands), moving(tangents, params)
        results, signal = self.bind(operands, params), jax.typeof(operands[0])
        wanted = {n: jax.typeof(y) for n, y in zip(params.results, results, strict=True)}
        coefficients = {name: given[name] for name in COEFFICIENTS}
        cotangents = {n: changes[derivative(n)] for n in _COTANGENTS if derivative(n) in changes}
        terms = [_pulled(coefficients | cotangents, wanted, signal, params)] if cotangents else []
        if changes := {n: x for n, x in changes.items() if primal(n) in COEFFICIENTS}:
            known = {n: x for n, x in given.items() if n != "zi"} | {"x": zeros(signal)} | changes
            found = _through_tangents({primal(n): x for n, x in wanted.items()}, known, params)
            terms.append({derivative(name): x for name, x in found.items()})
        return results, [
            functools.reduce(jnp.add, (term[name] for term in terms), zeros(aval))
            for name, aval in wanted.items()
        ]

    def transposed(self, arrays: Arrays, linear: Types, params: FilterParams) -> Arrays:
        signal = linear["d_y"] if "d_y" in linear else jax.typeof(arrays["d_y"])
        return _pushed(without_tangents(arrays, params), list(linear), signal, params)


def _has_coefficients(names: Collection[str]) -> bool:
    return any(derivative(name) in names for name in COEFFICIENTS)


def _pushed(
    arrays: Arrays, wanted: Sequence[str], signal: ShapedArray, params: FilterParams
) -> Arrays:
    """Returns the `wanted` tangents of the results, given the inputs and some of their tangents."""
    if _has_coefficients(arrays):
        return TANGENT.call(arrays, wanted, params)
    linear = {primal(name): arrays[name] for name in ("d_x", "d_zi") if name in arrays}
    inputs = linear | {name: arrays[name] for name in COEFFICIENTS}
    if "x" not in inputs:
        inputs["x"] = zeros(signal)
    found = FORWARD.call(inputs, list(map(primal, wanted)), params)
    return {derivative(name): y for name, y in found.items()}


def _pulled(arrays: Arrays, wanted: Types, signal: ShapedArray, params: FilterParams) -> Arrays:
    """Returns cotangents of the `wanted` names and types, given those of the results."""

    def summed(x: jax.Array, aval: ShapedArray) -> jax.Array:
        shared = [axis for axis in range(x.ndim) if x.shape[axis] != aval.shape[axis]]
        return with_partitions(
            jnp.sum(x, shared, keepdims=True) if shared else x, aval.sharding.spec
        )

    if "d_y" not in arrays:
        arrays = arrays | {"d_y": zeros(signal)}
    if not _has_coefficients(wanted):
        found = BACKWARD.call(arrays, list(wanted), params)
    elif params.order <= GRADIENT_ORDER:
        found = _in_groups(arrays, list(wanted), params)
    else:
        return _through_tangents(wanted, arrays, params)
    return {name: summed(found[name], aval) for name, aval in wanted.items()}


def _in_groups(arrays: Arrays, wanted: Sequence[str], params: FilterParams) -> Arrays:
    """Pulls cotangents back through as many sections at a time as the kernels take."""
    sections, most = arrays["a"].shape[-2], GRADIENT_SECTIONS[jnp.iscomplexobj(arrays["x"])]
    if sections <= most:
        return BACKWARD.call(arrays, wanted, params)
    first = sections_of(arrays, 0, most) | {"x": arrays["x"]}
    middle = FORWARD.call({n: first[n] for n in INPUTS if n in first}, ["y"], params)["y"]
    rest = sections_of(arrays, most, sections) | {"x": middle, "d_y": arrays["d_y"]}
    later = _in_groups(rest, list(dict.fromkeys(["d_x", *wanted])), params)
    earlier = BACKWARD.call(first | {"d_y": later.pop("d_x")}, wanted, params)
    return earlier | {n: jnp.concatenate([earlier[n], x], -2) for n, x in later.items()}


def _through_tangents(linear: Types, arrays: Arrays, params: FilterParams) -> Arrays:
    """Transposes `tangents` in its `linear` arguments, and applies that to the cotangents given."""
    cotangents = {name: arrays[name] for name in _COTANGENTS if name in arrays}
    known = {name: x for name, x in arrays.items() if name not in cotangents}

    def function(values: Arrays) -> Arrays:
        whole = {name: whole_along(x, params.axes) for name, x in (known | values).items()}
        found = _composed(whole, params)
        return {
            n: with_partitions(found[n], jax.typeof(x).sharding.spec) for n, x in cotangents.items()
        }

    result: Arrays = jax.linear_transpose(function, linear)(cotangents)[0]
    return result


FORWARD, TANGENT, BACKWARD = Forward(), Tangent(), Backward()
for _operation in (FORWARD, TANGENT, BACKWARD):
    define_primitive(_operation)
