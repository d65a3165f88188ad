"""This module chooses what computes jaxgpu's operations on the CPU, and holds them to that."""

import contextlib
import functools
from dataclasses import replace

import jax
import pytest

from jaxgpu import _native
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import OPERATIONS

INSTRUCTION_SETS = _native.instruction_sets()
# Every other operation must have kernels for the CPU, and that includes any new one.
_WITHOUT_CPU_KERNELS = ("fallback",)

# This is part of the keys of JAX's caches, so a change of route needs no clearing of them.
route_key = jax.make_user_context()


@contextlib.contextmanager
def forcing(instruction_set):
    with pytest.MonkeyPatch.context() as patch, route_key(instruction_set):
        patch.setenv("JAXGPU_CPU_ISA", instruction_set)
        yield


@contextlib.contextmanager
def without_cpu_kernels():
    """Makes the CPU run the references in JAX's operations, as a TPU would."""
    route = JaxRoute("this is a test of the reference")
    with _planning(lambda *_, **__: route), route_key("jax"), pytest.MonkeyPatch.context() as patch:
        # This keeps calls that XLA partitions apart in the persistent cache.
        patch.setitem(BACKENDS, "cpu", replace(BACKENDS["cpu"], compiler=lambda: "jax"))
        yield


def is_on_reference():
    return route_key.value == "jax"


def requiring_cpu_kernels():
    """Makes a test fail if a CPU planner leaves a call to JAX."""

    def checked(plan, operands, params):
        planned = plan(operands, params)
        assert not isinstance(planned, JaxRoute), planned
        return planned

    return _planning(checked)


def on_meshes(*routes):
    """Gives a test each `kind` of mesh with each `route`, the name of a fixture."""
    pairs = [(route, kind) for route in routes for kind in ("auto", "explicit", "manual")]
    return pytest.mark.parametrize(("route", "kind"), pairs)


@contextlib.contextmanager
def _planning(wrapper):
    with pytest.MonkeyPatch.context() as patch:
        for operation in OPERATIONS.values():
            if operation.name not in _WITHOUT_CPU_KERNELS:
                planner = functools.partial(wrapper, operation.plan_on_cpu)
                patch.setitem(vars(operation), "plan_on_cpu", planner)
        yield
