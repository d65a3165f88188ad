"""This module holds the constants of the GPU's planner of filters, which are fitted to an H100."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    threads: int = 128
    chunk_bytes: int = 256
    gradient_chunk_bytes: int = 256
    gradient_threads: int = 64
    run_steps: int = 8
    gradient_run_steps: int = 8
    enough_lines: int = 32768
    serial_steps: int = 256
    strip_bytes: int = 64
    radix_bits: int = 2
    most_states: int = 16
    registers: int = 0
    mode: int = 2
    lags_per_warp: int = 32
