"""All that the data allow: a model with every outcome that may happen, and the worst case over its probabilities.

With probability 1 − δ, every confidence set holds its true distribution. On that event, backward induction in which
nature picks the worst distribution from each set, at each node, bounds the true mean of a sub-risk. A sub-risk is never
below the risk, so this bounds the risk of any policy on the graph, however it was chosen.

That needs every true path to be on the graph, or no worse than one that is. So the model also has, at probability 0,

- each outcome that is declared possible and was not seen;
- a *variant* of a transition for each cost that the tables allow it. The greatest alone would not do: after a lesser
  cost the policy takes more risk;
- two outcomes that stand for any other. One ends the episode with the worst last step. The other pays the worst step
  and leads to an unknown state, which has only these two. Together they match or exceed the total of any path.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import require_memory
from tailwise.risk import REWARD
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.constrained import sweeps
from tailwise.tabular.constrained.augmented import CONSTANT, Augmented
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import KEY_COLUMNS, Rewards

UNKNOWN = "(unknown)"
# A probability that keeps an outcome or a start in a model, and is too small to count.
_TRACE = 1e-100
# Up to this work in a pass, the worst case in each set is found by iteration, and not only bounded in closed form.
_EXACT_WORK = 1e6


@dataclass(frozen=True, eq=False)
class Plausible:
    """A `model` at the estimated probabilities. `rows` has each outcome's row in the evidence, or −1 if none."""

    model: Model
    rows: Ints
    sets: ConfidenceSets

    @classmethod
    def of(cls, sets: ConfidenceSets, tables: Mapping[str, Rewards], remembered: Collection[str]) -> "Plausible":
        """`tables` has the reward and each cost. A policy may act on the totals of those that are `remembered`."""
        evidence = sets.evidence
        data, count = evidence.data, len(evidence.data.states)
        rows, paid = _variants(evidence, tables, remembered)
        pair = owners(evidence.pair_offsets)[rows]
        visits = evidence.visits[pair]
        chance = np.where(
            visits > 0, evidence.counts[rows] / np.maximum(visits, 1), 1 / np.diff(evidence.pair_offsets)[pair]
        )
        chance *= np.diff(rows, prepend=-1) > 0  # each transition's worst variant has its whole probability

        pairs, blind = _unknown_pairs(evidence)
        ends, layer = np.tile([0, 1], len(pairs)), np.minimum(pairs[:, 0].repeat(2), evidence.horizon - 1)
        for signal, table in tables.items():
            worst = np.array(evidence.value_ranges(table))[ends, layer, int(signal != REWARD)]
            paid[signal] = np.append(paid[signal], worst)
        # A state with no known action is estimated to go on if that loses reward, and otherwise to end.
        guess = blind.repeat(2) & (ends == (paid[REWARD][len(rows) :: 2] >= 0).repeat(2))
        keys = np.vstack((evidence.keys[rows], np.column_stack((pairs.repeat(2, axis=0), 0 * ends + count, ends))))
        name, start = UNKNOWN, np.append(data.start, 0.0)
        while name in data.states:
            name += "'"
        start[sets.starts] += _TRACE
        model = Model.from_outcomes(
            *keys[:, 1:4].T,
            np.append(chance, guess) + _TRACE,
            paid.pop(REWARD),
            terminal=keys[:, 4],
            step=keys[:, 0],
            costs={**paid, "": np.append(rows, 0 * ends - 1)},  # the rows travel as a cost, to follow their outcomes
            states=(*data.states, name),
            actions=data.actions,
            start=start,
        )
        costs = dict(model.costs)
        rows = costs.pop("").astype(np.int64)
        probability = np.where(model.probability > 2 * _TRACE, model.probability, 0.0)
        return cls(replace(model, probability=probability, costs=costs), rows, sets)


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


@dataclass(frozen=True, eq=False)
class _Layer:
    """How one layer's pairs in the graph relate to the evidence."""

    pairs: Ints  # of the evidence
    known: Ints  # their positions among the layer's pairs
    arrivals: Ints  # of their outcomes' variants
    firsts: Ints  # where each outcome's variants begin
    unknown: Ints  # the arrivals that stand for any other outcome
    estimate: csr_array  # (pairs, arrivals): the estimated probabilities
    policy_rows: Ints  # where each state's pairs begin


class WorstCase:
    """Bounds on the true value of a row, for the policies of one graph."""

    def __init__(self, plausible: Plausible, augmented: Augmented) -> None:
        self._plausible, self._augmented = plausible, augmented
        self._layers = [self._layer(layer) for layer in range(augmented.graph.layer[-1] + 1)]

    def _layer(self, layer: int) -> _Layer:
        graph, evidence = self._augmented.graph, self._plausible.sets.evidence
        offsets = self._plausible.model.offsets_at(layer)
        firsts = graph.pair_offsets[offsets[0] : offsets[-1] + 1]
        outcomes, pair = slice(firsts[0], firsts[-1]), owners(firsts)
        rows, arrivals = self._plausible.rows[outcomes], graph.arrival[outcomes]
        listed = np.flatnonzero(rows >= 0)
        listed = listed[np.argsort(rows[listed], kind="stable")]
        shape = len(firsts) - 1, graph.arrival_starts[layer + 1] - graph.arrival_starts[layer]
        return _Layer(
            pairs=np.arange(*evidence.offsets_at(layer)[[0, -1]]),
            known=np.unique(pair[listed]),
            arrivals=arrivals[listed],
            firsts=group_starts(rows[listed]),
            unknown=arrivals[-2:],
            estimate=csr_array((graph.probability[outcomes], (pair, arrivals)), shape),
            policy_rows=offsets[:-1] - offsets[0],
        )

    def greatest(self, row: Floats, table: Floats, margins: Floats) -> float:
        """The most that `row` can truly be under the policy `table`, not counting its margins.

        The table `margins` gets what the worst case adds to each action, beyond the estimate of that one step. Their
        mean total under the estimates is then all that it adds to the row.
        """
        augmented, graph, sets = self._augmented, self._augmented.graph, self._plausible.sets
        payoff, buffer = augmented.payoff(row), np.empty(sweeps.buffer_size(graph))
        later = np.tile(payoff.final, (len(graph.start) + 1, 1))
        for h in reversed(range(len(graph.layer))):
            layer, block = self._layers[graph.layer[h]], slice(*graph.table_starts[h : h + 2])
            arriving = sweeps.arrival_values(graph, h, payoff.charges, later, buffer)
            values, unknown = arriving[layer.arrivals], arriving[layer.unknown].max(axis=0)
            if len(layer.firsts) < len(values):
                values = np.maximum.reduceat(values, layer.firsts)
            q = np.tile(unknown, (layer.estimate.shape[0], 1))
            q[layer.known] = sets.greatest_means(layer.pairs, values, unknown)
            margins[block] = np.maximum(q - layer.estimate @ arriving, 0).ravel()
            later = np.add.reduceat(q * table[block].reshape(q.shape), layer.policy_rows)
            later = np.vstack((later, arriving[graph.idle[graph.layer[h]]]))
        return float(row[CONSTANT] + sets.greatest_over_starts(later[sets.starts], unknown)[0])
