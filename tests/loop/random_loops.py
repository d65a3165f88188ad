"""This module makes random programs around the loops of `random_bodies`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._dtypes import is_inexact
from jaxgpu._loop.tuning import Tuning
from tests.accelerate.checks import loss_of, plain
from tests.fusion.neighbours import CONSUMERS, HALVES, along_axis, resized
from tests.loop.random_bodies import ExactDraw, Loop, converted


def _edited(draw, y):
    """Picks from an axis, pads it or shifts it. That axis is mostly the one of the steps."""
    axis = draw.one_of(0, draw.axis(y.shape))
    size, filler = y.shape[axis], draw.array(resized(y.shape, axis, 1), y.dtype)
    widths = draw.between(0, 2), draw.between(1 - size, 1), draw.between(0, 1)
    return draw.apply(
        pick=lambda: y[along_axis(axis, draw.one_of(0, -1, size // 2))],
        prepend=lambda: jnp.concatenate([filler, y], axis),
        delay=lambda: jnp.concatenate([filler, y[along_axis(axis, slice(-1))]], axis),
        pad=lambda: lax.pad(y, y.dtype.type(3), resized([(0, 0, 0)] * y.ndim, axis, widths)),
        widen=lambda: jnp.broadcast_to(y, (draw.between(1, 2), *y.shape)),
        time_elsewhere=lambda: jnp.moveaxis(y, 0, axis),
    )


def _joined(draw, y, others):
    """Combines a result with another that broadcasts to it, if there is one."""
    alike = [x for x in others if x.shape in (y.shape, y.shape[1:])]
    x = converted(draw.one_of(y, *alike), y.dtype)
    return draw.apply(
        less=lambda: y - x,
        larger=lambda: jnp.where(y.real > x.real, y, x),
        less_flipped=lambda: jnp.flip(y) - x,
        beside=lambda: jnp.concatenate([x.reshape(-1, *y.shape[1:]), y]),
    )


def _after(draw, y, others):
    """Returns the results that follow from one of a loop's, which may have several users."""
    results = []
    for _ in range(draw.one_of(0, 0, 1, 1, 2, 3) if y.ndim and y.dtype != bool else 0):
        results += [y] * draw.chance(0.15)
        if y.dtype.name in HALVES or not y.ndim or draw.chance(0.15):
            y = converted(y, draw.one_of("int16", draw.real))
        else:
            y = draw.step([*CONSUMERS, *[_edited] * 6, *[partial(_joined, others=others)] * 4], y)
    return [*results, y]


def _program(draw, scan, length):
    a = draw.one_of(5, 8, 33, 37) if length < 100 else draw.one_of(5, 8)
    sizes = {"a": a, "b": draw.one_of(1, 2, 6), "c": draw.one_of(a, a, 7), "t": draw.one_of(9, 40)}
    sizes |= {"k": draw.one_of(2, 3), "m": draw.one_of(1, 2, 3)}
    sizes["b"] *= draw.scale
    number = draw.real if draw.is_smooth or draw.chance(0.6) else "int32"
    draw.steps.append(f"{length} steps, {sizes}, {number}")
    finals, ys = Loop(draw, sizes, length, number).run(scan)
    leaves = jax.tree.leaves((finals, ys))
    if draw.chance(0.15):
        draw.steps.append("second loop")
        earlier = [jnp.flip(y) if draw.chance(0.3) else y for y in ys if draw.chance(0.8)]
        leaves = [y for y in leaves if draw.chance(0.3)]
        leaves += jax.tree.leaves(Loop(draw, sizes, length, number).run(scan, earlier))
    used = [y for y in leaves[:-1] if draw.chance(0.7)] + leaves[-1:]
    others = [*leaves, *draw.produced.values()]
    return [each for y in used for each in _after(draw, y, others)]


def _tuning(draw):
    tuning = Tuning(fused_steps=0, launch_seconds=draw.one_of(2e-6, 1e-3))
    options = {
        "schedules": [("direct",), ("staged",), ("staged",)],
        "tile_steps": [(2,), (3,), (4,), (16,)],
        "tile_lanes": [(8,), (16,), (8, 64)],
        "movers": [(64,), (128,)],
        "splits": [(False,), (True,)],
        "batches": [(1,), (2,), (4,)],
        "held_words": [0, 6],
        "small_axis": [4, 8],
        "product_numbers": [0],
    }
    chosen = {name: draw.one_of(*values) for name, values in options.items() if draw.chance(0.6)}
    if chosen.get("schedules") == ("staged",):
        chosen.setdefault("tile_steps", (2,))
    if draw.chance(0.6):
        chosen |= {"parallel_seconds": 0, "parallel_trips": 0}
    return replace(tuning, **chosen)


@dataclass(frozen=True)
class RandomLoop:
    """A RandomLoop is a random program, with the arguments and the tuning to run it with."""

    ours: Callable
    theirs: Callable
    args: list
    tuning: Tuning
    is_exact: bool
    is_compilable: bool
    description: str


def random_loop(seed, real="float32", scale=1, length=None, wrapper=None):
    """Returns the program of a seed. float64 needs JAX's 64-bit mode."""
    choices = ExactDraw([seed, 0], real, False, scale)
    drawn = choices.one_of(*["jit"] * 6, "grad", "grad", "jvp", "vmap")
    steps = choices.one_of(1, 2, 3, 5, 7, 8, 11, 13, 19, 35)
    wrapper, length = wrapper or drawn, length or steps
    new_draw = partial(ExactDraw, [seed, 1], real, wrapper in ("grad", "jvp"), scale)
    first = new_draw()
    results = jax.eval_shape(lambda: _program(first, lax.scan, length))
    args = [make(i) for i, make in enumerate(first.makers)]
    inexact = [i for i, x in enumerate(args) if is_inexact(x)]
    if not (args and (wrapper == "vmap" or (inexact and any(map(is_inexact, results))))):
        wrapper = "jit"
    in_axes = [choices.one_of(None, 0, x.ndim) if i else 0 for i, x in enumerate(args)]
    if wrapper == "vmap":
        args = [
            x if axis is None else np.stack([x, make(len(args) + i)], axis)
            for i, (x, make, axis) in enumerate(zip(args, first.makers, in_axes, strict=True))
        ]

    def jvp(function, *args):
        tangents = [jnp.flip(x) if is_inexact(x) else np.zeros(x.shape, jax.float0) for x in args]
        values, slopes = jax.jvp(function, args, tuple(tangents))
        return values, [y for y in slopes if y.dtype != jax.float0]

    def placed(around, scan):
        function = around(lambda *args: _program(new_draw(args), scan, length))
        return {
            "jit": lambda: function,
            "grad": lambda: jax.grad(loss_of(function), inexact),
            "jvp": lambda: partial(jvp, function),
            "vmap": lambda: jax.vmap(function, in_axes),
        }[wrapper]()

    entry = choices.one_of(
        *[(jaxgpu.accelerate, jaxgpu.scan)] * 3, (jaxgpu.accelerate, lax.scan), (plain, jaxgpu.scan)
    )
    return RandomLoop(
        placed(*entry),
        placed(plain, lax.scan),
        args,
        _tuning(choices),
        wrapper in ("jit", "vmap"),
        first.is_compilable and not (wrapper == "vmap" and "by_data" in first.steps),
        f"seed {seed}, {real}, {wrapper}: {', '.join(first.steps)}",
    )
