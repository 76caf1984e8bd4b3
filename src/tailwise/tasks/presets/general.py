"""Settings for an environment of which nothing is known but its sizes."""

import math
from typing import Any

import numpy as np

from tailwise.deep.task import Task

_AIM = 0.7
_HOLD, _LONG_HOLD = 4, 10
_LEAST_DECISIONS = 50  # in an episode, for holding actions to be tried
_SHORT = 100  # steps in an episode whose reward needs no discount
# The worst episode of early training is often very bad, and it can take this many episodes to rule out its like.
# Long episodes get fewer, and their policy a wider margin instead.
_FINAL_EPISODES, _FINAL_STEPS = 6000, 3_000_000
# With many sensors, one batch says little about what leads to a cost. Critics of the action pool many batches, and
# learn their slope well if the actions are few. They need wide noise to the end, and the pressure of the limit early.
_MANY, _FEW = 32, 3
_THROUGH_CRITICS: dict[str, Any] = {
    "gradient": "critic",
    "replay": 30,
    "replayed": 3,
    "trace": 0.85,
    "width": 128,
    "critic_width": 128,
    "critic_steps": 64,
    "smoothing": 0.8,
    "noise": (0.7, 0.15),
    "radius": (0.012, 0.003),
    "damping": 0.1,
    # Such a policy answers its multiplier slowly. A quick one overshoots, until the policy all but stops.
    "multiplier_rate": 0.05,
    "risk_aim": 0.8,
    "leniency": 3,
    "start_clear": False,
    "race_updates": 20,
    "validation_episodes": 100,
}


def general_tuning(task: Task, rows: int) -> dict[str, Any]:
    """For `rows` copies of the environment."""
    length, long = task.episode_length, task.episode_length > _SHORT
    many_sensors = long and not task.discrete and task.action_size <= _FEW and task.observation_size >= _MANY
    # A batch holds several episodes, since each gives one sample of the risk.
    segment = _HOLD * -(-max(4096, 8 * length) * (1 + many_sensors) // (_HOLD * rows))
    steps = round((630 if many_sensors else 420) * task.action_width**0.25) * segment * rows
    # Two methods limit the mean over visited states of the risk still to come, which is this share of an episode's.
    totals = np.cumsum(task.discount ** np.arange(length))
    from_visited = {"risk_aim": round(_AIM * float(totals.mean() / totals[-1]), 3)}
    return {
        "steps": steps,
        "patience": 60,
        "environments": rows,
        "segment": segment,
        # Holding an action makes the noise explore further, and the discount look further ahead.
        "repeats": (1, _HOLD, _LONG_HOLD) if length >= _HOLD * _LEAST_DECISIONS and not task.masked else None,
        # With a shorter sight, a robot learns to lunge and fall.
        "decision_discount": 0.996 if long else 1.0,
        "cost_discount": 0.99 if long else 1.0,
        "least_deviation": 1e-8,
        "noise": (round(min(1.2 / math.sqrt(task.action_width), 0.7), 2), 0.08),
        "noise_evidence": 1.5,
        "averaging": 0.92,
        "trace": 0.95,
        "advantage_trace": 0.9,
        "critic_steps": 96 if long else 48,
        "minibatch": 256,
        "radius": (0.02, 0.006),
        "damping": 0.2,
        "risk_aim": _AIM,
        # Early caution would settle on doing nothing, before the policy has learned what it is for.
        # But with no limit at all, a robot runs so fast that the only way back it can see is to fall.
        "leniency": 6,
        "lenient_until": 0.7,
        "start_clear": True,
        "loosening": 1.4,
        "validations": 10,
        "validating_from": 0.3,
        "validation_episodes": max(judging_episodes(length) // 4, 32),
        "confirmation": 4,
        "verdict_share": round(min(max(min(_FINAL_EPISODES * length, _FINAL_STEPS) / steps, 0.5), 2.0), 2),
        "srcpo": {"multiplier_rate": 0.08} | (_THROUGH_CRITICS if many_sensors else {}),
        "wcsac": from_visited,
        "sdpo": from_visited,
    }


def judging_episodes(length: int) -> int:
    """How many to judge a policy on: about 100,000 steps."""
    return min(max(100_000 // length, 100), 5000)
