"""This module decides which arrays fused code computes, and which XLA stores for it to load.

Each reason to store an array is a clause that can follow the word "because", for `explain` to show.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from jax.extend.core import JaxprEqn, Var

from jaxgpu._dtypes import accumulator, is_inexact
from jaxgpu._loop.primitive import LOOP
from jaxgpu._rewrite.fusion import meshes
from jaxgpu._rewrite.fusion.code import Code, bytes_of, is_ours, is_reshape, size_of, variables
from jaxgpu._rewrite.fusion.tuning import Limits, Tuning
from jaxgpu._rewrite.surroundings import is_fusible_by_xla
from jaxgpu._scalar.arrays.function import LARGE_SHARE, LOAD, ArrayFunction
from jaxgpu._scalar.arrays.pull import EXACT, Puller, can_pull, dtype_of, shape_of
from jaxgpu._scalar.arrays.push import places
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import INPUT, Node, Unsupported
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.ops import COMPARISONS, ON_BRANCH_CUT, OPS, STEPS, fused_cost, has_branch_cut

Path: TypeAlias = tuple[tuple[int, bool], ...]
"""A path lists the equations that move an element, and whether each takes it far from the
others."""

STALLING = "branches would keep the kernel's loads from overlapping"
_NEAR_SHARE = 0.75  # A slice of less than this share of an array lies apart from other slices.
_COUNTED_KERNELS = 16  # An array that more kernels read is stored in any case.
_SELECTIONS = frozenset({"slice", "dynamic_slice", "gather"})
_FREE_MOVES = frozenset({"slice", "rev", "transpose", "broadcast_in_dim", "reshape", "squeeze"})


class Work(NamedTuple):
    """Work is what it takes to compute an array from those in memory."""

    loads: dict[tuple[Var, Path], float]
    """Each load of an element reads this many bytes over the whole array."""
    steps: dict[tuple[int, Path], int]
    """Each evaluation of an equation takes this many instructions for one element."""

    @classmethod
    def of_loading(cls, x: Var) -> "Work":
        return cls({(x, ()): bytes_of(x)}, {})

    @classmethod
    def together(cls, parts: Iterable["Work"]) -> "Work":
        total = cls({}, {})
        for part in parts:
            total.loads.update(part.loads)
            total.steps.update(part.steps)
        return total

    @property
    def instructions(self) -> int:
        return sum(self.steps.values())

    def streams(self, size: int) -> int:
        """Counts the loads of arrays that are not much smaller than one of `size` elements."""
        return sum(nbytes >= LARGE_SHARE * size for nbytes in self.loads.values())

    @property
    def nbytes(self) -> float:
        """Loads of neighbouring elements share their bytes, through a cache."""
        stretches = defaultdict[Any, float](float)
        for (x, path), nbytes in self.loads.items():
            key = x, *(step for step, is_far in path if is_far)
            stretches[key] = max(stretches[key], nbytes)
        return sum(stretches.values())

    def through(self, equation: JaxprEqn, index: int) -> "Work":
        """Returns an operand's work, as a part of the work for an equation's result."""
        name, x, (y,) = equation.primitive.name, equation.invars[index], equation.outvars
        if name in ELEMENTWISE or is_reshape(equation):
            return self
        share = min(1, size_of(y) / max(1, size_of(x))) if name in _SELECTIONS else 1
        is_stacked = name == "concatenate" and equation.params["dimension"] < len(shape_of(y)) - 1
        is_far = share < _NEAR_SHARE or is_stacked or name in ("transpose", "rev")
        step = id(equation) + index, is_far
        return Work(
            {(z, (*path, step)): nbytes * share for (z, path), nbytes in self.loads.items()},
            {(each, (*path, step)): count for (each, path), count in self.steps.items()},
        )


class Uses:
    """Uses say what reads each array of some Code, in the end."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.stored: dict[Var, str | None] = {}
        """These arrays are known to be in memory, for the reason given if there is one to show."""
        self.pushed: set[int] = set()
        """These are the ids of the equations that earlier epilogues have taken."""
        self.compared: set[Var] = set()
        """Fused code may load these arrays in order to compare them."""
        self._kernels = defaultdict[Var, frozenset[int]](frozenset)
        for equation in reversed(code.equations):
            own = self.kernels_with(equation)
            for x in variables(equation.invars):
                self._kernels[x] = frozenset(sorted(self._kernels[x] | own)[:_COUNTED_KERNELS])

    def is_pullable(self, equation: JaxprEqn) -> bool:
        return self.code.is_open(equation) and can_pull(equation)

    def kernels(self, x: Var) -> int:
        """Returns about how many kernels would each compute an array that is not stored."""
        return len(self._kernels[x])

    def kernels_with(self, equation: JaxprEqn) -> frozenset[int]:
        """Returns the ids of the equations in whose kernels an equation would run."""
        is_fused = self.is_pullable(equation) and not self.is_needed(equation.outvars[0])
        return (is_fused and self._kernels[equation.outvars[0]]) or frozenset([id(equation)])

    def needs_memory(self, reader: JaxprEqn | None) -> bool:
        """Returns whether a reader takes its operands from memory. None stands for the caller."""
        if reader is None:
            return True
        if is_reshape(reader) and self.code.is_open(reader):
            return self.is_needed(reader.outvars[0])
        if reader.primitive.name == "transpose":  # A matrix product reads a transpose in place.
            readers = self.code.readers[reader.outvars[0]]
            return all(each and each.primitive.name == "dot_general" for each in readers)
        if reader.primitive is LOOP.primitive:  # A loop takes only what is left in the end.
            return True
        return not (is_ours(reader) or reader.primitive is ROLL or is_fusible_by_xla(reader))

    def is_used_up(self, x: Var, equations: set[int]) -> bool:
        """Returns whether an array is temporary, and nothing reads it after those equations."""
        readers = set(map(id, self.code.readers[x]))
        return bool(self.code.maker(x)) and readers <= equations | self.pushed

    def is_needed(self, x: Var) -> bool:
        """Returns whether an array has to be stored, whatever is fused."""
        return any(map(self.needs_memory, self.code.readers[x]))


