"""Checking data against the user's tables, and against what a certificate assumes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.errors import TailwiseError
from tailwise.tabular.dataset import Dataset, tally
from tailwise.tabular.episodes import Episodes
from tailwise.tabular.markov import diagnose
from tailwise.tabular.rewards import Rewards, describe_outcome
from tailwise.tabular.sorting import distinct

# A logged value may differ from the table's by this share of it, as when either was written with five digits.
_ROUNDING = 1e-4
# The chance below which a run of stops after one outcome is not put down to luck.
_COINCIDENCE = 1e-4
_RESET_HINT = (
    "Such rows may hold the next episode's first state, as environments that reset themselves report it. Log the "
    "final state there"
)


class Checked(NamedTuple):
    """The data to plan on, and why they can give no certificate; None if they can."""

    data: Dataset
    uncertified: str | None


def check_data(
    data: Dataset,
    rewards: Rewards,
    *,
    costs: Mapping[str, Rewards] | None = None,
    horizon: int | None = None,
    other_rewards: bool = False,
    signal: str = "reward",
) -> Checked:
    """Reconcile the data with the tables, and test them for what would falsify a certificate.

    The data returned take their endings from the table, and count each step apart if the table or the log shows
    that the dynamics change with the step. A contradiction between data and table is an error.

    Args:
        costs: more tables, by the name of their column in a log.
        horizon: by default, that of the data.
        other_rewards: the tables differ on purpose from what the log paid.
        signal: the log's column that `rewards` describes, if that is a cost.
    """
    horizon = data.horizon if horizon is None else horizon
    tables = {signal: rewards, **(costs or {})}
    for table in tables.values():
        table.check_names(data.states, data.actions, complete=data.offered is not None)
        table.check_endings(data.keys, data.start, data.states)
    if not data.per_step and any(_changes_with_step(table, horizon) for table in tables.values()):
        if not data.is_logged:
            raise TailwiseError(
                "The table says that the dynamics change with the step, but the data pool their steps. Explore or "
                "collect them again with --per-step, or give a table of rewards alone."
            )
        data = data.by_step()
    for table in tables.values():
        data = _with_endings(data, table, list(tables.values()))
    if (log := data.log) is None:
        return Checked(data, data.flaw)
    for name, table in tables.items():
        if (paid := log.column(name)) is not None and not other_rewards:
            _check_paid(data, log, name, paid, table, horizon)
        else:
            _check_final_states(data, log, table)

    least = rewards.look_up(log.keys(per_step=False)[0], data.states, data.actions)[0]
    step_dependence, flaw = diagnose(
        log,
        data.states,
        data.actions,
        per_step=data.per_step,
        rewards=np.where(np.isfinite(least), least, 0),
        known_start=data.known_start is not None,
    )
    if step_dependence and not data.is_logged:
        flaw = flaw or f"{step_dependence} Part of the data pools its steps; collect all of it with --per-step."
    elif step_dependence and horizon > data.horizon:
        flaw = flaw or f"{step_dependence} So the data say nothing of the steps after the first {data.horizon}."
    elif step_dependence and not flaw:
        data = data.by_step()
    return Checked(data, data.flaw or flaw or _unmarked_ending(data, log))


def _changes_with_step(table: Rewards, horizon: int) -> bool:
    """Whether a table that lists its outcomes in full gives them other chances, or other ones, at some step."""
    if table.by[0] != "step" or table.default is not None or len(table.by) == 1:
        return False
    within = table.keys[:, 0] < horizon
    rows, row = distinct(*table.keys[within].T)
    chance = np.ones(len(rows)) if table.probability is None else np.bincount(row, table.probability[within])
    outcome = distinct(*rows[:, 1:].T)[1]
    steps = np.bincount(outcome)
    average = (np.bincount(outcome, chance) / steps)[outcome]
    return bool((steps <= rows[:, 0].max()).any() or not np.allclose(chance, average, rtol=1e-9, atol=0))


def _with_endings(data: Dataset, table: Rewards, tables: Sequence[Rewards]) -> Dataset:
    """The data with the endings that the table states. Where they cannot both be right, an error."""
    if "terminal" not in table.by or table.default is not None:
        return data
    if (log := data.log) is not None:
        keys, row = log.keys(data.per_step)
        if (wrong := table.lists_flipped(keys, data.states, data.actions)).any():
            stops = np.zeros(len(row), bool)
            stops[log.offsets[1:] - 1] = True
            # A log may leave an ending unmarked, or mark its time limit as one.
            excused = np.where(keys[row, 4], log.step == log.step.max(), stops)
            _refuse_endings(data, keys[np.unique(row[wrong[row] & ~excused])], tables)
            log = replace(log, outcome=row).with_outcomes(_corrected(data, keys, wrong, tables)[:, 1:])
    if not (wrong := table.lists_flipped(data.keys, data.states, data.actions)).any():
        return data
    if not data.is_logged:
        # Without the episodes, only a log's missing marks and the very last step can be excused.
        excused = (data.keys[:, 4] == 0) & (data.offered is None)
        excused |= data.per_step & (data.keys[:, 0] == data.horizon - 1)
        _refuse_endings(data, data.keys[wrong & ~excused], tables)
    keys, counts = tally(_corrected(data, data.keys, wrong, tables), data.counts)
    return replace(data, keys=keys, counts=counts, log=log)


def _corrected(data: Dataset, keys: Ints, wrong: Bools, tables: Sequence[Rewards]) -> Ints:
    """An arrival in an absorbing state counts as an ending, whichever of the data and the table says so."""
    ends = np.where(wrong, (keys[:, 4] == 0) | _absorbing(data, tables)[keys[:, 3]], keys[:, 4])
    return np.column_stack((keys[:, :4], ends))


def _absorbing(data: Dataset, tables: Sequence[Rewards]) -> Bools:
    """The states that the tables never leave and never pay in. To be in one is the same as to have ended."""
    absorbing = np.ones(len(data.states) + 1, bool)
    for table in tables:
        keys = table.columns_among(data.states, data.actions)
        if not {"state", "next_state"} <= set(keys) or table.default:
            return np.zeros(len(data.states), bool)
        absorbing[keys["state"][(keys["state"] != keys["next_state"]) | (table.values != 0)]] = False
    return absorbing[:-1]


def _refuse_endings(data: Dataset, keys: Ints, tables: Sequence[Rewards]) -> None:
    if len(keys := keys[~_absorbing(data, tables)[keys[:, 3]]]):
        says = (
            "does not end the episode, but in the data it does"
            if keys[0, 4]
            else "ends the episode, but the data go on"
        )
        raise TailwiseError(
            f"The table says that {describe_outcome(keys[0], data.states, data.actions)} {says}. Correct the one that "
            "is wrong, or give a table of rewards alone, with no terminal or probability column."
        )


def _check_paid(data: Dataset, log: Episodes, name: str, paid: Floats, table: Rewards, horizon: int) -> None:
    """Refuse a log whose own rewards, or costs, are not those of the table."""
    keys, row = log.keys("step" in table.by)
    least, greatest = table.look_up(keys, data.states, data.actions)
    # An outcome that the table lacks is reported where its value is needed.
    unchecked = (least > greatest) | (keys[:, 0] >= horizon)
    least, greatest = np.where(unchecked, -np.inf, least), np.where(unchecked, np.inf, greatest)
    slack: Floats = _ROUNDING * np.maximum(np.abs(least), np.abs(greatest)) + 1e-9 * np.abs(table.possible_values).max()
    wrong = np.flatnonzero((paid < (least - slack)[row]) | (paid > (greatest + slack)[row]))
    if not wrong.size:
        return
    first = row[wrong[0]]
    says = f"{least[first]:g}" if least[first] == greatest[first] else f"{least[first]:g} to {greatest[first]:g}"
    hint = "Correct the table; a transition with several values needs a row for each"
    if np.isin(wrong + 1, log.offsets).all() and data.start_counts[keys[row[wrong], 3]].all():
        hint = f"Each is the last of its episode, and leads to a start state. {_RESET_HINT}, or correct the table"
    raise TailwiseError(
        f"The log's {name} for {describe_outcome(keys[first], data.states, data.actions)} is {paid[wrong[0]]:g}, but "
        f"the table says {says}; they differ in {wrong.size:,} row(s). {hint}. If they differ on purpose, pass "
        "--other-rewards (other_rewards=True in Python)."
    )


def _check_final_states(data: Dataset, log: Episodes, table: Rewards) -> None:
    """Refuse a log that only ever ends in start states, if the table pays for arriving in a state that it lacks."""
    finals = log.outcomes[log.outcomes[:, 3] > 0, 2]
    if table.exact_names or "next_state" not in table.by or not finals.size or not data.start_counts[finals].all():
        return
    column = table.by.index("next_state")
    unseen = ~np.isin(table.keys_among(data.states, data.actions)[:, column], log.outcomes[:, [0, 2]])
    # A whole problem lists its endings, so it either allows these or has no value for them.
    if unseen.any() and table.probability is None:
        raise TailwiseError(
            f"Every episode that ends does so in a start state, and none reaches "
            f"{table.states[table.keys[np.argmax(unseen), column]]!r}, which the table names. {_RESET_HINT}, or pass "
            "--exact-names (exact_names=True in Python) if the log is right."
        )


def _unmarked_ending(data: Dataset, log: Episodes) -> str | None:
    """In a log that marks no endings, an outcome after which episodes always stop, though its state can go on."""
    if log.outcomes[:, 3].any():
        return None
    stops = np.zeros(len(log.outcome))
    stops[log.offsets[1:] - 1] = ~log.truncated
    # The chance of all of an outcome's stops, were episodes cut short regardless of how they went.
    rate = np.bincount(log.step, stops) / np.bincount(log.step)
    always = np.bincount(log.outcome, 1 - stops) == 0
    surprisal = np.bincount(log.outcome, -np.log(np.maximum(rate, 1e-300))[log.step])
    surprisal *= always & np.isin(log.outcomes[:, 2], log.outcomes[:, 0])
    if surprisal.max() <= np.log(len(log.outcomes) / _COINCIDENCE):
        return None
    outcome = describe_outcome(np.append(0, log.outcomes[np.argmax(surprisal)]), data.states, data.actions)
    return (
        f"Episodes always stop after {outcome}, but nothing says that this ends them. Give the log a column terminal, "
        "or truncated if they were only cut short."
    )
