"""The passes of a transform that is split into factors.

With n = n1 n2 n3, the first pass transforms the input's columns of n1 points and writes them as
rows, in digit-reversed order. Each later pass then twiddles and transforms its columns where they
lie, so the target itself can often be the only intermediate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, strided
from jaxgpu._fft.cuda.arrays import End
from jaxgpu._fft.cuda.as_complex import Reduction
from jaxgpu._fft.cuda.methods import Method, shifted
from jaxgpu._fft.cuda.passes import Pass


def overwrites(source: End, target: End) -> bool:
    """Whether a pass over whole lines may work in place."""
    layouts = {(end.array.view, end.array.itemsize) for end in (source, target)}
    return len(layouts) == 1 and source.array.keeps_lines and target.array.keeps_lines


def passes(reduction: Reduction, split: Sequence[Method]) -> list[Pass]:
    n, source, target = reduction.points, reduction.source, reduction.target
    untangled, split = n if reduction.untangles else None, shifted(split, reduction.shift)
    if len(split) == 1:
        in_place = overwrites(source, target)
        return [Pass(split[0], source, target, in_place=in_place, untangled=untangled)]

    # Adapters that give a complex array its values leave them at their positions.
    holds = target.array.itemsize == target.array.precision.itemsize and target.array.is_complex
    holds = holds and target.array.is_plain and target.array.view.length >= n
    between = replace(target.array, size=n) if holds else target.array.scratch(n)
    factors = [method.points for method in split]

    load = source.through(strided(source.adapter, factors[0], n // factors[0]))
    rows = strided(HOLE, factors[0], 1)
    if len(split) == 3:
        rows = adapters.at(HOLE, "Transposed", *factors)
    store = End(between, rows, is_dense=len(split) == 2 and between.view.length == n)
    result = [Pass(split[0], load, store, n // factors[0], loads_rows=False)]
    for index, method in enumerate(split[1:], start=1):
        place = method.points, math.prod(factors[:index])
        columns = End(between, strided(HOLE, *place))
        load = columns.through(adapters.twiddled(columns.adapter, *place, between.precision))
        result.append(Pass(method, load, columns, n // method.points, False, False, in_place=True))

    if len(split) == 3:
        result[1] = replace(result[1], kept_apart=factors[0])
    bins = adapters.head(target.adapter, n + 1) if untangled else target.adapter
    last = target.through(strided(bins, *place))
    result[-1] = replace(result[-1], target=last, in_place=holds, untangled=untangled)
    return result
