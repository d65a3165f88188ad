"""This module defines the Body of a loop, and finds what in it depends on what."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jax.extend.core import JaxprEqn

from jaxgpu import _compat
from jaxgpu._scalar.lowering.equations import Equation, FlatJaxpr, Variable


@dataclass(frozen=True, eq=False)
class Carry:
    """A Carry is an array that one step hands to the next."""

    start: Variable
    before: Variable
    after: Variable
    final: Variable
    is_total: bool = False
    """This is set if the carry is not the program's own, and only sums a value over the steps."""


@dataclass(frozen=True)
class Body:
    """A Body holds the equations of one step, in their order.

    A *stepwise* variable has a value at each step. Outside a kernel it stands for the *stack* of
    those values. An equation that is not among `equations` runs once, on such stacks.
    """

    length: int
    reverse: bool
    operands: Sequence[Variable]
    """These stand for the operands of the `scan`."""
    xs: Sequence[Variable]
    carries: Sequence[Carry]
    equations: Sequence[Equation]
    finals: Sequence[Variable]
    ys: Sequence[Variable]
    """The results of the `scan` that anything reads are the `finals`, and the stacks of these."""

    @classmethod
    def of(cls, loop: JaxprEqn, used: Sequence[bool], supported: Container[str]) -> "Body":
        flat = FlatJaxpr(loop.params["jaxpr"], None, supported, captures_coefficients=False)
        first, count = _compat.scan_counts(loop)
        pairs = zip(flat.arguments[first:], flat.results[:count], strict=False)
        carries = [Carry(Variable(x.aval), x, y, Variable(x.aval)) for x, y in pairs]
        xs = flat.arguments[first + count :]
        return cls(
            loop.params["length"],
            bool(loop.params["reverse"]),
            [*flat.arguments[:first], *(carry.start for carry in carries), *xs],
            xs,
            carries,
            flat.needed(),
            [carry.final for carry, is_used in zip(carries, used, strict=False) if is_used],
            [y for y, is_used in zip(flat.results[count:], used[count:], strict=True) if is_used],
        )

    @cached_property
    def carry_of(self) -> dict[Variable, Carry]:
        return {x: carry for carry in self.carries for x in (carry.before, carry.final)}

    @cached_property
    def stepwise(self) -> set[Variable]:
        found = {*self.xs, *(carry.before for carry in self.carries)}
        for equation in self.equations:
            if not found.isdisjoint(equation.inputs):
                found.update(equation.outputs)
        return found

    @cached_property
    def live(self) -> set[Variable]:
        """These are the variables that the results need."""
        return set(upstream([*self.finals, *self.ys], self.sources))

    def sources(self, x: Variable) -> Sequence[Variable]:
        """Returns the variables from which `x` is computed, in this step or in the one before."""
        if carry := self.carry_of.get(x):
            return carry.start, carry.before, carry.after
        return x.producer.inputs if x.producer else ()

    @cached_property
    def readers(self) -> Mapping[Variable, list[Equation | None]]:
        """This lists each reading of a variable. None stands for a result or a carry."""
        found = defaultdict[Variable, list[Equation | None]](list)
        for equation in {x.producer for x in self.live if x.producer}:
            for source in equation.inputs:
                found[source].append(equation)
        for y in (*self.ys, *(carry.after for carry in self.carries)):
            found[y].append(None)
        return found

    def propagated(
        self, first: Callable[[int], int], rule: Callable[[Equation | None, list[int]], int]
    ) -> dict[Variable, int]:
        """Returns a number for each variable that depends on a carry, once none changes any more.

        Carry i starts with `first(i)`. `rule` gets an equation, and the numbers of those of its
        operands that have one. For a carry it gets None, and the numbers before and after a step.
        """
        found = {carry.before: first(index) for index, carry in enumerate(self.carries)}
        while True:
            for equation in self.equations:
                if numbers := [found[x] for x in equation.inputs if x in found]:
                    found.update(dict.fromkeys(equation.outputs, rule(equation, numbers)))
            handed = {
                carry.before: rule(None, [found[carry.before], found.get(carry.after, 0)])
                for carry in self.carries
            }
            if handed.items() <= found.items():
                return found
            found |= handed

    @cached_property
    def recurrent(self) -> set[Equation]:
        """These equations need their own results of an earlier step, so they cannot leave."""

        def union(_: object, masks: Iterable[int]) -> int:
            total = 0
            for mask in masks:
                total |= mask
            return total

        needs = self.propagated(lambda index: 1 << index, union)
        feeds, found = defaultdict[Variable, int](int), set()
        for index, carry in enumerate(self.carries):
            feeds[carry.after] |= 1 << index
        for equation in reversed(self.equations):
            fed = union(None, (feeds[y] for y in equation.outputs))
            for x in equation.inputs:
                feeds[x] |= fed
                if fed & needs.get(x, 0):
                    found.add(equation)
        return found


def upstream(
    roots: Iterable[Variable], sources: Callable[[Variable], Iterable[Variable]]
) -> Iterator[Variable]:
    """Yields `roots` and all that they need. Each comes after its sources, except in a cycle."""
    seen, pending = set(), [(root, False) for root in reversed(list(roots))]
    while pending:
        x, is_ready = pending.pop()
        if is_ready:
            yield x
        elif x not in seen:
            seen.add(x)
            pending += [(x, True), *((source, False) for source in reversed(list(sources(x))))]
