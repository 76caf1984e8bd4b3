"""Settings tuned for the built-in tasks.

They stand apart from the tasks, so that a pipeline job depends on its own values and not on those of every other run.
"""

from typing import Any

from tailwise.tasks.presets import baselines, gamble, legged, navigation

_TUNING = gamble.TUNING | legged.TUNING | navigation.TUNING
_PUBLISHED = legged.PUBLISHED | navigation.PUBLISHED


def presets_for(task: str, method: str | None = None) -> dict[str, dict[str, Any]]:
    """A task's `tuning` and `published`, with the amendments for one method or for all."""
    presets = {"tuning": (_TUNING, baselines.TUNING), "published": (_PUBLISHED, baselines.PUBLISHED)}
    return {
        name: shared.get(task, {}) | {key: own for key, own in amended.get(task, {}).items() if method in (None, key)}
        for name, (shared, amended) in presets.items()
    }
