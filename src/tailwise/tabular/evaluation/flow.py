"""The fast way forward for a policy that acts on a budget, when the total wanted is that of its own signal.

A *cell* is a state and a budget, with the probability of being there and the mean, least and greatest return so
far. Neighbouring budgets form a *strip*, and move together for as long as the policy acts alike on them.

Where rewards lie on the policy's lattice, the budget fixes the return, and the result is exact. Elsewhere paths with
one budget differ in how much they were rounded, their *drift*. They are kept apart while that is cheap, and the
result is still exact. After that a cell holds a range of returns, which brackets their distribution. The mean return
is exact throughout.
"""

import math

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import require_memory
from tailwise.compiled import kernel
from tailwise.progress import progress
from tailwise.tabular.evaluation.binding import Binding, as_gains, endings
from tailwise.tabular.evaluation.totals import (
    SUMMED_NOISE,
    Distribution,
    Merge,
    Propagation,
    Totals,
    start_groups,
    tidied,
)
from tailwise.tabular.lattice import float_noise
from tailwise.tabular.model import Model
from tailwise.tabular.policy import NO_ACTION, Budget, Policy, WindowTable

# Strips this close are joined: the empty cells between them cost less than a strip of their own.
_GAP = 256
# How many strips may be spent on keeping drifts apart.
_EFFORT = 4096
_ADVICE = "Plan with a larger tolerance or eta, or estimate the return with rollouts."


@kernel
def _carry(
    cells: Floats, sources: Ints, lengths: Ints, chance: Floats, pay: Floats, targets: Ints, moved: Floats
) -> None:
    """Add runs of `cells`, each along one outcome, to `moved`. `pay` is the mean, least and greatest added."""
    for piece in range(len(sources)):
        source, target, p = np.uint64(sources[piece]), np.uint64(targets[piece]), chance[piece]
        r, least, greatest = pay[0, piece], pay[1, piece], pay[2, piece]
        length = np.uint64(lengths[piece])
        for j in range(length):
            moved[0, target + j] += p * cells[0, source + j]
        for j in range(length):
            moved[1, target + j] += p * (cells[1, source + j] + r * cells[0, source + j])
        for j in range(length):
            low = cells[2, source + j] + least
            moved[2, target + j] = low if low < moved[2, target + j] else moved[2, target + j]
        for j in range(length):
            high = cells[3, source + j] + greatest
            moved[3, target + j] = high if high > moved[3, target + j] else moved[3, target + j]


