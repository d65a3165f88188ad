"""This module marks a scan that runs in JAX's operations, for `explain` and JAXGPU_FALLBACK to see.

A combine that gets no kernel takes this route, and so does a derivative that gets none.
Every transformation of such a scan is JAX's own. Its results pass through a *marker*, which is a
primitive that computes nothing and carries the reason for the route.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.core import ShapedArray
from jax.interpreters import ad, batching

from jaxgpu._associative.combine import CombineFunction
from jaxgpu._associative.reference import ScanAlgorithm, tree_scan
from jaxgpu._mesh.types import with_partitions
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import JaxRoute, OneAxisParams, Operation
from jaxgpu._runtime.primitive import define_primitive

FIX = "keep to the operations and state sizes that help(jaxgpu.associative_scan) lists"
DERIVATIVE = JaxRoute("a second derivative of a compiled combine is that of JAX's tree")


@dataclass(frozen=True)
class JaxScan:
    """A JaxScan runs `algorithm` in JAX's operations, and marks the results with `route`."""

    route: JaxRoute
    axis: int
    reverse: bool
    algorithm: ScanAlgorithm = tree_scan

    def __call__(self, combine: CombineFunction, leaves: Sequence[jax.Array]) -> list[jax.Array]:
        axis, specs = self.axis, [jax.typeof(x).sharding.spec for x in leaves]
        results = self.algorithm(combine, leaves, axis, self.reverse)
        results = marked(results, axis, self.route)
        is_split = any(spec[axis] for spec in specs)
        return list(map(with_partitions, results, specs) if is_split else results)


def marked(results: Sequence[jax.Array], axis: int, route: JaxRoute) -> list[jax.Array]:
    return _marker.bind(results, _MarkerParams(axis, route))


@dataclass(frozen=True)
class _MarkerParams(OneAxisParams):
    route: JaxRoute


class _Marker(Operation[_MarkerParams]):
    """The marker returns its operands, and refuses every kernel with the reason in its params."""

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
        raise AssertionError("The marker has a refusal, so it is never planned.")

    def reference(self, operands: Sequence[jax.Array], params: _MarkerParams) -> list[jax.Array]:
        return list(operands)

    def pruned(
        self, used: Sequence[bool], params: _MarkerParams
    ) -> tuple[list[bool], _MarkerParams]:
        return list(used), params

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: _MarkerParams
    ) -> tuple[list[jax.Array], list[Any]]:
        """Marks the tangents too, because a gradient may use no result of the scan."""
        return self.bind(operands, params), _marked(tangents, params)

    def transpose(
        self, cotangents: Sequence[Any], operands: Sequence[Any], params: _MarkerParams
    ) -> list[jax.Array | None]:
        found = _marked(cotangents, params)
        return [
            c if ad.is_undefined_primal(x) else None for c, x in zip(found, operands, strict=True)
        ]


def _marked(tangents: Sequence[Any], params: _MarkerParams) -> list[Any]:
    """Marks tangents. Zeros stay symbolic, as an unused result's derivative may be infinite."""
    dense = [t for t in tangents if not isinstance(t, ad.Zero)]
    found = iter(_marker.bind(dense, params) if dense else ())
    return [t if isinstance(t, ad.Zero) else next(found) for t in tangents]


def _batch(
    operands: Sequence[jax.Array], dims: Sequence[int | None], params: _MarkerParams
) -> tuple[list[jax.Array], Sequence[int | None]]:
    """Leaves each mapped axis where it is, since the marker's operands do not interact."""
    moved = params.renumbered(lambda axis: axis + (dims[0] is not None and dims[0] <= axis))
    return _marker.bind(operands, moved), dims


_marker = _Marker()
_marker_p = define_primitive(_marker)
batching.primitive_batchers[_marker_p] = _batch
ad.primitive_transposes[_marker_p] = lambda ts, *xs, params: _marker.transpose(ts, xs, params)
