"""This module defines arrays of IR nodes, and the proof that some of their axes are independent.

An axis is *independent* if each index of a result depends only on the same index of the inputs, and
in the same way. Such an axis may have any size, because a NodeArray has just one node for all its
indices. Every other axis is *unrolled*, which means that it has a node for each index.

Each axis of each input is first assumed to be independent, and gets a label. The assumption holds
as long as operations only pair equal indices of labelled axes, and such an operation merges their
labels. Any other use of a labelled axis *mixes* it and raises AxisMixed, after which the driver
starts again with that axis unrolled.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from jaxgpu._scalar.ir import MAX_NODES, Graph, Unsupported

Label: TypeAlias = int | None
"""An independent axis has an integer as its label, and any other axis has None."""


class AxisMixed(Exception):
    """An operation does more with the axes that have `label` than to pair their equal indices."""

    def __init__(self, label: int) -> None:
        self.label = label


class TooManyNodes(Unsupported):
    """The function unrolls into more than MAX_NODES nodes, and `cause` names the primitive."""

    def __init__(self, cause: str | None = None) -> None:
        super().__init__(
            f"{f'with `{cause}` ' if cause else ''}the function takes more than {MAX_NODES:,} "
            "operations for one element"
        )


@dataclass(frozen=True)
class NodeArray:
    """A NodeArray stands for an array of the jaxpr, and says which nodes compute its numbers."""

    nodes: npt.NDArray[np.int64]
    """These indices have size 1 along independent axes, and along axes known to be uniform."""
    labels: tuple[Label, ...]
    shape: tuple[int, ...]

    def along(self, axes: Sequence[int | None]) -> "NodeArray":
        """Returns the array with these axes in this order, and a new axis of size 1 for each None.

        An axis that is left out must have size 1 in `nodes`.
        """
        kept = [axis for axis in axes if axis is not None]
        dropped = [axis for axis in range(len(self.shape)) if axis not in kept]
        sizes = [1 if axis is None else self.nodes.shape[axis] for axis in axes]
        return NodeArray(
            self.nodes.transpose([*kept, *dropped]).reshape(sizes),
            tuple(None if axis is None else self.labels[axis] for axis in axes),
            tuple(1 if axis is None else self.shape[axis] for axis in axes),
        )

    def unrolled(self, axes: Iterable[int]) -> "NodeArray":
        """Returns the array with a node for each index of `axes`, and so mixes those axes."""
        sizes = list(self.nodes.shape)
        for axis in axes:
            if (label := self.labels[axis]) is not None:
                raise AxisMixed(label)
            sizes[axis] = self.shape[axis]
        return NodeArray(np.broadcast_to(self.nodes, bounded(sizes)), self.labels, self.shape)

    def with_nodes(self, nodes: npt.NDArray[np.int64], axes: Iterable[int] = ()) -> "NodeArray":
        """Returns an array of other nodes, which takes its sizes along `axes` from those nodes."""
        shape = list(self.shape)
        for axis in axes:
            shape[axis] = nodes.shape[axis]
        return NodeArray(nodes, self.labels, tuple(shape))


Rule: TypeAlias = Callable[..., NodeArray | list[NodeArray]]
"""A rule lowers one primitive, and returns a NodeArray for each of the equation's results.

