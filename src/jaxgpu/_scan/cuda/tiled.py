"""This module builds the Programs of the tiled schedules, in csrc/cuda/scan/kernels.cuh."""

from collections.abc import Sequence

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.stub import template
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda import arrays
from jaxgpu._scan.cuda.adapters import AdaptedScan
from jaxgpu._scan.cuda.tiling import Tiling, scratch_bytes

# csrc/cuda/scan/tile_status.cuh gives each 32 bits of a state a word of this type.
_STATUS_WORD = np.dtype("uint64")


class TiledPrograms:
    """This class builds each schedule's Program for one tiling of a scan."""

    def __init__(self, scan: AdaptedScan, tiling: Tiling) -> None:
        self.scan, self.tiling = scan, tiling
        self.scratch_bytes = scratch_bytes(scan, tiling.threads)
        self.offsets, self.shared_bytes = arrays.lay_out(
            scan, tiling.steps * tiling.pitch, self.scratch_bytes
        )
        words = scan.operator.state_words
        status_words = (round_up(words, 2) if words > 1 else 1) * tiling.thread_columns
        # A chain has a status for each sequence, and a tree has one for each tile but the last.
        self.chain_words = tiling.sequences * status_words
        self.tree_words = (tiling.tiles - 1) * self.chain_words
        least, most = scan.tuning.radix_bits
        self.radix_bits = min(max(tiling.chunks.bit_length() - 1, least), most)
        self.tree_levels = ceil_div((tiling.tiles - 1).bit_length(), self.radix_bits)

    @property
    def can_chain(self) -> bool:
        """A chained scan needs many sequences to hide its waits, and short ones to be accurate."""
        tiling, tuning = self.tiling, self.scan.tuning
        narrow = tiling.thread_columns <= tuning.narrow_columns
        enough = tuning.narrow_chained_sequences if narrow else tuning.chained_sequences
        return tiling.sequences >= enough and tiling.tiles <= tuning.most_chained_tiles

    def affords(self, words: int) -> bool:
        """Returns whether that many words of tile statuses are within the workspace's share."""
        allowed = self.scan.tuning.workspace_share * self.scan.input_bytes
        return words * _STATUS_WORD.itemsize <= allowed

    def tile_loop(self) -> Program:
        schedule = Schedule.ONE_TILE if self.tiling.tiles == 1 else Schedule.TILE_LOOP
        return self.scan.program(schedule, [self._tile_launch("tile_loop", 1)])

    def chained(self) -> Program:
        # The ticket counter follows the statuses, so that one fill clears both.
        statuses = Buffer("totals", Role.FLAGS, _STATUS_WORD, self.chain_words + 1)
        rest: list[Argument] = [write(statuses), Scalar(self.chain_words)]
        launch = self._tile_launch("chained", self.tiling.tiles, rest)
        return self.scan.program(Schedule.CHAINED, [launch])

    def look_back(self) -> Program:
        tiling, tuning = self.tiling, self.scan.tuning
        entries = Buffer("totals", Role.FLAGS, _STATUS_WORD, self.tree_words + 1)
        tile_bytes = tiling.steps * tiling.columns * arrays.slot_bytes(self.scan)
        prefetches = tiling.strips == 1 and tiling.sequences <= tuning.prefetch_sequences
        tiles_ahead = tuning.prefetch_bytes // tile_bytes if prefetches else 0
        rest: list[Argument] = [
            self._tree(read(entries)),
            write(entries),
            Scalar(self.tree_words),
            Scalar(tiles_ahead),
        ]
        launch = self._tile_launch("look_back", tiling.tiles, rest)
        return self.scan.program(Schedule.LOOK_BACK, [launch])

    def three_pass(self) -> Program:
        tiles = self.tiling.tiles
        if tiles == 1:
            return self.tile_loop()
        entries = Buffer("totals", Role.WORKSPACE, _STATUS_WORD, self.tree_words)
        tree, unread = self._tree(read(entries)), self._tree("nullptr")
        first = self._tile_launch(
            "totals", tiles - 1, [unread, write(entries)], binds_outputs=False
        )
        levels = [
            self._launch(
                "level",
                [self.scan.operator.tuned(self.scan.tuning)],
                [self._tiling(), tree, write(entries), Scalar(level)],
                (tiles - 1) >> (level + 1) * self.radix_bits,
                self.scratch_bytes,
            )
            for level in range(self.tree_levels - 1)
        ]
        last = self._tile_launch("from_totals", tiles, [tree])
        return self.scan.program(Schedule.THREE_PASS, [first, *levels, last])

    def _tree(self, entries: Argument) -> Expression:
        return aggregate("FenwickTree", entries, Scalar(self.radix_bits), Scalar(self.tree_levels))

    def _tiling(self) -> Expression:
        """Returns the C++ Tiling, whose sizes are run-time arguments so that shapes share kernels.

        Only the usual widths, which are powers of two with no padding, are compiled in.
        """
        tiling, view = self.tiling, self.tiling.view
        usual = tiling.columns.bit_count() == 1 and (
            tiling.columns == tiling.pitch == tiling.thread_columns
        )

        def width(value: int) -> Argument:
            return value if usual else Scalar(value)

        return aggregate(
            "Tiling",
            *map(Scalar, [view.outer, view.length]),
            width(view.inner) if tiling.strips == 1 else Scalar(view.inner),
            self.scan.direction,
            *map(Scalar, [tiling.lines, tiling.steps]),
            *map(width, [tiling.columns, tiling.pitch]),
            arrays.alignment(self.scan),
            *map(Scalar, [tiling.chunk_steps, tiling.strips, tiling.sequences, tiling.tiles]),
            *map(int, [tiling.lines > 1, tiling.strips == 1, tiling.ragged]),
        )

    def _tile_launch(
        self,
        kernel: str,
        blocks_per_sequence: int,
        rest: Sequence[Argument] = (),
        binds_outputs: bool = True,
    ) -> Launch:
        """Returns a launch whose arguments are the adapter, the tiling and then `rest`."""
        adapter = arrays.filled_adapter(self.scan, self.offsets, binds_outputs, self.tiling.run)
        arguments = [adapter, self._tiling(), *rest]
        return self._launch(kernel, [], arguments, blocks_per_sequence, self.shared_bytes)

    def _launch(
        self,
        kernel: str,
        types: Sequence[str],
        arguments: Sequence[Argument],
        blocks_per_sequence: int,
        shared_bytes: int,
    ) -> Launch:
        threads, operator = self.tiling.threads, self.scan.operator
        return stub.launch(
            f"jaxgpu_scan_{kernel}",
            header="cuda/scan/kernels.cuh",
            function=template(f"scan_{kernel}", threads, operator.state_words, *types),
            arguments=arguments,
            grid=blocks_per_sequence * self.tiling.sequences,
            block=threads,
            shared_bytes=shared_bytes,
            resident_blocks=self.tiling.resident_blocks,
            definition=operator.definition,
        )
