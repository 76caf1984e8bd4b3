"""The rule `transitions`: join explored data and logs into the empirical model P̂, which knows no reward."""

import operator
from dataclasses import replace
from functools import cache, reduce
from pathlib import Path

import numpy as np

from tailwise.arrays import group_offsets, owners
from tailwise.errors import TailwiseError
from tailwise.pipeline.tables import write_csv
from tailwise.studies.problems.explore import dataset_path, datasets_in
from tailwise.studies.problems.sources import Problem, Reading, Start
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.model import SUM_TOLERANCE
from tailwise.tabular.names import positions, suggest
from tailwise.tabular.readers import read_dataset


def run(
    out: Path,
    explored: list[Path],
    logs: list[Path],
    horizon: int | None,
    per_step: bool,
    problem: Problem | None,
    start: Start | None,
    tables: Reading,
) -> None:
    """P̂ for each explored dataset, with the logs added. It is stored as counts, which certificates need."""
    read = cache(read_dataset)
    with tables.reading():
        if not explored:
            _save(_from_logs(logs, horizon, per_step, problem, start), dataset_path(out, None, 0), readable=True)
        for folder in explored:
            for position, (budget, seed, file) in enumerate(datasets_in(folder)):
                data = Dataset.load(file)
                logged = [read(log, per_step=data.per_step, horizon=data.horizon) for log in logs]
                _save(reduce(operator.add, logged, data), dataset_path(out, budget, seed), readable=position == 0)


def _from_logs(
    logs: list[Path], horizon: int | None, per_step: bool, problem: Problem | None, start: Start | None
) -> Dataset:
    """P̂ from logs alone. The start is the one given, else the known table's, else estimated from the logs."""
    table = problem.dynamics() if problem and problem.has_table() else None
    per_step = per_step or bool(table and table.layers > 1)
    data = reduce(operator.add, (read_dataset(log, per_step=per_step, horizon=horizon) for log in logs))
    if problem and table:
        if stray := (set(data.states) - set(table.states)) | (set(data.actions) - set(table.actions)):
            raise TailwiseError(f"The logs name {min(stray)!r}, which is no state or action of {problem.spec}.")
        if per_step and not data.per_step:
            raise TailwiseError(f"{logs[0]} pools its steps, but this problem counts each step apart.")
        # Only names, offered actions and the start are taken from the table, and never a probability.
        offered = table.by_step(data.horizon).pair_keys if data.per_step else table.pair_keys
        data = replace(data.renamed(table.states, table.actions), known_start=table.start, offered=offered)
    elif start is not None:
        data = _starting_from(data, {start: 1.0} if isinstance(start, str) else start)
    return data


def _starting_from(data: Dataset, chances: dict[str, float]) -> Dataset:
    if unknown := set(chances) - set(data.states):
        raise TailwiseError(f"The start {min(unknown)!r} is not in the logs. {suggest(min(unknown), data.states)}")
    if min(chances.values(), default=-1) < 0 or abs(sum(chances.values()) - 1) > SUM_TOLERANCE:
        raise TailwiseError("Start probabilities must be at least 0 and sum to 1.")
    start = np.bincount(positions(chances, data.states), list(chances.values()), len(data.states))
    return replace(data, known_start=start / start.sum())


def _save(data: Dataset, path: Path, *, readable: bool) -> None:
    """The first seed's P̂ is written as a table too."""
    data.save(path)
    if not readable:
        return
    offsets = group_offsets(*data.keys[:, :3].T)
    visits = np.add.reduceat(data.counts, offsets[:-1])[owners(offsets)]
    rows = [
        ({"step": step} if data.per_step else {})
        | {"state": data.states[state], "action": data.actions[action], "next_state": data.states[after]}
        | {"terminal": terminal, "count": count, "probability": repr(count / total)}
        for (step, state, action, after, terminal), count, total in zip(
            data.keys.tolist(), data.counts.tolist(), visits.tolist(), strict=True
        )
    ]
    write_csv(path.with_suffix(".csv"), rows)
