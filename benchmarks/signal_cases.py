"""This module lists the cases of the functions that follow `scipy.signal`, and holds their oracle.

A case's arrays are kept by name, and the cotangent of an array has the array's name after "d_".
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import scipy.fft
import scipy.signal

import jaxgpu
from benchmarks import oracles, throughput
from benchmarks.throughput import Milliseconds, SpeedUp, Target

Arrays = dict[str, Any]

MAIN_GROUP, CPU_GROUP = "signals", "cpu-signals"
# A filter is a Butterworth low-pass at this rate and cut-off in Hz, unless its name says otherwise.
RATE, CUTOFF = 48000, 1000


class Compositions:
    """These functions are what a user would write where `jax.scipy.signal` has nothing."""

    @staticmethod
    def hilbert(x: jax.Array) -> jax.Array:
        n = x.shape[-1]
        weights = np.where(2 * np.arange(n // 2 + 1) % n, 2, 1).astype(x.dtype)
        return jnp.fft.ifft(jnp.fft.rfft(x) * weights, n)

    @staticmethod
    def resample(x: jax.Array, num: int, axis: int) -> jax.Array:
        """Shortens real lines to an even length."""
        kept = jnp.fft.rfft(x)[..., : num // 2 + 1] * (num / x.shape[axis])
        return jnp.fft.irfft(kept.at[..., -1].set(2 * kept[..., -1].real), num)

    @staticmethod
    def czt(x: jax.Array, m: int, w: complex) -> jax.Array:
        """Runs Bluestein's algorithm, with chirps that are made on the host."""
        n = x.shape[-1]
        size, chirp = scipy.fft.next_fast_len(n + m - 1), w ** (np.arange(max(n, m)) ** 2 / 2)
        response = scipy.fft.fft(1 / np.concatenate([chirp[n - 1 : 0 : -1], chirp[:m]]), size)
        product = jnp.fft.fft(x * chirp[:n], size) * response
        return jnp.fft.ifft(product)[..., n - 1 : n - 1 + m] * chirp[:m]


