"""Evaluation with no horizon.

The distribution of a total comes from a cut so late that the rest hardly matters; or, where a policy's memory takes
too many values for that, from simulated episodes. If the policy is a finite Markov chain, the planner's own solvers
then narrow the bounds on the measures that they cover.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Entropic, EVaR, Mean, Measure, Objective
from tailwise.tabular.evaluation.binding import as_gains, endings, signal_of
from tailwise.tabular.evaluation.chain import follow_chain, walk
from tailwise.tabular.evaluation.product import product_chain
from tailwise.tabular.evaluation.sampled import simulate
from tailwise.tabular.evaluation.totals import Merge, Propagation, Totals, start_groups, tidied
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy
from tailwise.tabular.stationary.cuts import cut_at_share
from tailwise.tabular.stationary.mean import NoFiniteAnswer
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.process import check_timeless

# What a cut leaves out: with a discount, as a share of the largest total; without one, as a chance.
_CUT_SHARE, _SAMPLED_CUT_SHARE, _CUT_CHANCE = 1e-9, 1e-6, 1e-15
# The edges that a pass along the chain may take, where each step counts as some more; and the steps to simulate.
_WALK_WORK, _STEP_WORK, _SAMPLING_WORK = 5e6, 1000, 4e7
_TRIAL_EPISODES, _MOST_EPISODES, _BATCHES, _STANDARD_ERRORS = 90, 1_000_000, 30, 3.5
# For the solvers, where the policy is a finite chain.
_TOLERANCE, _EFFORT = 1e-4, 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class UnendingTotals(Totals):
    """The totals of `signal` up to a cut, after which they can change within `rest`.

    Attributes:
        samples: each group's simulated totals, if that is where the distributions came from.
        problem: gives the policy's chain, paying this signal as a gain, if it is finite.
    """

    signal: str
    rest: tuple[float, float]
    samples: Sequence[Floats]
    problem: Callable[[], UnendingProblem | None]

    @property
    def mean(self) -> float:
        return super().mean if self.exact or not self.problem() else self.bounds(Objective(Mean(), self.signal))[0]

    def proves(self, measure: Measure) -> bool:
        return not self.samples or self._solves(measure)

    def bounds(self, objective: Objective) -> tuple[float, float]:
        measure, sign = objective.measure, objective.sign
        low, high = (-math.inf, math.inf) if self.samples else self._up_to_cut(objective)
        # An exponential can make much of the rarest episodes, which a cut without a discount leaves out.
        rarest = isinstance(measure, Entropic | EVaR) and self.rest == (0, 0)
        if (rarest or high - low > 1e-7 * max(abs(low), abs(high)) or self.samples) and self._solves(measure):
            own = Chance(sign * measure.threshold) if isinstance(measure, Chance) else measure
            least, most = sorted(end * (1 if own is not measure else sign) + 0.0 for end in self._solved(own))
            return (least, most) if rarest or most < low or high < least else (max(low, least), min(high, most))
        return self._estimated(objective) if self.samples else (low, high)

    def _up_to_cut(self, objective: Objective) -> tuple[float, float]:
        ends: list[float] = []
        for rest in dict.fromkeys(self.rest):
            groups = [(share, {way: (x + rest, p) for way, (x, p) in ways.items()}) for share, ways in self.groups]
            ends += Totals(groups, all(len(ways) == 1 for _, ways in groups)).bounds(objective)
        return min(ends), max(ends)

    def _estimated(self, objective: Objective) -> tuple[float, float]:
        """A confidence interval, from the spread of the measure over batches of the episodes."""
        variance = sum(
            share**2 * np.var([objective.value(batch) for batch in np.array_split(totals, _BATCHES)], ddof=1) / _BATCHES
            for (share, _), totals in zip(self.groups, self.samples, strict=True)
        )
        error, (low, high) = _STANDARD_ERRORS * math.sqrt(variance), self._up_to_cut(objective)
        if isinstance(objective.measure, Chance):
            # An event that no episode showed may still have a chance of a few in their number.
            error += 6 / min(map(len, self.samples))
            return max(low - error, 0.0), min(high + error, 1.0)
        return low - error, high + error

    def _solves(self, measure: Measure) -> bool:
        problem = self.problem()
        return problem is not None and problem.covers(Entropic(1.0) if isinstance(measure, EVaR) else measure)

    def _solved(self, measure: Measure) -> tuple[float, float]:
        from scipy.optimize import minimize_scalar

        problem = self.problem()
        assert problem
        if not isinstance(measure, EVaR):
            found = problem.solve(measure)
            return problem.whole(found.value, measure), problem.whole(found.bound, measure)
        if not problem.deviation or not measure.level:
            return self._solved(Mean())

        def risk(log_t: float) -> float:
            t = problem.deviation * math.exp(log_t)
            return min(-self._solved(Entropic(1 / t))[0] - t * math.log1p(-measure.level), 1e100 * (30 - log_t))

        value = -float(minimize_scalar(risk, bounds=(-20, 20), method="bounded", options={"xatol": 1e-5}).fun)
        return value, value


def follow_unending(
    policy: Policy, model: Model, horizon: float, discount: float, signals: Sequence[str], merges: Sequence[Merge]
) -> Propagation:
    """As `follow_chain`, with no horizon, or for a memory that may take too many values."""
    paid = {signal: signal_of(model, signal) for signal in signals}
    chain = cache(lambda: product_chain(policy, model) if horizon == math.inf else None)
    problems = {signal: cache(partial(_problem, chain, signal, discount, policy.per_start)) for signal in paid}
    if horizon == math.inf:
        check_timeless(model)
        model = replace(model, terminal=endings(model))
        if discount == 1:
            for problem in problems.values():
                problem()

    def cut_at(share: float) -> tuple[float, dict[str, tuple[float, float]]]:
        if horizon < math.inf or discount == 1:
            return horizon, dict.fromkeys(paid, (0.0, 0.0))
        found = cut_at_share(model, discount, share, paid)
        return found.steps, dict(found.ranges)

    steps, rests = cut_at(_CUT_SHARE)
    samples: dict[str, list[Floats]] = {signal: [] for signal in paid}
    if walked := _steps_to_walk(policy, model, steps, signals):
        found = follow_chain(policy, model, walked, discount, signals, merges)
        rests = rests if walked == steps else dict.fromkeys(paid, (0.0, 0.0))
    else:
        steps, rests = cut_at(_SAMPLED_CUT_SHARE)
        found = _sample(policy, model, steps, discount, samples)
    totals = {
        signal: UnendingTotals(
            [
                (share, {Merge.MEAN: ways[Merge.MEAN]} if each.exact or samples[signal] else ways)
                for share, ways in each.groups
            ],
            each.exact and rests[signal] == (0, 0),
            each.noise,
            signal=signal,
            rest=rests[signal],
            samples=samples[signal],
            problem=problems[signal],
        )
        for signal, each in found.totals.items()
    }
    # With a discount, the cut ends no episode: it is only where their steps stop counting.
    hidden = horizon == math.inf and (discount < 1 or found.unfinished <= 1e4 * _CUT_CHANCE)
    return Propagation(totals, found.visits, 0.0 if hidden else found.unfinished)


def _problem(
    chain: Callable[[], Model | None], signal: str, discount: float, per_start: bool
) -> UnendingProblem | None:
    if (model := chain()) is None:
        return None
    try:
        return UnendingProblem(as_gains(model, signal), discount, _TOLERANCE, _EFFORT, per_start)
    except NoFiniteAnswer as error:
        raise TailwiseError(
            f"With no horizon, the total {signal} of this policy is not finite: it can get caught in a loop for ever, "
            f"such as that of {error.where}. Give a discount or a horizon."
        ) from error


def _steps_to_walk(policy: Policy, model: Model, steps: float, signals: Sequence[str]) -> int | None:
    """The steps after which the chain has nothing more to pay, or `steps`; None if following it is too much work."""
    paying = np.any([signal_of(model, signal) != 0 for signal in (*signals, *policy.memory.signals)], axis=0)
    work, quiet, groups = 0.0, 0, len(start_groups(model, policy.per_start))
    patience, most = len(model.states) + policy.table.steps, int(min(steps, _WALK_WORK / _STEP_WORK + 1))
    widest = int(np.diff(model.pair_offsets).max())
    for h, moves in enumerate(walk(policy, model, most)):
        work += len(moves.flow) + _STEP_WORK * groups
        # Nothing is paid in a loop that has paid nothing for longer than it takes to visit every state.
        quiet = quiet + 1 if moves.flow @ paying[moves.outcome] <= _CUT_CHANCE else 0
        if steps == math.inf and (moves.flow @ ~model.terminal[moves.outcome] <= _CUT_CHANCE or quiet > patience):
            return h + 1
        if work + (moves.nodes - 1) * widest > _WALK_WORK:
            return None
    return h + 1


def _sample(
    policy: Policy, model: Model, steps: float, discount: float, samples: dict[str, list[Floats]]
) -> Propagation:
    """Simulate as many episodes as the work allows, and add their totals to `samples`."""
    groups, visits, unfinished = start_groups(model, policy.per_start), np.zeros(len(model.states)), 0.0
    length = simulate(policy, model, _TRIAL_EPISODES, 0, steps, discount, list(samples)).visits.sum()
    episodes = max(int(min(_SAMPLING_WORK / length, _MOST_EPISODES) / len(groups)), _TRIAL_EPISODES)
    for seed, (share, states, weights) in enumerate(groups, 1):
        own = replace(model, start=np.bincount(states, weights, len(model.states)) + 0.0)
        found = simulate(policy, own, episodes, seed, steps, discount, list(samples))
        visits, unfinished = visits + share * found.visits, unfinished + share * found.unfinished
        for signal, totals in zip(samples, found.totals, strict=True):
            samples[signal].append(totals)
    chances = np.full(episodes, 1 / episodes)
    return Propagation(
        {
            signal: Totals(
                [(g[0], {Merge.MEAN: tidied(x, chances)}) for g, x in zip(groups, drawn, strict=True)], False
            )
            for signal, drawn in samples.items()
        },
        visits,
        unfinished,
    )
