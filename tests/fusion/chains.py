"""This module makes random programs for each route: producers, operations, and then consumers.

A program draws its choices while it is traced, from a generator that starts afresh at each trace.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._conv.cuda import tuning as conv_tuning
from jaxgpu._dtypes import is_inexact
from jaxgpu._fft.algorithms import Dft
from jaxgpu._fft.cuda import tuning as fft_tuning
from jaxgpu._rewrite.fusion import tuning as fusion_tuning
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda import tuning as scan_tuning
from tests.accelerate.checks import loss_of
from tests.fft.cuda_plans import PIPELINE, PLANE, SMALL_CACHE, dfts_of, has_launch
from tests.fusion.neighbours import (
    CONSUMERS,
    Draw,
    moved,
)
from tests.fusion.operations import (
    CONVOLUTIONS,
    SCANS,
    TRANSFORMS,
    combine,
    filtered,
    fourier,
    loop,
    readout,
    shifted_scan,
    spectral,
)
from tests.gpu.family import has_schedule

_MOST_ELEMENTS = 2**19


@dataclass(frozen=True)
class Route:
    """A Route is some operations, with sizes and tunings that reach one kind of the GPU's plans."""

    operations: tuple[Callable, ...]
    lengths: tuple[tuple[int, ...], ...]
    """The operation's own axes have one of these sets of lengths."""
    tunings: tuple = ()
    batches: tuple[tuple[int, int], ...] = ((1, 1), (3, 1), (6, 1), (1, 4), (2, 3), (3, 8))
    """So many lines lie before those axes, and so many after."""
    has_plan: Callable = lambda program: True
    """This says whether a Program is of the kind that the route is meant to reach."""

    def apply(self, draw):
        draw.tunings += self.tunings
        lengths, (outer, inner) = draw.one_of(*self.lengths), draw.one_of(*self.batches)
        outer *= max(1, min(draw.scale, _MOST_ELEMENTS // (math.prod(lengths) * outer * inner)))
        before = [2, outer // 2] if outer % 2 == 0 and draw.chance() else [outer] * (outer > 1)
        shape = (*before, *lengths, *[inner] * (inner > 1))
        axes = tuple(range(len(before), len(before) + len(lengths)))
        axes = tuple(axes[i] for i in draw.order(len(axes))) if draw.chance(0.2) else axes
        return draw.step(self.operations, draw.produce, shape, axes)


def _tiled(**changes):
    fixed = {"small_line_threads": 0, "tile_bytes": 16384, "tile_loop_tiles": 1}
    return (scan_tuning.Tuning(**fixed | changes, workspace_share=1),)


def _sequences(count):
    return _tiled(chained_sequences=count, narrow_chained_sequences=count)


def _three_pass(draw, *args):
    return draw.step([partial(each, method="three_pass") for each in SCANS], *args)


_LINES = ((2,), (7,), (12,), (16,), (30,), (45,), (64,), (100,), (256,))
_PLANES = ((4, 6), (9, 5), (16, 16), (32, 64), (15, 20), (4, 5, 6), (8, 3, 7))
_PRIMES = ((83,), (166,), (263,), (4099,), (6, 263))
_LONG = ((1001,), (2002,), (512,), (1262,), (40, 36))
_ROWS = ((5, 1), (7, 1))
_STRIPS = replace(SMALL_CACHE, group_bytes=2**17, max_group_bytes=2**18, max_pass_points=80)
_SMALL_CACHE_CONVOLUTIONS = conv_tuning.Tuning(transforms=SMALL_CACHE)
_HAS_PIPELINE = has_launch(PIPELINE)
_SEVERAL_PASSES = (fft_tuning.Tuning(max_pass_points=16),)
_STEPS = ((5,), (16,), (33,), (64,), (127,))
_TILES = {"lengths": ((5001,), (8200,)), "batches": ((3, 1), (2, 4), (1, 5))}
_WIDE = {"lengths": ((200,), (301,)), "batches": ((2, 131), (1, 256))}


def _has_dft(dft):
    return lambda program: hasattr(program.algorithm, "axes") and dft in dfts_of(program)


def _scans(schedule, operations=SCANS, **fields):
    return Route(operations, has_plan=has_schedule(schedule), **fields)


ROUTES = {
    "lines": Route(TRANSFORMS, _LINES),
    "several axes": Route(TRANSFORMS, _PLANES),
    "planes": Route((fourier,), ((32, 64), (64, 64)), (), ((301, 1),), has_launch(PLANE)),
    "rader": Route(TRANSFORMS, ((101,), (202,), (1009,), (12, 101)), has_plan=_has_dft(Dft.RADER)),
    "bluestein": Route(TRANSFORMS, _PRIMES, has_plan=_has_dft(Dft.BLUESTEIN)),
    "passes": Route(TRANSFORMS, _LONG, _SEVERAL_PASSES, has_plan=lambda p: len(p.launches) > 2),
    "pipelines": Route(TRANSFORMS, ((30000,), (200, 150)), (SMALL_CACHE,), _ROWS, _HAS_PIPELINE),
    "strips": Route(
        (fourier,), ((1000,),), (_STRIPS,), ((2, 96),), has_launch(PIPELINE, in_strips=True)
    ),
    "convolutions": Route(CONVOLUTIONS[:2], _LINES[1:] + _PLANES),
    "long convolutions": Route(
        CONVOLUTIONS, ((20001,), (32768,)), (_SMALL_CACHE_CONVOLUTIONS,), _ROWS, _HAS_PIPELINE
    ),
    "products": Route((spectral,), _LINES + _PRIMES[:2]),
    "products of planes": Route((spectral,), _PLANES),
    "small scans": Route(SCANS, _STEPS),
    "shifted scans": Route((shifted_scan,), _STEPS),
    "whole lines": _scans(
        Schedule.ONE_TILE, lengths=_STEPS, tunings=_tiled(), batches=((37, 1), (5, 3), (2, 40))
    ),
    "tile loops": _scans(Schedule.TILE_LOOP, tunings=_tiled(tile_loop_tiles=10**9), **_TILES),
    "chained scans": _scans(Schedule.CHAINED, tunings=_sequences(1), **_TILES),
    "look-backs": _scans(Schedule.LOOK_BACK, tunings=_sequences(10**9), **_TILES),
    "strips of scans": Route(SCANS[:2], tunings=_sequences(10**9), **_WIDE),
    "three passes": _scans(Schedule.THREE_PASS, (_three_pass,), tunings=_tiled(), **_TILES),
    "serial scans": _scans(
        Schedule.THREE_PASS_SERIAL,
        (partial(combine, sizes=(7,)),),
        lengths=((101,),),
        batches=((1, 3), (2, 1)),
    ),
    "serial lines": _scans(
        Schedule.SERIAL, (partial(combine, sizes=(7,)),), lengths=((4,),), batches=((2, 3), (4, 1))
    ),
    "readouts": Route((readout,), (*_STEPS, (700,)), _tiled()),
    "loops": Route((loop,), _LINES[2:] + _PLANES),
    "loops of passes": Route((loop,), _LONG, _SEVERAL_PASSES),
}

# With these, small arrays meet the cuts that large ones do, and more code is fused than would pay.
_FUSION_TUNINGS = (
    *[fusion_tuning.Tuning()] * 2,
    fusion_tuning.Tuning(launch_bytes=0, cached_bytes=0),
    fusion_tuning.Tuning(launch_bytes=2**40, cached_bytes=2**40, instruction_bytes=0),
)


def _body(route, draw):
    results = jax.tree.leaves(route.apply(draw))
    y = results[0]
    if y.ndim and 1 < y.shape[-1] <= 256 and is_inexact(y) and draw.chance(0.25):
        y = draw.step(CONSUMERS[:2], y) if draw.chance() else moved(draw, y)

        def operand(shape, dtype):
            x = y if dtype.kind == "c" else y.real + y.imag
            return x.astype(dtype)

        second = draw.one_of(
            lambda: jnp.fft.ifft(y),
            lambda: jnp.cumsum(y, draw.axis(y.shape)),
            lambda: filtered(draw, operand, y.shape, (y.ndim - 1,)),
        )
        results[0] = second()
    return [each for y in results for each in draw.consume(y)]


@dataclass(frozen=True)
class Chain:
    """A Chain is a random program, with the arguments and the tunings to run it with."""

    placement: Callable
    """This takes `accelerate` or a stand-in for it, and returns the program."""
    args: list
    tunings: list
    description: str


def chain(route, seed, real="float32", scale=1):
    """Returns the program of a seed, for one of ROUTES. float64 needs JAX's 64-bit mode."""
    entropy = [seed, *route.encode()]
    choices = Draw([*entropy, 0], real, False, scale)
    wrapper = choices.one_of(*["jit"] * 6, "grad inside", "grad outside", "vmap")
    new_draw = partial(Draw, entropy, real, "grad" in wrapper, scale)
    first = new_draw()
    jax.eval_shape(lambda: _body(ROUTES[route], first))
    args = [make(i) for i, make in enumerate(first.makers)]
    inexact = [i for i, x in enumerate(args) if is_inexact(x)]
    wrapper = wrapper if inexact else "jit"
    in_axes = [choices.one_of(None, 0, x.ndim) if i else 0 for i, x in enumerate(args)]
    if wrapper == "vmap":
        args = [
            x if axis is None else np.stack([x, make(len(args) + i)], axis)
            for i, (x, make, axis) in enumerate(zip(args, first.makers, in_axes, strict=True))
        ]

    def function(*args):
        return _body(ROUTES[route], new_draw(args))

    placements = {
        "jit": lambda a: a(function),
        "grad inside": lambda a: a(jax.grad(loss_of(function), inexact)),
        "grad outside": lambda a: jax.grad(a(loss_of(function)), inexact),
        "vmap": lambda a: jax.vmap(a(function), in_axes),
    }
    tunings = [ALWAYS, choices.one_of(*_FUSION_TUNINGS), *first.tunings]
    description = f"{route}, seed {seed}, {real}, {wrapper}: {', '.join(first.steps)}"
    return Chain(placements[wrapper], args, tunings, description)
