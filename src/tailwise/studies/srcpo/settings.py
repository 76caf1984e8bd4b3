"""The section `study` of params.yaml. docs/study.md describes each key."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from tailwise.deep.methods import METHODS, load_method
from tailwise.errors import TailwiseError
from tailwise.pipeline.section import Count, File, Listed, Named, Positive, Section, SpectrumText, Sweep, Whole, fold
from tailwise.risk import Limit
from tailwise.studies.trainings.runs import Series
from tailwise.studies.trainings.settings import Changes, Episodes, Method, Preset, Runs, TaskEntry, with_tasks
from tailwise.tabular.names import suggest

_RESERVED_FIGURES = {"ablation", "figure4", "figure5", "figure8", "outcomes"}


def without_steps(changes: dict[str, Any]) -> dict[str, Any]:
    if "steps" in changes:
        raise ValueError("every method gets the same steps on a task, so give `steps` beside `settings`, not in it.")
    return changes


def setting_names(method: str) -> list[str]:
    if find_spec("torch") is None:
        raise TailwiseError("Training needs torch. Install tailwise with its extra `deep`.")
    return list(load_method(method).settings_type.model_fields)


def _own_figure(name: str) -> str:
    if name in _RESERVED_FIGURES:
        raise ValueError(f"{name} is another of the study's figures.")
    return name


Tuning = Annotated[Changes, AfterValidator(without_steps)]
Choices = Mapping[str, Mapping[str, Mapping[str, Any]]]  # tuned settings, by task and method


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
        if common := {setting for name in self.tasks for setting in self.common(name)}:
            known = sorted({setting for method in METHODS for setting in setting_names(method)})
            if unknown := sorted(common.difference(known)):
                raise TailwiseError(f"No method has the study's setting {unknown[0]!r}. {suggest(unknown[0], known)}")

    def series(self, tuned: Choices | None = None) -> Iterator[Series]:
        film, tuned = self.animation, tuned or {}
        for name in self.tasks:
            for method in self.methods:
                filmed = [film.seed] if film and self.name_of(film.task) == name and method in film.methods else []
                runs = self.runs(name, method, tuned.get(name, {}).get(method))
                yield Series("methods", name, method, runs, self.common(name), filmed)
        if measures := self.measures:
            name, runs = self._further(measures, tuned)
            others = [limit for limit in runs.limits if limit.signal != measures.cost]
            rate = next((limit.rate for limit in runs.limits if limit.signal == measures.cost), None)
            for spectrum in measures.spectra:
                limits = [*others, Limit(measures.cost, spectrum, measures.bound, rate)]
                yield Series("measures", name, spectrum, runs.model_copy(update={"limits": limits}), self.common(name))
        if self.ablation:
            name, runs = self._further(self.ablation, tuned)
            for variant, augmented in (("augmented", True), ("plain", False)):
                settings = runs.settings | {"augmented": augmented}
                yield Series(
                    "ablation", name, variant, runs.model_copy(update={"settings": settings}), self.common(name)
                )

    def common(self, name: str) -> dict[str, Any]:
        """The settings for every method on a task that has them."""
        return self.settings | self.compared[name].settings

    def runs(self, name: str, method: str, tuned: Mapping[str, Any] | None = None) -> Runs:
        task = self.compared[name]
        everywhere, here = (
            entries.get(method) or MethodEntry(settings={}) for entries in (self.by_method, task.by_method)
        )
        return Runs.model_construct(
            **task.pick(TaskEntry),
            method=method,
            seeds=here.seeds or everywhere.seeds or task.seeds,
            preset=self.preset,
            settings=everywhere.settings | here.settings | dict(tuned or {}) | {"steps": task.steps},
        )

    def _further(self, part: Ablation, tuned: Choices) -> tuple[str, Runs]:
        name = self.name_of(part.task)
        runs = self.runs(name, "srcpo", tuned.get(name, {}).get("srcpo"))
        own = {
            "seeds": part.seeds,
            "settings": runs.settings | part.settings,
            "episodes": part.episodes or runs.episodes,
        }
        return name, runs.model_copy(update=own)
