"""The frontier where there is no horizon: by exact sweeps, by a cut of a discounted problem, or else by blends."""

from dataclasses import replace

import numpy as np

from tailwise.errors import TooLargeError
from tailwise.risk import REWARD, Blend, Limit, Mean, Worst
from tailwise.tabular.evaluation import LimitReport
from tailwise.tabular.model import Model
from tailwise.tabular.options import check_options
from tailwise.tabular.planning.by_cut import continued, cut_within
from tailwise.tabular.planning.envelope import Envelope, Optima, trace
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.thresholds import cantelli
from tailwise.tabular.planning.unending import plan_unending
from tailwise.tabular.planning.weighted_sums import MOST_PASSES, USUAL_PASSES, ByBackwardPass, WeightedSums
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.thresholds import Loss

_CUT_SHARE = 0.01  # of the tolerance
# Blends seldom leave a smaller gap than this.
_WIDE_GAP = 0.03


def trace_unending(
    model: Model, tau: float, discount: float, tolerance: float, effort: float
) -> tuple[WeightedSums, Envelope]:
    """The narrowest frontier that is found, and the solver that has its policies."""
    check_options(discount, tolerance, effort)
    # Each plan may use a quarter of the effort, since most need far less.
    problem, found = UnendingProblem(model, discount, tolerance, effort / 4), []
    methods: list[type[_Unending | _ByCut]] = [_BySweep if discount == 1 else _ByCut, _ByBlends]
    for method in methods if problem.deviation else methods[1:]:
        try:
            solver = method(problem, tau, effort)
            found.append((solver, solver.envelope()))
        except TooLargeError:
            if method is _ByBlends and not found:
                raise
        if found and found[0][1].gap <= max(_WIDE_GAP, tolerance):
            break
    return min(found, key=lambda each: each[1].gap)


class _Unending(WeightedSums):
    """Weighted sums as blends, for the solvers that need no horizon."""

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        self._problem, self._measure = problem, Worst(tau)
        self._passes = int(min(USUAL_PASSES * effort, MOST_PASSES))
        self._greatest = plan_unending(problem, Mean()).bound
        self._step = 0.0  # between the budgets of a pass, if it has several

    def envelope(self) -> Envelope:
        ends, tolerance = self.ends(), self._problem.tolerance
        return trace(ends, self.solve, self._greatest, step=self._step, tolerance=tolerance, passes=self._passes)


class _BySweep(_Unending):
    """The exact solver for problems that run until they end, of which one sweep serves every first budget."""

    # A sweep gives a blend and its mean, and the CVaR is their difference. A higher rate would leave it too few digits.
    top_rate = 1e4

    def solve(self, rate: float) -> Optima:
        # As in `TailMeans.span`, no budget outside these can reach the CVaR of the policy of greatest mean.
        tau, mean = self._measure.tau, self._greatest
        below, above = (cantelli(mean, self._problem.deviation, odds) for odds in ((1 - tau) / tau, tau / (1 - tau)))
        self._blend = Blend(1 / (1 + rate), self._measure.level)
        loss = Loss.of(self._blend)
        if loss is None or (found := self._problem.by_budget(self._blend, loss, mean - below)) is None:
            raise TooLargeError("The exact sweep does not serve this problem.")
        self._found, self._step = found, found.step
        self._rising, line = np.flatnonzero(found.budget <= mean + above + found.step)[::-1], (1 + rate) * found.value
        return Optima(rate, line - rate * found.mean, found.mean, line).at(self._rising)

    def plan(self, cvar: float) -> Plan:
        def plan_at(at: int) -> Plan:
            found, own = self._found, self._rising[[at]]
            one = replace(found, budget=found.budget[own], value=found.value[own], mean=found.mean[own])
            return plan_without_clock(self._problem, self._blend, replace(one, bound=one.value))

        return self.bisect(cvar, plan_at)[1]


class _ByCut(ByBackwardPass):
    """A discounted problem up to a late cut, after which each policy takes the actions of greatest mean."""

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        self._unending, self._mean, tolerance = problem, plan_unending(problem, Mean()), problem.tolerance
        steps, rest = cut_within(problem, _CUT_SHARE * tolerance * max(abs(self._mean.value), problem.deviation))
        finite = PlanningProblem.of(problem.model, steps, discount=problem.discount, tolerance=tolerance, effort=effort)
        super().__init__(finite, tau, rest)

    def plan(self, cvar: float) -> Plan:
        """The figures are those that the passes prove, since following so fine a budget takes far longer."""
        mean, found = self.best(cvar)
        policy = continued(found, self._unending, self._mean)
        report = LimitReport(Limit(REWARD, Worst(self._tau), cvar), cvar, self._mean.bound, ())
        return replace(self._mean, policy=policy, value=mean, mean=mean, reports=(report,))


class _ByBlends(_Unending):
    """Plans for blends, which each serve one first budget.

    They find just the frontier's convex hull, and the gap is as wide as the spaces between them.
    """

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        super().__init__(problem, tau, effort)
        self._plans: list[tuple[float, Plan]] = []  # each with its CVaR

    def solve(self, rate: float) -> Optima:
        found = plan_unending(self._problem, Blend(1 / (1 + rate), self._measure.level))
        cvar, mean = found.evaluation.value(self._measure), found.evaluation.value(Mean())
        self._plans.append((cvar, replace(found, mean=mean)))
        return Optima(rate, *np.array([[cvar], [mean], [(1 + rate) * found.bound]]))

    def plan(self, cvar: float) -> Plan:
        return max((found for reached, found in self._plans if reached >= cvar), key=lambda found: found.mean)
