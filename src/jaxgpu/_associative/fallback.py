"""The route of a combine that gets no kernel, and of the derivative of one that does.

It calls the combine in JAX's own operations, so every transformation of it is JAX's. Its results
pass through a primitive that computes nothing, for `explain` and JAXGPU_FALLBACK to see.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad, batching
from jax.lax import associative_scan  # by this name, since programs replace JAX's with ours

from jaxgpu import _config
from jaxgpu._associative.reference import Combiner, rolled_scan
from jaxgpu._mesh.types import whole_along, with_partitions
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.devices import default_platform
from jaxgpu._runtime.operation import JaxRoute, Operation
from jaxgpu._runtime.primitive import define_primitive

FIX = "keep to the operations and state sizes that docs/api.md lists"
DERIVATIVE = JaxRoute("the derivative of a compiled combine is JAX's, of JAX's tree")

_Arrays = Sequence[jax.Array]


def lax_scan(combine: Combiner, leaves: _Arrays, axis: int, reverse: bool) -> list[jax.Array]:
    return list(associative_scan(combine, [whole_along(x, [axis]) for x in leaves], reverse, axis))


def cpu_scan(combine: Combiner, leaves: _Arrays, axis: int, reverse: bool) -> list[jax.Array]:
    """It suits no transformation, and is for a program that is likely to run on the CPU."""
    leaves = [whole_along(x, [axis]) for x in leaves]
    rolled, tree = (
        partial(f, combine, axis=axis, reverse=reverse) for f in (rolled_scan, lax_scan)
    )
    if _config.target_name():  # only then, since tracing the tree takes longer with the length
        return list(lax.platform_dependent(leaves, cpu=rolled, default=tree))
    return rolled(leaves)


@dataclass(frozen=True)
class JaxScan:
    """A scan in JAX's operations, whose results are marked with the reason for that."""

    route: JaxRoute
    axis: int
    reverse: bool
    algorithm: Callable[[Combiner, _Arrays, int, bool], list[jax.Array]] = lax_scan

    def __call__(self, combine: Combiner, leaves: _Arrays) -> list[jax.Array]:
        axis, specs = self.axis, [jax.typeof(x).sharding.spec for x in leaves]
        results = self.algorithm(combine, leaves, axis, self.reverse)
        marked = _marker.bind(results, _MarkerParams(axis, self.route))
        is_split = any(spec[axis] for spec in specs)
        return list(map(with_partitions, marked, specs) if is_split else marked)


def is_on_cpu() -> bool:
    """A guess while tracing, on which only speed depends."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    platform = getattr(device, "platform", device) or default_platform()
    return bool(platform == "cpu")


@dataclass(frozen=True)
class _MarkerParams:
    axis: int
    route: JaxRoute

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis))


class _Marker(Operation[_MarkerParams]):
    name = "fallback"

    def label(self, params: _MarkerParams) -> str:
        return "associative_scan"

    def refusal(self, params: _MarkerParams) -> JaxRoute:
        return params.route

    def result_types(
        self, operands: Sequence[ShapedArray], params: _MarkerParams
    ) -> list[ShapedArray]:
        return list(operands)

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: _MarkerParams
    ) -> Program:
        raise AssertionError("it has a refusal, so it is never planned")

    def reference(self, operands: Sequence[jax.Array], params: _MarkerParams) -> list[jax.Array]:
        return list(operands)

    def pruned(
        self, used: Sequence[bool], params: _MarkerParams
    ) -> tuple[list[bool], _MarkerParams]:
        return list(used), params

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: _MarkerParams
    ) -> tuple[list[jax.Array], list[Any]]:
        """A gradient may use no result of the scan, so a tangent is marked too."""
        return self.bind(operands, params), _marked(tangents, params)

    def transpose(
        self, cotangents: Sequence[Any], operands: Sequence[Any], params: _MarkerParams
    ) -> list[jax.Array | None]:
        marked = _marked(cotangents, params)
        return [
            c if ad.is_undefined_primal(x) else None for c, x in zip(marked, operands, strict=True)
        ]


def _marked(tangents: Sequence[Any], params: _MarkerParams) -> list[Any]:
    """Zeros stay symbolic, since the derivative of a result that is not used may be infinite."""
    dense = [t for t in tangents if not isinstance(t, ad.Zero)]
    marked = iter(_marker.bind(dense, params) if dense else ())
    return [t if isinstance(t, ad.Zero) else next(marked) for t in tangents]


def _batch(
    operands: Sequence[jax.Array], dims: Sequence[int | None], params: _MarkerParams
) -> tuple[list[jax.Array], Sequence[int | None]]:
    """The operands have nothing to do with one another, so none need move."""
    moved = params.renumbered(lambda axis: axis + (dims[0] is not None and dims[0] <= axis))
    return _marker.bind(operands, moved), dims


_marker = _Marker()
_marker_p = define_primitive(_marker)
batching.primitive_batchers[_marker_p] = _batch
ad.primitive_transposes[_marker_p] = lambda ts, *xs, params: _marker.transpose(ts, xs, params)
