"""This module has the pass fuse jaxgpu's own compositions, within `accelerate` or outside it.

A *composition* is a short function of our operations and JAX's, such as the body of `stft`. It
carries the mark on its own equations and leaves the switch alone, so the code around it is not
affected. Of the patches to JAX it needs only the hook, which it sets when it is first traced.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import jax

from jaxgpu import _compat
from jaxgpu._rewrite import patches
from jaxgpu._rewrite.notes import MARK

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def fused(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Jits and marks a function whose first argument is static, and whose others are arrays."""

    # The mark is inside the `jit`, so that it reaches a backward pass that is compiled by itself.
    @functools.wraps(function)
    def marked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        patches.hook_lowering()
        with jax.named_scope(MARK):
            return function(*args, **kwargs)

    # An eager call must stay one equation, or else its backward pass would run piece by piece.
    staged, eager = (jax.jit(marked, static_argnums=0, inline=inline) for inline in (True, False))

    def call(*args: Any) -> Any:
        if _compat.is_under_jet():  # A cached trace would not know that it is for `jet`.
            return cast(Any, marked)(*args)
        return (eager if _compat.is_eager() else staged)(*args)

    return cast(Callable[_Arguments, _Result], call)
