"""This module makes the changes to JAX that `accelerate` needs, once, when it is first used.

None of the changes affects code that is neither marked nor run while the switch is on.
"""

import functools
import inspect
import os
import pkgutil
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import source_info_util

from jaxgpu import _compat, _switch
from jaxgpu._rewrite import calls
from jaxgpu._rewrite.lowering import lower_module
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.devices import default_platform
from jaxgpu._threads import map_in_threads

_lock = threading.Lock()
_hook_has_run = threading.Event()


def apply() -> None:
    """Patches JAX, unless that has been done. This starts no backend."""
    with _lock:
        _apply()


def hook_lowering() -> None:
    """Makes only the change that runs the pass on marked code, unless that has been done."""
    with _lock:
        _hook_lowering()


@functools.cache
def _apply() -> None:
    # JAX then reports the line that called us as the source of an equation, and not our own.
    source_info_util.register_exclusion(os.path.dirname(os.path.dirname(__file__)) + os.sep)
    for name, interceptor in calls.interceptors():
        _divert(pkgutil.resolve_name(name), interceptor)
    _hook_lowering()


@functools.cache
def _hook_lowering() -> None:
    _compat.wrap_module_lowering(_hook)


def _hook(*args: Any) -> Any:
    _hook_has_run.set()
    return lower_module(*args)


@functools.cache
def verify() -> bool:
    """Warns if this JAX lacks something that `accelerate` needs. This may start a backend.

    It returns whether calls are to be caught. Choices work even without the hook, and a machine
    such as a TPU has no use for them.
    """
    apply()  # An accelerated function may have been pickled in another process.
    missing = _compat.missing_names()
    if not _hook_has_run.is_set():
        map_in_threads(lambda empty: jax.jit(empty).lower(), [lambda: None])
    if missing or not _hook_has_run.is_set():
        cause = f"lacks {', '.join(missing)}" if missing else "lowers programs in a new way"
        warnings.warn(
            f"jaxgpu.accelerate leaves some operations to XLA, because JAX {jax.__version__} "
            f"{cause}. Fix: upgrade jaxgpu, or install a version of JAX that it supports.",
            RuntimeWarning,
            stacklevel=1,
        )
    return not missing and default_platform() in BACKENDS


def _divert(function: Callable[..., Any], interceptor: calls.Interceptor) -> None:
    """Makes one of JAX's functions call `interceptor` while the switch is on.

    The function object gets new code, so the change also reaches names that were imported earlier.
    """
    target = inspect.unwrap(function)
    # A program may have put another function, such as ours, in the place of JAX's.
    if not (inspect.isfunction(target) and target.__module__.startswith("jax.")):
        return
    theirs = types.FunctionType(target.__code__, target.__globals__, None, target.__defaults__)
    theirs.__kwdefaults__ = target.__kwdefaults__
    theirs.__doc__, theirs.__annotations__ = target.__doc__, target.__annotations__

    def dispatch(args: Any, kwargs: Any) -> Any:
        if _switch.is_on() and verify():
            return interceptor(theirs, *args, **kwargs)
        return theirs(*args, **kwargs)

    def diverted(*args: Any, _dispatch: Any, **kwargs: Any) -> Any:
        return _dispatch(args, kwargs)

    target.__wrapped__ = theirs  # type: ignore[attr-defined]
    target.__kwdefaults__ = {**(target.__kwdefaults__ or {}), "_dispatch": dispatch}
    target.__code__ = diverted.__code__
