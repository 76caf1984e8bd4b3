"""A problem from a table with a row for each outcome."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_starts, owners
from tailwise.checks import MAX_HORIZON
from tailwise.errors import TailwiseError
from tailwise.tabular.model import SUM_TOLERANCE, Model
from tailwise.tabular.names import near_misses
from tailwise.tabular.readers.cells import PADDING, parse_name
from tailwise.tabular.readers.headers import column_name, is_clock, lookalike
from tailwise.tabular.readers.sources import Source, read_table
from tailwise.tabular.readers.table import Column, Table
from tailwise.tabular.reading import listed, note, reading, settings
from tailwise.tabular.sorting import distinct, row_order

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
        rewardless = not table.has("reward") and not any(lookalike([title], "reward") for title in table.titles)
        if need_reward and rewardless and table.costs and table.has("probability"):
            raise TailwiseError(
                f"{table.source} has no column 'reward'. To keep its cost low, pass --minimise {table.costs[0]} (in "
                f"Python, read it with need_reward=False and plan with minimise={table.costs[0]!r})."
            )
        model = model_of(table, "reward" if need_reward or table.has("reward") else None, start)
        _refuse_settings(table, start)
        if (unreached := np.flatnonzero(_unreached(model))).size:
            names = listed([repr(model.states[state]) for state in unreached])
            note(f"{table.source}: no row leads to these states, and they are not the start: {names}.")
        return model


def model_of(table: Table, reward: str | None, start: Any = None) -> Model:
    """The problem in `table`, paying the column `reward`."""
    _refuse_matrix(table)
    table.expect("A problem", [*_DYNAMICS, *([reward] if reward else [])], _OPTIONAL, clocks=False)
    states, (state, next_state) = table.names("state", "next_state")
    actions, (action,) = table.names("action")
    table.refuse_respelling("state", states, state, next_state)
    step = steps_from_first(table) if table.has("step") else np.zeros(len(table), np.int64)
    terminal, probability = table.flags("terminal"), table.numbers("probability")
    if "%" in table.title("probability") and probability.max() > 1:
        probability = probability / 100
    for title, column in table.spare(*_DYNAMICS, *_OPTIONAL):
        _refuse_second_key(table, title, column, probability, (step, state, action))
        if not table.has("step") and _may_be_step(title, column, state, action, np.where(terminal, -1, next_state)):
            table.doubt(title, "step", " A state's rows differ by it.")
    model = Model.from_outcomes(
        state,
        action,
        next_state,
        _undo_rounding(probability, step, state, action),
        table.numbers(reward) if reward else 0.0,
        terminal=terminal,
        step=step,
        costs={name: table.numbers(name) for name in table.costs},
        states=states,
        actions=actions,
        start=_as_in_table(start),
        locate=table.locate,
    )
    if not settings().exact_names:
        _refuse_misspelt_state(table, model, state, action)
    return model


def _refuse_misspelt_state(table: Table, model: Model, state: Ints, action: Ints) -> None:
    """The actions of a misspelt state would be lost to the real one, and no sum would show it."""
    pairs = np.unique(state * len(model.actions) + action) if (unreached := _unreached(model)).any() else state[:0]
    owner, offered = np.divmod(pairs, len(model.actions))
    lacking = np.bincount(owner, minlength=len(model.states)) < len(model.actions)
    named = np.array(model.states, object)
    index = {name: position for position, name in enumerate(model.states)} if pairs.size else {}

    def actions_of(name: str) -> set[int]:
        return set(offered[slice(*np.searchsorted(owner, (index[name], index[name] + 1)))].tolist())

    for name, other in near_misses(named[lacking & unreached], named[lacking & ~unreached]):
        if actions_of(name).isdisjoint(actions_of(other)):
            table.refuse(
                int(np.argmax(state == index[name])),
                f"no row leads to the state {name!r}, which is nearly {other!r}. Use one spelling, or pass "
                "--exact-names (exact_names=True) if they differ on purpose",
            )


def _unreached(model: Model) -> Bools:
    """The states that have rows, but that neither the start nor another state leads to."""
    count = len(model.states)
    source = (owners(model.state_offsets) % count)[owners(model.pair_offsets)]
    entered = np.bincount(model.next_state[model.next_state != source], minlength=count) > 0
    return np.asarray((np.bincount(source, minlength=count) > 0) & ~entered & (model.start == 0))


def _refuse_matrix(table: Table) -> None:
    if table.has("state") and not table.has("next_state") and set(table.names("state")[0]) <= set(table.titles):
        raise TailwiseError(
            f"{table.source} is a matrix, with a column for each next state. Write a row for each outcome, with the "
            "columns next_state and probability. In pandas: table.melt(the other columns, var_name='next_state', "
            "value_name='probability')."
        )


def _refuse_settings(table: Table, start: Any) -> None:
    for title, _ in table.spare(*_DYNAMICS, *_OPTIONAL):
        for option, pattern in _SETTINGS.items():
            if pattern.fullmatch(column_name(title)) and (option != "start" or start is None):
                raise TailwiseError(
                    f"{table.source}: the column {title!r} is not read, because the {option} is not part of the table. "
                    f"Give it with --{option}, and pass --ignore {shlex.quote(title)} (ignore= in Python)."
                )


def _refuse_second_key(table: Table, title: str, column: Column, probability: Floats, pair: tuple[Ints, ...]) -> None:
    """Refuse a table that holds several distributions for one action, and name the column that tells them apart."""
    totals, parts = (
        np.bincount(group, probability)[group] for _, group in (distinct(*pair), distinct(*pair, column.codes))
    )
    if totals.max() > 1.5 and (np.abs(parts - 1) < MAX_ROUNDING).all():
        table.refuse(
            int(np.argmax(totals)),
            f"the probabilities of this state and action sum to {totals.max():.6g}, but to 1 for each value of "
            f"{title!r}. If that column is the step, rename it 'step'. If it tells several models apart, keep the rows "
            "of one. If it is part of the state or the action, join it to their names",
        )


def _may_be_step(title: str, column: Column, state: Ints, action: Ints, successor: Ints) -> bool:
    """Whether the problem could be read with this column as its step, and would then be another problem."""

    def groups(*keys: Ints) -> int:
        return len(distinct(*keys)[0])

    if groups(state, column.codes) == groups(state):
        return False
    if is_clock(title):
        return column.whole_numbers is not None or not any(
            re.fullmatch(r"\s*\d*[.,]\d+\s*", text) for text in column.texts
        )
    if (step := column.whole_numbers) is None or groups(state, action, column.codes) > groups(state, action):
        return False
    step = step - step.min()
    if step.max() >= len(state) or not np.bincount(step).all():
        return False
    going_on = (successor >= 0) & (step < step.max())
    width = len(state) + 1
    return bool(going_on.any() and np.isin((successor * width + step + 1)[going_on], state * width + step).all())


def steps_from_first(table: Table, limit: int = MAX_HORIZON) -> Ints:
    """The steps, from 0, of a table that must cover the first step, and so shows whether it calls that 0 or 1."""
    steps = table.steps(limit)
    if (first := int(steps.min())) > 1:
        table.refuse(int(np.argmin(steps)), f"the earliest step is {first}, but steps count from 0 or from 1")
    return steps - first


def _as_in_table(start: Any) -> Any:
    """The start, with its names tidied as the table's were."""
    if isinstance(start, Mapping):
        return {_as_in_table(state): chance for state, chance in start.items()}
    return parse_name(start, settings().exact_names) if isinstance(start, str) and start.strip(PADDING) else start


