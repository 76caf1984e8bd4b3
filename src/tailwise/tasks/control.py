"""The built-in tasks for deep learners, by name. A task's code is imported only when it is asked for."""

import pkgutil
from typing import TYPE_CHECKING

from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.deep.task import Task

_PLACES = {"laikago": "legged.laikago:LAIKAGO", "point-goal": "navigation.arena:POINT_GOAL", "gamble": "gamble:GAMBLE"}


def task_address(name: str) -> str:
    """Where a built-in task is defined, as `module:attribute`."""
    if (place := _PLACES.get(name.strip().lower().replace("_", "-"))) is None:
        raise TailwiseError(f"There is no built-in task {name!r}. Choose from: {', '.join(_PLACES)}.")
    return f"{__package__}.{place}"


def load_task(name: str) -> "Task":
    task: Task = pkgutil.resolve_name(task_address(name))
    return task
