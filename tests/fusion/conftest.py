import pytest

from tests.accelerate.conftest import always  # noqa: F401
from tests.fusion.checks import evaluating


@pytest.fixture
def evaluator():
    with evaluating():
        yield
