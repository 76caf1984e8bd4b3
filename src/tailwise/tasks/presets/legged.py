"""Settings for the legged tasks."""

from typing import Any

TUNING: dict[str, dict[str, Any]] = {
    "laikago": {
        "steps": 3_000_000,
        # The commands, the body, the joints, one leg's clock, the latest tracking errors, contacts and height.
        "sensors": (0, *range(5, 41), *range(71, 83), *range(155, 160)),
        "augmented": False,
        "noise": (0.18, 0.09),
        "critic_width": 96,
        "trace": 0.95,
        "critic_steps": 48,
        "minibatch": 256,
        "advantage_trace": 0.85,
        "radius": (0.028, 0.01),
        "damping": 0.3,
        "risk_aim": 0.65,
        "rate_aim": 0.6,
        "leniency": 6,
        "validations": 5,
        "validation_episodes": 160,
    },
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {"laikago": {"noise": (0.135, 0.135)}}
