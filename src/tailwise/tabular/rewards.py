"""A reward given apart from the dynamics: by state, by state and action, or by outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Bools, Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.model import MAX_MAGNITUDE, Model
from tailwise.tabular.names import END, folded, name_of, near_misses, plain_name, positions, suggest
from tailwise.tabular.reading import listed, note, to_ignore
from tailwise.tabular.sorting import among, distinct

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
        exact_names: whether a name that the data lack is meant as it is written, however like one of theirs.
        source: the file or DataFrame that the table was read from, if any.
        unread: the names in each of its columns that was passed over.
    """

    by: tuple[str, ...]
    keys: Ints
    values: Floats
    states: tuple[str, ...]
    actions: tuple[str, ...]
    default: float | None = None
    probability: Floats | None = None
    exact_names: bool = False
    source: str = ""
    unread: Mapping[str, Sequence[str]] = field(default_factory=dict)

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
        if cost is not None and (cost := model.cost_name(cost)) not in model.costs:
            raise TailwiseError(f"The problem has no cost column {cost!r}. {suggest(cost, list(model.costs))}")
        skip = int(model.layers == 1)
        values = model.reward if cost is None else model.costs[cost]
        keys = model.outcome_keys[:, skip:]
        return cls(KEY_COLUMNS[skip:], keys, values, model.states, model.actions, probability=model.probability)

    @property
    def possible_values(self) -> Floats:
        """Every value that the table can pay, sorted."""
        return np.unique(np.append(self.values, [] if self.default is None else [self.default]))

    @property
    def _lists_endings(self) -> bool:
        """Whether the table has a row for each way in which an episode can end, as a whole problem does."""
        return self.default is None and self.by[-2:] == ("next_state", "terminal") and bool(self.keys[:, -1].any())

    def keys_among(self, states: Sequence[str], actions: Sequence[str]) -> Ints:
        """`keys` as positions in other lists of names, with −1 for a name that they lack."""
        return np.column_stack(list(self.columns_among(states, actions).values()))

    def columns_among(self, states: Sequence[str], actions: Sequence[str]) -> dict[str, Ints]:
        """`keys_among`, by the name of each column."""
        state = self._positions(self.states, states)
        lookups = {"state": state, "next_state": state, "action": self._positions(self.actions, actions)}
        columns = zip(self.by, self.keys.T, strict=True)
        return {name: lookups[name][codes] if name in lookups else codes for name, codes in columns}

    def keys_of(self, outcomes: Ints) -> Ints:
        """The columns of (n, 5) outcomes that this table is keyed by."""
        return outcomes[:, [KEY_COLUMNS.index(column) for column in self.by]]

    def lists_flipped(self, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> Bools:
        """Which outcomes the table lists only with the opposite terminal flag."""
        listed = self.keys_among(states, actions)
        listed = listed[(listed >= 0).all(axis=1)]
        return ~among(self.keys_of(outcomes), listed) & among(self.keys_of(outcomes ^ [0, 0, 0, 0, 1]), listed)

    def _positions(self, mine: Sequence[str], theirs: Sequence[str]) -> Ints:
        # `theirs` may hold one tuple in two forms, the data's and then this table's.
        if not self.exact_names and mine is not theirs and len(set(plain := list(map(plain_name, mine)))) == len(mine):
            return positions(plain, list(map(plain_name, theirs)))
        return positions(mine, theirs)

    def check_names(self, states: Sequence[str], actions: Sequence[str], *, complete: bool = True) -> None:
        """Refuse a misspelt name, which a default would silently hide.

        Lists that are not `complete`, as from a log, may lack a name, such as that of a catastrophe never seen. But
        then it must not look like a typo for a name that has no row.
        """
        if "next_state" in self.by and END in states and END not in self.states and not self._lists_endings:
            raise TailwiseError(
                "The log does not say in which states its episodes ended, so rewards by next_state cannot be paid "
                f"there. Log those states, key the rewards by state, action and terminal, or add a row for {END}."
            )
        self._refuse_unread_keys(states, actions)
        if self.default is None:
            return
        for kind, mine, theirs in (("state", self.states, states), ("action", self.actions, actions)):
            found = self._positions(mine, theirs)
            if not (stray := [mine[each] for each in np.flatnonzero(found < 0) if mine[each] != END or not complete]):
                continue
            if complete:
                raise TailwiseError(f"The rewards name an unknown {kind}, {stray[0]!r}. {suggest(stray[0], theirs)}")
            without_row = [theirs[each] for each in np.setdiff1d(np.arange(len(theirs)), found) if theirs[each] != END]
            typo = _misspelt(stray, theirs, without_row) or _unlike(stray, theirs, without_row)
            if typo and not self.exact_names:
                raise TailwiseError(
                    f"The rewards name an unknown {kind}, {typo[0]!r}, and have no row for {typo[1]!r}, which the data "
                    "show. Write the names alike, or pass --exact-names (exact_names=True) if they differ on purpose."
                )
            note(f"The rewards name {kind}s that the data never show: {listed(list(map(repr, stray)))}.")

    def _refuse_unread_keys(self, states: Sequence[str], actions: Sequence[str]) -> None:
        for key, names in (("state", states), ("next_state", states), ("action", actions)):
            for title, cells in self.unread.items() if key not in self.by else ():
                if (positions(cells, names) >= 0).all():
                    raise TailwiseError(
                        f"{self.source}: is the column {title!r} meant as {key!r}? It holds such names. If so, rename "
                        f"it. If not, {to_ignore(title)}."
                    )

    def check_endings(self, outcomes: Ints, start: Floats, states: Sequence[str]) -> None:
        """Refuse a user's reward for leaving a state in which episodes only end. It was surely meant for arriving.

        A value that is 0, the default, or paid by other states too may be there only to complete the table.
        """
        if not self.source or set(self.by) - {"step"} != {"state"}:
            return
        ends = outcomes[:, 4] == 1
        final = np.setdiff1d(outcomes[ends, 3], np.append(outcomes[~ends, 3], np.flatnonzero(start)))
        idle = np.isin(self._positions(self.states, states)[self.keys[:, -1]], final)
        if (lost := idle & ~np.isin(self.values, [0, self.default or 0, *self.values[~idle]])).any():
            raise TailwiseError(
                f"{self.source}: the value of the state {self.states[self.keys[lost][0, -1]]!r} can never be paid. A "
                "table by state pays on leaving, and episodes end there. To pay on arriving, rename the column "
                "next_state; otherwise give that state the value 0."
            )

    def check_horizon(self, horizon: int) -> None:
        """Refuse rows for steps past the horizon if they seem meant for its last step, which a default would hide."""
        if "step" not in self.by or (last := int(self.keys[:, 0].max(initial=0))) < horizon:
            return
        first = int(self.keys[:, 0].min())
        if self.default is not None and (first >= horizon or (last == horizon and first > 0)):
            raise TailwiseError(
                f"The rewards have a row for step {last}, which can never apply: steps count from 0, so with a horizon "
                f"of {horizon} the last is {horizon - 1}. Renumber the steps, or lengthen the horizon."
            )
        note(f"The rewards for the steps after the first {horizon} are past the horizon, and not used.")

    def look_up(self, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> tuple[Floats, Floats]:
        """The least and the greatest value of each outcome, (n, 5) keys -> (n,), (n,); (∞, −∞) if it has none."""
        mine, theirs = self.keys_among(states, actions), self.keys_of(outcomes)
        low, high = _extremes(mine, self.values, theirs)
        if (lost := low > high).any():
            if self.default is not None:
                low[lost] = high[lost] = self.default
            elif self.by[-2:] == ("next_state", "terminal"):
                # A log may end an episode where the table lets it go on in an absorbing state, or the reverse.
                low[lost], high[lost] = _extremes(mine[:, :-1], self.values, theirs[lost, :-1])
                if END in states and (unnamed := (low > high) & (theirs[:, -2] == states.index(END))).any():
                    # The log does not say which of the action's endings this was, so it may be any.
                    known, wanted = (np.delete(keys, -2, axis=1) for keys in (mine, theirs[unnamed]))
                    low[unnamed], high[unnamed] = _extremes(known, self.values, wanted)
        return low, high

    def bracket(self, outcomes: Ints, states: Sequence[str], actions: Sequence[str]) -> tuple[Floats, Floats]:
        """`look_up`, for outcomes that must all have a value."""
        low, high = self.look_up(outcomes, states, actions)
        if (low > high).any():
            raise TailwiseError(
                f"The table has no value for {describe_outcome(outcomes[np.argmax(low > high)], states, actions)}. "
                "Add a row for it, or a default row with * for its keys."
            )
        return low, high

    def applied_to(self, model: Model, horizon: int) -> Model:
        """`model` with these rewards in place of its own."""
        self.check_names(model.states, model.actions)
        self.check_endings(model.outcome_keys, model.start, model.states)
        if "step" in self.by:
            model = model.by_step(horizon)
            self.check_horizon(horizon)
        if self.default is not None:
            self._note_unmatched_rows(model)
        low, high = self.bracket(model.outcome_keys, model.states, model.actions)
        if (low != high).any():
            outcome = describe_outcome(model.outcome_keys[np.argmax(low != high)], model.states, model.actions)
            raise TailwiseError(
                f"The table gives {outcome} several rewards. Put them in the problem, each with its probability."
            )
        return replace(model, reward=low)

    def _note_unmatched_rows(self, model: Model) -> None:
        outcomes = self.keys_of(model.outcome_keys)
        low, high = _extremes(outcomes, model.reward, self.keys_among(model.states, model.actions))
        if (idle := np.flatnonzero(low > high)).size:
            names = {"state": self.states, "next_state": self.states, "action": self.actions}
            keys = zip(self.by, self.keys[idle[0]].tolist(), strict=True)
            first = ", ".join(f"{by} {names[by][key] if by in names else key!r}" for by, key in keys)
            if len(idle) == len(self.keys):
                raise TailwiseError(f"No row of the rewards but the default can apply: no outcome has {first}.")
            note(f"{len(idle):,} row(s) of the rewards match no outcome of the problem, the first with {first}.")

    def __repr__(self) -> str:
        return f"Rewards({len(self.values)} rows by {', '.join(self.by)})"


def describe_outcome(key: Ints, states: Sequence[str], actions: Sequence[str]) -> str:
    _, state, action, next_state, _ = key
    return f"action {actions[action]!r} from state {states[state]!r} to {states[next_state]!r}"


def _misspelt(stray: Sequence[str], theirs: Sequence[str], without_row: Sequence[str]) -> tuple[str, str] | None:
    """A near miss, unless the data's own names are as near each other, as are the codes RRG and RGG."""
    typos = list(near_misses(stray, without_row))
    family = {name for name, _ in near_misses({other for _, other in typos}, theirs)}
    return next((typo for typo in typos if typo[1] not in family or folded(typo[0]) == folded(typo[1])), None)


def _unlike(stray: Sequence[str], theirs: Sequence[str], without_row: Sequence[str]) -> tuple[str, str] | None:
    """A word among numbers, or a number among pairs, beside an example of the others."""

    def form(name: str) -> int:
        return name.count(",") + 1 if name.strip("-0123456789.,") == "" else 0

    forms = {form(name) for name in theirs if name != END}
    odd = [name for name in stray if form(name) not in forms]
    # A word beside numbers that do match, such as "bankrupt" beside levels of wealth, is an unseen state.
    matched = len(without_row) < len(theirs) - (END in theirs)
    odd = [name for name in odd if form(name) or not matched]
    return (odd[0], without_row[0]) if odd and without_row else None


def _extremes(keys: Ints, values: Floats, wanted: Ints) -> tuple[Floats, Floats]:
    """The least and greatest value among the rows equal to each wanted row; (∞, −∞) where there is none."""
    rows, group = distinct(*(np.vstack((keys, wanted)) + 1).T)  # a name that the other side lacks is −1
    low, high = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    np.minimum.at(low, group[: len(keys)], values)
    np.maximum.at(high, group[: len(keys)], values)
    return low[group[len(keys) :]], high[group[len(keys) :]]
