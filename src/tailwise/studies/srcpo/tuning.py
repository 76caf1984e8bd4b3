"""The section `tuning` of params.yaml: as many different trials for every method, on seeds that no report uses."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from tailwise.errors import TailwiseError
from tailwise.pipeline.section import Count, Section, Several, Sweep, Whole, fold
from tailwise.studies.srcpo.settings import DeepStudy, setting_names, without_steps
from tailwise.studies.trainings.checks import check_values
from tailwise.studies.trainings.runs import Run, Series
from tailwise.studies.trainings.settings import Changes, Episodes, Method, typed_settings
from tailwise.tabular.names import suggest

Candidates = Annotated[
    dict[str, Annotated[Several[Any], Field(min_length=1)]],
    AfterValidator(typed_settings),
    AfterValidator(without_steps),
]


class TunedTask(Section):
    settings: Changes = Field({})  # for the trials alone, such as fewer steps than the study's runs have
    episodes: Episodes | None = None  # that evaluate a trial; by default the task's own number, not the study's
    also: Several[str] = Field([])  # other tasks of the study that take this one's settings


class Tuning(Section):
    """`candidates` holds, for each method, the values to try for some of its settings."""

    trials: Annotated[Count, Field(le=1000)]
    seeds: Sweep[Whole]
    tasks: dict[str, TunedTask | None]
    candidates: dict[Method, Candidates]

    @model_validator(mode="after")
    def _check_trials(self) -> Self:
        names = Counter(fold(name) for typed, task in self.tuned.items() for name in (typed, *task.also))
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{twice[0]} is named twice, but a task can take the settings of only one tuning.")
        for method, candidates in self.candidates.items():
            for name, values in candidates.items():
                if len(values) > self.trials:
                    raise ValueError(f"{self.trials} trials cannot try all {len(values)} values of {method}'s {name}.")
                if any(value in values[:place] for place, value in enumerate(values)):
                    raise ValueError(f"{method}'s {name} has the same candidate twice.")
            if (count := math.prod(map(len, candidates.values()))) < self.trials:
                raise ValueError(f"{method}'s candidates allow only {count} of the {self.trials} trials to differ.")
        return self

    @property
    def tuned(self) -> dict[str, TunedTask]:
        return {typed: task or TunedTask(settings={}, also=[]) for typed, task in self.tasks.items()}

    def trial_settings(self, method: str) -> list[dict[str, Any]]:
        candidates = self.candidates[method]
        rows = _design({name: len(values) for name, values in candidates.items()}, self.trials)
        return [{name: candidates[name][place] for name, place in zip(candidates, row, strict=True)} for row in rows]

    def series(self, study: DeepStudy | None) -> Iterator[Series]:
        if study is None:
            raise TailwiseError("The section `tuning` needs a section `study`, whose methods and tasks it tunes.")
        if lacking := set(study.methods) - self.candidates.keys():
            raise TailwiseError(
                f"Every method gets the same number of trials, so `tuning` needs candidates for {min(lacking)}."
            )
        if reported := {seed for series in study.series() for seed in series.entry.seeds} & set(self.seeds):
            raise TailwiseError(f"The study reports the seed {min(reported)}, so `tuning` may not use it.")
        for typed, task in self.tuned.items():
            name, *_ = names = [study.name_of(each) for each in (typed, *task.also)]
            own = {"seeds": self.seeds, "episodes": task.episodes}
            for method in study.methods:
                for each in names:
                    self._check_multiples(method, each, study.common(each) | study.runs(each, method).settings)
                runs = study.runs(name, method)
                for number, trial in enumerate(self.trial_settings(method), 1):
                    settings = runs.settings | task.settings | trial
                    # A setting of the study that a trial replaces can change without making that trial stale.
                    common = {key: value for key, value in study.common(name).items() if key not in settings}
                    entry = runs.model_copy(update=own | {"settings": settings})
                    yield Series("tuning", name, f"{method}-trial-{number}", entry, common)

    def _check_multiples(self, method: str, task: str, given: dict[str, Any]) -> None:
        for name, values in self.candidates[method].items():
            if name in given and (multiples := [value for value in values if str(value).startswith(("x", "X", "×"))]):
                raise TailwiseError(
                    f"The candidate {multiples[0]} for {method}'s {name} would multiply the preset's value, not the "
                    f"{given[name]} that the study sets on {task}. Give the candidates as plain values."
                )


def check_trials(_: Tuning, runs: Sequence[Run], __: Any) -> None:
    """Before the first trial, and not hours later. This imports torch."""
    for run in runs:
        known = setting_names(run.method)
        if unknown := sorted(run.series.entry.settings.keys() - set(known)):
            raise TailwiseError(f"{run.name}: {run.method} has no setting {unknown[0]!r}. {suggest(unknown[0], known)}")
    check_values(runs)


def _design(sizes: dict[str, int], trials: int) -> list[tuple[int, ...]]:
    """A Latin hypercube: each setting goes through its values evenly, in an order of its own.

    A combination that comes again gives way to a new one, of the values that have been used least.
    """
    orders = {name: random.Random(name).sample(range(trials), trials) for name in sizes}
    drawn = (tuple(orders[name][trial] * size // trials for name, size in sizes.items()) for trial in range(trials))
    rows = dict.fromkeys(drawn)
    while len(rows) < trials:
        uses = Counter(value for row in rows for value in enumerate(row))
        rarest = [sorted(range(size), key=lambda at: uses[column, at]) for column, size in enumerate(sizes.values())]
        rows[next(row for row in itertools.product(*rarest) if row not in rows)] = None
    return list(rows)
