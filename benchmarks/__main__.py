"""Measures jaxgpu and JAX on this machine's GPU and CPU, and writes JSON and Markdown tables."""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import jax

import jaxgpu
from benchmarks import (
    associative,
    convolutions,
    cpu,
    crossovers,
    fusion,
    latency,
    length_sweeps,
    loops,
    selective,
    signal_cases,
    signals,
    sweeps,
    throughput,
    whole_programs,
)
from benchmarks.cases import CASES
from benchmarks.cpu_cases import CPU_CASES, CPU_LOOPS
from benchmarks.programs import PROGRAMS
from benchmarks.tables import COLUMNS, Row, markdown, table_line
from jaxgpu._compile import nvrtc
from jaxgpu._runtime.devices import default_platform

CPU_GROUPS = {case.group for case in CPU_CASES + selective.CPU_CASES + signal_cases.CPU_CASES}
# These groups run without a GPU, since "crossovers" times whichever device JAX uses by default.
PORTABLE_GROUPS = CPU_GROUPS | {"crossovers"}

# Each entry holds a group, the name of a case, and the function that measures the case.
BENCHMARKS: list[tuple[str, str, Callable[[], Row]]] = [
    *(("programs", name, functools.partial(whole_programs.measure, name)) for name in PROGRAMS),
    *((case.group, case.name, functools.partial(throughput.measure, case)) for case in CASES),
    *((case.group, case.name, case.measure) for case in convolutions.CASES + associative.CASES),
    *((c.group, c.name, functools.partial(selective.measure, c)) for c in selective.CASES),
    *((c.group, c.name, functools.partial(signals.measure, c)) for c in signal_cases.CASES),
    *(("length-sweeps", name, run) for name, run in length_sweeps.SWEEPS.items()),
    *(("sweeps", name, run) for name, run in sweeps.SWEEPS.items()),
    *(("crossovers", name, run) for name, run in crossovers.SWEEPS.items()),
    *(("fusion", name, run) for name, run in fusion.SWEEPS.items()),
    *(("compiled-loops", p.name, functools.partial(loops.measure, p)) for p in loops.POINTS),
    *(("loops", name, run) for name, run in latency.LOOPS.items()),
    *(("compilation", name, run) for name, run in latency.COMPILATIONS.items()),
    *(("whole-compilation", name, run) for name, run in latency.PROGRAM_COMPILATIONS.items()),
    *(("gradients", name, run) for name, run in latency.GRADIENTS.items()),
    *(("associative-compilation", name, run) for name, run in associative.COMPILATIONS.items()),
    *((case.group, case.name, functools.partial(cpu.measure, case)) for case in CPU_CASES),
    *(
        (case.group, f"loop {case.name}", functools.partial(cpu.measure_in_loop, case))
        for case in CPU_LOOPS
    ),
    *((c.group, c.name, functools.partial(cpu.measure_selective, c)) for c in selective.CPU_CASES),
    *((c.group, c.name, functools.partial(cpu.measure_signal, c)) for c in signal_cases.CPU_CASES),
]


def describe_machine(groups: set[str]) -> dict[str, str]:
    machine = {"JAX": jax.__version__}
    if groups - CPU_GROUPS and default_platform() == "cuda":
        machine = {"GPU": jax.devices()[0].device_kind, **machine, "NVRTC": nvrtc.load().version}
    return machine | cpu.describe_machine() if groups & CPU_GROUPS else machine


def matches(wanted: str, group: str, name: str) -> bool:
    """Says whether a word chooses a case. A group's name chooses only the cases of that group."""
    return wanted == group if wanted in COLUMNS else wanted in name


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="groups, or parts of case names; all by default")
    parser.add_argument(
        "--only",
        "-k",
        action="append",
        metavar="PART",
        help="keep only the cases whose names contain PART; repeat it to give alternatives",
    )
    parser.add_argument("--list", action="store_true", help="name the chosen cases and stop")
    parser.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="the folder for the results"
    )
    args = parser.parse_args()

    for wanted in args.names:
        if not any(matches(wanted, group, name) for group, name, _ in BENCHMARKS):
            parser.error(f"no case matches {wanted!r}; --list names them")
    chosen = [
        (group, name, run)
        for group, name, run in BENCHMARKS
        if any(matches(wanted, group, name) for wanted in args.names or [""])
        and any(part in name for part in args.only or [""])
    ]
    if not chosen:
        parser.error(f"no case matches {' or '.join(map(repr, args.only))}; --list names them")
    if args.list:
        print("\n".join(f"{group}: {name}" for group, name, _ in chosen))
        return
    if default_platform() != "cuda":
        chosen = [benchmark for benchmark in chosen if benchmark[0] in PORTABLE_GROUPS]
        if not chosen or set(args.names) & set(COLUMNS) - PORTABLE_GROUPS:
            parser.error(
                f"only the groups {', '.join(sorted(PORTABLE_GROUPS))} run without an NVIDIA GPU, "
                "and JAX sees none"
            )

    machine = describe_machine({group for group, _, _ in chosen})
    args.out.mkdir(parents=True, exist_ok=True)
    names = {(group, name) for group, name, _ in chosen}
    selective.compile_ahead([case for case in selective.CASES if (case.group, case.name) in names])
    signals.compile_ahead([case for case in signal_cases.CASES if (case.group, case.name) in names])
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
        report = {"machine": machine, "results": rows, "failures": failures}
        (args.out / "results.json").write_text(json.dumps(report, indent=1))
        (args.out / "results.md").write_text(markdown(machine, rows), encoding="utf-8")
    print(f"\n{markdown(machine, rows)}")
    print(f"wrote results.json and results.md in {args.out}")
    if failures:
        raise SystemExit("\n".join([f"{len(failures)} failed, and were not timed:", *failures]))


if __name__ == "__main__":
    main()
