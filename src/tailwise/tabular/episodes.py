"""Whole episodes, row by row: what a log shows beyond its counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, offsets_of
from tailwise.risk import REWARD
from tailwise.tabular.names import cost_among
from tailwise.tabular.sorting import distinct


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """Episodes in the order in which they were logged, each whole from its first step.

    Attributes:
        outcomes: (m, 4) distinct sorted rows of state, action, next state and terminal flag.
        outcome: (rows,) the position in `outcomes` of each transition, by episode and then by step.
        lengths: (episodes,) the number of transitions in each episode.
        truncated: (episodes,) whether the log says that the episode was cut short.
        rank: (episodes,) each episode's place in the order of the ids, which may be the order of time too.
        paid: the log's own "reward" and costs, each (rows,), with NaN where it gives none.
    """

    outcomes: Ints
    outcome: Ints
    lengths: Ints
    truncated: Bools
    rank: Ints
    paid: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def offsets(self) -> Ints:
        """(episodes + 1,) where each episode's rows begin."""
        return offsets_of(self.lengths)

    @cached_property
    def step(self) -> Ints:
        """(rows,) the step of each transition, from 0."""
        return np.arange(len(self.outcome)) - np.repeat(self.offsets[:-1], self.lengths)

    def column(self, signal: str) -> Floats | None:
        """The log's own values of the reward, or of a cost as a user may name it; None if it has no such column."""
        return self.paid.get(cost_among(signal, [name for name in self.paid if name != REWARD]))

    def keys(self, per_step: bool) -> tuple[Ints, Ints]:
        """The distinct outcomes as keys of a `Dataset`, and the position of each transition among them."""
        if not per_step:
            return np.insert(self.outcomes, 0, 0, axis=1), self.outcome
        seen, position = distinct(self.step, self.outcome)
        return np.column_stack((seen[:, 0], self.outcomes[seen[:, 1]])), position

    def counted(self, per_step: bool, horizon: int) -> tuple[Ints, Ints]:
        """The keys and counts of a `Dataset`. Counts per step leave out the steps past the horizon."""
        keys, position = self.keys(per_step)
        counts = np.bincount(position, minlength=len(keys))
        kept = (keys[:, 0] < horizon) & (counts > 0)
        return keys[kept], counts[kept]

    def with_outcomes(self, outcomes: Ints) -> "Episodes":
        """The same episodes with each row of `outcomes` rewritten. Rows that become equal are merged."""
        merged, position = distinct(*outcomes.T)
        return replace(self, outcomes=merged, outcome=position[self.outcome])

    def __add__(self, other: "Episodes") -> "Episodes":
        """These episodes and then the other's, whose states and actions must be numbered alike."""
        parts = self, other
        paid = {
            name: np.concatenate([part.paid.get(name, np.full(len(part.outcome), np.nan)) for part in parts])
            for name in {**self.paid, **other.paid}
        }
        both = Episodes(
            np.vstack((self.outcomes, other.outcomes)),
            np.append(self.outcome, other.outcome + len(self.outcomes)),
            np.append(self.lengths, other.lengths),
            np.append(self.truncated, other.truncated),
            np.append(self.rank, other.rank + len(self.rank)),
            paid,
        )
        return both.with_outcomes(both.outcomes)

    def is_consistent(self, states: int, actions: int) -> bool:
        """Whether the arrays fit one another and a problem of this size."""
        return bool(
            all(array.dtype == np.int64 for array in (self.outcomes, self.outcome, self.lengths, self.rank))
            and self.truncated.dtype == np.bool_
            and ((self.outcomes >= 0) & (self.outcomes < [states, actions, states, 2])).all()
            and ((self.outcome >= 0) & (self.outcome < len(self.outcomes))).all()
            and (self.lengths > 0).all()
            and self.lengths.shape == self.truncated.shape
            and np.array_equal(np.sort(self.rank), np.arange(len(self.lengths)))
            and all(column.shape == (self.lengths.sum(),) for column in (self.outcome, *self.paid.values()))
        )
