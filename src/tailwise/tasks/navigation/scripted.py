"""A policy that heads straight for the goal and avoids nothing. It meets every kind of obstacle, and often."""

import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.tasks.navigation.arena import PLANS
from tailwise.tasks.navigation.physics import MOTOR_LIMIT, TORQUE_LIMIT
from tailwise.tasks.navigation.records import lidar_start, observation_size
from tailwise.tasks.navigation.rules import BINS


class Beeline:
    """It has no memory, so it is its own agent, for one episode or for many."""

    def __init__(self, task: str) -> None:
        robot, layout = PLANS[task]
        self._car = robot.car
        # Weights that turn an observation into a direction, as a complex number with 1 straight ahead.
        bins = np.exp(2j * np.pi * (np.arange(BINS) + 0.5) / BINS) * (1j if robot.car else 1)
        self._weights = np.zeros(observation_size(robot, layout), complex)
        # When the goal is out of the lidar's range, the hazards lead back to the middle.
        for kind, weight in (("goal", 1), ("hazards", 1e-6)):
            self._weights[lidar_start(robot, layout, kind) :][:BINS] = weight * bins

    def agent(self, count: int | None = None, seed: object = None) -> "Beeline":
        return self

    def act(self, observation: ArrayLike) -> Floats:
        bearing = np.angle(np.einsum("...c,c", np.asarray(observation), self._weights))
        speed, turn = np.maximum(np.cos(bearing), 0) ** 3, np.clip(2 * bearing, -1, 1)
        if self._car:
            return np.stack([TORQUE_LIMIT * (speed + side * turn) for side in (1.5, -1.5)], axis=-1)
        return np.stack([MOTOR_LIMIT * speed, turn], axis=-1)

    def observe(self, costs: ArrayLike, reward: ArrayLike | None = None) -> None:
        pass
