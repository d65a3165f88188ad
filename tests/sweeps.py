"""This module splits a sweep into quick cases and exhaustive ones."""

import itertools

import pytest


def sweep(quick, rest):
    """Returns a test's parameters: `quick` run in `make test`, and all in `make test-full`.

    A tuple in `rest` holds the values of several parameters.
    """
    unpacked = (case if isinstance(case, tuple) else (case,) for case in rest)
    return [*quick, *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in unpacked)]


def each_combination(*, quick, **values):
    """Returns a mark that repeats a test with every combination of the parameters' `values`.

    The combinations in `quick` run in `make test`, and the others only in `make test-full`.
    """
    every = list(itertools.product(*values.values()))
    assert all(case in every for case in quick)
    rest = [case for case in every if case not in quick]
    return pytest.mark.parametrize(tuple(values), sweep(quick, rest))
