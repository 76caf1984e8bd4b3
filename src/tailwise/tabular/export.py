"""Policies as tables that people can read, and that `read_policy` reads back."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD
from tailwise.storage import PathLike, as_cell, atomic_path
from tailwise.tabular.evaluation.binding import Binding, signal_of
from tailwise.tabular.evaluation.chain import Moves, walk
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.model import Model
from tailwise.tabular.names import positions
from tailwise.tabular.policy import Budget, CostsSoFar, Policy, RescaledBudget, save_policies
from tailwise.tabular.stationary.graphs import reachable

Columns = dict[str, NDArray[Any]]
# A step that is finer than this beside the totals only stands for floating point, and is no rule to round by.
_MOST_UNITS = 2.0**36
_ARCHIVE = "Save it as an archive (.npz) instead."
_NO_TOTALS = f"This policy's memory of its costs is not one running total for each. {_ARCHIVE}"


def save(policies: Sequence[Policy], path: PathLike, model: Model | None, *, overwrite: bool = False) -> None:
    """Write policies as one table if `path` ends in .csv, and otherwise as an archive. `model` is `policy_table`'s."""
    if Path(path).suffix.lower() != ".csv":
        save_policies(policies, path, overwrite=overwrite)
        return
    tables = [policy_table(policy, model) for policy in policies]
    if len(tables) > 1:
        names = [policy.objective.measure.spec if policy.objective else "" for policy in policies]
        tables = [
            {"objective": np.full(len(table["state"]), name)} | table for name, table in zip(names, tables, strict=True)
        ]
        tables = list(dict(zip(names, tables, strict=True)).values())
    titles = list(dict.fromkeys(title for table in sorted(tables, key=len, reverse=True) for title in table))
    with atomic_path(path, overwrite=overwrite) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(titles)
        for table in tables:
            blank = np.full(len(table["state"]), "")
            writer.writerows(zip(*(_cells(table.get(title, blank)) for title in titles), strict=True))


def _cells(column: NDArray[Any]) -> list[str]:
    values, codes = np.unique(column, return_inverse=True)
    texts = [
        as_cell(value) if isinstance(value, str) else f"{value:.15g}" if np.isfinite(value) else ""
        for value in values.tolist()
    ]
    return [texts[code] for code in codes.tolist()]


def policy_table(policy: Policy, model: Model | None = None) -> Columns:
    """The policy as columns, for `pandas.DataFrame`: only the rows that `model` can reach, if it is given.

    Neighbouring totals that lead to the same action share a row. docs/rules.md describes the columns.
    """
    axes, steps = _axes(policy), []
    for step, states, memories in _nodes(policy, model):
        rows = _rows(policy, axes, step, states, memories)
        steps.append({"step": np.full(len(rows["state"]), float(step))} | rows)
    table = {title: np.concatenate([rows[title] for rows in steps]) for title in steps[0]}
    table["state"] = np.array(policy.states, object)[table["state"]]
    table["action"] = np.array(policy.actions, object)[table["action"]]
    if policy.horizon is None:
        table["step"][table["step"] == len(steps) - 1] = np.nan  # the last step serves all later ones
    if (table["probability"] == 1).all():
        del table["probability"]
    table = {title: column for title, column in table.items() if column.dtype != float or np.isfinite(column).any()}
    constants = {} if policy.discount == 1 else {"discount": policy.discount}
    for axis in axes:
        if ends := [table[title] for end in ("from", "below") if (title := f"{axis.title}_{end}") in table]:
            largest = float(np.abs(np.nan_to_num(ends, posinf=0, neginf=0)).max())
            constants |= axis.constants(model, largest, alone=len(axes) == 1)
    return table | {title: np.full(len(table["state"]), value) for title, value in constants.items()}


@dataclass(frozen=True)
class _Axis:
    """One number that the policy remembers. Its digit of the memory, plus `origin`, is a loss in lattice units."""

    signal: str
    lattice: Lattice
    origin: int
    rounding: int  # of the loss: 1 up, −1 down
    first_budget: float | None = None  # where the number is a budget, and not a total

    @property
    def title(self) -> str:
        return ("total" if self.first_budget is None else "budget") + (
            "" if self.signal == REWARD else f"_{self.signal}"
        )

    def columns(self, low: Floats, high: Floats) -> Columns:
        """The digits from `low` and below `high`, in the signal's own sign."""
        low, high = low + self.origin, high + self.origin
        if (self.signal == REWARD) == (self.first_budget is None):
            low, high = 1 - high, 1 - low
        return {f"{self.title}_from": low * self.lattice.step, f"{self.title}_below": high * self.lattice.step}

    def constants(self, model: Model | None, largest: float, alone: bool) -> dict[str, float]:
        """What else it takes to keep this number as the policy does, if its ranges end within ±`largest`."""
        if self.first_budget is not None:
            return {"first_budget": self.first_budget}
        if largest > _MOST_UNITS * self.lattice.step:
            return {}
        step, paid = self.lattice.step, None if model is None else np.unique(signal_of(model, self.signal))
        plain = alone and self.lattice.discount == 1 and float(f"{step:.6g}") == step
        if plain and paid is not None and not self.lattice.excess(paid, 0).any():
            return {}
        return {f"{self.title}_rounded_{'up' if (self.rounding > 0) != (self.signal == REWARD) else 'down'}_to": step}


