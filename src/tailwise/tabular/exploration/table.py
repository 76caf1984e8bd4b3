"""Exploring a simulator that is a table, many episodes at a time."""

from dataclasses import replace

import numpy as np

from tailwise.arrays import Ints, group_offsets, offsets_of, spans
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.dataset import tally
from tailwise.tabular.dependence import compare_counts
from tailwise.tabular.exploration.explorer import Explorer, Settings
from tailwise.tabular.exploration.kernels import Counts, sample_table
from tailwise.tabular.model import Model
from tailwise.tabular.overlap import table_signature


class TableExplorer(Explorer):
    def __init__(self, model: Model, settings: Settings) -> None:
        horizon, count = settings.horizon, len(model.states)
        model.check_horizon(horizon)
        require_memory(
            40.0 * horizon * count, f"Exploring {count:,} states over {horizon:,} steps", "Shorten the horizon."
        )
        origin = {"table": table_signature(model)}
        # Pooling steps whose dynamics differ would estimate a problem that does not exist.
        if model.layers > 1 or settings.per_step or (settings.resume is not None and settings.resume.per_step):
            model, settings = model.by_step(horizon), replace(settings, per_step=True)
        super().__init__(settings, model.states, model.actions, model.pair_keys, model.start, origin)

        # Outcomes that differ only in their reward look the same to the explorer.
        self._keys, self._probability = tally(model.outcome_keys, model.probability)
        pair_offsets = group_offsets(*self._keys[:, :3].T)
        keys, seen = tally(
            np.vstack((self._keys, self.initial.keys)),
            np.append(np.zeros(len(self._keys), np.int64), self.initial.counts),
        )
        if len(keys) > len(self._keys):
            raise TailwiseError("The data to resume from hold transitions that are impossible in this problem.")
        if settings.resume is not None and "table" not in settings.resume.origin:
            # The table stands in the comparison as a sample a thousand times the size of the data.
            visits = np.repeat(np.add.reduceat(seen, pair_offsets[:-1]), np.diff(pair_offsets))
            expected = 1000.0 * visits * self._probability
            finding = compare_counts(self.initial.keys, self.initial.counts, keys[visits > 0], expected[visits > 0])
            self.initial.refuse_difference(finding)

        reach = _reachable(model, horizon)
        self.counts = Counts(
            model.state_offsets,
            pair_offsets,
            np.where(keys[:, 4], count, keys[:, 3]),
            seen,
            np.zeros(len(seen)),
            self.initial.start_counts.copy(),
            offsets_of(np.array([len(states) for states in reach])),
            np.concatenate(reach),
        )
        self._starts = reach[0], model.start[reach[0]]
        self._widest = int(max(np.diff(model.state_offsets).max(), np.diff(pair_offsets).max()))
        self._replan_work = len(self.counts.reach) * len(seen) / (len(model.state_offsets) - 1)
        self.prepare(can_end=bool(model.terminal.any()))

    def _continue(self, transitions: int, threshold: float) -> bool:
        batches = int(np.clip(1e8 / self._replan_work, 1, 256))
        knowledge = self.counts, self.guide, self.error
        schedule = threshold, self.growth(self._replan_work), transitions, batches, self._widest
        arguments = (*self._starts, *knowledge, *schedule)
        return sample_table(self.random, self._probability, *arguments)

    def _outcome_keys(self) -> Ints:
        return self._keys


def _reachable(model: Model, horizon: int) -> list[Ints]:
    """The states that some policy can reach at each step."""
    reach = [np.flatnonzero(model.start)]
    for h in range(horizon - 1):
        if model.layers == 1 and h > 0 and np.array_equal(reach[-1], reach[-2]):
            return reach + reach[-1:] * (horizon - len(reach))
        outcomes = model.pair_offsets[model.offsets_at(h)]
        arrived = np.zeros(len(model.states) + 1, bool)
        arrived[model.successor[spans(outcomes[reach[-1]], np.diff(outcomes)[reach[-1]])]] = True
        reach.append(np.flatnonzero(arrived[:-1]))
    return reach
