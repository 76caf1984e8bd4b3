"""What each baseline changes in a task's settings. docs/baselines.md says how these were chosen."""

from typing import Any

Amendments = dict[str, dict[str, Any]]

# Undiscounted, the cost still to come from visited states is well below that of the whole episode.
_GAMBLE: Amendments = {
    "wcsac": {"risk_aim": 0.8, "decisions_per_step": 100, "first_multiplier": 1.0, "multiplier_rate": 0.01},
    "cvar-cpo": {"risk_aim": 0.8, "radius": (0.005, 0.002), "first_multiplier": 10},
    "cppo": {"radius": (0.005, 0.002), "first_multiplier": 10},
    "sdpo": {"risk_aim": 0.68},
}

TUNING: dict[str, Amendments] = {"gamble": _GAMBLE}
PUBLISHED: dict[str, Amendments] = {}
