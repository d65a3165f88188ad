import warnings

import pytest

from tests.accelerate.conftest import always  # noqa: F401


@pytest.fixture(autouse=True)
def _without_warnings():
    """Makes each warning an error, unless it says that a library uses something deprecated."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("default", DeprecationWarning)
        yield
