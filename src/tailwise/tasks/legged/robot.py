"""What the walking task needs to know of a robot."""

from collections.abc import Callable
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from tailwise.arrays import Floats


@dataclass(frozen=True)
class Robot:
    """Arrays have one entry per joint, in the order of the model's links, unless they say otherwise."""

    model: Callable[[], Element]  # the URDF
    feet: tuple[int, ...]  # link numbers
    zero_angles: Floats  # the task's joint angles when the model's are zero
    base_drop: float  # how far the task's base frame lies below the model's

    substeps: int
    stiffness: float
    max_torque: float

    nominal: Floats
    action_range: Floats
    lowest_target: Floats
    highest_target: Floats
    smoothing: float
    gait: Callable[[Floats], Floats]  # leg phases (n, legs) -> offsets of the targets (n, joints)

    phases: Floats  # of each leg, at the start
    forward_speeds: tuple[float, float]
    min_height: float
    start_height: float
    start_noise: float
