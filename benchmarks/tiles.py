"""This script times the FFT planner's candidate tiles, to show how near the best its choice is.

The tile model's weights in jaxgpu/_fft/cuda/tuning.py are fitted to such timings.
"""

import argparse
import dataclasses
import functools
import json
import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from benchmarks.throughput import distance, floor_seconds, probe
from jaxgpu._compile import cache, compiler, nvrtc
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import launches, plans, tile_search
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.primitive import Transform
from jaxgpu._fft.problem import Problem
from jaxgpu._measure import random_array, seconds_per_call
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.devices import cuda_target
from jaxgpu._runtime.primitive import define_primitive

ARRAY_BYTES = 2**29
TUNING = Tuning()


def _problem(x: Any) -> Problem:
    n = x.shape[1]
    return Problem(x.shape, x.dtype, x.dtype, (1,), (AxisTransform(Kind.COMPLEX, n, n),))


def _only_pass(x: Any, target: Target) -> Pass:
    (chain,) = plans.axis_chains(_problem(x), target, TUNING)
    if len(chain.passes) > 1:
        raise SystemExit(f"{x.shape[1]} points take several passes: {chain.algorithm}")
    return chain.passes[0]


@dataclasses.dataclass(frozen=True)
class TiledParams:
    tile: Tile
    axes: tuple[int, ...] = (1,)


class TiledTransform(Transform):
    """This operation is the forward transform of axis 1, with the tile that its params give."""

    name = "tiled_fft"

    def result_types(self, operands: Sequence[ShapedArray], params: Any) -> list[ShapedArray]:
        return list(operands)

    def plan(self, operands: Sequence[ShapedArray], target: Target, params: Any) -> Program:
        (x,) = operands
        buffers = _problem(x).buffers
        launch = launches.alone(_only_pass(x, target), *buffers, target, TUNING, params.tile)
        return Program.of(self.name, buffers, [launch])


tiled_p = define_primitive(TiledTransform())


def _prepare(
    x: jax.Array, target: Target, tile: Tile
) -> tuple[Callable[[], Any], nvrtc.Compilation]:
    """Returns the jitted call and NVRTC's report on its kernel, which is compiled only once."""
    (kernel,) = TiledTransform().plan([jax.typeof(x)], target, TiledParams(tile)).kernels
    compiled = compiler.compile_kernel(kernel, target)
    key = compiler.kernel_key(kernel, target, nvrtc.load().identity)
    cache.get_or_build(key, lambda: compiled.cubin)
    call = jax.jit(lambda x: tiled_p.bind(x, params=TiledParams(tile))[0])
    return functools.partial(call.lower(x).compile(), x), compiled


def sweep(length: int, dtype: str, inner: int, count: int) -> list[dict[str, Any]]:
    """Times `count` tiles, and returns a row for each.

    The planner's choice comes first. Half of the tiles rank next to it, and half are random.
    """
    target, itemsize = cuda_target(), jnp.dtype(dtype).itemsize
    x = random_array((ARRAY_BYTES // (itemsize * length * inner), length, inner), dtype)
    ranked = tile_search.candidates(_only_pass(x, target).request(TUNING), target, TUNING)
    best, others = ranked[: count - count // 2], ranked[count - count // 2 :]
    tiles = best + random.Random(0).sample(others, min(len(others), count // 2))

    expected = jnp.fft.fft(x, axis=1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(functools.partial(_prepare, x, target), tiles))
    for tile, (call, _) in zip(tiles, prepared, strict=True):
        if not distance(call(), expected) < 16 * jnp.finfo(dtype).eps:
            raise SystemExit(f"{tile} is wrong")
    calls = {str(i): call for i, (call, _) in enumerate(prepared)}
    seconds = seconds_per_call({**calls, "probe": probe()}, calls=10, rounds=5)
    floor = floor_seconds([x, expected], seconds["probe"])
    return [
        dataclasses.asdict(tile)
        | {"load": tile.load.name, "store": tile.store.name, "floors": seconds[str(i)] / floor}
        | {"registers": compiled.registers, "local_bytes": compiled.local_bytes}
        for i, (tile, (_, compiled)) in enumerate(zip(tiles, prepared, strict=True))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tiles", description=__doc__)
    parser.add_argument("lengths", nargs="+", type=int, help="short enough for a block")
    parser.add_argument("--dtype", default="complex64", choices=["complex64", "complex128"])
    parser.add_argument("--inner", type=int, default=1, help="columns; 1 transforms rows")
    parser.add_argument("--count", type=int, default=32, help="tiles to time for each length")
    parser.add_argument("--out", type=Path, help="a file to add a line of JSON to for each tile")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", args.dtype == "complex128")

    for length in args.lengths:
        rows = sweep(length, args.dtype, args.inner, args.count)
        best = min(rows, key=lambda row: row["floors"])
        print(
            f"{length:6}: chosen {rows[0]['floors']:.2f} floors, best {best['floors']:.2f} with "
            f"{best['radices']} on {best['lines']} x {best['threads']} threads, {best['load']}",
            flush=True,
        )
        if args.out:
            with args.out.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    main()
