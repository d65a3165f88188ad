"""Loads and stores: finds which positions exist, and moves neighbouring parts together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxgpu._fft.cpu import costs
from jaxgpu._fft.cpu.affine import POSITION, Affine, Limit, P
from jaxgpu._fft.cpu.passes import Code, Field, Operation
from jaxgpu._fft.cpu.views import Part, Slots, Storage
from jaxgpu._fft.problem import number_type
from jaxgpu._program.bytecode import type_code


class Transfer(NamedTuple):
    storage: Storage
    address: Affine
    limits: tuple[Limit, ...]
    positions: range
    """No line has any of the others."""
    held: tuple[Part, ...]
    scales: tuple[float, ...]

    @classmethod
    def of(cls, stored: Part, held: Part, count: int, scale: float) -> "Transfer":
        assert not isinstance(stored.place, Slots)
        first, last, limits = 0, count, set()
        for limit in (each.simplified(count) for each in stored.limits):
            if isinstance(limit, bool):
                last *= limit
            elif limit.value.dims == {POSITION}:
                start, size = limit.value.start, limit.size
                low = -start if limit.value.coefficient(POSITION) > 0 else start - size + 1
                first, last = max(first, low), min(last, low + size)
            else:
                limits.add(limit)
        ordered, scales = tuple(sorted(limits, key=repr)), (stored.scale * scale,)
        return cls(stored.place, stored.address, ordered, range(first, last), (held,), scales)

    def precedes(self, other: "Transfer") -> bool:
        same = (self.storage, self.address + 1, self.limits, self.positions)
        return same == (other.storage, other.address, other.limits, other.positions)

    def is_columns(self) -> bool:
        return abs(self.address.coefficient(POSITION)) > len(self.held)

    def operation(self, code: Code) -> Operation:
        count, parts, position = len(self.positions), len(self.held), P + self.positions.start
        dtype = number_type(self.storage.dtype)
        fields: list[Field] = [self.storage, type_code(dtype), parts, len(self.limits)]
        fields += (self.held[i].substituted(POSITION, position) for i in (0, -1))
        fields += (float(self.scales[i]) for i in (0, -1))
        fields.append(self.address.substituted(POSITION, position))
        for limit in self.limits:
            fields += limit.size, limit.value.substituted(POSITION, position)
        cost = costs.TRANSFER + costs.MOVED * parts * count
        return Operation(code, count, tuple(fields), cost, parts * count * dtype.itemsize)


def merged(transfers: Sequence[Transfer]) -> Iterator[Transfer]:
    """Those that move anything, with two made one where they can be."""
    if len(transfers) == 2:
        for a, b in (transfers, transfers[::-1]):
            if a.precedes(b):
                transfers = [a._replace(held=a.held + b.held, scales=a.scales + b.scales)]
    return (each for each in transfers if each.positions)
