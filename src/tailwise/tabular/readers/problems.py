"""A problem from a table with a row for each outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, owners
from tailwise.checks import MAX_HORIZON
from tailwise.tabular.model import SUM_TOLERANCE, Model
from tailwise.tabular.readers.cells import PADDING, parse_name
from tailwise.tabular.readers.sources import Source, read_table
from tailwise.tabular.readers.table import Table
from tailwise.tabular.sorting import row_order

# However many outcomes share the blame, a gap this large is not put down to rounding.
MAX_ROUNDING = 0.045
_MAX_DENOMINATOR = 16


def read_problem(source: Source, *, start: Any = None, need_reward: bool = True) -> Model:
    """Read `state, action, next_state, probability, reward`, and optional `terminal`, `step` and `cost…` columns.

    Args:
        source: the path of a CSV file, or a DataFrame.
        start: as in `Model.with_start`. The default is the state of the first row (of the first step).
        need_reward: if false, a table without rewards pays 0, which is enough for exploration.
    """
    table = read_table(source)
    return model_of(table, "reward" if need_reward or table.has("reward") else None, start)


def model_of(table: Table, reward: str | None, start: Any = None) -> Model:
    """The problem in `table`, paying the column `reward`."""
    required = ["state", "action", "next_state", "probability", *([reward] if reward else [])]
    table.expect("A problem", required, ("reward", "terminal", "step"))
    states, (state, next_state) = table.names("state", "next_state")
    actions, (action,) = table.names("action")
    step = steps_from_first(table) if table.has("step") else np.zeros(len(table), np.int64)
    probability = table.numbers("probability")
    if "%" in table.title("probability") and probability.max() > 1:
        probability = probability / 100
    return Model.from_outcomes(
        state,
        action,
        next_state,
        _undo_rounding(probability, step, state, action),
        table.numbers(reward) if reward else 0.0,
        terminal=table.flags("terminal"),
        step=step,
        costs={name: table.numbers(name) for name in table.costs},
        states=states,
        actions=actions,
        start=_as_in_table(start),
        locate=table.locate,
    )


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
    return parse_name(start) if isinstance(start, str) and start.strip(PADDING) else start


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
