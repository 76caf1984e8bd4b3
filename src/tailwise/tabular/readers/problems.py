"""A problem from a table with a row for each outcome."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.model import SUM_TOLERANCE, Model
from tailwise.tabular.names import near_misses
from tailwise.tabular.readers.cells import parse_name
from tailwise.tabular.readers.headers import column_name, is_clock, lookalike
from tailwise.tabular.readers.sources import Source, read_table
from tailwise.tabular.readers.table import ONE_SPELLING, Column, Table
from tailwise.tabular.reading import listed, note, reading, settings, to_ignore
from tailwise.tabular.sorting import among, distinct

# However many outcomes share the blame, a gap this large is not put down to rounding.
MAX_ROUNDING = 0.045
_MAX_DENOMINATOR = 16
_DYNAMICS = ("state", "action", "next_state", "probability")
_OPTIONAL = ("reward", "terminal", "step")
# Titles of what would change the answer, but is given by an option.
_SETTINGS = {
    "start": re.compile(r"(is_)?(start|initial)(_state|_prob\w*)?"),
    "discount": re.compile(r"discount(_factor)?|gamma"),
}


def read_problem(
    source: Source,
    *,
    start: Any = None,
    need_reward: bool = True,
    ignore: Iterable[str] = (),
    exact_names: bool = False,
) -> Model:
    """Read `state, action, next_state, probability, reward`, and optional `terminal`, `step` and `cost…` columns.

    Args:
        source: the path of a file, a DataFrame or a dict of columns.
        start: as in `Model.with_start`. The default is the state of the first row (of the first step).
        need_reward: if false, a table without rewards pays 0, which is enough to explore it or to minimise a cost.
        ignore: titles of columns to pass over.
        exact_names: take names as they are written, even if they look misspelt.
    """
    with reading(ignore, exact_names):
        table = read_table(source)
        rewardless = not table.has("reward") and not any(lookalike(title, "reward") for title in table.titles)
        if need_reward and rewardless and table.costs and table.has("probability"):
            raise TailwiseError(
                f"{table.source} has no column 'reward'. To keep its cost low, pass --minimise {table.costs[0]} (in "
                f"Python, read it with need_reward=False and plan with minimise={table.costs[0]!r})."
            )
        model = model_of(table, "reward" if need_reward or table.has("reward") else None, start)
        _refuse_settings(table, start)
        _check_unreached(table, model)
        return model


def model_of(table: Table, reward: str | None, start: Any = None) -> Model:
    """The problem in `table`, paying the column `reward`."""
    _refuse_matrix(table)
    table.expect("A problem", [*_DYNAMICS, *([reward] if reward else [])], _OPTIONAL, clocks=False)
    states, (state, next_state) = table.names("state", "next_state")
    actions, (action,) = table.names("action")
    table.refuse_respelling("state", states, state, next_state)
    step = table.steps_from_first() if table.has("step") else np.zeros(len(table), np.int64)
    terminal, probability = table.flags("terminal"), table.numbers("probability")
    if "%" in table["probability"].title and probability.max() > 1:
        probability = probability / 100
    pair = distinct(step, state, action)[1]
    spare, total = table.spare(*_DYNAMICS, *_OPTIONAL), np.bincount(pair, probability)[pair]
    if total[row := int(total.argmax())] > 1.5:
        which = f"action {actions[action[row]]!r} in state {states[state[row]]!r}"
        why = _why(table["probability"].title, probability, spare, pair)
        table.refuse(row, f"the probabilities of {which} sum to {total[row]:.10g}, {why}")
    for column in spare:
        if not table.has("step") and _may_be_step(column, state, pair, np.where(terminal, -1, next_state)):
            table.refuse_title(column, "step", " A state's rows differ by it.")
        if not table.has("terminal") and len(column.cells) == 2 and _may_end(table, column, state, next_state):
            why = " It marks the ways into states that are never left, and still pay there."
            table.refuse_title(column, "terminal", why)
    return Model.from_outcomes(
        state,
        action,
        next_state,
        _undo_rounding(probability, pair),
        table.numbers(reward) if reward else 0.0,
        terminal=terminal,
        step=step,
        costs={name: table.numbers(name) for name in table.costs},
        states=states,
        actions=actions,
        start=_as_in_table(start),
        locate=table.locate,
    )


def _check_unreached(table: Table, model: Model) -> None:
    """Name the states that nothing leads to. Refuse a misspelt one: the real state would lack its actions."""
    _, owner, offered = model.pair_keys.T
    entered = model.start > 0
    entered[model.next_state[model.next_state != np.repeat(owner, np.diff(model.pair_offsets))]] = True
    if not (unreached := [model.states[state] for state in np.flatnonzero(np.bincount(owner[~entered[owner]]))]):
        return
    actions: dict[str, set[int]] = {}
    for state, action in zip(owner.tolist(), offered.tolist(), strict=True):
        actions.setdefault(model.states[state], set()).add(action)
    lacking = {name for name, own in actions.items() if len(own) < len(model.actions)}
    for name, other in near_misses(lacking.intersection(unreached), sorted(lacking.difference(unreached))):
        if actions[name].isdisjoint(actions[other]) and not settings().exact_names:
            rows = table.names("state", "next_state")[1][0] == model.states.index(name)
            table.refuse(rows, f"no row leads to the state {name!r}, which is nearly {other!r}. {ONE_SPELLING}")
    names = listed(list(map(repr, unreached)))
    note(f"{table.source}: no row leads to these states, and they are not the start: {names}.")


def _refuse_matrix(table: Table) -> None:
    if table.has("state") and not table.has("next_state") and set(table.names("state")[0]) <= set(table.titles):
        raise TailwiseError(
            f"{table.source} is a matrix, with a column for each next state. Write a row for each outcome, with the "
            "columns next_state and probability. In pandas: table.melt(the other columns, var_name='next_state', "
            "value_name='probability')."
        )


def _refuse_settings(table: Table, start: Any) -> None:
    for title in (column.title for column in table.spare(*_DYNAMICS, *_OPTIONAL)):
        for option, pattern in _SETTINGS.items():
            if pattern.fullmatch(column_name(title)) and (option != "start" or start is None):
                raise TailwiseError(
                    f"{table.source}: the column {title!r} is not read, because the {option} is not part of the table. "
                    f"Give it with --{option}, and {to_ignore(title)}."
                )


def _why(title: str, chances: Floats, spare: list[Column], pair: Ints) -> str:
    """What may explain probabilities that sum to far more than 1."""
    for column in spare:
        if np.allclose(np.bincount(distinct(pair, column.codes)[1], chances), 1, 0, MAX_ROUNDING):
            return (
                f"but to 1 for each value of {column.title!r}. If that is the step, rename it 'step'. If it tells "
                "models apart, keep the rows of one. If it is part of the state or the action, join it to their names"
            )
    if chances.max() > 1:
        return f"not 1. If they are percentages, add (%) to the title {title!r}"
    return f"not 1. Are rows repeated? If the table is a log, {to_ignore(title)}"


def _may_be_step(column: Column, state: Ints, pair: Ints, successor: Ints) -> bool:
    """Whether the problem could be read with this column as its step, and would then be another problem."""
    if _decides(state, column.codes):
        return False
    if is_clock(column.title):
        return column.whole_numbers is not None or not any(re.fullmatch(r"\d*[.,]\d+", text) for text in column.texts)
    if (step := column.whole_numbers) is None or not _decides(pair, step + 1):
        return False
    step = step - step.min()
    if step.max() >= len(state) or not np.bincount(step).all():
        return False
    arrivals = np.column_stack((successor, step + 1))[(successor >= 0) & (step < step.max())]
    return bool(len(arrivals) and among(arrivals, np.column_stack((state, step))).all())


def _may_end(table: Table, column: Column, state: Ints, next_state: Ints) -> bool:
    """Whether a column of two values marks just the ways into absorbing states, and those would go on paying."""
    left = np.bincount(state, state != next_state, next_state.max() + 1) > 0
    absorbed, moving = ~left[next_state], left[state]
    marks = [set(column.codes[moving & rows].tolist()) for rows in (absorbed, ~absorbed)]
    paying = (table.numbers(name)[~moving].any() for name in filter(table.has, ("reward", *table.costs)))
    return marks in ([{0}, {1}], [{1}, {0}]) and column.is_flag and any(paying)


def _decides(key: Ints, values: Ints) -> bool:
    """Whether rows with the same key have the same value."""
    return len(distinct(key, values)[0]) == np.count_nonzero(np.bincount(key))


def _as_in_table(start: Any) -> Any:
    """The start, with its names tidied as the table's were."""
    if isinstance(start, Mapping):
        return {_as_in_table(state): chance for state, chance in start.items()}
    return parse_name(start, settings().exact_names) if isinstance(start, str) else start


