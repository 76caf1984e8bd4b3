"""Groups of deep runs side by side: their training curves, and how they end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from tailwise.plots.style import GREY, VERMILION, as_text, panels, series, styled

_MARKS_PER_LINE = 6
_SMOOTHING_PARTS = 20


@dataclass(frozen=True)
class Block:
    """One task's runs, by the legend's labels. A label without runs keeps its colour, and is greyed in the legend.

    `limits` has each cost's bound on the risk and on the rate, and `curves` the columns of a run's curve.csv.
    `outcomes` has each run's largest share of a limit, and its reward.
    """

    title: str
    limits: Mapping[str, tuple[float, float | None]]
    curves: Mapping[str, Sequence[pd.DataFrame]]
    outcomes: Mapping[str, Sequence[tuple[float, float]]]


def headed(figure: Figure, title: str, warning: str) -> Figure:
    """Give a figure its title, and at its foot any `warning` that it does not show the whole, current study."""
    figure.suptitle(as_text(title))
    if warning:
        figure.supxlabel(as_text(warning), color=VERMILION, fontweight="bold")
    return figure


def show_missing(panel: Axes) -> None:
    panel.text(0.5, 0.5, "no run yet", ha="center", va="center", color=GREY, transform=panel.transAxes)
    panel.set(xticks=[], yticks=[])


@styled
def curve_rows(blocks: Sequence[Block], title: str, warning: str = "") -> Figure:
    """A row for each block: reward and cost rates over training. Lines are means over seeds, and bands their range."""
    shown = [_quantities(block.limits) for block in blocks]
    columns = max(3, *map(len, shown))
    figure = Figure(figsize=(2.7 * columns + 2.9, 2.3 * len(blocks) + 0.7), layout="constrained")
    grid = figure.subplots(len(blocks), columns + 1, squeeze=False, width_ratios=[1] * columns + [1.15])
    for block, quantities, (*axes, key) in zip(blocks, shown, grid, strict=True):
        for panel, (column, heading, limit) in zip(axes, quantities, strict=False):
            panel.set_title(as_text(heading))
            if any(block.curves.values()):
                _draw_curves(panel, block, column, limit)
            else:
                show_missing(panel)
        for panel in (*axes[len(quantities) :], key):
            panel.set_axis_off()
        _legend(key, block, "-", loc="center left", title=as_text(block.title), title_fontproperties={"weight": "bold"})
    subtitle = (
        f"Episodes with exploration noise, smoothed over 1/{_SMOOTHING_PARTS} of a run. "
        "Lines are means over seeds, bands their range, dashes limits."
    )
    return headed(figure, f"{title}\n{subtitle}", warning)


@styled
def outcomes(blocks: Sequence[Block], title: str, warning: str = "") -> Figure:
    """A panel for each block and a mark for each run. Those left of the dashes keep every limit."""
    columns = min(len(blocks), 2)
    rows = -(-len(blocks) // columns)
    figure, axes = panels(rows, 2 * columns, size=(3.1, 2.5 + 0.6 / rows), width_ratios=[1.2, 1] * columns)
    for block, panel, key in zip(blocks, axes[::2], axes[1::2], strict=False):
        panel.set_title(as_text(block.title), fontweight="bold")
        _legend(key, block, "", loc="center left")
        if not any(block.outcomes.values()):
            show_missing(panel)
            continue
        for position, points in enumerate(block.outcomes.values()):
            if points:
                panel.plot(*np.transpose(points), linestyle="", markersize=6, alpha=0.85, **series(position))
        panel.axvline(1, color=GREY, linestyle="--", linewidth=1)
        _scale_to_limit(panel, "x", 1.0)
        panel.set(xlabel="largest share of a limit used", ylabel="reward sum")
    for panel in (*axes[1::2], *axes[2 * len(blocks) :]):
        panel.set_axis_off()
    return headed(figure, f"{title}\nFresh episodes. Left of the dashes, a run keeps every limit.", warning)


def _quantities(limits: Mapping[str, tuple[float, float | None]]) -> list[tuple[str, str, float | None]]:
    """The paper plots rates. A cost's risk is shown too where there is room, or where its rate has no limit."""
    shown: list[tuple[str, str, float | None]] = [("reward", "reward sum", None)]
    for name, (bound, rate) in limits.items():
        if rate is not None or len(limits) == 1:
            shown.append((f"{name}_rate", f"{name}: cost rate", rate))
        if rate is None or len(limits) == 1:
            shown.append((f"{name}_risk", f"{name}: upper-tail risk", bound))
    return shown


def _draw_curves(panel: Axes, block: Block, column: str, limit: float | None) -> None:
    for position, curves in enumerate(block.curves.values()):
        if not curves:
            continue
        # Seeds may log at different steps, or, if some are stale, for different lengths. None is extended.
        steps = np.unique(np.concatenate([curve["steps"] for curve in curves]))
        values = np.array([np.interp(steps, run["steps"], _smoothed(run[column]), np.nan, np.nan) for run in curves])
        style = series(position)
        every = max(len(steps) // _MARKS_PER_LINE, 1)
        marks = (position * every // len(block.curves), every)
        layer = 2 + len(block.curves) - position
        panel.plot(steps / 1e6, np.nanmean(values, axis=0), linewidth=1, markevery=marks, zorder=layer, **style)
        if len(curves) > 1:
            low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
            panel.fill_between(steps / 1e6, low, high, color=style["color"], alpha=0.15, linewidth=0)
    panel.set_xlabel("millions of steps")
    if limit is not None:
        panel.axhline(limit, color="black", linestyle="--", linewidth=1, zorder=20)
        _scale_to_limit(panel, "y", limit)


def _smoothed(values: "pd.Series[float]") -> "pd.Series[float]":
    return values.rolling(max(len(values) // _SMOOTHING_PARTS, 1), min_periods=1, center=True).mean()


def _scale_to_limit(panel: Axes, name: str, limit: float) -> None:
    """Include 0. If values go far beyond the limit, the axis turns logarithmic there, to keep the limit legible."""
    bottom = min(1.15 * getattr(panel.dataLim, f"{name}min"), -0.03 * limit)
    top = max(getattr(panel.dataLim, f"{name}max"), limit)
    if top > 5 * limit:
        getattr(panel, f"set_{name}scale")("symlog", linthresh=limit, linscale=0.7)
        axis = getattr(panel, f"{name}axis")
        base = 2 if top < 20 * limit else 4
        axis.set_ticks([0, *(limit * base**power for power in range(int(np.emath.logn(base, top / limit)) + 1))])
        axis.set_ticks([], minor=True)
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.set(**{f"{name}lim": (bottom, 1.15 * top)})


def _legend(panel: Axes, block: Block, line: Literal["-", ""], **placing: Any) -> None:
    handles = [Line2D([], [], linestyle=line, **series(position)) for position in range(len(block.outcomes))]
    legend = panel.legend(handles, list(map(as_text, block.outcomes)), alignment="left", fontsize=8, **placing)
    for handle, text, runs in zip(legend.get_lines(), legend.get_texts(), block.outcomes.values(), strict=True):
        if not runs:
            handle.set_alpha(0.25)
            text.set(color=GREY, fontstyle="italic")
