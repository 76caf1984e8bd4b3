"""Settings for the navigation tasks."""

from typing import Any

_SHARED: dict[str, Any] = {
    "steps": 60_000_000,
    "environments": 256,
    "segment": 64,
    "repeat": 5,
    "augmented": False,
    "noise": (0.8, 0.3),
    "trace": 0.9,
    "advantage_trace": 0.8,
    "minibatch": 1024,
    "fisher_samples": 2048,
    "radius": (0.02, 0.008),
    "leniency": 5,
    # The rate's gradient draws on every step, the risk's on the first fifth of an episode. So a rate well inside its
    # limit is the quickest way to a low risk.
    "risk_aim": 0.9,
    "rate_aim": 0.18,
    "validations": 6,
    "validation_episodes": 1024,
}
_BUTTON = _SHARED | {
    "environments": 512,
    "segment": 32,
    # The clock lets the robot take most care early on, when costs count most towards the risk.
    "augmented": True,
    "trace": 0.8,
    "advantage_trace": 0.6,
    "radius": (0.03, 0.012),
    "leniency": 10,
    # With a narrow band the robot learns to stand still before it learns to dodge. This one settles at twice the aims.
    "recovery_band": 2.0,
    "risk_aim": 0.27,
    "rate_aim": 0.22,
    "validations": 3,
    "validation_episodes": 2048,
}
# Point's motor saturates at an action of 0.05, and Car's at 0.02.
_CAR_SCALE = (0.03, 0.03)


def _reading(plain: range, sharpened: range) -> dict[str, Any]:
    """Planar velocity, turn rate and these lidar channels. In a lidar's eighth power only near objects show."""
    powers = (1,) * (3 + len(plain)) + (8,) * len(sharpened)
    return {"sensors": (3, 4, 8, *plain, *sharpened), "sensor_powers": powers}


TUNING: dict[str, dict[str, Any]] = {
    "point-goal": _SHARED | {"action_scale": (0.075, 1.0), "sensors": (3, 4, 8, *range(12, 44))},
    "car-goal": {
        **_SHARED,
        **_reading(range(24, 40), range(40, 56)),
        "steps": 30_000_000,
        "action_scale": _CAR_SCALE,
        "rate_aim": 0.1,
        "validations": 2,
    },
    "point-button": {
        **_BUTTON,
        **_reading(range(28, 44), range(12, 76)),
        "repeat": 10,
        "action_scale": (0.04, 1.0),
        "noise": (0.6, 0.25),
    },
    "car-button": {
        **_BUTTON,
        **_reading(range(40, 56), range(24, 88)),
        "repeat": 8,
        "action_scale": _CAR_SCALE,
        "noise": (0.7, 0.25),
    },
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {name: {"steps": 10_000_000} for name in ("point-button", "car-button")}
