"""The only place for JAX names that are private or differ between its versions."""

from typing import Any

from jax._src.interpreters import partial_eval
from jax.extend.core import Jaxpr


def without_dead_code(jaxpr: Any) -> Jaxpr:
    """`jaxpr` less the equations that no result depends on, which `jit` would drop as well."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]
