"""This module holds the switch that says whether the code being traced is to be accelerated.

The switch is a JAX user context, so each thread has its own, and JAX's caches keep the traces and
the compiled code of its positions apart.
"""

from contextlib import AbstractContextManager
from typing import Any

import jax

_ON, _BLOCKED = "on", "blocked"
_position = jax.make_user_context(None)


def is_on() -> bool:
    return bool(_position.value == _ON)


def is_blocked() -> bool:
    return bool(_position.value == _BLOCKED)


def turned_on() -> AbstractContextManager[Any]:
    """Returns a context in which the switch is on, unless it is blocked."""
    context: AbstractContextManager[Any] = _position(_BLOCKED if is_blocked() else _ON)
    return context


def turned_off() -> AbstractContextManager[Any]:
    """Returns a context in which only a further call of `accelerate` turns the switch on."""
    context: AbstractContextManager[Any] = _position(None)
    return context


def blocked() -> AbstractContextManager[Any]:
    """Returns a context in which JAX's functions are JAX's own, even within `accelerate`."""
    context: AbstractContextManager[Any] = _position(_BLOCKED)
    return context


def set_for_process(on: bool) -> None:
    """Sets the position that every thread has outside the contexts above."""
    _position.set_global(_ON if on else None)
