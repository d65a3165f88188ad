"""This module holds the constants of the CPU's planner for compiled combines."""

from dataclasses import dataclass

SCHEDULING_WINDOW = 512
"""Instructions are reordered within windows of this many. A wider window is no faster, and keeps
more temporaries alive."""


@dataclass(frozen=True)
class Tuning:
    """These constants decide the shape of a tile, and how tiles are divided among tasks."""

    batch_bytes: int = 2**17
    """The operands and temporaries of one batch aim to fit in this much, part of an L2 cache."""
    least_lanes: int = 64
    """A batch has this many lanes even if they overflow that cache, since decoding an instruction
    takes as long as running it on about this many."""
    most_lanes: int = 512
    """More lanes than this no longer make decoding cheaper."""
    tile_bytes: int = 2**18
    """A tile aims to fit in this much, which is part of an L2 cache."""
    chunk_steps: int = 32
    """A chunk has at most this many steps, since more would read too many streams of memory."""
    least_chunk_steps: int = 8
    """A chunk has at least this many steps, so that the levels above it are a small part of the
    work."""
    whole_steps: int = 64
    """Lines of up to this many steps are not cut into chunks, which would repeat their up-sweep."""
    whole_bytes: int = 2**21
    """They are cut after all if a tile of them would take more than this."""
    heavy_words: int = 64
    """A combine is *heavy* if it has this many words of code for each slot of its state. It is then
    worth copying numbers so as not to repeat a sweep."""
    task_work: int = 2**20
    """A task has at least this many words of code and numbers moved, summed over its steps. That
    takes about twice as long as waking a thread."""
    most_tasks: int = 64
    """A launch has at most this many tasks, however large its input is."""
    enough_tasks: int = 8
    """Tiles are narrowed to make at most this many tasks. More are not worth the narrowing."""
    chunks_speed_up: int = 8
    """Chunks are up to twice the work, so they must multiply the tasks by more than this."""
