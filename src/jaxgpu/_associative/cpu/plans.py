"""This module plans JAX's tree for a compiled combine on the CPU, and the tree's backward pass.

Long lines are cut into chunks of 2^k steps, each of which is a subtree, and a shorter *tail*. The
totals of the chunks are lines too, and are scanned in the same way. That gives each chunk the
results before its first step and at its last, from which its down-sweep gives the others.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._associative.cpu.assembler import Machine, Row, pullback_machine, scan_machine
from jaxgpu._associative.cpu.passes import Array, Field, Pass, Tiling, Use
from jaxgpu._associative.cpu.tuning import Tuning
from jaxgpu._associative.params import CombineParams, PackedParams, PullbackParams
from jaxgpu._program.model import Buffer, Program, Role
from jaxgpu._program.sizes import checked_product, round_up, strides
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scan.algorithms import Schedule


def plan_scan(operands: Sequence[ShapedArray], params: CombineParams) -> Program:
    """Returns the Program that scans one operand for each field of the combine."""
    planner = _Planner(scan_machine(params.combine), operands, params)
    state = planner.machine.state
    elements = planner.operands(state, range(len(operands)), operands)
    results = planner.results(state, {i: operands[i].dtype for i in params.wanted})
    planner.scan(planner.length, elements, results)
    return planner.program()


def plan_pullback(operands: Sequence[ShapedArray], params: PullbackParams) -> Program:
    """Returns the Program that maps the cotangents of a scan's results to those of its elements."""
    planner = _Planner(pullback_machine(params.pullback), operands, params)
    state, cotangent, _ = planner.machine
    count = len(state.fields)
    elements = planner.operands(state, range(count), operands[:count])
    given = planner.operands(cotangent, params.given, operands[count:])
    dtypes = (dtype for _, dtype in params.result_packs)
    results = planner.results(cotangent, dict(zip(params.wanted, dtypes, strict=True)))
    planner.pull_back(planner.length, elements, given, results)
    return planner.program()


