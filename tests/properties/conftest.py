"""Each property runs on a few seeded examples. This command runs many more, from another seed:

    PROPERTY_SCALE=20 PROPERTY_SEED=1 pytest tests/properties

A failure is shrunk only if `PROPERTY_SCALE` is set, as that can take minutes. A scale of 1 and no
seed gives the usual examples.
"""

import os

import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.internal.conjecture import providers

SCALE = int(os.environ.get("PROPERTY_SCALE", "0"))
SEED = os.environ.get("PROPERTY_SEED", "0")


@pytest.fixture(scope="session", autouse=True)
def _isolated_hypothesis(tmp_path_factory):
    set_hypothesis_home_dir(tmp_path_factory.mktemp("hypothesis"))
    with pytest.MonkeyPatch.context() as patch:
        # Hypothesis also draws the literals of every module that is loaded, so the examples would
        # change with any edit, and with the other tests in the run.
        if hasattr(providers, "_get_local_constants"):
            patch.setattr(providers, "_get_local_constants", lambda: providers._local_constants)
        yield


@pytest.fixture
def for_all(request):
    """Gives `for_all(strategy, check, count)`, which calls `check(example, seed)` `count` times.

    The check makes its arrays from that seed.
    """

    def run(strategy, check, count):
        used_seeds, failed = {0}, False

        @seed(f"{request.node.name} {SEED}")
        @settings(
            max_examples=count * max(SCALE, 1),
            phases=[Phase.generate, Phase.shrink] if SCALE else [Phase.generate],
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(strategy, st.integers(0, 2**32))
        def holds(example, data_seed):
            # Hypothesis tries the simplest examples first, and then near copies of earlier ones. A
            # run has too few examples to spend on those. Their seed is 0, or has been used before.
            nonlocal failed
            assume(failed or data_seed not in used_seeds)
            try:
                check(example, data_seed)
            except Exception as error:
                failed |= not isinstance(error, UnsatisfiedAssumption)
                raise
            used_seeds.add(data_seed)

        holds()

    return run
