"""This module checks the cases of signal processing, and times them on the GPU beside their peers.

The peers are CuPy and PyTorch, where they are installed. A peer is timed however inexact it is, and
its error is reported. It gets its filter's coefficients in the signal's precision, since it would
otherwise return a wider signal. It may leave its result's axes permuted in memory.
"""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Compiled

import jaxgpu
from benchmarks import peers, throughput
from benchmarks.signal_cases import MAIN_GROUP, Arrays, Case
from benchmarks.tables import Row
from jaxgpu._measure import relative_error, seconds_per_call, seconds_per_call_within

# These limits on a relative L2 error are loose. The tests hold the exact limits.
TOLERANCES = {"float32": 2e-5, "complex64": 2e-5, "float64": 1e-11}
# A peer is timed for about this long, and for at least one call after the one that compiles it.
PEER_SECONDS = 0.4


@functools.cache
def _compiled(case: Case, part: str) -> Compiled:
    """Returns the executable of "arguments", "jaxgpu" or "jax"."""
    with throughput.precision(case):
        if part == "arguments":
            return jax.jit(case.arguments).lower(0).compile()
        function = case.ours if part == "jaxgpu" else case.in_jax
        return jax.jit(function).lower(jax.eval_shape(case.arguments, 0)).compile()


def compile_ahead(cases: Sequence[Case]) -> None:
    """Compiles some cases on every core. A case that fails meets its failure again later."""
    for parts in (["jaxgpu"], ["jax", "arguments"]):
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for case, part in ((case, part) for case in cases for part in parts):
                if part != "jax" or case.in_jax:
                    pool.submit(_compiled, case, part)


def arguments(case: Case) -> Arrays:
    return _compiled(case, "arguments")(0)


def checked(case: Case, arrays: Arrays) -> tuple[dict[str, Callable[[], Any]], Arrays, Arrays, Row]:
    """Checks a case, and returns the calls to time, both sides' results and the start of a row.

    The results are all of jaxgpu's, and SciPy's for the checked lines. JAX's results check the
    other lines, and the cotangent of anything but a filter.
    """
    ours, tolerance = _compiled(case, "jaxgpu"), TOLERANCES[case.dtype]
    calls = {"jaxgpu": functools.partial(ours, arrays)}
    results, sample = jaxgpu.wait(ours(arrays)), case.sample(arrays)
    got, expected = case.sample(results), case.oracle(sample)
    if "d_sos" in expected:
        # This cotangent is a sum over the lines, so a second call silences the unchecked ones.
        kept = np.isin(np.arange(case.shape[0]), case.checked_lines)[:, None]
        d_sos = ours(arrays | {"d_y": jnp.where(kept, arrays["d_y"], 0)})["d_sos"]
        # Each entry is scaled by its coefficient, or those of the tiny gain would hide the others.
        got["d_sos"] = np.asarray(d_sos) * sample["sos"]
        expected["d_sos"] *= sample["sos"]
    # Unlike Python's `max`, NumPy's keeps a NaN.
    error = float(np.max([relative_error(got[name], each) for name, each in expected.items()]))
    throughput.require_right(case, error, tolerance)
    if case.in_jax:
        calls["jax"] = functools.partial(_compiled(case, "jax"), arrays)
        throughput.require_near(case, "JAX", results, calls["jax"](), tolerance)
    temporary = ours.memory_analysis().temp_size_in_bytes / throughput.nbytes(arrays)
    return calls, results, expected, {"error": error, "temporary_share": temporary}


def peer_error(case: Case, y: Any, expected: Arrays) -> float:
    return relative_error(case.sample({"y": y})["y"], expected["y"])


def measure(case: Case) -> Row:
    """Times a case on the GPU."""
    add_one = throughput.probe()
    with throughput.precision(case):
        arrays = arguments(case)
        route = throughput.route(case.ours, arrays)
        # A filter that falls back to a loop in JAX would take hours to time.
        if not route or any(each.startswith("jax:") for each in route.split("; ")):
            raise SystemExit(f"{case.name} does not run jaxgpu's kernels ({route})")
        calls, results, expected, row = checked(case, arrays)
        seconds = seconds_per_call(calls | {"probe": add_one})
    row |= {"route": route, **throughput.figures(case, seconds, [arrays, results]), "peers": {}}
    floor = throughput.floor_seconds([arrays, results], seconds["probe"])
    if case.group == MAIN_GROUP and not (case.vjp or case.accelerated):
        for name in PEERS:
            if found := _measure_peer(name, case, arrays["x"], expected, floor):
                row["peers"][name] = found
    return row


def _measure_peer(name: str, case: Case, x: jax.Array, expected: Arrays, floor: float) -> Row:
    """Returns a peer's figures or its failure, or nothing if it is absent or lacks the function."""
    find_library, find_launch = PEERS[name]
    try:
        library = find_library()
        if not (launch := library and find_launch(case, library.module, x)):
            return {}
        peer = peers.Peer(name, library, launch)
        error = peer_error(case, peer.result(), expected)
        seconds = seconds_per_call_within({name: peer}, PEER_SECONDS, queues=True)[name]
        return {"floors": seconds / floor, "error": error, "version": library.module.__version__}
    except Exception as failure:  # Another library may raise anything.
        return {"failure": f"{type(failure).__name__}: {failure}"}
    finally:
        peers.release()


def _in_cupy(case: Case, cupy: Any, x: jax.Array) -> Callable[[], Any]:
    signal = importlib.import_module("cupyx.scipy.signal")
    coefficients = [cupy.asarray(each) for each in case.narrow_coefficients]
    return functools.partial(case.call, signal, coefficients, cupy.from_dlpack(x))


def _in_torch(case: Case, torch: Any, x: jax.Array) -> Callable[[], Any] | None:
    x = torch.from_dlpack(x)
    if case.function in ("stft", "istft"):
        n, window = case.options["nperseg"], torch.hann_window(case.options["nperseg"]).to(x.device)
        # SciPy's scale goes into the window, where it costs nothing.
        options = {"hop_length": n - case.options["noverlap"], "window": window / window.sum()}
        if case.function == "stft":
            options |= {"pad_mode": "constant", "return_complex": True}
        return functools.partial(getattr(torch, case.function), x, n, **options)
    # torchaudio has no cascades, so it runs only a filter of one section.
    one_section = case.function == "sosfilt" and len(case.coefficients[0]) == 1
    if one_section and importlib.util.find_spec("torchaudio"):
        b, a = torch.as_tensor(case.narrow_coefficients[0].reshape(2, 3), device=x.device)
        lfilter = importlib.import_module("torchaudio.functional").lfilter
        return functools.partial(lfilter, x, a, b, clamp=False)
    return None


# Each peer has a function that finds its library, and one that prepares a case's call there.
PEERS = {"CuPy": (peers.cupy_library, _in_cupy), "PyTorch": (peers.torch_library, _in_torch)}
