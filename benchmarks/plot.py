"""Draws the group "length-sweeps" of a results.json: floors against length, for each function."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# JAX comes first, so that it lies underneath. The colours differ in lightness too.
_LIBRARIES = {"jax": ("JAX", "#e69f00"), "jaxgpu": ("jaxgpu", "#0060a8")}
_ROUGH = ("prime", "other")
_FLOOR_TICKS = (1, 1.5, 2, 3, 5, 10, 20, 50, 100)


def _dots(colour: str, rough: bool) -> dict[str, Any]:
    face = "none" if rough else colour
    return {"linestyle": "", "marker": "o", "ms": 3.6, "mew": 0.8, "mec": colour, "mfc": face}


def _panel(axes: Axes, row: dict[str, Any]) -> None:
    for library, (_, colour) in _LIBRARIES.items():
        key = f"{library}_floors"
        for rough in (False, True):
            points = [p for p in row["points"] if p[key] and (p["kind"] in _ROUGH) == rough]
            axes.plot(
                [p["length"] for p in points], [p[key] for p in points], **_dots(colour, rough)
            )
    axes.set_title(row["function"], loc="left", fontweight="bold")
    if row["median_speed_up"] is not None:
        summary = (
            f"{len(row['points'])} lengths; speed-up: median {row['median_speed_up']:.2f}, "
            f"least {row['least_speed_up']:.2f} at {row['least_speed_up_length']}"
        )
        axes.set_title(summary, loc="right", fontsize="medium", color="0.3")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.set_ylabel("time / memory floor")
    axes.minorticks_off()
    axes.grid(color="0.9")
    axes.axhline(1, color="0.5", linewidth=0.8, zorder=1.8)
    axes.spines[["top", "right"]].set_visible(False)


def draw(device: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 0.9 + 2.4 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, row in zip(panels, rows, strict=True):
        _panel(axes, row)
    last = panels[-1]
    ticks = [tick for tick in _FLOOR_TICKS if tick <= last.get_ylim()[1]]
    last.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    lengths = [4**k for k in range(1, 11)]
    last.set_xticks(lengths, list(map(str, lengths)))
    last.set_xlabel(f"length (timed on an {device})")
    keys = [(name, colour, False) for name, colour in reversed(_LIBRARIES.values())]
    keys.append(("hollow: the length has a prime factor over 13", "0.3", True))
    handles = [Line2D([], [], label=label, **_dots(colour, rough)) for label, colour, rough in keys]
    figure.legend(
        handles=handles, loc="outside upper center", ncols=3, frameon=False, markerscale=1.6
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="a results.json from `python -m benchmarks`")
    parser.add_argument("out", type=Path, help="the picture to write, such as lengths.png")
    args = parser.parse_args()
    try:
        report = json.loads(args.results.read_text())
        rows = [row for row in report["results"] if row["group"] == "length-sweeps"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read benchmark results from {args.results}: {error}")
    if not rows:
        parser.error(f"{args.results} has no sweeps; run `python -m benchmarks length-sweeps`")
    try:
        draw(report["GPU"], rows).savefig(args.out, dpi=130)
    except (OSError, ValueError) as error:
        parser.error(f"cannot save {args.out}: {error}")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()
