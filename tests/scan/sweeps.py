"""This module splits a sweep over several parameters into quick cases and exhaustive ones."""

import itertools

import pytest

from tests.checks import sweep


def each_combination(*, quick, **values):
    """Returns a mark that repeats a test with every combination of the parameters' `values`.

    The combinations in `quick` run in `make test`, and the others only in `make test-full`.
    """
    every = list(itertools.product(*values.values()))
    assert all(case in every for case in quick)
    rest = [case for case in every if case not in quick]
    return pytest.mark.parametrize(tuple(values), sweep(quick, rest))
