"""The section `policies` of params.yaml, and what the study shares with it. Nothing here may import torch."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailwise.deep.methods import method_name
from tailwise.pipeline.constraints.settings import SpectrumText
from tailwise.pipeline.reward_free.options import Discount, Horizon
from tailwise.pipeline.reward_free.problem import Source
from tailwise.pipeline.section import EnvArgs, File, Named, Positive, Section, Several, Sweep, Whole, fold, typed
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.control import task_name

_FOR_ENVIRONMENTS = {"env_args", "discount", "episode_length", "depends_on"}


def _changes(given: dict[str, Any]) -> dict[str, Any]:
    changes = {fold(name): typed(value) for name, value in given.items()}
    if "method" in changes:
        raise ValueError("the method is not one of the `settings`; it has a key of its own.")
    return changes


Method = Annotated[str, AfterValidator(method_name)]
Preset = Annotated[Literal["default", "paper"], BeforeValidator(fold)]
Changes = Annotated[dict[str, Any], AfterValidator(_changes)]  # the learner checks them before it trains
Episodes = Annotated[Whole, Field(ge=2)]


class Limit(Section):
    """It may be written as a list, or on one line: `wang:1.0 2.5`."""

    spectrum: SpectrumText
    bound: Positive
    rate: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        parts = given.split() if isinstance(given, str) else given
        if isinstance(parts, list) and len(parts) not in (2, 3):
            raise ValueError("write a limit as [SPECTRUM, BOUND], or for your own environment [SPECTRUM, BOUND, RATE].")
        return dict(zip(cls.model_fields, parts, strict=False)) if isinstance(parts, list) else parts


class TaskEntry(Section):
    """A task, and how policies are judged on it. The task is the entry's name, unless `task` gives another."""

    task: str = ""
    limits: dict[str, Limit] = Field({})
    env_args: EnvArgs = Field({})
    discount: Discount = 1.0
    episode_length: Horizon | None = None
    depends_on: Several[File] = Field([])
    episodes: Episodes | None = None
    evaluation_seed: Whole = 0

    @property
    def is_built_in(self) -> bool:
        return not self.task.startswith(GYM_PREFIX)

    def environment(self) -> Source:
        return Source(spec=self.task, env_args=self.env_args, depends_on=self.depends_on)


Entry = TypeVar("Entry", bound=TaskEntry)


def with_tasks(entries: dict[str, Entry | None]) -> dict[str, Entry]:
    """The entries that are not null, each with its task checked. A built-in's name gets its usual spelling."""
    checked: dict[str, Entry] = {}
    for name, given in entries.items():
        if given is None:
            continue
        task = (given.task or name).strip()
        is_users = task.casefold().startswith(GYM_PREFIX)
        entry = given.model_copy(
            update={"task": GYM_PREFIX + task[len(GYM_PREFIX) :].strip() if is_users else task_name(task)}
        )
        if is_users and not entry.limits:
            raise ValueError(f"{name} needs `limits`, such as `limits: {{cost: [cvar:0.75, 25]}}`.")
        if is_users:
            entry.environment()
        elif unused := sorted(given.model_fields_set & _FOR_ENVIRONMENTS):
            raise ValueError(f"{name} is a built-in task, so `{unused[0]}` has no use.")
        elif any(limit.rate for limit in entry.limits.values()):
            raise ValueError(f"{name} is a built-in task, whose limits on rates are fixed.")
        if (key := name if given.task else entry.task) in checked:
            raise ValueError(f"{key} is given twice.")
        checked[key] = entry
    return checked


class Runs(TaskEntry):
    """Runs of one method on one task, which differ in their seeds."""

    method: Method = "srcpo"
    seeds: Sweep[Whole] = Field([0])
    preset: Preset = "default"
    settings: Changes = Field({})


Policies = Annotated[Named[Runs | None], AfterValidator(with_tasks)]
