"""Settings for the gamble."""

from typing import Any

TUNING: dict[str, dict[str, Any]] = {
    "gamble": {
        "steps": 1_000_000,
        "environments": 1000,
        "segment": 10,
        "width": 16,
        "critic_width": 32,
        "critic_steps": 16,
        "noise": (0.5, 0.1),
        "radius": (0.05, 0.005),
        "fisher_samples": 512,
        "recovery_band": 0.05,
        "risk_aim": 0.97,
        "beta_spread": 0.02,
        "validations": 4,
        "validation_episodes": 20_000,
    },
}
