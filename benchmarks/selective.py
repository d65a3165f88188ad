"""This module holds the cases of `selective_scan`, and times each beside JAX's fastest form.

Every case has `D`, `z`, a bias and softplus. Its arrays are kept by name, and the tangent or
cotangent of an array has the array's name after "d_".
"""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

import jaxgpu
from benchmarks import throughput
from benchmarks.selective_forms import FORMS, LOOPS, PARALLEL, UNROLLED
from benchmarks.tables import Row
from benchmarks.throughput import Milliseconds, SpeedUp
from jaxgpu._measure import relative_error, seconds_per_call, seconds_per_call_within

Arrays = dict[str, Any]
Calls = dict[str, Callable[[], Arrays]]

CPU_GROUP = "cpu-selective"
AS_FAST_AS_JAX = SpeedUp(1.0)
# The oracle checks this many channels of each group, through the whole batch and length.
CHECKED_CHANNELS = 4
# These limits on a relative L2 error are loose. The tests hold the exact limits.
TOLERANCES = {"bfloat16": 2**-8, "float16": 2**-10, "float32": 5e-5, "float64": 1e-12}
# A step has a reset with this probability, as if documents of 100 steps were packed together.
RESET_RATE = 0.01
# JAX takes three quarters of an 80 GB card. A form may use this much of that for its temporaries.
MOST_TEMPORARY_BYTES = 48e9
# JAX's forms race for this long, and the winner is then timed in turns with jaxgpu.
RACE_SECONDS = 0.1
# A turn has as many calls as fit in this time, from 1 to `MOST_CALLS`.
TURN_SECONDS, MOST_CALLS = 0.03, 20
# There are 9 rounds of turns, or only 3 if a call takes longer than this.
SLOW_SECONDS = 0.1


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int]
    """These are the batch, the length and the channels."""
    target: Milliseconds | SpeedUp = AS_FAST_AS_JAX
    dtype: str = "float32"
    """`A`, `D`, the bias and `h0` are in `float32` if this type is narrower."""
    states: int = 16
    groups: int = 1
    carries: bool = False
    """If this is set, the call takes `h0` and returns the last state, as it does in decoding."""
    resets: bool = False
    reverse: bool = False
    vjp: bool = False
    jvp: bool = False
    group: str = "selective"

    @property
    def name(self) -> str:
        words = ["selective_scan", self.dtype, "x".join(map(str, self.shape))]
        options = {
            f"states={self.states}": self.states != 16,
            f"groups={self.groups}": self.groups > 1,
            "carried state": self.carries,
            "resets": self.resets,
            "reverse": self.reverse,
            "with vjp": self.vjp,
            "with jvp": self.jvp,
        }
        return " ".join(words + [word for word, chosen in options.items() if chosen])

    @property
    def wide_dtype(self) -> np.dtype:
        return jnp.promote_types(self.dtype, "float32")

    def arguments(self, seed: Any) -> Arrays:
        """Returns arrays at the scales that Mamba starts with, and any tangents or cotangents."""
        batch, length, channels = self.shape
        wide, state = self.wide_dtype, (batch, channels, self.states)
        weights = (batch, length, *[self.groups] * (self.groups > 1), self.states)
        types = dict.fromkeys(["u", "delta", "z"], (self.shape, self.dtype))
        types |= dict.fromkeys(["B", "C"], (weights, self.dtype))
        types |= dict.fromkeys(["D", "delta_bias"], ((channels,), wide))
        types |= {"A": (state[1:], wide)} | ({"h0": (state, wide)} if self.carries else {})
        if self.jvp:
            types |= {f"d_{name}": each for name, each in types.items()}
        if self.vjp:
            types |= {"d_y": types["u"]} | ({"d_last": types["h0"]} if self.carries else {})
        # XLA's own generator is quicker to compile than JAX's default one.
        keys = jax.random.split(jax.random.key(seed, impl="rbg"), len(types))
        x = {
            name: jax.random.normal(key, shape, wide).astype(dtype)
            for key, (name, (shape, dtype)) in zip(keys, types.items(), strict=True)
        }
        x["A"] = jnp.broadcast_to(-jnp.arange(1, self.states + 1, dtype=wide), state[1:])
        x["delta_bias"] = np.log(np.expm1(np.geomspace(1e-3, 1e-1, channels))).astype(wide)
        x["delta"] /= 2
        if self.resets:
            x["resets"] = np.random.default_rng(0).random((batch, length, 1)) < RESET_RATE
        return x

    def through(self, scan: Callable[..., Any], arrays: Arrays) -> Arrays:
        """Returns the results of one form of the scan, with any derivatives."""

        def layer(x: Arrays) -> Arrays:
            options = {"reverse": self.reverse, "return_state": self.carries}
            found = scan(**x, delta_softplus=True, resets=arrays.get("resets"), **options)
            return dict(zip(("y", "last"), found, strict=True)) if self.carries else {"y": found}

        given = {name[2:]: x for name, x in arrays.items() if name.startswith("d_")}
        x = {n: each for n, each in arrays.items() if n != "resets" and not n.startswith("d_")}
        if self.vjp:
            values, (derivatives,) = throughput.with_vjp(layer)(x, given)
        else:
            values, derivatives = jax.jvp(layer, [x], [given]) if self.jvp else (layer(x), {})
        return values | {f"d_{name}": each for name, each in derivatives.items()}

    def ours(self, arrays: Arrays) -> Arrays:
        return self.through(jaxgpu.selective_scan, arrays)

    def forms(self) -> list[str]:
        """Returns the names of JAX's forms that are worth trying, and that are likely to fit.

        The other loops can win only on the CPU, where a step launches no kernels.
        """
        loops = [*LOOPS, *UNROLLED] if self.group == CPU_GROUP else [*UNROLLED]
        state_bytes = math.prod(self.shape) * self.states * self.wide_dtype.itemsize
        # The parallel form holds about this many arrays that are as large as all the states.
        copies = 8 if self.vjp or self.jvp else 4
        return [*loops, PARALLEL] if copies * state_bytes <= MOST_TEMPORARY_BYTES else loops

    def sample(self, arrays: Arrays) -> Arrays:
        """Returns a few channels of some arrays, which include the first and the last.

        The arrays that the channels share are left whole.
        """
        width = self.shape[2] // self.groups
        within = np.linspace(0, width - 1, min(width, CHECKED_CHANNELS), dtype=int)
        picked = (width * np.arange(self.groups)[:, None] + within).ravel()

        def part(name: str, x: jax.Array) -> jax.Array:
            if name in ("B", "C", "resets"):
                return x
            return x[..., picked, :] if name in ("A", "h0", "last") else x[..., picked]

        return {name: part(name.removeprefix("d_"), x) for name, x in arrays.items()}

    def error(self, arrays: Arrays, results: Arrays) -> float:
        """Returns the worst relative L2 error of any result, against a loop in `float64`.

        The cotangents of `B` and `C` are sums over all channels, so only JAX's forms check those.
        """
        given, got = jax.device_get(_compiled(self, "sample")(arrays, results))
        given = {name: x if name == "resets" else x.astype("float64") for name, x in given.items()}
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            expected = jax.device_get(_compiled(self, "oracle")(given))
        names = got.keys() - {"d_B", "d_C"}
        errors = [relative_error(got[name], expected[name]) for name in names]
        return float(np.max(errors))  # Unlike Python's `max`, NumPy's keeps a NaN.


