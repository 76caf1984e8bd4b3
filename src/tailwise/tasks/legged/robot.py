"""What the walking task needs to know of a robot."""

from collections.abc import Callable
from dataclasses import dataclass

from tailwise.arrays import Floats
from tailwise.tasks.legged.world import World


@dataclass(frozen=True)
class Robot:
    """Arrays have one entry per driven joint, unless they say otherwise."""

    world: type[World]
    zero_angles: Floats  # the task's joint angles when the model's are zero
    base_drop: float  # how far the task's base frame lies below the model's

    aim: Callable[[Floats, Floats], Floats]  # leg phases (n, legs) and actions (n, joints) -> targets (n, joints)
    lowest_target: Floats
    highest_target: Floats
    smoothing: float

    phases: Floats  # of each leg, at the start
    forward_speeds: tuple[float, float]
    min_height: float
