"""Pictures for any problem: the distribution of the return, and how mean and CVaR move with τ."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.plots.style import BLUE, GREY, SKY, VERMILION, as_text, panels, series, styled
from tailwise.risk import lower_cvar

MAX_PANELS = 24
_MOST_BARS = 80
_NEGLIGIBLE = 1e-3  # as a share of the smallest tail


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
def return_distribution(
    evaluations: Mapping[float, Evaluated],
    title: str = "Distribution of the return",
    certified: Mapping[float, tuple[float, float]] | None = None,
) -> Figure:
    """A panel for each τ, with the worst τ of the probability shaded. Of very many τ, an even choice is shown.

    `certified` holds the bounds of plans made from data.
    """
    if not evaluations:
        raise TailwiseError("There is no evaluation to draw.")
    taus = sorted(evaluations)
    taus = [taus[round(at)] for at in np.linspace(0, len(taus) - 1, min(len(taus), MAX_PANELS))]
    figure, axes = panels(len(taus), size=(7.2, 1.5 + 1.2 / len(taus)), sharex=True, sharey=True)
    returns = np.unique(np.concatenate([evaluations[tau].returns for tau in taus]))
    ends = np.array([_likely_range(evaluations[tau], _NEGLIGIBLE * taus[0]) for tau in taus])
    likely = returns[(returns >= ends.min()) & (returns <= ends.max())]
    centres, width = _bars(likely)
    for tau, panel in zip(taus, axes, strict=True):
        _draw_distribution(panel, evaluations[tau], tau, centres, width)
        if bounds := (certified or {}).get(tau):
            label = f"true CVaR certified\nin [{bounds[0]:.5g}, {bounds[1]:.5g}]"
            # Added as an artist, so that bounds far wider than the distribution do not stretch the axis.
            line = Line2D(bounds, (0.92, 0.92), color=BLUE, marker="|", markersize=9, label=label)
            panel.add_artist(line).set_transform(panel.get_xaxis_transform())
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    beyond = f"\n(the outer bars include very rare returns, from {returns[0]:.4g} to {returns[-1]:.4g})"
    axes[-1].set_xlabel("Return of an episode" + beyond * (len(likely) < len(returns)))
    figure.suptitle(as_text(title), wrap=True)
    return figure


def _likely_range(evaluation: Evaluated, negligible: float) -> Floats:
    """The least and greatest return, but for a negligible mass at each end that would squeeze all else into a bar."""
    mass = evaluation.probabilities
    return evaluation.returns[(np.cumsum(mass) > negligible) & (np.cumsum(mass[::-1])[::-1] > negligible)][[0, -1]]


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


@styled
def trade_off(
    plans: Sequence[Planned],
    title: str = "Mean and CVaR of the best policy for each τ",
    evaluations: Mapping[float, Evaluated] | None = None,
) -> Figure:
    """Mean and CVaR against τ, and against each other. Plans made from data show their certified bounds.

    Given each plan's evaluation, the second panel judges all the policies at the least τ, and so shows the price
    of safety in mean return. Otherwise each stands at its own τ.
    """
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
        by_tau.vlines(*bounds.T, color=VERMILION, alpha=0.35, linewidth=11, label="certified bounds on the true CVaR")
    by_tau.set(xlabel="τ, the share of worst episodes that count", ylabel="Return", xlim=(-0.03, 1.03))
    figure.legend(loc="outside lower center", ncols=3)

    frontier.set(xlabel=f"CVaR at the policy's own τ{kind}", ylabel=f"Mean return{kind}")
    if evaluations:
        judged = [evaluations[tau] for tau in taus]
        cvars, means = np.array([(lower_cvar(e.returns, taus[0], e.probabilities), e.mean) for e in judged]).T
        frontier.set(xlabel=f"Mean of the worst {100 * taus[0]:g}% of episodes", ylabel="Mean of all episodes")
    _draw_frontier(frontier, taus, np.column_stack((cvars, means)))
    figure.suptitle(as_text(title), wrap=True)
    return figure


def _draw_frontier(panel: Axes, taus: Floats, points: Floats) -> None:
    panel.plot(*points.T, color=BLUE, marker="o")
    # Points too close to label apart share a label.
    apart, groups = np.ptp(points, axis=0) / (6, 12), [[0]]
    for at in range(1, len(taus)):
        if (np.abs(points[at] - points[groups[-1][0]]) > apart + 1e-9 * np.abs(points[at])).any():
            groups.append([])
        groups[-1].append(at)
    for group in groups:
        label = " to ".join(dict.fromkeys(f"{taus[at]:g}" for at in (group[0], group[-1])))
        panel.annotate(f"τ = {label}", tuple(points[group[0]]), (5, 4), textcoords="offset points")
    panel.margins(0.25)
    panel.locator_params(nbins=5)
    panel.ticklabel_format(useOffset=False)
