"""The calls that the GPU's tests make reach the kernels that they are meant to, on an H100."""

from tests.gpu.families import each_family


@each_family
def test_a_family_gets_its_plan(family):
    family.check()
