"""This script fuzzes the Program reader under the address and undefined-behaviour sanitisers.

It needs a C++ compiler, `$CXX` or `c++`, and neither a GPU nor NVRTC.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

import jaxgpu
from jaxgpu._program import wire
from jaxgpu._program.target import CpuTarget, target_named
from jaxgpu._runtime.backends import BACKENDS
from tests.checks import ROOT, program_of
from tests.exports.test_exports import VERSION_1, programs

SANITISERS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
RUNTIME = ["bindings", "cuda_launcher", "driver", "error", "module_cache", "program"]


def stored_programs():
    """Returns the Programs of the stored GPU export, with their real cubins."""
    return programs(VERSION_1.read_bytes())


def planned_programs():
    """Yields freshly planned Programs for a GPU and for the CPU.

    A few bytes stand in for each cubin, since only a driver would read it.
    """
    cases = [
        (jaxgpu.fft, [(2, 100003)]),
        (jaxgpu.cumsum, [(10**6,)]),
        (lambda u, k: jaxgpu.fftconvolve(u, k, "causal", 1), [(64, 100), (1, 100)]),
    ]
    h100, cpu = target_named("sm_90"), CpuTarget("baseline", is_forced=False)
    for function, shapes in cases:
        arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        program = program_of(function, *arrays, target=h100)
        cubins = {kernel: b"\x7fELF%d" % i for i, kernel in enumerate(program.kernels)}
        yield wire.encode(program, h100, wire.KernelCode(cubins, driver_version=12000))
        program = program_of(function, *arrays, target="cpu")
        yield wire.encode(program, cpu, BACKENDS["cpu"].compile(program.kernels, cpu))


def build(folder, flags):
    # The files are compiled as one source, so that the standard headers are parsed once.
    names = [f"csrc/runtime/{name}.cc" for name in RUNTIME] + ["tests/program/fuzz.cc"]
    command = [
        *(os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Wextra", "-Wshadow", "-Werror"),
        *(*flags, "-D_GLIBCXX_ASSERTIONS", "-I", ROOT / "csrc", "-x", "c++", "-"),
        *("-rdynamic", "-ldl", "-o", folder / "fuzz"),
    ]
    source = "".join(f'#include "{ROOT / name}"\n' for name in names)
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "fuzz"


def run(harness, intact, seed, rounds=sys.maxsize, seconds=600):
    """Returns how often each outcome occurred. A round is one mutation of each Program."""
    paths = [harness.with_name(f"{index}.program") for index in range(len(intact))]
    for path, data in zip(paths, intact, strict=True):
        path.write_bytes(data)
    command = [harness, *map(str, (seed, rounds, seconds)), *paths]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {line.split(" ", 1)[1]: int(line.split()[0]) for line in lines.splitlines()}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.program.fuzz", description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=60, help="mutate for this many seconds (default: 60)"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=random.getrandbits(32),
        help="repeat the run that printed this seed",
    )
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    intact = [*stored_programs(), *planned_programs()]
    with tempfile.TemporaryDirectory() as folder:
        try:
            harness = build(Path(folder), SANITISERS)
            outcomes = run(harness, intact, options.seed, seconds=options.seconds)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{Path(error.cmd[0]).name} failed, with seed {options.seed}")
    inputs = outcomes.pop("inputs")
    for outcome, times in outcomes.items():
        print(f"{times:12,}  {outcome}")
    print(f"{inputs:,} inputs from {len(intact)} Programs, and no fault")


if __name__ == "__main__":
    main()
