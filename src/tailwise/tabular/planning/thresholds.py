"""Measures that turn on one threshold: CVaR and its blends with the mean, VaR, and a chance.

The threshold is the first budget b, and one pass gives the least expected loss V(b) for all of them:

    CVaR at τ      max_b { b − V(b)/τ }           with the loss (b − X)₊   (Ni, Liu and Lai, Algorithm 3)
    VaR at τ       the greatest b with V(b) ≤ τ   with the loss 1 if X < b
    chance         V(threshold)                   likewise

Rounding rewards up gives the bound. The value comes from following the policy under the true rewards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import REWARD, Chance, CVaR, Measure, Objective, Steps, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.evaluation.flow import push_forward
from tailwise.tabular.evaluation.totals import Totals, start_groups
from tailwise.tabular.lattice import MAX_UNITS
from tailwise.tabular.planning.backward import BackwardPass, FirstBudgets, Greedy, Rounded, greedy_policy
from tailwise.tabular.planning.loss import MISS, shortfall
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.refinement import Candidate, Search, Span
from tailwise.tabular.policy import NO_ACTION, Policy, WindowTable
from tailwise.tabular.result import Plan

_Groups = list[tuple[float, Ints, FirstBudgets]]

# A chance has no scale of its own; below a hundredth of this one, it is bracketed to a share of this.
_SMALL_CHANCE = 1e-4
# Only a problem with few paths gains by aiming right at the threshold, and its passes cost less than this.
_SMALL_PASS = 1e8
# With more outcomes than this in a step, there are too many paths to keep apart by how much they were rounded.
_MANY_OUTCOMES = 1e4


def tail_share(measure: Steps) -> float:
    """The τ of a spectrum with one break."""
    return measure.tau if isinstance(measure, CVaR) else complement(float(measure.breaks[0]))


def mean_weight(measure: Steps) -> float:
    """The λ for which such a spectrum is optimised by minimising E(b − X)₊ − λ · E X."""
    return float(measure.levels[0] * tail_share(measure) / (1 - measure.levels[0]))


def true_totals(problem: PlanningProblem, policy: Policy) -> Totals:
    """The return of a policy that acts on a budget, under the rewards as they are."""
    if problem.outcomes > _MANY_OUTCOMES:
        return push_forward(policy, problem.model, problem.horizon, 0).totals[REWARD]
    return push_forward(policy, problem.model, problem.horizon).totals[REWARD]


def cantelli(mean: float, deviation: float, odds: float) -> float:
    """How far from its mean a return may lie, on one side, with the chance 1 / (1 + `odds`); with room for rounding."""
    return 1.001 * math.sqrt(odds) * deviation + 1e-9 * abs(mean)


def _by_start(backward: BackwardPass, *, trim: bool) -> _Groups:
    """After a pass: the share, the states and the results of each group of starts that is judged apart."""
    problem = backward.rounded.problem
    groups = start_groups(problem.model, problem.per_start)
    return [(share, states, backward.from_starts(states, weights, trim=trim)) for share, states, weights in groups]


def _rounded_plan(
    backward: BackwardPass, table: WindowTable, measure: Measure, groups: _Groups, picks: Sequence[tuple[int, float]]
) -> Plan:
    """The plan for the rounded rewards. `picks` has the position of each group's best budget, and its value."""
    problem, step = backward.rounded.problem, backward.rounded.lattice.step
    budgets, bound, mean = np.full(len(problem.model.states), backward.highest), 0.0, 0.0
    for (share, states, first), (chosen, value) in zip(groups, picks, strict=True):
        budgets[states if problem.per_start else slice(None)] = first.budgets[chosen]
        bound += share * value * step
        mean += share * (first.greatest_mean + float(first.gain[chosen])) * step
    return problem.plan(backward.rounded.policy(measure, table, budgets), bound, bound, mean)


