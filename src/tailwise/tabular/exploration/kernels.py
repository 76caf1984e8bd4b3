"""The explorer's error bounds, and the sampler that draws whole batches of episodes from a table.

The bound on the error of any value estimated from n visits to each pair is, with E_H = 0,

    E_h(s, a) = min{ H, bonus(n) + Σ P̂(s′ | s, a) · max_a′ E_{h+1}(s′, a′) },    bonus(n) = H √(2β(n, δ)/n).

The explorer acts greedily on this or a variant of it, and splits ties evenly.
"""

import math
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

NO_BONUS, PAPER_BONUS, INVERSE_BONUS, FOCUS_BONUS = 0, 1, 2, 3


class Counts(NamedTuple):
    """All that the explorer knows, in the layout of `Model`. State S is the ended episode."""

    state_offsets: Ints
    pair_offsets: Ints
    successor: Ints
    seen: Ints  # (outcomes,)
    estimate: Floats  # (outcomes,): P̂
    started: Ints  # (S,)
    # The states that each step can reach. Skipping the others saves time and changes nothing.
    reach_offsets: Ints
    reach: Ints


class Bound(NamedTuple):
    """One version of E."""

    kind: int
    cap: float
    confidence: float  # log(2SAH/δ)
    successors: float  # S, counting the end of the episode
    weight: Floats  # (pairs,): a factor on each bonus
    bonus: Floats  # (pairs,); negated while a pair is untried
    values: Floats  # (H + 1, S + 1): max_a E_h(s, a)


@kernel
def bonus_for(bound: Bound, visits: float) -> float:
    if bound.kind == NO_BONUS:
        return 0.0
    if bound.kind == INVERSE_BONUS:
        return 1 / visits
    if bound.kind == FOCUS_BONUS:
        # What one more visit takes off a width of Σ weight/√n.
        return 1 / (visits * math.sqrt(visits))
    others = max(bound.successors - 1, 1)
    threshold = bound.confidence + others * (1 + math.log1p(visits / others))
    return (len(bound.values) - 1) * math.sqrt(2 * threshold / visits)


@kernel
def refresh(counts: Counts, bound: Bound, pairs: Ints) -> None:
    """Bring P̂ and the bonus of these pairs up to date with the counts."""
    for pair in pairs:
        outcomes = range(counts.pair_offsets[pair], counts.pair_offsets[pair + 1])
        visits = 0
        for o in outcomes:
            visits += counts.seen[o]
        for o in outcomes:
            counts.estimate[o] = counts.seen[o] / max(visits, 1)
        # Half a visit stands in for none: an infinite bonus would make every path to an untried pair tie.
        bound.bonus[pair] = bound.weight[pair] * (bonus_for(bound, visits) if visits else -bonus_for(bound, 0.5))


@kernel
def _first_row(state_offsets: Ints, states: int, h: int) -> int:
    return h * states if len(state_offsets) > states + 1 else 0


@kernel
def _pair_value(
    pair_offsets: Ints, successor: Ints, estimate: Floats, bonus: Floats, later: Floats, steps_left: int, pair: int
) -> float:
    # An untried pair may lead anywhere, so it earns its bonus at every remaining step.
    value: float = max(bonus[pair], -bonus[pair] * steps_left)
    for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + np.uint64(1)])):
        value += estimate[o] * later[np.uint64(successor[o])]
    return value


@kernel
def replan(counts: Counts, bound: Bound) -> None:
    """Recompute `bound.values`."""
    state_offsets, pair_offsets, successor, _, estimate, started, reach_offsets, reach = counts
    bonus, values, horizon = bound.bonus, bound.values, len(bound.values) - 1
    if bound.kind == NO_BONUS:
        return
    for h in range(horizon - 1, -1, -1):
        row, later = _first_row(state_offsets, len(started), h), values[h + 1]
        for at in range(np.uint64(reach_offsets[h]), np.uint64(reach_offsets[h + 1])):
            state = np.uint64(row + reach[at])
            best = 0.0
            for pair in range(np.uint64(state_offsets[state]), np.uint64(state_offsets[state + np.uint64(1)])):
                best = max(best, _pair_value(pair_offsets, successor, estimate, bonus, later, horizon - h, pair))
            values[h, np.uint64(reach[at])] = min(best, bound.cap)


@kernel
def best_pairs(counts: Counts, bound: Bound, h: int, state: int, found: Ints) -> int:
    """Write the greedy pairs of a state to `found`, and return how many there are."""
    row, left = _first_row(counts.state_offsets, len(counts.started), h) + state, len(bound.values) - 1 - h
    tied, later = 0, bound.values[h + 1]
    for pair in range(np.uint64(counts.state_offsets[row]), np.uint64(counts.state_offsets[row + 1])):
        value = _pair_value(counts.pair_offsets, counts.successor, counts.estimate, bound.bonus, later, left, pair)
        if value >= bound.values[h, state] * (1 - 1e-12):
            found[tied] = pair
            tied += 1
    return tied


@kernel
def cutoff_value(guide: Bound, start: int) -> float:
    """A focused episode is cut short once all that is left of it is worth less than one average step from `start`."""
    return guide.values[0, start] / (len(guide.values) - 1) if guide.kind == FOCUS_BONUS else 0.0