@dataclass(frozen=True, eq=False)
class Case:
    """A Case is one call of a function that has SciPy's name and signature."""

    function: str
    shape: tuple[int, int]
    """The signal has this shape, so `istft` takes the `stft` of such a signal."""
    detail: str
    """These words describe the filter or the options in the case's name."""
    target: Target
    """A `SpeedUp` on the CPU counts in SciPy's speed."""
    coefficients: tuple[np.ndarray, ...] = ()
    """These arguments come before the signal. They are constants, unless `traces_sos` holds."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    dtype: str = "float32"
    carries: bool = False
    """If this is set, the call takes `zi` and returns the last state."""
    mapped: bool = False
    """If this is set, each line has its own sections under `vmap`."""
    accelerated: bool = False
    """If this is set, jaxgpu's side is JAX's function under `accelerate`."""
    vjp: bool = False
    group: str = MAIN_GROUP

    @property
    def name(self) -> str:
        kinds = {
            "axis=0": self._batch_axis == 1,
            "with zi": self.carries,
            "under vmap": self.mapped,
            "under accelerate": self.accelerated,
            "with vjp": self.vjp,
        }
        words = [self.function, self.dtype, "x".join(map(str, self.shape)), self.detail]
        return " ".join([*filter(None, words), *(kind for kind, held in kinds.items() if held)])

    @property
    def traces_sos(self) -> bool:
        return self.function == "sosfilt" and (self.mapped or self.vjp)

    @property
    def _batch_axis(self) -> int:
        return int(self.options.get("axis") == 0)

    def arguments(self, seed: Any) -> Arrays:
        # XLA's own generator is quicker to compile than JAX's default one.
        keys = iter(jax.random.split(jax.random.key(seed, impl="rbg"), 3))
        arrays = {"x": jax.random.normal(next(keys), self.shape, self.dtype)}
        if self.function == "istft":
            arrays["x"] = jax.scipy.signal.stft(arrays["x"], **self.options)[-1]
        if self.traces_sos:
            arrays["sos"] = jnp.asarray(self.coefficients[0], self.dtype)
        if self.carries:
            shape = (len(self.coefficients[0]), self.shape[0], 2)
            arrays["zi"] = jax.random.normal(next(keys), shape, self.dtype)
        if self.vjp:
            y = jax.eval_shape(functools.partial(self._values, jaxgpu), arrays)["y"]
            arrays["d_y"] = jax.random.normal(next(keys), y.shape, y.dtype)
        return arrays

    def call(self, library: Any, coefficients: Any, x: Any, **state: Any) -> Any:
        """Calls a library's function, and drops the frequencies and times from its results."""
        found = getattr(library, self.function)(*coefficients, x, **self.options, **state)
        return found[-1] if self.function in ("stft", "istft", "welch") else found

    def _values(self, library: Any, arrays: Arrays) -> Arrays:
        coefficients = [arrays["sos"]] if self.traces_sos else self.coefficients
        call = functools.partial(self.call, library)
        if self.carries:
            y, zf = call(coefficients, arrays["x"], zi=arrays["zi"])
            return {"y": y, "zf": zf}
        return {"y": (jax.vmap(call) if self.mapped else call)(coefficients, arrays["x"])}

    def _through(self, library: Any, arrays: Arrays) -> Arrays:
        values = functools.partial(self._values, library)
        if not self.vjp:
            return values(arrays)
        inputs = {name: x for name, x in arrays.items() if name != "d_y"}
        results, (cotangents,) = throughput.with_vjp(values)(inputs, {"y": arrays["d_y"]})
        return results | {f"d_{name}": each for name, each in cotangents.items()}

    def ours(self, arrays: Arrays) -> Arrays:
        if self.accelerated:
            return jaxgpu.accelerate(self.in_jax)(arrays)
        return self._through(jaxgpu, arrays)

    @property
    def in_jax(self) -> Any:
        """Returns what a user of JAX would write, or None for a filter, which JAX lacks."""
        for library in (jax.scipy.signal, Compositions):
            if hasattr(library, self.function):
                return functools.partial(self._through, library)
        return None

    @property
    def narrow_coefficients(self) -> list[np.ndarray]:
        """Returns the coefficients in the signal's precision, which a peer then computes in."""
        return [each.astype(np.finfo(self.dtype).dtype) for each in self.coefficients]

    @property
    def checked_lines(self) -> np.ndarray:
        """Returns the indices of evenly spaced lines, which include the first and the last."""
        lines, length = self.shape[self._batch_axis], self.shape[1 - self._batch_axis]
        count = min(lines, max(3, oracles.CHECKED_ELEMENTS // length))
        return np.linspace(0, lines - 1, count).round().astype(int)

    def sample(self, arrays: Arrays) -> Arrays:
        """Returns the checked lines of some arrays, on the host and in double precision."""

        def part(name: str, x: Any) -> np.ndarray:
            if self.mapped or not name.endswith("sos"):
                x = x.take(self.checked_lines, 1 if name in ("zi", "zf") else self._batch_axis)
            return np.asarray(x, np.promote_types(x.dtype, "float64"))

        return {name: part(name, x) for name, x in arrays.items()}

    def oracle(self, sample: Arrays) -> Arrays:
        """Returns SciPy's results for a sample, and the cotangents too if the case is a filter."""
        if self.mapped:
            return {"y": np.stack([*map(scipy.signal.sosfilt, sample["sos"], sample["x"])])}
        results = self._values(scipy.signal, sample)
        if self.vjp and self.traces_sos:
            results |= _cotangents(sample["sos"], sample["x"], results["y"], sample["d_y"])
        return results


def _cotangents(sos: np.ndarray, x: np.ndarray, y: np.ndarray, d_y: np.ndarray) -> Arrays:
    """Returns the cotangents of `y = sosfilt(sos, x)`.

    The transpose of a filter runs backwards in time. The derivative of `y` in a section's `b[j]` is
    the output without that numerator, and that in `a[j]` is `-y` through that denominator once
    more. Both are delayed by `j` samples.
    """
    d_sos, n = np.empty_like(sos), x.shape[-1]
    for k, section in enumerate(sos):
        without = sos.copy()
        without[k, :3] = 1, 0, 0
        slopes = scipy.signal.sosfilt(without, x), scipy.signal.lfilter([-1], section[3:], y)
        d_sos[k] = [np.sum(d_y[:, j:] * each[:, : n - j]) for each in slopes for j in range(3)]
    return {"d_x": scipy.signal.sosfilt(sos, d_y[:, ::-1])[:, ::-1], "d_sos": d_sos}


def low_pass(
    function: str,
    shape: tuple[int, int],
    order: int,
    target: Target,
    cutoff: int = CUTOFF,
    **kinds: Any,
) -> Case:
    if function.startswith("sos"):
        coefficients = (scipy.signal.butter(order, cutoff, fs=RATE, output="sos"),)
    else:
        coefficients = scipy.signal.butter(order, cutoff, fs=RATE)
    detail = f"order={order}" + f" cutoff={cutoff}" * (cutoff != CUTOFF)
    return Case(function, shape, detail, target, coefficients, **kinds)


def filter_bank(shape: tuple[int, int], order: int, target: Target) -> Case:
    """Builds a case in which the lines' cut-offs range from 100 Hz to 10 kHz."""
    # Designing a filter takes a millisecond, so the lines cycle through a few designs.
    cutoffs = np.geomspace(100, 10000, 16)
    designs = np.array([scipy.signal.butter(order, f, fs=RATE, output="sos") for f in cutoffs])
    sos = np.resize(designs, (shape[0], *designs.shape[1:]))
    return Case("sosfilt", shape, f"order={order}", target, (sos,), mapped=True)


def short_time(
    function: str, shape: tuple[int, int], nperseg: int, hop: int, target: Target, **kinds: Any
) -> Case:
    options = {"nperseg": nperseg, "noverlap": nperseg - hop}
    return Case(function, shape, f"nperseg={nperseg} hop={hop}", target, options=options, **kinds)


def resampled(shape: tuple[int, int], num: int, target: Target) -> Case:
    return Case("resample", shape, f"num={num}", target, options={"num": num, "axis": -1})


def zoomed(shape: tuple[int, int], m: int, target: Target) -> Case:
    """Builds a `czt` whose `m` points cover the first eighth of the unit circle."""
    options = {"m": m, "w": np.exp(-2j * np.pi / (8 * m))}
    return Case("czt", shape, f"m={m}", target, options=options, dtype="complex64")


_sosfilt = functools.partial(low_pass, "sosfilt")
_lfilter = functools.partial(low_pass, "lfilter")
_AUDIO, _HALF = (128, 480000), (64, 480000)
_COLUMNS = {"options": {"axis": 0}}
_SHORT_TIME = [
    short_time("stft", _AUDIO, 512, 128, 1.25),
    short_time("istft", _AUDIO, 512, 128, 1.5),
    short_time("welch", _AUDIO, 1024, 512, 4.0),
]
_MAIN = [
    _sosfilt(_AUDIO, 2, 1.25),
    _sosfilt(_AUDIO, 8, 1.6),
    _sosfilt((1, 2**26), 8, 1.7),
    _sosfilt((65536, 1000), 2, 1.3),
    _sosfilt(_AUDIO, 8, 3.0, vjp=True),
    *_SHORT_TIME,
    Case("hilbert", (16384, 4096), "", 1.3),
    *(dataclasses.replace(case, accelerated=True) for case in _SHORT_TIME),
]
# A neighbour may take a quarter more time than the most similar case above, for each pass and for
# each 8 real orders. A function that has no similar case must be as fast as JAX.
_NEIGHBOURS = [
    _sosfilt((127, 480001), 2, 1.56),
    _sosfilt((65521, 1001), 8, 2.0),
    _sosfilt(_AUDIO, 1, 1.56),
    _sosfilt(_AUDIO, 4, 2.0, cutoff=20),
    _sosfilt(_AUDIO, 16, 4.0),
    _sosfilt(_AUDIO, 24, 6.0),
    _lfilter(_AUDIO, 1, 1.56),
    _lfilter(_AUDIO, 4, 2.0),
    _lfilter(_AUDIO, 8, 2.0, cutoff=4000),
    Case("lfilter", _AUDIO, "comb=48", 2.0, scipy.signal.iircomb(1000, 30, fs=RATE)),
    Case("lfilter", _AUDIO, "taps=129", 2.0, (scipy.signal.firwin(129, 0.1), np.ones(1))),
    _sosfilt((2**25, 2), 4, 2.0, **_COLUMNS),
    _sosfilt((2**20, 64), 4, 2.0, **_COLUMNS),
    _sosfilt((2**14, 4096), 4, 2.0, **_COLUMNS),
    filter_bank((2048, 16000), 4, 2.0),
    _sosfilt((2, 48000), 4, Milliseconds(0.03)),  # The call itself outlasts so small a floor.
    _sosfilt(_HALF, 4, 2.0, dtype="complex64"),
    _sosfilt(_HALF, 4, 2.0, dtype="float64"),
    _sosfilt(_AUDIO, 4, 2.0, carries=True),
    low_pass("sosfiltfilt", _AUDIO, 4, 4.0),
    _sosfilt(_AUDIO, 2, 3.75, vjp=True),
    _sosfilt(_AUDIO, 16, 7.5, vjp=True),
    short_time("stft", _AUDIO, 400, 160, 1.56),
    short_time("istft", _AUDIO, 400, 160, 1.88),
    short_time("stft", _AUDIO, 2048, 512, 1.56),
    short_time("istft", _AUDIO, 2048, 512, 1.88),
    short_time("stft", _HALF, 512, 128, 1.88, vjp=True),
    resampled((1024, 48000), 16000, SpeedUp(1.0)),
    zoomed((16384, 2000), 1000, SpeedUp(1.0)),
]
_MANY, _AS_FAST = (64, 48000), SpeedUp(1.0)
_ON_CPU = [
    _sosfilt(_MANY, 2, SpeedUp(4.0)),
    _sosfilt(_MANY, 8, SpeedUp(4.0)),
    _sosfilt((4096, 1000), 2, SpeedUp(4.0)),
    _sosfilt((48000, 64), 4, SpeedUp(4.0), **_COLUMNS),
    _sosfilt((1, 2**22), 2, _AS_FAST),
    _sosfilt((1, 2**22), 8, _AS_FAST),
    _sosfilt((2, 48000), 4, _AS_FAST),
    _lfilter(_MANY, 4, _AS_FAST),
    low_pass("sosfiltfilt", _MANY, 4, _AS_FAST),
    short_time("stft", (16, 48000), 512, 128, _AS_FAST),
    short_time("istft", (16, 48000), 512, 128, _AS_FAST),
    short_time("welch", (16, 48000), 1024, 512, _AS_FAST),
    Case("hilbert", (512, 4096), "", _AS_FAST),
    resampled(_MANY, 16000, _AS_FAST),
]
CASES = [*_MAIN, *(dataclasses.replace(case, group="signals-neighbours") for case in _NEIGHBOURS)]
CPU_CASES = [dataclasses.replace(case, group=CPU_GROUP) for case in _ON_CPU]
