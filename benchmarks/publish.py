"""Updates the manual's measurements from results of `python -m benchmarks`, and renders them.

`docs/performance.json` keeps the figures of every published case. The chart and the marked parts of
`docs/performance.md` are made from that file alone.
"""

import argparse
import hashlib
import json
import re
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import plot, tables
from benchmarks.__main__ import BENCHMARKS
from benchmarks.programs import PROGRAMS
from benchmarks.signal_cases import CUTOFF, RATE
from benchmarks.tables import Row

DOCS = Path(__file__).parents[1] / "docs"
DATA, PAGE, CHART = "performance.json", "performance.md", "speed-up.png"

# The CPU counts as a device of its own with each of these instruction sets.
CPUS = {"CPU with AVX-512": "avx512", "CPU with AVX2": "avx2"}
# The manual can show these groups for each device. It has every case of a group, or none.
GROUPS = {
    "GPU": [
        "programs",
        "headline",
        "family",
        "convolutions",
        "scans",
        "associative",
        "selective",
        "signals",
        "loops",
    ],
    **{device: ["cpu"] for device in CPUS},
}
# These entries of a report's description of its machine bear on each device's figures.
_MACHINE_KEYS = {
    "GPU": ["GPU", "JAX", "NVRTC"],
    **{device: ["CPU", "threads", "instruction set", "JAX", "pyFFTW"] for device in CPUS},
}
WHOLE_PROGRAMS, SIGNALS = "Whole programs, with accelerate", "Signals"
# A case belongs to the category whose pattern matches the start of its name. The table shows each
# category's `representatives` on each device, so no row is chosen by hand. The whole programs and
# the signals have tables of their own.
CATEGORIES = {
    WHOLE_PROGRAMS: f"({'|'.join(PROGRAMS)})$",
    "FFTs along one axis": r"i?fft ",
    "Real FFTs along one axis": r"i?rfft ",
    "FFTs over several axes": r"i?r?fft[2n] ",
    "Cosine transforms": r"i?dctn? ",
    "Convolutions": r"causal conv |fftconvolve |fourier_filter ",
    "Cumulative functions": r"cum",
    "Linear recurrences": r"recurrence ",
    "Associative scans": r"combine ",
    "Selective scans": r"selective_scan ",
    SIGNALS: r"(sosfilt|i?stft|welch|hilbert) ",
    "Small calls in a loop": r"loop ",
}

_ABOUT_SIGNALS = (
    "The next table has every case of signal processing on the GPU. After jaxgpu's time, it gives "
    "each library's time in memory floors, and in parentheses the relative error against SciPy in "
    f"float64. The filters are Butterworth low-passes at {CUTOFF} Hz for a rate of {RATE} Hz, and "
    "JAX has none. CuPy and PyTorch get the coefficients in float32, and PyTorch's filter is "
    "torchaudio's `lfilter`. JAX's `hilbert` is written with `jnp.fft`. A case `under accelerate` "
    "calls `jax.scipy.signal`. A cell is empty where a library was not timed."
)

# This maps each device to a description of the machine and to the figures of each case.
Measurements = dict[str, dict[str, Any]]


def published_cases(device: str) -> list[tuple[str, str]]:
    """Returns the group and the name of each case that the manual has for a device."""
    return [(group, name) for group, name, _ in BENCHMARKS if group in GROUPS[device]]


def measured_groups(measurements: Measurements, device: str) -> list[str]:
    """Returns those of a device's published groups that have figures."""
    cases = measurements[device]["cases"]
    found = {group for group, name in published_cases(device) if name in cases}
    return [group for group in GROUPS[device] if group in found]


def measurements_in(reports: Sequence[Row]) -> Measurements:
    """Returns the measurements of the published groups that the reports hold.

    Where several reports hold a case, the run with the median speed-up counts. Each group must be
    whole, and all of a device's results must come from one machine.
    """
    measurements = {}
    for device, keys in _MACHINE_KEYS.items():
        runs = defaultdict(list)
        for report in reports:
            if device not in CPUS or report["machine"].get("instruction set") == CPUS[device]:
                for row in report["results"]:
                    runs[row["group"], row["case"]].append((row, report["machine"]))
        groups = {group for group, _ in runs}
        if not (wanted := [case for case in published_cases(device) if case[0] in groups]):
            continue
        if missing := [name for group, name in wanted if (group, name) not in runs]:
            raise ValueError(f"a group must be whole, but the results lack {', '.join(missing)}")
        machines = [{k: m[k] for k in keys if k in m} for case in wanted for _, m in runs[case]]
        _require_one_machine(device, machines)
        cases = {case[1]: _median([_figures(row) for row, _ in runs[case]]) for case in wanted}
        measurements[device] = {"machine": machines[0], "cases": cases}
    return measurements


