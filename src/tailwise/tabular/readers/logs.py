"""A dataset from logged transitions: which rows make an episode, and in what order."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, group_offsets, group_starts, owners
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, archive_kind, is_archive
from tailwise.tabular.names import END, positions
from tailwise.tabular.readers.cells import is_true, parse_name
from tailwise.tabular.readers.endings import Steps, transitions_of
from tailwise.tabular.readers.files import MAX_FILE_BYTES, MODEL_SUFFIXES, holds_arrays, read_titles, suffix_of
from tailwise.tabular.readers.headers import column_name, is_clock, lookalike
from tailwise.tabular.readers.sources import Source, is_ignored, read_table
from tailwise.tabular.readers.table import BLANKS, Column, Table
from tailwise.tabular.reading import reading, to_ignore
from tailwise.tabular.sorting import row_order

if TYPE_CHECKING:  # it is slow to import, and problems and rewards do without it
    from tailwise.tabular.dataset import Dataset

# Any of these tells episodes apart.
_BOUNDARIES = ("episode", "terminal", "truncated", "step", "is_first")
_OPTIONAL = ("episode", "next_state", *_BOUNDARIES[1:])
_COUNT = re.compile(r"n|(transition_|visit_)?counts?|freq|frequency|occurrences|repeats")
_SORTABLE = re.compile(r"\d{4}-\d\d-\d\d.*")


def is_log(path: PathLike) -> bool:
    """Whether `path` is a table of episodes, and not a problem or a stored dataset."""
    if not Path(path).is_file() or is_archive(path) or suffix_of(path) in MODEL_SUFFIXES:
        return False
    titles = [title for title in read_titles(Path(path)) if not is_ignored(title)]
    names = set(map(column_name, titles))
    alike = names | {name for name in (*_BOUNDARIES, "probability") for title in titles if lookalike(title, name)}
    return "episode" in names or ("probability" not in alike and not alike.isdisjoint(_BOUNDARIES))


def is_stored(path: PathLike) -> bool:
    """Whether `path` is to be read as a stored dataset, which may be damaged, and not as a log."""
    other = suffix_of(path) in (".xlsx", ".xlsm", ".ods", ".numbers", ".zip") and not archive_kind(path)
    return is_archive(path) and not (other or holds_arrays(path))


def read_dataset(path: PathLike, *, per_step: bool = False, horizon: int | None = None) -> "Dataset":
    """Read a stored dataset, or a log as `read_log` does."""
    from tailwise.tabular.dataset import Dataset

    return Dataset.load(path) if is_stored(path) else read_log(path, per_step=per_step, horizon=horizon)


def read_log(
    source: Source,
    *,
    per_step: bool = False,
    horizon: int | None = None,
    ignore: Iterable[str] = (),
    exact_names: bool = False,
) -> "Dataset":
    """Count the transitions in a table with a row for each step.

    It needs `state` and `action`, and one of `episode`, `terminal`, `truncated` and `step` to tell episodes apart.
    Without `next_state`, that is the state of the episode's next row. Each episode must be whole from its start.

    Args:
        source: the path of a file, a DataFrame or a dict of columns.
        per_step: count each step apart, for dynamics that change with the step. Steps past the horizon are left out.
        horizon: the default is the length of the longest episode.
        ignore, exact_names: as in `read_problem`.
    """
    from tailwise.tabular.dataset import Dataset

    with reading(ignore, exact_names):
        table = read_table(source)
        table.expect("A log", ("state", "action"), _OPTIONAL, clocks=False)
        states, codes = table.names("state", *filter(table.has, ["next_state"]), sort=True, blank=True)
        actions, (action,) = table.names("action", sort=True, blank=True)
        table.refuse_respelling("action", actions, action)
        table.refuse_respelling("state", states, *codes)
        if (codes[0] < 0).any():
            table.names("state")  # which names the blank cell
        state, next_state = codes[0], codes[1] if len(codes) > 1 else np.full(len(table), -1)
        terminal, truncated = table.flags("terminal"), table.flags("truncated")
        ids, episode, order = _episodes(table, terminal | truncated, action < 0)
        paid = _signals(table)
        pays = np.nan_to_num(paid.get("reward", np.zeros(len(table)))) != 0
        columns: tuple[Any, ...] = (episode, state, action, next_state, terminal, truncated, pays)
        steps = Steps(order, *(column[order] for column in columns))
        for column in table.spare("state", "action", "reward", "env", *_OPTIONAL):
            _refuse_other_order(table, column, order, steps.step > 0)
            _refuse_outcomes(table, column, steps, states)
        _blank_out(steps.action, steps.last, actions, [])
        _blank_out(steps.next_state, steps.last, states, steps.state)
        states = tuple(dict.fromkeys((*states, END)))
        steps, longest = transitions_of(table, steps, states)
        states, (state, next_state) = _in_use(states, steps.state, steps.next_state)
        actions, (action,) = _in_use(actions, steps.action)
        return Dataset.from_log(
            states,
            actions,
            ids,
            episode=steps.episode,
            state=state,
            action=action,
            next_state=next_state,
            terminal=steps.terminal,
            truncated=steps.truncated,
            paid={name: values[steps.row] for name, values in paid.items()},
            file_row=steps.row,
            per_step=per_step,
            horizon=longest if horizon is None else horizon,
        )


def _signals(table: Table) -> dict[str, Floats]:
    """The log's own rewards and costs. A column with no number in it, such as `cost_centre`, is not one."""
    signals = {}
    for name in filter(table.has, ("reward", *table.costs)):
        cells = next(column.cells for column in table.columns if column is table.find(name))
        if isinstance(cells, np.ndarray) or any(re.match(r"(np\.\w+\(|tensor|array)?\W*\d", cell) for cell in cells):
            signals[name] = table.numbers_or(name, np.nan)
    return signals


