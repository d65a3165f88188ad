"""This module lists every family of kernels, for the tests that cover them all."""

import pytest

from tests.gpu import (
    filter_families,
    fused_families,
    loop_families,
    scan_families,
    selective_families,
    transform_families,
)

# Unlike braces, `dict` refuses a name that comes twice, which would hide a family.
FAMILIES = dict(
    **transform_families.FAMILIES,
    **scan_families.FAMILIES,
    **fused_families.FAMILIES,
    **loop_families.FAMILIES,
    **selective_families.FAMILIES,
    **filter_families.FAMILIES,
)


def _each(names):
    return pytest.mark.parametrize("family", [FAMILIES[name] for name in names], ids=names)


each_family = _each(list(FAMILIES))
each_waiting_family = _each([name for name, family in FAMILIES.items() if family.waits])