class _Planner:
    """A _Planner collects the buffers of a call, and the passes of each launch in turn."""

    def __init__(
        self, machine: Machine, operands: Sequence[ShapedArray], params: PackedParams
    ) -> None:
        self.machine, self._params = machine, params
        self._shape = lax.broadcast_shapes(*(x.shape[: params.rank] for x in operands))
        self.length = self._shape[params.axis]
        self._tiling = Tiling(machine, self._shape, params.axis, in_force(Tuning))
        self._buffers: list[Buffer] = []
        self._work: list[list[Pass]] = []

    def program(self) -> Program:
        schedule = Schedule.TREE if len(self._work) == 1 else Schedule.BLOCKED_TREE
        return Program.of(schedule, self._buffers, self._tiling.launches(self._work))

    def operands(self, row: Row, fields: Sequence[int], avals: Sequence[ShapedArray]) -> Array:
        types = [(x.shape[: self._params.rank], x.dtype) for x in avals]
        return self._declared(Role.INPUT, row, dict(zip(fields, types, strict=True)))

    def results(self, row: Row, dtypes: dict[int, np.dtype[Any]]) -> Array:
        types = {field: (self._shape, dtype) for field, dtype in dtypes.items()}
        return self._declared(Role.OUTPUT, row, types)

    def scan(self, length: int, elements: Array, results: Array) -> None:
        arrays = {Use.ELEMENTS: elements, Use.RESULTS: results}
        steps = self._tiling.chunk_steps(length)
        if steps is None:
            self._work.append([Pass(1, length, arrays)])
            return
        chunks, rest = divmod(length, steps)
        _, ends = self._scanned_totals(chunks, steps, elements)
        arrays |= {Use.PREFIXES: ends.sliced(-1)}
        passes = [Pass(chunks, steps, arrays | {Use.ENDS: ends}, is_subtree=True, has_prefix=True)]
        self._work.append(passes + [_tail(chunks, steps, rest, arrays)] * (rest > 0))

    def pull_back(self, length: int, elements: Array, given: Array, results: Array) -> None:
        """Undoes the chunks' down-sweep, then the scan of their totals, and then their up-sweep.

        The results hold the cotangents in between, if they have room and the combine is heavy.
        Otherwise the last pass undoes the down-sweep again.
        """
        arrays = {Use.ELEMENTS: elements, Use.COTANGENTS: given}
        written = {Use.RESULTS: results}
        steps = self._tiling.chunk_steps(length)
        if steps is None:
            self._work.append([Pass(1, length, arrays | written, undoes_down=True, undoes_up=True)])
            return
        chunks, rest = divmod(length, steps)
        totals, ends = self._scanned_totals(chunks, steps, elements)
        arrays |= {Use.PREFIXES: ends.sliced(-1)}
        # The first chunk has no prefix, and its summary goes to a step that nothing reads.
        summaries = self._workspace(self.machine.cotangent, chunks + 1)
        down = arrays | {Use.PREFIX_COTANGENTS: given.sliced(-1, steps), Use.SUMMARIES: summaries}
        tail = _tail(chunks, steps, rest, down | written)._replace(undoes_down=True, undoes_up=True)
        types = [field.dtype for field in self.machine.cotangent.fields]
        has_room = {field.index: field.dtype for field in results.fields} == dict(enumerate(types))
        keeps = has_room and self._tiling.is_heavy
        subtrees = partial(Pass, chunks, steps, is_subtree=True)
        first = subtrees(down | written if keeps else down, has_prefix=True, undoes_down=True)
        self._work.append([first, tail])
        of_totals = self._workspace(self.machine.cotangent, chunks)
        self.pull_back(chunks, totals, summaries.sliced(1), of_totals)
        up = {Use.ELEMENTS: elements, Use.COTANGENTS: results} if keeps else arrays
        up |= written | {Use.ENDS: of_totals}
        self._work.append(
            [subtrees(up, has_prefix=not keeps, undoes_down=not keeps, undoes_up=True)]
        )

    def _scanned_totals(self, chunks: int, steps: int, elements: Array) -> tuple[Array, Array]:
        """Returns the total of each chunk, and the scan's result at the end of each."""
        totals, ends = (self._workspace(self.machine.state, chunks) for _ in range(2))
        if elements.fields:
            arrays = {Use.ELEMENTS: elements, Use.SUMMARIES: totals}
            self._work.append([Pass(chunks, steps, arrays, is_subtree=True)])
            self.scan(chunks, totals, ends)
        return totals, ends

    def _declared(
        self, role: Role, row: Row, types: dict[int, tuple[tuple[int, ...], np.dtype[Any]]]
    ) -> Array:
        """Declares a buffer for each field, and returns their steps in the order of the scan."""
        fields = []
        for index, (shape, dtype) in types.items():
            pack = row.fields[index].size
            name = f"{role.name.lower()} {sum(each.role == role for each in self._buffers)}"
            self._buffers.append(Buffer(name, role, dtype, checked_product(*shape, pack)))
            steps = strides(shape, pack * dtype.itemsize)
            fields.append(Field(row, index, self._buffers[-1], dtype, 0, steps))
        array = Array(tuple(fields), self._params.axis)
        return array.sliced(self.length - 1, -1) if self._params.reverse else array

    def _workspace(self, row: Row, length: int) -> Array:
        """Returns a new array for all the fields of a row, which share one buffer."""
        axis = self._params.axis
        shape = (*self._shape[:axis], length, *self._shape[axis + 1 :])
        sizes = [round_up(checked_product(*shape, field.nbytes), 64) for field in row.fields]
        name = f"workspace {len(self._buffers)}"
        buffer = Buffer(name, Role.WORKSPACE, np.dtype(np.uint8), sum(sizes))
        self._buffers += [buffer] * bool(sizes)
        fields = (
            Field(row, i, buffer, field.dtype, sum(sizes[:i]), strides(shape, field.nbytes))
            for i, field in enumerate(row.fields)
        )
        return Array(tuple(fields), axis)


def _tail(chunks: int, steps: int, rest: int, arrays: dict[Use, Array]) -> Pass:
    """Returns the pass over the `rest` steps after the chunks, given the chunks' arrays."""
    later = {use: x.sliced(chunks * (steps if use.is_per_step else 1)) for use, x in arrays.items()}
    return Pass(1, rest, later, has_prefix=True)