def _blank_out(codes: Ints, last: Bools, names: Sequence[str], in_use: Ints | list[int]) -> None:
    """Make NA or None a blank if it fills each episode's last row and no other, as R and Python write a blank."""
    code = codes[-1]
    if code >= 0 and names[code] in BLANKS and ((codes == code) == last).all() and not (last.all() or code in in_use):
        codes[last] = -1


def _in_use(names: Sequence[str], *columns: Ints) -> tuple[tuple[str, ...], list[Ints]]:
    used = np.bincount(np.concatenate(columns), minlength=len(names)) > 0
    return tuple(compress(names, used)), [(np.cumsum(used) - 1)[each] for each in columns]


def _episodes(table: Table, ended: Bools, idle: Bools) -> tuple[Sequence[str], Ints, Ints]:
    """The episodes' ids, each row's episode, and the rows by environment, episode and time.

    `idle` rows have no action: they only give the state in which the row before them ended.
    """
    envs, (env,) = table.names("env") if table.has("env") else ((), [np.zeros(len(table), np.int64)])
    written = table.steps_from_first(MAX_FILE_BYTES) if table.has("step") else np.arange(len(table))
    ids: Sequence[str]
    if table.has("episode"):
        ids, (episode,) = table.names("episode")
    elif any(map(table.has, _BOUNDARIES)):
        rows = row_order(env)
        over = (ended[rows[:-1]] & ~idle[rows[1:]]) | idle[rows[:-1]] | (np.diff(written[rows]) <= 0)
        episode = np.zeros(len(table), np.int64)
        episode[rows[1:]] = np.cumsum(over | (np.diff(env[rows]) > 0) | table.flags("is_first")[rows[1:]])
        ids = list(map(str, range(1, int(episode.max()) + 2)))
    else:
        raise TailwiseError(
            f"{table.source} does not say where its episodes begin. Give one of its columns the title episode, or add "
            f"terminal, truncated or step. It has {', '.join(repr(title) for title in table.titles[:20] if title)}."
        )
    order = row_order(env, episode, written)
    offsets = group_offsets(env[order], episode[order])
    if len(offsets) - 1 > len(ids):  # each environment numbers its own episodes
        ids = [f"{envs[env[row]]}/{ids[episode[row]]}" for row in order[offsets[:-1]].tolist()]
        episode[order] = owners(offsets)
    step = np.arange(len(table)) - offsets[owners(offsets)]
    # A counter that runs on through all episodes, of the log or of each environment, only orders the rows.
    running = written.max() == len(table) - 1 and np.bincount(written).all()
    if envs and not running:
        running = (np.diff(written[row_order(env, written)]) == 1).sum() == len(table) - len(envs)
    if not running and (wrong := np.flatnonzero(written[order] != step)).size:
        row, due, first = order[wrong[0]], step[wrong[0]], table.steps(MAX_FILE_BYTES).min()
        fault = f"has step {written[row] + first} twice" if written[row] < due else f"lacks step {due + first}"
        advice = "Each episode needs an id of its own (or a column env for its run), and a row for each of its steps"
        table.refuse(row, f"episode {ids[episode[row]]!r} {fault}. {advice}")
    return ids, episode, order


