"""This module checks what `install` does to the calls within a library, and what `explain` says."""

import linecache
import re

import jax

import jaxgpu
from tests.accelerate.checks import OURS, assert_same, compilations, routes


def check_installed(function, *args, route=OURS, tolerance=2e-5):
    """Checks the route and results, under `install`, of a jitted function that has run before."""
    jitted = jax.jit(function)
    expected = jitted(*args)
    jaxgpu.install()
    try:
        with compilations(afresh=False) as texts:
            got = jitted(*args)
    finally:
        jaxgpu.uninstall()
    assert routes("".join(texts)) == route
    assert_same(got, expected, tolerance)


def explained(function, *args, target=None):
    """Returns the entries of a function under `accelerate`, of which there must be some."""
    report = jaxgpu.explain(jaxgpu.accelerate(function), *args, target=target)
    assert report.operations
    assert not report.candidates
    return report.operations


def assert_sources(entries, module):
    """Asserts that each entry names a line of `module` that mentions the entry's function."""
    for entry in entries:
        path, line = re.match(r"(.+?):(\d+):", entry.source).groups()
        assert path == module.__file__
        assert (entry.replaces or entry.name) in linecache.getline(path, int(line))