@dataclass(frozen=True)
class TailMeans(Search):
    """Spectra with one break and the same `mean_weight`: any number of CVaRs, or one blend."""

    measures: Sequence[Steps]

    def span(self, greedy: Greedy, step: float) -> Span:
        """An optimal budget must reach the greedy policy's CVaR, which is at least mean − σ√((1 − τ)/τ).

        By Jensen's inequality, none above mean + σ√(τ/(1 − τ)) can.
        """
        starts, shares = greedy.by_start(), [tail_share(measure) for measure in self.measures]
        low, high = min(shares), max(shares)
        lowest = min(mean - cantelli(mean, deviation, (1 - low) / low) for mean, deviation in starts)
        highest = max(mean + cantelli(mean, deviation, high / (1 - high)) for mean, deviation in starts)
        return lowest * step, highest * step

    def lay_out(self, rounded: Rounded, span: Span) -> BackwardPass:
        loss = shortfall(mean_weight(self.measures[0]))
        return BackwardPass(rounded, loss, *rounded.budgets_within(span, loss))

    def run(self, backward: BackwardPass) -> list[Candidate]:
        table, rounded = backward.run(), backward.rounded
        problem, step = rounded.problem, rounded.lattice.step
        groups = _by_start(backward, trim=True)
        if not rounded.exact:
            # A path that leaves the windows follows the greedy policy and stays on one side of its budget, so the mean
            # and range of what it goes on to earn are all that matter.
            windows_only = replace(table, greedy=np.full_like(table.greedy, NO_ACTION))
            remaining = greedy_policy(problem, problem.discounted, table.greedy).moments[:3]
            sizes = greedy_policy(problem, lambda h: np.abs(problem.discounted(h)), table.greedy).moments[0, 0, :-1]
            turnover = float(sizes @ problem.model.start)
        found = []
        for measure in self.measures:
            tau, on_mean = tail_share(measure), float(measure.levels[0])
            scores, picks = [first.budgets - first.regret / tau for _, _, first in groups], []
            for (_, _, first), score in zip(groups, scores, strict=True):
                best = int(score.argmax())
                tied = score >= score[best] - 1e-11 * (abs(first.budgets[best]) + first.regret[best] / tau)
                chosen = int(np.where(tied, first.means, -np.inf).argmax())
                picks.append((chosen, on_mean * first.greatest_mean + (1 - on_mean) * float(score[best])))
            plan = _rounded_plan(backward, table, measure, groups, picks)
            if rounded.exact:
                found.append(Candidate(plan))
                continue

            shortcut = replace(plan.policy, table=windows_only)
            real = push_forward(shortcut, problem.model, problem.horizon, 0, remaining).totals[REWARD]
            value = real.bounds(Objective(measure))[0]
            # The return's range alone would let one huge loss, however unlikely, excuse any gap.
            scale = min(real.spread or math.inf, max(turnover, real.mean - value))
            gap, noise = max(plan.bound + rounded.slack - value, 0.0), 1e-12 * (abs(plan.bound) + turnover)
            ends = [
                _optimal_range(first.budgets, score, (gap + 100 * noise) / share / step / (1 - on_mean), tau)
                for (share, _, first), score in zip(groups, scores, strict=True)
            ]
            span = float(np.min(ends)) * step - rounded.slack, float(np.max(ends)) * step + rounded.slack
            plan = problem.plan(plan.policy, value, value + gap if gap > noise else value, real.mean)
            found.append(Candidate(plan, span, scale or problem.largest_reward))
        return found


def _optimal_range(budgets: Ints, score: Floats, gap: float, tau: float) -> tuple[float, float]:
    """The range of first budgets that may be optimal for the true rewards, in units.

    Rounding up never lowers the score, so such a budget scores within `gap` of the best here. Below the `budgets`
    tried the score has slope 1, and above them 1 − 1/τ.
    """
    spare = score - (score.max() - gap)
    first, last = budgets[spare >= 0][[0, -1]]
    return first - 1 - max(spare[0], 0), last + 1 + max(spare[-1], 0) * tau / (1 - tau)


