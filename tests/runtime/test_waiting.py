from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.programs import ADD, adding, call, encoded


def test_it_returns_its_tree():
    tree = {"sum": jaxgpu.cumsum(jnp.arange(3)), "other": [1.5, None, np.ones(2)]}
    assert jaxgpu.wait(tree) is tree
    assert jaxgpu.wait(tree, timeout=0) is tree


def test_a_deadline_passes_and_the_result_still_arrives(emulator, tmp_path):
    gate = tmp_path / "gate"
    hold = f'{{ for (int i = 0; i < 9000 && access("{gate}", F_OK) != 0; ++i) usleep(1000);'
    kernel = replace(ADD, source="#include <unistd.h>\n" + ADD.source.replace("{", hold))
    pending = call(encoded(adding(kernel=kernel)))
    try:
        with pytest.raises(jaxgpu.ReadbackTimeoutError, match="Fix: ") as caught:
            jaxgpu.wait(pending, timeout=0.02)
    finally:
        gate.touch()
    assert caught.value.ms == 20
    np.testing.assert_array_equal(jaxgpu.wait(pending, timeout=60)[0], [1, 2, 3, 4])


def test_other_errors_pass_through(monkeypatch):
    def fail(_):
        raise jax.errors.JaxRuntimeError("INTERNAL: not one of ours")

    monkeypatch.setattr(jax, "block_until_ready", fail)
    with pytest.raises(jax.errors.JaxRuntimeError, match="not one of ours"):
        jaxgpu.wait(jnp.ones(2))


@pytest.mark.parametrize(
    ("timeout", "kind"), [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)]
)
def test_bad_timeouts(timeout, kind):
    with pytest.raises(kind, match="timeout must be"):
        jaxgpu.wait(jnp.ones(2), timeout)


def test_tracers_are_refused():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(jaxgpu.wait)(1.0)


@pytest.mark.parametrize("timeout", [None, 60])
def test_random_keys_and_deleted_arrays(timeout):
    state = {"key": jax.random.key(0), "weights": jnp.ones(3)}
    assert jaxgpu.wait(state, timeout) is state
    state["weights"].delete()
    with pytest.raises(RuntimeError, match="deleted"):
        jaxgpu.wait(state, timeout)
