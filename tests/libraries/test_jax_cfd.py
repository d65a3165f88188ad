"""jax-cfd has spectral equations, and finite volumes whose pressure is solved by FFTs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_cfd import base, spectral

from tests.accelerate.checks import (
    check,
    check_function,
    loss_of,
)
from tests.checks import platform, random
from tests.libraries.checks import assert_sources, check_installed, explained


def periodic_grid(*shape, extent=2 * np.pi):
    return base.grids.Grid(shape, domain=[(0, extent)] * len(shape))


def smooth_spectrum(*shape):
    """Returns the half spectrum of a real field that has only low wave numbers."""
    field = base.filter_utils.filter(
        lambda k: jnp.exp(-k), random(shape, "float32"), periodic_grid(*shape)
    )
    return jnp.fft.rfftn(field / abs(field).max())


def trajectory(equation, steps=3):
    step = spectral.time_stepping.crank_nicolson_rk4(equation, 1e-3)
    return base.funcutils.trajectory(step, steps)


def velocity(*shape):
    grid = periodic_grid(*shape)
    fields = [random(shape, "float32", seed) for seed in range(len(shape))]
    conditions = [base.boundaries.periodic_boundary_conditions(len(shape))] * len(shape)
    return base.initial_conditions.wrap_variables(fields, grid, conditions)


# Each of these returns an equation and its first state.
EQUATIONS = {
    "kuramoto-sivashinsky": lambda: (
        spectral.equations.KuramotoSivashinsky(periodic_grid(256, extent=60)),
        smooth_spectrum(256),
    ),
    "burgers": lambda: (
        spectral.equations.ForcedBurgersEquation(0.01, periodic_grid(256)),
        (smooth_spectrum(256), jnp.float32(0)),
    ),
    "schrodinger": lambda: (
        spectral.equations.NonlinearSchrodinger(periodic_grid(256, extent=60)),
        jnp.fft.fft(jnp.exp(1j * jnp.fft.irfft(smooth_spectrum(256)))),
    ),
    "navier-stokes": lambda: (
        spectral.equations.ForcedNavierStokes2D(0.01, periodic_grid(64, 64), smooth=True),
        smooth_spectrum(64, 64),
    ),
}


@pytest.mark.parametrize("name", EQUATIONS)
def test_a_spectral_equation_and_its_gradient(name):
    equation, state = EQUATIONS[name]()
    check_function(trajectory(equation), state)
    check(lambda a: jax.grad(loss_of(a(trajectory(equation, 2)))), state)


@pytest.mark.parametrize("implementation", ["rfft", "fft"])
@pytest.mark.parametrize("shape", [(96, 64), (32, 24, 20)])
def test_the_pressure_solve_and_its_gradient(shape, implementation):
    solve = partial(base.pressure.solve_fast_diag, implementation=implementation)
    project = partial(base.pressure.projection, solve=solve)
    check_function(project, velocity(*shape))
    check_function(jax.grad(loss_of(project)), velocity(*shape))


def test_finite_volumes_under_install():
    v = velocity(64, 64)
    step = base.equations.semi_implicit_navier_stokes(1.0, 0.01, 1e-3, v[0].grid)
    check_installed(base.funcutils.repeated(step, 3), v)


def test_explain_names_the_lines_of_the_pressure_solve():
    entries = explained(base.pressure.projection, velocity(64, 64))
    assert [(entry.replaces, entry.route) for entry in entries] == [
        ("rfftn", platform()),
        ("irfftn", platform()),
    ]
    assert_sources(entries, base.fast_diagonalization)


def test_a_gpu_takes_every_transform_of_a_spectral_equation():
    equation, state = EQUATIONS["navier-stokes"]()
    entries = explained(equation.explicit_terms, state, target="sm_90")
    assert {entry.route for entry in entries} == {"cuda"}
    assert [entry.replaces for entry in entries] == [*["irfftn"] * 4, "rfftn", "rfft2", "rfft2"]
    assert_sources(entries, spectral.equations)
