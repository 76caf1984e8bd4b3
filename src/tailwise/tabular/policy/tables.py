"""Tables from a step, a state and a memory to the chance of each action."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints, offsets_of, owners, spans
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError
from tailwise.tabular.policy.memory import CostsSoFar

Actions = NDArray[np.signedinteger[Any]]
# A `WindowTable` as kernels take it: `greedy`, `first`, `offsets` and `choices`.
Windows = tuple[Actions, Ints, Ints, Actions]
NO_ACTION = -1


def action_type(count: int) -> type[np.signedinteger[Any]]:
    """The narrow integer type of a table over `count` actions; the table is most of a plan's memory."""
    return np.int8 if count <= np.iinfo(np.int8).max else np.int32


class Table(ABC):
    """States and actions are positions in the policy's lists. A table's last step serves all later ones."""

    @property
    @abstractmethod
    def steps(self) -> float:
        """How many steps it tells apart."""

    @abstractmethod
    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        """Each action that may be taken: which of the (state, memory) nodes takes it, the action, and its chance.

        Nodes come in order. One with no action, or with the state −1, has no entry.
        """

    def changes(self, step: int) -> tuple[Ints, Ints]:
        """Sorted (state, memory) nodes that tell all: each acts as do the memories up to its state's next node."""
        raise TailwiseError("This policy cannot list its rows by itself. Give it a model and a horizon.")

    def is_whole(self, states: int, actions: int) -> bool:
        """Whether what was read from an archive has these sizes. Kernels do not check their indices."""
        return False


@kernel
def _look_up(table: Windows, h: int, states: Ints, budgets: Ints, lengths: Ints, found: Actions) -> None:
    # A kernel that calls NumPy's reductions imports scipy.linalg as it loads, so the caller sums `lengths`.
    (greedy, first, offsets, choices), at = table, 0
    for span in range(len(states)):
        state, length = states[span], lengths[span]
        found[at : at + length] = greedy[h, state] if state >= 0 else NO_ACTION
        if state >= 0:
            row, skipped = h * greedy.shape[1] + state, budgets[span] - first[h, state]
            for cell in range(max(0, -skipped), min(length, offsets[row + 1] - offsets[row] - skipped)):
                found[at + cell] = choices[offsets[row] + skipped + cell]
        at += length


@dataclass(frozen=True, eq=False, repr=False)
class WindowTable(Table):
    """One action for each budget in a window, and outside it the `greedy` one: the dense form that planners fill."""

    greedy: Actions  # (steps, S)
    first: Ints  # (steps, S): each window's first budget, in lattice units
    width: Ints  # (steps, S)
    choices: Actions  # the windows, one after another

    @property
    def steps(self) -> int:
        return len(self.greedy)

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.width.ravel())

    @property
    def arrays(self) -> Windows:
        return self.greedy, self.first, self.offsets, self.choices

    def look_up(self, step: int, states: Ints, budgets: Ints, lengths: Ints) -> Actions:
        """Actions for `lengths` successive budgets from each (state, budget); `NO_ACTION` for a state of −1."""
        found = np.empty(lengths.sum(), self.choices.dtype)
        _look_up(self.arrays, min(step, self.steps - 1), states, budgets, lengths, found)
        return found

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        actions = self.look_up(step, states, memories, np.ones(len(states), np.int64))
        nodes = np.flatnonzero(actions != NO_ACTION)
        return nodes, actions[nodes].astype(np.int64), np.ones(len(nodes))

    def changes(self, step: int) -> tuple[Ints, Ints]:
        first, width = (array[min(step, len(array) - 1)] for array in (self.first, self.width))
        return owners(offsets_of(width + 2)), spans(first - 1, width + 2)

    def is_whole(self, states: int, actions: int) -> bool:
        return bool(
            self.greedy.shape == self.first.shape == self.width.shape
            and self.greedy.shape == (self.steps or 1, states)
            and self.first.dtype == self.width.dtype == np.int64
            and self.greedy.dtype == self.choices.dtype == action_type(actions)
            and self.width.min() >= 0
            and self.choices.shape == (self.offsets[-1],)
            and all(a.min(initial=0) >= NO_ACTION and a.max(initial=0) < actions for a in (self.greedy, self.choices))
        )


@kernel
def _find_ranges(offsets: Ints, lowest: Ints, rows: Ints, memories: Ints) -> Ints:
    found = np.full(len(rows), -1)
    for node in range(len(rows)):
        if rows[node] >= 0 and offsets[rows[node]] < offsets[rows[node] + 1]:
            low, high = offsets[rows[node]], offsets[rows[node] + 1]
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if lowest[middle] <= memories[node] else (low, middle)
            found[node] = low
    return found


