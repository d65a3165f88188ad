"""This test checks that work for a pool of threads is done after the main thread has ended."""

from tests.checks import run_python

_LATE = """
import threading, jax, jax.numpy as jnp, jaxgpu

def work():
    threading.main_thread().join()
    fft = jax.jit(jaxgpu.accelerate(jnp.fft.fft))
    fft.trace(jax.ShapeDtypeStruct((2, 8), "complex64")).lower(lowering_platforms=("cuda",))
    print(jaxgpu.cache_info().compilations)

jnp.fft.fft(jnp.ones(8))
threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_can_accelerate_and_compile(tmp_path):
    done = run_python("-c", _LATE, JAXGPU_TARGET="sm_90", JAXGPU_CACHE_DIR=str(tmp_path))
    assert done.stdout.strip() == "1", done.stderr
