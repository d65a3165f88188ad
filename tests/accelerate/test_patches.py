"""The patches change a whole process, so each test here runs a script in a new one."""

import textwrap

import pytest

from tests.checks import run_python

PRELUDE = """
import sys, warnings
import jax, jax.numpy as jnp, jax.scipy.signal
from jax import lax
from jax._src import xla_bridge
from jax._src.interpreters import batching, mlir, pxla

def state():
    functions = jnp.fft.fft, jax.scipy.fft.dct, lax.cumprod, mlir.lower_jaxpr_to_module
    return [function.__code__ for function in functions]

before_import = state()
import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._runtime.tuning import tuned
from tests.accelerate.checks import *

x = signal((3, 4))
"""


def run(script, **environment):
    program = f"{PRELUDE}\nwith tuned(ALWAYS):\n{textwrap.indent(textwrap.dedent(script), '  ')}"
    run_python("-W", "error::RuntimeWarning", "-c", program, JAX_PLATFORMS="cpu", **environment)


def test_code_outside_accelerate_is_untouched(tmp_path):
    run(
        """
        jaxgpu.install()
        jaxgpu.uninstall()
        assert not xla_bridge.backends_are_initialized()
        assert all(new is not old for new, old in zip(state(), before_import))

        # The persistent cache holds one program for each side, and gives each side its own.
        for a, is_ours in 2 * [(plain, False), (jaxgpu.accelerate, True)]:
            jax.clear_caches()
            compiled = jax.jit(a(lambda x: jnp.fft.fft(x))).lower(x).compile()
            assert ('target="jaxgpu_cpu' in compiled.as_text()) == is_ours
        """,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert len(list(tmp_path.glob("*-cache"))) == 2


def test_nothing_is_patched_until_it_is_needed_and_other_programs_stay_the_same():
    run(
        """
        jaxgpu.fft(x)
        assert state() == before_import
        before = lowered(jax.grad(loss_of(mixture)), x)
        assert routes(lowered(jaxgpu.accelerate(mixture), x)) == OURS
        jax.clear_caches()
        assert lowered(jax.grad(loss_of(mixture)), x) == before
        """
    )


@pytest.mark.exhaustive
def test_a_program_that_has_put_our_functions_in_the_place_of_jax_s():
    run(
        """
        expected = jax.jit(jax.grad(loss_of(mixture)))(x)
        jnp.fft.rfft, lax.associative_scan = jaxgpu.rfft, jaxgpu.associative_scan
        code = jaxgpu.rfft.__code__
        function = jax.grad(loss_of(jaxgpu.accelerate(mixture)))
        assert routes(lowered(function, x)) == OURS
        assert_same(jax.jit(function)(x), expected)
        assert jaxgpu.rfft.__code__ is code
        """
    )


WITHOUT_THE_HOOK = "pxla.mlir = type(sys)('moved'); vars(pxla.mlir).update(vars(mlir))"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("del batching.batch_jaxpr2", "lacks jax._src.interpreters.batching.batch_jaxpr2"),
        (WITHOUT_THE_HOOK, "lowers programs in a new way"),
        pytest.param(
            f"{WITHOUT_THE_HOOK}; del mlir.lower_jaxpr_to_module",
            "lowers programs in a new way",
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["a name has moved", "the hook is not called", "the hook has no place"],
)
def test_another_jax_gets_one_warning_and_what_still_works(change, cause):
    run(
        f"""
        {change}
        with warnings.catch_warnings(record=True, action="always") as caught:
            check(lambda a: jax.grad(loss_of(a(mixture))), x, route=None)
            check_function(spectral, x)
            assert_same(jaxgpu.fft(x), jnp.fft.fft(x))
        (warning,) = caught
        assert {cause!r} in str(warning.message)
        """
    )
