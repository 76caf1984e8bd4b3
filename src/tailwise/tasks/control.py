"""The built-in tasks for deep learners, by name. A task's code is imported only when it is asked for."""

import dataclasses
import pkgutil
from typing import TYPE_CHECKING

from tailwise.errors import TailwiseError
from tailwise.tasks.presets import presets_for

if TYPE_CHECKING:
    from tailwise.deep.task import Task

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
    task: Task = pkgutil.resolve_name(task_address(name))
    presets = presets_for(task.name)
    return dataclasses.replace(task, tuning=presets["tuning"], published=presets["published"])
