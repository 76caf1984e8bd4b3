"""Pictures for any problem: the distribution of the return, and how mean and CVaR move with τ."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.plots.style import BLUE, GREY, SKY, VERMILION, as_text, panels, series, styled

MAX_PANELS = 24
_MOST_BARS = 80


class Evaluated(Protocol):
    """What is drawn of an `Evaluation`."""

    @property
    def returns(self) -> Floats: ...
    @property
    def probabilities(self) -> Floats: ...
    @property
    def mean(self) -> float: ...
    def cvar(self, tau: float) -> float: ...


class Planned(Protocol):
    """What is drawn of a `Plan`."""

    @property
    def tau(self) -> float: ...
    @property
    def cvar(self) -> float: ...
    @property
    def mean(self) -> float: ...
    @property
    def certified(self) -> tuple[float, float] | None: ...


@styled
def return_distribution(evaluations: Mapping[float, Evaluated], title: str = "Distribution of the return") -> Figure:
    """A panel for each τ, with the worst τ of the probability shaded. Of very many τ, an even choice is shown."""
    if not evaluations:
        raise TailwiseError("There is no evaluation to draw.")
    taus = sorted(evaluations)
    taus = [taus[round(at)] for at in np.linspace(0, len(taus) - 1, min(len(taus), MAX_PANELS))]
    figure, axes = panels(len(taus), size=(7.2, 1.5 + 1.2 / len(taus)), sharex=True, sharey=True)
    centres, width = _bars(np.unique(np.concatenate([evaluations[tau].returns for tau in taus])))
    for tau, panel in zip(taus, axes, strict=True):
        _draw_distribution(panel, evaluations[tau], tau, centres, width)
    axes[-1].set_xlabel("Return of an episode")
    figure.suptitle(as_text(title), wrap=True)
    return figure


def _bars(returns: Floats) -> tuple[Floats, float]:
    """Centres and width of bars. On a lattice, each bar spans the same number of its points, so none stands out."""
    if len(returns) == 1:
        return returns, 1.0
    span, gap = float(returns[-1] - returns[0]), float(np.diff(returns).min())
    steps = (returns - returns[0]) / gap
    if span > 1e6 * gap or not np.allclose(steps, steps.round(), rtol=0, atol=1e-3):
        return np.linspace(returns[0], returns[-1], _MOST_BARS), span / (_MOST_BARS - 1)
    points = int(np.ceil((span / gap + 1) / _MOST_BARS))
    count = round(span / gap) // points + 1
    return returns[0] + gap * (points * np.arange(count) + (points - 1) / 2), gap * points


def _draw_distribution(panel: Axes, evaluation: Evaluated, tau: float, centres: Floats, width: float) -> None:
    bar = np.searchsorted(centres[:-1] + width / 2, evaluation.returns)
    mass = np.bincount(bar, evaluation.probabilities, len(centres))
    tail = np.diff(np.minimum(np.cumsum(mass), tau), prepend=0)
    used = mass > 0
    panel.bar(centres[used], mass[used], 0.85 * width, color=SKY)
    panel.bar(centres[used], tail[used], 0.85 * width, color=VERMILION, label=f"worst {100 * tau:g}% of episodes")
    # A thin tail has bars too low to see, so its extent is shaded as well.
    first, last = centres[used][0], centres[np.flatnonzero(tail > 1e-9 * tau)[-1]]
    panel.axvspan(first - width / 2, last + width / 2, color=VERMILION, alpha=0.1, linewidth=0, zorder=0)
    panel.axvline(evaluation.cvar(tau), color="black", label=f"CVaR = {evaluation.cvar(tau):.5g}")
    panel.axvline(evaluation.mean, color=GREY, linestyle="--", label=f"mean = {evaluation.mean:.5g}")
    panel.set_title(f"τ = {tau:g}", loc="left")
    panel.set_ylabel("Probability")
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))


@styled
def trade_off(plans: Sequence[Planned], title: str = "Mean and CVaR of the best policy for each τ") -> Figure:
    """Mean and CVaR against τ, and against each other. Plans made from data show their certified bounds."""
    if not plans:
        raise TailwiseError("There is no plan to draw.")
    ordered = sorted(plans, key=lambda plan: plan.tau)
    taus, cvars, means = np.array([(plan.tau, plan.cvar, plan.mean) for plan in ordered]).T
    bounds = np.array([(plan.tau, *plan.certified) for plan in ordered if plan.certified])
    kind = ", estimated" if len(bounds) else ""
    figure, (by_tau, frontier) = panels(1, 2, size=(4.3, 3.8))

    by_tau.plot(taus, means, **series(0), label=f"mean{kind}")
    by_tau.plot(taus, cvars, **series(1), label=f"CVaR at τ{kind}")
    if len(bounds):
        by_tau.vlines(*bounds.T, color=VERMILION, alpha=0.35, linewidth=7, label="certified bounds on the true CVaR")
    by_tau.set(xlabel="τ, the share of worst episodes that count", ylabel="Return", xlim=(-0.03, 1.03))
    figure.legend(loc="outside lower center", ncols=3)

    frontier.plot(cvars, means, color=BLUE, marker="o")
    # Labels too close to read are left out.
    apart, labelled = np.ptp(cvars) / 7, -np.inf
    for tau, cvar, mean in zip(taus, cvars, means, strict=True):
        if cvar > labelled + apart:
            frontier.annotate(f"τ = {tau:g}", (cvar, mean), (4, -11), textcoords="offset points")
            labelled = cvar
    frontier.margins(0.18)
    frontier.ticklabel_format(useOffset=False)
    frontier.set(xlabel=f"CVaR at the policy's own τ{kind}", ylabel=f"Mean return{kind}")
    figure.suptitle(as_text(title), wrap=True)
    return figure
