import pytest

import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS


@pytest.fixture
def always(tune):
    """`accelerate` takes every operation that has kernels, however small it is."""
    tune(ALWAYS)


@pytest.fixture
def installed():
    jaxgpu.install()
    yield
    jaxgpu.uninstall()
