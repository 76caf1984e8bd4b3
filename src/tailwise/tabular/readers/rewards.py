"""Rewards from a table keyed by some of step, state, action, next state and terminal flag."""

import math

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.readers.headers import column_name, count_known
from tailwise.tabular.readers.problems import model_of, steps_from_first
from tailwise.tabular.readers.sources import TOTAL, Source, read_table
from tailwise.tabular.readers.table import Table
from tailwise.tabular.rewards import KEY_COLUMNS, Rewards
from tailwise.tabular.sorting import row_order

ANY = "*"
_OUTCOME = ("state", "action", "next_state")


def read_rewards(source: Source, column: str = "reward") -> Rewards:
    """Read the values in `column` of a reward table or of a whole problem.

    A row with `*` for its keys gives the value of every outcome that no other row names.
    """
    table, column = read_table(source), column_name(column)
    if table.has("episode"):
        raise TailwiseError(
            f"{table.source} is a log, which shows only the rewards that happened. Certificates also need those "
            "that did not: give a reward table, such as one with the columns next_state and reward."
        )
    if all(map(table.has, (*_OUTCOME, "probability"))):
        return Rewards.from_model(model_of(table, column))
    table.expect("A reward table", [column], KEY_COLUMNS)
    by = [name for name in KEY_COLUMNS if table.has(name)]
    if not by:
        raise TailwiseError(f"{table.source} needs at least one of the columns {', '.join(KEY_COLUMNS)}.")
    values = table.numbers(column)
    wild = np.column_stack([table.column(name).holds(ANY) for name in by])
    empty = np.column_stack([table.column(name).holds("") for name in by])
    defaults = np.asarray(wild.any(axis=1) & (wild | empty).all(axis=1))
    _refuse_conflicts(table.select(defaults), np.zeros((int(defaults.sum()), 1), np.int64), values[defaults])
    _refuse_unknown_keys(table.select(defaults))
    default = float(values[defaults][0]) if defaults.any() else None

    keyed = ~defaults
    keyed[-1] &= not _ends_in_sum(table, by[0], values)
    if not keyed.any():
        return Rewards.from_columns({"state": []}, [], default)
    table, values, wild = table.select(keyed), values[keyed], wild[keyed]
    if (partial := wild & ~wild.all(axis=0)).any():
        row, key = np.argwhere(partial)[0]
        table.refuse(row, f"{ANY} stands for the {by[key]} alone. Write a row for each, or {ANY} for all of the keys")
    by = [name for name, stars in zip(by, wild.T, strict=True) if not stars.all()]
    keys, states, actions = _keys(table, by, complete=default is None)
    if not set(_OUTCOME) <= set(by):  # only a whole transition can have several rewards
        _refuse_conflicts(table, keys, values)
    return Rewards(tuple(by), keys, values, states, actions, default)


def _keys(table: Table, by: list[str], complete: bool) -> tuple[Ints, tuple[str, ...], tuple[str, ...]]:
    keys = {"terminal": table.flags("terminal").astype(np.int64)} if "terminal" in by else {}
    if "step" in by:
        keys["step"] = steps_from_first(table) if complete else table.steps()
        if keys["step"].min() == 1:
            table.refuse(
                int(np.argmin(keys["step"])),
                "the earliest step is 1, which may mean the first or the second. With a default row, steps count "
                "from 0: renumber them, or add a row for step 0",
            )
    names = []
    for kind in (("state", "next_state"), ("action",)):
        columns = [name for name in kind if name in by]
        found, codes = table.names(*columns)
        table.refuse_respelling(kind[0], found, *codes)
        keys.update(zip(columns, codes, strict=True))
        names.append(found)
    return np.column_stack([keys[name] for name in by]), names[0], names[1]


def _ends_in_sum(table: Table, key: str, values: Floats) -> bool:
    """Whether the last row is a total. With a single key, only its value tells it from a state of that name."""
    column = table.column(key)
    labelled = len(values) > 1 and TOTAL.fullmatch(column.text(column.codes[-1]).strip())
    return bool(labelled) and math.isclose(values[-1], values[:-1].sum())


def _refuse_unknown_keys(defaults: Table) -> None:
    for title, column in zip(defaults.titles, defaults.columns, strict=True):
        if column.holds(ANY).any() and not count_known([title]):
            defaults.refuse(0, f"{title!r} has a {ANY} as if it were a key, but the keys are {', '.join(KEY_COLUMNS)}")


def _refuse_conflicts(table: Table, keys: Ints, values: Floats) -> None:
    order = row_order(*keys.T)
    earlier, later = order[:-1], order[1:]
    if (clash := (keys[earlier] == keys[later]).all(axis=1) & (values[earlier] != values[later])).any():
        first, second = earlier[np.argmax(clash)], later[np.argmax(clash)]
        table.refuse(
            second,
            f"{table.row_name(first)} has the same keys, but the value {values[first]:g} and not {values[second]:g}. "
            "Remove one, or add the key column that tells them apart",
        )
