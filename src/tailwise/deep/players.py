"""Whatever can play a task: a trained policy, or one from elsewhere."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tailwise.arrays import Floats
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.task import Task
from tailwise.errors import TailwiseError


class Acting(Protocol):
    def act(self, observation: Floats, /) -> Floats: ...

    def observe(self, costs: Floats, reward: Floats, /) -> None: ...


class Player(Protocol):
    """Plays `count` episodes side by side, on flat arrays. `seed` is for any random numbers that it needs."""

    def agent(self, count: int, seed: Any, /) -> Acting: ...


def as_player(policy: Any, task: Task) -> Player:
    """A `Player`, a function from an observation to an action, or an object with Stable-Baselines3's `predict`."""
    if isinstance(policy, DeepPolicy):
        policy.check_fit(task)
    if hasattr(policy, "predict") or not hasattr(policy, "agent"):
        return _Outside(policy, task)
    player: Player = policy
    return player


class _Outside:
    """Asks for one action at a time, in the environment's own spaces."""

    def __init__(self, policy: Any, task: Task, count: int = 0) -> None:
        self._policy, self._task, self._predicts = policy, task, hasattr(policy, "predict")
        self._call: Callable[..., Any] = policy.predict if self._predicts else policy
        if not callable(self._call):
            raise TailwiseError(
                "A policy is a DeepPolicy, a function from an observation to an action, or an object with predict; "
                f"not a {type(policy).__name__}."
            )
        try:
            self._takes = set(inspect.signature(self._call).parameters)
        except ValueError:  # a built-in function
            self._takes = set()
        self._states: list[Any] = [None] * count

    def agent(self, count: int, seed: Any) -> "_Outside":
        return _Outside(self._policy, self._task, count)

    def act(self, observation: Floats) -> Floats:
        return np.array([self._act(row, flat) for row, flat in enumerate(observation)])

    def observe(self, costs: Floats, reward: Floats) -> None:
        pass

    def _act(self, row: int, flat: Floats) -> Floats:
        task = self._task
        seen, mask = np.split(flat, [len(flat) - task.action_size * task.masked])
        offers = {"deterministic": True, "state": self._states[row]} if self._predicts else {}
        offers |= dict.fromkeys(("action_mask", "action_masks") * task.masked, mask > 0)
        given = {name: value for name, value in offers.items() if name in self._takes}
        answer = self._call(task.translator.native_observation(seen) if task.translator else seen, **given)
        if self._predicts and isinstance(answer, tuple):
            answer, self._states[row] = answer
        try:
            action = np.array(task.translator.flat_action(answer) if task.translator else answer, np.float64).ravel()
        except (TypeError, ValueError):
            action = np.zeros(0)
        fits = len(action) == task.action_width and np.isfinite(action).all()
        if not fits or (task.discrete and action[0] not in range(task.action_size)):
            raise TailwiseError(f"The policy returned {answer!r}, which is not an action of {task.name}.")
        if task.masked and not mask[int(action[0])]:
            raise TailwiseError(
                f"The policy chose {answer!r}, which the action mask forbids. Give it a parameter action_mask."
            )
        return action if task.discrete else np.clip(action, *np.array(task.action_bounds or (-1, 1)))
