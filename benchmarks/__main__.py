"""Measures jaxgpu beside JAX on this machine's GPU, and writes JSON and Markdown tables."""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import jaxgpu
from benchmarks import associative, convolutions, latency, length_sweeps, sweeps, throughput
from benchmarks.cases import CASES
from jaxgpu._compile import nvrtc
from jaxgpu._runtime.devices import default_platform

Row = dict[str, Any]


def _optional(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.2f}"


def _at_length(row: Row, key: str) -> str:
    return "" if row[key] is None else f"{row[key]:.2f} at {row[f'{key}_length']}"


def _count_of_lengths(row: Row) -> str:
    notes = {
        "without JAX": sum(point["jax_floors"] is None for point in row["points"]),
        "more failed": len(row["failures"]),
    }
    return ", ".join([str(len(row["points"])), *(f"{n} {note}" for note, n in notes.items() if n)])


def _target(row: Row) -> str:
    return f"{row['target']:g}{row.get('target_unit', '')}{'' if row['met'] else ', missed'}"


_FLOORS = {
    "jaxgpu ms": lambda row: f"{1e3 * row['jaxgpu_seconds']:.3f}",
    "jaxgpu / floor": lambda row: f"{row['jaxgpu_floors']:.2f}",
    "JAX / floor": lambda row: _optional(row["jax_floors"]),
}
_OUTCOME = {
    "Speed-up": lambda row: _optional(row["speed_up"]),
    "Error": lambda row: f"{row['error']:.1e}",
}
_TRANSFORMS = _FLOORS | {"cuFFT / floor": lambda row: _optional(row["cufft_floors"])} | _OUTCOME
_TEMPORARY = {"Temporary": lambda row: f"{row['temporary_share']:.2%}"}
_WITHOUT_PEER = _FLOORS | _OUTCOME | _TEMPORARY
_SCANS = _FLOORS | _OUTCOME | {"CUB / floor": lambda row: _optional(row["cub_floors"])} | _TEMPORARY
_EXECUTABLES = {
    "jaxgpu s": lambda row: f"{row['jaxgpu_seconds']:.2f}",
    "JAX s": lambda row: f"{row['jax_seconds']:.2f}",
}
_TARGET = {"Target": _target}
COLUMNS: dict[str, dict[str, Callable[[Row], str]]] = {
    "headline": _TRANSFORMS | _TARGET,
    "neighbours": _TRANSFORMS | _TARGET,
    "family": _TRANSFORMS | _TARGET,
    "family-neighbours": _TRANSFORMS | _TARGET,
    "length-sweeps": {
        "Lengths": _count_of_lengths,
        "Median speed-up": lambda row: _optional(row["median_speed_up"]),
        "Least speed-up": lambda row: _at_length(row, "least_speed_up"),
        "Median / floor": lambda row: _optional(row["median_floors"]),
        "Worst / floor": lambda row: _at_length(row, "worst_floors"),
    },
    "convolutions": _WITHOUT_PEER | _TARGET,
    "convolution-neighbours": _WITHOUT_PEER | _TARGET,
    "scans": _SCANS | _TARGET,
    "scan-neighbours": _SCANS | _TARGET,
    "associative": _WITHOUT_PEER | _TARGET,
    "associative-neighbours": _WITHOUT_PEER | _TARGET,
    "sweeps": {
        "Shapes": lambda row: str(len(row["points"])),
        "Median / floor": lambda row: f"{row['median_floors']:.2f}",
        "Worst / floor": lambda row: f"{row['worst_floors']:.2f}",
        "Worst shape": lambda row: row["worst_shape"],
        "Least speed-up": lambda row: _optional(row["least_speed_up"]),
    },
    "loops": {
        "jaxgpu µs a step": lambda row: f"{1e6 * row['jaxgpu_seconds']:.1f}",
        "JAX µs a step": lambda row: f"{1e6 * row['jax_seconds']:.1f}",
        "Speed-up": lambda row: f"{row['speed_up']:.2f}",
        **_TARGET,
    },
    "compilation": {
        "Kernels": lambda row: str(row["kernels"]),
        "Cold s": lambda row: f"{row['cold_seconds']:.2f}",
        "From disk ms": lambda row: f"{1e3 * row['disk_seconds']:.0f}",
        "From disk, with planning": lambda row: f"{1e3 * row['disk_and_plan_seconds']:.0f}",
        "Target": lambda row: "met" if row["met"] else "missed",
    },
    "gradients": _EXECUTABLES | _TARGET,
    "associative-compilation": _EXECUTABLES | _TARGET,
}

