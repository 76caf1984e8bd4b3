"""Settings for the legged tasks."""

from typing import Any

_BOTH: dict[str, Any] = {
    "steps": 5_000_000,
    "augmented": False,
    "critic_width": 96,
    "trace": 0.95,
    "critic_steps": 48,
    "minibatch": 256,
    "advantage_trace": 0.85,
    "radius": (0.028, 0.01),
    "damping": 0.3,
    "leniency": 6,
    "averaging": 0.92,
    "validation_episodes": 160,
    # One fall in 160 episodes uses up a limit, so it takes many episodes to show that it is kept.
    "confirmation": 4,
    "verdict_share": 0.4,
}

TUNING: dict[str, dict[str, Any]] = {
    "laikago": {
        **_BOTH,
        # The commands, the body, the joints, one leg's clock, the latest tracking errors, contacts and height.
        "sensors": (0, *range(5, 41), *range(71, 83), *range(155, 160)),
        # Falls are too rare to learn from once the noise fades. While it stays, the mean action keeps a margin.
        "noise": (0.17, 0.17),
        "validations": 5,
        # Even without its noise it falls now and then, so training must leave a wide margin.
        "risk_aim": 0.6,
        # Most batches have no fall. Their estimates alone would keep the multipliers too low.
        "srcpo": {"multiplier_rate": 0.03, "smoothing": 0.95},
    },
    "cassie": {
        **_BOTH,
        # The same without the tracking errors, which its motors turn into joint speeds.
        "sensors": (0, 5, 6, 7, *range(9, 37), *range(129, 132)),
        "noise": (0.14, 0.06),
        "validations": 4,
    },
}

# What the paper sets differently for each task.
PUBLISHED: dict[str, dict[str, Any]] = {name: {"noise": (0.135, 0.135)} for name in TUNING}
