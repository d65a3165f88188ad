"""This module holds the constants of the GPU's planner of selective scans."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    multiprocessors: int = 132
    least_chunk_steps: int = 64
    chunks: int | None = None