@kernel
def _merge_columns(
    count: int, state_offsets: Ints, pair_action: Ints, widths: Ints, memories: Ints, chances: Floats
) -> tuple[Ints, Ints, Ints, Ints, Floats]:
    """The arrays of a `RangeTable`. Each range holds a chance or more, so there is room; untouched room is free."""
    room = len(chances) + 1
    offsets, lowest, entry_offsets = (
        np.zeros(len(widths) * count + 1, np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.int64),
    )
    action, chance = np.empty(room, np.int64), np.empty(room)
    ranges, entries, known, at = 0, 0, 0, 0
    for h in range(len(widths)):
        row, width = h * count * (len(state_offsets) > count + 1), widths[h]
        for state in range(count):
            first, pairs = state_offsets[row + state], state_offsets[row + state + 1] - state_offsets[row + state]
            for column in range(width * (pairs > 0)):
                same = column > 0
                for cell in range(at + column, at + pairs * width, width):
                    same = same and chances[cell] == chances[cell - 1]
                if same:
                    continue
                lowest[ranges] = memories[known + column - 1] + 1 if column else memories[known]
                entry_offsets[ranges] = entries
                ranges += 1
                for pair in range(pairs):
                    action[entries], chance[entries] = pair_action[first + pair], chances[at + pair * width + column]
                    entries += chance[entries] != 0
            at += pairs * width
            offsets[h * count + state + 1] = ranges
        known += width
    entry_offsets[ranges] = entries
    return (
        offsets,
        lowest[:ranges].copy(),
        entry_offsets[: ranges + 1].copy(),
        action[:entries].copy(),
        chance[:entries].copy(),
    )


@dataclass(frozen=True, eq=False, repr=False)
class RangeTable(Table):
    """Any chances of actions, for ranges of the memory: the sparse form, for rules and for policies under limits.

    A range reaches from its `lowest` memory to the next range's. A state's first range also takes all below it.
    """

    states: int
    offsets: Ints  # (steps · S + 1,): the ranges of each step and state
    lowest: Ints  # (ranges,)
    entry_offsets: Ints  # (ranges + 1,): the actions of each range
    action: Ints
    chance: Floats

    @classmethod
    def from_blocks(
        cls, states: int, state_offsets: Ints, pair_action: Ints, widths: Ints, memories: Ints, chances: Floats
    ) -> "RangeTable":
        """From a (pairs, memories) block of `chances` for each step. Pairs are laid out as in `Model`.

        Step h has `widths[h]` sorted `memories`. One that is not among them acts as the next one up.
        """
        return cls(states, *_merge_columns(states, state_offsets, pair_action, widths, memories, chances))

    @property
    def steps(self) -> int:
        return (len(self.offsets) - 1) // self.states

    def _first_row(self, step: int) -> int:
        return min(step, self.steps - 1) * self.states

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        rows = np.where(states >= 0, self._first_row(step) + states, -1)
        ranges = _find_ranges(self.offsets, self.lowest, rows, memories)
        firsts = self.entry_offsets[ranges]
        counts = np.where(ranges >= 0, self.entry_offsets[ranges + 1] - firsts, 0)
        entries = spans(firsts, counts)
        return np.repeat(np.arange(len(states)), counts), self.action[entries], self.chance[entries]

    def changes(self, step: int) -> tuple[Ints, Ints]:
        offsets = self.offsets[self._first_row(step) :][: self.states + 1]
        return owners(offsets), self.lowest[offsets[0] : offsets[-1]]

    def is_whole(self, states: int, actions: int) -> bool:
        return bool(
            self.states == states
            and all(array.dtype == np.int64 for array in (self.offsets, self.lowest, self.entry_offsets, self.action))
            and self.offsets.shape == ((self.steps or 1) * states + 1,)
            and all((np.diff(array, prepend=0) >= 0).all() for array in (self.offsets, self.entry_offsets))
            and self.lowest.shape == (self.offsets[-1],) == (len(self.entry_offsets) - 1,)
            and self.action.shape == self.chance.shape == (self.entry_offsets[-1],)
            and 0 <= self.action.min() <= self.action.max() < actions
            and 0 <= self.chance.min() <= self.chance.max() <= 1
        )


@dataclass(frozen=True, eq=False, repr=False)
class BoxTable(Table):
    """Ranges of several totals at once. `cuts` divide each total into cells, and `cells` goes by their joint number."""

    memory: CostsSoFar
    cuts: tuple[Ints, ...]
    cells: RangeTable

    @property
    def steps(self) -> int:
        return self.cells.steps

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        cell = np.zeros(len(states), np.int64)
        for counter, totals, cuts in zip(self.memory.counters, self.memory.totals(memories), self.cuts, strict=True):
            cell = cell * (len(cuts) + 1) + np.searchsorted(cuts, totals - counter.floor, "right")
        return self.cells.choose(step, states, cell)


@dataclass(frozen=True, eq=False, repr=False)
class DefaultTable(Table):
    """Where `table` has no action, even for the state −1, the action that it has for the state `default`."""

    table: Table
    default: int

    @property
    def steps(self) -> float:
        return self.table.steps

    def choose(self, step: int, states: Ints, memories: Ints) -> tuple[Ints, Ints, Floats]:
        covered = np.bincount(self.table.choose(step, states, memories)[0], minlength=len(states)) > 0
        return self.table.choose(step, np.where(covered, states, self.default), memories)
