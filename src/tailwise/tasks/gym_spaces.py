"""Between a Gymnasium environment's observations, actions and costs, and a learner's flat arrays."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError

Env = gymnasium.Env[Any, Any]
VectorEnv = gymnasium.vector.VectorEnv[Any, Any, Any]

# Many environments write the largest float where they mean infinity.
_UNBOUNDED = 1e30


class Spaces:
    """The spaces of an environment, or of each row of a vector environment."""

    def __init__(self, env: Env | VectorEnv) -> None:
        prefix = "single_" * isinstance(env, gymnasium.vector.VectorEnv)
        self._observations, actions = (
            getattr(env, f"{prefix}{role}_space", None) for role in ("observation", "action")
        )
        if not isinstance(actions, spaces.Box) or actions.dtype is None or actions.dtype.kind != "f":
            raise TailwiseError(f"Deep learners need actions in a Box of floats, and this action space is {actions}.")
        self._actions = actions
        low, high = self.action_bounds = tuple(actions.low.ravel().tolist()), tuple(actions.high.ravel().tolist())
        if not low or max(map(abs, low + high)) >= _UNBOUNDED:
            raise TailwiseError(f"Every action needs finite bounds, and this action space is {actions}.")
        try:
            self.observation_size = spaces.flatdim(self._observations)  # type: ignore[arg-type]
        except (ValueError, NotImplementedError):
            self.observation_size = 0
        if not self.observation_size:
            raise TailwiseError(f"Gymnasium cannot flatten the observation space {self._observations} into numbers.")

    def observation(self, observation: Any) -> Floats:
        """A flat copy, since an environment may write its next observation into the same array."""
        space: Any = self._observations
        flat = observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation)
        flat = np.array(flat, np.float64).ravel()
        if len(flat) != self.observation_size:
            raise TailwiseError(f"An observation has {len(flat)} numbers, which does not fit its space {space}.")
        return flat

    def actions(self, actions: Floats) -> NDArray[Any]:
        """Flat rows as members of the action space."""
        space = self._actions
        return np.asarray(actions.reshape(-1, *space.shape).astype(space.dtype).clip(space.low, space.high))


class Costs:
    """Reads `info["cost"]`: a dict by the limits' names, and a number or an array in their order."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._form: str | None = None

    def read(self, info: Any) -> list[float]:
        if not isinstance(info, Mapping) or "cost" not in info:
            keys = ", ".join(map(str, info)) if isinstance(info, Mapping) and info else "nothing"
            raise TailwiseError(
                f'A step gave no cost: its info holds {keys}. Put the cost of every step, 0 too, in info["cost"], or '
                "return (observation, reward, cost, terminated, truncated, info)."
            )
        cost = info["cost"]
        named = isinstance(cost, Mapping)
        form = (
            f"the costs {', '.join(sorted(map(str, cost)))}" if named else f"{len(numbers := _numbers(cost))} cost(s)"
        )
        if self._form is None:
            self._check(info, form)
            self._form = form
        if form != self._form:
            raise TailwiseError(f"Every step must give the same costs, but one gave {self._form} and another {form}.")
        if named and len(numbers := _numbers([cost[name] for name in self._names])) != len(self._names):
            raise TailwiseError(f"Each cost in a dict must be one number, not {cost!r}.")
        return numbers

    def _check(self, info: Mapping[str, Any], form: str) -> None:
        cost, names = info["cost"], self._names
        if isinstance(cost, Mapping):
            if missing := [name for name in names if name not in cost]:
                raise TailwiseError(f"There is a limit on {missing[0]!r}, but the environment gives {form}.")
            if free := [str(name) for name in cost if name not in names]:
                warnings.warn(f"These costs have no limit, and are ignored: {', '.join(free)}.", stacklevel=2)
        elif np.size(cost) != len(names):
            raise TailwiseError(
                f"The environment gives {form} and there are {len(names)} limit(s). Give one for each, in their order."
            )
        elif parts := [name for name in names if name.startswith("cost_") and name in info]:
            raise TailwiseError(
                f'The limit on {parts[0]!r} would apply to info["cost"], not to info["{parts[0]}"]. Give it another '
                'name, or make info["cost"] a dict.'
            )
        elif (numbers := [int(end) for name in names for end in re.findall(r"\d+$", name)]) != sorted(numbers):
            raise TailwiseError(f"The costs have no names, so limits go by position. Put {names} in order.")


def _numbers(cost: Any) -> list[float]:
    if isinstance(cost, float | int):
        return [float(cost)]
    try:
        if (array := np.asarray(cost)).dtype.kind in "biuf":
            return array.astype(np.float64).ravel().tolist()
    except ValueError:
        pass
    raise TailwiseError(f"A cost must be a number, an array of numbers or a dict of numbers, not {cost!r}.")


def five_values(answer: Any) -> tuple[Any, Any, Any, Any, Any]:
    """A step's answer, with the cost of Safety-Gymnasium's six values moved into the info."""
    if len(answer) == 6:
        observation, reward, cost, terminated, truncated, info = answer
        return observation, reward, terminated, truncated, {**info, "cost": cost}
    if len(answer) != 5:
        raise TailwiseError(
            f"The step returned {len(answer)} values, not (observation, reward, terminated, truncated, info)."
        )
    return tuple(answer)
