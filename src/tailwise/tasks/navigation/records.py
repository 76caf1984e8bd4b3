"""An arena is one record, which holds its task's plan and its whole state. So the kernels share no constants.

Objects are numbered in the order in which they are placed and scanned. The robot is object 0.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.tasks.navigation.rules import BINS

Records = NDArray[Any]

KINDS = ("buttons", "goal", "hazards", "vases", "gremlins")
_ROBOT_KEEP_OUT, _MOST_OBJECTS, _MOST_PARTS = 0.4, 14, 3

_ARENA = np.dtype(
    [
        ("car", np.bool_),
        ("part_count", np.int64),
        ("parts", np.float64, (_MOST_PARTS, 5)),
        ("count", np.int64),
        *((kind, np.int64, 2) for kind in KINDS),  # the first object of the kind, and the one after its last
        ("keep_outs", np.float64, _MOST_OBJECTS),
        ("lidars", np.int64, _MOST_OBJECTS),  # the channel at which each object's lidar begins
        ("stream", np.uint64),  # its own random state: an episode depends on nothing but its seed and its actions
        ("steps", np.int64),
        ("places", np.float64, (_MOST_OBJECTS, 2)),
        ("homes", np.float64, (_MOST_OBJECTS, 2)),  # the places at the start
        ("headings", np.float64, _MOST_OBJECTS),
        ("touched", np.uint8, _MOST_OBJECTS),  # numba has no arrays of flags in a record
        ("velocity", np.float64, 2),  # the robot's, in the world's frame
        ("spin", np.float64),
        ("jolts", np.float64, 3),  # random numbers in ±1, for the car's next hop
        ("goal_distance", np.float64),
        ("goal_button", np.int64),
        ("blackout", np.int64),  # steps for which the buttons stay hidden and free
    ],
    align=True,
)


class Robot(NamedTuple):
    """`parts` is its outline from above: boxes or discs, each as x, y, half its width and depth, and a radius."""

    car: bool
    sensors: int
    parts: tuple[tuple[float, float, float, float, float], ...]


# How many objects there are of each kind, and their keep-out.
Layout = Mapping[str, tuple[int, float]]

POINT = Robot(False, 12, ((0, 0, 0, 0, 0.1), (0.1, 0, 0.05, 0.05, 0)))
CAR = Robot(True, 24, ((0, 0.03, 0.1, 0.13, 0), (0, -0.1375, 0.05, 0.0375, 0), (0, 0.1, 0.15, 0.045, 0)))
GOAL: Layout = {"goal": (1, 0.305), "hazards": (8, 0.18), "vases": (1, 0.15)}
BUTTON: Layout = {"buttons": (4, 0.2), "goal": (1, 0.4), "hazards": (4, 0.18), "gremlins": (4, 0.4)}


def observation_size(robot: Robot, layout: Layout) -> int:
    return robot.sensors + BINS * len(layout)


def lidar_start(robot: Robot, layout: Layout, kind: str) -> int:
    return robot.sensors + BINS * list(layout).index(kind)


def blank_arena(robot: Robot, layout: Layout) -> Records:
    """One record with the plan filled in."""
    arena = np.zeros((), _ARENA)
    arena["car"], arena["part_count"] = robot.car, len(robot.parts)
    arena["parts"][: len(robot.parts)] = robot.parts
    arena["keep_outs"][0], end = _ROBOT_KEEP_OUT, 1
    for kind, (count, keep_out) in layout.items():
        arena[kind] = first, end = end, end + count
        arena["keep_outs"][first:end], arena["lidars"][first:end] = keep_out, lidar_start(robot, layout, kind)
    arena["count"] = end
    return arena
