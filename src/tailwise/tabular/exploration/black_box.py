"""Exploring a simulator that can only be reset and stepped."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from tailwise.arrays import Ints
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.dependence import compare_counts
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.exploration.explorer import Explorer, Settings
from tailwise.tabular.exploration.kernels import (
    Counts,
    batch_size,
    best_pairs,
    bonus_for,
    cutoff_value,
    refresh,
    replan,
)
from tailwise.tabular.markov import Diagnosis, diagnose
from tailwise.tabular.sorting import distinct

# Transitions between looks at the progress bar, and the most that are held before they are counted.
_CHUNK = 100_000
# The most transitions that are kept in order, to be tested. Past that, every other episode is let go.
_KEPT = 4_000_000


class BlackBox(Protocol):
    """A simulator in which every action is available in every state. States and actions are positions in the lists.

    It may also have an `origin`: text that is the same for two simulators only if they are the same problem.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]

    def reset(self, seed: int | None) -> int:
        """Begin an episode, and return its state. Only the first call has a seed."""

    def step(self, action: int) -> tuple[int, bool, bool]:
        """The next state, whether the episode has ended, and whether it was cut short."""


class BlackBoxExplorer(Explorer):
    """Keeps the outcomes seen as sorted codes: (pair · S + next state) · 2 + terminal flag."""

    def __init__(self, simulator: BlackBox, settings: Settings) -> None:
        if settings.resume is not None and settings.resume.per_step:
            settings = replace(settings, per_step=True)
        horizon, states, actions = settings.horizon, len(simulator.states), len(simulator.actions)
        self._shape = (horizon if settings.per_step else 1, states, actions, states, 2)
        job = f"Exploring {states:,} states and {actions:,} actions over {horizon:,} steps"
        require_memory(states * (32.0 * horizon + 100.0 * self._shape[0] * actions), job, "Use a smaller problem.")
        offered = np.indices(self._shape[:3]).reshape(3, -1).T
        origin = {"environment": name} if (name := getattr(simulator, "origin", None)) else {}
        super().__init__(settings, simulator.states, simulator.actions, offered, None, origin)
        self._simulator = simulator
        self._seed: int | None = int(self.random.integers(2**63))
        self._codes = np.ravel_multi_index(tuple(self.initial.keys.T), self._shape)
        everywhere = np.arange(horizon + 1) * states, np.tile(np.arange(states), horizon)
        state_offsets = np.arange(0, len(offered) + 1, actions)
        self.counts = Counts(
            state_offsets,
            *self._rows(),
            self.initial.counts.copy(),
            np.zeros(len(self._codes)),
            self.initial.start_counts.copy(),
            *everywhere,
        )
        # The codes and the lengths of every `_stride`-th new episode, a batch at a time.
        self._kept: list[tuple[Ints, Ints]] = []
        self._stride, self._kept_rows, self._tested = 1, 0, 0
        self._diagnosis = Diagnosis(None, None)
        self.prepare(can_end=True)

    def _rows(self) -> tuple[Ints, Ints]:
        """`pair_offsets` and `successor` of the outcomes seen."""
        states = len(self.states)
        pair, outcome = np.divmod(self._codes, 2 * states)
        pair_offsets = np.searchsorted(pair, np.arange(len(self.offered) + 1))
        return pair_offsets, np.where(outcome % 2, states, outcome // 2)

    def _continue(self, transitions: int, threshold: float) -> bool:
        if threshold > 0 and self.episodes:
            replan(self.counts, self.error)
            # The start is estimated, like the successor of one more pair.
            start_error = bonus_for(self.error, self.episodes)
            if start_error + self.error.values[0, :-1] @ self.counts.started / self.episodes <= threshold:
                return True
        replan(self.counts, self.guide)
        horizon = self.settings.horizon
        # Replanning from Python costs as much as this many more outcomes would.
        growth = self.growth(horizon * (len(self._codes) + len(self.guide.bonus)) / self._shape[0] + 1e6)
        greedy: dict[tuple[int, int], list[int]] = {}
        codes: list[int] = []
        ends, first = [0], self.episodes - self.initial.episodes
        for _ in range(batch_size(self.episodes, growth, min(transitions, _CHUNK), horizon)):
            codes += self._episode(min(horizon, transitions), greedy)
            ends.append(len(codes))
        touched = self._count(drawn := np.array(codes))
        self._keep(drawn, np.diff(ends), first)
        refresh(self.counts, self.guide, touched)
        if threshold > 0:
            refresh(self.counts, self.error, touched)
        return False

    def _episode(self, steps: int, greedy: dict[tuple[int, int], list[int]]) -> list[int]:
        """Run one episode and return its codes. `greedy` remembers the best pairs of each (step, state)."""
        states, actions = len(self.states), len(self.actions)
        state, self._seed = self._checked(self._simulator.reset(self._seed)), None
        self.counts.started[state] += 1
        codes, found = [], np.empty(actions, np.int64)
        least, values = cutoff_value(self.guide, state), self.guide.values
        for h in range(steps):
            if least and values[h, state] < least:
                break
            if (tied := greedy.get((h, state))) is None:
                tied = greedy[h, state] = found[: best_pairs(self.counts, self.guide, h, state, found)].tolist()
            pair = tied[int(self.random.random() * len(tied))] if len(tied) > 1 else tied[0]
            state, ended, cut_short = self._simulator.step(pair % actions)
            codes.append((pair * states + self._checked(state)) * 2 + bool(ended))
            if ended or cut_short:
                break
        return codes

    def _checked(self, state: int) -> int:
        if not (isinstance(state, int | np.integer) and 0 <= state < len(self.states)):
            raise TailwiseError(
                f"The simulator gave the state {state!r}, not a position from 0 to {len(self.states) - 1}."
            )
        return int(state)

    def _count(self, drawn: Ints) -> Ints:
        """Add transitions to the counts, and return the pairs that they came from."""
        codes, numbers = np.unique(drawn, return_counts=True)
        at = np.searchsorted(self._codes, codes)
        if (new := np.append(self._codes, -1)[at] != codes).any():
            self._codes = np.insert(self._codes, at[new], codes[new])
            pair_offsets, successor = self._rows()
            seen, estimate = np.insert(self.counts.seen, at[new], 0), np.insert(self.counts.estimate, at[new], 0)
            self.counts = self.counts._replace(
                pair_offsets=pair_offsets, successor=successor, seen=seen, estimate=estimate
            )
        self.counts.seen[np.searchsorted(self._codes, codes)] += numbers
        return np.unique(codes // (2 * len(self.states)))

    def _keep(self, codes: Ints, lengths: Ints, first: int) -> None:
        """Keep a batch's share of episodes, of which the `first` has that number in this run."""
        chosen = (first + np.arange(len(lengths))) % self._stride == 0
        self._kept.append((codes[np.repeat(chosen, lengths)], lengths[chosen]))
        self._kept_rows += len(self._kept[-1][0])
        if self._kept_rows > _KEPT:
            codes, lengths = map(np.concatenate, zip(*self._kept, strict=True))
            chosen = np.arange(len(lengths)) % 2 == 0
            self._kept = [(codes[np.repeat(chosen, lengths)], lengths[chosen])]
            self._stride, self._kept_rows = 2 * self._stride, len(self._kept[0][0])
        # Another problem's data should be refused before hours are spent on adding to them.
        if self.initial.transitions and self.transitions - self.initial.transitions > max(4 * self._tested, _CHUNK):
            self._test()

    def _log(self) -> Episodes:
        codes, lengths = map(np.concatenate, zip(*self._kept, strict=True))
        seen, outcome = distinct(codes % np.prod(self._shape[1:]))
        outcomes = np.column_stack(np.unravel_index(seen[:, 0], self._shape[1:]))
        return Episodes(outcomes, outcome, lengths, np.ones(len(lengths), bool), np.arange(len(lengths)))

    def _test(self) -> None:
        per_step, earlier, log = self.settings.per_step, self.initial, self._log()
        self._tested = self.transitions - earlier.transitions
        self._diagnosis = diagnose(log, self.states, self.actions, per_step=per_step)
        if not (any(self._diagnosis) or earlier.flaw):
            new = log.counted(per_step, self.settings.horizon)
            earlier.refuse_difference(compare_counts(earlier.keys, earlier.counts, *new))

    def dataset(self) -> Dataset:
        """The data so far: counted by step if the dynamics change with it, and with any flaw that the tests find."""
        data = super().dataset()
        if not self._kept:
            return data
        if self.transitions - self.initial.transitions > 1.2 * self._tested:
            self._test()
        step_dependence, flaw = self._diagnosis
        if step_dependence and not flaw:
            if self._stride == 1 and not self.initial.transitions:
                keys, counts = self._log().counted(True, data.horizon)
                offered = np.indices((data.horizon, *self._shape[1:3])).reshape(3, -1).T
                return replace(data, per_step=True, keys=keys, counts=counts, offered=offered)
            flaw = f"{step_dependence} Explore again with --per-step."
        return replace(data, flaw=data.flaw or flaw)

    def _outcome_keys(self) -> Ints:
        return np.column_stack(np.unravel_index(self._codes, self._shape))