def _refuse_outcomes(table: Table, column: Column, steps: Steps, states: Sequence[str]) -> None:
    """Refuse a column that may say how often a row happened, whether it ended its episode, or where it led."""
    if _COUNT.fullmatch(column_name(column.title)) and column.whole_numbers is not None and column.texts != ["1"]:
        advice = f"write a row for each time. If not, {to_ignore(column.title)}"
        raise TailwiseError(f"{table.source}: if {column.title!r} says how often a row happened, {advice}.")
    codes, going_on = column.codes[steps.row], ~steps.last
    if 1 < len(column.cells) < 6 and not table.has("terminal") and len(usual := np.unique(codes[going_on])) == 1:
        early = steps.last & ~steps.truncated & (steps.step < steps.step.max())
        if (codes[early] != usual).any():
            table.refuse_title(column, "terminal", " All its values but one occur only in the last rows of episodes.")
    if not table.has("next_state") and len(column.cells) <= 2 * len(states) + 10:
        following = np.roll(steps.state, -1)[going_on]
        named = positions(map(parse_name, column.texts), states)[codes[going_on]]
        if (following != steps.state[going_on]).sum() > 2 and (named == following).all():
            table.refuse_title(column, "next_state", " It holds the state of the episode's next row.")


def _refuse_other_order(table: Table, column: Column, order: Ints, continuing: Bools) -> None:
    """Refuse a column that suggests other episodes, or another order, where no chain of states would show it."""
    if table.has("episode") and table.has("next_state"):
        return
    if is_clock(column.title) and not table.has("step"):
        times = column.whole_numbers
        if times is None and all(map(_SORTABLE.fullmatch, column.texts)):
            times = np.unique(column.texts, return_inverse=True)[1][column.codes]
        if times is not None and (back := continuing[1:] & (np.diff(times[order]) < 0)).any():
            table.refuse_title(column, "step", f" It runs backwards in {table.row_name(order[1:][back][0])}.")
    if table.has("episode"):
        return
    codes, count = column.codes[order], len(column.cells)
    changes = np.append(True, codes[1:] != codes[:-1])
    # An id never comes back, changes when an episode ends, and unlike a timestamp lasts for some rows.
    like_id = 1 < len(group_starts(codes)) == count < 0.75 * len(codes) and changes[~continuing].all()
    if like_id and (within := changes & continuing).any():
        table.refuse_title(column, "episode", f" It changes within an episode, in {table.row_name(order[within][0])}.")
    if count == 2 and (marked := column.each(is_true)[order]).any():
        # A flag that is set at every known end or start, and at some other rows too, knows of more episodes.
        for edge, name in ((np.append(~continuing[1:], False), "truncated"), (~continuing, "is_first")):
            if edge.sum() > 2 and marked[edge].all() and 0 < (marked & ~edge)[:-1].sum() < (~edge).sum() / 2:
                why = " It is set wherever an episode is known to change, and in other rows too."
                table.refuse_title(column, name, why)
    taking_turns = 1 < count < len(codes) / 2 and (codes == np.arange(len(codes)) % count).all()
    if taking_turns and codes[~continuing].any() and not table.has("step"):
        table.refuse_title(column, "env", " Its values take turns, as if several environments were logged together.")
