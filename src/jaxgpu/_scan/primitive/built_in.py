"""This module connects the primitives of the built-in scans to the two planners."""

import abc
from collections.abc import Sequence

from jax.core import ShapedArray

from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation, P
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scan.cpu import plans as cpu_plans
from jaxgpu._scan.cpu.tuning import Tuning as CpuTuning
from jaxgpu._scan.cuda import plans as cuda_plans
from jaxgpu._scan.cuda.tuning import Tuning as CudaTuning
from jaxgpu._scan.problem import Problem


class BuiltInScan(Operation[P]):
    """A built-in scan states each call as one Problem, which either platform can plan."""

    @abc.abstractmethod
    def problem(self, operands: Sequence[ShapedArray], params: P) -> Problem: ...

    def plan(self, operands: Sequence[ShapedArray], target: Target, params: P) -> Program:
        return cuda_plans.plan(self.problem(operands, params), target, in_force(CudaTuning))

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: P) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))
