"""What each baseline changes in a task's settings. docs/baselines.md says how these were chosen."""

from typing import Any

Amendments = dict[str, dict[str, Any]]

_SMALL: dict[str, Any] = {"steps": 100_000, "environments": 200, "segment": 5, "validation_episodes": 2000}
# Undiscounted, the cost still to come from visited states is well below that of the whole episode.
_GAMBLE: Amendments = {
    "wcsac": _SMALL | {"risk_aim": 0.8, "decisions_per_step": 100, "multiplier_rate": 0.01},
    "cvar-cpo": _SMALL | {"steps": 170_000, "risk_aim": 0.75, "multiplier_rate": 0.05, "first_multiplier": 6},
    "cppo": _SMALL | {"risk_aim": 0.85, "multiplier_rate": 0.1, "first_multiplier": 6},
    "sdac": _SMALL | {"risk_aim": 0.8, "radius": (0.02, 0.002)},
    "sdpo": _SMALL | {"risk_aim": 0.68},
}

TUNING: dict[str, Amendments] = {"gamble": _GAMBLE}
PUBLISHED: dict[str, Amendments] = {}
