"""This module defines the columns of each group of benchmarks, and writes tables in Markdown."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

# A row holds the results of one case. A column makes the text of its cell from a row.
Row = dict[str, Any]
Columns = dict[str, Callable[[Row], str]]


def optional(figure: float | None) -> str:
    return "" if figure is None else f"{figure:.2f}"


def _at_length(row: Row, key: str) -> str:
    return "" if row[key] is None else f"{row[key]:.2f} at {row[f'{key}_length']}"


def _at_shape(row: Row, key: str) -> str:
    point = min(row["points"], key=lambda point: point[key])
    return f"{point[key]:.2f} at {point['shape']}"


def _count_of_lengths(row: Row) -> str:
    notes = {
        "without JAX": sum(point["jax_floors"] is None for point in row["points"]),
        "more failed": len(row["failures"]),
    }
    return ", ".join([str(len(row["points"])), *(f"{n} {note}" for note, n in notes.items() if n)])


def _target(row: Row) -> str:
    return f"{row['target']:g}{row.get('target_unit', '')}{'' if row['met'] else ', missed'}"


def _peer_floors(row: Row, name: str) -> str:
    peer = row["peers"].get(name, {})
    if "failure" in peer:
        return " ".join(peer["failure"].replace("|", " ").split())[:120]
    return optional(peer.get("floors"))


def _peer_error(row: Row, name: str) -> str:
    error = row["peers"].get(name, {}).get("error")
    return "" if error is None else f"{error:.1e}"


_FLOORS = {
    "jaxgpu ms": lambda row: f"{1e3 * row['jaxgpu_seconds']:.3f}",
    "jaxgpu / floor": lambda row: f"{row['jaxgpu_floors']:.2f}",
    "JAX / floor": lambda row: optional(row["jax_floors"]),
}
_OUTCOME = {
    "Speed-up": lambda row: optional(row["speed_up"]),
    "Error": lambda row: f"{row['error']:.1e}",
}
_TRANSFORMS = _FLOORS | {"cuFFT / floor": lambda row: optional(row["cufft_floors"])} | _OUTCOME
_TEMPORARY = {"Temporary": lambda row: f"{row['temporary_share']:.2%}"}
_SCANS = _FLOORS | _OUTCOME | {"CUB / floor": lambda row: optional(row["cub_floors"])} | _TEMPORARY
_EXECUTABLES = {
    "jaxgpu s": lambda row: f"{row['jaxgpu_seconds']:.2f}",
    "JAX s": lambda row: f"{row['jax_seconds']:.2f}",
}
_TARGET = {"Target": _target}
_THROUGHPUT = _FLOORS | _OUTCOME | _TEMPORARY | _TARGET
_CPU_PEERS = {"JAX": "jax", "FFTW": "fftw", "scipy.fft": "scipy", "lax.scan": "scan"}
_CPU = {
    "jaxgpu ms": lambda row: f"{1e3 * row['seconds']['jaxgpu']:.2f}",
    **{
        f"x {label}": lambda row, peer=peer: optional(row["speed_ups"].get(peer))
        for label, peer in _CPU_PEERS.items()
    },
    "Error": _OUTCOME["Error"],
}
_MEMORY = {
    "Temporary MiB": lambda row: f"{row['jaxgpu_temporary_bytes'] / 2**20:.0f}",
    "JAX's": lambda row: f"{row['jax_temporary_bytes'] / 2**20:.0f}",
}
_FORM = {"JAX's best form": lambda row: row["jax_form"]}
_JAX_TIME = {"JAX ms": lambda row: f"{1e3 * row['jax_seconds']:.3f}"}
_SELECTIVE = _FLOORS | _JAX_TIME | _FORM | _OUTCOME | _MEMORY | _TARGET
SIGNAL_PEERS = ("CuPy", "PyTorch")
_SIGNALS = {
    **_FLOORS,
    **{f"{name} / floor": functools.partial(_peer_floors, name=name) for name in SIGNAL_PEERS},
    **_OUTCOME,
    **{f"{name}'s error": functools.partial(_peer_error, name=name) for name in SIGNAL_PEERS},
}
COLUMNS: dict[str, Columns] = {
    "programs": {
        "JAX ms": lambda row: f"{1e3 * row['jax_seconds']:.2f}",
        "accelerate ms": lambda row: f"{1e3 * row['jaxgpu_seconds']:.2f}",
        "Speed-up": _OUTCOME["Speed-up"],
        "With names swapped": lambda row: f"{row['swapped_speed_up']:.2f}",
        "Kernel calls": lambda row: str(row["kernel_calls"]),
        **_MEMORY,
        "Distance": _OUTCOME["Error"],
        "Target": lambda row: "met" if row["met"] else "missed",
    },
    "headline": _TRANSFORMS | _TARGET,
    "neighbours": _TRANSFORMS | _TARGET,
    "family": _TRANSFORMS | _TARGET,
    "family-neighbours": _TRANSFORMS | _TARGET,
    "length-sweeps": {
        "Lengths": _count_of_lengths,
        "Median speed-up": lambda row: optional(row["median_speed_up"]),
        "Least speed-up": lambda row: _at_length(row, "least_speed_up"),
        "Median / floor": lambda row: optional(row["median_floors"]),
        "Worst / floor": lambda row: _at_length(row, "worst_floors"),
    },
    "convolutions": _THROUGHPUT,
    "convolution-neighbours": _THROUGHPUT,
    "scans": _SCANS | _TARGET,
    "scan-neighbours": _SCANS | _TARGET,
    "associative": _THROUGHPUT,
    "associative-neighbours": _THROUGHPUT,
    "selective": _SELECTIVE,
    "selective-neighbours": _SELECTIVE,
    "signals": _SIGNALS | _TEMPORARY | _TARGET,
    "signals-neighbours": _THROUGHPUT,
    "sweeps": {
        "Shapes": lambda row: str(len(row["points"])),
        "Median / floor": lambda row: f"{row['median_floors']:.2f}",
        "Worst / floor": lambda row: f"{row['worst_floors']:.2f}",
        "Worst shape": lambda row: row["worst_shape"],
        "Least speed-up": lambda row: optional(row["least_speed_up"]),
    },
    "crossovers": {
        "Shapes": lambda row: str(len(row["points"])),
        "Taken": lambda row: str(sum(point["taken"] for point in row["points"])),
        "Least speed-up": lambda row: _at_shape(row, "speed_up"),
        "Least against the kernels": lambda row: _at_shape(row, "against_kernels"),
    },
    "fusion": {
        "Cases": lambda row: str(len(row["points"])),
        "Least gain from fusion": lambda row: _at_shape(row, "speed_up"),
    },
    "compiled-loops": {
        "Route": lambda row: row["route"],
        "accelerate µs": lambda row: f"{1e6 * row['jaxgpu_seconds']:.1f}",
        "JAX µs": lambda row: f"{1e6 * row['jax_seconds']:.1f}",
        "JAX's best unroll": lambda row: str(row["jax_unroll"]),
        "Speed-up": _OUTCOME["Speed-up"],
        "With unroll=True": lambda row: optional(row["unrolled_speed_up"]),
        "Its route": lambda row: row["unrolled_route"] or "",
        "accelerate / floor": _FLOORS["jaxgpu / floor"],
        "JAX / floor": _FLOORS["JAX / floor"],
        "Distance": _OUTCOME["Error"],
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
    "whole-compilation": {
        **_EXECUTABLES,
        "jaxgpu from disk s": lambda row: f"{row['disk_seconds']:.2f}",
        "Target": lambda row: "met" if row["met"] else "missed",
    },
    "gradients": _EXECUTABLES | _TARGET,
    "associative-compilation": _EXECUTABLES | _TARGET,
    "cpu": _CPU | _TARGET,
    "cpu-neighbours": _CPU | _TARGET,
    "cpu-combines": _CPU | _TARGET,
    "cpu-selective": {
        "jaxgpu ms": lambda row: f"{1e3 * row['seconds']['jaxgpu']:.3f}",
        "x JAX": _CPU["x JAX"],
        **_FORM,
        "Error": _OUTCOME["Error"],
        **_MEMORY,
        **_TARGET,
    },
    "cpu-signals": {
        "jaxgpu ms": _CPU["jaxgpu ms"],
        "x SciPy": lambda row: optional(row["speed_ups"]["scipy.signal"]),
        "x JAX": _CPU["x JAX"],
        "Error": _OUTCOME["Error"],
        "SciPy's error": lambda row: f"{row['scipy_error']:.1e}",
        **_TARGET,
    },
    "cpu-small": {
        "jaxgpu µs": lambda row: f"{1e6 * row['seconds']['jaxgpu']:.2f}",
        "JAX µs": lambda row: f"{1e6 * row['seconds']['jax']:.2f}",
        "x JAX": _CPU["x JAX"],
        **_TARGET,
    },
}


def table_line(row: Row) -> str:
    cells = (cell(row) for cell in COLUMNS[row["group"]].values())
    return f"| {' | '.join([row['case'], *cells])} |"


def _table(columns: Columns, rows: list[Row]) -> list[str]:
    head = [f"| Case | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    return [*head, *map(table_line, rows)]


def _geometric_means(rows: list[Row]) -> list[str]:
    """Returns lines with a CPU group's mean speed-up over each peer, on the peer's own cases."""
    means = []
    for label, peer in (_CPU_PEERS | {"SciPy": "scipy.signal"}).items():
        if ratios := [row["speed_ups"][peer] for row in rows if peer in row.get("speed_ups", ())]:
            means.append(f"{statistics.geometric_mean(ratios):.2f}x {label} ({len(ratios)})")
    return ["", f"Geometric means, and their numbers of cases: {', '.join(means)}."] * bool(means)


def machine_line(machine: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in machine.items())


def markdown(machine: dict[str, str], rows: list[Row]) -> str:
    lines = [machine_line(machine)]
    for group, columns in COLUMNS.items():
        if own := [row for row in rows if row["group"] == group]:
            title = group.capitalize().replace("Cpu", "CPU")
            lines += ["", f"### {title}", "", *_table(columns, own), *_geometric_means(own)]
    return "\n".join(lines) + "\n"
