"""This module holds the constants of the GPU's planner of filters, which are fitted to an H100."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    rows: int = 1
    serial_lines: int = 32
    chunk_bytes: int = 256
    gradient_chunk_bytes: int = 256
    gradient_threads: int = 32
    run_steps: int = 8
    gradient_run_steps: int = 8
    enough_lines: int = 32768
    serial_steps: int = 256
    strip_bytes: int = 32
    most_states: int = 16
    preload: int = 0
    chain_tiles: int = 1024
    registers: int = 0
    ahead: int = 4 * 2**20
    lags_per_warp: int = 8
