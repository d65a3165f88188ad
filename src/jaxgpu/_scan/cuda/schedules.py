"""Builds the Program of each schedule in csrc/cuda/scan/kernels.cuh and small.cuh."""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.stub import template
from jaxgpu._scan.cuda import arrays, tuning
from jaxgpu._scan.cuda.tiling import Tiling, board_bytes
from jaxgpu._scan.problem import Problem

_WORD = np.dtype("uint64")  # of a box: see csrc/cuda/scan/mail.cuh


def program(problem: Problem, name: str, launches: Sequence[Launch]) -> Program:
    layout = "rows" if problem.view.inner == 1 else "columns"
    buffers = map(arrays.buffer, problem.adapter.arrays)
    return Program.of(f"{name} scan of {layout}", buffers, launches)


def small(problem: Problem) -> Program:
    view, threads, items = problem.view, tuning.SMALL_THREADS, tuning.SMALL_ITEMS
    team = 1 << (ceil_div(view.length, items) - 1).bit_length()
    launch = stub.launch(
        "jaxgpu_scan_small",
        header="cuda/scan/small.cuh",
        function=template("scan_small", threads, team, items),
        arguments=[
            arrays.adapter(problem, offsets={}),
            Scalar(view.lines),
            Scalar(view.length),
            1 if view.inner == 1 else Scalar(view.inner),
            -1 if problem.reverse else 1,
        ],
        grid=ceil_div(view.lines * team, threads),
        block=threads,
        definition=problem.adapter.definition,
    )
    return program(problem, "small", [launch])


class Tiled:
    """The Programs for one tiling of a problem."""

    def __init__(self, problem: Problem, tiling: Tiling) -> None:
        self.problem, self.tiling = problem, tiling
        self.words = problem.adapter.state_words
        self.board_bytes = board_bytes(problem, tiling.threads)
        self.offsets, self.shared_bytes = arrays.place(
            problem, tiling.steps * tiling.pitch, self.board_bytes
        )
        paired = round_up(self.words, 2) if self.words > 1 else 1
        self.box_words = tiling.sequences * paired * tiling.lanes
        self.entry_words = (tiling.tiles - 1) * self.box_words
        least, most = tuning.RADIX_BITS
        self.bits = min(max(tiling.chunks.bit_length() - 1, least), most)
        self.levels = ceil_div((tiling.tiles - 1).bit_length(), self.bits)

    @property
    def can_relay(self) -> bool:
        narrow = self.tiling.lanes <= tuning.NARROW_LANES
        enough = tuning.NARROW_RELAY_SEQUENCES if narrow else tuning.RELAY_SEQUENCES
        return self.tiling.sequences >= enough and self.tiling.tiles <= tuning.RELAY_TILES

    def affords(self, words: int) -> bool:
        """Whether that much workspace is within its share of the inputs."""
        inputs = (array for array in self.problem.adapter.arrays if not array.is_output)
        allowed = tuning.WORKSPACE_SHARE * sum(arrays.buffer(array).nbytes for array in inputs)
        return words * _WORD.itemsize <= allowed

    def walk(self) -> Program:
        name = "one-tile" if self.tiling.tiles == 1 else "walking"
        return program(self.problem, name, [self._scan("walk", 1)])

    def relay(self) -> Program:
        # The ticket counter follows the boxes, so that one fill clears both.
        boxes = Buffer("totals", Role.FLAGS, _WORD, self.box_words + 1)
        rest: list[Argument] = [write(boxes), Scalar(self.box_words)]
        return program(
            self.problem, "single-pass relay", [self._scan("relay", self.tiling.tiles, rest)]
        )

    def look_back(self) -> Program:
        tiling = self.tiling
        entries = Buffer("totals", Role.FLAGS, _WORD, self.entry_words + 1)
        tile_bytes = tiling.steps * tiling.columns * arrays.slot_bytes(self.problem)
        prefetches = tiling.strips == 1 and tiling.sequences <= tuning.PREFETCH_SEQUENCES
        lead = Scalar(tuning.PREFETCH_BYTES // tile_bytes if prefetches else 0)
        rest: list[Argument] = [
            self._tree(read(entries)),
            write(entries),
            Scalar(self.entry_words),
            lead,
        ]
        return program(
            self.problem, "single-pass look-back", [self._scan("look_back", tiling.tiles, rest)]
        )

    def three_pass(self) -> Program:
        tiles = self.tiling.tiles
        if tiles == 1:
            return self.walk()
        entries = Buffer("totals", Role.WORKSPACE, _WORD, self.entry_words)
        tree, unread = self._tree(read(entries)), self._tree("nullptr")
        first = self._scan("totals", tiles - 1, [unread, write(entries)], outputs=False)
        levels = [
            self._launch(
                "level",
                [self.problem.adapter.operator],
                [self._tiling(), tree, write(entries), Scalar(level)],
                (tiles - 1) >> (level + 1) * self.bits,
                self.board_bytes,
            )
            for level in range(self.levels - 1)
        ]
        last = self._scan("from_totals", tiles, [tree])
        return program(self.problem, "three-pass", [first, *levels, last])

    def _tree(self, entries: Argument) -> Expression:
        return aggregate("Tree", entries, Scalar(self.bits), Scalar(self.levels))

    def _tiling(self) -> Expression:
        """Sizes are run-time arguments, so that shapes share kernels, but for the usual widths."""
        tiling, view = self.tiling, self.tiling.view
        usual = tiling.columns.bit_count() == 1 and tiling.columns == tiling.pitch == tiling.lanes

        def width(value: int) -> Argument:
            return value if usual else Scalar(value)

        return aggregate(
            "Tiling",
            *map(Scalar, [view.outer, view.length]),
            width(view.inner) if tiling.strips == 1 else Scalar(view.inner),
            -1 if self.problem.reverse else 1,
            *map(Scalar, [tiling.lines, tiling.steps]),
            *map(width, [tiling.columns, tiling.pitch]),
            arrays.alignment(self.problem),
            *map(Scalar, [tiling.items, tiling.strips, tiling.sequences, tiling.tiles]),
            *map(int, [tiling.lines > 1, tiling.strips == 1, tiling.ragged]),
        )

    def _scan(
        self, schedule: str, blocks: int, rest: Sequence[Argument] = (), outputs: bool = True
    ) -> Launch:
        arguments = [arrays.adapter(self.problem, self.offsets, outputs), self._tiling(), *rest]
        return self._launch(schedule, [], arguments, blocks, self.shared_bytes)

    def _launch(
        self,
        schedule: str,
        types: Sequence[str],
        arguments: Sequence[Argument],
        blocks: int,
        shared_bytes: int,
    ) -> Launch:
        """The grid has `blocks` blocks for each sequence."""
        threads = self.tiling.threads
        return stub.launch(
            f"jaxgpu_scan_{schedule}",
            header="cuda/scan/kernels.cuh",
            function=template(f"scan_{schedule}", threads, self.words, *types),
            arguments=arguments,
            grid=blocks * self.tiling.sequences,
            block=threads,
            shared_bytes=shared_bytes,
            resident_blocks=self.tiling.resident_blocks,
            definition=self.problem.adapter.definition,
        )
