"""What each baseline changes in a task's settings."""

from typing import Any

TUNING: dict[str, dict[str, dict[str, Any]]] = {}
PUBLISHED: dict[str, dict[str, dict[str, Any]]] = {}
