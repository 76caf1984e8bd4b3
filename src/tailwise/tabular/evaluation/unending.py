"""Evaluation with no horizon.

The distribution of a total comes from a cut so late that the rest hardly matters; or, where a policy's memory takes
too many values for that, from simulated episodes. If the policy is a finite Markov chain, the planner's own solvers
then narrow the bounds on the measures that they cover.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Entropic, EVaR, Mean, Measure, Objective
from tailwise.tabular.evaluation.binding import as_gains, signal_of
from tailwise.tabular.evaluation.chain import follow_chain, walk
from tailwise.tabular.evaluation.product import product_chain
from tailwise.tabular.evaluation.sampled import simulate, until_cut
from tailwise.tabular.evaluation.totals import Merge, Propagation, Totals, start_groups, tidied
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy
from tailwise.tabular.stationary.mean import NoFiniteAnswer
from tailwise.tabular.stationary.problem import UnendingProblem

# What a cut leaves out: with a discount, as a share of the largest total; without one, as a chance.
_CUT_SHARE, _CUT_CHANCE = 1e-7, 1e-15
# The edges that a pass along the chain may take, where each step counts as some more; and the steps to simulate.
_WALK_WORK, _STEP_WORK, _SAMPLING_WORK = 5e6, 1000, 4e7
_TRIAL_EPISODES, _MOST_EPISODES, _BATCHES, _STANDARD_ERRORS = 90, 1_000_000, 30, 3.5
# For the solvers, where the policy is a finite chain.
_TOLERANCE, _EFFORT = 1e-4, 0.1
# Proved bounds within this share of the value are good enough not to simulate.
_USEFUL = 3e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class UnendingTotals(Totals):
    """The totals of `signal` up to a cut, after which they can change within `rest`.

    Attributes:
        simulated: whether the distributions are those of simulated episodes.
        samples: gives each group's totals in as many simulated episodes as the effort allows.
        problem: gives the policy's chain, paying this signal as a gain, if it is finite.
    """

    signal: str
    rest: tuple[float, float]
    simulated: bool
    samples: Callable[[], Sequence[Floats]]
    problem: Callable[[], UnendingProblem | None]
    _found: dict[Measure, tuple[float, float, bool]] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        solved = not self.exact and self._solved(Objective(Mean(), self.signal))
        return solved[0] if solved else super().mean

    def proves(self, measure: Measure) -> bool:
        self.bounds(Objective(measure, self.signal))
        return self._found[measure][2]

    def bounds(self, objective: Objective) -> tuple[float, float]:
        if objective.measure not in self._found:
            self._found[objective.measure] = self._narrowest(objective)
        return self._found[objective.measure][:2]

    def _narrowest(self, objective: Objective) -> tuple[float, float, bool]:
        """Bounds, and whether they are proved. Simulation is the last resort, where proved bounds are too wide."""
        # An exponential can make much of the rarest episodes, which a cut without a discount leaves out.
        rarest = isinstance(objective.measure, Entropic | EVaR) and self.rest == (0, 0)
        ends = (-math.inf, math.inf) if self.simulated else self._up_to_cut(objective)
        if (rarest or not _within(ends, _TOLERANCE / 100)) and (solved := self._solved(objective)):
            if rarest:
                return *solved, True
            ends = _overlap(solved, ends)
        if _within(ends, _USEFUL):
            return *ends, True
        estimate = _overlap(ends, self._estimated(objective))
        return (*estimate, False) if 2 * (estimate[1] - estimate[0]) < ends[1] - ends[0] else (*ends, True)

    def _up_to_cut(self, objective: Objective) -> tuple[float, float]:
        ends: list[float] = []
        for rest in dict.fromkeys(self.rest):
            groups = [(share, {way: (x + rest, p) for way, (x, p) in ways.items()}) for share, ways in self.groups]
            ends += Totals(groups, all(len(ways) == 1 for _, ways in groups)).bounds(objective)
        return min(ends), max(ends)

    def _estimated(self, objective: Objective) -> tuple[float, float]:
        """A confidence interval, from the spread of the measure over batches of the episodes."""
        parts = [(share, totals) for (share, _), totals in zip(self.groups, self.samples(), strict=True)]
        ends = [sum(share * objective.value(totals + rest) for share, totals in parts) for rest in self.rest]
        variance = sum(
            share**2 * np.var([objective.value(batch) for batch in np.array_split(totals, _BATCHES)], ddof=1) / _BATCHES
            for share, totals in parts
        )
        error = _STANDARD_ERRORS * math.sqrt(variance)
        if isinstance(objective.measure, Chance):
            # An event that no episode showed may still have a chance of a few in their number.
            error += 6 / len(parts[0][1])
            return max(min(ends) - error, 0.0), min(max(ends) + error, 1.0)
        return min(ends) - error, max(ends) + error

    def _solved(self, objective: Objective) -> tuple[float, float] | None:
        """Bounds from the planner's solvers, to which a chain is a problem with one policy."""
        measure, sign = objective.measure, objective.sign
        if (problem := self.problem()) is None:
            return None
        if isinstance(measure, Chance):
            measure, sign = Chance(sign * measure.threshold), 1
        if isinstance(measure, Entropic | EVaR) and not (problem.per_start and isinstance(measure, EVaR)):
            ends = [_exponential_risk(problem, measure)] * 2
        elif problem.covers(measure):
            found = problem.solve(measure)
            ends = [problem.whole(end, measure) for end in (found.value, found.bound)]
        else:
            return None
        low, high = sorted(sign * end + 0.0 for end in ends)
        return low, high


