"""The structure of a combine's Jacobian in its earlier operand: its zeros and its equal entries.

That of a matrix product of n x n numbers has n^4 entries, and only n^2 that differ. Carrying just
those is what keeps the state of a derivative small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxgpu._combine.analysis import Analysis
from jaxgpu._combine.ir import EARLIER, Node, Unsupported, reached

HALF_PRECISION = "the combine casts to half precision, which is too coarse for its Jacobians"

_Matrix = npt.NDArray[Any]


@dataclass(frozen=True, repr=False)
class Pattern:
    """Real square matrices of one structure, which their products have too."""

    rows: tuple[tuple[int, ...], ...]
    """Which gate each entry is, from 0, or -1 for a zero."""
    selects: bool
    """Whether a gate that is zero may stand for a choice, and so must drop even a NaN."""

    @cached_property
    def cells(self) -> _Matrix:
        return np.array(self.rows)

    @property
    def gates(self) -> int:
        return int(self.cells.max()) + 1

    @property
    def transposed(self) -> "Pattern":
        return Pattern(tuple(zip(*self.rows, strict=True)), self.selects)

    def probes(self) -> tuple[_Matrix, _Matrix]:
        """Vectors of zeros and ones, and for each gate its flat index among their products.

        Columns that have no row in common share a vector.
        """
        vectors: list[_Matrix] = []
        places: dict[int, int] = {}
        while len(places) < self.gates:
            vector, taken = np.zeros(len(self.rows)), np.zeros(len(self.rows), bool)
            for index, column in enumerate(self.cells.T):
                new = {
                    g: row for row, g in enumerate(column.tolist()) if g >= 0 and g not in places
                }
                if new and not taken[column >= 0].any():
                    vector[index], taken = 1, taken | (column >= 0)
                    places |= {gate: len(vectors) * len(column) + row for gate, row in new.items()}
            vectors.append(vector)
        return np.array(vectors), np.array([places[gate] for gate in range(self.gates)])

    def __repr__(self) -> str:
        return f"Pattern({self.gates} gates, {len(self.rows)} rows)"


def pattern(analysis: Analysis, parts: Sequence[int]) -> Pattern:
    """These `parts` of the analysis are tangents. A complex number counts as two real ones.

    The tangents pass through linear operations only. With a random number in place of each factor,
    entries come out equal just where they are the same function of the factors.
    """
    nodes, random = analysis.graph.nodes, np.random.default_rng(0)
    numbers = [(part, i) for part in parts for i in range(len(analysis.parts[part].results))]
    widths = [1 + (analysis.parts[part].field.dtype.kind == "c") for part, _ in numbers]
    basis = np.split(np.eye(sum(widths)), np.cumsum(widths)[:-1])
    units = {
        number: np.array([1, 1j][: len(b)]) @ b for number, b in zip(numbers, basis, strict=True)
    }
    factors = random.uniform(0.9, 1.1, len(nodes)).astype(complex)
    factors *= np.where(
        [n.dtype.kind == "c" for n in nodes], np.exp(1j * random.random(len(nodes))), 1
    )

    results = [result for part in parts for result in analysis.parts[part].results]
    rows: dict[int, _Matrix] = {}
    for number in reached(nodes, results):
        node = nodes[number]
        if node.op == EARLIER and node.value in units:
            rows[number] = units[node.value]
        elif any(operand in rows for operand in node.operands):
            rows[number] = _linear(node, rows, factors)
    found = [rows.get(result, np.zeros(sum(widths))) for result in results]
    matrix = np.array(
        [r for row, n in zip(found, widths, strict=True) for r in (row.real, row.imag)[:n]]
    )
    cells = _closed(matrix, random)
    selects = any(nodes[number].op == "select" for number in rows)
    # The gates are numbered in the order in which the probes give them.
    _, places = Pattern(tuple(map(tuple, cells.tolist())), selects).probes()
    ranks = np.append(np.argsort(np.argsort(places)), -1)
    return Pattern(tuple(map(tuple, ranks[cells].tolist())), selects)


def _linear(node: Node, rows: dict[int, _Matrix], factors: _Matrix) -> Any:
    x, y, z = (*(rows.get(operand, 0) for operand in node.operands), 0, 0)[:3]
    varies = [operand in rows for operand in node.operands]
    if node.dtype.kind in "fc":
        match node.op:
            case "add" | "sub" | "complex":
                return x + {"add": 1, "sub": -1, "complex": 1j}[node.op] * y
            case "mul" if not all(varies):
                return (x + y) * factors[node.operands[varies.index(False)]]
            case "div" if not varies[1]:
                return x / factors[node.operands[1]]
            case "select":
                share = factors[node.operands[0]] / 3
                return share * y + (1 - share) * z
            case "neg":
                return -x
            case "conj":
                return np.conj(x)
            case "imag":
                return np.imag(x)
            case "to_float16" | "to_bfloat16":
                raise Unsupported(HALF_PRECISION)
            case "real" | "cast":
                return x if node.dtype.kind == "c" else np.real(x)
    raise Unsupported(f"a derivative rule in the combine applies `{node.op}` to a tangent")


def _closed(matrix: _Matrix, random: np.random.Generator) -> _Matrix:
    """Tells entries apart until products of two such matrices have no more kinds of them."""
    if not matrix.any():  # the kernel still wants a gate
        matrix = np.eye(len(matrix))
    cells = _numbered(matrix[..., None])
    while True:
        # These integers are small enough to be exact, whatever the order of a sum.
        first, second = (
            np.append(random.integers(1, 2**27, cells.max() + 1), 0)[cells] for _ in "ab"
        )
        finer = _numbered(np.stack([cells + 1, first @ second], axis=-1))
        if finer.max() == cells.max():
            return cells
        cells = finer


def _numbered(keys: _Matrix) -> _Matrix:
    """Numbers the distinct keys, which lie along the last axis. Those of zeros get -1."""
    numbers: dict[Any, int] = {}
    rows = keys.tolist()
    return np.array(
        [
            [numbers.setdefault(tuple(key), len(numbers)) if any(key) else -1 for key in row]
            for row in rows
        ]
    )
