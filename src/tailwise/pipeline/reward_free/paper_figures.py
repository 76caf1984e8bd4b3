"""Rule `plot`: Figures 1 and 2 of Ni, Liu and Lai (2024), and the distributions of the return on their grid."""

from pathlib import Path

import numpy as np

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.problem_figures import draw_returns
from tailwise.pipeline.reward_free.records import Result, final
from tailwise.pipeline.reward_free.summary import read_results
from tailwise.plots.style import save_both
from tailwise.plots.visits import grid_visits

_PAY = {1: "The goal pays 1, and other cells 0", 2: "The goal pays 1, obstacles 0, and other cells 0.5"}


def run(out: Path, evaluations: dict[str, list[Path]], setups: dict[str, int], tau: float) -> None:
    """State visits at `tau` and returns at each τ, for each reward. `setups` numbers those that are the paper's."""
    for reward, folders in evaluations.items():
        by_tau, setup = read_results(folders), setups.get(reward)
        shown = [result for results in by_tau for result in results if result.tau == tau]
        # The paper's raw model is shown, if there is one.
        shown = [result for result in shown if result.seed is None or result.smooth == shown[1].smooth]
        visits = {_heading(result): np.array(result.picture.visits) for result in shown if result.picture}
        title = f"State visits on the true grid under {reward}, τ = {tau:g}"
        if setup:
            title = f"Figure {setup}. {title}\n{_PAY[setup]}"
        figure = grid_visits(visits, title, obstacles=setup == 2)
        save_both(figure, out / "figures" / (f"figure{setup}" if setup else f"visits-{slug(reward)}"))
        draw_returns(out / "figures" / f"returns-{slug(reward)}", reward, [final(results) for results in by_tau])


def _heading(result: Result) -> str:
    if result.certified is None:
        return f"Planned on the true model $P$\n\ntrue CVaR {result.true_cvar:.3f}"
    return (
        f"Planned on $\\hat{{P}}$, {result.transitions:,} transitions\n"
        f"estimate {result.cvar:.2f}, certified [{result.certified[0]:.2f}, {result.certified[1]:.2f}]\n"
        f"true CVaR {result.true_cvar:.3f}"
    )
