"""Pictures for any problem: the distribution of a total, and the frontier of mean against CVaR.

Each is in the signal's own sign, so the bad tail of a cost is on the right.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.plots.style import BLUE, GREY, SKY, VERMILION, as_text, panels, series, styled
from tailwise.risk import REWARD, Blend, Chance, Measure, Objective, VaR, Worst, parse_measure
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.evaluation import Evaluation
from tailwise.tabular.planning import Frontier
from tailwise.tabular.planning import frontier as find_frontier
from tailwise.tabular.result import Plan

MAX_PANELS = 24
_MOST_BARS = 80
_NEGLIGIBLE = 1e-3  # as a share of the smallest tail
_USUAL_TAIL = 0.05

# What a panel is judged by: an objective, a measure, or the τ of a CVaR.
Goal = Objective | Measure | str | float
Bounds = tuple[float, float]


@styled
def return_distribution(
    evaluations: Mapping[Any, Evaluation], title: str | None = None, certified: Mapping[Any, Bounds] | None = None
) -> Figure:
    """A panel for each τ or objective, with its bad tail shaded. Of very many, an even choice is shown.

    `certified` holds the bounds of plans made from data, under the same keys.
    """
    goals = sorted(evaluations) if all(isinstance(goal, int | float) for goal in evaluations) else list(evaluations)
    rows = []
    for goal in goals:
        objective = _objective_of(goal, evaluations[goal])
        name = f"τ = {goal:g}" if isinstance(goal, int | float) else objective.words
        rows.append((name, objective, evaluations[goal], (certified or {}).get(goal)))
    return _distributions(rows, title)


@styled
def comparison(objective: Goal, evaluations: Mapping[str, Evaluation], title: str | None = None) -> Figure:
    """Several policies by one objective, such as {"today's rule": …, "optimum": …}, a panel for each on one scale."""
    return _distributions(
        [(name, _objective_of(objective, each), each, None) for name, each in evaluations.items()], title
    )


def _objective_of(goal: Goal, evaluation: Evaluation) -> Objective:
    if isinstance(goal, Objective):
        return goal
    return Objective(Worst(goal) if isinstance(goal, int | float) else parse_measure(goal), evaluation.signal)


def _noun(objective: Objective) -> str:
    return "return" if objective.signal == REWARD else f"total {as_text(objective.signal)}"


def _distributions(rows: Sequence[tuple[str, Objective, Evaluation, Bounds | None]], title: str | None) -> Figure:
    if not rows:
        raise TailwiseError("There is no evaluation to draw.")
    rows = [rows[round(at)] for at in np.linspace(0, len(rows) - 1, min(len(rows), MAX_PANELS))]
    figure, axes = panels(len(rows), size=(7.6, 1.5 + 1.2 / len(rows)), sharex=True, sharey=True)
    totals = [evaluation.totals(objective.signal).distribution for _, objective, evaluation, _ in rows]
    smallest = min(_tail_share(objective) or _USUAL_TAIL for _, objective, _, _ in rows)
    returns = np.unique(np.concatenate([values for values, _ in totals]))
    ends = np.array([_likely_range(values, mass, _NEGLIGIBLE * smallest) for values, mass in totals])
    likely = returns[(returns >= ends.min()) & (returns <= ends.max())]
    centres, width = _bars(likely)
    for (name, objective, evaluation, bounds), panel in zip(rows, axes, strict=True):
        _draw_distribution(panel, evaluation, objective, centres, width)
        if bounds:
            label = f"true {_short_name(objective)} certified\nin [{bounds[0]:.5g}, {bounds[1]:.5g}]"
            # Added as an artist, so that bounds far wider than the distribution do not stretch the axis.
            line = Line2D(bounds, (0.92, 0.92), color=BLUE, marker="|", markersize=9, label=label)
            line.set_alpha(0 if isinstance(objective.measure, Chance) else 1)
            panel.add_artist(line).set_transform(panel.get_xaxis_transform())
        panel.set_title(as_text(name), loc="left")
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    noun = _noun(rows[0][1])
    beyond = f"\n(the outer bars include very rare totals, from {returns[0]:.4g} to {returns[-1]:.4g})"
    axes[-1].set_xlabel(f"{noun[0].upper()}{noun[1:]} of an episode" + beyond * (len(likely) < len(returns)))
    figure.suptitle(as_text(title) if title else f"Distribution of the {noun}", wrap=True)
    return figure


def _tail_share(objective: Objective) -> float | None:
    """The share of worst episodes that the measure singles out, if it does."""
    return complement(objective.measure.level) if isinstance(objective.measure, VaR | Blend) else objective.tau


def _short_name(objective: Objective) -> str:
    return "CVaR" if objective.tau and objective.tau < 1 else objective.words


def _likely_range(returns: Floats, mass: Floats, negligible: float) -> Floats:
    """The least and greatest return, but for a negligible mass at each end that would squeeze all else into a bar."""
    return returns[(np.cumsum(mass) > negligible) & (np.cumsum(mass[::-1])[::-1] > negligible)][[0, -1]]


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


def _draw_distribution(
    panel: Axes, evaluation: Evaluation, objective: Objective, centres: Floats, width: float
) -> None:
    measure, totals, sign = objective.measure, evaluation.totals(objective.signal), objective.sign
    values, chances = totals.distribution
    value, share = evaluation.value(measure, objective.signal), _tail_share(objective)
    bar = np.searchsorted(centres[:-1] + width / 2, values)
    mass = np.bincount(bar, chances, len(centres))
    used, tail, label = mass > 0, np.zeros(len(centres)), ""
    if isinstance(measure, Chance):
        worse = sign * (measure.threshold - values) > SUM_NOISE * abs(measure.threshold)
        tail += np.bincount(bar, chances * worse, len(centres))
        label = f"{objective.words} = {value:.4g}"
    elif share and share < 1:
        tail = np.diff(np.minimum(np.cumsum(mass[::sign]), share), prepend=0)[::sign]
        label = f"worst {100 * share:g}% of episodes"
    panel.bar(centres[used], mass[used], 0.85 * width, color=SKY)
    panel.bar(centres[used], tail[used], 0.85 * width, color=VERMILION, label=label)
    if tail.any():
        # A thin tail has bars too low to see, so its extent is shaded as well.
        shaded = np.append(centres[tail > 1e-9 * tail.sum()], centres[used][::sign][0])
        panel.axvspan(shaded.min() - width / 2, shaded.max() + width / 2, color=VERMILION, alpha=0.1, lw=0, zorder=0)
    if objective.tau != 1 and not isinstance(measure, Chance):
        panel.axvline(value, color="black", label=f"{_short_name(objective)} = {value:.5g}")
    panel.axvline(totals.mean, color=GREY, linestyle="--", label=f"mean = {totals.mean:.5g}")
    panel.set_ylabel("Probability")


@styled
def frontier_plot(
    frontier: Frontier, rules: Mapping[str, Evaluation] | None = None, title: str | None = None
) -> Figure:
    """The best mean for each CVaR, with a mark for each of the `rules`, such as {"today's rule": its evaluation}."""
    figure, (panel,) = panels(size=(6.4, 4.2))
    objective = frontier.objective
    _draw_frontier(panel, frontier)
    for at, (name, rule) in enumerate((rules or {}).items()):
        totals = rule.totals(objective.signal)
        # The frontier is of the whole total, even where the rule was judged from each start apart.
        pooled = objective.value(*totals.distribution) if rule.policy.per_start else None
        point = rule.value(objective.measure, objective.signal) if pooled is None else pooled, totals.mean
        label = f"{as_text(name)}: CVaR {point[0]:.5g}, mean {point[1]:.5g}"
        panel.plot(*point, **series(at + 1), linestyle="", markersize=7, label=label)
    _label_frontier(panel, objective)
    figure.legend(loc="outside lower center")
    figure.suptitle(as_text(title) if title else f"The best mean {_noun(objective)} for each CVaR", wrap=True)
    return figure


def _draw_frontier(panel: Axes, frontier: Frontier) -> None:
    cvars, means = np.array([(point.cvar, point.mean) for point in frontier.points]).T
    proof = f"no policy beats it by over {100 * frontier.gap:.2g}%" if frontier.gap > 1e-9 else "exact"
    # Steps, because a straight line between two points may pass where no policy does.
    ends = sorted({0, len(cvars) - 1})
    panel.plot(cvars, means, **series(0), drawstyle="steps-post", markevery=ends, label=f"frontier ({proof})")


def _label_frontier(panel: Axes, objective: Objective, kind: str = "") -> None:
    better = "higher is better" if objective.sign > 0 else "lower is better"
    panel.set_xlabel(f"CVaR{kind}: mean of the {objective.words} of episodes")
    panel.set_ylabel(f"Mean {_noun(objective)}{kind} ({better})")
    panel.margins(0.12)
    panel.locator_params(nbins=6)
    panel.ticklabel_format(useOffset=False)


@styled
def trade_off(
    plans: Sequence[Plan],
    title: str = "Mean and CVaR of the best policy for each τ",
    evaluations: Mapping[float, Evaluation] | None = None,
) -> Figure:
    """Mean and CVaR against τ; and beside that, where each plan lies against the frontier at the least τ.

    The second panel is on the model of the `evaluations` by τ, which by default is the plans' own. Plans made from
    data show their certified bounds.
    """
    if not plans or any(math.isnan(plan.tau) for plan in plans):
        raise TailwiseError("This picture needs at least one plan, and each must be for a tau.")
    ordered = sorted(plans, key=lambda plan: plan.tau)
    taus, cvars, means = np.array([(plan.tau, plan.cvar, plan.mean) for plan in ordered]).T
    bounds = np.array([(plan.tau, *plan.certified) for plan in ordered if plan.certified])
    judged = [evaluations[plan.tau] if evaluations else plan.evaluation for plan in ordered]
    safest, kind = judged[0], ", estimated" if len(bounds) else ""
    objective = Objective(Worst(taus[0]), safest.signal)
    figure, (by_tau, against) = panels(1, 2, size=(4.5, 3.9))

    by_tau.plot(taus, means, **series(2), label=f"mean{kind}")
    by_tau.plot(taus, cvars, **series(1), label=f"CVaR at τ{kind}")
    if len(bounds):
        by_tau.vlines(*bounds.T, color=VERMILION, alpha=0.35, linewidth=11, label="certified bounds on the true CVaR")
    noun = _noun(objective)
    by_tau.set(
        xlabel="τ, the share of worst episodes that count", ylabel=noun[0].upper() + noun[1:], xlim=(-0.03, 1.03)
    )

    _mark_plans(against, taus, np.array([(each.value(objective.measure), each.mean) for each in judged]))
    if taus[0] < 1 and not safest.policy.per_start:
        horizon = safest.horizon or math.inf
        frontier = find_frontier(safest.model, horizon, taus[0], minimise=safest.signal, discount=safest.discount)
        _draw_frontier(against, frontier)
    _label_frontier(against, objective, "" if evaluations else kind)
    figure.legend(loc="outside lower center", ncols=3)
    figure.suptitle(as_text(title), wrap=True)
    return figure


def _mark_plans(panel: Axes, taus: Floats, points: Floats) -> None:
    panel.plot(*points.T, color="black", marker="x", markersize=6, linestyle="", zorder=3, label="plan for each τ")
    # Points too close to label apart share a label.
    apart, groups = np.ptp(points, axis=0) / (6, 12), [[0]]
    for at in range(1, len(taus)):
        if (np.abs(points[at] - points[groups[-1][0]]) > apart + 1e-9 * np.abs(points[at])).any():
            groups.append([])
        groups[-1].append(at)
    for group in groups:
        label = " to ".join(dict.fromkeys(f"{taus[at]:g}" for at in (group[0], group[-1])))
        panel.annotate(f"τ = {label}", tuple(points[group[0]]), (5, 4), textcoords="offset points")
