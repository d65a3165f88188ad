"""`compare` runs a function with and without `accelerate`, and reports times and differences."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import _switch
from jaxgpu._explain import explain
from jaxgpu._measure import Difference, largest_difference, seconds_per_call_within
from jaxgpu._pytrees import on_arrays
from jaxgpu._rewrite import patches
from jaxgpu._runtime.devices import cpu_target, default_platform, expected_platform
from jaxgpu._runtime.waiting import wait

_TIMING_SECONDS = 1.0


@dataclass(frozen=True, repr=False)
class Comparison:
    """`compare` returns the figures that it has printed. Their repr is only the speed-up.

    Attributes:
        device: This describes the device that ran the function.
        jax_seconds: One call takes this long in plain JAX.
        jaxgpu_seconds: One call takes this long with `accelerate`.
        difference: This is the largest absolute difference between two finite results. It is
            infinite if the results differ in shape.
        relative_difference: Each result's largest difference is divided by that result's largest
            finite magnitude, and this is the largest quotient.
        mismatches: In this many places, one side has a NaN or an infinity that the other has not.
        taken: `accelerate` gave this many operations to jaxgpu's kernels. It is None without `jit`.
        left: This many FFTs, convolutions and scans stayed with XLA. It is None without `jit`.
        jitted: This is False if both sides ran eagerly, because `jit` cannot trace the function.
    """

    device: str
    jax_seconds: float
    jaxgpu_seconds: float
    difference: float
    relative_difference: float
    mismatches: int
    taken: int | None
    left: int | None
    jitted: bool

    @property
    def speed_up(self) -> float:
        """The function is this many times as fast with `accelerate`."""
        return self.jax_seconds / self.jaxgpu_seconds

    def __repr__(self) -> str:
        return f"<Comparison: {self.speed_up:.2f}x>"


def compare(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Runs ``fn(*args, **kwargs)`` with and without :func:`accelerate`, and prints what changes.

    Both sides are jitted, and compiling is not timed. They take turns for about a second, so ``fn``
    runs many times if it is quick, and only two or three times on each side if it is slow. A
    function that ``jax.jit`` cannot trace runs eagerly on both sides, and the output says so.

    The side without is plain JAX even if ``fn`` uses :func:`accelerate` or :func:`install` is in
    force. Direct calls, such as one of :func:`fft`, run jaxgpu's kernels on both sides.

    Args:
        fn: Any function or callable object. The arrays and numbers among the leaves of its result
            are compared. NaNs and infinities in the same places count as equal.
        args: Any arguments. NumPy arrays among their leaves are put on the device first, and no
            array is donated. ``fn`` gets all leaves that are not arrays as they are.
        kwargs: Any keyword arguments for ``fn``, which are treated as ``args`` are.

    Returns:
        A `Comparison`, which holds the printed figures.

    Raises:
        TypeError: ``fn`` is not callable, or an argument is an array without values, such as a
            ``jax.ShapeDtypeStruct`` or a tracer.

    Examples:
        >>> def power(x):
        ...     return abs(jnp.fft.rfft(x)) ** 2
        >>> x = jax.random.normal(jax.random.key(0), (64, 1024))
        >>> result = jaxgpu.compare(power, x)  # doctest: +ELLIPSIS
        device      ...
        plain JAX   ...s
        accelerate  ...s
        speed-up    ...x
        difference  at most ..., or ... of the largest magnitude
        operations  1 taken by jaxgpu's kernels, 0 left to XLA
        >>> result.relative_difference < 1e-5
        True
    """
    if not callable(fn):
        raise TypeError(
            f"jaxgpu.compare takes a function, not {type(fn).__name__}; write compare(fn, x), and "
            "not compare(fn(x))."
        )
    function, arrays = on_arrays(fn, args, kwargs)
    arrays = _on_device(arrays)
    obstacle = _obstacle_to_jit(function, arrays)
    staged = _eager(function, arrays) if obstacle else jax.jit(function)
    patches.apply()
    # The sides differ only in the switch, which each sets at every call, so both pay the same.
    plain = partial(_call_in, _switch.blocked, staged, arrays)
    ours = partial(_call_in, _switch.turned_on, staged, arrays)

    expected = wait(plain())
    platform = _platform([*arrays, *expected])
    difference = largest_difference(wait(ours()), expected)
    del expected  # The timed calls may need its memory.
    seconds = seconds_per_call_within(
        {"plain": plain, "ours": ours}, _TIMING_SECONDS, queues=platform != "cpu"
    )
    taken, left, direct = (None, None, 0) if obstacle else _count(function, arrays, platform)
    result = Comparison(
        describe_device(platform),
        seconds["plain"],
        seconds["ours"],
        difference.absolute,
        difference.relative,
        difference.mismatches,
        taken,
        left,
        jitted=not obstacle,
    )
    lines = {
        "device": result.device,
        "mode": obstacle and f"eager, because jax.jit cannot trace the function ({obstacle})",
        "plain JAX": _duration(result.jax_seconds),
        "accelerate": _duration(result.jaxgpu_seconds),
        "speed-up": f"{result.speed_up:.2f}x",
        "difference": _describe_difference(difference),
        "operations": _describe_operations(taken, left),
        "direct": direct and f"{direct} from jaxgpu's own functions, the same on both sides",
    }
    print("\n".join(f"{label:11} {text}" for label, text in lines.items() if text))
    return result


