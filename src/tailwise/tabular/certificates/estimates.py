"""The model P̂ that a dataset estimates."""

from collections.abc import Mapping

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_starts, owners
from tailwise.risk import REWARD
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.possible import on_each_layer
from tailwise.tabular.certificates.smoothing import smoothed_outcomes
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import Rewards
from tailwise.tabular.sorting import among

UNKNOWN = "(unknown)"


def empirical_model(data: Dataset, rewards: Rewards, horizon: int | None = None, *, smooth: bool = False) -> Model:
    """P̂: each tried pair's observed frequencies, with the least reward that the table allows for each outcome.

    What was never tried is taken to be as bad as can be. Untried actions are left out, and a state with no tried
    action pays the least possible return. If rewards can be negative, that needs one more state, named "(unknown)".

    `smooth` replaces the frequencies of little-tried pairs by empirical-Bayes estimates.
    """
    return estimated_model(Evidence.of(data, rewards, horizon), {REWARD: rewards}, smooth=smooth)


def estimated_model(evidence: Evidence, tables: Mapping[str, Rewards], *, smooth: bool = False) -> Model:
    """`empirical_model` with a cost column for each table but the reward's, which holds its greatest values."""
    data, count = evidence.data, len(evidence.data.states)
    keys, probability = _frequencies(evidence, tables, smooth)
    # A declared pair with one outcome is known without a visit.
    certain = evidence.pair_offsets[:-1][(evidence.visits == 0) & (np.diff(evidence.pair_offsets) == 1)]
    keys, probability = np.vstack((keys, evidence.keys[certain])), np.append(probability, np.ones(len(certain)))

    # An untried action can do no better than a tried one, so only states with no other action need a row for one.
    rows = np.flatnonzero(np.diff(evidence.state_offsets) == 0)
    action = np.zeros(evidence.layers * count, np.int64)
    if evidence.offered is not None:
        first_offers = evidence.offered[group_starts(evidence.state_rows(evidence.offered))]
        action[evidence.state_rows(first_offers)] = first_offers[:, 2]
    untried = np.vstack((np.column_stack((*np.divmod(rows, count), action[rows])), evidence.pairs[~_known(evidence)]))

    # The worst case pays the worst once, and then at every step the worst that an episode can pay and go on.
    worst = {}
    for signal, table in tables.items():
        end, pick = (0, np.min) if signal == REWARD else (1, np.max)
        continuing, every = (pick(span[:, end]) for span in evidence.value_ranges(table))
        worst[signal] = every, pick([continuing, 0.0])
    states, keeps_paying = data.states, len(untried) > 0 and any(repeated for _, repeated in worst.values())
    waiting = on_each_layer(np.array([[0, count, 0]]), evidence.layers * keeps_paying)
    if keeps_paying:
        name = UNKNOWN
        while name in states:
            name += "'"
        states = (*states, name)
    unknown = np.vstack((untried, waiting))
    columns = {
        signal: np.append(
            evidence.bracket(table, keys)[signal != REWARD], np.repeat(worst[signal], (len(untried), len(waiting)))
        )
        for signal, table in tables.items()
    }
    to_unknown = np.tile([count * keeps_paying, not keeps_paying], (len(unknown), 1))
    keys = np.vstack((keys, np.column_stack((unknown, to_unknown))))
    return Model.from_outcomes(
        state=keys[:, 1],
        action=keys[:, 2],
        next_state=keys[:, 3],
        probability=np.append(probability, np.ones(len(unknown))),
        reward=columns.pop(REWARD, 0.0),
        terminal=keys[:, 4],
        step=keys[:, 0],
        costs=columns,
        states=states,
        actions=data.actions,
        start=np.append(data.start, np.zeros(len(states) - count)),
    )


def _frequencies(evidence: Evidence, tables: Mapping[str, Rewards], smooth: bool) -> tuple[Ints, Floats]:
    """The outcomes of the tried pairs, and their estimated probabilities."""
    seen = evidence.counts > 0
    keys, counts = evidence.keys[seen], evidence.counts[seen]
    if not smooth:
        return keys, counts / evidence.visits[owners(evidence.pair_offsets)[seen]]

    def allowed(others: Ints) -> Bools:
        listed = among(others, evidence.keys) if evidence.declared else np.ones(len(others), np.bool_)
        # A table that lists outcomes in full rules out those that it does not list.
        for table in tables.values():
            listed &= np.less_equal(*table.look_up(others, evidence.data.states, evidence.data.actions))
        return listed

    return smoothed_outcomes(keys, counts, allowed)


def _known(evidence: Evidence) -> Bools:
    return np.asarray((evidence.visits > 0) | (np.diff(evidence.pair_offsets) == 1))


def observed_pairs(evidence: Evidence, model: Model) -> Bools:
    """Which pairs of the estimated `model` tell of the true problem."""
    return among(model.pair_keys, evidence.pairs[_known(evidence)])
