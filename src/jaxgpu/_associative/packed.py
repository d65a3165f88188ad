"""This module has what the primitives of a compiled combine have in common.

The first `rank` axes of their operands are independent and broadcast together, and the other axes
hold the numbers of a field. They are bound within a rule that gives them a derivative (see
`derivatives`), so their own derivative rules serve only rare cases.
"""

import abc
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import jax
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxgpu._associative import distributed
from jaxgpu._associative.fallback import DERIVATIVE, marked
from jaxgpu._associative.params import PackedParams
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import whole_along, with_partitions
from jaxgpu._runtime.operation import Operation

_P = TypeVar("_P", bound=PackedParams)


def broadcast_types(avals: Sequence[ShapedArray], rank: int) -> list[ShapedArray]:
    """Broadcasts the first `rank` axes together, and splits each axis as any operand splits it."""
    return [with_pack(avals, rank, aval, aval.shape[rank:]) for aval in avals]


def with_pack(
    avals: Sequence[ShapedArray], rank: int, model: ShapedArray, pack: Sequence[int]
) -> ShapedArray:
    """Returns `model` with the independent axes of all the `avals`, and then those of `pack`."""
    shape = lax.broadcast_shapes(*(aval.shape[:rank] for aval in avals))
    names = [
        next((a.sharding.spec[i] for a in avals if a.sharding.spec[i]), None) for i in range(rank)
    ]
    mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0]).sharding
    sharding = mesh.update(spec=PartitionSpec(*names, *[None] * len(pack)))
    result: ShapedArray = model.update(shape=(*shape, *pack), sharding=sharding)
    return result


class PackedScan(Operation[_P], abc.ABC):
    def broadcasts(self, index: int, params: _P) -> bool:
        return True

    def batch_axis(self, own: int, params: _P) -> int:
        return min(own, params.rank)

    def shared_rank(self, shape: Sequence[int], params: _P) -> int:
        return params.rank

    def on_shards(self, operands: Sequence[Shard], params: _P) -> list[Shard]:
        return distributed.on_whole_lines(self, operands, params)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: _P
    ) -> tuple[list[jax.Array], list[Any]]:
        """JAX calls this if it has inlined the `custom_jvp`, as in a loop's second derivative."""
        known = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}
        changed = {i: operands[i] for i in known}
        y, dy = jax.jvp(partial(self._in_jax, operands, params), [changed], [known])
        return y, [ad.Zero(jax.typeof(t)) if t.dtype == jax.dtypes.float0 else t for t in dy]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: _P
    ) -> list[jax.Array | None]:
        """JAX calls this for `linear_transpose`, or for a user's rule that scans tangents."""
        unknown = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
        zeros = jax.tree.map(ad.zeros_like_aval, unknown)
        _, pullback = jax.vjp(partial(self._in_jax, operands, params), zeros)
        (found,) = pullback(list(cotangents))
        return [found.get(i) for i in range(len(operands))]

    def _in_jax(
        self, operands: Sequence[Any], params: _P, changed: dict[int, jax.Array]
    ) -> list[jax.Array]:
        """Computes the results in JAX's operations, with `changed` in place of some operands."""
        arrays = [changed.get(i, x) for i, x in enumerate(operands)]
        whole = [whole_along(x, [params.axis]) for x in arrays]
        results = marked(self.reference(whole, params), params.axis, DERIVATIVE)
        avals = self.result_types(list(map(jax.typeof, arrays)), params)
        return [with_partitions(y, a.sharding.spec) for y, a in zip(results, avals, strict=True)]
