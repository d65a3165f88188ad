"""The schedules with an operator that does not commute and whose zero is no identity."""

from dataclasses import replace

import numpy as np
import pytest

from jaxgpu._program.model import Role
from jaxgpu._program.sizes import View
from jaxgpu._scan.plans import Problem, plan
from tests.checks import random
from tests.programs import call, encoded

# A state is the map h -> a h + b, modulo 2^16, with a in its high half.
COMPOSE = """
struct Compose {
  using State = u32;
  static JAXGPU_INLINE u32 combine(u32 earlier, u32 later) {
    const u32 a = later >> 16;
    return (a * (earlier >> 16)) << 16 | ((a * earlier + later) & 0xffff);
  }
};
"""


def composed(x):
    y = x.astype(np.uint64)
    distance = 1
    while distance < y.shape[1]:
        earlier, later = y[:, :-distance], y[:, distance:]
        a = later >> 16
        y[:, distance:] = (a * (earlier >> 16) & 0xFFFF) << 16 | (a * earlier + later) & 0xFFFF
        distance *= 2
    return y


def with_operator(launch):
    source = launch.kernel.source.replace('extern "C"', COMPOSE + 'extern "C"')
    return replace(launch, kernel=replace(launch.kernel, source=source))


@pytest.mark.parametrize("shape", [(300, 21, 1), (5, 700, 1), (2, 80_001, 1), (2, 66_000, 3)])
@pytest.mark.parametrize("reverse", [False, True])
def test_order_is_kept(kernels, shape, reverse):
    x = random(shape, "uint32") | 0x10000  # an odd factor never forgets what came before
    program = plan(Problem(View(*shape), x.dtype, "Compose", reverse))
    program = replace(program, launches=tuple(map(with_operator, program.launches)))
    results = program.with_role(Role.OUTPUT, Role.WORKSPACE)
    y = call(encoded(program), x.ravel(), results=results)[0].reshape(shape)
    step = -1 if reverse else 1
    np.testing.assert_array_equal(y, composed(x[:, ::step])[:, ::step])
