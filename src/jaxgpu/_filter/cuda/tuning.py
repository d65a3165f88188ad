"""This module holds the constants of the GPU's planner of filters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    pass
