"""Rewards from a table keyed by some of step, state, action, next state and terminal flag."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.names import cost_among
from tailwise.tabular.readers.cells import parse_name
from tailwise.tabular.readers.headers import column_name
from tailwise.tabular.readers.problems import model_of
from tailwise.tabular.readers.sources import TOTAL, Source, read_table
from tailwise.tabular.readers.table import ANY, Column, Table
from tailwise.tabular.reading import note, reading, to_ignore
from tailwise.tabular.rewards import KEY_COLUMNS, Rewards
from tailwise.tabular.sorting import row_order

_OUTCOME = ("state", "action", "next_state")
_ROW_NUMBER = re.compile(r"|(row_?)?(id|index|no|nr|number)|row|x|unnamed_0")


def read_rewards(
    source: Source, column: str = "reward", *, ignore: Iterable[str] = (), exact_names: bool = False
) -> Rewards:
    """Read the values in `column` of a reward table or of a whole problem.

    A row with `*` for its keys gives the value of every outcome that no other row names. `ignore` and `exact_names`
    are as in `read_problem`.
    """
    with reading(ignore, exact_names) as current:
        table, name = read_table(source), column_name(column)
        name = name if table.has(name) else column_name(cost_among(column, table.costs))
        return replace(_rewards_of(table, name), exact_names=current.exact_names)


def read_possible(source: Source) -> Rewards:
    """The outcomes that can happen, from `state, action, next_state` and optional `step` and `terminal`."""
    with reading() as current:
        table = read_table(source)
        _refuse_log(table, "outcomes", "a table of all that can, with the columns state, action and next_state")
        table.expect("A table of possible outcomes", _OUTCOME, KEY_COLUMNS)
        if table.has("probability"):
            table = table.select(table.numbers("probability") > 0)
        by = [name for name in KEY_COLUMNS if name in _OUTCOME or table.has(name)]
        for name in by:
            if (stars := table[name].holds(ANY)).any():
                table.refuse(stars, f"possible outcomes must be listed in full, without {ANY}")
        keys, states, actions = _keys(table, by, complete=True)
        return Rewards(tuple(by), keys, np.zeros(len(keys)), states, actions, exact_names=current.exact_names)


def _refuse_log(table: Table, what: str, instead: str) -> None:
    if table.has("episode") or (table.has("truncated") and not table.has("probability")):
        raise TailwiseError(
            f"{table.source} is a log, which shows only the {what} that happened. Certificates also need those "
            f"that did not: give {instead}."
        )


def _rewards_of(table: Table, column: str) -> Rewards:
    _refuse_log(table, "rewards", "a reward table, such as one with the columns next_state and reward")
    if all(map(table.has, (*_OUTCOME, "probability"))):
        return Rewards.from_model(model_of(table, column))
    table.expect("A reward table", [column], KEY_COLUMNS)
    by = [name for name in KEY_COLUMNS if table.has(name)]
    if not by:
        raise TailwiseError(f"{table.source} needs at least one of the columns {', '.join(KEY_COLUMNS)}.")
    values = table.numbers(column)
    wild = np.column_stack([table[name].holds(ANY) for name in by])
    empty = np.column_stack([table[name].holds("") for name in by])
    defaults = np.asarray(wild.any(axis=1) & (wild | empty).all(axis=1))
    if defaults.any():
        _refuse_conflicts(table.select(defaults), np.zeros((defaults.sum(), 1), np.int64), values[defaults], [], False)
        for spare in _spare(table, column):
            _refuse_unknown_key(table, spare, defaults)
    default = float(values[defaults][0]) if defaults.any() else None

    keyed = ~defaults
    # With a single key, only its value tells a total from a state of that name.
    if len(values) > 1 and TOTAL.fullmatch(table[by[0]].at(-1)) and np.isclose(values[-1], values[:-1].sum(), 1e-9, 0):
        keyed[-1] = False
        note(f"{table.source}: {table.row_name(-1)} is the total of the others, and is skipped.")
    if not keyed.any():
        return Rewards.from_columns({"state": []}, [], default)
    table, values, wild = table.select(keyed), values[keyed], wild[keyed]
    if (partial := wild & ~wild.all(axis=0)).any():
        row, key = np.argwhere(partial)[0]
        table.refuse(row, f"{ANY} stands for the {by[key]} alone. Write a row for each, or {ANY} for all of the keys")
    by = [name for name, stars in zip(by, wild.T, strict=True) if not stars.all()]
    keys, states, actions = _keys(table, by, complete=default is None)
    # Only a whole transition can have several rewards, and not if another column says when each is paid.
    _refuse_conflicts(table, keys, values, _spare(table, column), set(_OUTCOME) <= set(by))
    unread = {} if set(_OUTCOME) <= set(by) else _unread_names(table, column, by)
    return Rewards(tuple(by), keys, values, states, actions, default, source=table.source, unread=unread)


def _unread_names(table: Table, column: str, by: list[str]) -> dict[str, list[str]]:
    """The cells of the columns that would be keys, if they turn out to name states or actions."""
    unread = {}
    for spare in _spare(table, column):
        # A copy of a key adds nothing, and one number throughout is more likely a version or a weight.
        constant = len(spare.cells) == 1 and spare.whole_numbers is not None
        if not (constant or any(spare.texts == table[name].texts for name in by)):
            unread[spare.title] = [parse_name(text) for text in spare.texts if text]
    return unread


def _keys(table: Table, by: list[str], complete: bool) -> tuple[Ints, tuple[str, ...], tuple[str, ...]]:
    keys = {"terminal": table.flags("terminal").astype(np.int64)} if "terminal" in by else {}
    if "step" in by:
        keys["step"] = table.steps_from_first() if complete else table.steps()
        if keys["step"].min() == 1:
            table.refuse(
                keys["step"] == 1,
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


def _refuse_unknown_key(table: Table, column: Column, defaults: Bools) -> None:
    """Refuse a column that may be a key. Passed over, it would widen its rows, at the expense of the default."""
    if (stars := column.holds(ANY)).any():
        advice = f"the keys are {', '.join(KEY_COLUMNS)}. Rename it, or {to_ignore(column.title)}"
        table.refuse(stars, f"{column.title!r} has a {ANY} as if it were a key, but {advice}")
    if not table.has("step") and column.holds("")[defaults].all() and column.whole_numbers is not None:
        table.refuse_title(column, "step", " It holds whole numbers, and none in the default row.")


def _spare(table: Table, column: str) -> list[Column]:
    spare = table.spare(column, "reward", "probability", *KEY_COLUMNS)
    return [each for each in spare if not _ROW_NUMBER.fullmatch(column_name(each.title))]


def _refuse_conflicts(table: Table, keys: Ints, values: Floats, spare: list[Column], several: bool) -> None:
    """Refuse two values for one key, unless it may have `several` and no `spare` column may be what decides."""
    order = row_order(*keys.T)
    earlier, later = order[:-1], order[1:]
    clash = (keys[earlier] == keys[later]).all(axis=1) & (values[earlier] != values[later])
    earlier, later = earlier[clash], later[clash]
    deciding = [column.title for column in spare if (column.codes[earlier] != column.codes[later]).all()]
    if clash.any() and (deciding or not several):
        advice = "pass it to --ignore" if several else "remove one of the rows"
        if deciding:
            advice = f"they differ in {deciding[0]!r}. If that is the step, rename it 'step'; if not, {advice}"
        table.refuse(
            later[0],
            f"{table.row_name(earlier[0])} has the same keys, but the value {values[earlier[0]]:g} and not "
            f"{values[later[0]]:g}: {advice}",
        )