_HELPERS = ("arguments", "sample", "oracle")


@functools.cache
def _compiled(case: Case, part: str) -> Compiled:
    """Returns the executable of one of `_HELPERS`, of "jaxgpu" or of one of JAX's forms."""
    with throughput.precision(case):
        make = _jitted_arguments(case)
        if part == "arguments":
            return make.lower(0).compile()
        arrays = make.eval_shape(0)
        if part == "sample":
            results = jax.eval_shape(case.ours, arrays)
            for y in results.values():  # This leaves the comparisons with JAX in JAX's cache.
                throughput.distance.lower(y, y).compile()
            both = jax.jit(lambda *trees: [case.sample(each) for each in trees])
            return both.lower(arrays, results).compile()
        if part != "oracle":
            scan = jaxgpu.selective_scan if part == "jaxgpu" else FORMS[part]
            return jax.jit(functools.partial(case.through, scan)).lower(arrays).compile()
        sampled = jax.eval_shape(case.sample, arrays)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        wide = {
            name: jax.ShapeDtypeStruct(x.shape, bool if name == "resets" else "float64")
            for name, x in sampled.items()
        }
        return jax.jit(functools.partial(case.through, FORMS["scan"])).lower(wide).compile()


@functools.cache
def _jitted_arguments(case: Case) -> Any:
    """Returns one jitted function for a case, so that its executables share one trace of it."""
    return jax.jit(case.arguments)


def compile_ahead(cases: Sequence[Case]) -> None:
    """Compiles some cases on every core, so that no compilation runs beside a timing.

    A failure is not cached, so its case meets it again and reports it.
    """
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for part in ("jaxgpu", *FORMS, *_HELPERS):
            for case in cases:
                if part not in FORMS or part in case.forms():
                    pool.submit(_compiled, case, part)


def arguments(case: Case) -> Arrays:
    return _compiled(case, "arguments")(0)


