"""From a model to a process that the solvers can take, and from their decisions back to the model's actions.

Without a discount, the solvers need a process in which a policy that never ends loses without limit. So this
removes the pairs that risk never ending, merges the states among which a policy can move for free, and refuses
what has no finite answer.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.stationary.mean import NoFiniteAnswer, advantages, best_mean, chain_mean, noise
from tailwise.tabular.stationary.process import Process

# An outcome of a free loop may change the total by this many times the rounding noise, and still count as free.
_FREE = 1e4


@dataclass(frozen=True)
class Runs:
    """Decisions: in `state`, take `pair` from the `budget` given up to the next run's. Sorted by state and budget."""

    state: Ints
    budget: Floats  # −∞ for a state's first run
    pair: Ints

    @classmethod
    def constant(cls, pairs: Ints) -> "Runs":
        return cls(np.arange(len(pairs)), np.full(len(pairs), -np.inf), pairs)

    def merged(self) -> "Runs":
        """Without the runs that repeat the one before."""
        new = group_starts(self.state, self.pair)
        return Runs(self.state[new], self.budget[new], self.pair[new])


class Reduction:
    """The part of `whole` that `seeds` lead to, ready to solve.

    Attributes:
        process: that part.
        mean, greedy: the greatest mean from each of its states, and a pair that attains it.
        position, offset: for each state of `whole`, its state in `process` or −1, and how much more it is worth.
    """

    def __init__(self, whole: Process, seeds: Ints, *, must_end: bool = True) -> None:
        self._whole, reached = whole, whole.reached(seeds)
        if whole.discount == 1:
            self.position, full = _ending_part(whole, reached, seeds[: len(seeds) * must_end])
        else:
            # Sweeps settle soonest if a state comes after those that it leads to.
            self.position = whole.positions(whole.reached_in_order(seeds)[::-1])
            full = whole.rebuilt(self.position, np.flatnonzero(reached[whole.pair_state]))
        self.process = self._full = full
        self.rewards = full.reward
        self.mean, self.greedy = best_mean(full)
        self._group, self._free = np.arange(full.count), np.zeros(len(full.origin), np.bool_)
        self._pairs, self._offset = np.arange(len(full.origin)), np.zeros(full.count)
        if whole.discount == 1 and (full.paid[full.all_outcomes(full.successor < full.count)] >= 0).any():
            self._merge_free_loops()
        self.offset = np.append(self._offset, 0.0)[self.position]
        self.position = np.append(self._group, -1)[self.position]

    def _merge_free_loops(self) -> None:
        full, mean = self._full, self.mean
        label, self._free = full.end_components(advantages(full, mean)[1])
        if not self._free.any():
            return
        swings = np.abs(full.shaped(mean).reward) > _FREE * noise(full, mean)[full.outcome_pair]
        if (bets := np.flatnonzero(self._free & ~full.all_outcomes(~swings))).size:
            cause = "{} is part of a fair bet that can be repeated until the total is as high as one likes"
            raise NoFiniteAnswer(cause, full.name(bets[0]))
        # Each set of states becomes its first, which keeps the order of nearness to the end.
        _, firsts, which = np.unique(label, return_index=True, return_inverse=True)
        leaders, self._group = np.unique(firsts[which], return_inverse=True)
        self._offset = mean - mean[leaders][self._group]
        self._offset[np.abs(self._offset) <= noise(full, mean)[self.greedy]] = 0
        kept = np.flatnonzero(~self._free)
        self._pairs = kept[np.argsort(self._group[full.pair_state[kept]], kind="stable")]
        self.process, self.mean = full.shaped(self._offset).rebuilt(self._group, self._pairs), mean[leaders]
        self.greedy = self.process.best_pairs(advantages(self.process, self.mean)[0])

    @property
    def has_merged(self) -> bool:
        return bool(self._free.any())

    def spread_out(self, values: Floats, otherwise: float) -> Floats:
        """`values` of the states of `process`, for each of the model's states."""
        return np.append(values, otherwise)[self.position[: len(self._whole.model.states)]]

    @cached_property
    def _elsewhere(self) -> Runs:
        """The actions of greatest mean in the states that the seeds never lead to, if they have a finite answer."""
        whole = self._whole
        others = np.flatnonzero(self.position[whole.pair_state] < 0)
        others = others[whole.origin[others] >= 0]
        with suppress(TailwiseError):
            if others.size:
                # What is already solved acts as an end that pays its value.
                worth = np.append(self.mean, 0.0)[self.position] + self.offset
                paying = whole.paying(whole.reward + whole.discount * np.append(worth, 0.0)[whole.successor])
                rest = paying.only(others)
                reduction = Reduction(rest, np.arange(rest.count), must_end=False)
                return reduction._unmerged(Runs.constant(reduction.greedy))
        return Runs.constant(others[:0])

    @cached_property
    def greedy_actions(self) -> Ints:
        """The model's action of greatest mean in each of its states, or −1."""
        model, runs = self._whole.model, self.restored(Runs.constant(self.greedy))
        actions = np.full(len(model.states), -1)
        actions[runs.state] = model.pair_action[runs.pair]
        return actions

    @cached_property
    def advantage(self) -> Floats:
        """What each pair loses against the greatest mean, as a number of at most 0."""
        advantage = np.minimum(advantages(self.process, self.mean)[0], 0.0)
        advantage[self.greedy] = 0
        return advantage

    @cached_property
    def spread(self) -> Floats:
        """The standard deviation of the total from each state, under `greedy`."""
        chain = self.process.following(self.greedy).shaped(self.mean)
        return np.sqrt(np.abs(chain_mean(replace(chain, discount=chain.discount**2), chain.reward**2)))

    @cached_property
    def steps(self) -> Floats:
        """The expected number of discounted steps from each state, under `greedy`."""
        if (self.process.successor < self.process.count).all():
            return np.full(self.process.count, 1 / (1 - self.process.discount))
        chain = self.process.following(self.greedy)
        return chain_mean(chain, np.ones(len(chain.reward)))

    def restored(self, runs: Runs) -> Runs:
        """Decisions for `process` as decisions for all the model's states, with its own pairs."""
        parts = [vars(part).values() for part in (self._unmerged(runs), self._elsewhere)]
        state, budget, pair = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(state, kind="stable")
        return Runs(state[order], budget[order], pair[order]).merged()

    def _unmerged(self, runs: Runs) -> Runs:
        """In a merged state, the policy first moves for free to the state that has the chosen pair."""
        full, runs = self._full, runs.merged()
        counts = np.bincount(runs.state, minlength=self.process.count)
        firsts, lengths = offsets_of(counts)[self._group], counts[self._group]
        state, source = np.repeat(np.arange(full.count), lengths), spans(firsts, lengths)
        pair, rank = self._pairs[runs.pair[source]], source - np.repeat(firsts, lengths)
        away = full.pair_state[pair] != state
        for turn in np.unique(rank[away]):
            moving = away & (rank == turn)
            pair[moving] = full.towards(np.unique(full.pair_state[pair[moving]]), self._free)[state[moving]]
        budget, pair = runs.budget[source] + self._offset[state], full.origin[pair]
        real = np.flatnonzero(pair >= 0)
        return Runs(owners(full.model.state_offsets)[pair[real]], budget[real], pair[real])


