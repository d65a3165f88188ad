"""This module defines the primitive for an operation together with the code that is fused into it.

Its operands are those of the operation that no prologue computes, and then the arrays that the
fused code loads. Its results are those that no epilogue takes, and then the arrays that the
epilogue stores. Only the pass makes it, once no transformation can follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.sharding import PartitionSpec

from jaxgpu._fft.frames import OVERLAP_ADD
from jaxgpu._mesh.shards import Shard, ShardLayout, aligned, shard_shape, split_of
from jaxgpu._program.model import Program, Role
from jaxgpu._program.target import Target
from jaxgpu._runtime.explicit_mesh import on_this_device
from jaxgpu._runtime.operation import FusibleOperation, Operation
from jaxgpu._runtime.primitive import OPERATIONS, define_primitive
from jaxgpu._scalar.arrays.evaluate import run_epilogue, run_prologue
from jaxgpu._scalar.arrays.function import LOAD, Array, ArrayFunction, FusedCode, Fusion, LineSum


@dataclass(frozen=True)
class FusedParams:
    name: str
    """This names the operation."""
    params: Any
    operands: tuple[Array, ...]
    """These are all the operation's own operands, whether or not they are in memory."""
    prologues: tuple[ArrayFunction, ...]
    epilogue: ArrayFunction | None
    stored: tuple[Array, ...]
    specs: tuple[tuple[Any, ...], ...] = ()
    """In an explicit mesh, the primitive's results have these partitions."""
    rank: int = 0
    """Devices may split this many leading axes, which all the primitive's arrays then have."""
    axes: tuple[int, ...] = ()
    """These are the operation's axes if devices may split any of them, and otherwise none."""

    line_sum: LineSum | None = None
    """If this is given, its result stands for the operation's own. Its code lacks `loaded`."""
    update: tuple[int, int] | None = None
    """If this is given, it numbers an operand of the primitive and the result that overwrites
    it."""

    @property
    def operation(self) -> FusibleOperation[Any]:
        operation = next(each for each in OPERATIONS.values() if each.name == self.name)
        assert isinstance(operation, FusibleOperation)
        return operation

    @property
    def plain(self) -> list[int]:
        """This lists the operation's operands that are in memory."""
        computed = {index for function in self.prologues for index in function.arrays}
        return [index for index in range(len(self.operands)) if index not in computed]

    @property
    def operand_types(self) -> list[ShapedArray]:
        return [ShapedArray(*array) for array in self.operands]

    @property
    def results(self) -> list[Array]:
        """This lists all the operation's own results."""
        if self.line_sum:
            return [self.line_sum.result]
        avals = self.operation.result_types(self.operand_types, self.params)
        return [Array(y.shape, y.dtype) for y in avals]

    def kept(self, results: Sequence[Any]) -> list[Any]:
        """Returns those of the operation's results that the epilogue does not take."""
        taken = self.epilogue.arrays if self.epilogue else ()
        return [y for index, y in enumerate(results) if index not in taken]

    def fusion(self, operands: Sequence[Any]) -> Fusion:
        """Returns the fused code for the primitive's operands, which may be arrays or types."""
        loaded = tuple(Array(x.shape, x.dtype) for x in operands[len(self.plain) :])

        def code(function: ArrayFunction, arrays: Sequence[Array], *stored: Array) -> FusedCode:
            return FusedCode(function, tuple(arrays[i] for i in function.arrays), loaded, stored)

        prologues = tuple(code(function, self.operands) for function in self.prologues)
        epilogue = code(self.epilogue, self.results, *self.stored) if self.epilogue else None
        if line_sum := self.line_sum:
            line_sum = replace(line_sum, terms=replace(line_sum.terms, loaded=loaded))
        return Fusion(prologues, epilogue, bool(self.update), line_sum)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        raise NotImplementedError("Fusion runs at lowering, after every vmap.")


