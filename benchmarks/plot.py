"""This module draws the manual's chart of whole programs' speed-ups over JAX."""

from collections.abc import Mapping

from matplotlib.figure import Figure

_BLUE, _ORANGE = "#0060a8", "#e69f00"


def speed_ups(programs: Mapping[str, float], device: str) -> Figure:
    """Draws a bar for each program's speed-up, from the bottom upwards, and a line for JAX."""
    figure = Figure(figsize=(8, 1.1 + 0.18 * len(programs)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(programs), list(programs.values()), color=_BLUE, height=0.7)
    axes.bar_label(bars, fmt="{:.3g}", padding=3, size="small")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    line = axes.axvline(1, color=_ORANGE, linewidth=2)
    axes.legend([bars, line], ["With accelerate", "JAX alone"], loc="lower right", frameon=False)
    axes.set_title(f"Unchanged JAX programs on an {device}", size="medium")
    axes.set_xlabel("Speed-up over JAX, on a logarithmic scale")
    axes.margins(x=0.08, y=0.01)
    axes.set_xlim(left=0.9)
    axes.tick_params(axis="y", length=0, labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
