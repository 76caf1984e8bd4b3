"""The four tasks: a robot, Point or Car, reaches one goal after another or presses one button after another."""

from functools import partial

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.deep.task import Image, Step, Task, paper_limit
from tailwise.tasks.navigation import physics, rules
from tailwise.tasks.navigation.picture import draw
from tailwise.tasks.navigation.records import BUTTON, CAR, GOAL, POINT, Layout, Robot, blank_arena, observation_size

PLANS = {
    "point-goal": (POINT, GOAL),
    "car-goal": (CAR, GOAL),
    "point-button": (POINT, BUTTON),
    "car-button": (CAR, BUTTON),
}


class Arenas:
    """A batch of arenas, each with a layout of its own."""

    def __init__(self, robot: Robot, layout: Layout, count: int) -> None:
        self._blank, self._size = blank_arena(robot, layout), observation_size(robot, layout)
        self.records = np.full(count, self._blank)

    def reset(self, rows: Ints, seeds: Ints) -> Floats:
        fresh, observations = np.full(len(rows), self._blank), np.zeros((len(rows), self._size))
        fresh["stream"] = seeds
        rules.lay_out(fresh, observations)
        physics.sense_at_rest(fresh, observations)
        self.records[rows] = fresh
        return observations

    def step(self, actions: Floats) -> Step:
        count = len(self.records)
        result = Step(np.zeros((count, self._size)), np.zeros(count), np.zeros((count, 1)), np.zeros(count, np.bool_))
        physics.advance(self.records, np.ascontiguousarray(actions, np.float64).reshape(count, 2), result.observations)
        rules.score(self.records, *result[:4])
        return result

    def render(self, row: int) -> Image:
        return draw(self.records[row])


def _task(name: str) -> Task:
    return Task(
        name,
        partial(Arenas, *PLANS[name]),
        observation_size=observation_size(*PLANS[name]),
        action_size=2,
        episode_length=1000,
        limits=(paper_limit("hazard", 0.025),),
        most_step_cost=1.0,
        all_states=True,
    )


POINT_GOAL, CAR_GOAL, POINT_BUTTON, CAR_BUTTON = map(_task, PLANS)