Its positional arguments are the Proof, the Equation and a NodeArray for each operand. It also gets
each parameter of the equation that it names as a keyword-only argument.
"""


def scalar(node: int) -> NodeArray:
    return NodeArray(np.array(node), (), ())


def bounded(sizes: Sequence[int]) -> Sequence[int]:
    """Returns `sizes`, having checked that an array of so many nodes is within the limit."""
    if math.prod(sizes) > MAX_NODES:
        raise TooManyNodes
    return sizes


class Proof:
    """A Proof holds the graph of one attempt at lowering, and records which labels have merged."""

    def __init__(self, result_dtypes: Sequence[np.dtype[Any]]) -> None:
        self.graph = Graph()
        self.result_dtypes = set(result_dtypes)
        """A cast to one of these types does not round, since the results are rounded at the end."""
        self.iotas: dict[int, int] = {}
        """This maps each node that equals its own index along an independent axis to that label."""
        self._parents: dict[int, int] = {}
        # The graph may outgrow MAX_NODES, because some of its nodes are dead, and because results
        # that share no input can become separate functions.
        self._max_nodes = MAX_NODES * (4 + len(result_dtypes) // 4)

    def root(self, label: int) -> int:
        """Returns the lowest of the labels that have merged with `label`, as in union-find."""
        while label in self._parents:
            label = self._parents[label]
        return label

    def merge(self, labels: Iterable[Label]) -> Label:
        roots = sorted({self.root(label) for label in labels if label is not None})
        if not roots:
            return None
        self._parents |= dict.fromkeys(roots[1:], roots[0])
        return roots[0]

    def paired(self, operands: Sequence[NodeArray]) -> tuple[Label, ...]:
        """Returns the labels of an elementwise result, and merges those of the operands."""
        arrays = [x for x in operands if x.shape]
        labels = tuple(map(self.merge, zip(*(x.labels for x in arrays), strict=True)))
        for axis, label in enumerate(labels):
            if label is not None and any(x.nodes.shape[axis] > 1 for x in arrays):
                raise AxisMixed(label)
        return labels

    def require_distinct(self, labels: Sequence[Label]) -> None:
        """Mixes a label that two axes of an array share, as happens in `x + x.T`."""
        roots = [self.root(label) for label in labels if label is not None]
        for root in roots:
            if roots.count(root) > 1:
                raise AxisMixed(root)

    def map(self, function: Callable[..., int], *operands: NodeArray) -> NodeArray:
        """Applies a function of nodes elementwise to arrays that broadcast together."""
        labels = self.paired(operands)
        sizes = bounded(np.broadcast_shapes(*(x.nodes.shape for x in operands)))
        flat = [np.broadcast_to(x.nodes, sizes).ravel().tolist() for x in operands]
        nodes = np.array(list(map(function, *flat)), np.int64).reshape(sizes)
        if len(self.graph.nodes) > self._max_nodes:
            raise TooManyNodes
        return NodeArray(nodes, labels, np.broadcast_shapes(*(x.shape for x in operands)))

    def cast(self, x: NodeArray, dtype: np.dtype[Any]) -> NodeArray:
        return self.map(functools.partial(self.graph.apply, "cast", dtype=dtype), x)

    def reduce(
        self, function: Callable[[list[int]], int], x: NodeArray, axes: Sequence[int]
    ) -> NodeArray:
        """Applies a function to each list of nodes along `axes`, and drops those axes."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        x = x.unrolled(axes).along([*kept, *axes])
        sizes = x.nodes.shape[: len(kept)]
        lists = x.nodes.reshape(math.prod(sizes), -1).tolist()
        nodes = np.array(list(map(function, lists)), np.int64).reshape(sizes)
        return NodeArray(nodes, x.labels[: len(kept)], x.shape[: len(kept)])

    def fold(self, op: str, nodes: Iterable[int]) -> int:
        """Reduces some nodes with a binary operation, from left to right."""
        return functools.reduce(functools.partial(self.graph.apply, op), nodes)

    def constant_like(self, node: int, value: Any) -> int:
        """Returns a constant that has the type of `node`."""
        return self.graph.constant(value, self.graph.nodes[node].dtype)

    def pick(self, index: int, options: Sequence[int]) -> int:
        """Returns a node for `options[index]`, where `index` is a node whose value is clamped."""
        if (known := self.graph.known(index)) is not None:
            return options[min(max(int(known), 0), len(options) - 1)]
        dtype, apply = self.graph.nodes[index].dtype, self.graph.apply
        if dtype.kind == "b":
            return apply("select", index, options[0], options[-1])
        picked = options[0]
        for place in range(1, min(len(options), np.iinfo(dtype).max + 1)):
            reaches = apply("ge", index, self.constant_like(index, place))
            picked = apply("select", reaches, picked, options[place])
        return picked
