"""This module writes a pass as bytecode, in the format of csrc/cpu/fft/format.h."""

from collections.abc import Iterator, Mapping

from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim
from jaxgpu._fft.cpu.allocation import Allocation, assign_offsets
from jaxgpu._fft.cpu.passes import DISCARD, ZERO, CpuPass, Opcode, RecordField
from jaxgpu._fft.cpu.views import RealView, Slots, Storage

# The format reserves these two slots of every tile.
_RESERVED_SLOTS = {ZERO.location: 0, DISCARD.location: 1}


def encode(cpu_pass: CpuPass, storage_numbers: Mapping[Storage, int]) -> Iterator[int | float]:
    """Yields the words of a pass: its PassHeader, its dimensions' sizes and its instructions."""
    lines, terms = cpu_pass.lines or (Dim("only", 1),), cpu_pass.terms
    instructions, reserved = cpu_pass.instructions, len(_RESERVED_SLOTS)
    offsets, slot_count = assign_offsets(_slot_allocations(cpu_pass))
    starts = _RESERVED_SLOTS | {slots: reserved + offset for slots, offset in offsets.items()}

    def words_of(field: RecordField) -> list[int | float]:
        if isinstance(field, int | float):
            return [field]
        if isinstance(field, Affine):
            dims = (POSITION, *lines, *terms)
            assert field.dims <= set(dims)
            return [field.start, *map(field.coefficient, dims)]
        if isinstance(field, RealView):
            assert field.scale == 1
            assert not field.limits
            address = field.address
            return [starts[field.location] + address.start, address.coefficient(POSITION)]
        return [storage_numbers[field]]

    records = [
        [instruction.count, *(word for field in instruction.fields for word in words_of(field))]
        for instruction in instructions
    ]
    # An opcode and a count of words come before each record.
    lengths = [2 + len(record) for record in records]
    dft_lengths = (each.count for each in instructions if each.opcode is Opcode.SCALED_DFT)
    # Tiles that are an odd number of slots apart do not compete for the same cache sets.
    tile_slots = (reserved + slot_count) | 1

    yield from (len(lines), len(terms), cpu_pass.lines_at_once, tile_slots)
    yield max(dft_lengths, default=0)
    yield from (sum(lengths[: cpu_pass.term_instructions]), sum(lengths))
    yield from (dim.size for dim in lines + terms)
    for instruction, record in zip(instructions, records, strict=True):
        yield from (instruction.opcode, len(record), *record)


def _slot_allocations(cpu_pass: CpuPass) -> dict[Slots, Allocation]:
    """Finds the first and the last instruction that use each of the pass's Slots.

    A DFT reads all its input before it writes, so its result starts half an instruction late and
    may reuse the input's slots. A sum has to last from one term to the next, so it starts before
    the first instruction.
    """
    allocations: dict[Slots, Allocation] = {}
    for time, instruction in enumerate(cpu_pass.instructions):
        first = {Opcode.SCALED_DFT: time + 0.5, Opcode.ACCUMULATE: -1}.get(instruction.opcode, time)
        for field in instruction.fields:
            if isinstance(field, RealView) and isinstance(slots := field.location, Slots):
                known = allocations.get(slots, Allocation(slots.size, first, first))
                allocations[slots] = known._replace(last=max(time, known.first))
    return {slots: each for slots, each in allocations.items() if slots not in _RESERVED_SLOTS}
