"""No code for a wide instruction set can reach a processor that lacks it."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxgpu import _native

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, ["nm", "objdump"])),
    reason="needs binutils",
)
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="there is only the baseline")

MODULE = Path(_native.__file__)
KERNELS = MODULE.parent / "_kernels"
FAMILIES = ["fft", "scan"]

# The encoding is read from the bytes, since AVX-512's instructions share names with AVX's.
AVX = r":\t(?:6[47] )*(?:c4|c5|62) "
AVX512 = r":\t(?:6[47] )*62 "


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def count(encoding, library):
    return len(re.findall(encoding, output_of("objdump", "-d", "--insn-width=15", library)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_exports_only_its_kernels_and_the_same_in_each_set(family):
    (names,) = {
        frozenset(re.findall(r"\S+$", output_of("nm", "-D", "--defined-only", path), re.MULTILINE))
        for path in KERNELS.glob(f"{family}-*.so")
    }
    names -= {"_init", "_fini", "_edata", "_end", "__bss_start"}  # Some linkers add these symbols.
    assert names
    assert [name for name in names if not name.startswith(f"{family}_")] == []


@x86
@pytest.mark.parametrize("family", FAMILIES)
def test_each_set_has_its_own_instructions_and_no_wider_ones(family):
    assert count(AVX, KERNELS / f"{family}-baseline.so") == 0
    assert count(AVX512, KERNELS / f"{family}-avx2.so") == 0
    assert count(AVX512, KERNELS / f"{family}-avx512.so") > 0


@x86
def test_the_handler_runs_on_any_processor():
    assert count(AVX, MODULE) == 0
