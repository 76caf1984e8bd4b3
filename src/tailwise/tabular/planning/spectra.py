"""Spectra with more than one break: pow, wang, steps, and a user's own.

Such a spectrum is a mixture of CVaRs, each with a threshold of its own. For fixed thresholds it is an expected utility,
which one pass maximises; but the choice of thresholds is not a concave problem. So the optimum is bracketed.

*The value.* Setting the thresholds to a policy's quantiles, and planning again, never makes it worse (Bäuerle and
Glauner, 2021). This climbs to a local optimum, from several starts and from every better policy met later.

*The bound.* No policy beats the mixture of each CVaR's own optimum. More generally, the CVaRs can be partitioned
into interleaved *parts*, and no policy beats the mixture of each part's optimum. A part with a few breaks resembles the
whole, so its best policy does too; yet it is small enough for branch and bound. While effort lasts, the parts
get more breaks.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Objective, Spectrum, Steps, Worst
from tailwise.tabular.evaluation.totals import Distribution
from tailwise.tabular.planning.backward import BackwardPass, FirstBudgets, greedy_policy
from tailwise.tabular.planning.branching import BranchAndBound
from tailwise.tabular.planning.forward import rounded_returns
from tailwise.tabular.planning.loss import shortfalls
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.refinement import gap_ratio, lay_out, refine
from tailwise.tabular.planning.thresholds import TailMeans, true_totals
from tailwise.tabular.policy import Budget, Policy, WindowTable
from tailwise.tabular.result import Plan

# A curved spectrum stands as this many steps, and is partitioned into this many parts.
_LEVELS, _PARTS = 256, 12
# The lattice is chosen so that the effort pays for about this many passes, or more.
_LEAST_PASSES = 40
# What a pass costs in updates, besides its budgets and its visits to outcomes; and what one update forward costs.
_SETUP_WORK, _FORWARD_WORK = 3e7, 10
_LOCAL_STEPS = 12


def plan_spectrum(problem: PlanningProblem, spectrum: Spectrum) -> Plan:
    mixture = _Mixture.of(spectrum)
    # Half of the tolerance is left for rounding, and half for the search over thresholds.
    share = replace(problem, tolerance=problem.tolerance / 2, effort=problem.effort / _LEAST_PASSES)
    policy = refine(share, TailMeans([Worst(mixture.pivot)]))[0].policy
    assert isinstance(policy.memory, Budget)
    tails, step = TailMeans([Worst(float(tau)) for tau in mixture.taus[[0, -1]]]), policy.memory.lattice.step
    backward = lay_out(problem, tails, step)
    # This first pass may take an eighth of the work, and half of the memory.
    over = max(8 * backward.cost / problem.allowed_work, 2 * backward.memory / problem.allowed_memory)
    # The spectrum reaches further into both tails than that one CVaR. If it needs a coarser lattice for that, the
    # CVaR's policy may remain the better one.
    rivals = [policy] if over > 1 and problem.eta is None else []
    if rivals:
        backward = lay_out(problem, tails, step * over)
    policy, bound = _ThresholdSearch(backward, spectrum, mixture).run()
    totals = {each: true_totals(problem, each) for each in (policy, *rivals)}
    values = {each: real.bounds(Objective(spectrum))[0] for each, real in totals.items()}
    policy = max(values, key=values.__getitem__)
    value, mean = values[policy], totals[policy].mean
    return problem.plan(policy, value, bound if bound - value > 1e-11 * (abs(bound) + abs(mean)) else value, mean)


@dataclass(frozen=True)
class _Mixture:
    """CVaRs at ascending `taus`, with these `weights`; the rest of the weight is on the mean."""

    taus: Floats
    weights: Floats

    @classmethod
    def of(cls, spectrum: Spectrum, count: int = _LEVELS) -> "_Mixture":
        """The spectrum itself if it has at most `count` breaks; otherwise one a little less averse to risk."""
        if isinstance(spectrum, Steps) and len(spectrum.breaks) <= count:
            return cls._through(spectrum, 1 - spectrum.breaks[::-1])
        fine = cls._through(spectrum, 1 / (1 + np.exp(-np.sinh(np.linspace(-3.4, 3.4, 16 * _LEVELS)))))
        # This density of breaks makes the error least for a return with logistic tails.
        density = np.cbrt(fine.weights * np.gradient(fine.taus) ** 2 / (fine.taus**2 * (1 - fine.taus)))
        picked = np.searchsorted(np.cumsum(density), (np.arange(count) + 1) / (count + 1) * density.sum())
        return cls._through(spectrum, fine.taus[np.unique(picked)])

    @classmethod
    def _through(cls, spectrum: Spectrum, taus: Floats) -> "_Mixture":
        """The mixture whose tail weight joins the spectrum's at `taus` by chords, and so is never greater."""
        edges = np.concatenate(([0.0], taus, [1.0]))
        slopes = np.minimum.accumulate(np.diff(spectrum.tail_weight(edges)) / np.diff(edges))
        falls = np.diff(slopes) < 0
        return cls(taus[falls], (-np.diff(slopes) * taus)[falls])

    @property
    def slopes(self) -> Floats:
        """The density below the first τ, between each two, and above the last."""
        return np.cumsum(np.append(self.weights / self.taus, max(0, 1 - self.weights.sum()))[::-1])[::-1]

    @property
    def steps(self) -> Steps:
        return Steps(self.slopes[::-1], 1 - self.taus[::-1])

    @property
    def pivot(self) -> float:
        """The τ at which the density passes 1, where the mixture is furthest from the mean."""
        return float(self.taus[np.count_nonzero(self.slopes[1:-1] > 1)])

    def partition(self, parts: int) -> list[tuple[float, "_Mixture"]]:
        """Mixtures that each have every `parts`-th CVaR, and the share of each that adds up to this one."""
        parts = min(parts, len(self.taus))
        shares = [float(self.weights[at::parts].sum() + self.slopes[-1] / parts) for at in range(parts)]
        return [
            (share, _Mixture(self.taus[at::parts], self.weights[at::parts] / share)) for at, share in enumerate(shares)
        ]


