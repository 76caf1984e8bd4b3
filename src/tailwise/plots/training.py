"""Training curves of deep learners."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from tailwise.plots.style import GREY, as_text, panels, styled


@styled
def training_curves(
    curves: Mapping[str, pd.DataFrame], limits: Mapping[str, tuple[float | None, float | None]], title: str
) -> Figure:
    """Reward, and each cost's risk and rate against `limits`, from tables with the columns of a run's curve.csv."""
    shown: list[tuple[str, str, float | None]] = [("reward", "reward sum", None)]
    shown += [(f"{name}_risk", f"{name}: upper-tail risk", risk) for name, (risk, _) in limits.items()]
    shown += [(f"{name}_rate", f"{name}: cost rate", rate) for name, (_, rate) in limits.items()]
    columns = min(len(shown), 1 + max(len(limits), 2))
    figure, axes = panels(-(-len(shown) // columns), columns, size=(3.0, 2.5))
    # With two rows, each rate stands under its risk, and the legend under the reward.
    key = axes.pop(columns) if len(shown) > columns else axes[0]
    for panel, (column, heading, limit) in zip(axes, shown, strict=True):
        for label, curve in curves.items():
            panel.plot(curve["steps"] / 1e6, curve[column], label=as_text(label), linewidth=1)
        if limit is not None:
            panel.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="limit")
            panel.set_ylim(bottom=0)
        panel.set_title(as_text(heading))
    key.legend(*axes[min(1, len(axes) - 1)].get_legend_handles_labels())
    key.set_axis_on() if key is axes[0] else key.set_axis_off()
    figure.supxlabel("millions of environment steps")
    figure.suptitle(f"{as_text(title)}: training episodes, with exploration noise")
    return figure
