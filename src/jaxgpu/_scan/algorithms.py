"""This module names the algorithms that a planner can choose for a scan."""

import enum


class Schedule(enum.Enum):
    """A schedule says how a scan shares its lines among threads. `explain` prints its value."""

    SMALL = "small scan"
    """On a GPU, the threads of one warp hold a short line in their registers."""
    ONE_TILE = "one-tile scan"
    """On a GPU, every line lies within one tile, so a block needs nothing from any other."""
    TILE_LOOP = "tile-loop scan"
    """On a GPU, one block takes all the tiles of its lines in turn."""
    CHAINED = "single-pass chained scan"
    """On a GPU, each tile's block waits for the running total from the previous tile's block."""
    LOOK_BACK = "single-pass look-back scan"
    """On a GPU, each tile's block publishes its total and combines those of the earlier tiles."""
    SERIAL = "serial scan"
    """On a GPU, one thread takes a wide state through a whole line."""
    THREE_PASS_SERIAL = "three-pass serial scan"
    """On a GPU, a reduce-then-scan gives one thread to each chunk of a line of wide states."""
    BRENT_KUNG = "Brent-Kung scan"
    """On a GPU, tiles combine the very pairs that `lax.associative_scan` does, level by level."""
    BRENT_KUNG_BACKWARD = "Brent-Kung backward pass"
    """On a GPU, tiles undo the combinations of a Brent-Kung scan, to give its gradient."""
    ONE_PASS = "one-pass scan"
    """On the CPU, every line stays on one thread."""
    TREE = "tree scan"
    """On the CPU, a compiled combine runs JAX's tree on whole lines."""
    BLOCKED_TREE = "blocked tree scan"
    """On the CPU, a compiled combine runs JAX's tree on chunks of a line, and on their totals."""
    THREE_PASS = "three-pass scan"
    """On either platform, a reduce-then-scan totals the parts of a line, scans those totals, and
    scans each part from its prefix."""

    def __str__(self) -> str:
        return self.value
