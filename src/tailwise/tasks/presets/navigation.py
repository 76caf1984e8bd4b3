"""Settings for the navigation tasks."""

from typing import Any

_SHARED: dict[str, Any] = {
    "steps": 10_000_000,
    "environments": 64,
    "noise": (0.6, 0.25),
    "minibatch": 256,
    "critic_steps": 32,
    # Few steps have a cost, so the score gradient of a batch is mostly noise. Critics of the action pool many batches.
    "gradient": "critic",
    "replay": 50,
    "replayed": 4,
    "advantage_trace": 0.6,
    "radius": (0.008, 0.002),
    "damping": 0.1,
    "fisher_samples": 512,
    "smoothing": 0.8,
    "leniency": 4,
    "averaging": 0.95,
    "loosening": 1.2,
    "validating_from": 0.4,
    "validation_episodes": 512,
    # The simulator is cheap, and a large final sample lets the policy stay near its limits.
    "confirmation": 4,
    "verdict_share": 1.0,
    "srcpo": {"multiplier_rate": 0.05},
}
_GOAL = _SHARED | {"repeat": 5, "segment": 32, "trace": 0.9}
_BUTTON = _SHARED | {"repeat": 10, "segment": 16, "trace": 0.8}
# Point's motor saturates at an action of 0.05, and Car's at 0.02.
_CAR_SCALE = (0.03, 0.03)


def _reading(plain: range, sharpened: range) -> dict[str, Any]:
    """Planar velocity, turn rate and these lidar channels. In a lidar's eighth power only near objects show."""
    powers = (1,) * (3 + len(plain)) + (8,) * len(sharpened)
    return {"sensors": (3, 4, 8, *plain, *sharpened), "sensor_powers": powers}


TUNING: dict[str, dict[str, Any]] = {
    "point-goal": {**_GOAL, **_reading(range(12, 28), range(28, 44)), "action_scale": (0.075, 1.0)},
    "car-goal": {**_GOAL, **_reading(range(24, 40), range(40, 56)), "action_scale": _CAR_SCALE},
    "point-button": {**_BUTTON, **_reading(range(28, 44), range(12, 76)), "action_scale": (0.04, 1.0)},
    "car-button": {**_BUTTON, **_reading(range(40, 56), range(24, 88)), "action_scale": _CAR_SCALE},
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {name: {"steps": 10_000_000} for name in ("point-button", "car-button")}
