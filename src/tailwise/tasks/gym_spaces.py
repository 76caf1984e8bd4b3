"""Between a Gymnasium environment's observations, actions and costs, and a learner's flat arrays."""

import functools
import math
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
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MOST_ACTIONS = 4096


class Spaces:
    """The spaces of an environment, or of each row of a vector environment.

    Discrete actions are numbered from 0. If they are `masked`, a flat observation ends with the mask.
    """

    def __init__(self, env: Env | VectorEnv, masked: bool = False) -> None:
        prefix = "single_" * isinstance(env, gymnasium.vector.VectorEnv)
        found: list[Any] = [getattr(env, f"{prefix}{role}_space", None) for role in ("observation", "action")]
        self._observations, self._actions = found
        self.discrete, self.masked = isinstance(self._actions, _DISCRETE), masked
        self.action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
        if self.discrete:
            binary = isinstance(self._actions, spaces.MultiBinary)
            self._sizes = np.full(self._actions.shape, 2).ravel() if binary else np.ravel(_sizes(self._actions))
            self._first = 0 if binary else np.ravel(self._actions.start)
            if (count := math.prod(self._sizes.tolist())) > _MOST_ACTIONS:
                raise TailwiseError(f"{self._actions} has {count:,} different actions; the most is {_MOST_ACTIONS:,}.")
            self.action_size = count
        else:
            self.action_bounds = _bounds(self._actions)
            self.action_size = len(self.action_bounds[0])
        try:
            self._size = spaces.flatdim(self._observations)
        except (ValueError, NotImplementedError):
            self._size = 0
        if not self._size:
            raise TailwiseError(f"Gymnasium cannot flatten the observation space {self._observations} into numbers.")

    @property
    def observation_size(self) -> int:
        return self._size + self.masked * self.action_size

    def observation(self, observation: Any, info: Mapping[str, Any], ended: bool = False) -> Floats:
        """A flat copy, since an environment may write its next observation into the same array."""
        space = self._observations
        flat = observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation)
        flat = np.array(flat, np.float64).ravel()
        if len(flat) != self._size:
            raise TailwiseError(f"An observation has {len(flat)} numbers, which does not fit its space {space}.")
        if not self.discrete:
            return flat
        mask = mask_in(observation, info)
        if not ended and (mask is not None) != self.masked:
            raise TailwiseError("Give the action_mask in reset and at every step, or never.")
        return np.append(flat, self._flat_mask(mask, ended)) if self.masked else flat

    def actions(self, actions: Floats) -> NDArray[Any]:
        """Flat rows as members of the action space."""
        space = self._actions
        if self.discrete:
            parts = np.column_stack(np.unravel_index(actions.ravel().astype(np.int64), self._sizes)) + self._first
            return np.asarray(parts.reshape(-1, *space.shape), space.dtype)
        return np.asarray(actions.reshape(-1, *space.shape).astype(space.dtype).clip(space.low, space.high))

    def native_observation(self, flat: Floats) -> Any:
        return spaces.unflatten(self._observations, flat)

    def flat_action(self, action: Any) -> Floats:
        if self.discrete:
            parts = np.ravel(action).astype(np.int64, casting="same_kind") - self._first
            action = np.ravel_multi_index(tuple(parts), self._sizes)
        return np.asarray(action, np.float64).ravel()

    def _flat_mask(self, mask: Any, ended: bool) -> Floats:
        """Gymnasium's mask of a MultiDiscrete space is a tuple, with a mask for each part."""
        if mask is None:
            return np.ones(self.action_size)
        flat = np.ravel(functools.reduce(np.outer, mask) if isinstance(mask, tuple) and np.ndim(mask[0]) else mask)
        if (
            len(flat) != self.action_size
            or isinstance(self._actions, spaces.MultiBinary)
            or ((flat != 0) & (flat != 1)).any()
        ):
            raise TailwiseError(
                f"The action_mask must hold a 0 or a 1 for each action of {self._actions}, not {mask!r}."
            )
        if not (flat.any() or ended):
            raise TailwiseError("The action_mask allows no action, though the episode has not ended.")
        return flat.astype(np.float64) if flat.any() else np.ones(self.action_size)


def mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    """The action mask, from the info or from an observation that is a dict; None if there is none."""
    return info.get("action_mask", observation.get("action_mask") if isinstance(observation, Mapping) else None)


def _sizes(space: Any) -> Any:
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


def _bounds(space: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not isinstance(space, spaces.Box) or space.dtype is None or space.dtype.kind != "f":
        raise TailwiseError(
            f"Deep learners need actions in a Box of floats, a Discrete, a MultiDiscrete or a MultiBinary, not {space}."
        )
    low, high = tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
    if not low or max(map(abs, low + high)) >= _UNBOUNDED:
        raise TailwiseError(f"Every action needs finite bounds, and this action space is {space}.")
    return low, high


class Costs:
    """Reads `info["cost"]`: a dict by the limits' names, and a number or an array in their order."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._form: str | None = None

    def read(self, info: Any) -> list[float]:
        if not self._names:
            if self._form is None and isinstance(info, Mapping) and "cost" in info:
                self._form = "ignored"
                warnings.warn("The environment reports a cost, which has no limit and is ignored.", stacklevel=2)
            return []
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
