"""The best trial of each method: the reports of the study `tuning`, and what the study `study` takes from them."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline.section import fold
from tailwise.pipeline.store import read_json, write_json
from tailwise.pipeline.tables import Row, write_tables
from tailwise.studies.srcpo.settings import Choices, DeepStudy
from tailwise.studies.srcpo.tuning import Tuning
from tailwise.studies.trainings.group import Group, largest_share
from tailwise.studies.trainings.runs import Run, method_title

_FILE = "chosen.json"


def draw(out: Path, group: Group, tuning: Tuning, _: Any) -> None:
    trials = group.by(lambda run: run.name.rpartition("/")[0]).values()
    if rows := [_row(trial, tuning) for trial in trials if trial.records]:
        caption = "Each trial of the tuning, on fresh episodes. Its reward is measured by the task's objective."
        write_tables(out / "results" / "trials", rows, f"{caption} {group.warning()}")
    write_json(out / "results" / _FILE, choose(tuning, group))


def choose(tuning: Tuning, group: Group) -> dict[str, dict[str, Any]]:
    """The best trial keeps its limits and earns the most; if none keeps them, it is the one that comes nearest.

    A method has no best until it has had all of today's trials, or it might have had more or fewer than another.
    """
    chosen: dict[str, dict[str, Any]] = {}
    for (typed, task), runs in zip(tuning.tuned.items(), group.tasks().values(), strict=True):
        best = {}
        for method, trials in runs.methods().items():
            if all(place.is_repeatable for place in trials.places):
                winner = max(trials.by(lambda run: run.series.variant).values(), key=_merit)
                best[method] = {
                    name: winner.places[0].run.series.entry.settings[name] for name in _names(winner, tuning)
                }
        chosen |= dict.fromkeys((typed, *task.also), best)
    return chosen


def published(root: Path, tuning: Tuning | None, study: DeepStudy | None) -> Choices:
    """The choices as last drawn, under the study's names for its tasks. This is quick, and `check` is thorough."""
    files = [file for folder in (root, Path()) if (file := folder / "results" / "tuning" / _FILE).is_file()]
    if not (tuning and study and files):
        return {}
    try:
        found = {fold(task): by_method for task, by_method in read_json(files[0]).items()}
    except (ValueError, AttributeError) as error:
        raise TailwiseError(f"{files[0]} is damaged. Delete it, and run `snakemake tuning`.") from error
    names = (study.name_of(name) for typed, task in tuning.tuned.items() for name in (typed, *task.also))
    return {name: found.get(fold(name), {}) for name in names}


def check(runs: Sequence[Run], used: Choices, tuning: Tuning | None, trials: Group) -> None:
    """Refuse runs of the study whose settings are not those that today's trials choose."""
    best = {fold(task): by_method for task, by_method in choose(tuning, trials).items()} if tuning and runs else {}
    for run in runs:
        task = run.series.task
        if fold(task) not in best:
            continue
        chosen = best[fold(task)].get(run.method)
        if chosen is None or chosen != used.get(task, {}).get(run.method):
            raise TailwiseError(
                f"The tuning of {run.method} for {task} is unfinished or out of date. Run `snakemake tuning` first, "
                "choose other runs with RUNS, or remove the section `tuning`."
            )


def _names(trial: Group, tuning: Tuning) -> list[str]:
    return sorted(tuning.candidates[trial.places[0].run.method])


def _share(trial: Group) -> float:
    return max(map(largest_share, trial.evaluations))


def _merit(trial: Group) -> tuple[float, float]:
    return -max(_share(trial), 1), fmean(trial.gains)


def _row(trial: Group, tuning: Tuning) -> Row:
    """The settings are those that were used, with multiples worked out. A stale trial may have had other candidates."""
    first = trial.records[0]
    used = first.evaluation["settings"]
    return {
        "task": first.run.series.task,
        "method": method_title(first.run.method),
        "settings": ", ".join(f"{name}={used.get(name)}" for name in _names(trial, tuning)),
        "seeds": trial.seeds(),
        "reward": fmean(trial.values),
        "largest_share_of_a_limit": _share(trial),
    }
