"""Writes a pass in the format of csrc/cpu/fft/format.h."""

from collections.abc import Iterator, Mapping

from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim
from jaxgpu._fft.cpu.in_tile import DISCARD, ZERO
from jaxgpu._fft.cpu.passes import Code, Field, Pass
from jaxgpu._fft.cpu.placement import Need, placed
from jaxgpu._fft.cpu.views import Part, Slots, Storage

_FIXED = {ZERO.place: 0, DISCARD.place: 1}


def words(each: Pass, storages: Mapping[Storage, int]) -> Iterator[int | float]:
    lines = each.lines or (Dim("only", 1),)
    offsets, slots = placed(_needs(each))
    starts = _FIXED | {place: len(_FIXED) + offset for place, offset in offsets.items()}

    def encoded(field: Field) -> list[int | float]:
        if isinstance(field, int | float):
            return [field]
        if isinstance(field, Affine):
            dims = (POSITION, *lines, *each.terms)
            assert field.dims <= set(dims)
            return [field.start, *map(field.coefficient, dims)]
        if isinstance(field, Part):
            assert field.scale == 1
            assert not field.limits
            return [starts[field.place] + field.address.start, field.address.coefficient(POSITION)]
        return [storages[field]]

    longest = max((op.count for op in each.operations if op.code is Code.TRANSFORM), default=0)
    # Tiles that are an odd number of slots apart do not compete for the same cache sets.
    yield from (len(lines), len(each.terms), each.width, (len(_FIXED) + slots) | 1, longest)
    records = [
        [op.count, *(word for field in op.fields for word in encoded(field))]
        for op in each.operations
    ]
    lengths = [2 + len(record) for record in records]
    yield from (sum(lengths[: each.repeated]), sum(lengths))
    yield from (dim.size for dim in lines + each.terms)
    for operation, record in zip(each.operations, records, strict=True):
        yield from (operation.code, len(record), *record)


def _needs(each: Pass) -> dict[Slots, Need]:
    """When each is in use. A Transform reads all before it writes, and a sum lasts from one term
    to the next."""
    needs: dict[Slots, Need] = {}
    for time, operation in enumerate(each.operations):
        first = {Code.TRANSFORM: time + 0.5, Code.ACCUMULATE: -1}.get(operation.code, time)
        for field in operation.fields:
            if isinstance(field, Part) and isinstance(slots := field.place, Slots):
                need = needs.get(slots, Need(slots.size, first, first))
                needs[slots] = need._replace(last=max(time, need.first))
    return {slots: need for slots, need in needs.items() if slots not in _FIXED}
