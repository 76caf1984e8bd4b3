"""What each baseline changes in a task's settings. docs/baselines.md says how these were chosen."""

from typing import Any

Amendments = dict[str, dict[str, Any]]

_SMALL: dict[str, Any] = {"steps": 100_000, "environments": 200, "segment": 5, "validation_episodes": 2000}
# Undiscounted, the cost still to come from visited states is well below that of the whole episode.
_GAMBLE: Amendments = {
    "wcsac": _SMALL | {"risk_aim": 0.8, "decisions_per_step": 100, "multiplier_rate": 0.01},
    # A quick multiplier swings the policy to always gambling, where the noise no longer finds a way back.
    "cvar-cpo": {
        **_SMALL,
        "steps": 220_000,
        "noise": (0.6, 0.4),
        "radius": (0.005, 0.003),
        "risk_aim": 0.75,
        "multiplier_rate": 0.013,
        "first_multiplier": 3.5,
    },
    "cppo": _SMALL | {"risk_aim": 0.85, "multiplier_rate": 0.1, "first_multiplier": 6},
    "sdac": _SMALL | {"risk_aim": 0.8, "radius": (0.02, 0.002)},
    "sdpo": _SMALL | {"risk_aim": 0.68},
}

_NAVIGATION: Amendments = {
    "wcsac": {"noise": None, "risk_aim": 0.7, "leniency": 2, "first_multiplier": 0.1, "minibatch": 256},
    "cvar-cpo": {"risk_aim": 0.7, "leniency": 1, "first_multiplier": 4, "multiplier_rate": 0.012},
    # CPPO charges a step for its whole episode, so it needs long segments.
    "cppo": {
        "risk_aim": 0.6,
        "leniency": 1,
        "first_multiplier": 20,
        "multiplier_rate": 0.05,
        "environments": 16,
        "segment": 100,
    },
    "sdac": {"risk_aim": 0.8, "leniency": 4},
    "sdpo": {"risk_aim": 0.7, "leniency": 5, "barrier": 0.03, "policy_steps": 5},
}
_LEGGED: Amendments = {
    # Quick multipliers grow huge while the robot still falls, when the worst atoms show no way out.
    "wcsac": {
        "noise": None,
        "first_multiplier": 0.05,
        "multiplier_rate": 1.5e-4,
        "decisions_per_step": 40,
        "polyak": 0.03,
    },
    "cvar-cpo": {"first_multiplier": 0.5, "multiplier_rate": 0.012},
    "cppo": {"first_multiplier": 0.3, "multiplier_rate": 0.005},
    "sdpo": {"barrier": 0.03, "policy_steps": 5},
}

TUNING: dict[str, Amendments] = {
    "gamble": _GAMBLE,
    **dict.fromkeys(("point-goal", "car-goal", "point-button", "car-button"), _NAVIGATION),
    # Learned noise starts wide, so WCSAC-D gets a narrower range.
    "laikago": _LEGGED | {"wcsac": _LEGGED["wcsac"] | {"action_scale": (0.3,) * 12}},
    "cassie": _LEGGED | {"wcsac": _LEGGED["wcsac"] | {"action_scale": (0.3,) * 10}},
}