class Flow:
    """The strips at one step. `cells` has four rows: probability, probability × return, least and greatest return.

    At most `effort` strips are spent on keeping drifts apart. If `remaining` gives the mean, least and greatest
    return still to come, (3, H + 1, S + 1), a path for which the policy has no action ends with that. This is for
    the model that the policy was planned on, with its actions outside the windows taken away.
    """

    def __init__(self, policy: Policy, model: Model, effort: int, remaining: Floats | None) -> None:
        self._remaining = remaining
        assert isinstance(policy.table, WindowTable) and isinstance(policy.memory, Budget)
        self._table, self._lattice, self._effort = policy.table, policy.memory.lattice, effort
        self._goes_on = np.append(~endings(model), False)
        model = as_gains(model, policy.memory.signals[0])
        self._binding = Binding(policy, model)
        self._ended = len(model.states)
        # Pair −1 keeps an ended episode where it is.
        self._first_outcome = model.pair_offsets
        self._outcome_count = np.append(np.diff(model.pair_offsets), 1)
        self._successor = np.append(model.successor, self._ended)
        self._chance, self._reward = np.append(model.probability, 1.0), np.append(model.reward, 0.0)
        self._units = self._lattice.units_by_step(self._reward)
        self.visits, self.unfinished = np.zeros(self._ended + 1), 0.0

    def begin(self, states: Ints, weights: Floats) -> None:
        self._state, self._budget = states, self._binding.first_memories(states)
        self._drift, self._offsets = np.zeros(len(states)), np.arange(len(states) + 1)
        self._resolution = self._lattice.step * 2.0**-24 if self._effort else math.inf
        self.cells = np.vstack((weights, np.zeros((3, len(states)))))

    def advance(self, h: int, share: float, last: bool) -> None:
        strip, source, length, pair, mass = self._runs(h)
        np.add.at(self.visits, self._state[strip], share * mass)
        settling = np.where(pair < 0, self._state[strip], self._ended)

        counts = self._outcome_count[pair]
        require_memory(150.0 * counts.sum(), f"Evaluating step {h + 1} of this policy", _ADVICE)
        run, outcome = owners(offsets_of(counts)), spans(self._first_outcome[pair], counts)
        lattice = self._lattice
        if last:
            self.unfinished += share * float((mass[run] * self._chance[outcome]) @ self._goes_on[outcome])
        units, pay = self._units(h)[outcome], self._reward[outcome] * lattice.discount**h
        state = np.full(len(run), self._ended) if last else self._successor[outcome]
        budget = (self._budget[strip] + source - self._offsets[strip])[run] - units
        drift = self._drift[strip][run] + (units * lattice.step - pay)
        if self._remaining is not None:
            # Paths sure to miss their budget end with a positive one and the others without, so no cell holds both.
            budget -= np.append(self._table.first[min(h, len(self._table.first) - 1)] - 1, 0)[settling[run]]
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
        pays = np.tile(pay[order], (3, 1))
        if self._remaining is not None:
            pays += self._remaining[:, h, settling[run]]
        _carry(self.cells, source[run], length[run], self._chance[outcome[order]], pays, target, moved)
        self.cells = moved

    def _runs(self, h: int) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        """Cut the strips where the action changes: each run's strip, first cell, length, pair and probability."""
        actions = self._table.look_up(h, self._binding.policy_state[self._state], self._budget, np.diff(self._offsets))
        source = np.union1d(group_starts(actions), self._offsets[:-1])
        length, mass = np.diff(source, append=len(actions)), np.add.reduceat(self.cells[0], source)
        source, length, mass = source[mass > 0], length[mass > 0], mass[mass > 0]
        strip = np.searchsorted(self._offsets, source, "right") - 1
        state, action = self._state[strip], actions[source]
        if self._remaining is not None:
            state = np.where(action == NO_ACTION, self._ended, state)
        return strip, source, length, self._binding.pairs(h, state, action), mass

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


def push_forward(
    policy: Policy, model: Model, horizon: int, effort: int = _EFFORT, remaining: Floats | None = None
) -> Propagation:
    """The total of the signal that the policy's budget follows, in its own sign. `Flow` explains the options."""
    assert isinstance(policy.memory, Budget)
    flow, starts, groups = Flow(policy, model, effort, remaining), start_groups(model, policy.per_start), []
    with progress("Evaluating", horizon * len(starts)) as advance:
        for share, states, weights in starts:
            flow.begin(states, weights)
            for h in range(horizon):
                flow.advance(h, share, h == horizon - 1)
                advance(1)
            groups.append((share, _distributions(flow.cells, policy.memory.sign)))
    exact = all(merged[Merge.MEAN] is merged[Merge.ENDS] for _, merged in groups)
    return Propagation({policy.memory.signals[0]: Totals(groups, exact)}, flow.visits[:-1], flow.unfinished)


def _distributions(cells: Floats, sign: int) -> dict[Merge, Distribution]:
    """What the final cells allow: one distribution for all ways of merging, if each cell holds a single return."""
    chance, total, least, greatest = cells[:, cells[0] > 0]
    if sign < 0:
        total, least, greatest = 0.0 - total, 0.0 - greatest, 0.0 - least
    spread = greatest - least
    wide = spread > SUMMED_NOISE * float_noise(least)
    mean = np.where(wide, np.clip(total / chance, least, greatest), least)
    merged = dict.fromkeys(Merge, tidied(mean, chance))
    if wide.any():
        at_top = chance * np.divide(mean - least, spread, out=np.zeros(len(mean)), where=wide)
        merged[Merge.ENDS] = np.concatenate((least, greatest)), np.concatenate((chance - at_top, at_top))
        merged[Merge.LOW], merged[Merge.HIGH] = (least, chance), (greatest, chance)
    return merged