class Estimator:
    """An Estimator finds the Work of arrays for one kind of kernel, and decides what to store.

    `split` has the axes along which devices may split the arrays, if there are several devices.
    With `swaps`, the kernel can take its rows as columns, so the last two axes may be transposed.
    """

    def __init__(
        self, uses: Uses, limits: Limits, split: frozenset[int] | None, swaps: bool, tuning: Tuning
    ) -> None:
        self.uses, self.code, self.limits, self.tuning = uses, uses.code, limits, tuning
        self.split, self.swaps = split, swaps
        self.reasons: dict[Var, str] = {}
        """XLA computes these arrays only because fused code will not."""
        self._works: dict[Var, Work] = {}
        self._indices = self._constant_indices() if split is not None else set()

    def definition(self, x: Var) -> JaxprEqn | None:
        """Returns the equation by which fused code computes an array, or None if it loads it."""
        self.work(x)
        is_loaded = x in self.reasons or x in self.uses.stored
        return None if is_loaded else self.code.pullable_producer(x)

    def work(self, x: Var) -> Work:
        pending = [x]
        while pending:
            equation = self.code.pullable_producer(y := pending[-1])
            if y in self._works or y in self.uses.stored or not equation:
                self._works.setdefault(pending.pop(), Work.of_loading(y))
            elif missing := [z for z in variables(equation.invars) if z not in self._works]:
                pending += missing
            else:
                self._works[pending.pop()] = self._decided(equation)
        return Work.of_loading(x) if x in self.reasons or x in self.uses.stored else self._works[x]

    def operand_work(self, equation: JaxprEqn, index: int) -> Work:
        """Returns the work for an operand, which is stored if the equation would repeat much."""
        x, (y,) = equation.invars[index], equation.outvars
        if not isinstance(x, Var):
            return Work({}, {})
        name = equation.primitive.name
        if name == "gather":
            self.store_if_repeated(x, size_of(y), self.tuning.instruction_bytes)
        elif name in ELEMENTWISE or name in ("broadcast_in_dim", "tile", "dot_general"):
            terms = [y, equation.invars[0]] if name == "dot_general" else [y]
            size = max(map(size_of, terms))
            self.store_if_repeated(x, size, self.tuning.repeated_instruction_bytes)
        if is_tie_prone(equation):
            for z in (uncertain := self._uncertain(x, roundings=0)):
                self._store(z, "a comparison must see the very number that other code sees")
            self.uses.compared.update(uncertain, (z for z, _ in self.work(x).loads))
        return self.work(x).through(equation, index)

    def store_if_repeated(self, x: Var, evaluations: int, instruction_bytes: float) -> None:
        """Stores an array if writing and reading it costs less than computing it so often."""
        work, tuning = self.work(x), self.tuning
        instructions = work.instructions + tuning.load_instructions * (len(work.loads) - 1)
        repeated = instructions * (evaluations - size_of(x)) * instruction_bytes
        if repeated > 2 * bytes_of(x) + tuning.launch_bytes and not self._is_index(x):
            self._store(x, f"each element would be computed {evaluations / size_of(x):,.0f} times")

    def cost(self, work: Work, size: int) -> float:
        return work.nbytes + work.instructions * size * self.tuning.instruction_bytes

    def excess(self, work: Work, size: int) -> str | None:
        """Returns the reason why that work is too much for one element, if it is."""
        if work.streams(size) > self.limits.loads or len(work.loads) > 2 * self.limits.loads:
            return f"more than {self.limits.loads} loads for one element would spill registers"
        if work.instructions > self.limits.instructions:
            return f"one element would take more than {self.limits.instructions} instructions"
        return None

    def obstacle(self, equation: JaxprEqn) -> str | None:
        """Returns the reason why an equation is not fused in either direction, if there is one."""
        try:
            arithmetic(equation)
        except Unsupported as error:
            return error.about("the code")
        if has_branch_cut(equation.primitive.name, dtype_of(equation.outvars[0])):
            return ON_BRANCH_CUT
        if self.is_scattering(equation) and not (self.swaps and _is_swap(equation)):
            return "the kernel would move a few bytes at a time from all over the array"
        if self.split is not None and not self._is_aligned(equation):
            return meshes.MISALIGNED
        return None

    def stalls(self, equation: JaxprEqn) -> bool:
        """Returns whether an equation's branches would hold up the loads of later elements."""
        is_large = bytes_of(equation.outvars[0]) > self.tuning.cached_bytes
        return is_large and not self.limits.may_branch and arithmetic(equation)[1]

    def own_work(self, equation: JaxprEqn) -> Work:
        name, count = equation.primitive.name, arithmetic(equation)[0]
        if name not in ELEMENTWISE and name not in _FREE_MOVES:
            count = self.tuning.move_instructions
        return Work({}, {(id(equation), ()): count})

    def _decided(self, equation: JaxprEqn) -> Work:
        """Returns the work for an equation's result, and stores the result if that is better."""
        (y,), tuning = equation.outvars, self.tuning
        reason = self.obstacle(equation)
        if not reason and self.stalls(equation):
            reason = STALLING
        is_step = not reason and _is_step(equation) and not is_tie_prone(equation)
        if is_step and any(self._uncertain(x, roundings=1) for x in equation.invars):
            reason = "a difference in rounding could move a step in its result"
        work = Work.of_loading(y)
        if not reason:
            parts = (self.operand_work(equation, i) for i in range(len(equation.invars)))
            work = Work.together([*parts, self.own_work(equation)])
            reason = self.excess(work, size_of(y))
        cost, kernels = self.cost(work, size_of(y)), self.uses.kernels(y)
        if self.uses.is_needed(y) and (reason or cost >= bytes_of(y)):
            self.uses.stored[y] = None
        elif reason:
            self.reasons[y] = reason
        elif self.code.readers[y][1:]:
            # A kernel is likely to load a lone array in any case.
            cost -= max(0, work.nbytes - bytes_of(y)) if work.streams(size_of(y)) == 1 else 0
            if (kernels - 1) * cost > (kernels + 1) * bytes_of(y) + tuning.launch_bytes:
                self.uses.stored[y] = f"{kernels} kernels read it, and each would compute it again"
        return work

    def _store(self, x: Var, reason: str) -> None:
        if self.definition(x):
            self.reasons.setdefault(x, reason)

    def _is_index(self, x: Var) -> bool:
        """Returns whether an array is of integers that follow cheaply from the coordinates."""
        work = self.work(x)
        is_cheap = not work.loads and work.instructions <= 4 * self.tuning.load_instructions
        return x in self._indices or (is_cheap and not is_inexact(x.aval))

    def _uncertain(self, x: Any, roundings: int) -> list[Var]:
        """Returns the last arrays on the way to `x` whose bits may differ from those of XLA.

        Fused code and XLA round one sum or product alike. They contract two of them differently.
        """
        waiting = {(y, roundings) for y in variables([x])}
        seen, found = set(waiting), []
        while waiting:
            y, left = waiting.pop()
            if not (is_inexact(y.aval) and (equation := self.definition(y))):
                continue
            name = equation.primitive.name
            if name in ("add", "sub", "mul") and dtype_of(y).kind == "f":
                left -= 1
            elif name in ELEMENTWISE and name != "convert_element_type":
                is_modulus = name == "abs" and dtype_of(equation.invars[0]).kind == "c"
                left = left if name in EXACT and not is_modulus else -1
            if left < 0:
                found.append(y)
            else:
                waiting |= {(z, left) for z in variables(equation.invars)} - seen
                seen |= waiting
        return found

    def is_scattering(self, equation: JaxprEqn) -> bool:
        """Returns whether a transpose or a gather keeps no long runs of a large array together."""
        name, tuning = equation.primitive.name, self.tuning
        if name not in ("transpose", "gather"):
            return False
        x, shape = equation.invars[0], shape_of(equation.invars[0])
        if name == "transpose":
            if (order := _order(equation)) == sorted(order):
                return False
            kept = (order[i:] for i in range(len(order) + 1) if order[i:] == sorted(order)[i:])
            run, span = math.prod(shape[axis] for axis in next(kept)), size_of(x)
        else:
            # Indices that are computed, or that repeat elements as frames do, tend to be in order.
            is_loaded = any(self.work(z).loads for z in variables(equation.invars[1:]))
            axes = equation.params["dimension_numbers"].start_index_map
            if not (is_loaded and axes) or size_of(equation.outvars[0]) > size_of(x):
                return False
            run = math.prod(equation.params["slice_sizes"][max(axes) :])
            span = math.prod(shape[min(axes) :])
        itemsize = dtype_of(x).itemsize
        return run * itemsize < tuning.least_run_bytes and span * itemsize > tuning.cached_bytes

    def _is_aligned(self, equation: JaxprEqn) -> bool:
        (y,), loaded = equation.outvars, dict[Var, int]()
        if y in self._indices or (size_of(y) == 1 and can_pull(equation)):
            return True
        axes = meshes.partitioned_axes([y, *equation.invars]).union(self.split or ())
        if not can_pull(equation):
            return meshes.is_aligned_sum(equation, axes)
        puller = Puller(
            lambda x: self.code.producer(x) if x is y or x in self._indices else None, loaded
        )
        shape = shape_of(y)
        element = puller.element(y, places(puller, shape, len(shape))[0])
        function = ArrayFunction.of(puller.graph, [element], (), len(shape))
        return meshes.is_aligned(function, shape, {LOAD: list(map(shape_of, loaded))}, axes)

    def _constant_indices(self) -> set[Var]:
        """Returns the arrays of the gathers' indices that follow from the coordinates alone."""
        sources: dict[Var, set[Var]] = {}
        found = set[Var]()
        for equation in filter(self.uses.is_pullable, self.code.equations):
            (y,), operands = equation.outvars, variables(equation.invars)
            is_index = not is_inexact(y.aval) and not meshes.partitioned_axes([y])
            if is_index and all(x in sources for x in operands):
                sources[y] = {y}.union(*(sources[x] for x in operands))
            if equation.primitive.name == "gather":
                found |= sources.get(operands[-1], set())
        return found


