"""Rough times, in nanoseconds for a tile of 16 lines in single precision. They only rank plans, and
are the same for every processor, so that a Program does not depend on the machine."""

from jaxgpu._program.sizes import ceil_div

LANES = 16

OPERATION = 10.0  # to start one
TRANSFER = 40.0  # to start a load or a store
# For each position.
MOVED = 1.3  # of each part
COPIED = 0.5  # of each part
PRODUCT = 1.0
ROOT = 40.0
# For each point of a stage. These are the radices that have butterflies of their own.
BUTTERFLIES = {2: 1.0, 3: 1.05, 4: 1.1, 5: 1.25, 6: 1.3, 7: 1.55, 8: 1.4, 9: 1.65, 10: 1.7}
BUTTERFLIES |= {11: 2.1, 12: 1.75, 13: 2.4, 16: 1.8}


def stage(radix: int) -> float:
    return BUTTERFLIES.get(radix) or 1 + 0.2 * radix


def tiles(lines: int) -> int:
    return ceil_div(lines, LANES)