def _on_device(arrays: Sequence[Any]) -> list[jax.Array]:
    for array in arrays:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "jaxgpu.compare got a traced value; call it outside jit, grad and vmap, as in "
                "compare(jax.grad(fn), x)."
            )
        if not isinstance(array, jax.Array | np.ndarray):
            raise TypeError(
                f"jaxgpu.compare runs the function, so it needs arrays and not {array}; pass real "
                "arrays, or use jaxgpu.explain, which needs only shapes."
            )
    # `device_put` and `asarray` may reuse a 32-bit copy of an array after x64 has been turned on.
    return [array if isinstance(array, jax.Array) else jnp.array(array) for array in arrays]


def _obstacle_to_jit(function: Callable[..., Any], arrays: Sequence[jax.Array]) -> str | None:
    """Returns the name of the error that tracing raises, if there is one.

    Code that needs values fails on tracers with errors of many classes. An error that has another
    cause comes again in the eager call, and reaches the user from there.
    """
    try:
        with _switch.blocked():
            jax.jit(function).trace(*arrays)
    except Exception as error:
        return type(error).__name__
    return None


def _eager(function: Callable[..., Any], arrays: Sequence[jax.Array]) -> Callable[..., Any]:
    """Returns `function`, which is made to work on copies if it donates any of `arrays`."""
    copies = [array.copy() for array in arrays]
    _call_in(_switch.blocked, function, copies)
    if any(copy.is_deleted() for copy in copies):
        return lambda *values: function(*(value.copy() for value in values))
    return function


def _call_in(
    context: Callable[[], AbstractContextManager[Any]],
    function: Callable[..., Any],
    arrays: Sequence[jax.Array],
) -> Any:
    with context():
        return function(*arrays)


def _platform(values: Sequence[Any]) -> str:
    """Returns the platform that ran a call with these arguments and results."""
    used = {each.platform for x in values if isinstance(x, jax.Array) for each in x.devices()}
    if not used:
        return expected_platform()
    return "cpu" if used == {"cpu"} else default_platform()


def _count(
    function: Callable[..., Any], arrays: Sequence[jax.Array], platform: str
) -> tuple[int, int, int]:
    """Counts the operations that are taken, those left to XLA, and the direct calls of kernels."""
    with _switch.turned_on():
        entries = explain(function, *arrays, target=platform).operations
    left = sum(entry.route == "jax" for entry in entries)
    taken = sum(entry.route != "jax" and entry.replaces is not None for entry in entries)
    return taken, left, len(entries) - taken - left


def describe_device(platform: str) -> str:
    if platform == "cpu":
        return f"CPU, with {cpu_target().instruction_set} kernels"
    return f"{jax.devices()[0].device_kind} ({platform})"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3f} ms"


def _describe_difference(difference: Difference) -> str:
    if math.isinf(difference.absolute):
        return "THE RESULTS DIFFER IN SHAPE"
    if not difference.values:
        return "unknown, because the function returns no values in arrays or pytrees of arrays"
    finite = "none"
    if difference.absolute:
        finite = (
            f"at most {difference.absolute:.1e}, or {difference.relative:.1e} of the largest "
            "magnitude"
        )
    if not difference.mismatches:
        return finite
    return (
        f"NANS OR INFINITIES DIFFER at {difference.mismatches:,} of {difference.values:,} values; "
        f"elsewhere {finite}"
    )


def _describe_operations(taken: int | None, left: int | None) -> str:
    if taken is None:
        return "not counted, because only a traced function can be explained"
    if taken:
        counts = f"{taken} taken by jaxgpu's kernels, {left} left to XLA"
    else:
        found = f"{left} left to XLA" if left else "no FFT, convolution or scan of JAX's found"
        counts = f"none taken, so the times differ only by noise: {found}"
    return f"{counts} (jaxgpu.explain says why)" if left else counts