BENCHMARKS: list[tuple[str, str, Callable[[], Row]]] = [
    *((case.group, case.name, functools.partial(throughput.measure, case)) for case in CASES),
    *((case.group, case.name, case.measure) for case in convolutions.CASES + associative.CASES),
    *(("length-sweeps", name, run) for name, run in length_sweeps.SWEEPS.items()),
    *(("sweeps", name, run) for name, run in sweeps.SWEEPS.items()),
    *(("loops", name, run) for name, run in latency.LOOPS.items()),
    *(("compilation", name, run) for name, run in latency.COMPILATIONS.items()),
    *(("gradients", name, run) for name, run in latency.GRADIENTS.items()),
    *(("associative-compilation", name, run) for name, run in associative.COMPILATIONS.items()),
]


def table_line(row: Row) -> str:
    cells = [row["case"], *(cell(row) for cell in COLUMNS[row["group"]].values())]
    return f"| {' | '.join(cells)} |"


def markdown(machine: dict[str, str], rows: list[Row]) -> str:
    lines = [", ".join(f"{name} {value}" for name, value in machine.items())]
    for group, columns in COLUMNS.items():
        if body := [table_line(row) for row in rows if row["group"] == group]:
            head = [f"| Case | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
            lines += ["", f"### {group.capitalize()}", "", *head, *body]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="groups, or parts of case names; all by default")
    parser.add_argument("--list", action="store_true", help="name the chosen cases and stop")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="a folder")
    args = parser.parse_args()

    for wanted in args.names:
        if not any(wanted == group or wanted in name for group, name, _ in BENCHMARKS):
            parser.error(f"no case matches {wanted!r}; --list names them")
    chosen = [
        (group, name, run)
        for group, name, run in BENCHMARKS
        if any(wanted == group or wanted in name for wanted in args.names or [""])
    ]
    if args.list:
        print("\n".join(f"{group}: {name}" for group, name, _ in chosen))
        return
    if default_platform() != "cuda":
        parser.error("the benchmarks need an NVIDIA GPU, and JAX sees none")

    device = jax.devices()[0].device_kind
    machine = {"GPU": device, "JAX": jax.__version__, "NVRTC": nvrtc.load().version}
    args.out.mkdir(parents=True, exist_ok=True)
    rows, failures = [], []
    for group, name, run in chosen:
        # One bad case should not cost the rest of a long run.
        try:
            rows.append({"group": group, "case": name, **run()})
        except (SystemExit, jaxgpu.JaxGpuError, jax.errors.JaxRuntimeError) as error:
            failures.append(f"{name}: {str(error).removeprefix(f'{name} ')}")
            print(failures[-1], file=sys.stderr, flush=True)
        else:
            failures += [f"{name}: {failure}" for failure in rows[-1].get("failures", ())]
            print(table_line(rows[-1]), flush=True)
        report = {**machine, "results": rows, "failures": failures}
        (args.out / "results.json").write_text(json.dumps(report, indent=1))
        (args.out / "results.md").write_text(markdown(machine, rows), encoding="utf-8")
    print(f"wrote results.json and results.md in {args.out}")
    if failures:
        raise SystemExit("\n".join([f"{len(failures)} failed, and were not timed:", *failures]))


if __name__ == "__main__":
    main()
