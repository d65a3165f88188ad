"""This module finds each major version of NVRTC for the tests."""

import functools
import os
import sys
from pathlib import Path

import pytest

from jaxgpu._compile import nvrtc
from tests.checks import ROOT

# `make test` puts NVRTC 13 here, since jaxgpu would prefer it if it were in the environment.
APART = ROOT / "build" / "nvrtc13"


def unavailable(reason):
    assert os.environ.get("JAXGPU_BOTH_NVRTCS") != "ON", reason
    pytest.skip(reason)


def path_of(major):
    for folder in (*sys.path, APART):
        for path in Path(folder).glob(f"nvidia/*/lib/libnvrtc.so.{major}"):
            return path
    unavailable(f"NVRTC {major} is absent; `make test` installs it")


@functools.cache
def nvrtc_of(major):
    nvrtc.load()  # The default loads first, or else it could be the version that is opened below.
    return nvrtc.Nvrtc(str(path_of(major)))
