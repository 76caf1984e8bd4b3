"""A policy from a table: a user's rule, or what `plan --out POLICY.csv` wrote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners, spans
from tailwise.checks import check_discount, require_memory
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Measure, Objective, as_objectives, parse_measure
from tailwise.storage import from_cell
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.policy import NO_MEMORY, CostCounter, CostsSoFar, Memory, Policy, RangeTable, RescaledBudget
from tailwise.tabular.policy.rules import ANY
from tailwise.tabular.policy.tables import BoxTable, DefaultTable
from tailwise.tabular.readers.headers import column_name
from tailwise.tabular.readers.sources import Source, read_table
from tailwise.tabular.readers.table import BLANKS, Table
from tailwise.tabular.reading import listed, reading, to_ignore

_RANGE = re.compile(r"((total|budget)(?:_(.+))?)_(?:from|below|to)")
_ROUNDING = re.compile(r"(total|budget).*_rounded_(up|down)_to")
_LIKE_RANGE = re.compile(r"budget|(^|_)total$|.+_(from|below|above|under|over|to|so_far)$|total_(min|max)")
_THRESHOLD = re.compile(r"[<>=≤≥ ]*[-−+$€£]*[0-9.,]+\W*")
_FAR = 2**61
# Probabilities typed as 0.33 and 0.67, or as three times 0.333, are meant to sum to 1.
_TYPED_SUM = 2e-3


def read_policy(
    source: Source,
    *,
    tau: float | None = None,
    objective: Measure | str | None = None,
    ignore: str | Iterable[str] = (),
    exact_names: bool = False,
) -> Policy:
    """Read a table with the columns state and action, and optionally probability, step and ranges of a total.

    Rows with `*` for the state apply wherever no other does. `tau` or `objective` picks one policy from a table that
    holds several.
    """
    with reading(ignore, exact_names):
        table = read_table(source)
        table.expect("A rule", ["state", "action"], ["probability", "step", "discount"])
        _refuse_other_conditions(table)
        chosen = None
        if table.has("objective"):
            chosen = _choose_objective(table, as_objectives(tau, objective)[0].measure if tau or objective else None)
            names, (codes,) = table.names("objective")
            table = table.select(np.array([parse_measure(name) == chosen for name in names])[codes])
        return _policy(table, chosen)


def _refuse_other_conditions(table: Table) -> None:
    """Refuse a column that seems to say when a row applies. Passed over, it would let the row apply always."""
    known = set(map(table.find, ("state", "action", "probability", "step", "discount", "objective", "first_budget")))
    for column in (each for each in table.columns if each not in known and not each.is_empty):
        name, gaps = column_name(column.title), column.holds(*BLANKS)
        if _RANGE.fullmatch(name) or _ROUNDING.fullmatch(name):
            continue
        thresholds = gaps.any() and all(text in BLANKS or _THRESHOLD.fullmatch(text) for text in column.texts)
        if thresholds or column.holds(ANY).any() or _LIKE_RANGE.search(name):
            raise TailwiseError(
                f"{table.source}: does {column.title!r} say when a row applies? A rule can depend on the state, the "
                "step and a total so far (total_from, total_below, total_to). Rename the column, or "
                f"{to_ignore(column.title)}."
            )


def _choose_objective(table: Table, wanted: Measure | None) -> Measure:
    held = list(dict.fromkeys(map(parse_measure, table.names("objective")[0])))
    if len(held) > 1 and wanted not in held:
        raise TailwiseError(f"{table.source} holds policies for {listed(held, 20)}. Choose one of those.")
    return held[0] if wanted is None or len(held) == 1 else wanted


def _policy(table: Table, measure: Measure | None) -> Policy:
    (written, (state,)), row = table.names("state"), np.arange(len(table))
    states = tuple(map(from_cell, written))
    actions, (action,) = table.names("action")
    table.refuse_respelling("action", actions, action)
    chance = table.numbers_or("probability", 1.0)
    if (chance < 0).any():
        table.refuse(chance < 0, "the probability is negative")
    check_discount(discount := _constant(table, "discount") or 1.0)
    memory, axes = _memory(table, discount, len(states))
    step, horizon = _steps(table)

    # One layer more than the steps that are named serves all later ones, and holds the rows for any step.
    layers, general = int(step.max()) + 2, step < 0
    require_memory(100.0 * layers * (len(states) + general.sum()), f"A rule for {layers:,} steps", "Use fewer steps.")
    places = (step * len(states) + state)[~general]
    spread = (np.arange(layers)[:, None] * len(states) + state[general]).ravel()
    vacant = ~np.isin(spread, places)
    row, place = np.append(row[~general], np.tile(row[general], layers)[vacant]), np.append(places, spread[vacant])

    # The cuts of each axis make cells, numbered in mixed radix; a row covers runs of them along the last axis.
    low, high = np.zeros(len(row), np.int64), np.ones(len(row), np.int64)
    for axis in axes:
        require_memory(100.0 * (high - low).sum(), f"The ranges of {table.source}", "Use fewer of them.")
        run, low = owners(offsets_of(high - low)), spans(low, high - low) * (len(axis.cuts) + 1)
        row, place = row[run], place[run]
        low, high = low + axis.first_cell[row], low + axis.end_cell[row]
    size = layers * len(states)
    offsets, lowest, entry_offsets, row, chance = _ranges(table, size, row, place, low, high, action, chance)
    if len(axes) == 1:
        lowest = np.append(-_FAR, [*axes[0].cuts, _FAR])[lowest]
    ranges = RangeTable(len(states), offsets, lowest, entry_offsets, action[row], chance)
    boxes = (
        isinstance(memory, CostsSoFar) and len(axes) > 1 and BoxTable(memory, tuple(axis.cuts for axis in axes), ranges)
    )
    return Policy(
        states=states,
        actions=tuple(map(from_cell, actions)),
        table=DefaultTable(boxes or ranges, states.index(ANY)) if ANY in states else boxes or ranges,
        memory=memory,
        horizon=horizon,
        discount=discount,
        objective=Objective(measure) if measure else None,
    )


def _steps(table: Table) -> tuple[Ints, int | None]:
    """Each row's step from 0, or −1 for any step; and the horizon, if every row has a step."""
    step = np.full(len(table), -1)
    if not table.has("step") or not (named := ~table["step"].holds("", ANY)).any():
        return step, None
    step[named] = table.select(named).steps()
    if (first := int(step[named].min())) > int(named.all()):
        advice = (
            "steps count from 0 or from 1" if named.all() else "add a row for step 0, to show that steps count from 0"
        )
        table.refuse(step == first, f"the earliest step is {first}: {advice}")
    return step - first, int(step.max()) - first + 1 if named.all() else None


