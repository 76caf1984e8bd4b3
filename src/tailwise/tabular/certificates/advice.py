"""Which states and actions a bound is wide for want of. This is a guide to collecting data, and proves nothing."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tailwise.tabular.certificates.bounds import Certifier
from tailwise.tabular.certificates.graph import pair_finder
from tailwise.tabular.certificates.recursion import WORST
from tailwise.tabular.names import positions
from tailwise.tabular.policy import Policy

_EPISODES = 2000
# So many pairs are named, if each has at least this share of the uncertainty.
_MOST_SHORTAGES, _LEAST_SHARE = 5, 0.002


class Shortage(NamedTuple):
    """A state and action, how often the data tried it, and its rough share of the uncertainty."""

    state: str
    action: str
    visits: int
    share: float


def uncertainty_by_pair(certifier: Certifier, policy: Policy, side: int) -> Counter[tuple[int, ...]]:
    """For each (layer, state, action): its use by `policy`, times how far one step's bound is from its estimate."""
    sets, gains, evidence = certifier.sets, certifier.gains, certifier.sets.evidence
    data, estimate, random = evidence.data, sets.estimate(), np.random.default_rng(0)
    limit, own_state = gains.floor if side == WORST else gains.ceiling, positions(data.states, policy.states)
    own_action, find_pairs = positions(policy.actions, data.actions), pair_finder(evidence, policy)
    paid = np.zeros((len(evidence.keys), len(policy.memory.signals)))
    for column, signal in enumerate(policy.memory.signals):
        if signal in certifier.tables:
            paid[:, column] = evidence.bracket(certifier.tables[signal])[0]
    cumulative = np.cumsum(estimate.balls.centre)

    found: Counter[tuple[int, ...]] = Counter()
    state = random.choice(len(data.states), _EPISODES, p=data.start)
    memory = policy.memory.first(own_state[state])
    for h in range(evidence.horizon):
        node, action, chance = policy.table.choose(h, own_state[state], memory)
        # The least of exponential draws over the chances picks each action with its chance.
        order = np.lexsort((random.exponential(size=len(node)) / chance, node))
        node, action = (column[order[np.unique(node[order], return_index=True)[1]]] for column in (node, action))
        state, memory = state[node], memory[node]
        pair = find_pairs(h, state, action, np.zeros(len(node), np.bool_))
        pair[evidence.visits[pair] + (sets.balls.radius[pair] == 0) == 0] = -1
        spread = (gains.ceiling - gains.floor)[h, state] if (pair < 0).any() else np.zeros(len(pair))
        used, position = np.unique(pair[pair >= 0], return_inverse=True)
        rows = evidence.outcomes_of(used)[0]
        totals = gains.least[rows] * gains.discount**h + certifier.values[h + 1, evidence.successor[rows]]
        unseen = limit[h, evidence.pairs[used, 1]]
        bound, middle = (each.certainty_equivalents(side, 0.0, used, totals, unseen) for each in (sets, estimate))
        spread[pair >= 0] = np.abs(bound - middle)[position]
        codes, position = np.unique(state * len(data.actions) + own_action[action], return_inverse=True)
        for code, amount in zip(codes.tolist(), np.bincount(position, spread).tolist(), strict=True):
            found[h * data.per_step, *divmod(code, len(data.actions))] += amount

        memory, pair = memory[pair >= 0], pair[pair >= 0]
        first, end = evidence.pair_offsets[pair], evidence.pair_offsets[pair + 1]
        drawn = cumulative[end - 1] - random.random(len(pair))
        outcome = np.searchsorted(cumulative, drawn).clip(first, end - 1)
        going = evidence.keys[outcome, 4] == 0
        state, memory = evidence.keys[outcome[going], 3], policy.memory.advance(memory, paid[outcome], h)[going]
    return found


def shortages(certifier: Certifier, uncertainty: Counter[tuple[int, ...]]) -> tuple[Shortage, ...]:
    """The pairs with the greatest shares."""
    evidence, total = certifier.sets.evidence, sum(uncertainty.values())
    data, counted = evidence.data, evidence.visits * ((evidence.pairs[:, 0] == 0) | (not evidence.copied))
    by_pair: Counter[tuple[int, ...]] = Counter()
    for key, amount in uncertainty.items():
        by_pair[key[1:]] += amount
    return tuple(
        Shortage(
            data.states[state],
            data.actions[action],
            int(counted[(evidence.pairs[:, 1:] == (state, action)).all(axis=1)].sum()),
            amount / total,
        )
        for (state, action), amount in by_pair.most_common(_MOST_SHORTAGES)
        if amount > _LEAST_SHARE * total
    )