def _ending_part(whole: Process, reached: Bools, seeds: Ints) -> tuple[Ints, Process]:
    """The reached states from which a policy can surely end, nearest the end first, and the pairs that keep it so."""
    process = _with_stops(whole, reached)
    end, allowed = np.array([process.count]), reached[process.pair_state]
    order, depth = process.leading_to(end, allowed)
    hopeless = reached & (depth[:-1] < 0)
    while (allowed & (depth[process.pair_state] < 0)).any():
        allowed &= depth[process.pair_state] >= 0
        process.drop_stranded(allowed)
        order, depth = process.leading_to(end, allowed)
    if hopeless.any():
        loops = process.end_components(reached[process.pair_state] & (depth[process.pair_state] < 0))[1]
        _refuse_paying_loops(process, loops)
        if (lost := seeds[depth[seeds] < 0]).size:
            trap = process.reached(lost, ~allowed) & hopeless
            sizes = np.where(loops & trap[process.pair_state], process.expected(np.abs(process.reward)), -1)
            cause = "no policy is sure to end, since an episode can get caught for ever in a loop such as that of {}"
            raise NoFiniteAnswer(cause, process.name(int(np.argmax(sizes))))
    # Paying to stay where one is can only do harm.
    allowed &= ~process.all_outcomes((process.successor == process.outcome_state) & (process.reward < 0))
    position = process.positions(order)
    return position, process.rebuilt(position, np.flatnonzero(allowed))


def _with_stops(whole: Process, reached: Bools) -> Process:
    """Make ends of what ends an episode in effect, though it is not marked terminal."""
    free = whole.all_outcomes(whole.reward == 0)
    live = reached[whole.pair_state] & (whole.origin >= 0)
    if not (free & live).any():
        return whole
    # In an idle state, no policy can ever be paid or charged again.
    idle = reached & ~whole.may_meet(whole.reward != 0)
    onward = whole.towards(np.array([whole.count]), idle[whole.pair_state])
    stops = np.where(onward >= 0, onward, whole.state_offsets[:-1])[idle]
    outcomes = live[whole.outcome_pair]
    marks_ends = (whole.successor[outcomes] == whole.count).any()
    if not marks_ends and ((whole.reward[outcomes] > 0).any() or not idle.any()):
        # Such a table has no other way to say that one may quit. In a table of costs with a goal, it is waiting.
        resting = whole.best_pairs(np.where(whole.end_components(free & live)[1], 0.0, -np.inf))
        stops = np.append(stops, resting[(resting >= 0) & ~idle])
    return _adding(whole, np.flatnonzero(~idle[whole.pair_state]), stops)


def _adding(process: Process, pairs: Ints, stops: Ints) -> Process:
    """`pairs`, and copies of `stops` that end the episode at no cost."""
    both = np.append(pairs, stops)
    return process.rebuilt(np.arange(process.count), both, np.arange(len(both)) >= len(pairs))


def _refuse_paying_loops(process: Process, loops: Bools) -> None:
    """A trap that gains for ever is no dead end to avoid. With a way out of every state, `best_mean` refuses it."""
    if (process.paid[loops] > 0).any():
        trapped = process.only(np.flatnonzero(loops))
        best_mean(_adding(trapped, np.arange(len(trapped.origin)), trapped.state_offsets[:-1]))
