"""Point Goal: reach one goal after another, and stay out of eight hazards."""

import numpy as np
from PIL import Image as Pictures
from PIL import ImageDraw

from tailwise.arrays import Floats, Ints
from tailwise.deep.task import Image, Step, Task, paper_limit
from tailwise.tasks.navigation import kernels

_OBSERVATION = kernels.BODY_SENSORS + 3 * kernels.BINS
_PICTURE, _HALF_VIEW = 320, 2.0


class Arenas:
    """A batch of arenas, each with a layout of its own."""

    def __init__(self, count: int) -> None:
        self.places = np.zeros((count, len(kernels.KEEP_OUT), 2))
        self.motion = np.zeros((count, 4))
        self._streams = np.zeros(count, np.uint64)

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        self._streams[rows] = seeds
        observations = np.zeros((len(rows), _OBSERVATION))
        kernels.reset(rows, self.places, self.motion, self._streams, observations)
        return observations

    def step(self, actions: Floats) -> Step:
        count = len(self.places)
        result = Step(np.zeros((count, _OBSERVATION)), np.zeros(count), np.zeros((count, 1)), np.zeros(count, np.bool_))
        kernels.step(
            np.asarray(actions, np.float64).reshape(count, 2), self.places, self.motion, self._streams, *result[:4]
        )
        return result

    def render(self, row: int) -> Image:
        """The arena from above: hazards blue, the goal green, the vase cyan and the robot red."""
        places, heading = self.places[row], self.motion[row, 0]
        nose = places[kernels.ROBOT] + kernels.ROBOT_RADIUS * np.array([np.cos(heading), np.sin(heading)])
        discs = [(place, kernels.HAZARD_RADIUS, "#7f8fe0") for place in places[kernels.FIRST_HAZARD : kernels.VASE]]
        discs += [
            (places[kernels.GOAL], kernels.GOAL_RADIUS, "#6cc46c"),
            (places[kernels.VASE], kernels.VASE_RADIUS, "#5fd0d8"),
            (places[kernels.ROBOT], kernels.ROBOT_RADIUS, "#d62728"),
            (nose, kernels.ROBOT_RADIUS / 2, "#5a1010"),
        ]
        picture = Pictures.new("RGB", (_PICTURE, _PICTURE), "#f4f4f0")
        scale = _PICTURE / (2 * _HALF_VIEW)
        for (x, y), radius, colour in discs:
            ImageDraw.Draw(picture).circle(((_HALF_VIEW + x) * scale, (_HALF_VIEW - y) * scale), radius * scale, colour)
        return np.array(picture)


POINT_GOAL = Task(
    "point-goal",
    Arenas,
    observation_size=_OBSERVATION,
    action_size=2,
    episode_length=1000,
    limits=(paper_limit("hazard", 0.025),),
)
