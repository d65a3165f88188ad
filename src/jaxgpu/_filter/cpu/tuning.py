"""This module holds the constants of the CPU's planner of filters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    pass
