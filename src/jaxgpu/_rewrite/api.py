"""This module holds `accelerate`, `scan`, `install` and `uninstall`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import jax

from jaxgpu import _switch
from jaxgpu._rewrite import patches
from jaxgpu._rewrite.notes import MARK, DirectUnroll

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Carry, _X, _Y = TypeVar("_Carry"), TypeVar("_X"), TypeVar("_Y")


def accelerate(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Returns ``fn`` with its FFTs, convolutions and scans running on jaxgpu's kernels.

    ``fn`` is ordinary JAX code, and so is any library that it calls. These functions are taken
    over, together with their derivatives, under whatever name they were imported:

    - Every transform of ``jax.numpy.fft``, and ``jax.lax.fft``.
    - ``dct``, ``idct``, ``dctn`` and ``idctn`` of ``jax.scipy.fft``.
    - ``jax.scipy.signal.fftconvolve``.
    - The cumulative functions of ``jax.numpy`` and ``jax.lax``.
    - ``jax.lax.associative_scan``.

    On a GPU and under ``jax.jit``, the elementwise code, shifts, pads and gathers around those
    calls, and around calls of jaxgpu's own functions, are compiled into the kernels.

    Results, gradients, types, shardings and errors stay what they were, up to rounding. An
    operation that XLA would run faster stays with XLA, without a warning. :func:`explain` shows
    what happened to each operation, and :func:`compare` measures the gain.

    ``accelerate`` compiles nothing by itself, so use it with ``jax.jit`` as you would use ``fn``.
    It may stand inside or outside ``jit``, ``grad``, ``vmap`` and JAX's other transformations.

    Args:
        fn: Any function or callable object. It may take and return values of any kind.

    Returns:
        A function with the arguments and the results of ``fn``. If ``fn`` is a pytree, such as an
        Equinox or Flax model, the result is a pytree with the same leaves. Either way, its
        attribute ``__wrapped__`` is ``fn``.

    Raises:
        TypeError: ``fn`` is not callable.

    Examples:
        >>> @jax.jit
        ... @jaxgpu.accelerate
        ... def power(x):
        ...     return abs(jnp.fft.rfft(x)) ** 2
        >>> power(jnp.ones((64, 256)))[0, :3]
        Array([65536.,     0.,     0.], dtype=float32)
    """
    if not callable(fn):
        raise TypeError(
            f"jaxgpu.accelerate takes a function, not {type(fn).__name__}; write "
            "accelerate(fn)(x), and not accelerate(fn(x))."
        )
    patches.apply()
    if not jax.tree_util.all_leaves([fn]):
        return _AcceleratedPytree(fn)

    @functools.wraps(fn, updated=())
    def accelerated(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return _call(fn, *args, **kwargs)

    return accelerated


def _call(fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    if _switch.is_blocked():
        return fn(*args, **kwargs)
    patches.verify()
    with _switch.turned_on(), jax.named_scope(MARK):
        return fn(*args, **kwargs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _AcceleratedPytree:
    """This stands for a callable pytree, such as a model, whose leaves a closure would hide."""

    __wrapped__: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Binds a method that another library's decorator has made into a pytree."""
        bind = getattr(self.__wrapped__, "__get__", None)
        return accelerate(bind(instance, owner)) if bind else self


def scan(
    f: Callable[[_Carry, _X], tuple[_Carry, _Y]],
    init: _Carry,
    xs: _X | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[_Carry, _Y]:
    """Runs the loop of ``jax.lax.scan`` in one GPU kernel.

    Examples:
        >>> def step(level, sample):
        ...     level = jnp.maximum(0.5 * level, sample)
        ...     return level, level
        >>> jaxgpu.scan(step, 0.0, jnp.array([4.0, 0.0, 0.0, 3.0]))[1]
        Array([4., 2., 1., 3.], dtype=float32)
    """
    patches.apply()
    return _call(jax.lax.scan, f, init, xs, length, reverse, DirectUnroll.of(unroll))


def install() -> None:
    """Accelerates all the JAX code in this process, on every thread, until :func:`uninstall`.

    The effect is that of :func:`accelerate` around every call. A jitted function that has already
    run is compiled again at its next call. ``jax.export`` is the one exception: an export keeps
    JAX's operations, except within ``accelerate``.

    ``python -m jaxgpu run script.py`` runs a script as if it began with this call.

    Examples:
        >>> jaxgpu.install()
        >>> jnp.fft.fft(jnp.ones((64, 256)))[0, 0]
        Array(256.+0.j, dtype=complex64)
        >>> jaxgpu.uninstall()
    """
    patches.apply()
    _switch.set_for_process(True)


def uninstall() -> None:
    """Undoes :func:`install`. Functions from :func:`accelerate` stay accelerated.

    Examples:
        >>> jaxgpu.uninstall()  # Without an earlier install, this does nothing.
    """
    _switch.set_for_process(False)
