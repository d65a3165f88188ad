"""These tests check the table of cards and the compiler's options against NVRTC itself."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxgpu._compile import nvrtc
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import _LIMITS, target_named
from tests.programs import ADD


@pytest.mark.parametrize("capability", _LIMITS)
def test_a_multiprocessor_holds_as_much_as_the_table_says_and_no_more(capability):
    if capability not in nvrtc.load().capabilities:
        pytest.skip("this NVRTC does not know the card")
    target = target_named(f"sm_{capability}")
    bounds = {
        "threads": (256, target.sm_threads // 256),
        "more_threads": (256, target.sm_threads // 256 + 1),
        "blocks": (32, target.sm_blocks),
        "more_blocks": (32, target.sm_blocks + 1),
    }
    source = "".join(
        f'extern "C" __global__ void __launch_bounds__{pair} {name}() {{}}\n'
        for name, pair in bounds.items()
    )
    log = compile_kernel(Kernel("bounds", source), target).log
    refused = {name for name in bounds if f"entry {name} is out of range" in log}
    assert refused == {"more_threads", "more_blocks"}, log


def test_compiling_leaves_the_process_s_stack_limit_alone():
    limit = resource.getrlimit(resource.RLIMIT_STACK)
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(compile_kernel, ADD, target_named("sm_90"))
        while not compiling.done():
            assert resource.getrlimit(resource.RLIMIT_STACK) == limit
            time.sleep(0.0005)
    assert compiling.result().cubin
