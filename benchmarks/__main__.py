"""Measures jaxgpu beside JAX on this machine's GPU, and writes JSON and Markdown tables."""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from benchmarks import latency, sweeps, throughput
from benchmarks.cases import CASES
from jaxgpu._compile import nvrtc
from jaxgpu._runtime.devices import default_platform

Row = dict[str, Any]

_THROUGHPUT = {
    "jaxgpu ms": lambda row: f"{1e3 * row['jaxgpu_seconds']:.3f}",
    "jaxgpu / floor": lambda row: f"{row['jaxgpu_floors']:.2f}",
    "JAX / floor": lambda row: f"{row['jax_floors']:.2f}",
    "Speed-up": lambda row: f"{row['speed_up']:.2f}",
    "Error": lambda row: f"{row['error']:.1e}",
}


def _optional(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.2f}"


_SCANS = _THROUGHPUT | {
    "CUB / floor": lambda row: _optional(row["cub_floors"]),
    "Temporary": lambda row: f"{row['temporary_share']:.2%}",
}
_TARGET = {"Target": lambda row: f"{row['target']:g}{'' if row['met'] else ', missed'}"}
COLUMNS: dict[str, dict[str, Callable[[Row], str]]] = {
    "headline": _THROUGHPUT | _TARGET,
    "neighbours": _THROUGHPUT | _TARGET,
    "lengths": _THROUGHPUT | _TARGET,
    "untuned": _THROUGHPUT,
    "scans": _SCANS | _TARGET,
    "scan-neighbours": _SCANS | _TARGET,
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
    "gradients": {
        "jaxgpu s": lambda row: f"{row['jaxgpu_seconds']:.2f}",
        "JAX s": lambda row: f"{row['jax_seconds']:.2f}",
        **_TARGET,
    },
}

BENCHMARKS: list[tuple[str, str, Callable[[], Row]]] = [
    *((case.group, case.name, functools.partial(throughput.measure, case)) for case in CASES),
    *(("sweeps", name, run) for name, run in sweeps.SWEEPS.items()),
    *(("loops", name, run) for name, run in latency.LOOPS.items()),
    *(("compilation", name, run) for name, run in latency.COMPILATIONS.items()),
    *(("gradients", name, run) for name, run in latency.GRADIENTS.items()),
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
    rows = []
    for group, name, run in chosen:
        rows.append({"group": group, "case": name, **run()})
        print(table_line(rows[-1]), flush=True)
        (args.out / "results.json").write_text(json.dumps({**machine, "results": rows}, indent=1))
        (args.out / "results.md").write_text(markdown(machine, rows), encoding="utf-8")
    print(f"wrote results.json and results.md in {args.out}")


if __name__ == "__main__":
    main()
