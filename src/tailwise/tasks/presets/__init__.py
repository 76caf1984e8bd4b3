"""Settings tuned for the built-in tasks.

They stand apart from the tasks, so that a pipeline job depends on its own values and not on those of every other run.
"""

from typing import Any

from tailwise.tasks.presets import baselines, gamble, legged, navigation

_TUNING = gamble.TUNING | legged.TUNING | navigation.TUNING
_PUBLISHED = legged.PUBLISHED | navigation.PUBLISHED


def presets_for(task: str, method: str | None = None) -> dict[str, dict[str, Any]]:
    """A task's `tuning` and `published`, with the amendments for one method or for all."""
    amendments = {name: own for name, own in baselines.TUNING.get(task, {}).items() if method in (None, name)}
    return {"tuning": _TUNING.get(task, {}) | amendments, "published": _PUBLISHED.get(task, {})}
