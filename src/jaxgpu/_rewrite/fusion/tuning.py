"""This module holds the constants of the fusion pass's cost model, which counts in bytes.

A cost is the number of bytes that an H100 moves to or from memory in the same time.
"""

from dataclasses import dataclass

from jaxgpu._scalar.arrays.function import CACHED_BYTES


@dataclass(frozen=True)
class Limits:
    """Limits bound the code for one element, so that a kernel neither spills nor stalls."""

    instructions: int
    loads: int
    may_branch: bool
    """Code that branches keeps the loads of later elements from starting."""


@dataclass(frozen=True)
class Tuning:
    inlined_equations: int = 64
    """A function that is called from several places is inlined only if it is this short."""
    chained_equations: int = 100
    """A longer chain of equations is cut, since the pass follows one by recursion. An equation with
    many operands counts as several."""
    downstream_equations: int = 200
    """The search for an epilogue looks at this many equations."""
    candidates: int = 12
    """The search costs this many of the epilogues that store the fewest bytes."""
    nested_products: int = 8
    """The search for a selective scan's factors goes this deep, as each product can double them."""
    selective_channels: int = 8
    """A recurrence becomes a selective scan if this many channels share `B` and `C`. With fewer,
    `B` and `C` are nearly as large as all the states, so the kernel would save little."""

    in_registers: Limits = Limits(instructions=160, loads=16, may_branch=False)
    """A transform's thread holds up to 50 points, and has a copy of the code for each."""
    staged: Limits = Limits(instructions=400, loads=24, may_branch=True)
    """A scan runs the code in a loop of its own, with all the registers to spare."""
    arguments: int = 160
    """The fused code of one call has at most this many arrays and words of constants."""

    launch_bytes: int = 4 * 2**20
    """One more kernel costs this much, however little it does."""
    instruction_bytes: float = 0.06
    """An instruction for one element costs this much. A GPU issues about ten in the time of a byte,
    and some of that time is hidden behind the memory traffic."""
    repeated_instruction_bytes: float = 0.25
    """An instruction costs this much if a broadcast repeats it. Such code mostly has loads of its
    own, and holds registers for their results."""
    load_instructions: int = 3
    move_instructions: int = 3
    """A pad, a roll, a concatenation or a gather takes this many instructions for its index."""
    late_load_factor: float = 1.1
    """A load costs this many times as much in an epilogue, where less is left to hide its wait."""
    freeing_factor: float = 0.2
    """An epilogue is credited this share of an array that it reads for the last time, since a tie
    should go to the choice that needs less memory."""
    freed_bytes: int = 2**23
    """From this size on, an array is stored early if that frees several others."""
    late_instruction_factor: float = 0.3
    """An epilogue's instructions cost this share, since XLA would have to run them otherwise."""
    move_factor: float = 0.2
    """A roll or a concatenation that stays with XLA costs this share of its bytes."""
    least_run_bytes: int = 32
    """A transpose or a gather should keep runs of this length together, as memory moves them."""
    swapped_tile_bytes: int = 128 * 2**10
    """A transform's block can move its rows as columns if it holds a run of them in this much."""
    cached_bytes: int = CACHED_BYTES
    """An array of up to this size may be read in any order, or by code that branches."""
