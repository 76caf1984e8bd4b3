"""One task under several risk measures: what each earns, and how its cost rate is distributed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tailwise.arrays import Floats
from tailwise.plots.comparison import headed, show_missing
from tailwise.plots.style import GREY, as_text, series, styled

PERCENTILES = {50: ":", 75: "-.", 90: "--", 99: "-"}
_OFFSETS = ((5, -12), (-22, 5), (7, -1))  # of each family's labels, which would collide where families do alike


@dataclass(frozen=True)
class Level:
    """The runs under one spectrum: each one's mean reward, and the cost rate of each of its episodes."""

    name: str
    label: str
    rewards: Sequence[float]
    rates: Sequence[Floats]


@styled
def risk_measures(
    families: Mapping[str, Sequence[Level]], limit: float | None, title: str, warning: str = ""
) -> Figure:
    """On the left, reward against cost rate. On the right, a row of histograms for each family of spectra."""
    rows, columns = len(families), max(map(len, families.values()))
    figure = Figure(figsize=(5.2 + 2.6 * columns, max(1.9 * rows, 3) + 0.9), layout="constrained")
    grid = figure.add_gridspec(rows, 1 + columns, width_ratios=[1.8] + [1] * columns)
    _draw_trade_off(figure.add_subplot(grid[:, 0]), families, limit)
    edges = _edges(
        [np.concatenate(level.rates) for levels in families.values() for level in levels if level.rates], limit
    )
    first = None
    for row, levels in enumerate(families.values()):
        for column, level in enumerate(levels):
            panel = figure.add_subplot(grid[row, 1 + column], sharey=first if level.rates else None)
            panel.set_title(as_text(level.label), fontsize=9)
            if not level.rates:
                show_missing(panel)
                continue
            _draw_distribution(panel, np.concatenate(level.rates), edges, series(row)["color"])
            first = first or panel
    if first:
        figure.legend(*first.get_legend_handles_labels(), title="percentile", loc="outside right center")
    return headed(figure, title, warning)


def _draw_trade_off(panel: Axes, families: Mapping[str, Sequence[Level]], limit: float | None) -> None:
    panel.set_title("small marks are seeds, and large ones their means", fontsize=9)
    for position, (family, levels) in enumerate(families.items()):
        style, means = series(position), []
        for level in (level for level in levels if level.rates):
            rates = [episodes.mean() for episodes in level.rates]
            panel.plot(rates, level.rewards, linestyle="", markersize=3, alpha=0.5, **style)
            means.append((float(np.mean(rates)), float(np.mean(level.rewards))))
            offset = _OFFSETS[position % len(_OFFSETS)]
            panel.annotate(level.name, means[-1], offset, textcoords="offset points", color=style["color"], fontsize=8)
        if means:
            panel.plot(*np.transpose(means), linewidth=1, markersize=7, label=as_text(family), **style)
    if not panel.lines:
        show_missing(panel)
        return
    if limit is not None:
        panel.axvline(limit, color=GREY, linestyle="--", linewidth=1, label="limit on the rate")
    panel.set(xlabel="mean cost rate", ylabel="reward sum", xlim=(min(1.15 * panel.dataLim.xmin, 0), None))
    panel.legend()


def _edges(samples: Sequence[Floats], limit: float | None) -> Floats:
    """Bins that end a little past the highest marked percentile, or one stuck robot would squeeze all else into one."""
    shown = np.concatenate([[0.0, limit or 0.0], *samples])
    highest = max([0.0, limit or 0.0, *(np.percentile(rates, max(PERCENTILES)) for rates in samples)])
    shown = np.minimum(shown, 1.4 * highest) if highest else shown
    return np.histogram_bin_edges(shown if shown.any() else [0, 1], 40)


def _draw_distribution(panel: Axes, rates: Floats, edges: Floats, colour: str) -> None:
    shares = np.histogram(np.minimum(rates, edges[-1]), edges)[0] / len(rates)
    panel.stairs(shares, edges, fill=True, color=colour, alpha=0.7)
    for percentile, line in PERCENTILES.items():
        panel.axvline(np.percentile(rates, percentile), color="black", linestyle=line, linewidth=0.9, label=percentile)
    overflow = f"; last bin up to {rates.max():.2g}" if rates.max() > edges[-1] else ""
    panel.set(yscale="log", xlabel=f"cost rate{overflow}", ylabel="share of episodes")
