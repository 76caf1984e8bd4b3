"""The section `study` of params.yaml. docs/study.md describes each key."""

from collections.abc import Container, Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from tailwise.deep.methods import METHODS, load_method
from tailwise.errors import TailwiseError
from tailwise.pipeline.section import Count, File, Listed, Named, Positive, Section, SpectrumText, Sweep, Whole, fold
from tailwise.pipeline.store import read_json
from tailwise.risk import Limit
from tailwise.studies.trainings.runs import Series
from tailwise.studies.trainings.settings import Changes, Episodes, Method, Preset, Runs, TaskEntry, with_tasks
from tailwise.tabular.names import suggest

_RESERVED_FIGURES = {"ablation", "figure4", "figure5", "figure8", "outcomes"}


def _without_steps(changes: dict[str, Any]) -> dict[str, Any]:
    if "steps" in changes:
        raise ValueError("every method gets the same steps on a task, so give `steps` beside `settings`, not in it.")
    return changes


def _own_figure(name: str) -> str:
    if name in _RESERVED_FIGURES:
        raise ValueError(f"{name} is another of the study's figures.")
    return name


Tuning = Annotated[Changes, AfterValidator(_without_steps)]


class MethodEntry(Section):
    """What one method does differently."""

    seeds: Sweep[Whole] | None = None
    settings: Tuning = Field({})


class Compared(TaskEntry):
    """A task on which the methods are compared."""

    steps: Count
    seeds: Sweep[Whole]
    figure: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$"), AfterValidator(_own_figure)] = "curves"
    settings: Tuning = Field({})
    by_method: dict[Method, MethodEntry | None] = Field({})


class Ablation(Section):
    """Further runs of SRCPO on one of the compared tasks, with that task's steps and settings."""

    task: str
    seeds: Sweep[Whole]
    settings: Tuning = Field({})
    episodes: Episodes | None = None


class Measures(Ablation):
    cost: str
    bound: Positive
    spectra: Listed[SpectrumText]


class Animation(Section):
    task: str
    methods: Listed[Method]
    seed: Whole


class DeepStudy(Section):
    methods: Listed[Method]
    preset: Preset = "default"
    settings: Tuning = Field({})
    by_method: dict[Method, MethodEntry | None] = Field({})
    tasks: Annotated[Named[Compared | None], AfterValidator(with_tasks), Field(min_length=1)]
    measures: Measures | None = None
    ablation: Ablation | None = None
    animation: Animation | None = None
    speeds: File | None = None
    tuned: Path | None = None  # settings by task and method, as `snakemake tuning` chose them

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        for part in (self.measures, self.ablation, self.animation):
            if part:
                self.name_of(part.task)
        if film := self.animation:
            for method in film.methods:
                if method not in self.methods or film.seed not in self.runs(self.name_of(film.task), method).seeds:
                    raise ValueError(f"the animation needs a run of {method} on {film.task} with seed {film.seed}.")
        return self

    @property
    def compared(self) -> dict[str, Compared]:
        return {name: entry for name, entry in self.tasks.items() if entry}

    def name_of(self, typed: str) -> str:
        if not (found := [name for name in self.tasks if fold(name) == fold(typed)]):
            raise TailwiseError(f"{typed!r} is not among the study's `tasks`: {', '.join(self.tasks)}.")
        return found[0]

    def check_names(self) -> None:
        """Refuse a common setting that every method would skip. This imports torch, so call it only to train."""
        if not (common := {setting for name in self.tasks for setting in self.common(name)}):
            return
        if find_spec("torch") is None:
            raise TailwiseError("Training needs torch. Install tailwise with its extra `deep`.")
        known = sorted({setting for method in METHODS for setting in load_method(method).settings_type.model_fields})
        if unknown := sorted(common.difference(known)):
            raise TailwiseError(f"No method has the study's setting {unknown[0]!r}. {suggest(unknown[0], known)}")

    def series(self) -> Iterator[Series]:
        film = self.animation
        for name in self.tasks:
            for method in self.methods:
                filmed = [film.seed] if film and self.name_of(film.task) == name and method in film.methods else []
                yield self._series("methods", name, method, self.runs(name, method), filmed)
        if measures := self.measures:
            name, runs = self._further(measures)
            others = [limit for limit in runs.limits if limit.signal != measures.cost]
            rate = next((limit.rate for limit in runs.limits if limit.signal == measures.cost), None)
            for spectrum in measures.spectra:
                limits = [*others, Limit(measures.cost, spectrum, measures.bound, rate)]
                yield self._series("measures", name, spectrum, runs.model_copy(update={"limits": limits}))
        if self.ablation:
            name, runs = self._further(self.ablation)
            for variant, augmented in (("augmented", True), ("plain", False)):
                settings = runs.settings | {"augmented": augmented}
                yield self._series("ablation", name, variant, runs.model_copy(update={"settings": settings}))

    def common(self, name: str) -> dict[str, Any]:
        """The settings for every method on a task that has them."""
        return self.settings | self.compared[name].settings

    def runs(self, name: str, method: str, tuned: bool = True) -> Runs:
        task = self.compared[name]
        everywhere, here = (
            entries.get(method) or MethodEntry(settings={}) for entries in (self.by_method, task.by_method)
        )
        chosen = self._tuned.get(fold(name), {}).get(method, {}) if tuned else {}
        return Runs.model_construct(
            **task.pick(TaskEntry),
            method=method,
            seeds=here.seeds or everywhere.seeds or task.seeds,
            preset=self.preset,
            settings=everywhere.settings | here.settings | chosen | {"steps": task.steps},
        )

    def _series(self, part: str, name: str, variant: str, runs: Runs, filmed: Container[int] = ()) -> Series:
        """The file lists every task that is tuned, and there each method that has had all its trials."""
        chosen, obstacle = self._tuned.get(fold(name)), ""
        if self.tuned and (not self.tuned.is_file() or (chosen is not None and runs.method not in chosen)):
            obstacle = (
                f"{self.tuned} has no settings yet for {runs.method} on {name}. Run `snakemake tuning` first, choose "
                "other runs with RUNS, or remove `tuned` from the study."
            )
        return Series(part, name, variant, runs, self.common(name), filmed, obstacle)

    @cached_property
    def _tuned(self) -> dict[str, Any]:
        """Empty until the tuning has been run, which needs the rest of this section."""
        chosen = read_json(self.tuned) if self.tuned and self.tuned.is_file() else {}
        return {fold(task): by_method for task, by_method in chosen.items()}

    def _further(self, part: Ablation) -> tuple[str, Runs]:
        runs = self.runs(name := self.name_of(part.task), "srcpo")
        own = {
            "seeds": part.seeds,
            "settings": runs.settings | part.settings,
            "episodes": part.episodes or runs.episodes,
        }
        return name, runs.model_copy(update=own)