def _within(ends: tuple[float, float], share: float) -> bool:
    return ends[1] - ends[0] <= share * min(map(abs, ends)) + 1e-12 < math.inf


def _overlap(trusted: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    low, high = max(trusted[0], other[0]), min(trusted[1], other[1])
    return (low, high) if low <= high else trusted


def _exponential_risk(chain: UnendingProblem, measure: Entropic | EVaR) -> float:
    from scipy.optimize import minimize_scalar

    if isinstance(measure, Entropic):
        return chain.entropic_risk_of_chain(measure.theta)
    if not (chain.deviation and measure.level):
        return chain.whole(chain.solve(Mean()).mean)

    def risk(log_t: float) -> float:
        t = chain.deviation * math.exp(log_t)
        # Where the risk is infinite, a slope leads the search back to milder aversion.
        return min(-chain.entropic_risk_of_chain(1 / t) - t * math.log1p(-measure.level), 1e100 * (30 - log_t))

    return -float(minimize_scalar(risk, bounds=(-20, 20), method="bounded", options={"xatol": 1e-5}).fun)


def follow_unending(
    policy: Policy, model: Model, horizon: float, discount: float, signals: Sequence[str], merges: Sequence[Merge]
) -> Propagation:
    """As `follow_chain`, with no horizon, or for a memory that may take too many values."""
    steps, rests = horizon, dict.fromkeys(signals, (0.0, 0.0))
    if horizon == math.inf:
        model, steps, rests = until_cut(model, discount, _CUT_SHARE, signals)
    chain = product_chain(policy, model) if horizon == math.inf else None
    problems = {signal: cache(partial(_problem, chain, signal, discount, policy.per_start)) for signal in rests}
    if discount == 1:
        for problem in problems.values():
            problem()  # refuses a total that is not finite
    sample = cache(partial(_sample, policy, model, steps, discount, tuple(rests)))
    if walked := _steps_to_walk(policy, model, steps, signals):
        found = follow_chain(policy, model, walked, discount, signals, merges)
        rests = rests if walked == steps else dict.fromkeys(signals, (0.0, 0.0))
    else:
        # Where the solvers can give the measures, a rough distribution will do for now.
        found = sample(_SAMPLING_WORK / 10 if chain else _SAMPLING_WORK)[0]
    totals = {
        signal: UnendingTotals(
            [(share, {Merge.MEAN: ways[Merge.MEAN]} if each.exact else ways) for share, ways in each.groups],
            each.exact and rests[signal] == (0, 0),
            each.noise,
            signal=signal,
            rest=rests[signal],
            simulated=not walked,
            samples=partial(lambda name: sample(_SAMPLING_WORK)[1][name], signal),
            problem=problems[signal],
        )
        for signal, each in found.totals.items()
    }
    # With a discount, the cut ends no episode: it is only where their steps stop counting.
    hidden = horizon == math.inf and (discount < 1 or found.unfinished <= 1e4 * _CUT_CHANCE)
    return Propagation(totals, found.visits, 0.0 if hidden else found.unfinished)


def _problem(chain: Model | None, signal: str, discount: float, per_start: bool) -> UnendingProblem | None:
    if chain is None:
        return None
    try:
        return UnendingProblem(as_gains(chain, signal), discount, _TOLERANCE, _EFFORT, per_start)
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
    policy: Policy, model: Model, steps: float, discount: float, signals: Sequence[str], work: float
) -> tuple[Propagation, dict[str, list[Floats]]]:
    """Simulate about `work` steps. Also gives each signal's totals, for each group of starts."""
    groups = start_groups(model, policy.per_start)
    length = simulate(policy, model, _TRIAL_EPISODES, 0, steps, discount, signals).visits.sum()
    episodes = max(int(min(work / length, _MOST_EPISODES) / len(groups)), _TRIAL_EPISODES)
    runs = []
    for seed, (share, states, weights) in enumerate(groups, 1):
        own = replace(model, start=np.bincount(states, weights, len(model.states)).astype(np.float64))
        runs.append((share, simulate(policy, own, episodes, seed, steps, discount, signals)))
    chances = np.full(episodes, 1 / episodes)
    totals = {
        signal: Totals([(share, {Merge.MEAN: tidied(run.totals[at], chances)}) for share, run in runs], False)
        for at, signal in enumerate(signals)
    }
    visits, unfinished = np.sum([w * run.visits for w, run in runs], axis=0), sum(w * run.unfinished for w, run in runs)
    samples = {signal: [run.totals[at] for _, run in runs] for at, signal in enumerate(signals)}
    return Propagation(totals, visits, unfinished), samples
