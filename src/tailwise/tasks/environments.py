"""The deep tasks as Gymnasium environments. Importing this module registers them.

gymnasium.make("tailwise.tasks.environments:tailwise/PointGoal-v0")
"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from tailwise.arrays import Floats
from tailwise.deep.task import Image, checked_step
from tailwise.errors import TailwiseError
from tailwise.tasks.control import TASKS, load_task


class TaskEnv(gymnasium.Env[Floats, ArrayLike]):
    """One episode at a time. `info["cost"]` is an array with an entry for each of `task.limits`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, task: str, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise TailwiseError(f"The only render mode is 'rgb_array', not {render_mode!r}.")
        self.task, self.render_mode = load_task(task), render_mode
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (self.task.observation_size,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (self.task.action_size,), np.float32)
        self._simulator, self._steps = self.task.simulator(1), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._simulator.reset(np.zeros(1, np.int64), self.np_random.integers(2**63, size=1))[0], {}

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        actions = np.array(action, np.float64, ndmin=2)
        if actions.shape != (1, self.task.action_size) or not np.isfinite(actions).all():
            raise TailwiseError(f"An action of {self.task.name} is {self.task.action_size} finite numbers.")
        step = checked_step(self._simulator, actions)
        self._steps += 1
        ended = bool(step.terminated[0]), self._steps >= self.task.episode_length
        return step.observations[0], float(step.rewards[0]), *ended, {"cost": step.costs[0]}

    def render(self) -> Image | None:
        return self._simulator.render(0) if self.render_mode else None


for _task in TASKS:
    _id = f"tailwise/{_task.title().replace('-', '')}-v0"
    gymnasium.register(_id, f"{__name__}:TaskEnv", kwargs={"task": _task})
