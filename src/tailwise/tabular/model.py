"""A finite problem, stored as sparse rows of outcomes.

Two levels of offsets lead from a state to its available actions (*pairs*), and from a pair to its *outcomes*:

    pairs of state s at layer l:   range(state_offsets[l * S + s], state_offsets[l * S + s + 1])
    outcomes of pair k:            range(pair_offsets[k], pair_offsets[k + 1])

A model has one layer if it is the same at every step, and otherwise one layer per step. Reward, costs and the end
of the episode belong to the outcome, because averaging them over a pair changes the tail of the return.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Bools, Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import check_horizon, require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.names import cost_among, name_of, positions, suggest
from tailwise.tabular.sorting import row_order

SUM_TOLERANCE = 1e-6
# Single precision, in which each term of a sum may add this much error.
_ERROR_PER_OUTCOME, _MOST_ERROR = 6e-8, 1e-4
MAX_MAGNITUDE = 1e100
_BYTES_PER_OUTCOME = 300


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A finite decision problem. Build one with `Model.from_outcomes` or a reader, which check it."""

    states: tuple[str, ...]
    actions: tuple[str, ...]
    state_offsets: Ints  # (layers * S + 1,)
    pair_action: Ints  # (pairs,), ascending within a state
    pair_offsets: Ints  # (pairs + 1,)
    next_state: Ints  # (outcomes,), like the three below and each cost
    probability: Floats
    reward: Floats
    terminal: Bools
    start: Floats  # (S,)
    costs: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def from_outcomes(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike = 0.0,
        *,
        terminal: ArrayLike = False,
        step: ArrayLike = 0,
        costs: Mapping[str, ArrayLike] | None = None,
        states: Sequence[object] | None = None,
        actions: Sequence[object] | None = None,
        start: Any = None,
        locate: Callable[[int], str] = "outcome {}".format,
    ) -> "Model":
        """Build a model from one entry per outcome, in any order.

        `state`, `action` and `next_state` are positions in `states` and `actions`, which default to 0, 1, ….
        `step` counts from 0 where the dynamics change with the step. `start` is as in `with_start`, and defaults
        to the first outcome's state. `locate` turns an entry's position into words for error messages.
        """
        costs = costs or {}
        given = (step, state, action, next_state, probability, reward, terminal, *costs.values())
        try:
            columns = np.broadcast_arrays(*(np.atleast_1d(column) for column in given))
            numbers = [np.asarray(column, np.float64) for column in columns]
        except (TypeError, ValueError) as error:
            raise TailwiseError(f"The outcome columns must be numbers, and of one length ({error}).") from error
        if numbers[0].ndim != 1 or not numbers[0].size:
            raise TailwiseError("A problem needs a flat list of at least one outcome.")
        titles = ("step", "state", "action", "next state", "probability", "reward", "terminal flag", *costs)
        for position, (title, column) in enumerate(zip(titles, numbers, strict=True)):
            _refuse(~(np.abs(column) <= MAX_MAGNITUDE), locate, f"the {title} is not a finite number below 1e100")
            if position < 4:
                _refuse(
                    (column < 0) | (column != np.floor(column)), locate, f"the {title} must be a whole number from 0 up"
                )
        _refuse(numbers[4] < 0, locate, "the probability is negative")
        layer, source, move, target = (column.astype(np.int64) for column in numbers[:4])
        state_names = _names("state", states, np.maximum(source, target), locate)
        action_names = _names("action", actions, move, locate)
        rows = (int(layer.max()) + 1) * len(state_names)
        require_memory(24.0 * rows, f"A problem with {rows:,} (step, state) rows", "Use fewer steps or states.")

        order = row_order(layer, source, move)
        row, move = (layer * len(state_names) + source)[order], move[order]
        firsts = group_starts(row, move)
        totals = np.add.reduceat(numbers[4][order], firsts)
        if (wrong := np.flatnonzero(~sums_to_one(totals, np.diff(firsts, append=len(order))))).size:
            first = firsts[wrong[0]]
            raise TailwiseError(
                f"{locate(int(order[first]))}: the probabilities of action {action_names[move[first]]!r} in state "
                f"{state_names[source[order[first]]]!r} sum to {totals[wrong[0]]:.10g}, not 1."
            )
        pair = owners(np.append(firsts, len(order)))
        possible = numbers[4][order] > 0
        order, pair = order[possible], pair[possible]
        model = cls(
            states=state_names,
            actions=action_names,
            state_offsets=offsets_of(np.bincount(row[firsts], minlength=rows)),
            pair_action=move[firsts],
            pair_offsets=offsets_of(np.bincount(pair)),
            next_state=target[order],
            probability=numbers[4][order] / totals[pair],
            reward=numbers[5][order],
            terminal=numbers[6][order] != 0,
            start=np.zeros(len(state_names)),
            costs={name: column[order] for name, column in zip(costs, numbers[7:], strict=True)},
        )
        model._refuse_dead_ends(layer[order], lambda outcome: locate(int(order[outcome])))
        return model.with_start(state_names[source[np.argmin(layer)]] if start is None else start)

    def with_start(self, start: Any) -> "Model":
        """The same problem from another start: a state, {state: probability}, or an array with one per state."""
        if isinstance(start, np.ndarray | list) and np.ndim(start) == 1:
            weights = np.asarray(start, np.float64)
            if len(weights) != len(self.states):
                raise TailwiseError(f"The start has {len(weights)} probabilities for {len(self.states)} states.")
        else:
            chances = start if isinstance(start, Mapping) else {start: 1.0}
            names = [name_of(state) for state in chances]
            found = positions(names, self.states)
            if (found < 0).any():
                unknown = names[int(np.argmin(found))]
                raise TailwiseError(f"The start {unknown!r} is not a state. {suggest(unknown, self.states)}")
            weights = np.bincount(found, list(chances.values()), len(self.states)).astype(np.float64)
        if not ((weights >= 0).all() and sums_to_one(weights.sum(), np.count_nonzero(weights))):
            raise TailwiseError(f"Start probabilities must be at least 0 and sum to 1; these sum to {weights.sum():g}.")
        stuck = np.flatnonzero((weights > 0) & (np.diff(self.state_offsets[: len(self.states) + 1]) == 0))
        if stuck.size:
            raise TailwiseError(f"The start {self.states[stuck[0]]!r} has no actions at the first step.")
        return replace(self, start=weights / weights.sum())

    def by_step(self, horizon: int) -> "Model":
        """The same problem with one layer for each of `horizon` steps."""
        self.check_horizon(horizon)
        count = len(self.states)
        size = horizon * (24.0 * count + 160.0 * len(self.probability) / self.layers)
        require_memory(size, f"A copy of the problem for each of {horizon:,} steps", "Shorten the horizon.")
        rows = np.arange(horizon * count) % (self.layers * count)
        pair_counts = np.diff(self.state_offsets)[rows]
        return self.with_pairs(spans(self.state_offsets[rows], pair_counts), offsets_of(pair_counts))

    def with_pairs(self, pairs: Ints, state_offsets: Ints | None = None) -> "Model":
        """The problem with only these `pairs`. Unless they ascend, `state_offsets` must say whose they are."""
        outcome_counts = np.diff(self.pair_offsets)[pairs]
        kept = spans(self.pair_offsets[pairs], outcome_counts)
        return replace(
            self,
            state_offsets=np.searchsorted(pairs, self.state_offsets) if state_offsets is None else state_offsets,
            pair_action=self.pair_action[pairs],
            pair_offsets=offsets_of(outcome_counts),
            costs={name: cost[kept] for name, cost in self.costs.items()},
            **{name: getattr(self, name)[kept] for name in ("next_state", "probability", "reward", "terminal")},
        )

    @property
    def layers(self) -> int:
        """1 if the dynamics are the same at every step, else the number of steps that they are given for."""
        return (len(self.state_offsets) - 1) // len(self.states)

    def offsets_at(self, step: int) -> Ints:
        """The (S + 1,) offsets of each state's pairs at a step, counted from 0."""
        first = step * len(self.states) if self.layers > 1 else 0
        return self.state_offsets[first : first + len(self.states) + 1]

    @cached_property
    def pair_keys(self) -> Ints:
        """The layer, state and action of each pair: (pairs, 3)."""
        return np.column_stack((*np.divmod(owners(self.state_offsets), len(self.states)), self.pair_action))

    @cached_property
    def outcome_keys(self) -> Ints:
        """The layer, state, action, next state and terminal flag of each outcome: (outcomes, 5)."""
        return np.column_stack((self.pair_keys[owners(self.pair_offsets)], self.next_state, self.terminal))

    @cached_property
    def reward_ranges(self) -> Floats:
        """The least and the greatest reward of each pair: (pairs, 2)."""
        return np.column_stack([end.reduceat(self.reward, self.pair_offsets[:-1]) for end in (np.minimum, np.maximum)])

    @cached_property
    def successor(self) -> Ints:
        """`next_state`, with S in place of the outcomes that end the episode."""
        return np.where(self.terminal, len(self.states), self.next_state)

    def cost_name(self, typed: str) -> str:
        """The cost that a user means by `typed`."""
        return cost_among(typed, self.costs)

    def check_horizon(self, horizon: int) -> None:
        """Refuse a horizon that this model does not cover."""
        check_horizon(horizon)
        if 1 < self.layers < horizon:
            raise TailwiseError(
                f"The problem gives dynamics for {self.layers} steps, so the horizon cannot be {horizon}."
            )

    def _refuse_dead_ends(self, layer: Ints, locate: Callable[[int], str]) -> None:
        next_layer = layer + (self.layers > 1)
        continuing = np.flatnonzero(~self.terminal & (next_layer < self.layers))
        arrival = next_layer[continuing] * len(self.states) + self.next_state[continuing]
        if (dead := continuing[np.diff(self.state_offsets)[arrival] == 0]).size:
            when = " at the next step" if self.layers > 1 else ""
            raise TailwiseError(
                f"{locate(int(dead[0]))}: the next state {self.states[self.next_state[dead[0]]]!r} has no rows{when}. "
                "Give it an action, or mark this outcome as terminal."
            )

    def __repr__(self) -> str:
        return f"Model({len(self.states)} states, {len(self.actions)} actions, {len(self.probability)} outcomes)"


