"""The distribution of a policy's return, by pushing probability forward.

A *cell* is a state and a budget, with the probability of being there and the mean, least and greatest return so
far. Neighbouring budgets form a *strip*, and move together for as long as the policy acts alike on them.

Where rewards lie on the policy's lattice, the budget fixes the return, and the result is exact. Elsewhere paths with
one budget differ in how much they were rounded, their *drift*. They are kept apart while that is cheap, and the
result is still exact. After that a cell holds a range of returns, which bounds the CVaR from both sides (Jensen:
the cell's mean is the best case, and its two ends the worst). The mean return is exact throughout.
"""

import math
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.compiled import kernel
from tailwise.limits import check_tau, require_memory
from tailwise.progress import progress
from tailwise.risk import lower_cvar
from tailwise.tabular.evaluation.binding import Binding, check_problem
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy

# Strips this close are joined: the empty cells between them cost less than a strip of their own.
_GAP = 256
# How many strips may be spent on keeping drifts apart.
_EFFORT = 4096
_ADVICE = "Plan with a larger tolerance or eta, or estimate the return with rollouts."

Distribution = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a policy achieves on a model.

    Attributes:
        returns: the possible discounted returns, ascending; unless `exact`, the means of narrow groups of them.
        probabilities: the probability of each.
        visits: (S,) the expected number of steps taken from each state.
    """

    returns: Floats
    probabilities: Floats
    mean: float
    visits: Floats
    exact: bool
    # Each start group's share, and the distributions with the least and the greatest CVaR that it may have.
    _groups: tuple[tuple[float, Distribution, Distribution], ...]

    def cvar_bounds(self, tau: float) -> tuple[float, float]:
        """Bounds on the lower-tail CVaR, equal if `exact`. For a per-start policy, on the mean of per-start CVaRs."""
        tau = check_tau(tau)
        low = sum(share * lower_cvar(worst[0], tau, worst[1]) for share, worst, _ in self._groups)
        high = sum(share * lower_cvar(best[0], tau, best[1]) for share, _, best in self._groups)
        return min(low, high), high

    def cvar(self, tau: float) -> float:
        """The lower-tail CVaR that the policy is sure to reach."""
        return self.cvar_bounds(tau)[0]

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:g}, {len(self.returns)} returns, exact={self.exact})"


def evaluate(policy: Policy, model: Model, *, other_rewards: bool = False) -> Evaluation:
    """Evaluate `policy` on `model` without sampling.

    The model's probabilities may differ from those planned on. If its rewards do, the policy is refused as being
    for another problem, unless `other_rewards` is set.
    """
    check_problem(policy, model, other_rewards)
    return push_forward(policy, model, _EFFORT)


def start_groups(model: Model, per_start: bool) -> list[tuple[float, Ints, Floats]]:
    """The starts whose CVaRs are averaged, each as (share, states, probabilities)."""
    states = np.flatnonzero(model.start)
    if per_start:
        return [(float(model.start[state]), np.array([state]), np.ones(1)) for state in states]
    return [(1.0, states, model.start[states])]


def push_forward(policy: Policy, model: Model, effort: int) -> Evaluation:
    """`evaluate`, spending at most `effort` strips on drift."""
    flow = _Flow(policy, model, effort)
    starts = start_groups(model, policy.per_start)
    groups = []
    with progress("Evaluating", policy.horizon * len(starts)) as advance:
        for share, states, weights in starts:
            flow.begin(states, weights)
            for h in range(policy.horizon):
                flow.advance(h, share)
                advance(1)
            groups.append((share, *_distributions(flow.cells)))
    returns, probabilities = _merged(
        np.concatenate([best[0] for _, _, best in groups]),
        np.concatenate([share * best[1] for share, _, best in groups]),
    )
    exact = all(worst is best for _, worst, best in groups)
    return Evaluation(returns, probabilities, float(returns @ probabilities), flow.visits[:-1], exact, tuple(groups))


@kernel
def _carry(
    cells: Floats, sources: Ints, lengths: Ints, chance: Floats, pay: Floats, targets: Ints, moved: Floats
) -> None:
    """Add runs of `cells`, each along one outcome, to `moved`. The rows are as in `_Flow.cells`."""
    for piece in range(len(sources)):
        source, target, p, r = np.uint64(sources[piece]), np.uint64(targets[piece]), chance[piece], pay[piece]
        length = np.uint64(lengths[piece])
        for j in range(length):
            moved[0, target + j] += p * cells[0, source + j]
        for j in range(length):
            moved[1, target + j] += p * (cells[1, source + j] + r * cells[0, source + j])
        for j in range(length):
            low = cells[2, source + j] + r
            moved[2, target + j] = low if low < moved[2, target + j] else moved[2, target + j]
        for j in range(length):
            high = cells[3, source + j] + r
            moved[3, target + j] = high if high > moved[3, target + j] else moved[3, target + j]


class _Flow:
    """The strips at one step. `cells` has four rows: probability, probability × return, least and greatest return."""

    def __init__(self, policy: Policy, model: Model, effort: int) -> None:
        self._policy, self._model, self._effort = policy, model, effort
        self._binding = Binding(policy, model)
        self._ended = len(model.states)
        # Pair −1 keeps an ended episode where it is.
        self._first_outcome = model.pair_offsets
        self._outcome_count = np.append(np.diff(model.pair_offsets), 1)
        self._successor = np.append(model.successor, self._ended)
        self._chance, self._reward = np.append(model.probability, 1.0), np.append(model.reward, 0.0)
        self._units = policy.table.lattice.units_by_step(self._reward)
        self.visits = np.zeros(self._ended + 1)

    def begin(self, states: Ints, weights: Floats) -> None:
        self._state, self._budget = states, self._binding.first_budgets(states)
        self._drift, self._offsets = np.zeros(len(states)), np.arange(len(states) + 1)
        self._resolution = self._policy.table.lattice.step * 2.0**-24 if self._effort else math.inf
        self.cells = np.vstack((weights, np.zeros((3, len(states)))))

    def advance(self, h: int, share: float) -> None:
        strip, source, length, pair, mass = self._runs(h)
        np.add.at(self.visits, self._state[strip], share * mass)

        counts = self._outcome_count[pair]
        require_memory(150.0 * counts.sum(), f"Evaluating step {h + 1} of this policy", _ADVICE)
        run, outcome = owners(offsets_of(counts)), spans(self._first_outcome[pair], counts)
        lattice, last = self._policy.table.lattice, h == self._policy.horizon - 1
        units, pay = self._units(h)[outcome], self._reward[outcome] * lattice.discount**h
        state = np.full(len(run), self._ended) if last else self._successor[outcome]
        budget = (self._budget[strip] + source - self._offsets[strip])[run] - units
        drift = self._drift[strip][run] + (units * lattice.step - pay)
        while True:
            order, target = self._lay_out(state, drift, budget, length[run])
            cheap = len(self._state) <= self._effort and self._offsets[-1] <= 64 * self._effort
            if cheap or not self._drift.any():
                break
            self._resolution *= 8

        require_memory(32.0 * self._offsets[-1], f"Evaluating step {h + 1} of this policy", _ADVICE)
        moved = np.empty((4, self._offsets[-1]))
        moved[:2], moved[2], moved[3] = 0.0, np.inf, -np.inf
        run = run[order]
        _carry(self.cells, source[run], length[run], self._chance[outcome[order]], pay[order], target, moved)
        self.cells = moved

    def _runs(self, h: int) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        """Cut the strips where the action changes: each run's strip, first cell, length, pair and probability."""
        actions = self._binding.actions(h, self._state, self._budget, np.diff(self._offsets))
        source = np.union1d(group_starts(actions), self._offsets[:-1])
        length, mass = np.diff(source, append=len(actions)), np.add.reduceat(self.cells[0], source)
        source, length, mass = source[mass > 0], length[mass > 0], mass[mass > 0]
        strip = np.searchsorted(self._offsets, source, "right") - 1
        return strip, source, length, self._binding.pairs(h, self._state[strip], actions[source]), mass

    def _lay_out(self, state: Ints, drift: Floats, budget: Ints, length: Ints) -> tuple[Ints, Ints]:
        """Make the strips that cover these runs; return the runs' order, and where each then begins."""
        level = np.rint(drift / self._resolution)
        order = np.lexsort((budget, level, state))
        state, level, budget = state[order], level[order], budget[order]
        begins, end = _strip_begins(state, level, budget, length[order])
        firsts, strip = np.flatnonzero(begins), np.cumsum(begins) - 1
        self._state, self._budget = state[firsts], budget[firsts]
        self._drift = level[firsts] * (self._resolution if self._effort else 0.0)
        self._offsets = offsets_of(np.maximum.reduceat(end, firsts) - self._budget)
        return order, self._offsets[strip] + budget - self._budget[strip]


