"""Finding a bad setting before a study's first run starts, and not hours later."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tailwise.errors import TailwiseError
from tailwise.studies.trainings.runs import Run
from tailwise.studies.trainings.settings import TaskSource

if TYPE_CHECKING:
    from tailwise.deep.task import Task


def check_values(runs: Sequence[Run]) -> None:
    """Work out each run's settings as its job will. This imports torch, and makes each task once."""
    tasks: dict[str, Task | None] = {}
    for run in runs:
        series, entry = run.series, run.series.entry
        if (key := repr(source := entry.source())) not in tasks:
            tasks[key] = _loaded(source)
        if task := tasks[key]:
            from tailwise.studies.trainings.jobs import _settings

            try:
                _settings(task, entry.method, entry.preset, dict(series.common), entry.settings)
            except TailwiseError as error:
                raise TailwiseError(f"{run.name}: {error}") from error


def _loaded(source: TaskSource) -> "Task | None":
    try:
        return source.load()
    except Exception:  # left to the job, which may run on a machine that has what this one lacks
        return None
