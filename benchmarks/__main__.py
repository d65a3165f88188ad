"""Measures jaxgpu beside JAX on this machine's GPU and CPU, and writes JSON and Markdown tables."""

import argparse
import functools
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import jaxgpu
from benchmarks import associative, convolutions, cpu, latency, length_sweeps, sweeps, throughput
from benchmarks.cases import CASES
from benchmarks.cpu_cases import CPU_CASES, CPU_LOOPS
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
_CPU_PEERS = {"JAX": "jax", "FFTW": "fftw", "scipy.fft": "scipy", "lax.scan": "scan"}
_CPU = {
    "jaxgpu ms": lambda row: f"{1e3 * row['seconds']['jaxgpu']:.2f}",
    **{
        f"x {label}": lambda row, peer=peer: _optional(row["speed_ups"].get(peer))
        for label, peer in _CPU_PEERS.items()
    },
    "Error": _OUTCOME["Error"],
}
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
    "cpu": _CPU | _TARGET,
    "cpu-neighbours": _CPU | _TARGET,
    "cpu-small": {
        "jaxgpu µs": lambda row: f"{1e6 * row['seconds']['jaxgpu']:.2f}",
        "JAX µs": lambda row: f"{1e6 * row['seconds']['jax']:.2f}",
        "x JAX": _CPU["x JAX"],
        **_TARGET,
    },
}
CPU_GROUPS = {case.group for case in CPU_CASES}

BENCHMARKS: list[tuple[str, str, Callable[[], Row]]] = [
    *((case.group, case.name, functools.partial(throughput.measure, case)) for case in CASES),
    *((case.group, case.name, case.measure) for case in convolutions.CASES + associative.CASES),
    *(("length-sweeps", name, run) for name, run in length_sweeps.SWEEPS.items()),
    *(("sweeps", name, run) for name, run in sweeps.SWEEPS.items()),
    *(("loops", name, run) for name, run in latency.LOOPS.items()),
    *(("compilation", name, run) for name, run in latency.COMPILATIONS.items()),
    *(("gradients", name, run) for name, run in latency.GRADIENTS.items()),
    *(("associative-compilation", name, run) for name, run in associative.COMPILATIONS.items()),
    *((case.group, case.name, functools.partial(cpu.measure, case)) for case in CPU_CASES),
    *(
        (case.group, f"loop {case.name}", functools.partial(cpu.measure_in_loop, case))
        for case in CPU_LOOPS
    ),
]


def table_line(row: Row) -> str:
    cells = [row["case"], *(cell(row) for cell in COLUMNS[row["group"]].values())]
    return f"| {' | '.join(cells)} |"


def geometric_means(rows: list[Row]) -> list[str]:
    """Of a CPU group's speed-ups over each peer, on the cases that the peer has."""
    means = []
    for label, peer in _CPU_PEERS.items():
        if ratios := [row["speed_ups"][peer] for row in rows if peer in row.get("speed_ups", ())]:
            means.append(f"{statistics.geometric_mean(ratios):.2f}x {label} ({len(ratios)})")
    return ["", f"Geometric means, and their numbers of cases: {', '.join(means)}."] * bool(means)


def markdown(machine: dict[str, str], rows: list[Row]) -> str:
    lines = [", ".join(f"{name} {value}" for name, value in machine.items())]
    for group, columns in COLUMNS.items():
        if own := [row for row in rows if row["group"] == group]:
            head = [f"| Case | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
            title = group.capitalize().replace("Cpu", "CPU")
            lines += ["", f"### {title}", "", *head, *map(table_line, own), *geometric_means(own)]
    return "\n".join(lines) + "\n"


def describe_machine(groups: set[str]) -> dict[str, str]:
    machine = {"JAX": jax.__version__}
    if groups - CPU_GROUPS:
        machine = {"GPU": jax.devices()[0].device_kind, **machine, "NVRTC": nvrtc.load().version}
    return machine | cpu.describe_machine() if groups & CPU_GROUPS else machine


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="groups, or parts of case names; all by default")
    parser.add_argument(
        "--only",
        "-k",
        action="append",
        metavar="PART",
        help="of those, only cases with this in their names; may be repeated, for alternatives",
    )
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
        and any(part in name for part in args.only or [""])
    ]
    if not chosen:
        parser.error(f"no case matches {' or '.join(map(repr, args.only))}; --list names them")
    if args.list:
        print("\n".join(f"{group}: {name}" for group, name, _ in chosen))
        return
    if default_platform() != "cuda":
        chosen = [benchmark for benchmark in chosen if benchmark[0] in CPU_GROUPS]
        if not chosen or set(args.names) & set(COLUMNS) - CPU_GROUPS:
            parser.error(
                f"only the groups {', '.join(sorted(CPU_GROUPS))} run without an NVIDIA GPU, "
                "and JAX sees none"
            )

    machine = describe_machine({group for group, _, _ in chosen})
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
    print(f"\n{markdown(machine, rows)}")
    print(f"wrote results.json and results.md in {args.out}")
    if failures:
        raise SystemExit("\n".join([f"{len(failures)} failed, and were not timed:", *failures]))


if __name__ == "__main__":
    main()
