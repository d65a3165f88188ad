"""Any shape, axes, types and options give the oracle's values."""

import pytest
from hypothesis import strategies as st

from tests.checks import has_gpu
from tests.emulator import emulating
from tests.properties.families import FAMILIES, run
from tests.routes import INSTRUCTION_SETS, forcing
from tests.sweeps import sweep

# Each example of the CUDA kernels is compiled, so `make test` takes only these families.
QUICK = ("fourier", "fftconvolve", "linear_recurrence")


def check(case, seed):
    arrays = case.arrays(seed)
    with case.precision():
        case.check(run(case, case.ours, *arrays), *arrays)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cpu_s_kernels(on_cpu, for_all, family):
    def in_an_instruction_set(example, seed):
        with forcing(example[1]):
            check(example[0], seed)

    for_all(
        st.tuples(FAMILIES[family](17), st.sampled_from(INSTRUCTION_SETS)),
        in_an_instruction_set,
        12,
    )


@pytest.mark.parametrize("family", sweep(QUICK, [name for name in FAMILIES if name not in QUICK]))
def test_the_cuda_kernels(kernels, for_all, family):
    for_all(FAMILIES[family](20 if has_gpu() else 16), check, 10 if has_gpu() else 2)


@pytest.mark.parametrize("card", sweep(["sm_75"], ["sm_80", "sm_86"]))
def test_the_plans_for_other_cards(for_all, card):
    """Another card gets other tiles only where an array is large enough to fill shared memory."""
    cases = st.one_of([family(17) for family in FAMILIES.values()])
    large = cases.filter(lambda case: max(x.abstract.size for x in case.operands) >= 2**13)
    with emulating(card):
        for_all(large, check, 1)
