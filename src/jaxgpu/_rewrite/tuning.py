"""This module holds the thresholds of the cost model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    tree_steps: int = 4
    eager_tree_steps: int = 16
    cumulative_elements: int = 2**17
    cpu_cumulative_elements: int = 64


ALWAYS = Tuning(tree_steps=2, eager_tree_steps=2, cumulative_elements=0, cpu_cumulative_elements=0)
"""With this tuning, every operation that has kernels gets them, however small it is."""