def _undo_rounding(probability: Floats, pair: Ints) -> Floats:
    """Rescale the pairs whose probabilities could be the rounded figures of a distribution; leave the others."""
    chances = np.clip(probability, 0, 2)
    totals = np.bincount(pair, chances)
    if (np.abs(gaps := totals - 1) <= SUM_TOLERANCE).all():
        return probability
    half_unit = np.zeros(len(chances))
    for decimals in range(9, 0, -1):
        half_unit[np.abs(chances.round(decimals) - chances) < 1e-14] = 0.5 * 10.0**-decimals
    # Nobody rounds to one decimal: 0.5 beside 0.333 is 0.500, and 0.5 beside 0.4 is exact.
    finest = np.ones(len(totals))
    np.minimum.at(finest, pair, half_unit)
    error = np.where(half_unit > 0.01, np.where(finest > 0.01, 0, 0.99 * finest)[pair], half_unit)
    # Halves round up, so 0.13 + 0.88 may come from eighths, but 0.12 + 0.87 comes from no distribution.
    slack = np.minimum(np.bincount(pair, error), MAX_ROUNDING) + np.copysign(1e-12, gaps)
    # A whole percent may be a forgotten catastrophe. So two decimals may fall short only as simple fractions.
    plausible = (finest < 0.004) | (gaps > 0)
    for denominator in range(2, _MAX_DENOMINATOR + 1):
        parts = np.rint(chances * denominator)
        far = np.bincount(pair, np.abs(parts / denominator - chances) >= 0.005 + 1e-12)
        plausible |= (far == 0) & (np.bincount(pair, parts) == denominator)
    return probability / np.where(plausible & (np.abs(gaps) < slack), totals, 1)[pair]
