"""The routes that policies take across the hazard grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tailwise.arrays import Floats
from tailwise.plots.style import BLUE, panels, styled
from tailwise.tasks.hazard_grid import TERRAINS, layout

_GROUNDS = ("white", "#BFE3F5", "#E9C98B", "#9A9A9A")
_FULL_DOT = 75.0


@styled
def routes(visits: Mapping[str, Floats], size: int) -> Figure:
    """A map for each entry of `visits`: its heading, and the expected visits of each state."""
    terrain, start, goal = layout(size)
    figure, axes = panels(1, len(visits), size=(3.5, 4.6))
    figure.set_layout_engine("compressed", h_pad=0.1)
    x, y = np.indices(terrain.shape).reshape(2, -1)
    marks: dict[str, Any] = {"linestyle": "none", "markeredgecolor": "black", "markeredgewidth": 0.7}
    for panel, (heading, counts) in zip(axes, visits.items(), strict=True):
        panel.imshow(terrain.T, ListedColormap(_GROUNDS), vmin=0, vmax=len(_GROUNDS) - 1, origin="lower")
        seen, area = counts > 1e-3, _FULL_DOT * (21 / size) ** 2
        panel.scatter(x[seen], y[seen], area * np.minimum(counts[seen], 1), BLUE, linewidths=0, label="area: visits")
        panel.plot(*start, "o", color="white", markersize=9, label="start", **marks)
        panel.plot(*goal, "*", color="gold", markersize=15, label="goal", **marks)
        panel.set(title=heading, xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    grounds = [Patch(color=colour, label=name) for name, colour in zip(TERRAINS[1:], _GROUNDS[1:], strict=True)]
    figure.legend(handles=[*axes[0].get_legend_handles_labels()[0], *grounds], loc="outside lower center", ncols=6)
    figure.suptitle("The best routes across the hazard grid, under limits on the total cost")
    return figure
