"""Forward DFTs of awkward lengths, as circular convolutions."""

from typing import TYPE_CHECKING

from jaxgpu._fft import tables
from jaxgpu._fft.cpu.builder import Builder
from jaxgpu._fft.cpu.views import Points
from jaxgpu._fft.scaling import response_shift

if TYPE_CHECKING:
    from jaxgpu._fft.cpu.in_tile import InTile


def bluestein(
    builder: Builder,
    to: Points,
    source: Points,
    length: int,
    shift: int,
    prepared: tuple[Points, Points] | None = None,
) -> None:
    """The chirp and its filter's spectrum are tables, unless they have been `prepared`."""
    back = response_shift(shift, to.count)
    chirp, response = prepared or map(
        Points.of_table, tables.chirp_tables(to.count, length, back, builder.plan.precision)
    )
    spectrum = builder.new(length)
    builder.dft(spectrum, source, before=chirp, after=response, shift=shift)
    builder.dft(to, spectrum, sign=1, after=chirp, shift=back)


def rader(tile: "InTile", to: Points, source: Points, shift: int) -> None:
    """In the order of a generator's powers, all but the first point correlate with the roots."""
    back = response_shift(shift, to.count)
    powers, response = tables.rader_tables(to.count, back, tile.plan.precision)
    first, total, rest = tile.new(1), tile.new(1), tile.new(powers.size)
    tile.copy(first, source[:1], (2.0**-shift,) * 2)
    tile.permute(rest, source, powers, scatters=False)
    tile.dft(rest, rest, shift=shift)
    tile.add(total, rest[:1], first)
    tile.product(rest, rest, Points.of_table(response))
    tile.copy(first, first, (2.0**back,) * 2)
    tile.add(rest[:1], rest[:1], first)
    tile.dft(rest, rest, shift=back)
    tile.permute(to, rest, powers, scatters=True)
    tile.copy(to[:1], total)
