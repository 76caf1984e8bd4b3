"""A dataset from logged transitions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailwise.arrays import Bools, Ints, group_offsets, owners
from tailwise.storage import PathLike, is_archive
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.readers.files import MAX_FILE_BYTES, read_titles
from tailwise.tabular.readers.headers import NAME_COLUMNS, column_name, lookalike
from tailwise.tabular.readers.problems import steps_from_first
from tailwise.tabular.readers.sources import Source, read_table
from tailwise.tabular.readers.table import Table
from tailwise.tabular.sorting import row_order


def is_log(path: PathLike) -> bool:
    """Whether `path` is a CSV file of episodes, and not a problem or a stored dataset."""
    if not Path(path).is_file() or is_archive(path):
        return False
    titles = read_titles(Path(path))
    names = set(map(column_name, titles))
    return "episode" in names or ("probability" not in names and lookalike(titles, "episode") is not None)


def read_dataset(path: PathLike) -> Dataset:
    """Read a stored dataset, or a log."""
    stored = is_archive(path) and Path(path).suffix.lower() not in (".xlsx", ".xlsm", ".ods", ".numbers")
    return Dataset.load(path) if stored else read_log(path)


def read_log(source: Source, *, per_step: bool = False, horizon: int | None = None) -> Dataset:
    """Count the transitions in `episode, state, action, next_state`, with optional `terminal`, `truncated`, `step`.

    Episodes may be interleaved. Each is in the order of `step`, or else of its rows, and must be whole from its start.

    Args:
        source: the path of a CSV file, or a DataFrame.
        per_step: count each step apart, for dynamics that change with the step. Steps past the horizon are left out.
        horizon: the default is the length of the longest episode.
    """
    table = read_table(source)
    table.expect("A log", NAME_COLUMNS, ("terminal", "truncated", "step"))
    states, (state, next_state) = table.names("state", "next_state", sort=True)
    actions, (action,) = table.names("action", sort=True)
    table.refuse_respelling("action", actions, action)
    table.refuse_respelling("state", states, state, next_state)
    ids, (episode,) = table.names("episode")
    order, step = _chronology(table, ids, episode)
    keys = np.array((step, state, action, next_state, table.flags("terminal")), np.int64).T
    truncated = table.flags("truncated")
    _check_chains(table, order, keys, truncated, states)
    if table.has("terminal") and "done" in table.title("terminal").casefold():
        keys[truncated, 4] = 0
        if not table.has("truncated"):
            _refuse_time_limit(table, keys)

    rows = dict(zip(("state", "action", "next_state", "terminal"), keys[order, 1:].T, strict=True))
    return Dataset.from_log(
        states, actions, ids, episode=episode[order], **rows, file_row=order, per_step=per_step, horizon=horizon
    )


def _chronology(table: Table, ids: Sequence[str], episode: Ints) -> tuple[Ints, Ints]:
    """The rows in the order of episode and time, and the step of each row, from 0."""
    written = steps_from_first(table, MAX_FILE_BYTES) if table.has("step") else np.arange(len(table))
    order = row_order(episode, written)
    offsets = group_offsets(episode[order])
    step = np.empty(len(table), np.int64)
    step[order] = np.arange(len(table)) - offsets[owners(offsets)]
    # A counter that runs on through all episodes only orders the rows.
    running = written.max() == len(table) - 1 and np.bincount(written).all()
    if not running and (wrong := order[(written != step)[order]]).size:
        row = wrong[0]
        shift = int(table.numbers("step").min())
        repeated = written[row] < step[row]
        fault = f"has step {written[row] + shift} twice" if repeated else f"lacks step {step[row] + shift}"
        table.refuse(
            row,
            f"episode {ids[episode[row]]!r} {fault}. Each episode needs an id of its own, and one row "
            "for every step from its start",
        )
    return order, step


def _check_chains(table: Table, order: Ints, keys: Ints, truncated: Bools, states: Sequence[str]) -> None:
    """Refuse rows that do not carry on from the one before: their steps and starts would be miscounted."""
    step, state, _, next_state, terminal = keys.T
    continuing = step[order[1:]] > 0
    before, after = order[:-1][continuing], order[1:][continuing]
    ended = (terminal[before] > 0) | truncated[before]
    if (faulty := ended | (next_state[before] != state[after])).any():
        first = np.argmax(faulty)
        previous, row = before[first], after[first]
        if ended[first]:
            table.refuse(
                row, f"its episode already ended in {table.row_name(previous)}. Give each episode an id of its own"
            )
        table.refuse(
            row,
            f"the state is {states[state[row]]!r}, but the episode's previous step ({table.row_name(previous)}) led "
            f"to {states[next_state[previous]]!r}. Is a row missing, repeated or out of order, or an id used twice?",
        )


def _refuse_time_limit(table: Table, keys: Ints) -> None:
    """Refuse a `done` column that seems to mark the time limit as well, which is no part of the dynamics."""
    done = keys[:, 4] > 0
    carried_on = np.isin(keys[:, 3], keys[~done, 3])
    if (doubtful := done & carried_on & (keys[:, 0] == keys[:, 0].max())).any():
        table.refuse(
            int(np.argmax(doubtful)),
            "'done' may mean that time ran out here, since other episodes go on from the same state. Add a column "
            "'truncated' that marks such rows, or rename 'done' to 'terminal' if these episodes really ended",
        )