def check_outcomes(count: int) -> None:
    """Refuse to build a model whose outcomes would not fit in memory."""
    require_memory(count * _BYTES_PER_OUTCOME, f"A problem with {count:,} outcomes", "Use fewer states or outcomes.")


def sums_to_one(totals: ArrayLike, terms: ArrayLike) -> Bools:
    """Whether sums of so many probabilities are 1, but for the error of floating point."""
    allowed = SUM_TOLERANCE + np.minimum(np.multiply(terms, _ERROR_PER_OUTCOME), _MOST_ERROR)
    return np.asarray(np.abs(np.subtract(totals, 1)) <= allowed)


def _refuse(faulty: Bools, locate: Callable[[int], str], cause: str) -> None:
    if faulty.any():
        raise TailwiseError(f"{locate(int(np.argmax(faulty)))}: {cause}.")


def _names(kind: str, given: Sequence[object] | None, used: Ints, locate: Callable[[int], str]) -> tuple[str, ...]:
    if given is None:
        count = int(used.max()) + 1
        require_memory(100.0 * count, f"A problem with {count:,} {kind}s", f"Number the {kind}s from 0 without gaps.")
        return tuple(map(str, range(count)))
    names = tuple(map(name_of, given))
    _refuse(used >= len(names), locate, f"there are only {len(names)} {kind}s")
    if len(set(names)) < len(names):
        raise TailwiseError(f"Two {kind}s have the same name.")
    return names
