"""What is known of a problem's dynamics: the outcomes counted, and those declared possible."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_offsets, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.certificates.possible import Possible, as_table, on_each_layer, possible_outcomes
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.names import END
from tailwise.tabular.rewards import Rewards
from tailwise.tabular.sorting import among


@dataclass(frozen=True, eq=False)
class Evidence:
    """Counted outcomes, in sparse rows like a `Model`'s. It serves every signal. Make it with `Evidence.of`.

    Attributes:
        data: gives the names of states and actions, and the starts.
        keys: (n, 5) sorted rows of layer, state, action, next state and terminal flag.
        counts: (n,), which is 0 for an outcome that is declared possible but was never seen.
        declared: whether `keys` holds every outcome that can happen.
        offered: (m, 3) the pairs that exist, or None if every action may exist in every state.
        copied: whether the layers are copies of pooled counts, made for a signal that changes with the step.
    """

    data: Dataset
    horizon: int
    keys: Ints
    counts: Ints
    declared: bool
    offered: Ints | None
    copied: bool
    _brackets: dict[Rewards, tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: Dataset,
        rewards: Rewards,
        horizon: int | None = None,
        *,
        costs: Iterable[Rewards] = (),
        possible: Possible | None = None,
    ) -> "Evidence":
        """Join the data to the tables that will be used with them, and to the outcomes that are `possible`."""
        horizon, tables = data.horizon if horizon is None else horizon, [rewards, *costs]
        if data.per_step and horizon > data.horizon:
            raise TailwiseError(
                f"The data count per step for {data.horizon} steps, so the horizon cannot be {horizon}."
            )
        rewards.check_names(data.states, data.actions, complete=data.offered is not None)
        for each in tables:
            each.check_horizon(horizon)
        outcomes = None if possible is None else as_table(possible)
        # A log need not reach every state or try every action that the tables know of.
        for table in (rewards if data.offered is None else None, outcomes):
            if table is not None and not (
                set(table.states) <= {*data.states} and set(table.actions) <= {*data.actions}
            ):
                states = tuple(dict.fromkeys(data.states + table.states))
                data = data.renamed(states, tuple(dict.fromkeys(data.actions + table.actions)))
        keys, counts, offered = data.keys, data.counts, _offered(data, rewards)
        copied = not data.per_step and any("step" in table.by for table in tables)
        if outcomes is not None:
            keys, counts = possible_outcomes(data, outcomes, offered, tables)
            offered = keys[group_offsets(*keys[:, :3].T)[:-1], :3]
        if copied:
            keys, counts = on_each_layer(keys, horizon), np.tile(counts, horizon)
            offered = None if offered is None else on_each_layer(offered, horizon)
            if outcomes is None and data.offered is None and offered is not None and "step" in rewards.by:
                offered = _offered(replace(data, per_step=True, horizon=horizon, keys=keys), rewards)
        return cls(data, horizon, keys, counts, outcomes is not None, offered, copied)

    @property
    def layers(self) -> int:
        return self.horizon if self.copied else self.data.horizon if self.data.per_step else 1

    @cached_property
    def pair_offsets(self) -> Ints:
        """The rows of `keys` that belong to each pair."""
        return group_offsets(*self.keys[:, :3].T)

    @cached_property
    def pairs(self) -> Ints:
        """(pairs, 3): the layer, state and action of each pair that was tried or is declared."""
        return self.keys[self.pair_offsets[:-1], :3]

    @cached_property
    def visits(self) -> Ints:
        return np.add.reduceat(self.counts, self.pair_offsets[:-1])

    @cached_property
    def state_offsets(self) -> Ints:
        """The pairs of each (layer, state)."""
        return np.searchsorted(self.state_rows(self.pairs), np.arange(self.layers * len(self.data.states) + 1))

    @cached_property
    def successor(self) -> Ints:
        """The next state of each outcome, with the number of states in place of those that end the episode."""
        return np.where(self.keys[:, 4], len(self.data.states), self.keys[:, 3])

    @cached_property
    def has_untried(self) -> Bools:
        """For each (layer, state), whether it may hold an action of which nothing is known."""
        known = np.diff(self.state_offsets)
        if self.offered is None:
            return known < len(self.data.actions)
        return known < np.maximum(np.bincount(self.state_rows(self.offered), minlength=len(known)), 1)

    def state_rows(self, pairs: Ints) -> Ints:
        """The position of each pair's (layer, state) in `state_offsets`."""
        return pairs[:, 0] * len(self.data.states) + pairs[:, 1]

    def outcomes_of(self, pairs: Ints) -> tuple[Ints, Ints]:
        """The rows of `keys` that belong to these pairs, and how many each has."""
        counts = self.pair_offsets[pairs + 1] - self.pair_offsets[pairs]
        return spans(self.pair_offsets[pairs], counts), counts

    def layer_at(self, step: int) -> int:
        return step if self.layers > 1 else 0

    def offsets_at(self, step: int) -> Ints:
        """The (S + 1,) offsets of each state's pairs at a step."""
        count = len(self.data.states)
        return self.state_offsets[self.layer_at(step) * count :][: count + 1]

    def bracket(self, table: Rewards, keys: Ints | None = None) -> tuple[Floats, Floats]:
        """The least and greatest value of each outcome, or of other `keys`; the data cannot tell which was paid.

        An outcome that was seen must have a value. Another may have any of the table's, if it has none.
        """
        if keys is None:
            if table not in self._brackets:
                self._brackets[table] = self.bracket(table, self.keys)
            return self._brackets[table]
        names = self.data.states, self.data.actions
        least, greatest = table.look_up(keys, *names)
        if (missing := least > greatest).any():
            table.bracket(keys[missing][among(keys[missing], self.keys[self.counts > 0])], *names)
            least[missing], greatest[missing] = table.possible_values[[0, -1]]
        return least, greatest

    def value_ranges(self, table: Rewards) -> tuple[Floats, Floats]:
        """(horizon, 2) each: the least and greatest value of any step after which the episode goes on, and of any step.

        So a value that the table pays only on ending, or only at one step, is paid once.
        """
        keys = table.columns_among(self.data.states, self.data.actions)
        ends, over = keys.get("terminal", np.zeros(len(table.values))) > 0, self._pays_no_more(table, keys)
        if "next_state" in keys:
            ends |= (over | np.append(np.array(self.data.states) == END, False))[keys["next_state"]]
        layers = self.horizon if "step" in keys else 1
        # What the data show going on does so, whatever the table says.
        going_on = (self.keys[:, 4] == 0) & ~over[self.keys[:, 3]]
        steps = np.concatenate((keys.get("step", 0 * ends), *2 * [self.keys[going_on, 0] * (layers > 1)]))
        values = np.concatenate((table.values, *(end[going_on] for end in self.bracket(table))))
        ranges = []
        for counted in (np.append(~ends, np.ones(len(steps) - len(ends), bool)), True):
            rows = counted & (steps < layers)
            span = np.tile([np.inf, -np.inf] if table.default is None else [float(table.default)] * 2, (layers, 1))
            np.minimum.at(span[:, 0], steps[rows], values[rows])
            np.maximum.at(span[:, 1], steps[rows], values[rows])
            ranges.append(span)
        continuing, every = ranges
        unlisted = every[:, 0] > every[:, 1]
        continuing[continuing[:, 0] > continuing[:, 1]] = 0
        continuing[unlisted] = every[unlisted] = table.possible_values[[0, -1]]
        return np.broadcast_to(continuing, (self.horizon, 2)), np.broadcast_to(every, (self.horizon, 2))

    def _pays_no_more(self, table: Rewards, keys: dict[str, Ints]) -> Bools:
        """(S + 1,): the states from which a table that lists its moves in full never pays again, as absorbing ones."""
        over = np.zeros(len(self.data.states) + 1, np.bool_)
        if table.default is None and {"state", "next_state"} <= set(keys):
            goes_on = keys.get("terminal", 0) == 0
            over[keys["state"]] = True
            over[keys["state"][table.values != 0]] = over[-1] = False
            while (leaving := over[keys["state"]] & goes_on & ~over[keys["next_state"]]).any():
                over[keys["state"][leaving]] = False
        return over


def _offered(data: Dataset, rewards: Rewards) -> Ints | None:
    """A simulator states which pairs exist. For a log, a reward table that lists pairs in full does."""
    if data.offered is not None or rewards.default is not None or not {"state", "action"} <= set(rewards.by):
        return data.offered
    layers = data.horizon if data.per_step else 1
    keys = rewards.columns_among(data.states, data.actions)
    listed = np.column_stack((keys.get("step", 0 * keys["state"]) * data.per_step, keys["state"], keys["action"]))
    if "step" not in keys:
        listed = on_each_layer(np.unique(listed, axis=0), layers)
    return np.unique(np.vstack((listed[listed[:, 0] < layers], data.keys[:, :3])), axis=0)
