"""The calls that the GPU's tests make reach the kernels that they are meant to, on an H100."""

import jax

from tests.checks import program_of
from tests.gpu.families import each_family


@each_family
def test_a_family_gets_its_plan(family):
    args = [jax.ShapeDtypeStruct(shape, family.dtype) for shape in family.shapes]
    family.check(program_of(family.function, *args))
