"""Where policies go on the hazard grid, and on the grid of Ni, Liu and Lai."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tailwise.arrays import Floats
from tailwise.plots.style import BLUE, VERMILION, as_text, panels, styled
from tailwise.tasks.grid import GOAL, OBSTACLES, SIZE, START
from tailwise.tasks.hazard_grid import TERRAINS, layout

_GROUNDS = ("white", "#BFE3F5", "#E9C98B", "#9A9A9A")
_FULL_DOT = 75.0
# Fewer expected visits than this are not drawn.
_RAREST = 1e-3
_OUTLINED: dict[str, Any] = {"linestyle": "none", "markeredgecolor": "black", "markeredgewidth": 0.7}


@styled
def routes(visits: Mapping[str, Floats], size: int) -> Figure:
    """A map for each entry of `visits`: its heading, and the expected visits of each state."""
    terrain, start, goal = layout(size)
    figure, axes = panels(1, len(visits), size=(3.5, 4.6))
    figure.set_layout_engine("compressed", h_pad=0.1)
    x, y = np.indices(terrain.shape).reshape(2, -1)
    for panel, (heading, counts) in zip(axes, visits.items(), strict=True):
        panel.imshow(terrain.T, ListedColormap(_GROUNDS), vmin=0, vmax=len(_GROUNDS) - 1, origin="lower")
        seen, area = counts > _RAREST, _FULL_DOT * (21 / size) ** 2
        panel.scatter(x[seen], y[seen], area * np.minimum(counts[seen], 1), BLUE, linewidths=0, label="area: visits")
        _mark_ends(panel, start, goal, (9, 15))
        panel.set(title=heading, xticks=[], yticks=[])
    grounds = [Patch(color=colour, label=name) for name, colour in zip(TERRAINS[1:], _GROUNDS[1:], strict=True)]
    figure.legend(handles=[*axes[0].get_legend_handles_labels()[0], *grounds], loc="outside lower center", ncols=6)
    figure.suptitle("The best routes across the hazard grid, under limits on the total cost")
    return figure


@styled
def grid_visits(visits: Mapping[str, Floats], title: str, *, obstacles: bool) -> Figure:
    """A map for each entry of `visits`: its heading, and the expected visits of each of the grid's states."""
    figure, axes = panels(1, len(visits), size=(3.1 + 0.9 / len(visits), 4.6), sharey=True)
    figure.set_layout_engine("compressed", h_pad=0.08)
    scale = LogNorm(_RAREST, max(float(each.max()) for each in visits.values()))
    shades = colormaps["Blues"].with_extremes(under="white", bad="white")
    for panel, (heading, counts) in zip(axes, visits.items(), strict=True):
        image = panel.imshow(counts.reshape(SIZE, SIZE).T, shades, scale, origin="lower", interpolation="none")
        _mark_ends(panel, START, GOAL, (7, 11))
        if obstacles:
            panel.plot(*np.transpose(OBSTACLES), "X", color=VERMILION, markersize=7, label="obstacle", **_OUTLINED)
        panel.set(title=heading, xlabel="x", xticks=range(0, SIZE, 5), yticks=range(0, SIZE, 5))
        panel.grid(False)
    axes[0].set_ylabel("y")
    figure.colorbar(image, ax=axes, shrink=0.8, extend="min", label="Expected visits per episode")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(as_text(title))
    return figure


def _mark_ends(panel: Axes, start: tuple[int, int], goal: tuple[int, int], sizes: tuple[int, int]) -> None:
    panel.plot(*start, "o", color="white", markersize=sizes[0], label="start", **_OUTLINED)
    panel.plot(*goal, "*", color="gold", markersize=sizes[1], label="goal", **_OUTLINED)
    panel.spines[:].set_visible(True)
