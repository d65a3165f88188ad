"""This module convolves along a split axis by overlap-save, with one segment on each device.

As in windows.py, the shortest of the three arrays stays whole. One of the others is cut into the
devices' shards, and the third gets a halo. If the shortest array is the result, each device
computes a part of it, and the parts are summed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.problem import Span
from jaxgpu._conv.windows import RESULT, A, B, ConvolvedAxis
from jaxgpu._mesh.halos import Halo
from jaxgpu._mesh.shards import Shard, replaced, split_of
from jaxgpu._program.sizes import ceil_div


@dataclass(frozen=True)
class Segment:
    """A Segment is one device's share of a convolution along one split axis."""

    whole: ConvolvedAxis
    halo: Halo

    @classmethod
    def of(cls, operands: Sequence[Shard], params: ConvolveParams, axis: int) -> "Segment | None":
        """Returns None unless a device needs only its own shards and its neighbours'."""
        span = params.spans_by_axis[axis]
        lengths = *(x.shape[axis] for x in operands), span.length
        whole = ConvolvedAxis(lengths, span.offset, span.period, params.correlates)
        short = whole.shortest
        split = split_of([x for role, x in enumerate(operands) if role != short], axis)
        # In these two cases, one long array's index falls as the other's rises.
        if split is None or short == (A if params.correlates else RESULT):
            return None
        sliding, cut = (lengths[role] for role in (A, B, RESULT) if role != short)
        if span.period and (span.period % split.count or not sliding == cut == span.period):
            return None
        extent, hop = ceil_div(sliding, split.count), ceil_div(cut, split.count)
        start = span.offset - (0 if params.correlates else whole.overlap)
        halo = Halo(axis, split, extent, start, hop, hop + whole.overlap, bool(span.period))
        return cls(whole, halo) if halo.fits else None

    @property
    def is_summed(self) -> bool:
        return self.whole.shortest == RESULT

    @property
    def span(self) -> Span:
        """A device computes this Span of the operands that `operands` returns."""
        length = self.whole.lengths[RESULT] if self.is_summed else self.halo.hop
        return Span(length, 0 if self.whole.correlates else self.whole.overlap)

    def operands(self, a: Shard, b: Shard) -> list[Shard]:
        """Returns what this device convolves, as arrays that are whole along the axis."""
        halo, axis = self.halo, self.halo.axis
        if self.whole.shortest == A:
            return [a.with_split(axis, None), halo.window(b)]
        if self.whole.shortest == B:
            return [halo.window(a), b.with_split(axis, None)]
        without_halo = replace(halo, extent=halo.hop, start=0, length=halo.hop)
        return [halo.window(a), without_halo.window(b)]

    def result(self, y: Shard) -> Shard:
        """Returns this device's result as a shard of the whole result."""
        if self.is_summed:
            return y
        axis, length = self.halo.axis, self.whole.lengths[RESULT]
        layout = replaced(y.layout, axis, self.halo.split)
        return Shard(y.data, replaced(y.shape, axis, length), layout)
