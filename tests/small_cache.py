"""This module has the fixture that lets small transforms run as pipelines."""

import pytest

from jaxgpu._fft.cuda import pipelines


@pytest.fixture
def small_cache(limits, monkeypatch):
    monkeypatch.setattr(pipelines, "pays", lambda nbytes, target: True)
    limits(pipelines, GROUP_BYTES=2**19, LAG_BYTES=2**19)
