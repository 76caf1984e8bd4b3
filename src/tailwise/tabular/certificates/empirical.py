"""The empirical model P̂ of a dataset under a reward."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_offsets, group_starts, owners
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.certificates.smoothing import candidate_outcomes, smoothed_probabilities
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import Rewards

UNKNOWN = "(unknown)"


@dataclass(frozen=True, eq=False)
class Evidence:
    """A dataset joined to a reward table, over a horizon. Make it with `Evidence.of`."""

    data: Dataset
    rewards: Rewards
    horizon: int
    # Whether the layers are copies of pooled counts, made for a reward that changes with the step.
    copied: bool

    @classmethod
    def of(cls, data: Dataset, rewards: Rewards, horizon: int | None = None) -> "Evidence":
        horizon = data.horizon if horizon is None else horizon
        if data.per_step and horizon > data.horizon:
            raise TailwiseError(
                f"The data count per step for {data.horizon} steps, so the horizon cannot be {horizon}."
            )
        rewards.check_names(data.states, data.actions, complete=data.offered is not None)
        if data.offered is None:
            # A log need not reach every state or try every action that the reward table knows of.
            states = tuple(dict.fromkeys(data.states + rewards.states))
            data = data.renamed(states, tuple(dict.fromkeys(data.actions + rewards.actions)))
        copied = "step" in rewards.by and not data.per_step
        if copied:
            offered = None if data.offered is None else _on_each_layer(data.offered, horizon)
            keys, counts = _on_each_layer(data.keys, horizon), np.tile(data.counts, horizon)
            data = replace(data, per_step=True, horizon=horizon, keys=keys, counts=counts, offered=offered)
        return cls(data, rewards, horizon, copied)

    @property
    def layers(self) -> int:
        return self.data.horizon if self.data.per_step else 1

    @cached_property
    def pair_offsets(self) -> Ints:
        """The rows of `data.keys` that belong to each tried pair."""
        return group_offsets(*self.data.keys[:, :3].T)

    @cached_property
    def tried(self) -> Ints:
        """(pairs, 3): layer, state and action."""
        return self.data.keys[self.pair_offsets[:-1], :3]

    @cached_property
    def visits(self) -> Ints:
        return np.add.reduceat(self.data.counts, self.pair_offsets[:-1])

    @cached_property
    def state_offsets(self) -> Ints:
        """The tried pairs of each (layer, state)."""
        return np.searchsorted(self._rows(self.tried), np.arange(self.layers * len(self.data.states) + 1))

    @cached_property
    def reward_bracket(self) -> tuple[Floats, Floats]:
        """The least and greatest reward of each outcome seen; the data cannot tell which was paid."""
        return self.rewards.bracket(self.data.keys, self.data.states, self.data.actions)

    @cached_property
    def offered(self) -> Ints | None:
        """The pairs that exist, or None if every action may exist in every state.

        A simulator states them. For a log, a reward table that lists pairs in full does.
        """
        rewards = self.rewards
        if self.data.offered is not None or rewards.default is not None or not {"state", "action"} <= set(rewards.by):
            return self.data.offered
        keys = dict(zip(rewards.by, rewards.keys_among(self.data.states, self.data.actions).T, strict=True))
        listed = np.column_stack((keys.get("step", np.zeros_like(keys["state"])), keys["state"], keys["action"]))
        if "step" not in keys:
            listed = _on_each_layer(np.unique(listed, axis=0), self.layers)
        return np.unique(np.vstack((listed[listed[:, 0] < self.layers], self.tried)), axis=0)

    @cached_property
    def has_untried(self) -> Bools:
        """For each (layer, state), whether it may hold an action of which nothing is known."""
        tried = np.diff(self.state_offsets)
        if self.offered is None:
            return tried < len(self.data.actions)
        return tried < np.maximum(np.bincount(self._rows(self.offered), minlength=len(tried)), 1)

    def _rows(self, pairs: Ints) -> Ints:
        return pairs[:, 0] * len(self.data.states) + pairs[:, 1]

    def _estimates(self, smooth: bool) -> tuple[Ints, Floats, Floats]:
        """The outcomes of the tried pairs: their keys, probabilities and least rewards."""
        data, least = self.data, self.reward_bracket[0]
        if not smooth:
            return data.keys, data.counts / self.visits[owners(self.pair_offsets)], least
        keys, counts = candidate_outcomes(data.keys, data.counts)
        # A table that lists outcomes in full rules out those that it does not list.
        least, greatest = self.rewards.look_up(keys, data.states, data.actions)
        listed = least <= greatest
        keys, counts, least = keys[listed], counts[listed], least[listed]
        return keys, smoothed_probabilities(group_offsets(*keys[:, :3].T), counts), least

    def model(self, smooth: bool) -> Model:
        """See `empirical_model`."""
        data, count = self.data, len(self.data.states)
        least = self.rewards.possible_values[0]
        # An untried action can do no better than a tried one, so only states with no tried action need a row.
        rows = np.flatnonzero(np.diff(self.state_offsets) == 0)
        blind = np.column_stack((*np.divmod(rows, count), np.zeros_like(rows)))
        if self.offered is not None:
            first_offers = self.offered[group_starts(self._rows(self.offered))]
            action = np.zeros(self.layers * count, np.int64)
            action[self._rows(first_offers)] = first_offers[:, 2]
            blind[:, 2] = action[rows]
        states = data.states
        if least < 0 and len(blind):
            # The worst case pays the least reward at every remaining step, in a state of its own.
            name = UNKNOWN
            while name in states:
                name += "'"
            states, after = (*states, name), count
            blind = np.vstack((blind, _on_each_layer(np.array([[0, count, 0]]), self.layers)))
        else:
            after = 0
        keys, probability, reward = self._estimates(smooth)
        keys = np.vstack((keys, np.column_stack((blind, np.tile([after, least >= 0], (len(blind), 1))))))
        return Model.from_outcomes(
            state=keys[:, 1],
            action=keys[:, 2],
            next_state=keys[:, 3],
            probability=np.append(probability, np.ones(len(blind))),
            reward=np.append(reward, np.full(len(blind), least)),
            terminal=keys[:, 4],
            step=keys[:, 0],
            states=states,
            actions=data.actions,
            start=np.append(data.start, np.zeros(len(states) - count)),
        )

    def observed(self, model: Model) -> Bools:
        """Which pairs of the estimated `model` come from the data."""
        pairs, count = model.pair_keys, len(self.data.states)
        return (pairs[:, 1] < count) & (np.append(np.diff(self.state_offsets), 0)[self._rows(pairs)] > 0)


def _on_each_layer(rows: Ints, layers: int) -> Ints:
    require_memory(
        400.0 * len(rows) * layers, f"A copy of the data for each of {layers:,} steps", "Shorten the horizon."
    )
    copies = np.tile(rows, (layers, 1))
    copies[:, 0] = np.repeat(np.arange(layers), len(rows))
    return copies


def empirical_model(data: Dataset, rewards: Rewards, horizon: int | None = None, *, smooth: bool = False) -> Model:
    """P̂: each tried pair's observed frequencies, with the least reward that the table allows for each outcome.

    What was never tried is taken to be as bad as can be. Untried actions are left out, and a state with no tried
    action pays the least possible return. If rewards can be negative, that needs one more state, named "(unknown)".

    `smooth` replaces the frequencies of little-tried pairs by empirical-Bayes estimates.
    """
    return Evidence.of(data, rewards, horizon).model(smooth)
