"""This module plans a filter for the CPU."""

from jaxgpu._filter.cpu.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program.model import Program
from jaxgpu._runtime.operation import JaxRoute


def plan(problem: Problem, tuning: Tuning) -> Program:
    return JaxRoute("no kernels yet")