def _require_one_machine(device: str, machines: list[dict[str, str]]) -> None:
    if len(distinct := set(map(tables.machine_line, machines))) > 1:
        raise ValueError(f"the figures of the {device} would mix {' and '.join(sorted(distinct))}")


def merged(stored: Measurements, fresh: Measurements) -> Measurements:
    """Returns the fresh figures, with the stored ones of every other published case.

    A device keeps stored figures only if they come from the same hardware and versions.
    """
    measurements = dict(stored)
    for device, new in fresh.items():
        old = stored[device]
        known = old["cases"] | new["cases"]
        cases = {name: known[name] for _, name in published_cases(device) if name in known}
        if cases.keys() - new["cases"].keys():
            _require_one_machine(device, [old["machine"], new["machine"]])
        measurements[device] = {"machine": new["machine"], "cases": cases}
    return measurements


def _median(runs: list[dict[str, float]]) -> dict[str, float]:
    """Returns the run with the median speed-up, or the lower of the two in the middle."""
    return sorted(runs, key=_merit)[(len(runs) - 1) // 2]


def _merit(figures: Row) -> float:
    """Returns a key that sorts by speed-up. The cases that JAX lacks come first, by their time."""
    return figures["speed_up"] if "speed_up" in figures else -figures["jaxgpu_seconds"]


def _figures(row: Row) -> Row:
    """Returns the figures of a result that the manual uses, to four significant digits."""
    keys = ("jaxgpu_seconds", "jax_seconds", "speed_up", "jaxgpu_floors", "swapped_speed_up")
    figures = {key: row.get(key) for key in keys}
    if "speed_ups" in row:  # A result on the CPU has figures for each of several libraries.
        figures["jaxgpu_seconds"] = row["seconds"]["jaxgpu"]
        figures["jax_seconds"] = row["seconds"]["jax"]
        figures["speed_up"] = row["speed_ups"]["jax"]
        figures["speed_up_over_fftw"] = row["speed_ups"].get("fftw")
    if "peers" in row:
        figures |= {key: row[key] for key in ("jax_floors", "error")}
    figures = {key: _rounded(value) for key, value in figures.items() if value is not None}
    if "peers" in row:
        figures["peers"] = {
            name: {key: _rounded(value) for key, value in peer.items()}
            for name, peer in row["peers"].items()
            if "failure" not in peer
        }
    if "kernel_calls" in row:  # A whole program without any has stayed with XLA.
        figures["taken_over"] = row["kernel_calls"] > 0
    return figures


def _rounded(value: float | str) -> float | str:
    return value if isinstance(value, str) else float(f"{value:.4g}")


def ranked(measurements: Measurements, device: str, category: str) -> list[Row]:
    """Returns a category's cases on a device, from the least speed-up to the greatest."""
    cases = measurements[device]["cases"].items()
    rows = [{"case": name, **row} for name, row in cases if re.match(CATEGORIES[category], name)]
    return sorted(rows, key=_merit)


def taken_over(measurements: Measurements) -> dict[str, float]:
    """Returns the ranked speed-ups of the whole programs that `accelerate` takes over."""
    rows = ranked(measurements, "GPU", WHOLE_PROGRAMS)
    return {row["case"]: row["speed_up"] for row in rows if row["taken_over"]}


def representatives(rows: list[Row]) -> list[Row]:
    """Returns the worst, the median and the best of some ranked cases, without repeats."""
    positions = {0, (len(rows) - 1) // 2, len(rows) - 1}
    return [row for position, row in enumerate(rows) if position in positions]


def _time(seconds: float) -> str:
    return f"{1e6 * seconds:.1f} µs" if seconds < 1e-4 else f"{1e3 * seconds:.2f} ms"


def _table(measurements: Measurements) -> str:
    lines = [
        "| Case | Device | jaxgpu | JAX | Speed-up | Time / memory floor |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for category in (each for each in CATEGORIES if each not in (WHOLE_PROGRAMS, SIGNALS)):
        if any(ranked(measurements, device, category) for device in GROUPS):
            lines.append(f"| **{category}** | | | | | |")
        for device in GROUPS:
            for row in representatives(ranked(measurements, device, category)):
                cells = [
                    f"`{row['case']}`",
                    device,
                    _time(row["jaxgpu_seconds"]),
                    _time(row["jax_seconds"]),
                    f"{row['speed_up']:.2f}",
                    tables.optional(row.get("jaxgpu_floors")),
                ]
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, *_against_fftw(measurements), *_signals(measurements)])


def _signals(measurements: Measurements) -> list[str]:
    """Returns the lines of a table of every signal's case and its peers, if they have figures."""
    cases = measurements["GPU"]["cases"]
    rows = {name: row for name, row in cases.items() if re.match(CATEGORIES[SIGNALS], name)}
    if not rows:
        return []
    found = {name: peer for row in rows.values() for name, peer in row.get("peers", {}).items()}
    names = [name for name in tables.SIGNAL_PEERS if name in found]
    heads = ["Time", "jaxgpu", "JAX", *(f"{name} {found[name]['version']}" for name in names)]
    lines = [f"| Case | {' | '.join(heads)} |", "|---|" + "--:|" * len(heads)]
    for case, row in rows.items():
        sides = [{"floors": row.get("jaxgpu_floors"), "error": row.get("error")}]
        sides += [{"floors": row.get("jax_floors")}]
        sides += [row.get("peers", {}).get(name, {}) for name in names]
        cells = [f"`{case}`", _time(row["jaxgpu_seconds"]), *map(_floors_and_error, sides)]
        lines.append(f"| {' | '.join(cells)} |")
    return ["", textwrap.fill(_ABOUT_SIGNALS, 100), "", *lines]


def _floors_and_error(side: Row) -> str:
    error = "" if side.get("error") is None else f" ({side['error']:.0e})"
    return tables.optional(side.get("floors")) + error


def _programs(measurements: Measurements) -> str:
    lines = [
        "| Program | With `accelerate` | JAX | Speed-up | Speed-up with names swapped |",
        "|---|--:|--:|--:|--:|",
    ]
    for row in reversed(ranked(measurements, "GPU", WHOLE_PROGRAMS)):
        times = (_time(row[f"{side}_seconds"]) for side in ("jaxgpu", "jax"))
        speed_ups = (tables.optional(row.get(key)) for key in ("speed_up", "swapped_speed_up"))
        lines.append(f"| `{row['case']}` | {' | '.join([*times, *speed_ups])} |")
    return "\n".join(lines)


def _against_fftw(measurements: Measurements) -> list[str]:
    sentences = []
    for device in CPUS:
        rows = measurements[device]["cases"].values()
        if ratios := [row["speed_up_over_fftw"] for row in rows if "speed_up_over_fftw" in row]:
            sentences.append(
                f"On the {device}, the {len(ratios)} transforms have {min(ratios):.2f} to "
                f"{max(ratios):.2f} times the speed of FFTW, with a geometric mean of "
                f"{statistics.geometric_mean(ratios):.2f}."
            )
    return ["", textwrap.fill(" ".join(sentences), 100)] if sentences else []


def _commands(measurements: Measurements) -> str:
    lines = ["```sh", "make install && source .venv/bin/activate"]
    for device in GROUPS:
        machine = tables.machine_line(measurements[device]["machine"])
        command = f"python -m benchmarks {' '.join(measured_groups(measurements, device))}"
        setting = f"JAXGPU_CPU_ISA={CPUS[device]} " if device in CPUS else ""
        lines += ["", f"# {machine}", setting + command]
    return "\n".join([*lines, "```"])


def rendered_page(page: str, measurements: Measurements) -> str:
    """Returns the page with new text between the markers of each generated part."""
    for name, render in [("programs", _programs), ("table", _table), ("commands", _commands)]:
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        start, end = page.index(opening) + len(opening), page.index(closing)
        page = f"{page[:start]}\n{render(measurements)}\n\n{page[end:]}"
    return page


def digest(measurements: Measurements) -> str:
    """Returns a hash, which the chart's file carries so that a test can tell if it is stale."""
    return hashlib.sha256(json.dumps(measurements).encode()).hexdigest()


def load(docs: Path) -> Measurements:
    return json.loads((docs / DATA).read_text(encoding="utf-8"))


def publish(measurements: Measurements, docs: Path) -> None:
    """Stores the measurements, and renders the page and the chart."""
    page = rendered_page((docs / PAGE).read_text(encoding="utf-8"), measurements)
    chart = plot.speed_ups(taken_over(measurements), measurements["GPU"]["machine"]["GPU"])
    chart.savefig(docs / CHART, dpi=130, metadata={"Source": digest(measurements)})
    (docs / PAGE).write_text(page, encoding="utf-8")
    (docs / DATA).write_text(f"{json.dumps(measurements, indent=1)}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    default = [Path("build/benchmarks/results.json")]
    parser.add_argument("results", nargs="*", type=Path, default=default, help="results.json files")
    parser.add_argument("--render-only", action="store_true", help="keep the stored figures")
    args = parser.parse_args()
    paths = [] if args.render_only else args.results
    try:
        fresh = measurements_in([json.loads(path.read_text()) for path in paths])
        measurements = merged(load(DOCS), fresh)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot publish {', '.join(map(str, paths))}: {error!r}")
    if paths and not fresh:
        parser.error(
            f"the results hold no published group; run any of {', '.join(GROUPS['GPU'])}, or cpu "
            f"with the instruction set {' or '.join(CPUS.values())}"
        )
    publish(measurements, DOCS)
    print(f"wrote {DATA}, {PAGE} and {CHART} in {DOCS}")
    for device in fresh:
        print(
            f"the figures of the {device} are new for {', '.join(measured_groups(fresh, device))}"
        )


if __name__ == "__main__":
    main()
