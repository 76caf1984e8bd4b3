"""The frontier where there is no horizon: by exact sweeps, by a cut of a discounted problem, or else by blends."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tailwise.errors import TooLargeError
from tailwise.risk import REWARD, Blend, Limit, Mean, Worst
from tailwise.tabular.evaluation import LimitReport
from tailwise.tabular.model import Model
from tailwise.tabular.planning.envelope import Envelope, Trade, trace
from tailwise.tabular.planning.planner import finite_problem
from tailwise.tabular.planning.problem import check_options
from tailwise.tabular.planning.thresholds import cantelli
from tailwise.tabular.planning.traders import (
    MOST_PASSES,
    TOP_RATE,
    USUAL_PASSES,
    PassTrader,
    Trader,
    best_keeping,
    thinning,
)
from tailwise.tabular.planning.unending import plan_unending
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.by_cut import continued
from tailwise.tabular.stationary.cuts import cut
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.thresholds import Loss

# A sweep gives a blend and its mean, and the CVaR is their difference. A higher rate would leave it too few digits.
_TOP_SWEEP_RATE = 1e4
_CUT_SHARE = 0.01  # of the tolerance
# Blends seldom leave a smaller gap than this.
_WIDE_GAP = 0.03


def trace_unending(
    model: Model, tau: float, discount: float, tolerance: float, effort: float
) -> tuple[Trader, Envelope]:
    """The narrowest frontier that is found, and the trader that has its policies."""
    check_options(discount, tolerance, effort)
    # Each plan may use a quarter of the effort, since most need far less.
    problem, found = UnendingProblem(model, discount, tolerance, effort / 4, False), []
    methods: list[Callable[[UnendingProblem, float, float], Trader]] = [_Sweeps if discount == 1 else _AtCut, _Blends]
    for method in methods if problem.deviation else methods[1:]:
        try:
            trader = method(problem, tau, effort)
            found.append((trader, trader.envelope()))
        except TooLargeError:
            if method is _Blends and not found:
                raise
        if found and found[0][1].gap <= max(_WIDE_GAP, tolerance):
            break
    return min(found, key=lambda each: each[1].gap)


def _passes(effort: float) -> int:
    return int(min(USUAL_PASSES * effort, MOST_PASSES))


class _Sweeps:
    """The exact solver for problems that run until they end, of which one sweep serves every first budget."""

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        self._problem, self._level, self._passes = problem, Worst(tau).level, _passes(effort)
        self._greatest = plan_unending(problem, Mean()).bound
        # As in `TailMeans.span`, no budget outside these can reach the CVaR of the policy of greatest mean.
        odds = (1 - tau) / tau, tau / (1 - tau)
        below, above = (cantelli(self._greatest, problem.deviation, each) for each in odds)
        self._lowest, self._highest = self._greatest - below, self._greatest + above

    def _trade(self, rate: float) -> Trade:
        self._blend = Blend(1 / (1 + rate), self._level)
        loss = Loss.of(self._blend)
        if loss is None or (found := self._problem.by_budget(self._blend, loss, self._lowest)) is None:
            raise TooLargeError("The exact sweep does not serve this problem.")
        self._found, self._rising = found, np.flatnonzero(found.budget <= self._highest + found.step)[::-1]
        line = (1 + rate) * found.value
        return Trade(rate, line - rate * found.mean, found.mean, line).at(self._rising)

    def envelope(self) -> Envelope:
        ends, tolerance = (self._trade(0.0), self._trade(_TOP_SWEEP_RATE)), self._problem.tolerance
        thinned = thinning(ends, self._found.step, tolerance)
        return trace(
            (thinned(ends[0]), thinned(ends[1])),
            lambda rate: thinned(self._trade(rate)),
            self._greatest,
            tolerance=tolerance,
            passes=self._passes,
        )

    def plan(self, cvar: float) -> Plan:
        def plan_at(at: int) -> Plan:
            found, own = self._found, self._rising[[at]]
            one = replace(found, budget=found.budget[own], value=found.value[own], mean=found.mean[own])
            return plan_without_clock(self._problem, self._blend, replace(one, bound=one.value))

        return best_keeping(cvar, self._trade, plan_at, _TOP_SWEEP_RATE)[1]


class _AtCut:
    """A discounted problem up to a late cut, after which each policy takes the actions of greatest mean."""

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        model, discount, tolerance = problem.model, problem.discount, problem.tolerance
        self._problem, self._mean, self._measure = problem, plan_unending(problem, Mean()), Worst(tau)
        error = _CUT_SHARE * tolerance * max(abs(self._mean.value), problem.deviation)
        share = error * (1 - discount) / np.ptp(np.append(model.reward, 0))
        steps, ranges = cut(model, discount, share, {REWARD: model.reward})
        finite = finite_problem(model, steps, {"discount": discount, "tolerance": tolerance, "effort": effort})
        self._trader = PassTrader(finite, tau, ranges[REWARD])

    def envelope(self) -> Envelope:
        return self._trader.envelope()

    def plan(self, cvar: float) -> Plan:
        """The figures are those that the passes prove, since following so fine a budget takes far longer."""
        (mean, found), actions = self._trader.best(cvar), self._problem.reduction.greedy_actions
        table = continued(found.table, actions, np.zeros(len(actions), np.bool_))
        policy = replace(found, table=table, horizon=None, planned=self._mean.policy.planned)
        report = LimitReport(Limit(REWARD, self._measure, cvar), cvar, self._mean.bound, ())
        return replace(self._mean, policy=policy, value=mean, mean=mean, reports=(report,))


class _Blends:
    """Plans for blends, which each serve one first budget.

    They find just the frontier's convex hull, and the gap is as wide as the spaces between them.
    """

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        self._problem, self._measure, self._passes = problem, Worst(tau), _passes(effort)
        self._plans: list[tuple[float, Plan]] = []  # each with its CVaR

    def _trade(self, rate: float) -> Trade:
        found = plan_unending(self._problem, Blend(1 / (1 + rate), self._measure.level))
        cvar, mean = found.evaluation.value(self._measure), found.evaluation.value(Mean())
        self._plans.append((cvar, replace(found, mean=mean)))
        return Trade(rate, *np.array([[cvar], [mean], [(1 + rate) * found.bound]]))

    def envelope(self) -> Envelope:
        ends = self._trade(0.0), self._trade(TOP_RATE)
        greatest, tolerance = plan_unending(self._problem, Mean()).bound, self._problem.tolerance
        return trace(ends, self._trade, greatest, tolerance=tolerance, passes=self._passes, chords=False)

    def plan(self, cvar: float) -> Plan:
        return max((found for reached, found in self._plans if reached >= cvar), key=lambda found: found.mean)