def _best_budgets(first: FirstBudgets, taus: Floats, low: int, end: int) -> list[int]:
    """Where in this range the best first budget is for each CVaR. It rises with τ, so each halves the rest."""
    if not taus.size:
        return []
    middle = len(taus) // 2
    at = low + int(np.argmax(first.budgets[low:end] - first.regret[low:end] / taus[middle]))
    return [*_best_budgets(first, taus[:middle], low, at + 1), at, *_best_budgets(first, taus[middle + 1 :], at, end)]


class _ThresholdSearch:
    """The search on one lattice. Scores are in its units, and for its rounded rewards."""

    def __init__(self, first_pass: BackwardPass, spectrum: Spectrum, mixture: _Mixture) -> None:
        rounded, problem = first_pass.rounded, first_pass.rounded.problem
        self._first_pass = first_pass
        self._problem, self._rounded, self._spectrum, self._mixture = problem, rounded, spectrum, mixture
        self._mean = rounded.greedy.mean
        self._left = problem.allowed_work
        # The best policy so far, with its score and distribution; and about how much of a score is owed to rounding.
        self._policy: Policy
        self._best, self._returns, self._drift = -math.inf, (np.zeros(1), np.ones(1)), 0.0
        if not rounded.exact:
            true_mean = greedy_policy(problem, problem.discounted).mean
            self._drift = max(0.0, self._mean - true_mean / rounded.lattice.step)

    def run(self) -> tuple[Policy, float]:
        """The best policy found, and the bound in the reward's own units."""
        bound = self._begin()
        whole = BranchAndBound(self._spectrum, self._mixture.pivot, self._mean, self._best, bound)
        for breaks in itertools.count(2):
            # The whole spectrum closes the bracket soonest where it has few breaks, or the return few values.
            # Otherwise it gets a few passes, for as long as its gap is within 1.5 times that of the parts.
            few = len(self._mixture.taus) <= 2 * breaks
            if few or whole.bound - self._best <= 1.5 * (bound - self._best):
                bound = self._lower(bound, [(1.0, whole)], math.inf if few else 10 * breaks**2)
            if few or self._done(bound):
                break
            parts = [
                (share, BranchAndBound(part.steps, part.pivot, self._mean, self._score(part), self._mean))
                for share, part in _Mixture.of(self._spectrum, breaks * _PARTS).partition(_PARTS)
            ]
            bound = self._lower(bound, parts, math.inf)
        # No spectrum exceeds the mean, which on a very coarse lattice is the better bound.
        return self._policy, min(bound, self._mean - self._drift) * self._rounded.lattice.step + self._rounded.slack

    def _score(self, part: _Mixture) -> float:
        """What the best policy so far scores on a part."""
        return part.steps.lower_risk(*self._returns)

    def _done(self, bound: float) -> bool:
        """Whether the effort is used up, or a bound is as near as the tolerance asks or the rounding allows."""
        value = self._best - self._drift
        near = gap_ratio(value, max(bound, value), self._mean - value, self._problem.tolerance) <= 0.98
        return self._left <= 0 or near or bound - self._best <= self._drift / 4 + 1e-11 * abs(bound)

    def _lower(self, bound: float, parts: list[tuple[float, BranchAndBound]], passes: float) -> float:
        """Lower `bound` by up to this many passes, each for the part with most to gain, while they have much."""
        while passes > 0 and not self._done(bound):
            rooms = [share * part.room for share, part in parts]
            limit = sum(share * part.bound for share, part in parts) - sum(rooms)
            if sum(rooms) <= max(0, limit - self._best) / 2:
                break
            best = self._best
            returns = parts[int(np.argmax(rooms))][1].step(self._maximise)
            if self._best > best:
                self._local_search(returns)
            bound, passes = min(bound, sum(share * part.bound for share, part in parts)), passes - 1
        return bound

    def _begin(self) -> float:
        """Plan for every CVaR of the mixture in one pass, climb from a few of those policies, and give the bound."""
        mixture, backward = self._mixture, self._first_pass
        table, first = backward.run(), backward.from_starts(*self._problem.start)
        self._left -= backward.cost
        chosen = _best_budgets(first, mixture.taus, 0, len(first.budgets))
        cvars = first.budgets[chosen] - first.regret[chosen] / mixture.taus
        bound = float(mixture.weights @ cvars + mixture.slopes[-1] * self._mean)
        # The CVaRs at the middle of the mixture's weight, and then near each end.
        picks = np.searchsorted(np.cumsum(mixture.weights), np.array([0.5, 0.1, 0.9]) * mixture.weights.sum())
        for at in dict.fromkeys(chosen[pick] for pick in picks):
            self._local_search(self._follow(table, int(first.budgets[at])))
            if self._done(bound):
                break
        return bound

    def _local_search(self, returns: Distribution) -> None:
        score = self._spectrum.lower_risk(*returns)
        for _ in range(_LOCAL_STEPS):
            if self._left <= 0:
                return
            at = np.searchsorted(np.cumsum(returns[1])[:-1], self._mixture.taus)
            quantiles = returns[0][at].astype(np.int64)
            near = max(1, int(quantiles[-1] - quantiles[0]) // 16)
            returns = self._maximise(quantiles, self._mixture.slopes, (-near, near))[1]
            earlier, score = score, self._spectrum.lower_risk(*returns)
            if score - earlier <= 1e-3 * self._problem.tolerance * abs(score):
                return

    def _maximise(self, kinks: Ints, slopes: Floats, span: tuple[int, int]) -> tuple[Floats, Distribution]:
        """One pass; see `branching.Maximise`."""
        rounded, top = self._rounded, int(kinks[-1])
        loss = shortfalls(top - kinks, -np.diff(slopes), float(slopes[-1]))
        backward = BackwardPass(rounded, loss, span[0] + top, span[1] + top)
        table, first = backward.run(), backward.from_starts(*self._problem.start)
        self._left -= _SETUP_WORK + backward.cost + 5 * self._problem.sweep_work
        scores = first.budgets - top + slopes[-1] * (self._mean - first.budgets) - first.regret
        at = int(np.argmax(scores))
        return scores, self._follow(table, int(first.budgets[at]))

    def _follow(self, table: WindowTable, budget: int) -> Distribution:
        """The distribution of a policy's return. The policy is kept if it is the best so far."""
        returns, work = rounded_returns(self._rounded, table, budget, 2 * self._first_pass.widest)
        self._left -= _FORWARD_WORK * work
        if (score := self._spectrum.lower_risk(*returns)) > self._best:
            self._policy = self._rounded.policy(self._spectrum, table, budget)
            self._best, self._returns = score, returns
        return returns
