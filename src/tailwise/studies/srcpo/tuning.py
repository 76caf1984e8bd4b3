"""The study `tuning`: as many trials for every method, on seeds that no report uses. `study` then takes the best."""

import random
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tailwise.errors import TailwiseError
from tailwise.pipeline.section import Count, Section, Several, Sweep, Whole
from tailwise.pipeline.store import write_json
from tailwise.pipeline.tables import write_tables
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.trainings.group import Group, largest_share
from tailwise.studies.trainings.runs import Series, method_title
from tailwise.studies.trainings.settings import Changes, Episodes, Method, typed_settings


class TunedTask(Section):
    settings: Changes = Field({})  # for the trials alone, such as fewer steps than the study's runs have
    episodes: Episodes | None = None  # that evaluate a trial; by default the task's own number, not the study's
    also: Several[str] = Field([])  # other tasks of the study that take this one's settings


class Tuning(Section):
    """`candidates` holds, for each method, the values to try for some of its settings."""

    trials: Annotated[Count, Field(le=1000)]
    seeds: Sweep[Whole]
    tasks: dict[str, TunedTask | None]
    candidates: dict[
        Method, Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], AfterValidator(typed_settings)]
    ]

    def trial_settings(self, method: str) -> list[dict[str, Any]]:
        """A Latin hypercube: each setting goes through its values evenly, in an order of its own."""
        columns = {}
        for name, values in self.candidates[method].items():
            order = random.Random(name).sample(range(self.trials), self.trials)
            columns[name] = [values[place * len(values) // self.trials] for place in order]
        return [{name: column[trial] for name, column in columns.items()} for trial in range(self.trials)]

    def series(self, study: DeepStudy | None) -> Iterator[Series]:
        if study is None:
            raise TailwiseError("The section `tuning` needs a section `study`, whose methods and tasks it tunes.")
        if lacking := set(study.methods) - self.candidates.keys():
            raise TailwiseError(
                f"Every method gets the same number of trials, so `tuning` needs candidates for {min(lacking)}."
            )
        if reported := {seed for series in study.series() for seed in series.entry.seeds} & set(self.seeds):
            raise TailwiseError(f"The study reports the seed {min(reported)}, so `tuning` may not use it.")
        for typed, given in self.tasks.items():
            task = given or TunedTask(settings={}, also=[])
            name, *_ = map(study.name_of, [typed, *task.also])
            own = {"seeds": self.seeds, "episodes": task.episodes}
            for method in study.methods:
                runs = study.runs(name, method, tuned=False)
                for number, trial in enumerate(self.trial_settings(method), 1):
                    settings = runs.settings | task.settings | trial
                    # A setting of the study that a trial replaces can change without making that trial stale.
                    common = {key: value for key, value in study.common(name).items() if key not in settings}
                    entry = runs.model_copy(update=own | {"settings": settings})
                    yield Series("tuning", name, f"{method}-trial-{number}", entry, common)


def draw(out: Path, group: Group, tuning: Tuning, _: Any) -> None:
    """The best trial keeps its limits and earns the most; if none keeps them, it is the one that comes nearest."""
    rows: list[dict[str, object]] = []
    chosen: dict[str, dict[str, Any]] = {}
    for (typed, task), (name, runs) in zip(tuning.tasks.items(), group.tasks().items(), strict=True):
        best: dict[str, Any] = {}
        chosen |= dict.fromkeys((typed, *(task.also if task else ())), best)
        for method, trials in runs.methods().items():
            merits = []
            for trial in trials.by(lambda run: run.series.variant).values():
                if trial.records:
                    # A stale trial may have had other candidates than today's.
                    first = trial.records[0]
                    fixed = first.run.series.entry.settings.keys() - tuning.candidates[method].keys()
                    settings = {
                        key: value for key, value in first.origin["parameters"]["changes"].items() if key not in fixed
                    }
                    share, reward = max(map(largest_share, trial.evaluations)), fmean(trial.rewards)
                    merits.append(((-max(share, 1), reward), settings))
                    tried = ", ".join(f"{key}={value}" for key, value in settings.items())
                    rows.append(
                        {"task": name, "method": method_title(method), "settings": tried, "seeds": trial.seeds()}
                    )
                    rows[-1] |= {"reward": reward, "largest_share_of_a_limit": share}
            if not trials.statuses["missing"]:  # or one method would have had more trials than another
                best[method] = max(merits, key=lambda merit: merit[0])[1]
    if rows:
        write_tables(
            out / "results" / "trials", rows, f"Each trial of the tuning, on fresh episodes. {group.warning()}"
        )
    write_json(out / "results" / "chosen.json", chosen)
