"""A reward given apart from the dynamics: by state, by state and action, or by outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats, Ints, group_starts
from tailwise.errors import TailwiseError
from tailwise.tabular.model import MAX_MAGNITUDE, Model
from tailwise.tabular.names import name_of, positions, suggest

# In the order of the columns of `Model.outcome_keys` and `Dataset.keys`.
KEY_COLUMNS = ("step", "state", "action", "next_state", "terminal")


@dataclass(frozen=True, eq=False, repr=False)
class Rewards:
    """A table from some of an outcome's keys to its reward (or, just as well, to one of its costs).

    Attributes:
        by: the key columns, in the order of `KEY_COLUMNS`. `state` pays on leaving and `next_state` on arrival.
        keys: (n, len(by)); states and actions are positions in `states` and `actions`, and steps count from 0.
        values: (n,). Rows may repeat a key, as when one transition has two rewards.
        default: the value of outcomes that no row names. Without one, such an outcome is an error.
        probability: (n,) the chance of each row, if the table is a whole problem.
    """

    by: tuple[str, ...]
    keys: Ints
    values: Floats
    states: tuple[str, ...]
    actions: tuple[str, ...]
    default: float | None = None
    probability: Floats | None = None

    def __post_init__(self) -> None:
        if not self.possible_values.size or not (np.abs(self.possible_values) <= MAX_MAGNITUDE).all():
            raise TailwiseError(
                "A reward table needs at least one value, and each must be a finite number below 1e100."
            )

    @classmethod
    def from_columns(
        cls, keys: Mapping[str, Sequence[object]], values: ArrayLike, default: float | None = None
    ) -> "Rewards":
        """Build the table from named key columns: `from_columns({"next_state": ["goal"]}, [1.0], default=0)`."""
        if not keys or not set(keys) <= set(KEY_COLUMNS):
            raise TailwiseError(f"Rewards are keyed by some of {', '.join(KEY_COLUMNS)}; not by {list(keys)}.")
        amounts = np.asarray(values, np.float64)
        if any((len(column),) != amounts.shape for column in keys.values()):
            raise TailwiseError("Each key column of a reward table must be as long as its values.")
        states: dict[str, int] = {}
        actions: dict[str, int] = {}
        by = tuple(column for column in KEY_COLUMNS if column in keys)
        codes = np.empty((len(amounts), len(by)), np.int64)
        for position, column in enumerate(by):
            index = {"state": states, "next_state": states, "action": actions}.get(column)
            cells: Any = keys[column]
            codes[:, position] = cells if index is None else [index.setdefault(name_of(c), len(index)) for c in cells]
        return cls(by, codes, amounts, tuple(states), tuple(actions), default)

    @classmethod
    def from_model(cls, model: Model, cost: str | None = None) -> "Rewards":
        """A problem's own rewards, or one of its cost columns."""
        if cost is not None and cost not in model.costs:
            raise TailwiseError(f"The problem has no cost column {cost!r}. {suggest(cost, list(model.costs))}")
        skip = int(model.layers == 1)
        values = model.reward if cost is None else model.costs[cost]
        keys = model.outcome_keys[:, skip:]
        return cls(KEY_COLUMNS[skip:], keys, values, model.states, model.actions, probability=model.probability)

    @property
    def possible_values(self) -> Floats:
        """Every value that the table can pay, sorted."""
        return np.unique(np.append(self.values, [] if self.default is None else [self.default]))

    def keys_among(self, states: Sequence[str], actions: Sequence[str]) -> Ints:
        """`keys` as positions in other lists of names, with −1 for a name that they lack."""
        state = positions(self.states, states)
        lookups = {"state": state, "next_state": state, "action": positions(self.actions, actions)}
        columns = zip(self.by, self.keys.T, strict=True)
        return np.column_stack([lookups[name][codes] if name in lookups else codes for name, codes in columns])

    def check_names(self, states: Sequence[str], actions: Sequence[str], *, complete: bool = True) -> None:
        """Refuse a misspelt name, which a default would silently hide.

        Lists that are not `complete`, as from a log, may lack a name; but not have it in another letter case.
        """
        if self.default is None:
            return
        for kind, mine, theirs in (("state", self.states, states), ("action", self.actions, actions)):
            folded = {name.casefold() for name in set(theirs) - set(mine)}
            if stray := [name for name in set(mine) - set(theirs) if complete or name.casefold() in folded]:
                name = min(stray)
                raise TailwiseError(f"The rewards name an unknown {kind}, {name!r}. {suggest(name, theirs)}")

    def look_up(self, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> tuple[Floats, Floats]:
        """The least and the greatest value of each outcome, (n, 5) keys -> (n,), (n,); (∞, −∞) if it has none."""
        mine = self.keys_among(states, actions)
        theirs = outcomes[:, [KEY_COLUMNS.index(column) for column in self.by]]
        low, high = _extremes(mine, self.values, theirs)
        if (lost := low > high).any():
            if self.default is not None:
                low[lost] = high[lost] = self.default
            elif self.by[-2:] == ("next_state", "terminal"):
                # A log may end an episode where the table lets it go on in an absorbing state, or the reverse.
                low[lost], high[lost] = _extremes(mine[:, :-1], self.values, theirs[lost, :-1])
        return low, high

    def bracket(self, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> tuple[Floats, Floats]:
        """`look_up`, for outcomes that must all have a value."""
        low, high = self.look_up(outcomes, states, actions)
        if (low > high).any():
            _, state, action, next_state, _ = outcomes[np.argmax(low > high)]
            raise TailwiseError(
                f"The table has no value for action {actions[action]!r} from state {states[state]!r} to "
                f"{states[next_state]!r}. Add a row for it, or a default row with * for its keys."
            )
        return low, high

    def applied_to(self, model: Model, horizon: int) -> Model:
        """`model` with these rewards in place of its own."""
        self.check_names(model.states, model.actions)
        if "step" in self.by:
            model = model.by_step(horizon)
        low, high = self.bracket(model.outcome_keys, model.states, model.actions)
        if (low != high).any():
            _, state, action, next_state, _ = model.outcome_keys[np.argmax(low != high)]
            raise TailwiseError(
                f"The table gives action {model.actions[action]!r} from state {model.states[state]!r} to "
                f"{model.states[next_state]!r} several rewards. Put them in the problem, each with its probability."
            )
        return replace(model, reward=low)

    def __repr__(self) -> str:
        return f"Rewards({len(self.values)} rows by {', '.join(self.by)})"


def _extremes(keys: Ints, values: Floats, wanted: Ints) -> tuple[Floats, Floats]:
    """The least and greatest value among the rows equal to each wanted row; (∞, −∞) where there is none."""
    rows = np.vstack((keys, wanted))
    order = np.lexsort(rows.T)
    firsts = group_starts(*rows[order].T)
    group = np.empty(len(rows), np.int64)
    group[order] = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(rows)))
    low, high = np.full(len(firsts), np.inf), np.full(len(firsts), -np.inf)
    np.minimum.at(low, group[: len(keys)], values)
    np.maximum.at(high, group[: len(keys)], values)
    return low[group[len(keys) :]], high[group[len(keys) :]]
