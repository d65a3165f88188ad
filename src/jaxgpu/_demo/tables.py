"""This module runs the demo, and prints a table of operations and one of programs."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

import jaxgpu
from jaxgpu._compare import describe_device
from jaxgpu._demo.operations import OPERATIONS, Operation
from jaxgpu._demo.programs import EXAMPLES, Example
from jaxgpu._explain import Entry
from jaxgpu._measure import jitted, precise, relative_error, seconds_per_call
from jaxgpu._runtime.devices import default_platform

_GPU_ELEMENTS = 2**24  # This is well past any L2 cache, and small enough for a laptop's card.
_CPU_ELEMENTS = 2**20
# A program is checked against plain JAX, so the error has the float32 roundings of both sides.
_PROGRAM_TOLERANCE = 1e-5


def main() -> int:
    platform = default_platform()
    elements = _CPU_ELEMENTS if platform == "cpu" else _GPU_ELEMENTS
    # The last column already reports a fallback.
    warnings.filterwarnings("ignore", "jaxgpu.* runs JAX's operations")
    print(f"jaxgpu {jaxgpu.__version__} with JAX {jax.__version__}")
    try:
        print(f"device: {describe_device(platform)}")
        _print_heading("jaxgpu's functions, checked against NumPy in double precision")
        passed = [_run_operation(each, elements, platform) for each in OPERATIONS]
        _print_heading("Programs in plain JAX under accelerate, checked against JAX alone")
        passed += [_run_program(each, elements, platform) for each in EXAMPLES]
    except (jaxgpu.JaxGpuError, ValueError) as error:  # A bad setting raises ValueError.
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0 if all(passed) else 1


def _run_operation(operation: Operation, elements: int, platform: str) -> bool:
    args = operation.arguments(elements)
    (entry,) = jaxgpu.explain(operation.ours, *args, target=platform).operations
    ours, theirs = jitted(operation.ours, *args), jitted(operation.theirs, *args)
    error = relative_error(jaxgpu.wait(ours()), operation.oracle(*map(precise, args)))
    passed = error <= operation.tolerance
    case, times = (
        f"{entry.name} {operation.dtype} {_shape(args[0])}",
        _times(ours, theirs, platform),
    )
    _print_row(case, passed, error, times, f"{entry.route}: {entry.reason}")
    return passed


def _run_program(example: Example, elements: int, platform: str) -> bool:
    args, accelerated = example.arguments(elements), jaxgpu.accelerate(example.function)
    entries = jaxgpu.explain(accelerated, *args, target=platform).operations
    ours, theirs = jitted(accelerated, *args), jitted(example.function, *args)
    error = relative_error(jaxgpu.wait(ours()), precise(theirs()))
    passed = error <= _PROGRAM_TOLERANCE
    case, times = f"{example.name} {_shape(args[0])}", _times(ours, theirs, platform)
    _print_row(case, passed, error, times, _routes(entries))
    return passed


def _shape(x: jax.Array) -> str:
    return "x".join(map(str, x.shape))


def _routes(entries: Sequence[Entry]) -> str:
    """Names the operations that the kernels run, and gives the reasons for any that JAX runs."""
    routes: dict[str, list[str]] = {}
    for entry in entries:
        routes.setdefault(entry.route, []).append(
            entry.reason if entry.route == "jax" else entry.name
        )
    return "; ".join(f"{route}: {', '.join(dict.fromkeys(each))}" for route, each in routes.items())


def _times(ours: Callable[[], Any], theirs: Callable[[], Any], platform: str) -> str:
    calls = 2 if platform == "cpu" else 20
    mine, other = seconds_per_call({"ours": ours, "theirs": theirs}, calls, rounds=5).values()
    return f"{1e3 * mine:9.3f} {1e3 * other:8.3f} {other / mine:7.2f}x"


def _print_heading(title: str) -> None:
    print(f"\n{title}:\n{'case':38} check {'error':>7} jaxgpu ms {'JAX ms':>8} speed-up  route")


def _print_row(case: str, passed: bool, error: float, times: str, route: str) -> None:
    print(f"{case:38} {'ok' if passed else 'WRONG':5} {error:7.1e} {times}  {route}")
