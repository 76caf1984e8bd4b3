"""Declaring deep runs, and choosing among them. All studies keep their trainings in one place, and so share runs."""

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from tailwise.deep.methods import method_address
from tailwise.errors import TailwiseError
from tailwise.pipeline.jobs import Job, Study
from tailwise.pipeline.store import slug
from tailwise.studies.trainings.settings import Runs
from tailwise.tabular.names import suggest

# Not a parameter: it changes no run, and with --config it would send the records to scratch/.
_VARIABLE = "RUNS"
# Minutes and megabytes asked of a cluster. A training that runs out of time carries on when it is started again.
_NEEDS = {"default": {"runtime": 240, "mem_mb": 4000}, "paper": {"runtime": 1440, "mem_mb": 8000}}
_TITLES = {"wcsac": "WCSAC-D", "cvar-cpo": "CVaR-CPO"}


@dataclass(frozen=True)
class Series:
    """Runs that differ only in their seeds. `variant` tells them from others of this `part` of a study and task.

    Of the `common` settings, a method takes those that it has. The seeds `with_policy` keep it in their records.
    """

    part: str
    task: str
    variant: str
    entry: Runs
    common: Mapping[str, Any] = field(default_factory=dict)
    with_policy: Container[int] = ()

    def declare(self, study: Study) -> Iterator["Run"]:
        """Add the jobs of each seed to `study`."""
        entry, source = self.entry, self.entry.source()
        changes, common = dict(sorted(entry.settings.items())), dict(sorted(self.common.items()))
        settings = common | changes
        threads = entry.cores * (given if isinstance(given := settings.get("threads"), int) else 1)
        needs = _NEEDS[entry.preset] | {"threads": max(threads, 1), "gpu": int("cuda" in str(settings.get("device")))}
        shared: dict[str, Any] = {"source": source, "imports": [method_address(entry.method).partition(":")[0]]}
        learner = shared | {"method": entry.method, "preset": entry.preset, "common": common, "changes": changes}
        judging: dict[str, Any] = shared | {"episodes": entry.episodes, "seed": entry.evaluation_seed}
        for seed in entry.seeds:
            label = f"{entry.task}-{entry.method}-seed-{seed}"
            training = study.job("srcpo_train", label, resumable=True, needs=needs, **learner, seed=seed)
            yield Run(self, seed, training, study.job("srcpo_eval", label, trained=training, **judging))


@dataclass(frozen=True, eq=False)
class Run:
    """A training and its evaluation."""

    series: Series
    seed: int
    training: Job
    evaluation: Job

    @property
    def name(self) -> str:
        series = self.series
        return f"{series.part}/{slug(series.task)}/{series.variant.replace(':', '-')}/seed-{self.seed}"

    @property
    def method(self) -> str:
        return self.series.entry.method


def method_title(method: str) -> str:
    """A method's name in figures and tables."""
    return _TITLES.get(method, method.upper())


def selected(runs: Sequence[Run]) -> list[Run]:
    """The runs that `$RUNS` asks for, or all. A space or / means "and", a comma "or", and * any text."""
    typed = os.environ.get(_VARIABLE, "")
    terms = re.sub(r"\s*,\s*", ",", typed.casefold()).replace("/", " ").split()
    words = {run: {run.method, *run.name.casefold().split("/")} for run in runs}
    known = sorted(set().union(*words.values()))
    chosen = list(runs)
    for term in terms:
        meant: set[str] = set()
        for pattern in filter(None, term.split(",")):
            spellings = (pattern, pattern.replace("_", "-").replace(":", "-"))
            if not (found := [word for word in known if any(fnmatchcase(word, each) for each in spellings)]):
                raise TailwiseError(f"{_VARIABLE}: no run has {pattern!r} in its name. {suggest(pattern, known)}")
            meant.update(found)
        chosen = [run for run in chosen if words[run] & meant]
    if terms and not chosen:
        raise TailwiseError(f"{_VARIABLE}: no run has all of {typed!r}. Put a comma between alternatives.")
    return chosen
