"""The section `policies` of params.yaml, and what other studies share with it. Nothing here may import torch."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from tailwise.deep.methods import method_name
from tailwise.pipeline.section import (
    Count,
    Discount,
    Horizon,
    Limits,
    MeasureText,
    Named,
    Section,
    Sweep,
    Whole,
    fold,
    typed,
)
from tailwise.studies.source import Source, Spec, Surroundings
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.control import make_task, task_address, task_name

if TYPE_CHECKING:
    from tailwise.deep.task import Task

_FOR_ENVIRONMENTS = {"env_args", "discount", "episode_length", "depends_on"}


def typed_settings(given: dict[str, Any]) -> dict[str, Any]:
    changes = {fold(name): typed(value) for name, value in given.items()}
    if "method" in changes:
        raise ValueError("the method is not one of the `settings`; it has a key of its own.")
    # 2.5e6 and 2_500_000 must give one run.
    return {
        name: int(each) if isinstance(each, float) and each.is_integer() else each for name, each in changes.items()
    }


Method = Annotated[str, AfterValidator(method_name)]
Preset = Annotated[Literal["default", "paper"], BeforeValidator(fold)]
Changes = Annotated[dict[str, Any], AfterValidator(typed_settings)]  # the learner checks them before it trains
Episodes = Annotated[Whole, Field(ge=2)]


class Goal(Section):
    """What a policy is trained for, where it is not the task's own. The keys are the options of `tailwise train`."""

    objective: MeasureText | None = None
    limits: Limits = Field([])
    most_cost: dict[str, float] = Field({})
    discount: Discount | None = None
    episode_length: Horizon | None = None


class TaskSource(Source, Goal):
    """A task as its jobs are told it."""

    AS_TABLE: ClassVar[bool] = False

    def modules(self) -> list[str]:
        return super().modules() if self.is_code else [task_address(self.spec).partition(":")[0]]

    def load(self) -> "Task":
        environment = self.model_dump(include={"env_args", "discount", "episode_length"})
        return make_task(self.spec, self.limits, objective=self.objective, most_costs=self.most_cost, **environment)


class TaskEntry(Surroundings, Goal):
    """A task, and how policies are judged on it. The task is the entry's name, unless `task` gives another."""

    task: Spec = ""
    episodes: Episodes | None = None
    evaluation_seed: Whole = 0
    cores: Count = 1  # for one training

    def source(self) -> TaskSource:
        return TaskSource(spec=self.task, **self.pick(Surroundings, Goal))


Entry = TypeVar("Entry", bound=TaskEntry)


def with_tasks(entries: dict[str, Entry | None]) -> dict[str, Entry]:
    """The entries that are not null, each with its task checked. A built-in's name gets its usual spelling."""
    checked: dict[str, Entry] = {}
    for name, given in entries.items():
        if given is None:
            continue
        task = given.task or TypeAdapter(Spec).validate_python(name)
        entry = given.model_copy(update={"task": task if task.startswith(GYM_PREFIX) else task_name(task)})
        if not entry.source().is_code and (unused := sorted(given.model_fields_set & _FOR_ENVIRONMENTS)):
            raise ValueError(f"{name} is a built-in task, so `{unused[0]}` has no use.")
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
