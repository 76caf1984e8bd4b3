"""How a deep job is told its task. Every training is hashed on this module."""

import pkgutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tailwise.deep.task import Task


class TaskSource(BaseModel):
    """`address` is that of a task, or, if there are `arguments`, of a function that makes one."""

    address: str
    arguments: dict[str, Any] | None = None
    limits: list[tuple[str, str, float]] = []  # in place of the task's own
    files: list[Path] = []  # that the environment reads; they are here to be hashed

    def load(self) -> Task:
        found = pkgutil.resolve_name(self.address)
        task: Task = found if self.arguments is None else found(**self.arguments)
        return task.with_limits(self.limits)