def _undo_rounding(probability: Floats, *pair_keys: Ints) -> Floats:
    """Rescale the pairs whose probabilities could be the rounded figures of a distribution; leave the others."""
    order = row_order(*pair_keys)
    firsts = group_starts(*(key[order] for key in pair_keys))
    chances = np.clip(probability[order], 0, 2)
    totals = np.add.reduceat(chances, firsts)
    gaps = totals - 1
    if (np.abs(gaps) <= SUM_TOLERANCE).all():
        return probability
    pair = owners(np.append(firsts, len(order)))
    half_unit = np.zeros(len(chances))
    for decimals in range(9, 0, -1):
        half_unit[np.abs(chances.round(decimals) - chances) < 1e-14] = 0.5 * 10.0**-decimals
    # Nobody rounds to one decimal: 0.5 beside 0.333 is 0.500, and 0.5 beside 0.4 is exact.
    finest = np.minimum.reduceat(half_unit, firsts)
    error = np.where(half_unit > 0.01, np.where(finest > 0.01, 0, 0.99 * finest)[pair], half_unit)
    # Halves round up, so 0.13 + 0.88 may come from eighths, but 0.12 + 0.87 comes from no distribution.
    slack = np.minimum(np.add.reduceat(error, firsts), MAX_ROUNDING) + np.copysign(1e-12, gaps)
    # A whole percent may be a forgotten catastrophe. So two decimals may fall short only as simple fractions.
    plausible = (finest < 0.004) | (gaps > 0)
    for denominator in range(2, _MAX_DENOMINATOR + 1):
        parts = np.rint(chances * denominator)
        near = np.logical_and.reduceat(np.abs(parts / denominator - chances) < 0.005 + 1e-12, firsts)
        plausible |= near & (np.add.reduceat(parts, firsts) == denominator)
    scale = np.empty(len(order))
    scale[order] = np.where(plausible & (np.abs(gaps) < slack), totals, 1)[pair]
    return probability / scale
