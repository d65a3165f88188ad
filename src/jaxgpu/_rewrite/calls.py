"""This module catches calls of JAX's functions while they are traced.

Most of the functions that `accelerate` takes over have no primitive of their own. JAX expands them
into many equations, and their derivatives into more. An *interceptor* runs in place of such a
function while the switch is on. It gets JAX's function first, and then the caller's arguments.
Whatever an interceptor cannot take goes to JAX's function, so that any error is JAX's own.
"""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxgpu import _compat, _switch
from jaxgpu._conv.api import fftconvolve
from jaxgpu._fft.api import complex as complex_transforms
from jaxgpu._fft.api import cosine as cosine_transforms
from jaxgpu._fft.api import real as real_transforms
from jaxgpu._rewrite import trees
from jaxgpu._rewrite.choice import Mismatch, Subject, choose
from jaxgpu._rewrite.costs import Rival
from jaxgpu._rewrite.notes import CAUGHT, CaughtUnroll
from jaxgpu._rewrite.rules import type_objection
from jaxgpu._runtime.arguments import unshared
from jaxgpu._scan.functions import FUNCTIONS
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate

Interceptor: TypeAlias = Callable[..., Any]
_Function: TypeAlias = Callable[..., jax.Array]

_COMPLEX = ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn")
_REAL = ("rfft", "irfft", "rfft2", "irfft2", "rfftn", "irfftn", "hfft", "ihfft")
_COSINE = ("dct", "idct", "dctn", "idctn")
_UNROLL = 5  # `unroll` has this position among the arguments of `lax.scan`.
_registered: dict[str, Interceptor] = {}


def register(name: str, interceptor: Interceptor) -> None:
    """Lets a higher layer add a function to `interceptors`, as that layer is imported."""
    _registered[name] = interceptor


def interceptors() -> Iterator[tuple[str, Interceptor]]:
    """Yields the public name of each function to catch, as `module:name`, with its interceptor."""
    for module, ours, names in [
        ("jax.numpy.fft", complex_transforms, _COMPLEX),
        ("jax.numpy.fft", real_transforms, _REAL),
        ("jax.scipy.fft", cosine_transforms, _COSINE),
    ]:
        for name in names:
            yield f"{module}:{name}", partial(_call, getattr(ours, name), 1)
    yield "jax.scipy.signal:fftconvolve", partial(_call, fftconvolve, 2)
    # The pass replaces the primitives of these two as well, but JAX differentiates them into trees.
    for name in ("cumprod", "cumlogsumexp"):
        yield f"jax.lax:{name}", partial(_call, partial(_accumulated, name), 1)
    for name in ("fft", "cumsum"):
        yield f"jax.lax:{name}", _labelled
    yield "jax.lax:scan", _loop
    yield "jax.lax:associative_scan", trees.associative_scan
    yield "jax:custom_jvp.__call__", partial(_with_accelerated_rules, ("jvp",))
    yield "jax:custom_vjp.__call__", partial(_with_accelerated_rules, ("fun", "fwd", "bwd"))
    yield from _registered.items()


signature = functools.cache(inspect.signature)


def _call(ours: _Function, count: int, theirs: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """Binds a choice for a function that takes `count` arrays and then static options."""
    try:
        bound = signature(theirs).bind(*args, **kwargs)
        bound.apply_defaults()
        values = bound.args
        arrays, options = values[:count], tuple(map(_static, values[count:]))
    except TypeError:
        return theirs(*args, **kwargs)
    if _compat.is_traced_plainly() and all(map(trees.is_array, arrays)):
        with contextlib.suppress(Mismatch, TypeError, ValueError, NotImplementedError):
            return _JITTED[_compat.is_eager()](theirs, ours, options, *map(unshared, arrays))
    return theirs(*args, **kwargs)


def _static(option: Any) -> Any:
    """Returns an option in a form that can be hashed, or raises TypeError."""
    if option is None or isinstance(option, str | int):
        return option
    return tuple(map(operator.index, option)) if np.iterable(option) else operator.index(option)


def _chosen(theirs: _Function, ours: _Function, options: Sequence[Any], *arrays: Any) -> jax.Array:
    def flat(function: _Function, *operands: jax.Array) -> list[jax.Array]:
        return [function(*operands, *options)]

    name = theirs.__name__
    subject = Subject(name, Rival.WINDOWS if name in FUNCTIONS else Rival.FFT)
    return choose(subject, partial(flat, theirs), partial(flat, ours), arrays)[0]


# Under `jit` each kind of call is traced once. An eager call must also stay one equation, or else
# JAX would derive and compile its backward pass anew each time.
_JITTED = {
    is_eager: jax.jit(_chosen, static_argnums=(0, 1, 2), inline=not is_eager)
    for is_eager in (False, True)
}


def _accumulated(function: str, x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    if objection := type_objection(function, x.dtype):
        raise TypeError(objection)
    return accumulate(function, x, None, ScanParams(axis, bool(reverse), "auto"))


def _labelled(theirs: _Function, /, *args: Any, **kwargs: Any) -> jax.Array:
    """Labels a linear primitive, so that the pass finds both it and its transpose."""
    with jax.named_scope(CAUGHT) if _compat.is_traced_plainly() else contextlib.nullcontext():
        return theirs(*args, **kwargs)


def _loop(theirs: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Labels a `scan`, so that the pass finds both it and its derivatives."""
    if _compat.is_traced_plainly():
        if len(args) > _UNROLL:
            args = *args[:_UNROLL], CaughtUnroll.of(args[_UNROLL]), *args[_UNROLL + 1 :]
        else:
            kwargs["unroll"] = CaughtUnroll.of(kwargs.get("unroll", 1))
    return theirs(*args, **kwargs)


def _with_accelerated_rules(
    rules: Sequence[str], theirs: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Calls a function whose custom derivative `rules` JAX may trace after `accelerate` ends."""
    changed = {name: _switched_on(rule) for name in rules if (rule := vars(function).get(name))}
    duplicate = object.__new__(type(function))
    vars(duplicate).update(vars(function) | changed)
    return theirs(duplicate, *args, **kwargs)


def _switched_on(rule: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(rule, updated=())
    def switched_on(*args: Any, **kwargs: Any) -> Any:
        with _switch.turned_on():
            return rule(*args, **kwargs)

    return switched_on
