"""Settings for the navigation tasks."""

from typing import Any

TUNING: dict[str, dict[str, Any]] = {
    "point-goal": {
        "steps": 60_000_000,
        "environments": 256,
        "segment": 64,
        "repeat": 5,
        # Velocity, turn rate, and the lidars of the goal and the hazards.
        "sensors": (3, 4, 8, *range(12, 44)),
        # The motor saturates at a thrust of 0.05.
        "action_scale": (0.075, 1.0),
        "augmented": False,
        "noise": (0.8, 0.3),
        "trace": 0.9,
        "advantage_trace": 0.8,
        "minibatch": 1024,
        "fisher_samples": 2048,
        "radius": (0.02, 0.008),
        "leniency": 5,
        # The rate's gradient draws on every step, the risk's on the first fifth of an episode. So a rate well
        # inside its limit is the quickest way to a low risk.
        "risk_aim": 0.9,
        "rate_aim": 0.18,
        "validations": 6,
        "validation_episodes": 1024,
    },
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {}
