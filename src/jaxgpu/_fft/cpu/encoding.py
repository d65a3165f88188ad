"""This module writes a pass as bytecode, in the format of csrc/cpu/fft/format.h."""

from collections.abc import Iterator, Mapping

from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, volume
from jaxgpu._fft.cpu.allocation import Allocation, assign_offsets
from jaxgpu._fft.cpu.passes import DISCARD, ZERO, CpuPass, Opcode, RecordField
from jaxgpu._fft.cpu.views import RealView, Slots, Storage

# The format reserves these two slots of every tile.
_RESERVED_SLOTS = {ZERO.location: 0, DISCARD.location: 1}


def encode(cpu_pass: CpuPass, storage_numbers: Mapping[Storage, int]) -> Iterator[int | float]:
    """Yields the words of a pass: its PassHeader, its dimensions' sizes and its instructions."""
    runs, terms = _merged_lines(cpu_pass), cpu_pass.terms
    lines = [run[-1] for run in runs]
    instructions, reserved = cpu_pass.instructions, len(_RESERVED_SLOTS)
    offsets, slot_count = assign_offsets(_slot_allocations(cpu_pass))
    starts = _RESERVED_SLOTS | {slots: reserved + offset for slots, offset in offsets.items()}

    def words_of(field: RecordField) -> list[int | float]:
        if isinstance(field, int | float):
            return [field]
        if isinstance(field, Affine):
            assert field.dims <= {POSITION, *cpu_pass.lines, *terms}
            return [field.start, *map(field.coefficient, (POSITION, *lines, *terms))]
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
    # Tiles that are an odd number of slots apart do not compete for the same cache sets.
    tile_slots = (reserved + slot_count) | 1

    yield from (len(lines), len(terms), cpu_pass.lines_at_once, tile_slots)
    yield max(each.dft_points for each in instructions)
    yield from (sum(lengths[: cpu_pass.term_instructions]), sum(lengths))
    yield from (*map(volume, runs), *(dim.size for dim in terms))
    for instruction, record in zip(instructions, records, strict=True):
        yield from (instruction.opcode, len(record), *record)


def _merged_lines(cpu_pass: CpuPass) -> list[list[Dim]]:
    """Returns the runs of the lines' dimensions that every affine treats as one row-major index.

    The kernel sees each run as one dimension, and is quickest if the last dimension is long.
    """
    fields = (field for instruction in cpu_pass.instructions for field in instruction.fields)
    affines = [field for field in fields if isinstance(field, Affine)]
    runs: list[list[Dim]] = []
    for dim in cpu_pass.lines or (Dim("only", 1),):
        if runs and all(
            each.coefficient(runs[-1][-1]) == each.coefficient(dim) * dim.size for each in affines
        ):
            runs[-1].append(dim)
        else:
            runs.append([dim])
    return runs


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
