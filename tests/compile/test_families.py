"""The calls that the GPU's tests make reach the kernels that they are meant to, on an H100."""

import pytest

from tests.gpu.families import each_family
from tests.gpu.large_families import LARGE_FAMILIES


@each_family
def test_a_family_gets_its_plan(family):
    family.check()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LARGE_FAMILIES)
def test_a_large_family_gets_its_plan(name):
    LARGE_FAMILIES[name].check()
