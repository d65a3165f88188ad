"""This module draws the manual's chart of speed-ups over JAX."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

_BLUE, _ORANGE = "#0060a8", "#e69f00"
_TICKS = (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)


def speed_ups(panels: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Draws a panel for each device, with a row for each family and a dot for each speed-up."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (device, families) in zip(all_axes, panels.items(), strict=True):
        for row, ratios in enumerate(families.values()):
            axes.plot(ratios, [row] * len(ratios), "o", color=_BLUE, alpha=0.55, markeredgewidth=0)
            if not ratios:
                axes.text(1.15, row, "not measured here", color="0.45", size="small", va="center")
        axes.axvline(1, color=_ORANGE, zorder=1.8)
        axes.set_xscale("log")
        axes.set_yticks(range(len(families)), list(families))
        axes.set_ylim(len(families) - 0.5, -0.5)
        axes.set_title(device, size="medium")
        axes.minorticks_off()
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    least, greatest = all_axes[0].get_xlim()
    ticks = [tick for tick in _TICKS if least <= tick <= greatest]
    all_axes[0].set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    figure.supxlabel("Speed-up over JAX, with one dot for each case", size="medium")
    return figure
