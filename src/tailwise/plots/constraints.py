"""SRCPO's convergence, and what a limit costs in reward."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tailwise.arrays import Floats
from tailwise.plots.style import BLUE, COLOURS, GREY, VERMILION, as_text, panels, series, styled

_SHOWN_BETAS = 6


@styled
def convergence(
    history: Mapping[str, Floats],
    optimum: float,
    limits: Sequence[tuple[str, float]],
    best_beta: Sequence[float],
    title: str = "",
) -> Figure:
    """Reward, risks and sampler. `history` has the fields of SRCPO's `History`; `limits` are names and bounds."""
    figure, (rewards, risks, sampler) = panels(1, 3, size=(3.7, 3.3), sharex=True)
    t = np.arange(1, len(history["reward"]) + 1)
    rewards.plot(t, history["reward"], color=BLUE, label="mean over the sampler")
    best = np.where(np.isfinite(history["best"]), history["best"], np.nan)
    rewards.plot(t, best, color=VERMILION, label="best within the limits")
    rewards.axhline(optimum, color=GREY, linestyle="--", linewidth=1, label=f"exact solver, {optimum:.5g}")
    rewards.set(title="Reward", ylabel="Mean total reward", xscale="log")

    for position, (name, bound) in enumerate(limits):
        colour = COLOURS[position % len(COLOURS)]
        risks.plot(t, history["risks"][:, position], color=colour, label=as_text(name))
        risks.axhline(bound, color=colour, linestyle="--", linewidth=1, label=f"its limit, {bound:g}")
    risks.set(title="Risk, as a mean over the sampler", ylabel="Upper-tail risk")

    shown = np.sort(np.argsort(-history["sampler"].max(axis=0), kind="stable")[:_SHOWN_BETAS])
    for index in shown:
        beta = history["betas"][index]
        exact = len(beta) == len(best_beta) and np.allclose(beta, best_beta)
        label = f"β = {', '.join(f'{value:.3g}' for value in beta)}" if len(beta) else "a mean has no β"
        sampler.plot(t, history["sampler"][:, index], label=label + " (exact solver's)" * bool(exact and len(beta)))
    sampler.set(title="Sampler", ylabel="Chance of β", ylim=(-0.03, 1.03))
    for panel in (rewards, risks, sampler):
        panel.set_xlabel("Iteration")
        panel.legend(fontsize=8)
    figure.suptitle(as_text(title))
    return figure


@styled
def frontier(curves: Mapping[str, Sequence[tuple[float, float]]], cost: str, objective: str, title: str) -> Figure:
    """For each spectrum's name, its (limit, best value of the `objective`) points."""
    figure, (panel,) = panels()
    for position, (name, points) in enumerate(curves.items()):
        panel.plot(*np.reshape(points, (-1, 2)).T, label=as_text(name), **series(position))
    panel.set(xlabel=f"Limit on the upper-tail risk of total {as_text(cost)}", ylabel=f"Best {objective}")
    panel.set_title(as_text(title))
    panel.legend(title="Spectrum")
    return figure
