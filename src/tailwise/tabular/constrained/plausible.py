"""A model with every outcome that the data allow.

A bound on the true problem needs every true path to be in the model, or no worse than one that is. So beside the
outcomes that were seen, at their frequencies, it has at probability 0

- each outcome that is declared possible and was not seen;
- a *variant* of a transition for each cost that the tables allow it. The greatest alone would not do: after a lesser
  cost the policy takes more risk;
- two outcomes that stand for any other. One ends the episode with the worst last step. The other pays the worst step
  and leads to an unknown state, which has only these two. Together they match or exceed the total of any path.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import require_memory
from tailwise.risk import REWARD
from tailwise.tabular.certificates.estimates import UNKNOWN
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import KEY_COLUMNS, Rewards

# The name of a column that holds each outcome's row in the evidence, or −1. As a cost, it follows its outcomes.
ROW = ""
# A probability that keeps an outcome or a start in a model, and is too small to count.
_TRACE = 1e-100


def plausible_model(sets: ConfidenceSets, tables: Mapping[str, Rewards], remembered: Collection[str]) -> Model:
    """`tables` has each signal. A policy may act on the totals of those that are `remembered`."""
    evidence = sets.evidence
    data, count = evidence.data, len(evidence.data.states)
    rows, paid = _variants(evidence, tables, remembered)
    pair = owners(evidence.pair_offsets)[rows]
    visits, outcomes = evidence.visits[pair], np.diff(evidence.pair_offsets)[pair]
    chance = np.where(visits > 0, evidence.counts[rows] / np.maximum(visits, 1), 1 / outcomes)
    chance *= np.diff(rows, prepend=-1) > 0  # each transition's worst variant has its whole probability

    pairs, blind = _unknown_pairs(evidence)
    ends, step = np.tile([0, 1], len(pairs)), np.minimum(pairs[:, 0].repeat(2), evidence.horizon - 1)
    lingers = np.zeros(len(pairs), np.bool_)
    for signal, table in tables.items():
        worst = np.array(evidence.value_ranges(table))[ends, step, int(signal != REWARD)]
        paid[signal] = np.append(paid[signal], worst)
        lingers |= worst[::2] < 0 if signal == REWARD else worst[::2] > 0
    # A state with no known action is estimated to go on if that does harm, and otherwise to end.
    guess = blind.repeat(2) & (ends != lingers.repeat(2))
    keys = np.vstack((evidence.keys[rows], np.column_stack((pairs.repeat(2, axis=0), 0 * ends + count, ends))))
    name, start = UNKNOWN, np.append(data.start, 0.0)
    while name in data.states:
        name += "'"
    start[sets.starts] += _TRACE
    model = Model.from_outcomes(
        state=keys[:, 1],
        action=keys[:, 2],
        next_state=keys[:, 3],
        probability=np.append(chance, guess) + _TRACE,
        reward=paid.pop(REWARD, 0.0),
        terminal=keys[:, 4],
        step=keys[:, 0],
        costs={**paid, ROW: np.append(rows, 0 * ends - 1)},
        states=(*data.states, name),
        actions=data.actions,
        start=start,
    )
    return replace(model, probability=np.where(model.probability > 2 * _TRACE, model.probability, 0.0))


def _unknown_pairs(evidence: Evidence) -> tuple[Ints, Ints]:
    """A pair of each state that may lead to the unknown, as (layer, state, action); and whether it is known at all."""
    count, layers = len(evidence.data.states), evidence.layers
    action = np.zeros(layers * count, np.int64)
    for pairs in (evidence.offered, evidence.pairs):
        if pairs is not None:
            firsts = pairs[group_starts(evidence.state_rows(pairs))]
            action[evidence.state_rows(firsts)] = firsts[:, 2]
    blind = np.diff(evidence.state_offsets) == 0
    rows = np.flatnonzero(blind | (not evidence.declared))
    own = np.column_stack((*np.divmod(rows, count), action[rows]))
    return np.vstack((own, [[layer, count, 0] for layer in range(layers)])), np.append(blind[rows], [True] * layers)


def _variants(
    evidence: Evidence, tables: Mapping[str, Rewards], remembered: Collection[str]
) -> tuple[Ints, dict[str, Floats]]:
    """The evidence's rows, once for each combination of values that they may pay, worst first; and those values."""
    rows, paid = np.arange(len(evidence.keys)), dict[str, Floats]()
    for signal, table in tables.items():
        least, greatest = evidence.bracket(table)
        if signal not in remembered or (least == greatest).all():
            paid[signal] = (least if signal == REWARD else greatest)[rows]
            continue
        offsets, values = _values(evidence, table, least, greatest)
        counts = np.diff(offsets)[rows]
        advice = "Give fewer values for each transition in the tables, or limit only means."
        require_memory(400.0 * counts.sum(), "Telling apart the costs that each transition may pay", advice)
        paid = {name: column.repeat(counts) for name, column in paid.items()}
        ascending = spans(offsets[rows], counts)
        descending = (offsets[rows] + offsets[rows + 1] - 1).repeat(counts) - ascending
        paid[signal], rows = values[ascending if signal == REWARD else descending], rows.repeat(counts)
    return rows, paid


def _values(evidence: Evidence, table: Rewards, least: Floats, greatest: Floats) -> tuple[Ints, Floats]:
    """The sorted values that the table allows each row of the evidence, as offsets and values."""
    columns = [at for at, name in enumerate(table.by) if name != "terminal"]  # which data and table may see differently
    listed = table.keys_among(evidence.data.states, evidence.data.actions)[:, columns]
    wanted = evidence.keys[:, [KEY_COLUMNS.index(table.by[at]) for at in columns]]
    listed_key, key = np.split(
        np.unique(np.vstack((listed, wanted)), axis=0, return_inverse=True)[1].ravel(), [len(listed)]
    )
    # A key and a value are coded as one number. A key that is not listed may pay any value, and is given the code −1.
    values = table.possible_values
    codes = np.unique(
        np.append(listed_key * len(values) + np.searchsorted(values, table.values), np.arange(-len(values), 0))
    )
    key = np.where(np.isin(key, listed_key) & (least < greatest), key, -1)
    first, last = (
        np.searchsorted(codes, key * len(values) + np.searchsorted(values, end)) for end in (least, greatest)
    )
    return offsets_of(last - first + 1), values[codes[spans(first, last - first + 1)] % len(values)]
