"""The most that a policy's risk can be, on any problem that the data allow.

With probability 1 − δ, every confidence set holds its true distribution. On that event, backward induction in which
nature picks the worst distribution from each set, at each node, bounds the true mean of a sub-risk. A sub-risk is never
below the risk, so this bounds the risk of any policy on the graph of `plausible_model`, however it was chosen.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tailwise.arrays import Floats, Ints, group_starts, owners
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.constrained import sweeps
from tailwise.tabular.constrained.augmented import CONSTANT, Augmented
from tailwise.tabular.constrained.counters import counters_of
from tailwise.tabular.constrained.plausible import ROW

# Up to this work in a pass, the worst case in each set is found by iteration, and not only bounded in closed form.
_EXACT_WORK = 1e6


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
    """Bounds for the policies of one graph. No total of a signal is worse than its entry in `worst_totals`."""

    def __init__(self, sets: ConfidenceSets, worst_totals: Mapping[str, float], augmented: Augmented) -> None:
        self._sets, self._augmented = sets, augmented
        self._layers = [self._layer(layer) for layer in range(augmented.graph.layer[-1] + 1)]
        criteria = augmented.problem.criteria
        self.highest = [each.sign * worst_totals.get(each.limit.signal, each.sign * np.inf) for each in criteria]

    def _layer(self, layer: int) -> _Layer:
        graph, model, evidence = self._augmented.graph, self._augmented.problem.model, self._sets.evidence
        offsets = model.offsets_at(layer)
        firsts = graph.pair_offsets[offsets[0] : offsets[-1] + 1]
        outcomes, pair = slice(firsts[0], firsts[-1]), owners(firsts)
        rows, arrivals = model.costs[ROW][outcomes].astype(np.int64), graph.arrival[outcomes]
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

    def greatest(self, index: int, row: Floats, table: Floats, margins: Floats) -> float:
        """The most that `row`, a sub-risk of one criterion, can truly be under the policy `table`.

        The table `margins` gets what the worst case adds to each action, beyond the estimate of that one step. Their
        mean total under the estimates is then all that it adds to the row.
        """
        augmented, graph, sets = self._augmented, self._augmented.graph, self._sets
        payoff = augmented.payoff(row)
        later = np.tile(payoff.final, (len(graph.start) + 1, 1))
        for h in reversed(range(len(graph.layer))):
            layer, block = self._layers[graph.layer[h]], slice(*graph.table_starts[h : h + 2])
            arriving = np.empty((layer.estimate.shape[1], graph.width[h]))
            sweeps.arrival_values(graph, h, payoff.charges, later, 0, arriving)
            if self.highest[index] < np.inf:
                np.minimum(arriving, self._ceilings(index, row, h), out=arriving)
            values, unknown = arriving[layer.arrivals], arriving[layer.unknown].max(axis=0)
            if len(layer.firsts) < len(values):
                values = np.maximum.reduceat(values, layer.firsts)
            q = np.tile(unknown, (layer.estimate.shape[0], 1))
            q[layer.known] = sets.greatest_means(
                layer.pairs, values, unknown, exact=augmented.unrolled.work <= _EXACT_WORK
            )
            margins[block] = np.maximum(q - layer.estimate @ arriving, 0).ravel()
            later = np.add.reduceat(q * table[block].reshape(q.shape), layer.policy_rows)
            later = np.vstack((later, arriving[graph.idle[graph.layer[h]]]))
        return float(row[CONSTANT] + sets.greatest_over_starts(later[sets.starts], unknown)[0])

    def _ceilings(self, index: int, row: Floats, h: int) -> Floats | float:
        """The most that `row` can still gain from each memory at step `h`, given the highest possible total."""
        augmented, highest = self._augmented, self.highest[index]
        axis, memory = augmented.axes[index], augmented.unrolled.memory
        if (at := counters_of(augmented.problem).get(index)) is None:
            return np.inf
        # The excess is charged as it is paid, and what has been paid is at least what is remembered.
        paid = memory.totals(augmented.unrolled.memories[h])[at] * memory.counters[at].lattice.step
        weight, within = row[axis.cells.stop], row[axis.cells][: np.searchsorted(axis.totals, highest)].sum()
        return np.asarray(within + weight * (max(highest - axis.totals[-1], 0.0) - paid))
