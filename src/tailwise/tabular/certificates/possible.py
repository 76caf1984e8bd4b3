"""The outcomes that a user declares possible, joined to those that the data show."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tailwise.arrays import Ints
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.dataset import Dataset, tally
from tailwise.tabular.model import Model
from tailwise.tabular.rewards import KEY_COLUMNS, Rewards
from tailwise.tabular.sorting import among, distinct

# A problem, or a table with the keys state, action and next_state. Its probabilities and values are not used.
Possible = Model | Rewards


def as_table(possible: Possible) -> Rewards:
    table = Rewards.from_model(possible) if isinstance(possible, Model) else possible
    if not isinstance(table, Rewards) or not {"state", "action", "next_state"} <= set(table.by):
        raise TailwiseError("The possible outcomes must be a problem, or a table with state, action and next_state.")
    if table.default is not None:
        raise TailwiseError("A table of possible outcomes must list them all, so it cannot have a default row.")
    return table


def reconciled(data: Dataset, table: Rewards) -> Dataset:
    """The data, counted by step if the possible outcomes change with it, and with the endings that a log left out."""
    keys = table.keys_among(data.states, data.actions)
    keys = np.unique(keys[(keys >= 0).all(axis=1)], axis=0)
    if "step" in table.by and not data.per_step and len(keys) and _changes_with_step(keys):
        if not data.is_logged:
            raise TailwiseError(
                "The possible outcomes change with the step, but the data pool their steps. Explore or collect them "
                "again with --per-step."
            )
        data = data.by_step()
    if "terminal" not in table.by or (log := data.log) is None or not data.is_logged:
        return data
    keys, outcomes = keys[:, -4:], log.outcomes.copy()
    only_ends = ~among(outcomes, keys) & among(outcomes | [0, 0, 0, 1], keys)
    if only_ends.any():
        only_ends[np.delete(log.outcome, log.offsets[1:] - 1)] = False
        outcomes[only_ends, 3] = 1
        keys, counts = (log := log.with_outcomes(outcomes)).counted(data.per_step, data.horizon)
        data = replace(data, keys=keys, counts=counts, log=log)
    return data


def _changes_with_step(keys: Ints) -> bool:
    """Whether some outcome is listed at fewer steps than its state and action are."""
    pair, outcome = distinct(*keys[:, 1:3].T)[1], distinct(*keys[:, 1:].T)[1]
    steps_of_pair = np.bincount(distinct(pair, keys[:, 0])[0][:, 0])
    return bool((np.bincount(outcome)[outcome] < steps_of_pair[pair]).any())


def possible_outcomes(
    data: Dataset, table: Rewards, offered: Ints | None, paying: Iterable[Rewards]
) -> tuple[Ints, Ints]:
    """The keys and counts of `data`, with a count of 0 for each other outcome in `table`.

    `data` must have all of the table's names. `offered` lists the pairs that exist, if that is known. The tables of
    rewards and costs, `paying`, may know of endings that `table` is silent on.
    """
    columns = table.columns_among(data.states, data.actions)
    state, arrival = columns["state"], columns["next_state"]
    ends = columns.get("terminal", ~np.isin(arrival, state))
    layer = columns.get("step", 0 * state) * data.per_step
    rows = np.column_stack((layer, state, columns["action"], arrival, ends)).astype(np.int64)
    if data.per_step:
        rows = rows[rows[:, 0] < data.horizon] if "step" in columns else on_each_layer(rows, data.horizon)

    # A log need not say where an episode ended.
    unnamed_end = (data.keys[:, 4] > 0) & ~np.isin(data.keys[:, 3], np.append(state, arrival))
    listed = among(data.keys[:, :4], rows[:, :4]) | (unnamed_end & among(data.keys[:, :3], rows[rows[:, 4] > 0, :3]))
    unexplained = unnamed_end & ~listed & ("terminal" not in columns) & among(data.keys[:, :3], rows[:, :3])
    if not (listed := listed | unexplained).all():
        at = int(np.argmax(np.where(listed, 0, data.counts)))
        _, source, action, target, _ = data.keys[at]
        raise TailwiseError(
            f"The data contradict the possible outcomes: action {data.actions[action]!r} led from state "
            f"{data.states[source]!r} to {data.states[target]!r} {data.counts[at]:,} time(s), and the table does not "
            f"list that. {(~listed).sum():,} such outcome(s) are missing from it."
        )
    if data.offered is not None and not (covered := among(data.offered, rows[:, :3])).all():
        _, source, action = data.offered[np.argmin(covered)]
        raise TailwiseError(
            f"The possible outcomes list none for action {data.actions[action]!r} in state {data.states[source]!r}, "
            "which the explored problem offers."
        )
    if offered is not None:
        rows = rows[among(rows[:, :3], offered) | ~np.isin(rows[:, 1], offered[:, 1])]

    # Where the data and the table differ on whether arriving in a state ends the episode, it may do either.
    disputed = np.isin(rows[:, 3], data.keys[~among(data.keys, rows), 3])
    flipped = rows ^ [0, 0, 0, 0, 1]
    if "terminal" not in columns:
        # If some state only sometimes ends an episode, then states do not decide endings, and any move may be one.
        arrivals, ended = data.keys[:, 3], data.keys[:, 4] > 0
        disputed |= (unexplained.any() or np.isin(arrivals[ended], arrivals[~ended]).any()) & (rows[:, 4] == 0)
        for each in (each for each in paying if "terminal" in each.by):
            by = [at for at, name in enumerate(each.by) if name != "step"]
            theirs = each.keys_among(data.states, data.actions)[:, by]
            theirs = theirs[(theirs >= 0).all(axis=1)]
            disputed |= (rows[:, 4] == 0) & among(flipped[:, [KEY_COLUMNS.index(each.by[at]) for at in by]], theirs)
    rows = np.vstack((rows, flipped[disputed]))
    return tally(np.vstack((data.keys, rows)), np.append(data.counts, np.zeros(len(rows), np.int64)))


def on_each_layer(rows: Ints, layers: int) -> Ints:
    """A copy of `rows` for each layer, with that layer in the first column."""
    require_memory(
        400.0 * len(rows) * layers, f"A copy of the data for each of {layers:,} steps", "Shorten the horizon."
    )
    copies = np.tile(rows, (layers, 1))
    copies[:, 0] = np.repeat(np.arange(layers), len(rows))
    return copies
