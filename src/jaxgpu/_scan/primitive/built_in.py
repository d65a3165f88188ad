"""This module connects the primitives of the built-in scans to the two planners."""

import abc
from collections.abc import Sequence

from jax.core import ShapedArray

from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import FusibleOperation, FusionSites, P
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Fusion
from jaxgpu._scan.cpu import plans as cpu_plans
from jaxgpu._scan.cpu.tuning import Tuning as CpuTuning
from jaxgpu._scan.cuda import plans as cuda_plans
from jaxgpu._scan.cuda.tuning import Tuning as CudaTuning
from jaxgpu._scan.problem import Problem


class BuiltInScan(FusibleOperation[P]):
    """A built-in scan states each call as one Problem, which either platform can plan."""

    @abc.abstractmethod
    def problem(self, operands: Sequence[ShapedArray], params: P) -> Problem: ...

    def fusion_sites(self, operands: Sequence[ShapedArray], params: P) -> FusionSites:
        problem = self.problem(operands, params)
        shape, inputs = problem.shape, [x for x in problem.arrays if x and not x.is_output]
        dense = tuple(i for i, x in enumerate(inputs) if x.shape == shape and not x.per_line)
        may_group = problem.axis < len(shape) - 1 and shape[-1] in in_force(CudaTuning).group_sizes
        results = (0,) if problem.arrays.results else ()
        return FusionSites([dense], results, len(shape), may_group, is_staged=True)

    def plan_fused(
        self, operands: Sequence[ShapedArray], target: Target, params: P, fusion: Fusion
    ) -> Program:
        problem = self.problem(operands, params)
        return cuda_plans.plan(problem, target, in_force(CudaTuning), fusion)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: P) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))