def _order(transpose: JaxprEqn) -> list[int]:
    """Returns a transpose's permutation, without the axes of one element."""
    shape = shape_of(transpose.invars[0])
    return [int(axis) for axis in transpose.params["permutation"] if shape[axis] > 1]


def _is_swap(equation: JaxprEqn) -> bool:
    """Returns whether an equation makes the last axis the one before it, or the reverse."""
    if equation.primitive.name != "transpose":
        return False
    order = _order(equation)
    return order[-2] == max(order) or order[-1] == sorted(order)[-2]


def is_tie_prone(equation: JaxprEqn) -> bool:
    """Returns whether an equation compares two arrays of floats, as `x == max(x)` does."""
    operands = set(variables(equation.invars))
    is_comparison = equation.primitive.name in COMPARISONS and len(operands) == 2
    return is_comparison and is_inexact(equation.invars[0].aval)


def _is_step(equation: JaxprEqn) -> bool:
    """Returns whether an equation's result can jump as a float changes by one rounding."""
    name, operands = equation.primitive.name, equation.invars
    if name == "convert_element_type":
        return not is_inexact(equation.outvars[0].aval)
    return name in STEPS and not (name in COMPARISONS and operands[0] is operands[1])


def arithmetic(equation: JaxprEqn) -> tuple[int, bool]:
    """Returns an equation's instructions and whether they branch, or raises Unsupported."""
    if equation.primitive.name not in ELEMENTWISE:
        return 0, False
    dtypes = tuple(map(dtype_of, [*equation.invars, *equation.outvars]))
    if (key := (equation.primitive, dtypes, *equation.params.values())) not in _measured:
        puller = Puller(lambda _: None, {})
        graph, operands = puller.graph, enumerate(map(accumulator, dtypes[:-1]))
        puller.computed(equation, [graph.add(Node(INPUT, dtype, (), i)) for i, dtype in operands])
        nodes = [node for node in graph.nodes if node.op in OPS]
        costs = [fused_cost(node.op, graph.nodes[node.operands[-1]].dtype) for node in nodes]
        _measured[key] = sum(count for count, _ in costs), any(branches for _, branches in costs)
    return _measured[key]


_measured: dict[Any, tuple[int, bool]] = {}