@kernel
def _strip_begins(state: Ints, level: Floats, budget: Ints, length: Ints) -> tuple[Ints, Ints]:
    """For sorted runs: 1 where a run opens a new strip, and where each run ends."""
    begins, end = np.zeros(len(state), np.int64), np.empty(len(state), np.int64)
    reach = 0
    for run in range(len(state)):
        end[run] = budget[run] + length[run]
        if run == 0 or state[run] != state[run - 1] or level[run] != level[run - 1] or budget[run] > reach + _GAP:
            begins[run], reach = 1, end[run]
        reach = max(reach, end[run])
    return begins, end


def _distributions(cells: Floats) -> tuple[Distribution, Distribution]:
    """The worst and the best distribution that the final cells allow: one object, if each holds a single return."""
    chance, total, least, greatest = cells[:, cells[0] > 0]
    spread = greatest - least
    wide = spread > 1e-12 * max(np.abs(least).max(), np.abs(greatest).max())
    mean = np.where(wide, np.clip(total / chance, least, greatest), least)
    best = _merged(mean, chance)
    if not wide.any():
        return best, best
    at_top = chance * np.divide(mean - least, spread, out=np.zeros(len(mean)), where=wide)
    return (np.concatenate((least, greatest)), np.concatenate((chance - at_top, at_top))), best


def _merged(values: Floats, weights: Floats) -> Distribution:
    """Sorted values, with those that differ by rounding alone made one."""
    order = np.argsort(values, kind="stable")
    firsts = np.flatnonzero(np.diff(values[order], prepend=-np.inf) > 1e-13 * np.abs(values).max())
    return values[order[firsts]], np.add.reduceat(weights[order], firsts)
