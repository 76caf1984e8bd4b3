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

_HELD: dict[str, Any] = {"repeat": 10, "segment": 16}
# PPO learns too slowly within the trust region's radius.
_PPO: dict[str, Any] = {"radius": (0.02, 0.008)}
_GOAL: Amendments = {
    "wcsac": _HELD
    | {"noise": None, "decisions_per_step": 16, "first_multiplier": 0.03, "risk_aim": 0.7, "leniency": 2},
    "cvar-cpo": _PPO | {"risk_aim": 0.75, "leniency": 1, "first_multiplier": 4, "multiplier_rate": 0.008},
    "cppo": {
        **_PPO,
        # It charges a step for its whole episode, so it needs long segments.
        "repeat": 10,
        "environments": 16,
        "segment": 100,
        "trace": 0.8,
        "risk_aim": 0.65,
        "leniency": 1,
        "first_multiplier": 20,
        "multiplier_rate": 0.03,
    },
    "sdac": _HELD | {"trace": 0.8, "risk_aim": 0.8, "leniency": 8},
    "sdpo": _PPO | {"risk_aim": 0.7, "leniency": 5, "barrier": 0.03, "policy_steps": 5},
}
_BUTTON: Amendments = {
    "wcsac": _GOAL["wcsac"] | {"multiplier_rate": 1e-3, "risk_aim": 0.45, "leniency": 6},
    "cvar-cpo": _GOAL["cvar-cpo"] | {"first_multiplier": 20, "multiplier_rate": 0.012},
    "cppo": _GOAL["cppo"] | {"risk_aim": 0.45, "multiplier_rate": 0.05},
    "sdac": _GOAL["sdac"] | {"leniency": 12},
    "sdpo": _GOAL["sdpo"] | {"risk_aim": 0.8, "leniency": 12},
}

_LEGGED: Amendments = {
    "wcsac": {
        "noise": None,
        # With less noise the critics cannot tell what an action does.
        "entropy": 0.3,
        # Quick multipliers grow huge while the robot still falls, when the worst atoms show no way out.
        "first_multiplier": 0.1,
        "multiplier_rate": 5e-5,
        "decisions_per_step": 40,
        "polyak": 0.03,
    },
    "cvar-cpo": {"first_multiplier": 0.5, "multiplier_rate": 0.012},
    "cppo": {"first_multiplier": 0.3, "multiplier_rate": 0.005},
    # With long traces, later noise drowns the effect of the action, and Cassie learns to fall sooner.
    "sdac": {
        "noise": (0.6, 0.45),
        "radius": (0.015, 0.006),
        "trace": 0.3,
        "critic_steps": 96,
        "replay": 25,
        "replayed": 3,
    },
    "sdpo": {
        "noise": (0.6, 0.45),
        "radius": (0.015, 0.008),
        "trace": 0.6,
        "critic_steps": 96,
        "barrier": 0.03,
        "policy_steps": 5,
    },
}


def _legged(joints: int) -> Amendments:
    """A critic of the action learns its slope from wide noise, which needs a narrow range of actions."""
    return _LEGGED | {name: _LEGGED[name] | {"action_scale": (0.3,) * joints} for name in ("wcsac", "sdac", "sdpo")}


TUNING: dict[str, Amendments] = {
    "gamble": _GAMBLE,
    **dict.fromkeys(("point-goal", "car-goal"), _GOAL),
    **dict.fromkeys(("point-button", "car-button"), _BUTTON),
    "laikago": _legged(12),
    "cassie": _legged(10),
}
