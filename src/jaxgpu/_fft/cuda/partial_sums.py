"""This module makes the launch that finishes a sum over a batch, from csrc/cuda/fft/batches.cuh."""

import math
from collections.abc import Sequence

from jaxgpu._fft.cuda.kernels import FftLaunch, KernelKind
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program import stub
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Buffer, Scalar, read, write
from jaxgpu._program.sizes import ceil_div, strides
from jaxgpu._program.stub import template


def digits(sizes: Sequence[int], axis_strides: Sequence[int]) -> Expression:
    """Returns the Digits of csrc/cuda/fft/batches.cuh for axes with those sizes and strides."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(sizes, axis_strides, strict=True):
        if size == 1:
            continue
        joins = merged and merged[-1][1] == stride * size
        merged.append((size * merged.pop()[0] if joins else size, stride))
    found = [
        (math.prod(size for size, _ in merged[i + 1 :]), size if i else 0, stride)
        for i, (size, stride) in enumerate(merged)
        if stride
    ]
    # A lone digit has run-time arguments, and so serves any batch. Several digits are compiled in,
    # since a kernel can have only so many arguments.
    given = ((Scalar(n) if n > 1 and len(found) == 1 else n for n in each) for each in found)
    return aggregate(template("Digits", len(found)), *(aggregate("Digit", *each) for each in given))


def adding_launch(
    partials: Buffer, shape: Sequence[int], sums: Buffer, result: Sequence[int], tuning: Tuning
) -> FftLaunch:
    """Returns the launch that sums an array of that `shape` along the axes where `result` has 1."""
    kind, block = KernelKind.ADD_PARTIAL_SUMS, tuning.adding_block
    summed = [n // m for n, m in zip(shape, result, strict=True)]
    count, terms = math.prod(result), math.prod(summed)
    rows = floor_power_of_two(min(tuning.adding_rows, terms, tuning.adding_threads // count))
    launch = stub.launch(
        f"jaxgpu_{kind.value}",
        header="cuda/fft/batches.cuh",
        function=template(kind.value, block),
        arguments=[
            read(partials),
            write(sums),
            *map(Scalar, (count, terms, rows)),
            *(digits(sizes, strides(shape)) for sizes in (result, summed)),
        ],
        grid=ceil_div(count, block // rows),
        block=block,
        shared_bytes=block * partials.dtype.itemsize,
    )
    return FftLaunch(**vars(launch), kind=kind)
