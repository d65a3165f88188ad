"""This module lists every family's strategy, and runs a call with a check of its route."""

import jax

import jaxgpu
from jaxgpu._associative.fallback import DERIVATIVE
from tests.checks import platform, run_kernels, runs_cuda
from tests.properties import convolutions, scans, transforms

# Each strategy takes the `bits` of the largest array, and whether to draw only `differentiable`
# types.
FAMILIES = {
    "fourier": transforms.fourier,
    "cosine": transforms.cosine,
    "fftconvolve": convolutions.convolutions,
    "fourier_filter": convolutions.filters,
    "cumulative": scans.cumulatives,
    "linear_recurrence": scans.recurrences,
    "associative_scan": scans.associatives,
}


def run(case, function, *arrays, may_vanish=False):
    """Runs `function`, and checks that the kernels compute it wherever they should.

    `may_vanish` allows for a derivative that is zero, and so leaves the kernels nothing to do.
    """
    if case.is_trivial or (case.is_compiled and not runs_cuda()):
        return jax.jit(function)(*arrays)
    entries = jaxgpu.explain(function, *arrays, target=platform()).operations
    if case.is_compiled and may_vanish and any(e.reason == DERIVATIVE.reason for e in entries):
        return jax.jit(function)(*arrays)
    routes = {entry.route for entry in entries}
    if may_vanish and not routes:
        return jax.jit(function)(*arrays)
    assert routes == {platform()}
    return run_kernels(function, *arrays)
