"""A target describes the GPU or CPU that a Program is planned for."""

import re
from dataclasses import dataclass

from jaxgpu._program.sizes import ceil_div, round_up

WARP_SIZE = 32
MAX_BLOCK_THREADS = 1024
MAX_GRID_BLOCKS = 2**31 - 1
MAX_THREAD_REGISTERS = 255
SM_REGISTERS = 65536

OLDEST_CAPABILITY = 75
# Each compute capability has four entries: the KiB of shared memory for one block, the threads and
# the blocks on one multiprocessor, and whether every such card has tens of MiB of L2 cache. The
# first three are from the technical specifications in the CUDA programming guide.
_LIMITS = {
    75: (64, 1024, 16, False),
    80: (163, 2048, 32, True),
    86: (99, 1536, 16, False),
    87: (163, 1536, 16, False),
    88: (99, 1536, 16, False),
    89: (99, 1536, 24, True),
    90: (227, 2048, 32, True),
    100: (227, 2048, 32, True),
    101: (227, 1536, 24, False),  # CUDA 12 gives sm_110 this number.
    103: (227, 2048, 32, True),
    107: (227, 1024, 16, False),
    110: (227, 1536, 24, False),
    120: (99, 1536, 24, True),
    121: (99, 1536, 24, True),
}
# A cluster lies within one group of multiprocessors, and a small card or a MIG slice may have no
# group of 8. A GPU with this many in all has one, as has every whole card of these capabilities.
_LARGE_MULTIPROCESSORS = 64
_LARGE_CARDS = (90, 100, 103)


@dataclass(frozen=True)
class Target:
    """A Target holds the limits of one GPU architecture."""

    capability: int
    shared_bytes: int
    """One block may use this much shared memory."""
    sm_threads: int
    """A multiprocessor holds at most this many threads, in at most `sm_blocks` blocks."""
    sm_blocks: int
    large_cache: bool
    """This is true if every card of the architecture has tens of MiB of L2 cache."""
    cluster_blocks: int
    """Up to this many neighbouring blocks can be made to start together."""
    memory_bytes: int | None = None
    """JAX may allocate this much on the device. It is None where that is not known."""

    @property
    def has_kernels(self) -> bool:
        return self.capability >= OLDEST_CAPABILITY

    @property
    def clusters(self) -> bool:
        return self.cluster_blocks > 1

    def shared_bytes_each(self, blocks: int) -> int:
        """Returns the most shared memory that each of `blocks` on one multiprocessor may use."""
        reserved, unit = self._shared_allocation
        return (self.shared_bytes + reserved) // blocks // unit * unit - reserved

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """Returns how many such blocks a multiprocessor holds, if it has the registers for them."""
        reserved, unit = self._shared_allocation
        taken = round_up(max(shared_bytes + reserved, 1), unit)
        by_threads = self.sm_threads // WARP_SIZE // ceil_div(threads, WARP_SIZE)
        return min((self.shared_bytes + reserved) // taken, by_threads, self.sm_blocks)

    @property
    def _shared_allocation(self) -> tuple[int, int]:
        """Returns the bytes that the driver reserves in each block, and its unit of allocation."""
        return (1024, 128) if self.capability >= 80 else (0, 256)

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"


@dataclass(frozen=True)
class CpuTarget:
    """A CPU target picks the kernels' library. No plan depends on it, or on the thread count."""

    instruction_set: str
    is_forced: bool

    @property
    def name(self) -> str:
        """A Program records this name. "cpu" leaves the choice to the machine that runs it."""
        return self.instruction_set if self.is_forced else "cpu"


def target_named(
    name: str, memory_bytes: int | None = None, multiprocessors: int | None = None
) -> Target:
    """Returns the Target for a name such as "sm_90". An unlisted card gets the oldest's limits."""
    match = re.fullmatch(r"sm_([1-9][0-9]{1,2})", name)
    if match is None:
        raise ValueError(
            f"{name!r} names no GPU architecture; write the compute capability as in 'sm_90'."
        )
    capability = int(match[1])
    shared_kib, sm_threads, sm_blocks, large_cache = _LIMITS.get(
        capability, _LIMITS[OLDEST_CAPABILITY]
    )
    is_large = (
        multiprocessors >= _LARGE_MULTIPROCESSORS if multiprocessors else capability in _LARGE_CARDS
    )
    cluster_blocks = 1 if capability < 90 else 8 if is_large else 2
    return Target(
        capability,
        shared_kib * 1024,
        sm_threads,
        sm_blocks,
        large_cache,
        cluster_blocks,
        memory_bytes,
    )
