"""A pass: one launch of a kernel from csrc/cuda/fft/kernels.cuh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.tile import Stage, Tile
from jaxgpu._program import stub
from jaxgpu._program.model import Launch, Scalar, read
from jaxgpu._program.sizes import View, ceil_div
from jaxgpu._program.stub import Expression, Make, template


@dataclass(frozen=True)
class Pass:
    """Cuts the axis of `view` into lines as long as the tile's, and transforms each."""

    view: View
    dtype: np.dtype[Any]
    tile: Tile

    def transform(self, load: Make, store: Make) -> Launch:
        return self._launch("transform", [self.tile.forward], [load, store])

    def convolve(self, load: Make, response: Make, store: Make) -> Launch:
        """The values reach `store` with their parts swapped."""
        stages = [self.tile.forward, self.tile.backward]
        return self._launch("convolve", stages, [load, response, store])

    def _launch(
        self, function: str, stage_lists: Sequence[Sequence[Stage]], adapters: Sequence[Make]
    ) -> Launch:
        tile, view = self.tile, self.view
        count = view.size // tile.length
        inner = 1 if view.inner == 1 else Scalar(view.inner)
        lines = Make("Lines", Scalar(count), view.length // tile.length, inner)
        shape = template(
            "Tile",
            stub.c_type(np.finfo(self.dtype).dtype),
            *(tile.length, tile.threads, tile.lines, tile.points, tile.pitch),
            *(tile.load.value, tile.store.value),
        )
        return stub.launch(
            f"jaxgpu_{function}_{tile.length}",
            header="cuda/fft/kernels.cuh",
            function=template(function, shape, *map(_stages_type, stage_lists)),
            arguments=[lines, *map(self._twiddles, stage_lists), *adapters],
            grid=ceil_div(count, tile.lines),
            block=tile.block,
            shared_bytes=tile.shared_bytes,
            resident_blocks=tile.resident_blocks,
        )

    def _twiddles(self, stages: Sequence[Stage]) -> Expression:
        if len(stages) == 1:
            return "nullptr"
        return read(tables.stage_twiddles(tuple(stage.radix for stage in stages), self.dtype))


def _stages_type(stages: Sequence[Stage]) -> str:
    types, offset = [], 0
    for stage in stages:
        types.append(template("Stage", stage.radix, stage.span, stage.pad, offset))
        if stage.span > 1:
            offset += len(tables.twiddle_powers(stage.radix)) * stage.span
    return template("Stages", *types)
