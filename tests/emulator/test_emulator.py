"""The emulator must notice the faults that the other tests rely on it to notice."""

from dataclasses import replace

import numpy as np
import pytest

import jaxgpu
from tests.programs import ADD, adding, call, encoded

pytestmark = pytest.mark.usefixtures("emulator")

SHARED = "extern unsigned char jaxgpu_shared[];\n"


def run(statement, **launch):
    source = f"{SHARED}{ADD.source.split('{')[0]}{{ (void)in, (void)term, (void)out; {statement} }}"
    return jaxgpu.wait(call(encoded(adding(kernel=replace(ADD, source=source), **launch))))[0]


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("out[-1] = 0;", "before the start of a buffer"),
        ("jaxgpu::back_off();", "waited for one that had not started"),
        ("jaxgpu::start_copy(jaxgpu_shared, in + 1, 4);", "misaligned"),
        ("jaxgpu_shared[0] = 0;", "past the end of shared memory"),
        ("if (threadIdx.x == 0) __syncthreads();", "part of a block"),
        ("__shfl_up_sync(~0u, 0, 1);", "part of a warp"),
    ],
)
def test_faults(statement, fault):
    with pytest.raises(jaxgpu.DispatchError, match=fault):
        run(statement)
    np.testing.assert_array_equal(run("out[threadIdx.x] = 7;"), [7] * 4)


def test_unwritten_results_are_poisoned():
    np.testing.assert_array_equal(run("out[0] = 0;"), [0, -1, -1, -1])


def test_the_order_of_threads_varies():
    assert len({int(run("out[0] = int(threadIdx.x);", block=64)[0]) for _ in range(3)}) > 1
