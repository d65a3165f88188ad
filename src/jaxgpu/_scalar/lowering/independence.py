"""Arrays of IR nodes, and the proof that some of their axes are independent lanes.

Every axis of every input starts out as a lane, with a label. A Value has one node for all the
indices of a lane, which stands for "the same function of the inputs at this index". That is sound
as long as an operation only ever pairs equal indices of lanes, whose labels it then merges. Any
other use of a lane raises Mixed, and the analysis starts again with that axis in the state.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxgpu._scalar.ir import MAX_NODES, Graph, Unsupported

Nodes: TypeAlias = npt.NDArray[np.int64]
Lane: TypeAlias = int | None


class Mixed(Exception):
    """An operation does more with `lane` than to pair its equal indices."""

    def __init__(self, lane: int) -> None:
        self.lane = lane


class TooLarge(Unsupported):
    """An operation spells out more than a kernel can hold."""


@dataclass(frozen=True)
class Value:
    nodes: Nodes
    """It has size 1 along the lanes, and along axes where the array is known to be uniform."""
    lanes: tuple[Lane, ...]
    shape: tuple[int, ...]

    def along(self, axes: Sequence[int | None]) -> "Value":
        """With these of its axes in this order, and a new one of size 1 for each None.

        The others must have size 1 in `nodes`.
        """
        kept = [axis for axis in axes if axis is not None]
        dropped = [axis for axis in range(len(self.shape)) if axis not in kept]
        sizes = [1 if axis is None else self.nodes.shape[axis] for axis in axes]
        return Value(
            self.nodes.transpose([*kept, *dropped]).reshape(sizes),
            tuple(None if axis is None else self.lanes[axis] for axis in axes),
            tuple(1 if axis is None else self.shape[axis] for axis in axes),
        )

    def spelled(self, axes: Iterable[int]) -> "Value":
        """With a node for each index of these axes, which therefore cannot be lanes."""
        sizes = list(self.nodes.shape)
        for axis in axes:
            if (lane := self.lanes[axis]) is not None:
                raise Mixed(lane)
            sizes[axis] = self.shape[axis]
        return Value(np.broadcast_to(self.nodes, bounded(sizes)), self.lanes, self.shape)

    def holding(self, nodes: Any, axes: Iterable[int] = ()) -> "Value":
        """With other nodes, whose sizes along `axes` are the array's new ones."""
        shape = list(self.shape)
        for axis in axes:
            shape[axis] = nodes.shape[axis]
        return Value(nodes, self.lanes, tuple(shape))


def scalar(node: int) -> Value:
    return Value(np.array(node), (), ())


def bounded(sizes: Sequence[int]) -> Sequence[int]:
    if math.prod(sizes) > MAX_NODES:
        raise TooLarge
    return sizes


class Proof:
    """The state of one attempt: the graph so far, and which labels have been merged."""

    def __init__(self, leaves: Sequence[np.dtype[Any]]) -> None:
        self.graph = Graph()
        self.unrounded = set(leaves)
        """The types of the leaves, which a combine need not round to."""
        self.counters: dict[int, int] = {}
        """The lane of each node that is its own index along one."""
        self._parents: dict[int, int] = {}
        # Some nodes will be dead, and leaves that do not meet get kernels of their own.
        self._most_nodes = MAX_NODES * (4 + len(leaves) // 4)

    def root(self, lane: int) -> int:
        while lane in self._parents:
            lane = self._parents[lane]
        return lane

    def merge(self, lanes: Iterable[Lane]) -> Lane:
        roots = sorted({self.root(lane) for lane in lanes if lane is not None})
        if not roots:
            return None
        self._parents |= dict.fromkeys(roots[1:], roots[0])
        return roots[0]

    def paired(self, values: Sequence[Value]) -> tuple[Lane, ...]:
        """The lanes of a result that pairs equal indices of `values`, or scalars with any."""
        arrays = [value for value in values if value.shape]
        lanes = tuple(map(self.merge, zip(*(value.lanes for value in arrays), strict=True)))
        for axis, lane in enumerate(lanes):
            if lane is not None and any(value.nodes.shape[axis] > 1 for value in arrays):
                raise Mixed(lane)
        return lanes

    def require_distinct(self, lanes: Sequence[Lane]) -> None:
        """One lane along two axes would pair unequal indices, as in `x + x.T`."""
        roots = [self.root(lane) for lane in lanes if lane is not None]
        for root in roots:
            if roots.count(root) > 1:
                raise Mixed(root)

    def map(self, function: Callable[..., int], *values: Value) -> Value:
        """Applies a function of nodes to arrays that broadcast together."""
        lanes = self.paired(values)
        sizes = bounded(np.broadcast_shapes(*(value.nodes.shape for value in values)))
        columns = [np.broadcast_to(value.nodes, sizes).ravel().tolist() for value in values]
        nodes = np.array(list(map(function, *columns)), np.int64).reshape(sizes)
        if len(self.graph.nodes) > self._most_nodes:
            raise TooLarge
        return Value(nodes, lanes, np.broadcast_shapes(*(value.shape for value in values)))

    def reduce(self, function: Callable[[list[int]], int], x: Value, axes: Sequence[int]) -> Value:
        """Applies a function to the list of nodes along `axes`, which the result lacks."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        x = x.spelled(axes).along([*kept, *axes])
        sizes = x.nodes.shape[: len(kept)]
        lists = x.nodes.reshape(math.prod(sizes), -1).tolist()
        nodes = np.array(list(map(function, lists)), np.int64).reshape(sizes)
        return Value(nodes, x.lanes[: len(kept)], x.shape[: len(kept)])

    def fold(self, op: str, nodes: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self.graph.apply, op), nodes)

    def like(self, node: int, value: Any) -> int:
        """A constant of `node`'s type."""
        return self.graph.constant(value, self.graph.nodes[node].dtype)

    def pick(self, index: int, options: Sequence[int]) -> int:
        """The option at `index`, which is clamped."""
        if (known := self.graph.known(index)) is not None:
            return options[min(max(int(known), 0), len(options) - 1)]
        dtype, apply = self.graph.nodes[index].dtype, self.graph.apply
        if dtype.kind == "b":
            return apply("select", index, options[0], options[-1])
        picked = options[0]
        for place in range(1, min(len(options), np.iinfo(dtype).max + 1)):
            picked = apply(
                "select", apply("ge", index, self.like(index, place)), picked, options[place]
            )
        return picked
