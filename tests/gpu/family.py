"""A Family is a call that reaches one kind of kernel, with blocks enough to run side by side."""

from collections.abc import Callable
from dataclasses import dataclass

import jax

from jaxgpu._program.model import Role
from jaxgpu._runtime.devices import cuda_target
from tests.checks import programs_of, random


def has_schedule(schedule):
    return lambda program: program.algorithm is schedule


@dataclass(frozen=True)
class Family:
    has_plan: Callable
    """This tells whether a Program has the kind of kernel that the call is meant to reach."""
    function: Callable
    dtype: str
    shapes: list[tuple[int, ...]]
    waits: bool = False
    """This is set if the kernel's blocks wait for one another."""
    calls: int = 1
    """The function makes this many calls, and the last is the one that the family is about."""

    def programs(self, target=None):
        args = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in self.shapes]
        return programs_of(self.function, *args, target=target)

    def check(self, target=None):
        *earlier, program = self.programs(target)
        assert len(earlier) == self.calls - 1
        assert self.has_plan(program), program.name
        assert self.waits or not program.with_role(Role.FLAGS)

    def arguments(self, seed=0):
        """Returns arguments on the default device, having checked that they get the plan."""
        args = [random(shape, self.dtype, 2 * seed + i) for i, shape in enumerate(self.shapes)]
        self.check(cuda_target())
        return jax.device_put(args)
