"""This module lets `accelerate` take over `stft`, `istft` and `welch` of `jax.scipy.signal`.

JAX's function is traced first, so its errors and warnings are its own, and so are the frequencies
and times that it returns. Only the last result becomes a choice. A call whose result would differ
from ours by more than rounding stays JAX's, and `accelerate` then takes just its transform.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxgpu import _compat
from jaxgpu._jaxprs import pruned
from jaxgpu._program.sizes import ceil_div
from jaxgpu._rewrite import calls
from jaxgpu._rewrite.choice import Mismatch, Subject, choose, traced
from jaxgpu._rewrite.costs import Rival
from jaxgpu._rewrite.trees import is_array
from jaxgpu._runtime.arguments import as_axis, unshared
from jaxgpu._signal import segments, short_time
from jaxgpu._signal.short_time import Analysis, Synthesis
from jaxgpu._signal.windows import as_window

_Ours: TypeAlias = Callable[[jax.Array, jax.Array | None, Any], jax.Array]
"""This maps the signal or its spectra, any array window and the rate to the last result."""
_Translator: TypeAlias = Callable[..., _Ours]
"""This takes the arguments of JAX's function and returns ours for them, or raises Mismatch."""


class _Call(NamedTuple):
    """A _Call holds all that is static in a call of JAX's function."""

    theirs: Callable[..., Any]
    translator: _Translator
    options: tuple[tuple[str, Any], ...]
    array_names: tuple[str, ...]

    def arguments(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return dict(self.options) | dict(zip(self.array_names, arrays, strict=True))


@cache
def _default_length() -> int | None:
    """Returns the `nperseg` that JAX takes for None. Before 0.12 it took the whole signal."""
    x = jax.ShapeDtypeStruct((2**16,), np.float32)
    bins = traced(import_module("jax.scipy.signal").welch, [x]).out_avals[0].size
    return None if bins > x.size // 2 else int(2 * (bins - 1))


def _analysis(name: str, x: Any, given: dict[str, Any], **options: Any) -> Analysis:
    axis, detrend = as_axis(name, given["axis"], x.ndim), given["detrend"]
    window, nperseg, samples = given["window"], given["nperseg"], x.shape[axis]
    if nperseg is None and not is_array(window):
        nperseg = _default_length() or samples
    if nperseg is not None and nperseg > samples:
        raise Mismatch("JAX shortens the segments, with a warning")
    is_onesided = bool(given["return_onesided"]) and not jnp.iscomplexobj(x)
    lengths = nperseg, given["noverlap"], given["nfft"]
    cuts, _ = segments.for_analysis(name, samples, window, *lengths, is_onesided=is_onesided)
    return Analysis(cuts, axis, detrend or None, **options)


def _after_framing(function: Callable[..., jax.Array], analysis: Analysis) -> _Ours:
    return lambda x, window, fs: function(analysis, short_time.frames_of(analysis, x), window, fs)


def _stft(x: Any, **given: Any) -> _Ours:
    options = {"boundary": given["boundary"], "pads_end": bool(given["padded"])}
    analysis = _analysis("stft", x, given, is_density=given.get("scaling") == "psd", **options)
    return _after_framing(short_time.stft_of_frames, analysis)


def _welch(x: Any, **given: Any) -> _Ours:
    is_density, takes_median = given["scaling"] == "density", given["average"] == "median"
    analysis = _analysis("welch", x, given, is_density=is_density, takes_median=takes_median)
    return _after_framing(short_time.welch_of_frames, analysis)


def _istft(Zxx: Any, **given: Any) -> _Ours:
    time, frequency = (as_axis("istft", given[k], Zxx.ndim) for k in ("time_axis", "freq_axis"))
    # JAX takes a length of zero to mean the default.
    lengths = given["nperseg"] or None, given["noverlap"] or None, given["nfft"]
    cuts, _ = segments.for_synthesis(
        "istft", Zxx.shape[frequency], given["window"], *lengths, bool(given["input_onesided"])
    )
    if Zxx.shape[time] < ceil_div(cuts.length, cuts.hop):
        raise Mismatch("JAX's overlap-add wraps round if there are so few segments")
    is_density, crops = given.get("scaling") == "psd", bool(given["boundary"])
    return partial(short_time.istft, Synthesis(cuts, time, frequency, is_density, crops))


def _intercept(
    translator: _Translator, theirs: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    try:
        call, arrays, ours = _translated(translator, theirs, args, kwargs)
    except (Mismatch, TypeError, ValueError):
        return theirs(*args, **kwargs)
    if not _compat.is_eager():
        return _chosen(call, ours, list(map(unshared, arrays)))
    # An eager call is traced only once, and JAX warns of a complex signal at every call.
    if jnp.iscomplexobj(arrays[0]) and dict(call.options).get("return_onesided"):
        return theirs(*args, **kwargs)
    return _eagerly(call, *arrays)


def _translated(
    translator: _Translator, theirs: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[_Call, list[Any], _Ours]:
    """Splits a call into its static part and its arrays, and finds our function for it."""
    bound = calls.signature(theirs).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    first, x = next(iter(given.items()))
    if not (_compat.is_traced_plainly() and is_array(x)):
        raise Mismatch("this is no plain call")
    if isinstance(given["window"], list):
        raise Mismatch("the window is neither a name nor an array")
    is_typed = is_array(given["fs"]) or isinstance(given["fs"], np.generic)
    names = (first, *["window"] * is_array(given["window"]), *["fs"] * is_typed)
    arrays = [given[name] for name in names]
    if any(jax.export.is_symbolic_dim(n) or not n for each in arrays for n in each.shape):
        raise Mismatch("an array is empty, or has a symbolic shape")
    if any(jnp.issubdtype(each.dtype, jnp.floating) and each.dtype.itemsize < 4 for each in arrays):
        raise Mismatch("JAX rounds its products to half precision")
    if any(each.dtype.kind != "f" for each in arrays[1:] if each.ndim) or np.ndim(given["fs"]):
        raise Mismatch("the window is not of real floats, or the rate is not one number")
    if callable(given.get("detrend")):
        raise Mismatch("the caller's function must get the frames just as JAX lays them out")
    ours = translator(**given)
    if "window" not in names:
        given["window"] = as_window(theirs.__name__, given["window"])[0]
    options = tuple((name, value) for name, value in given.items() if name not in names)
    hash(options)
    return _Call(theirs, translator, options, names), arrays, ours


def _chosen(call: _Call, ours: _Ours, arrays: list[Any]) -> tuple[jax.Array, ...]:
    def our_last(*operands: jax.Array) -> list[jax.Array]:
        given = call.arguments(operands)
        window = given["window"] if "window" in call.array_names else None
        return [ours(operands[0], window, given["fs"])]

    theirs = traced(lambda *operands: call.theirs(**call.arguments(operands)), arrays)
    is_last = [False] * (len(theirs.out_avals) - 1) + [True]
    with contextlib.suppress(Mismatch, TypeError, ValueError, NotImplementedError):
        subject = Subject(call.theirs.__name__, Rival.FFT)
        last = choose(subject, jaxpr_as_fun(pruned(theirs, is_last)), our_last, arrays)
        return *jaxpr_as_fun(pruned(theirs, [not each for each in is_last]))(*arrays), *last
    return tuple(jaxpr_as_fun(theirs)(*arrays))


@partial(jax.jit, static_argnums=0)
def _eagerly(call: _Call, *arrays: jax.Array) -> tuple[jax.Array, ...]:
    return _chosen(call, call.translator(**call.arguments(arrays)), list(arrays))


calls.register("jax.scipy.signal:stft", partial(_intercept, _stft))
calls.register("jax.scipy.signal:istft", partial(_intercept, _istft))
calls.register("jax.scipy.signal:welch", partial(_intercept, _welch))
