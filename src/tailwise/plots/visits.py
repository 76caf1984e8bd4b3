"""Where policies go on the paper's grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from tailwise.arrays import Floats
from tailwise.plots.style import VERMILION, as_text, panels, styled
from tailwise.tasks.grid import GOAL, OBSTACLES, SIZE, START

_RAREST = 1e-3


@styled
def grid_visits(visits: Mapping[str, Floats], title: str, *, obstacles: bool) -> Figure:
    """A map for each entry of `visits`: its heading, and the expected visits of each of the grid's states."""
    figure, axes = panels(1, len(visits), size=(3.1 + 0.9 / len(visits), 4.6), sharey=True)
    figure.set_layout_engine("compressed", h_pad=0.08)
    scale = LogNorm(_RAREST, max(float(each.max()) for each in visits.values()))
    shades = colormaps["Blues"].with_extremes(under="white", bad="white")
    for panel, (heading, counts) in zip(axes, visits.items(), strict=True):
        image = panel.imshow(counts.reshape(SIZE, SIZE).T, shades, scale, origin="lower", interpolation="none")
        marks: dict[str, Any] = {"linestyle": "none", "markeredgecolor": "black", "markeredgewidth": 0.7}
        panel.plot(*START, "o", color="white", markersize=7, label="start", **marks)
        panel.plot(*GOAL, "*", color="gold", markersize=11, label="goal", **marks)
        if obstacles:
            panel.plot(*np.transpose(OBSTACLES), "X", color=VERMILION, markersize=7, label="obstacle", **marks)
        panel.set(title=heading, xlabel="x", xticks=range(0, SIZE, 5), yticks=range(0, SIZE, 5))
        panel.grid(False)
        panel.spines[:].set_visible(True)
    axes[0].set_ylabel("y")
    figure.colorbar(image, ax=axes, shrink=0.8, extend="min", label="Expected visits per episode")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(as_text(title))
    return figure
