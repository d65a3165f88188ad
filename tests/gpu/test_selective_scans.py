"""These tests run selective scans that are large enough to fill a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.gpu.rival import beside_a_rival
from tests.selective.checks import check_gradient, check_tangent, functions
from tests.selective.oracles import arguments, like, with_vjp

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("seed", range(16))
def test_a_random_shape(seed):
    rng = np.random.default_rng(seed)
    states, groups = int(2 ** rng.uniform(0, 8)), int(rng.choice([1, 1, 3]))
    channels, batch = groups * int(2 ** rng.uniform(2, 10)), int(2 ** rng.uniform(0, 5))
    length = int(np.clip(2**23 // (batch * channels * states), 5, 5000))
    dtype = rng.choice(["float32", "float32", "bfloat16"])
    x = arguments((batch, length, channels), states, dtype, groups, seed=seed)
    options = {"reverse": seed % 2, "resets": rng.random((length, 1)) < 0.01 if seed % 3 else None}
    check_gradient(x, 1e-5, **options)
    check_tangent(x, 1e-5, **options)


@pytest.mark.parametrize("shape", [(32, 300, 1000), (1, 20000, 200)], ids=str)
def test_a_gradient_has_the_same_bits_on_every_run(shape):
    x, (ours, _) = arguments(shape, 16), functions()
    args, function = jax.device_put((x, like(jax.eval_shape(ours, x)))), jax.jit(with_vjp(ours))
    first = function(*args)
    with beside_a_rival():
        for _ in range(100):
            assert jax.tree.all(jax.tree.map(jnp.array_equal, function(*args), first))
