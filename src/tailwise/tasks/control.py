"""The built-in tasks for deep learners, by name. A task's code is imported only when it is asked for."""

import dataclasses
import pkgutil
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tailwise.errors import TailwiseError
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.presets import presets_for

if TYPE_CHECKING:
    from tailwise.deep.task import Task
    from tailwise.risk import LimitLike, Measure

TASKS = {
    "laikago": "legged.laikago:LAIKAGO",
    "cassie": "legged.cassie:CASSIE",
    "point-goal": "navigation.arena:POINT_GOAL",
    "car-goal": "navigation.arena:CAR_GOAL",
    "point-button": "navigation.arena:POINT_BUTTON",
    "car-button": "navigation.arena:CAR_BUTTON",
    "gamble": "gamble:GAMBLE",
}


def task_name(typed: str) -> str:
    if (name := typed.strip().lower().replace("_", "-")) not in TASKS:
        raise TailwiseError(f"There is no built-in task {typed!r}. Choose from: {', '.join(TASKS)}.")
    return name


def task_address(name: str) -> str:
    """Where a built-in task is defined, without its presets, as `module:attribute`."""
    return f"{__package__}.{TASKS[task_name(name)]}"


def load_task(name: str) -> "Task":
    try:
        task: Task = pkgutil.resolve_name(task_address(name))
    except ModuleNotFoundError as error:
        if "pybullet" in str(error.name):
            error.add_note(f"{name} needs PyBullet, from the extra `legged`: install tailwise[legged].")
        raise
    presets = presets_for(task.name)
    return dataclasses.replace(task, tuning=presets["tuning"], published=presets["published"])


def make_task(
    name: str,
    limits: "Iterable[LimitLike]" = (),
    *,
    objective: "Measure | str | None" = None,
    rates: Mapping[str, float] | None = None,
    most_costs: Mapping[str, float] | None = None,
    **environment: Any,
) -> "Task":
    """A built-in task with some of its limits replaced, or gym:ID with these limits.

    `environment` holds `gym_task`'s env_args, discount and episode_length; None stands for one that is not given.
    """
    from tailwise.risk import Objective, as_limits

    checked = as_limits(limits, least=0)
    given = {key: value for key, value in environment.items() if value not in (None, {})}
    if name.startswith(GYM_PREFIX):
        from tailwise.tasks.gym_task import gym_task

        task = gym_task(name, checked, **given)
    elif re.search(r"-v\d+$", name):
        raise TailwiseError(f"For a Gymnasium environment, write {GYM_PREFIX}{name}.")
    elif given:
        raise TailwiseError(f"{next(iter(given))} does not apply to a built-in task.")
    else:
        task = load_task(name).with_limits((limit.signal, limit.measure, limit.bound) for limit in checked)
    task = task.with_rates({limit.signal: limit.rate for limit in checked if limit.rate} | dict(rates or {}))
    return dataclasses.replace(task, objective=Objective(objective or "mean"), most_costs=dict(most_costs or {}))
