"""A finite problem served as a Gymnasium environment, so that a learner can be checked against the exact solvers."""

from typing import Any

import gymnasium
import numpy as np

from tailwise.errors import TailwiseError
from tailwise.tabular.model import Model


class TableEnv(gymnasium.Env[Any, Any]):
    """States and actions are their positions in the model. The info has the `action_mask`, and each `cost` by name."""

    def __init__(self, model: Model, horizon: int) -> None:
        model.check_horizon(horizon)
        self._model, self._horizon = model, horizon
        self.observation_space = gymnasium.spaces.Discrete(len(model.states))
        self.action_space = gymnasium.spaces.Discrete(len(model.actions))
        self.spec = gymnasium.envs.registration.EnvSpec("Table-v0", max_episode_steps=horizon)
        self._state = self._step = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._step = self._draw(self._model.start), 0
        return self._state, {"action_mask": self._mask()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        model = self._model
        first, last = model.offsets_at(self._step)[self._state : self._state + 2]
        if action not in (offered := model.pair_action[first:last].tolist()):
            raise TailwiseError(f"State {model.states[self._state]!r} does not offer action {action}.")
        begin, end = model.pair_offsets[first + offered.index(action) :][:2]
        outcome = begin + self._draw(model.probability[begin:end])
        self._state, self._step = int(model.next_state[outcome]), self._step + 1
        terminated, truncated = bool(model.terminal[outcome]), self._step >= self._horizon
        info: dict[str, Any] = {} if terminated or truncated else {"action_mask": self._mask()}
        if model.costs:
            info["cost"] = {name: float(costs[outcome]) for name, costs in model.costs.items()}
        return self._state, float(model.reward[outcome]), terminated, truncated, info

    def _draw(self, chances: Any) -> int:
        return int(chances[:-1].cumsum().searchsorted(self.np_random.random(), side="right"))

    def _mask(self) -> Any:
        first, last = self._model.offsets_at(self._step)[self._state : self._state + 2]
        mask = np.zeros(len(self._model.actions), np.int8)
        mask[self._model.pair_action[first:last]] = 1
        return mask
