"""This module holds `accelerate`, `scan`, `install` and `uninstall`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import jax
from jax.lax import scan as lax_scan  # A program may later put ours in the place of JAX's.

from jaxgpu import _switch
from jaxgpu._rewrite import patches
from jaxgpu._rewrite.notes import MARK, DirectUnroll

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Carry = TypeVar("_Carry")
_X = TypeVar("_X")
_Y = TypeVar("_Y")


def accelerate(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Returns ``fn`` with its FFTs, convolutions, scans and loops running on jaxgpu's kernels.

    ``fn`` is ordinary JAX code, and so is any library that it calls. These functions are taken
    over, together with their derivatives, under whatever name they were imported:

    - Every transform of ``jax.numpy.fft``, and ``jax.lax.fft``.
    - ``dct``, ``idct``, ``dctn`` and ``idctn`` of ``jax.scipy.fft``.
    - ``fftconvolve``, ``stft``, ``istft`` and ``welch`` of ``jax.scipy.signal``.
    - The cumulative functions of ``jax.numpy`` and ``jax.lax``.
    - ``jax.lax.associative_scan``.
    - On a GPU, ``jax.lax.scan`` and ``jax.lax.fori_loop`` with fixed bounds. :func:`scan` says
      which bodies get a kernel.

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
    """Runs the loop of ``jax.lax.scan`` in one GPU kernel, with a thread for each lane.

    The arguments, results, errors and derivatives are those of ``jax.lax.scan``::

        for x in xs:
            carry, y = f(carry, x)

    A *lane* is one index along the axes that ``f`` treats independently, such as one neuron or one
    series of a batch. The other axes of the carry hold the lane's *state*, which may have 160
    numbers. ``f`` may be nonlinear, and may use:

    - Elementwise functions, casts, ``where``, ``lax.cond`` and ``lax.switch``.
    - Reductions, ``argmax``, indexing, slices and matrix products within a lane.
    - ``solve``, ``inv``, ``det``, ``slogdet``, ``cholesky``, ``cho_solve`` and ``solve_triangular``
      of matrices up to 8 x 8, and inner loops of up to 32 steps.
    - Closed-over arrays, ``custom_jvp`` and ``custom_vjp``.

    Work that does not feed back into itself may also mix the lanes, as a projection of the input or
    a sum over the lanes does. XLA then runs it outside the loop, for all the steps at once. Any
    other loop stays a ``jax.lax.scan``, with a warning on a GPU, and :func:`explain` says why. On
    the CPU every loop stays one. The body runs as if within :func:`accelerate`.

    Args:
        f: A function from the carry and a slice of ``xs`` to the next carry and a result.
        init: The first carry, which is a pytree of arrays.
        xs: A pytree of arrays with the steps along their first axis, or None.
        length: The number of steps, which is needed only if there are no ``xs``.
        reverse: Whether to take the steps from the last to the first.
        unroll: As for ``jax.lax.scan``. It matters only if the loop stays with XLA.

    Returns:
        The last carry, and the results of all the steps stacked along a new first axis.

    Examples:
        >>> def step(level, sample):
        ...     level = jnp.maximum(0.5 * level, sample)
        ...     return level, level
        >>> jaxgpu.scan(step, 0.0, jnp.array([4.0, 0.0, 0.0, 3.0]))[1]
        Array([4., 2., 1., 3.], dtype=float32)
    """
    patches.apply()
    return _call(lax_scan, f, init, xs, length, reverse, DirectUnroll.of(unroll))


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