def _temporary_bytes(case: Case, part: str) -> int:
    return _compiled(case, part).memory_analysis().temp_size_in_bytes


def checked(case: Case, arrays: Arrays) -> tuple[Calls, Arrays, Row]:
    """Checks a case, and returns the calls to time, jaxgpu's results and the start of a row.

    The calls are jaxgpu's and that of the fastest of JAX's forms.
    """
    ours, tolerance = functools.partial(_compiled(case, "jaxgpu"), arrays), TOLERANCES[case.dtype]
    results = jaxgpu.wait(ours())
    error = case.error(arrays, results)
    throughput.require_right(case, error, tolerance)
    forms = {
        form: functools.partial(_compiled(case, form), arrays)
        for form in case.forms()
        if _temporary_bytes(case, form) <= MOST_TEMPORARY_BYTES
    }
    for form, call in forms.items():
        throughput.require_near(case, f"JAX's {form}", results, call(), tolerance)
    race = seconds_per_call_within(forms, RACE_SECONDS, queues=case.group != CPU_GROUP)
    fastest = min(race, key=race.get)
    row = {
        "error": error,
        "jax_form": fastest,
        "form_seconds": race,
        "jaxgpu_temporary_bytes": _temporary_bytes(case, "jaxgpu"),
        "jax_temporary_bytes": _temporary_bytes(case, fastest),
    }
    return {"jaxgpu": ours, "jax": forms[fastest]}, results, row


def measure(case: Case) -> Row:
    """Times a case on the GPU."""
    add_one = throughput.probe()
    with throughput.precision(case):
        arrays = arguments(case)
        route = throughput.route(case.ours, arrays)
        calls, results, row = checked(case, arrays)
    once = row["form_seconds"][row["jax_form"]]
    counts = dict.fromkeys(["jaxgpu", "probe"], MOST_CALLS)
    counts["jax"] = min(max(1, int(TURN_SECONDS / once)), MOST_CALLS)
    rounds = 3 if once > SLOW_SECONDS else 9
    seconds = seconds_per_call(calls | {"probe": add_one}, counts, rounds)
    return {"route": route, **row, **throughput.figures(case, seconds, [arrays, results])}


def _both_ways(
    shape: tuple[int, int, int], *milliseconds: float, **options: Any
) -> tuple[Case, Case]:
    """Returns a case without and with its vjp. They have these targets, if any are given."""
    forward, both = [{"target": Milliseconds(each)} for each in milliseconds] or [{}, {}]
    return Case(shape, **forward, **options), Case(shape, **both, **options, vjp=True)


_MAIN = [
    *_both_ways((8, 4096, 2048), 0.55, 2.3),
    *_both_ways((8, 4096, 2048), 0.50, 2.2, dtype="bfloat16"),
    *_both_ways((4, 2048, 1536), 0.18, 0.75),
    *_both_ways((1, 32768, 2048), 1.0, 3.6),
    *_both_ways((64, 2048, 1536), 1.4, 7.0, dtype="bfloat16"),
]
# A neighbour must be as fast as JAX.
_NEIGHBOURS = [
    Case((1, 1, 2048), carries=True),
    Case((64, 1, 2048), carries=True),
    *_both_ways((256, 7, 2048), carries=True),
    *_both_ways((64, 100, 1000)),
    *_both_ways((8, 1000, 1001)),
    *_both_ways((32, 1000, 77)),
    *_both_ways((1, 2**17, 8)),
    Case((1, 2**17, 256)),
    *_both_ways((8, 1024, 2048), states=4),
    *_both_ways((8, 1024, 2048), states=5),
    *_both_ways((8, 1024, 1024), states=32),
    *_both_ways((8, 512, 1024), states=64),
    Case((4, 512, 1024), states=128, vjp=True),
    *_both_ways((4, 256, 1024), states=256),
    *_both_ways((8, 1024, 2048), groups=8),
    *_both_ways((8, 1024, 2048), resets=True),
    Case((8, 1024, 2048), reverse=True, vjp=True),
    Case((8, 1024, 2048), dtype="float16", vjp=True),
    *_both_ways((4, 1024, 1024), dtype="float64"),
    Case((8, 1024, 2048), jvp=True),
]
_ON_CPU = [
    *_both_ways((2, 512, 512)),
    *_both_ways((8, 100, 77)),
    *_both_ways((1, 16384, 8)),
    Case((1, 1, 2048), carries=True),
    Case((64, 1, 2048), carries=True),
]
CASES = [*_MAIN, *(dataclasses.replace(c, group="selective-neighbours") for c in _NEIGHBOURS)]
CPU_CASES = [dataclasses.replace(c, group=CPU_GROUP, target=SpeedUp(3.0)) for c in _ON_CPU]
