"""The weighted-sum method: a frontier comes from the policies that maximise CVaR + rate · mean, at several rates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from tailwise.risk import Objective, Worst
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.planning.backward import BackwardPass, best_case, greedy_policy
from tailwise.tabular.planning.envelope import Envelope, Optima, sizes_of, trace
from tailwise.tabular.planning.loss import shortfall
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.refinement import lay_out
from tailwise.tabular.planning.solvers import solve
from tailwise.tabular.planning.thresholds import TailMeans, true_totals
from tailwise.tabular.policy import Policy
from tailwise.tabular.result import Plan

T = TypeVar("T")

# The lattice is chosen so that the effort pays for the first number of passes; the second is never exceeded.
USUAL_PASSES, MOST_PASSES = 20, 100
# The share of the tolerance that rounding the rewards may take.
_ROUNDING_SHARE = 0.5
# An exact lattice is used as it is if a pass needs no more updates than this. A rough one has this many budgets a step.
_SMALL_PASS, _FIRST_BUDGETS = 1e8, 32
# An exact lattice is worth this many times the work of a rounded one.
_EXACT_BONUS = 4
_BISECTIONS = 12


class WeightedSums(ABC):
    """A way to trace the frontier of a problem whose reward is to be maximised."""

    # At this rate the mean comes first, and CVaR only breaks its ties.
    top_rate = 1e7

    @abstractmethod
    def solve(self, rate: float) -> Optima: ...

    @abstractmethod
    def envelope(self) -> Envelope: ...

    @abstractmethod
    def plan(self, cvar: float) -> Plan:
        """After `envelope`: a deterministic policy with at least this CVaR, and the best mean that is found."""

    def ends(self) -> tuple[Optima, Optima]:
        return self.solve(0.0), self.solve(self.top_rate)

    def bisect(self, cvar: float, take: Callable[[int], T]) -> tuple[float, T]:
        """Bisect on the rate: a higher one gives more mean, until no budget keeps the CVaR.

        Gives the best mean, or −∞ if none keeps it; and what `take` made of that budget, straight after its pass.
        """
        best: tuple[float, T] | None = None

        def keeps_cvar(weight: float) -> bool:
            nonlocal best
            found = self.solve(weight / max(1 - weight, 1 / self.top_rate))
            means = np.where(found.cvar >= cvar, found.mean, -math.inf)
            at = int(np.argmax(means))
            if best is None or means[at] > best[0]:
                best = means[at], take(at)
            return bool(means[at] > -math.inf)

        low, high = 0.0, 1.0  # weights on the mean
        if keeps_cvar(low) and not keeps_cvar(high):
            for _ in range(_BISECTIONS):
                middle = (low + high) / 2
                low, high = (middle, high) if keeps_cvar(middle) else (low, middle)
        assert best is not None
        return best


class ByBackwardPass(WeightedSums):
    """Backward passes on one lattice and for the same first budgets.

    If the horizon is a cut, `rest` is the least and the most that later steps can add to a total.
    """

    def __init__(self, problem: PlanningProblem, tau: float, rest: tuple[float, float] = (0.0, 0.0)) -> None:
        self._rest = rest
        self._safest: Plan | None = None
        self._problem, self._tau, self._tails = problem, tau, TailMeans([Worst(tau)])
        work, memory = problem.allowed_work / USUAL_PASSES, problem.allowed_memory
        self._lay_out(problem.finest_lattice)
        coarser = max(self._backward.widest / _FIRST_BUDGETS / problem.horizon, self._backward.cost / work, 1)
        if not problem.exact or (coarser > _EXACT_BONUS and self._backward.cost > min(_SMALL_PASS, work)):
            # The ends, roughly, tell how fine the lattice must be.
            self._lay_out(problem.lattice(self._step * coarser))
            self._lay_out(self._lattice_for(_ROUNDING_SHARE * problem.tolerance * sizes_of(self.ends()).min()))
        if (over := max(self._backward.cost / work, (self._backward.memory + 200 * self._budgets) / memory)) > 1:
            self._lay_out(problem.lattice(self._step * over))
        on_return, on_mean = self._most_rounding(self._backward.rounded.lattice)
        self._rounding = on_return + rest[1] - rest[0], on_mean + rest[1] - rest[0]

    def _lay_out(self, lattice: Lattice) -> None:
        self._backward = lay_out(self._problem, self._tails, lattice.step)
        self._step, self._budgets = lattice.step, self._backward.highest - self._backward.lowest + 1

    def _lattice_for(self, rounding: float) -> Lattice:
        """The coarsest lattice that adds at most about this much to a return, or the exact one if that is near."""
        problem = self._problem
        exact, lattice = problem.exact, problem.lattice(rounding / problem.horizon)
        # Steps that pay nothing add no rounding.
        if added := self._most_rounding(lattice)[0]:
            lattice = problem.lattice(lattice.step * np.clip(rounding / added, 1, problem.horizon))
        return exact if exact and _EXACT_BONUS * exact.step > lattice.step else lattice

    def _most_rounding(self, lattice: Lattice) -> tuple[float, float]:
        """The most that rounding adds to any return, and to any policy's mean."""
        problem = self._problem
        if lattice == problem.exact:
            return 0.0, 0.0
        added = partial(lattice.excess, problem.model.reward)
        return float(best_case(problem, added)[0, problem.starts].max()), greedy_policy(problem, added).mean

    def solve(self, rate: float) -> Optima:
        backward = self._backward
        backward.loss = shortfall(rate * self._tau)
        self._table, first = backward.run(), backward.from_starts(*self._problem.start)
        step, score = backward.rounded.lattice.step, first.budgets - first.regret / self._tau
        rest = self._rest[1]
        line = (score + rate * first.greatest_mean) * step + (1 + rate) * (backward.rounded.slack + rest)
        return Optima(rate, (score - rate * first.gain) * step + rest, first.means * step + rest, line)

    def envelope(self) -> Envelope:
        problem, ends, rounded = self._problem, self.ends(), self._backward.rounded
        # Only a budget that can beat the CVaR of the policy of greatest mean, or tie with it, needs more passes.
        floor = ends[1].cvar.max()
        first, last = np.flatnonzero(ends[0].cvar >= floor - 1e-6 * abs(floor))[[0, -1]].tolist()
        lowest = self._backward.lowest
        self._backward = BackwardPass(rounded, self._backward.loss, lowest + first, lowest + last)
        ends = ends[0].at(slice(first, last + 1)), ends[1].at(slice(first, last + 1))
        greatest = rounded.greedy.mean * self._step + rounded.slack + self._rest[1]
        passes = int(min(problem.allowed_work / (self._backward.cost + 3 * problem.sweep_work), MOST_PASSES))
        step, tolerance, rounding = self._step, problem.tolerance, self._rounding
        found = trace(ends, self.solve, greatest, step=step, tolerance=tolerance, passes=passes, rounding=rounding)
        if rounded.exact or any(self._rest):
            return found
        # The points allow for the most that rounding can do. Without this, they would stop short of what `plan` gives.
        (self._safest,) = solve(replace(problem, effort=problem.effort / 4), [Objective(Worst(self._tau))])
        return found.with_point(self._safest.value, self._safest.mean)

    def best(self, cvar: float) -> tuple[float, Policy]:
        """A mean that is sure to be reached with this CVaR, and the policy that reaches it."""

        def policy(at: int) -> Policy:
            return self._backward.rounded.policy(Worst(self._tau), self._table, self._backward.lowest + at)

        mean, found = self.bisect(cvar + self._rounding[0], policy)
        if self._safest and self._safest.value >= cvar and self._safest.mean > mean - self._rounding[1]:
            return self._safest.mean, self._safest.policy
        return mean - self._rounding[1], found

    def plan(self, cvar: float) -> Plan:
        policy = self.best(cvar)[1]
        mean = true_totals(self._problem, policy).mean
        return self._problem.plan(policy, mean, mean, mean)