@kernel
def batch_size(episodes: int, growth: float, transitions_left: int, horizon: int) -> int:
    """Episodes to run before replanning: a share of those so far, and no more than surely fit the budget."""
    return max(1, min(int(episodes * growth), transitions_left // horizon))


@kernel
def _split(random: np.random.Generator, total: int, weights: Floats, first: int, end: int, shares: Ints) -> None:
    """A multinomial draw over weights[first:end], written to the front of `shares`."""
    left = 0.0
    for at in range(first, end):
        left += weights[at]
        shares[at - first] = 0
    for at in range(first, end):
        chance = weights[at] / left
        if at == end - 1 or chance >= 1 or left <= 0:
            shares[at - first] = total
        elif total == 1:
            shares[at - first] = random.random() < chance
        else:
            shares[at - first] = random.binomial(total, chance)
        total -= shares[at - first]
        left -= weights[at]
        if total == 0:
            return


@kernel
def _run_batch(
    random: np.random.Generator,
    probability: Floats,
    counts: Counts,
    guide: Bound,
    states: Ints,
    numbers: Ints,
    transitions: int,
    arrivals: Ints,
    is_touched: Bools,
    scratch: Ints,
) -> tuple[int, Ints]:
    """Pass `numbers` episodes from `states` down the steps. Returns the transitions left, and the pairs tried.

    `arrivals` (S,) and `is_touched` (pairs,) are scratch space, zero before and after.
    """
    tied, by_pair, by_outcome, even = scratch[0], scratch[1], scratch[2], np.ones(scratch.shape[1])
    ended, live = len(counts.started), len(states)
    here, sizes, there = np.empty(ended, np.int64), np.empty(ended, np.int64), np.empty(ended, np.int64)
    touched, changed = np.empty(len(is_touched), np.int64), 0
    least, episodes = 0.0, numbers.sum()
    for at in range(live):
        here[at], sizes[at] = states[at], numbers[at]
        least += cutoff_value(guide, states[at]) * numbers[at] / episodes
    for h in range(len(guide.values) - 1):
        reached = 0
        for at in range(live):
            number = min(sizes[at], transitions)
            if number == 0 or (h > 0 and guide.values[h, here[at]] < least):
                continue
            transitions -= number
            ties = best_pairs(counts, guide, h, here[at], tied)
            _split(random, number, even, 0, ties, by_pair)
            for choice in range(ties):
                pair = tied[choice]
                if by_pair[choice] == 0:
                    continue
                if not is_touched[pair]:
                    is_touched[pair], touched[changed] = True, pair
                    changed += 1
                first, end = counts.pair_offsets[pair], counts.pair_offsets[pair + 1]
                _split(random, by_pair[choice], probability, first, end, by_outcome)
                for o in range(first, end):
                    drawn, target = by_outcome[o - first], counts.successor[o]
                    counts.seen[o] += drawn
                    if drawn > 0 and target < ended:
                        if arrivals[target] == 0:
                            there[reached] = target
                            reached += 1
                        arrivals[target] += drawn
        live = reached
        for at in range(live):
            here[at], sizes[at] = there[at], arrivals[there[at]]
            arrivals[there[at]] = 0
    for at in range(changed):
        is_touched[touched[at]] = False
    return transitions, touched[:changed]


@kernel
def sample_table(
    random: np.random.Generator,
    probability: Floats,
    start_states: Ints,
    start_weights: Floats,
    counts: Counts,
    guide: Bound,
    error: Bound,
    threshold: float,
    growth: float,
    transitions: int,
    batches: int,
    widest: int,
) -> bool:
    """Run up to `batches` batches or `transitions` transitions. True if the error bound has reached `threshold`.

    The episodes of a batch follow one policy, so only the number in each state matters. Passing those numbers down
    the steps by multinomial draws has the same distribution as stepping each episode, at a cost that does not grow
    with their number. The true `probability` is used for these draws alone.
    """
    horizon, episodes = len(guide.values) - 1, 0
    for started in counts.started:
        episodes += started
    arrivals, is_touched = np.zeros(len(counts.started), np.int64), np.zeros(len(guide.bonus), np.bool_)
    scratch, numbers = np.empty((3, widest), np.int64), np.empty(len(start_states), np.int64)
    for _ in range(batches):
        if threshold > 0:
            replan(counts, error)
            bound = 0.0
            for at in range(len(start_states)):
                bound += start_weights[at] * error.values[0, start_states[at]]
            if bound <= threshold:
                return True
        if transitions == 0:
            break
        replan(counts, guide)
        size = batch_size(episodes, growth, transitions, horizon)
        episodes += size
        _split(random, size, start_weights, 0, len(start_states), numbers)
        for at in range(len(start_states)):
            counts.started[start_states[at]] += numbers[at]
        transitions, touched = _run_batch(
            random, probability, counts, guide, start_states, numbers, transitions, arrivals, is_touched, scratch
        )
        refresh(counts, guide, touched)
        if threshold > 0:
            refresh(counts, error, touched)
    return False