def _constant(table: Table, title: str) -> float | None:
    values = table.numbers_or(title, np.nan)
    if len(distinct := np.unique(values[~np.isnan(values)])) > 1:
        table.refuse(values == distinct[1], f"the {title} must be the same in every row")
    return float(distinct[0]) if len(distinct) else None


@dataclass(frozen=True)
class _Axis:
    """The memories at which some row's range begins or ends, and each row's range among the cells between them."""

    cuts: Ints
    first_cell: Ints
    end_cell: Ints


def _memory(table: Table, discount: float, states: int) -> tuple[Memory, list[_Axis]]:
    """What the table's range columns say that the policy remembers."""
    titles = [title for title in map(column_name, table.titles) if "_rounded_" not in title]
    matches = filter(None, map(_RANGE.fullmatch, titles))
    numbers = {match[1]: (match[2], match[3] or REWARD) for match in matches if table.has(match[0])}
    # The totals share one integer, and each may run far past the thresholds that the table names.
    reach = 2 ** min(49, 61 // max(len(numbers), 1) - 1) - 1
    counters: list[CostCounter] = []
    axes = []
    for title, (kind, signal) in numbers.items():
        ends = [
            table.numbers_or(f"{title}_{end}", blank)
            for end, blank in (("from", -np.inf), ("below", np.inf), ("to", np.inf))
        ]
        first_budget = _constant(table, "first_budget") if kind == "budget" else 0.0
        if first_budget is None or (kind == "budget" and len(numbers) > 1):
            raise TailwiseError(
                f"{table.source}: ranges of a budget need the column first_budget, and no other ranges."
            )
        largest = float(np.abs(np.nan_to_num(ends, posinf=0, neginf=0)).max(initial=abs(first_budget))) or 1.0
        up, down = (_constant(table, f"{title}_rounded_{way}_to") for way in ("up", "down"))
        step = up or down or 10.0 ** np.ceil(np.log10(largest * min(2**12, reach / 64) / reach))
        if not (step > 0 and largest / step < reach / 2):
            raise TailwiseError(f"{table.source}: the {title} must be rounded to a larger, positive step.")
        start, below, to = (end / step for end in ends)
        low, high = _whole(np.ceil, start), np.minimum(_whole(np.ceil, below), _whole(np.floor, to) + 1)
        if (low >= high).any():
            table.refuse(low >= high, f"no {title} lies in this row's range")
        # A memory counts losses, or the gain that is still needed.
        if (signal == REWARD) == (kind == "total"):
            low, high = 1 - high, 1 - low
        if kind == "budget":
            first = np.full(states, round(first_budget / step) * (1 if signal == REWARD else -1))
            return RescaledBudget(Lattice(step, discount), first, (signal,)), [_axis(low, high)]
        rounding = 1 if (down is None) != (signal == REWARD) else -1
        counters.append(CostCounter(len(counters), Lattice(step, discount), rounding, -reach, np.array([reach]), False))
        axes.append(_axis(low + reach, high + reach))
    return CostsSoFar(tuple(signal for _, signal in numbers.values()), tuple(counters)) if counters else NO_MEMORY, axes


def _whole(rounding: np.ufunc, units: Floats) -> Floats:
    """Round, but let a threshold that is a whole number of units up to float noise be that number."""
    return np.where(np.isclose(units, np.rint(units), rtol=1e-14, atol=1e-6), np.rint(units), rounding(units))


def _axis(low: Floats, high: Floats) -> _Axis:
    cuts = np.unique(np.append(low[np.isfinite(low)], high[np.isfinite(high)]))
    return _Axis(cuts.astype(np.int64), np.searchsorted(cuts, low, "right"), np.searchsorted(cuts, high) + 1)


def _ranges(
    table: Table, size: int, row: Ints, place: Ints, low: Ints, high: Ints, action: Ints, chance: Floats
) -> tuple[Ints, Ints, Ints, Ints, Floats]:
    """The arrays of a `RangeTable` over cells, with rows for its actions. A gap between rows has no action."""
    order = np.lexsort((action[row], high, low, place))
    # A row that is repeated word for word says nothing new, unless it adds a probability.
    if not table.has("probability"):
        order = order[group_starts(place[order], low[order], high[order], action[row][order])]
    row, place, low, high = row[order], place[order], low[order], high[order]
    firsts = group_starts(place, low, high)
    earlier, later = firsts[:-1], firsts[1:]
    if (overlap := (place[earlier] == place[later]) & (high[earlier] > low[later])).any():
        table.refuse(row[later[overlap][0]], f"its range overlaps that of {table.row_name(row[earlier[overlap][0]])}")
    totals, counts = np.add.reduceat(chance[row], firsts), np.diff(firsts, append=len(row))
    if (wrong := np.abs(totals - 1) > _TYPED_SUM).any():
        first = firsts[wrong][0]
        if table.has("probability"):
            table.refuse(row[first], f"the probabilities of this state's actions sum to {totals[wrong][0]:.6g}, not 1")
        other = table.row_name(row[first + 1])
        table.refuse(row[first], f"{other} has another action for this state. Add a probability or a step column")
    # Each range is followed by an empty one, and each place begins with one; the last to begin at a cell holds.
    begins = np.concatenate((np.zeros(len(firsts), np.int64), high[firsts], low[firsts]))
    places, counts = np.tile(place[firsts], 3), np.append(np.zeros(2 * len(firsts), np.int64), counts)
    order = np.lexsort((begins, places))
    order = order[np.append(group_starts(places[order], begins[order])[1:], len(order)) - 1]
    shares = chance[row] / np.repeat(totals, np.diff(firsts, append=len(row)))
    entry_offsets = offsets_of(shares > 0)[offsets_of(counts[order])]
    return (
        np.searchsorted(places[order], np.arange(size + 1)),
        begins[order],
        entry_offsets,
        row[shares > 0],
        shares[shares > 0],
    )