class Fused(Operation[FusedParams]):
    name = "fused"

    def label(self, params: FusedParams) -> str:
        return params.operation.label(params.params)

    def result_types(
        self, operands: Sequence[ShapedArray], params: FusedParams
    ) -> list[ShapedArray]:
        like = max(operands, key=lambda x: x.sharding.mesh.size)
        arrays = [*params.kept(params.results), *params.stored]
        specs = params.specs or [(None,) * len(shape) for shape, _ in arrays]
        return [
            like.update(
                shape=shape,
                dtype=dtype,
                weak_type=False,
                sharding=like.sharding.update(spec=PartitionSpec(*spec)),
            )
            for (shape, dtype), spec in zip(arrays, specs, strict=True)
        ]

    def plan(self, operands: Sequence[ShapedArray], target: Target, params: FusedParams) -> Program:
        program = self.plan_apart(operands, target, params)
        return program.updating(*params.update) if params.update else program

    def plan_apart(
        self, operands: Sequence[ShapedArray], target: Target, params: FusedParams
    ) -> Program:
        """Returns the Program as it is before any result takes an operand's place."""
        fusion = params.fusion(operands)
        program = params.operation.plan_fused(params.operand_types, target, params.params, fusion)
        inputs, outputs = (program.with_role(role) for role in (Role.INPUT, Role.OUTPUT))
        arrays = [
            *(inputs[index] for index in params.plain),
            *fusion.codes[0].inputs,
            *params.kept(outputs[: len(params.results)]),
            *fusion.codes[-1].outputs,
        ]
        return Program.of(program.algorithm, arrays, program.launches)

    def reference(self, operands: Sequence[jax.Array], params: FusedParams) -> list[jax.Array]:
        fusion, loaded = params.fusion(operands), operands[len(params.plain) :]
        own = dict(zip(params.plain, operands, strict=False))
        for code in fusion.prologues:
            own.update(zip(code.function.arrays, run_prologue(code, loaded), strict=True))
        results = params.operation.reference([own[i] for i in sorted(own)], params.params)
        if fusion.line_sum:
            lines = jnp.moveaxis(results[0], params.params.axes[0], -1)
            results = [_run_line_sum(fusion.line_sum, loaded, lines)]
        if not (epilogue := fusion.epilogue):
            return results
        taken = [results[index] for index in epilogue.function.arrays]
        return [*params.kept(results), *run_epilogue(epilogue, loaded, taken)]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: FusedParams
    ) -> list[jax.Array | None]:
        raise NotImplementedError("Fusion runs at lowering, after every derivative.")

    def is_elementwise(self, index: int, params: FusedParams) -> bool:
        return index >= len(params.plain)

    def shared_rank(self, shape: Sequence[int], params: FusedParams) -> int:
        return params.rank

    def coupled_axes(self, params: FusedParams) -> list[int]:
        return params.operation.coupled_axes(params.params) if params.axes else []

    def exchanges_halos(self, params: FusedParams) -> bool:
        return params.operation.exchanges_halos(params.params)

    def locally(self, operands: Sequence[Shard], params: FusedParams) -> list[Shard]:
        def local(arrays: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(_shard_of(x, _layout(operands, x, params.rank)) for x in arrays)

        own = replace(
            params, operands=local(params.operands), stored=local(params.stored), specs=()
        )
        return super().locally(operands, own)

    def on_shards(self, operands: Sequence[Shard], params: FusedParams) -> list[Shard]:
        """Runs the fused code apart, since the operation must communicate between the two sides."""
        loaded, rank = operands[len(params.plain) :], params.rank
        own = dict(zip(params.plain, operands, strict=False))
        for function in params.prologues:
            arrays = [params.operands[index] for index in function.arrays]
            shards = _run_on_shards(function, arrays, [], loaded, (), rank)
            own.update(zip(function.arrays, shards, strict=True))
        results = on_this_device(params.operation, [own[i] for i in sorted(own)], params.params)
        if not params.epilogue:
            return results
        taken = [results[index] for index in params.epilogue.arrays]
        arrays = [Array(y.shape, y.data.dtype) for y in taken]
        stored = _run_on_shards(params.epilogue, arrays, taken, loaded, params.stored, rank)
        return [*params.kept(results), *stored]


def _run_line_sum(line_sum: LineSum, loaded: Sequence[jax.Array], lines: jax.Array) -> jax.Array:
    """Adds up the lines along the last axis of an array, in JAX's operations."""
    code, hop = line_sum.terms, line_sum.hop
    (terms,) = run_prologue(code, loaded, [lines[..., : code.domain[-1]]])
    total: jax.Array = OVERLAP_ADD.bind(terms, hop=hop, size=line_sum.size) if hop else terms.sum(1)
    return total.reshape(line_sum.result.shape)


def _layout(shards: Sequence[Shard], array: Array, rank: int) -> ShardLayout:
    """Returns the layout of an array that is split as any of `shards` is."""
    sizes = enumerate(array.shape)
    return tuple(split_of(shards, i) if i < rank and size > 1 else None for i, size in sizes)


def _shard_of(array: Array, layout: ShardLayout) -> Array:
    return array._replace(shape=shard_shape(array.shape, layout))


def _run_on_shards(
    function: ArrayFunction,
    arrays: Sequence[Array],
    taken: Sequence[Shard],
    loaded: Sequence[Shard],
    stored: Sequence[Array],
    rank: int,
) -> list[Shard]:
    """Runs a prologue, or an epilogue on the `taken` results, in JAX's operations."""
    numbers = sorted({node.value for node, _ in function.accesses() if node.op == LOAD})
    shards = aligned([*taken, *(loaded[number] for number in numbers)], range(rank))
    data = [x.data for x in loaded]
    for number, x in zip(numbers, shards[len(taken) :], strict=True):
        data[number] = x.data
    own, written = (
        tuple(_shard_of(x, _layout(shards, x, rank)) for x in xs) for xs in (arrays, stored)
    )
    code = FusedCode(function, own, tuple(Array(x.shape, x.dtype) for x in data), written)
    results = [y.data for y in shards[: len(taken)]]
    found = run_epilogue(code, data, results) if stored else run_prologue(code, data)
    pairs = zip(found, stored or arrays, strict=True)
    return [Shard(y, array.shape, _layout(shards, array, rank)) for y, array in pairs]


FUSED = Fused()
define_primitive(FUSED)
