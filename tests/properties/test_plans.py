"""Any call and its gradient have plans within each card's limits, or else a typed error."""

import jax
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import jaxgpu
from jaxgpu._associative.fallback import DERIVATIVE
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._explain import _our_equations
from jaxgpu._program.target import target_named
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import KernelRoute, choose_route
from tests.cards import CARDS, assert_fits
from tests.properties.arrays import is_inexact
from tests.properties.families import FAMILIES
from tests.sweeps import sweep

# Every other card has the limits of one of these, or nearly.
SAMPLE = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
QUICK = ("sm_75", "sm_90", "sm_120")
# No card has room for 2^36 elements in single precision.
BITS = 36


def programs(case, gradient, platform, target=None):
    """Yields the call's Programs, validated as in lowering. A call that is too long has none."""

    def pulled_back(*arrays):
        def inexact_results(*arrays):
            return [y for y in jax.tree.leaves(case.ours(*arrays)) if is_inexact(y.dtype)]

        results, pull_back = jax.vjp(inexact_results, *arrays)
        return results, pull_back(results)

    with case.precision():
        traced = jax.make_jaxpr(pulled_back if gradient else case.ours)
        equations = list(_our_equations(traced(*(x.abstract for x in case.operands)).jaxpr))
        assert equations or case.is_trivial
        for equation in equations:
            operation, operands = OPERATIONS[equation.primitive], [v.aval for v in equation.invars]
            try:
                route = choose_route(operation, operands, params_of(equation), platform, target)
            except jaxgpu.AllocationError as error:
                if case.is_too_long and error.requested > error.limit >= 2**31 - 1:
                    continue
                raise
            if gradient and case.is_compiled and route == DERIVATIVE:
                continue
            assert isinstance(route, KernelRoute)
            yield route.program


def calls(families):
    """Draws a Case, and a flag that says whether to take its gradient."""
    return st.one_of(
        *(st.tuples(family(BITS), st.just(False)) for family in families),
        *(st.tuples(family(BITS, differentiable=True), st.just(True)) for family in families),
    )


@pytest.mark.parametrize("card", sweep(QUICK, [card for card in SAMPLE if card not in QUICK]))
def test_plans_fit_the_card(for_all, card):
    def check(example, seed):
        for program in programs(*example, "cuda", target_named(card)):
            assert program.launches
            for launch in program.launches:
                assert_fits(launch, CARDS[card])

    for_all(calls(FAMILIES.values()), check, 20)


def test_the_cpu_has_a_plan_too(on_cpu, for_all):
    def check(example, seed):
        assert all(program.launches for program in programs(*example, "cpu"))

    for_all(calls(FAMILIES.values()).filter(lambda each: not each[0].is_compiled), check, 28)


def test_a_plan_s_kernels_compile_for_its_card(for_all):
    """Sizes are literals in a kernel, and no test can run the largest without a GPU."""

    def check(example, seed):
        call, target = example[0], target_named(example[1])
        kernels = [kernel for each in programs(*call, "cuda", target) for kernel in each.kernels]
        assume(kernels)
        kernel = kernels[seed % len(kernels)]
        assert kernel.entry.encode() in compile_kernel(kernel, target).cubin

    for_all(st.tuples(calls(FAMILIES.values()), st.sampled_from(SAMPLE)), check, 3)
