"""This module lets tests and benchmarks give a planner another `Tuning` than its default.

Each planner is a pure function of a problem and one frozen dataclass of constants. With smaller
thresholds, a small input reaches the plans that otherwise need hundreds of megabytes.
"""

from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax

_Tuning = TypeVar("_Tuning")

# A user context is part of the keys of JAX's caches, so no function keeps a stale plan.
_overrides = jax.make_user_context(())
# With one default object for each class, the planners' caches match it by identity.
_defaults: dict[type, Any] = {}


def overrides() -> tuple[object, ...]:
    """Returns the tunings that `tuned` has put in force, with the innermost first."""
    return tuple(_overrides.value)


def tuned(*tunings: object) -> AbstractContextManager[Any]:
    """Returns a context in which functions are lowered with these in place of the defaults."""
    context: AbstractContextManager[Any] = _overrides((*tunings, *overrides()))
    return context


def in_force(kind: type[_Tuning]) -> _Tuning:
    """Returns the tuning of that class which `tuned` has put in force, or else its default."""
    if kind not in _defaults:
        _defaults[kind] = kind()
    return next(each for each in (*overrides(), _defaults[kind]) if isinstance(each, kind))
