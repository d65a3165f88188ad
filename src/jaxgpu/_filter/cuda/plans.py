"""This module plans a filter for a GPU."""

from jaxgpu._filter.cuda.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target


def plan(problem: Problem, target: Target, tuning: Tuning) -> Program:
    raise NotImplementedError
