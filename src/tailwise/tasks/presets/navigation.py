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
# Point's motor saturates at an action of 0.05, and Car's at 0.02.
_POINT = _SHARED | {"action_scale": (0.075, 1.0)}
_CAR = _SHARED | {"action_scale": (0.03, 0.03)}
# Planar velocity and turn rate. The policies also read every lidar but the vase's.
_MOTION = (3, 4, 8)

TUNING: dict[str, dict[str, Any]] = {
    "point-goal": _POINT | {"sensors": (*_MOTION, *range(12, 44))},
    "car-goal": _CAR | {"sensors": (*_MOTION, *range(24, 56))},
    "point-button": _POINT | {"sensors": (*_MOTION, *range(12, 76))},
    "car-button": _CAR | {"sensors": (*_MOTION, *range(24, 88))},
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {name: {"steps": 10_000_000} for name in ("point-button", "car-button")}