def _axes(policy: Policy) -> list[_Axis]:
    memory = policy.memory
    if isinstance(memory, CostsSoFar):
        signals = [memory.signals[counter.limit] for counter in memory.counters]
        if len(set(signals)) < len(signals) or any(counter.octave for counter in memory.counters):
            raise TailwiseError(_NO_TOTALS)
        return [
            _Axis(signal, counter.lattice, counter.floor, counter.rounding or 1)
            for signal, counter in zip(signals, memory.counters, strict=True)
        ]
    assert isinstance(memory, Budget)
    budgets = np.unique(memory.budgets if policy.start is None else memory.budgets[policy.start > 0])
    if len(budgets) > 1:
        raise TailwiseError(f"This policy has a budget for each start, which one table cannot show. {_ARCHIVE}")
    if isinstance(memory, RescaledBudget) and policy.discount < 1:
        return [_Axis(memory.signals[0], memory.lattice, 0, -1, memory.amount(budgets[0]))]
    return [_Axis(memory.signals[0], memory.lattice, -int(budgets[0]), -1)]


def _nodes(policy: Policy, model: Model | None) -> Iterator[tuple[int, Ints, Ints]]:
    """Each step's (state, memory) nodes that the table must cover, in the policy's own states."""
    # A rescaled budget takes too many values to follow.
    if model is not None and policy.horizon is not None and not isinstance(policy.memory, RescaledBudget):
        own_state = Binding(policy, model).policy_state
        for step, moves in enumerate(walk(policy, model, policy.horizon)):
            _check_ceilings(policy, model, step, moves)
            yield step, own_state[moves.states], moves.memories
        return
    if (steps := policy.horizon or policy.table.steps) == np.inf:
        raise TailwiseError("A rule that is a function of the step has no last row.")
    nodes = [policy.table.changes(step) for step in range(int(steps))]
    wanted = np.ones(len(policy.states), np.bool_) if model is None else _reachable(policy, model, nodes)
    memory = policy.memory
    for step, (states, memories) in enumerate(nodes):
        if isinstance(memory, CostsSoFar) and len(memory.counters) > 1:
            # A row holds one value of every total but the last, so each such value needs a node.
            size, last = np.prod([counter.size for counter in memory.counters]), memory.counters[-1].size
            require_memory(200.0 * size / last * len(wanted), "A table of this policy", _ARCHIVE)
            firsts, every = np.arange(0, size, last), np.unique(states)
            states, memories = (
                np.append(states, np.repeat(every, len(firsts))),
                np.append(memories, np.tile(firsts, len(every))),
            )
        yield step, states[wanted[states]], memories[wanted[states]]


def _check_ceilings(policy: Policy, model: Model, step: int, moves: Moves) -> None:
    """A total that was cut to its ceiling and then comes down again is no longer the running total."""
    if isinstance(memory := policy.memory, CostsSoFar) and step + 1 != policy.horizon:
        before = moves.memories[moves.source - 1]
        after = memory.advance(before, Binding(policy, model).observed()[moves.outcome], step)
        for counter, old, new in zip(memory.counters, memory.totals(before), memory.totals(after), strict=True):
            fell = (old >= counter.ceilings[step]) & (new < counter.ceilings[step + 1]) & (moves.target > 0)
            if counter.capped and fell.any():
                raise TailwiseError(_NO_TOTALS)


def _reachable(policy: Policy, model: Model, nodes: Sequence[tuple[Ints, Ints]]) -> Bools:
    """The policy's states that some of its actions lead to from the start."""
    own_state = Binding(policy, model).policy_state[:-1]
    taken = np.zeros((len(policy.states) + 1, len(policy.actions) + 1), np.bool_)
    for step, (states, memories) in enumerate(nodes):
        node, action, _ = policy.table.choose(step, states, memories)
        taken[states[node], action] = True
    state, action = model.outcome_keys[:, 1:3].T
    used = taken[own_state[state], positions(model.actions, policy.actions)[action]]
    return np.isin(np.arange(len(policy.states)), own_state[reachable(model, used)])


def _rows(policy: Policy, axes: Sequence[_Axis], step: int, states: Ints, memories: Ints) -> Columns:
    """Merge the nodes that differ only in the last remembered number, and act alike."""
    order = np.lexsort((memories, states))
    states, memories = states[order], memories[order]
    node, action, chance = policy.table.choose(step, states, memories)
    offsets = offsets_of(counts := np.bincount(node, minlength=len(states)))
    so_far = policy.memory if isinstance(policy.memory, CostsSoFar) else None
    digits = (
        [total - axis.origin for total, axis in zip(so_far.totals(memories), axes, strict=True)]
        if so_far
        else [memories]
    )
    opens = np.zeros(len(states) + 1, np.bool_)
    opens[group_starts(states, *digits[:-1])] = opens[-1] = True
    earlier = np.arange(len(node)) - counts[node]
    differs = np.bincount(node, (action != action[earlier]) | (chance != chance[earlier]), len(states)) > 0
    kept = np.flatnonzero(opens[:-1] | differs | (counts != np.roll(counts, 1)))
    following = np.append(kept[1:], len(states))
    ranges: Columns = {}
    for position, (axis, digit) in enumerate(zip(axes, digits, strict=False)):
        if so_far and position < len(axes) - 1:
            low = digit[kept].astype(float)
            high = np.where(low + axis.origin >= so_far.counters[position].ceilings[step], np.inf, low + 1)
        else:
            low = np.where(opens[kept], -np.inf, digit[kept])
            high = np.where(opens[following], np.inf, np.append(digit, 0)[following])
        ranges |= axis.columns(low, high)
    row, entries = owners(offsets_of(counts[kept])), spans(offsets[kept], counts[kept])
    rows = {"state": states[kept][row]} | {title: column[row] for title, column in ranges.items()}
    rows |= {"action": action[entries], "probability": chance[entries]}
    order = np.lexsort([rows[title] for title in reversed(rows) if title == "state" or title.endswith("_from")])
    return {title: column[order] for title, column in rows.items()}
