"""This module lists the limits of each card, and checks that a launch keeps to them."""

import re
from typing import NamedTuple

from jaxgpu._program.model import Scalar


class Card(NamedTuple):
    sm_shared_kib: int
    reserved_kib: int
    """The driver keeps this much shared memory in each block."""
    sm_threads: int
    sm_blocks: int
    cluster_blocks: int


# These limits are from NVIDIA's <cuda/__device/arch_traits.h>, so that they check jaxgpu's own
# table. Only those of sm_107 come from that table. A cluster of 8 blocks is portable only among
# cards with enough multiprocessors.
CARDS = {
    "sm_75": Card(64, 0, 1024, 16, 1),
    "sm_80": Card(164, 1, 2048, 32, 1),
    "sm_86": Card(100, 1, 1536, 16, 1),
    "sm_87": Card(164, 1, 1536, 16, 1),
    "sm_88": Card(100, 1, 1536, 16, 1),
    "sm_89": Card(100, 1, 1536, 24, 1),
    "sm_90": Card(228, 1, 2048, 32, 8),
    "sm_100": Card(228, 1, 2048, 32, 8),
    "sm_101": Card(228, 1, 1536, 24, 2),
    "sm_103": Card(228, 1, 2048, 32, 8),
    "sm_107": Card(228, 1, 1024, 16, 2),
    "sm_110": Card(228, 1, 1536, 24, 2),
    "sm_120": Card(100, 1, 1536, 24, 2),
    "sm_121": Card(100, 1, 1536, 24, 2),
}
BLOCK_THREADS, GRID_BLOCKS, SM_REGISTERS, PARAMETER_BYTES = 1024, 2**31 - 1, 65536, 4096
LEAST_REGISTERS = 32  # A thread has this many registers on a full multiprocessor.


def launch_bounds(launch):
    """Returns the threads in a block, and the resident blocks, that a kernel is compiled for."""
    found = re.search(r"__launch_bounds__\((\d+), (\d+)\)", launch.kernel.source)
    return int(found[1]), int(found[2])


def cluster_blocks(launch):
    found = re.search(r"__cluster_dims__\((\d+),", launch.kernel.source)
    return int(found[1]) if found else 1


def assert_fits(launch, card):
    (threads, resident), cluster = launch_bounds(launch), cluster_blocks(launch)
    resident_threads = resident * -(-threads // 32) * 32
    unit = 128 if card.reserved_kib else 256
    shared_bytes = -(-launch.shared_bytes // unit) * unit + 1024 * card.reserved_kib
    assert 1 <= launch.block == threads <= BLOCK_THREADS
    assert 1 <= launch.grid <= GRID_BLOCKS
    assert 0 <= resident * shared_bytes <= 1024 * card.sm_shared_kib
    assert 1 <= resident <= card.sm_blocks
    assert resident_threads <= card.sm_threads
    assert SM_REGISTERS // resident_threads >= LEAST_REGISTERS
    assert cluster <= card.cluster_blocks
    assert launch.grid % cluster == 0
    assert 8 * len(launch.arguments) <= PARAMETER_BYTES
    scalars = [x.value for x in launch.arguments if isinstance(x, Scalar)]
    assert all(isinstance(x, float) or -(2**63) <= x < 2**63 for x in scalars)
