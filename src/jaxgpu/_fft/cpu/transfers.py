"""This module makes the instructions that load a tile from memory and store it back."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxgpu._fft.cpu.affine import POSITION, Affine, Limit, P
from jaxgpu._fft.cpu.passes import Instruction, Opcode, RecordField
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import RealView, Slots, Storage
from jaxgpu._fft.problem import number_type
from jaxgpu._program.bytecode import type_code


class Transfer(NamedTuple):
    """A Transfer loads or stores one real number for each position, or two adjacent ones."""

    storage: Storage
    address: Affine
    limits: tuple[Limit, ...]
    """These limits differ from line to line, so the kernel has to check them."""
    positions: range
    """No line has a position outside this range."""
    tile_views: tuple[RealView, ...]
    """Each of the one or two numbers has a view in the tile, and a scale."""
    scales: tuple[float, ...]

    @classmethod
    def of(cls, in_memory: RealView, in_tile: RealView, count: int, scale: float) -> "Transfer":
        """Joins two views. A limit that is the same for every line only narrows the positions."""
        assert not isinstance(in_memory.location, Slots)
        begin, end, limits = 0, count, set()
        for limit in (each.simplified(count) for each in in_memory.limits):
            if isinstance(limit, bool):
                end *= limit
            elif limit.value.dims == {POSITION}:
                start, size = limit.value.start, limit.size
                low = -start if limit.value.coefficient(POSITION) > 0 else start - size + 1
                begin, end = max(begin, low), min(end, low + size)
            else:
                limits.add(limit)
        return cls(
            in_memory.location,
            in_memory.address,
            tuple(sorted(limits, key=repr)),
            range(begin, end),
            (in_tile,),
            (in_memory.scale * scale,),
        )

    def precedes(self, other: "Transfer") -> bool:
        """Returns whether each of the other's numbers lies just after one of this Transfer's."""
        following = (self.storage, self.address + 1, self.limits, self.positions)
        return following == (other.storage, other.address, other.limits, other.positions)

    @property
    def moves_columns(self) -> bool:
        """The lines count as columns if their positions are not adjacent in memory."""
        return abs(self.address.coefficient(POSITION)) > len(self.tile_views)

    def instruction(self, opcode: Opcode, tuning: Tuning) -> Instruction:
        count, parts, position = len(self.positions), len(self.tile_views), P + self.positions.start
        dtype = number_type(self.storage.dtype)
        fields: list[RecordField] = [self.storage, type_code(dtype), parts, len(self.limits)]
        # The record always has two views and two scales, so a single one is repeated.
        fields += (self.tile_views[i].substituted(POSITION, position) for i in (0, -1))
        fields += (float(self.scales[i]) for i in (0, -1))
        fields.append(self.address.substituted(POSITION, position))
        for limit in self.limits:
            fields += limit.size, limit.value.substituted(POSITION, position)
        cost = tuning.transfer_cost + tuning.move_cost * parts * count
        return Instruction(opcode, count, tuple(fields), cost, parts * count * dtype.itemsize)


def merged(transfers: Sequence[Transfer]) -> Iterator[Transfer]:
    """Joins two transfers of adjacent numbers into one, and drops any that moves nothing."""
    if len(transfers) == 2:
        for low, high in (transfers, transfers[::-1]):
            if low.precedes(high):
                views, scales = low.tile_views + high.tile_views, low.scales + high.scales
                transfers = [low._replace(tile_views=views, scales=scales)]
    return (transfer for transfer in transfers if transfer.positions)
