"""This module has the rules for the linear algebra of small matrices.

The algorithms are LAPACK's unblocked ones, unrolled. They divide by each pivot, because its
reciprocal would overflow or underflow at the ends of the range of floats.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import NodeArray, Proof, Rule
from jaxgpu._scalar.lowering.movement import vectorized

_MAX_ROWS = 8  # The nodes grow with the cube of the rows, and the registers with their square.
_INDEX = np.dtype(np.int32)

_Matrix: TypeAlias = list[list[int]]
"""A matrix is a list of rows of nodes."""


def _require_small(equation: Equation, sizes: Sequence[int]) -> None:
    if max(sizes) > _MAX_ROWS:
        raise Unsupported(
            f"the function calls `{equation.name}` for a matrix larger than "
            f"{_MAX_ROWS} x {_MAX_ROWS}"
        )


def _is_complex(proof: Proof, x: int) -> bool:
    return proof.graph.nodes[x].dtype.kind == "c"


def _parts(proof: Proof, x: int) -> list[int]:
    """Returns the real and imaginary parts of a complex number, and a real number alone."""
    return [proof.graph.apply(op, x) for op in ("real", "imag")] if _is_complex(proof, x) else [x]


def _conjugate(proof: Proof, x: int) -> int:
    return proof.graph.apply("conj", x) if _is_complex(proof, x) else x


def _minus_products(proof: Proof, x: int, pairs: Iterable[tuple[int, int]]) -> int:
    return proof.fold("sub", [x, *(proof.graph.apply("mul", *pair) for pair in pairs)])


def _swap_in_pivot(proof: Proof, rows: _Matrix, k: int) -> int:
    """Swaps row `k` with the pivot's row, and returns a node for the index of that row.

    The pivot is the first entry of column `k`, from row `k` down, with the largest |re| + |im|.
    """
    apply, index = proof.graph.apply, partial(proof.graph.constant, dtype=_INDEX)

    def size(row: list[int]) -> int:
        return proof.fold("add", (apply("abs", part) for part in _parts(proof, row[k])))

    top = rows[k]
    best, wins = [*top, size(top), index(k)], {}
    for i in range(k + 1, len(rows)):
        rival = [*rows[i], size(rows[i]), index(i)]
        wins[i] = apply("gt", rival[-2], best[-2])
        best = list(map(partial(apply, "select", wins[i]), best, rival))
    *rows[k], _, pivot = best
    for i in wins:
        is_pivot = apply("eq", pivot, index(i)) if i + 1 in wins else wins[i]
        rows[i] = list(map(partial(apply, "select", is_pivot), rows[i], top))
    return pivot


def _lu(proof: Proof, equation: Equation, a: NodeArray) -> list[NodeArray]:
    """Lowers Gaussian elimination with partial pivoting, which leaves a column of zeros alone."""
    _require_small(equation, a.shape[-2:])
    apply, (height, width) = proof.graph.apply, a.shape[-2:]

    def factor(matrix: _Matrix) -> tuple[_Matrix, list[int], list[int]]:
        # Each row takes its first index with it, which gives the permutation.
        rows = [[*row, proof.graph.constant(i, _INDEX)] for i, row in enumerate(matrix)]
        pivots = []
        for k in range(min(height, width)):
            pivots.append(_swap_in_pivot(proof, rows, k))
            top = rows[k]
            zero, one = (proof.constant_like(top[k], value) for value in (0, 1))
            divisor = apply("select", apply("eq", top[k], zero), top[k], one)
            for row in rows[k + 1 :]:
                row[k] = apply("div", row[k], divisor)
                for j in range(k + 1, width):
                    row[j] = _minus_products(proof, row[j], [(row[k], top[j])])
        return [row[:-1] for row in rows], pivots, [row[-1] for row in rows]

    return vectorized(proof, factor, [a], [2])


def _pivots_to_permutation(
    proof: Proof, equation: Equation, pivots: NodeArray, *, permutation_size: int
) -> list[NodeArray]:
    _require_small(equation, [permutation_size])
    apply = proof.graph.apply

    def permutation(swaps: list[int]) -> list[list[int]]:
        order = indices = [proof.graph.constant(i, _INDEX) for i in range(permutation_size)]
        for k, swap in enumerate(swaps):
            chosen = proof.pick(swap, order)
            order = [
                apply("select", apply("eq", swap, i), old, order[k])
                for i, old in zip(indices, order, strict=True)
            ]
            order[k] = chosen
        return [order]

    return vectorized(proof, permutation, [pivots], [1])


def _cholesky(proof: Proof, equation: Equation, a: NodeArray) -> list[NodeArray]:
    """Factors the lower triangle, and gives only NaNs for a matrix that is not positive."""
    _require_small(equation, a.shape[-2:])
    apply, dtype = proof.graph.apply, equation.node_dtype
    zero = proof.graph.constant(0, dtype)
    nan = proof.graph.constant(complex(math.nan, math.nan) if dtype.kind == "c" else np.nan, dtype)

    def factor(matrix: _Matrix) -> list[_Matrix]:
        rows: _Matrix = [[] for _ in matrix]
        for k, top in enumerate(rows):
            squares = [(part, part) for x in top for part in _parts(proof, x)]
            square = _minus_products(proof, _parts(proof, matrix[k][k])[0], squares)
            root, conjugates = apply("sqrt", square), [_conjugate(proof, x) for x in top]
            for row, given in zip(rows[k + 1 :], matrix[k + 1 :], strict=True):
                rest = _minus_products(proof, given[k], zip(row, conjugates, strict=True))
                quotients = (apply("div", part, root) for part in _parts(proof, rest))
                row.append(proof.fold("complex", quotients))
            top.append(apply("cast", root, dtype=dtype))
        # Any earlier square that is not positive makes the last one NaN or minus infinity.
        is_positive = apply("gt", square, proof.constant_like(square, 0))
        checked = partial(apply, "select", is_positive, nan)
        return [[[*map(checked, row), *[zero] * (len(rows) - len(row))] for row in rows]]

    return vectorized(proof, factor, [a], [2])


def _triangular_solve(
    proof: Proof,
    equation: Equation,
    a: NodeArray,
    b: NodeArray,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> NodeArray:
    """Lowers substitution. The right-hand sides may lie along several adjacent axes of `b`."""
    _require_small(equation, a.shape[-2:])
    batch, rank = len(a.shape) - 2, len(b.shape)
    is_flipped = transpose_a == left_side  # The system x A = b is the transpose of A^T x = b.
    order = range(a.shape[-1])[:: 1 if lower != is_flipped else -1]

    def substitute(matrix: _Matrix, column: list[int]) -> list[list[int]]:
        x: dict[int, int] = {}
        for i in order:
            row = [_conjugate(proof, each) if conjugate_a else each for each in matrix[i]]
            rest = _minus_products(proof, column[i], ((row[j], x[j]) for j in x))
            x[i] = rest if unit_diagonal else proof.graph.apply("div", rest, row[i])
        return [[x[i] for i in sorted(x)]]

    matrix_axes = [batch + 1, batch] if is_flipped else [batch, batch + 1]
    a = a.along([*range(batch), *[None] * (rank - batch - 1), *matrix_axes])
    axes = [*range(batch), *range(batch + 1, rank), batch] if left_side else list(range(rank))
    (solved,) = vectorized(proof, substitute, [a, b.along(axes)], [2, 1])
    return solved.along(np.argsort(axes).tolist())


RULES: dict[str, Rule] = {
    "lu": _lu,
    "lu_pivots_to_permutation": _pivots_to_permutation,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