@dataclass(frozen=True)
class Quantiles(Search):
    """Any number of VaRs."""

    measures: Sequence[VaR]

    def span(self, greedy: Greedy, step: float) -> Span:
        """The greedy policy bounds the VaR from below. A gamble of lower mean may have a far higher one."""
        odds = max(measure.level / (1 - measure.level) for measure in self.measures)
        return min(mean - cantelli(mean, deviation, odds) for mean, deviation in greedy.by_start()) * step, math.inf

    def lay_out(self, rounded: Rounded, span: Span) -> BackwardPass:
        return BackwardPass(rounded, MISS, *rounded.budgets_within((span[0] - rounded.slack, span[1]), MISS))

    def run(self, backward: BackwardPass) -> list[Candidate]:
        table, rounded = backward.run(), backward.rounded
        problem, step = rounded.problem, rounded.lattice.step
        groups, found = _by_start(backward, trim=False), []
        for measure in self.measures:
            allowed = complement(measure.level) * (1 + SUM_NOISE)
            chosen = [int(np.flatnonzero(first.regret <= allowed)[-1]) for _, _, first in groups]
            reached = backward.lowest + np.array(chosen)
            plan = _rounded_plan(backward, table, measure, groups, list(zip(chosen, reached.tolist(), strict=True)))
            if rounded.exact:
                found.append(Candidate(plan))
                continue
            real = true_totals(problem, plan.policy)
            value, bound = real.bounds(Objective(measure))[0], plan.bound + rounded.slack
            # Rounding up adds less than one unit at each step.
            span = (reached.min() - problem.horizon - 1) * step, reached.max() * step + rounded.slack
            bound = bound if bound - value > 1e-12 * abs(bound) else value
            scale = float(np.abs(real.distribution[0]) @ real.distribution[1]) or problem.largest_reward
            found.append(Candidate(problem.plan(plan.policy, value, bound, real.mean), span, scale))
        return found


@dataclass(frozen=True)
class BadChance(Search):
    """The chance of a return below a threshold."""

    measure: Chance

    def span(self, greedy: Greedy, step: float) -> Span:
        return self.measure.threshold, self.measure.threshold

    def lay_out(self, rounded: Rounded, span: Span) -> BackwardPass:
        threshold = self.measure.threshold
        edge = threshold - SUM_NOISE * (abs(threshold) or min(1.0, rounded.lattice.step) / 100) - rounded.slack
        budget = math.ceil(np.clip(edge / rounded.lattice.step, -MAX_UNITS, MAX_UNITS))
        # A policy that only just reaches the threshold in rounded rewards misses it in true ones, so another aims
        # higher by all that rounding can add.
        return BackwardPass(rounded, MISS, budget, budget + (0 if rounded.exact else rounded.problem.horizon + 1))

    def run(self, backward: BackwardPass) -> list[Candidate]:
        table, rounded = backward.run(), backward.rounded
        problem = rounded.problem
        first = backward.from_starts(*problem.start)
        bound = float(np.clip(first.regret[0], 0, 1))
        if rounded.exact:
            policy = rounded.policy(self.measure, table, backward.lowest)
            return [Candidate(problem.plan(policy, bound, bound, first.means[0] * rounded.lattice.step))]
        plans = []
        for budget in (backward.lowest, backward.highest)[backward.plan_cost > _SMALL_PASS :]:
            policy = rounded.policy(self.measure, table, budget)
            real = true_totals(problem, policy)
            value = real.bounds(Objective(self.measure))[1]
            plans.append(problem.plan(policy, value, bound if value - bound > 1e-12 * value else value, real.mean))
            if plans[-1].exact:
                break
        return [Candidate(min(plans, key=lambda plan: plan.value), scale=_SMALL_CHANCE)]
