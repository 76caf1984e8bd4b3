"""The frontier of the mean against CVaR: how much of one must be given up for the other."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import Blend, Limit, Mean, Objective, Worst
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tabular.final import Final, with_final
from tailwise.tabular.lattice import Lattice, finest_step
from tailwise.tabular.model import Model
from tailwise.tabular.planning.backward import BackwardPass, Rounded, best_case, greedy_policy
from tailwise.tabular.planning.envelope import Envelope, Trade, sizes_of, trace
from tailwise.tabular.planning.loss import shortfall
from tailwise.tabular.planning.planner import finite_problem, in_own_sign
from tailwise.tabular.planning.problem import PlanningProblem, check_options
from tailwise.tabular.planning.thresholds import TailMeans, true_totals
from tailwise.tabular.planning.unending import plan_unending
from tailwise.tabular.policy import Policy
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.problem import UnendingProblem

# The lattice is chosen so that the effort pays for the first number of passes; the second is never exceeded.
_USUAL_PASSES, _MOST_PASSES = 20, 100
# At this rate the mean comes first, and CVaR only breaks its ties.
_TOP_RATE = 1e7
# The share of the tolerance that rounding the rewards may take.
_ROUNDING_SHARE = 0.5
# An exact lattice is used as it is if a pass needs no more updates than this. A rough one has this many budgets a step.
_SMALL_PASS, _FIRST_BUDGETS = 1e8, 32
# An exact lattice is worth this many times the work of a rounded one.
_EXACT_BONUS = 4
_BISECTIONS = 12


@dataclass(frozen=True)
class FrontierPoint:
    """A CVaR and a mean that one policy is sure to reach. A `randomised` one draws lots between two at the start."""

    cvar: float
    mean: float
    randomised: bool


@dataclass(frozen=True, repr=False)
class Frontier:
    """The best mean for each CVaR, over all policies, in the signal's own sign.

    Attributes:
        objective: the CVaR, and the signal that it is of.
        points: from the best CVaR to the best mean.
        gap: for any policy, some point is as good in both figures to within this share of their greatest sizes.
    """

    objective: Objective
    points: tuple[FrontierPoint, ...]
    gap: float
    _envelope: Envelope = field(compare=False)
    _planner: Callable[[float], Plan] = field(compare=False)

    def mean_at(self, cvar: float) -> tuple[float, float]:
        """For a CVaR at least this good: a mean that some policy reaches, and one that no policy beats."""
        sign, found = self.objective.sign, self._envelope
        floor = sign * cvar - 1e-11 * abs(cvar)
        if not floor <= found.cvar[0]:
            raise TailwiseError(
                f"No policy was found whose {self.objective} is as good as {cvar:g}: the best is "
                f"{self.points[0].cvar:.10g}."
            )
        reached = found.mean[found.cvar >= floor][-1]
        return sign * float(reached), sign * float(found.corner_mean[found.corner_cvar >= floor].max(initial=reached))

    def plan(self, cvar: float) -> Plan:
        """The deterministic policy of best mean that a short search finds, among those with a CVaR this good.

        `value` is its mean, and `bound` the best that any policy with such a CVaR has, a randomised one included.
        """
        bound, signal = self.mean_at(cvar)[1], self.objective.signal
        found = self._planner(self.objective.sign * cvar - 1e-11 * abs(cvar))
        limits = (Limit(signal, self.objective.measure, cvar),)
        found = replace(found, policy=replace(found.policy, objective=Objective(Mean(), signal), limits=limits))
        return replace(found, value=found.mean, bound=bound, reports=found.evaluation.reports)

    def __repr__(self) -> str:
        safest, boldest = self.points[0], self.points[-1]
        ends = f"from ({safest.cvar:.7g}, {safest.mean:.7g}) to ({boldest.cvar:.7g}, {boldest.mean:.7g})"
        return f"Frontier({self.objective} against the mean: {len(self.points)} points {ends}, gap {self.gap:.2g})"


def frontier(
    model: Model,
    horizon: float,
    tau: float,
    *,
    minimise: str | None = None,
    final: "Final | None" = None,
    discount: float = 1.0,
    tolerance: float = PlanningProblem.tolerance,
    effort: float = 1.0,
) -> Frontier:
    """The best mean total for each mean of the worst share `tau` of totals. The options are those of `plan`."""
    objective = Objective(Worst(tau), minimise)
    if tau == 1:
        raise TailwiseError("At tau = 1 the CVaR is the mean, so there is nothing to trade. Give a smaller tau.")
    if final is not None:
        model = with_final(model, horizon, final, discount=discount, signal=objective.signal)
    gains = as_gains(model, objective.signal)
    trader: _Trader | _Blends
    if horizon == math.inf:
        check_options(discount, tolerance, effort)
        # Each plan may use a quarter of the effort, since most need far less.
        trader = _Blends(UnendingProblem(gains, discount, tolerance, effort / 4, False), tau, effort)
    else:
        problem = finite_problem(gains, horizon, {"discount": discount, "tolerance": tolerance, "effort": effort})
        trader = _Trader(problem, tau)
    found, sign = trader.envelope(), objective.sign
    columns = (sign * found.cvar + 0.0).tolist(), (sign * found.mean + 0.0).tolist(), found.randomised.tolist()
    planner = partial(_plan_in_own_sign, trader.plan, objective, model)
    return Frontier(objective, tuple(map(FrontierPoint, *columns)), found.gap, found, planner)


def _plan_in_own_sign(planner: Callable[[float], Plan], objective: Objective, model: Model, cvar: float) -> Plan:
    return in_own_sign(planner(cvar), objective, model)


class _Blends:
    """With no horizon a plan serves one first budget only, so the frontier is traced by plans for blends.

    Those find just its convex hull, and the gap is as wide as the spaces between them.
    """

    def __init__(self, problem: UnendingProblem, tau: float, effort: float) -> None:
        self._problem, self._measure, self._passes = problem, Worst(tau), min(_USUAL_PASSES * effort, _MOST_PASSES)
        self._plans: list[tuple[float, Plan]] = []  # each with its CVaR

    def _trade(self, rate: float) -> Trade:
        found = plan_unending(self._problem, Blend(1 / (1 + rate), self._measure.level))
        cvar, mean = found.evaluation.value(self._measure), found.evaluation.value(Mean())
        self._plans.append((cvar, replace(found, mean=mean)))
        return Trade(rate, *np.array([[cvar], [mean], [(1 + rate) * found.bound]]))

    def envelope(self) -> Envelope:
        ends = self._trade(0.0), self._trade(_TOP_RATE)
        greatest, tolerance = plan_unending(self._problem, Mean()).bound, self._problem.tolerance
        return trace(ends, self._trade, greatest, tolerance=tolerance, passes=int(self._passes), chords=False)

    def plan(self, cvar: float) -> Plan:
        return max((found for reached, found in self._plans if reached >= cvar), key=lambda found: found.mean)


class _Trader:
    """Passes at any rate of exchange between CVaR and the mean, on one lattice and for the same first budgets."""

    def __init__(self, problem: PlanningProblem, tau: float) -> None:
        self._problem, self._tau, self._tails = problem, tau, TailMeans([Worst(tau)])
        self._start = problem.starts, problem.model.start[problem.starts]
        work, memory = problem.allowed_work / _USUAL_PASSES, problem.allowed_memory
        self._lay_out(problem.exact or self._lattice(float(np.abs(problem.rewards).max()) / 2**30))
        coarser = max(self._backward.widest / _FIRST_BUDGETS / problem.horizon, self._backward.cost / work, 1)
        if not problem.exact or (coarser > _EXACT_BONUS and self._backward.cost > min(_SMALL_PASS, work)):
            # The ends, roughly, tell how fine the lattice must be.
            self._lay_out(self._lattice(self._step * coarser))
            self._lay_out(self._lattice_for(_ROUNDING_SHARE * problem.tolerance * sizes_of(self._ends()).min()))
        if (over := max(self._backward.cost / work, (self._backward.memory + 200 * self._budgets) / memory)) > 1:
            self._lay_out(self._lattice(self._step * over))
        self._rounding = self._most_rounding(self._backward.rounded.lattice)

    def _lay_out(self, lattice: Lattice) -> None:
        rounded = Rounded(self._problem, lattice)
        self._backward = self._tails.lay_out(rounded, self._tails.span(self._problem, rounded.greedy, lattice.step))
        self._step, self._budgets = lattice.step, self._backward.highest - self._backward.lowest + 1

    def _lattice(self, step: float) -> Lattice:
        problem = self._problem
        return Lattice(max(float(step), finest_step(problem.rewards, problem.horizon)), problem.discount)

    def _lattice_for(self, rounding: float) -> Lattice:
        """The coarsest lattice that adds at most about this much to a return, or the exact one if that is near."""
        exact, lattice = self._problem.exact, self._lattice(rounding / self._problem.horizon)
        # Steps that pay nothing add no rounding.
        if added := self._most_rounding(lattice)[0]:
            lattice = self._lattice(lattice.step * np.clip(rounding / added, 1, self._problem.horizon))
        return exact if exact and _EXACT_BONUS * exact.step > lattice.step else lattice

    def _most_rounding(self, lattice: Lattice) -> tuple[float, float]:
        """The most that rounding adds to any return, and to any policy's mean."""
        problem, (starts, chances) = self._problem, self._start
        if lattice == problem.exact:
            return 0.0, 0.0
        added = partial(lattice.excess, problem.model.reward)
        on_average = greedy_policy(problem, added).moments[0, 0, starts] @ chances
        return float(best_case(problem, added)[0, starts].max()), float(on_average)

    def _trade(self, rate: float) -> Trade:
        backward = self._backward
        backward.loss = shortfall(rate * self._tau)
        self._table, first = backward.run(), backward.from_starts(*self._start)
        step, score = backward.rounded.lattice.step, first.budgets - first.regret / self._tau
        line = (score + rate * first.greatest_mean) * step + (1 + rate) * backward.rounded.slack
        return Trade(rate, (score - rate * first.gain) * step, first.means * step, line)

    def _ends(self) -> tuple[Trade, Trade]:
        return self._trade(0.0), self._trade(_TOP_RATE)

    def envelope(self) -> Envelope:
        problem, ends, rounded = self._problem, self._ends(), self._backward.rounded
        # Only a budget that can beat the CVaR of the policy of greatest mean, or tie with it, needs more passes.
        floor = ends[1].cvar.max()
        first, last = np.flatnonzero(ends[0].cvar >= floor - 1e-6 * abs(floor))[[0, -1]].tolist()
        lowest = self._backward.lowest
        self._backward = BackwardPass(rounded, self._backward.loss, lowest + first, lowest + last)
        # Lowering a budget by one unit costs its score at most one, so of very many, some can stand for those above.
        stride = max(1, int(min(problem.tolerance * sizes_of(ends)[0] / 10 / self._step, (last - first) / 2000)))
        picked = np.union1d(np.arange(first, last + 1, stride), [np.argmax(end.cvar) for end in ends])

        def thinned(trade: Trade, skipped: int) -> Trade:
            at = picked - skipped
            return Trade(trade.rate, trade.cvar[at], trade.mean[at], trade.line[at] + (stride - 1) * self._step)

        passes = problem.allowed_work / (self._backward.cost + 3 * problem.sweep_work)
        return trace(
            (thinned(ends[0], 0), thinned(ends[1], 0)),
            lambda rate: thinned(self._trade(rate), first),
            float(rounded.greedy.moments[0, 0, problem.starts] @ self._start[1]) * self._step + rounded.slack,
            tolerance=problem.tolerance,
            passes=int(min(passes, _MOST_PASSES)),
            rounding=self._rounding,
        )

    def plan(self, cvar: float) -> Plan:
        """Bisect on the rate: a higher one gives more mean, until no budget keeps the CVaR."""
        rounded, best_mean = self._backward.rounded, -math.inf
        best: Policy | None = None

        def keeps_cvar(weight: float) -> bool:
            nonlocal best, best_mean
            trade = self._trade(weight / max(1 - weight, 1 / _TOP_RATE))
            means = np.where(trade.cvar - self._rounding[0] >= cvar, trade.mean, -math.inf)
            at = int(np.argmax(means))
            if best is None or means[at] > best_mean:
                best_mean, best = means[at], rounded.policy(Worst(self._tau), self._table, self._backward.lowest + at)
            return bool(means[at] > -math.inf)

        low, high = 0.0, 1.0  # weights on the mean
        if keeps_cvar(low) and not keeps_cvar(high):
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                low, high = (middle, high) if keeps_cvar(middle) else (low, middle)
        assert best is not None
        mean = true_totals(self._problem, best).mean
        return self._problem.plan(best, mean, mean, mean)
