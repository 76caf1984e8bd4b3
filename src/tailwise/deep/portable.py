"""Acting with a trained tailwise policy. This file needs NumPy and nothing else, so it can be copied anywhere.

agent = load("policy.npz")
action = agent.act(observation)
agent.observe(costs, reward)  # after every step; and agent.reset() between episodes
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

LEAK = 0.01  # the slope of a hidden unit below 0
CLIP = 5.0  # standardised inputs stay within this many standard deviations


class Layout:
    """What a network's inputs and outputs stand for. `task` and `settings` are as a policy file holds them.

    The inputs are the sensors that are read; then, if augmented, the reward so far (for an objective other than the
    mean), each cost so far and a clock; then β, on which only SRCPO conditions its policy; and last any action mask.
    """

    def __init__(self, task: Mapping[str, Any], settings: Mapping[str, Any], beta_bounds: ArrayLike) -> None:
        self.discrete, self.beta_bounds = bool(task.get("discrete")), np.array(beta_bounds, np.float64)
        self.mask_size = task["action_size"] if task.get("masked") else 0
        self.sees_reward = settings["augmented"] and task.get("objective", "mean") != "mean"
        self._augmented, self._discount, self._length = settings["augmented"], task["discount"], task["episode_length"]
        self._sensors = np.array(settings["sensors"] or range(task["observation_size"] - self.mask_size))
        self._powers = np.array(settings["sensor_powers"] or [0], np.int64)
        self._cost_units = np.array([_cost_unit(limit) for limit in task["limits"]])
        low, high = np.array(task["action_bounds"] or (-1, 1), np.float64)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2 * np.array(settings["action_scale"] or 1.0)
        self.names = [f"sensor {place}" for place in range(len(self._sensors))] + ["reward"] * self.sees_reward
        self.unscaled = len(self.names)  # the inputs after these have a scale already
        self.names += [*(f"cost {limit['name']}" for limit in task["limits"]), "clock"] * self._augmented
        self.names += ["beta"] * len(self.beta_bounds) + [f"allows {action}" for action in range(self.mask_size)]

    def inputs(self, observations: Array, earned: Array, spent: Array, times: Array, beta: Array) -> Array:
        """`spent` is Σ γᵏc_k over the steps before step t. The clock is γᵗ, or undiscounted the share of time left."""
        parts = [observations[:, self._sensors].astype(np.float32), *[earned[:, None]] * self.sees_reward]
        if self._powers.any():
            parts[0] = _whole_powers(parts[0], self._powers)
        if self._augmented:
            clock = self._discount**times if self._discount < 1 else 1 - times / self._length
            parts += [np.clip(spent / self._cost_units, -CLIP, 2.0), clock[:, None]]
        return np.concatenate([*parts, beta / self.beta_bounds, self.mask(observations)], axis=1, dtype=np.float32)

    def mask(self, observations: Array) -> Array:
        return observations[:, observations.shape[1] - self.mask_size :]

    def actions(self, draws: Array) -> Array:
        """The action that each row's draw stands for: a number, or a point within the bounds."""
        return np.asarray(draws if self.discrete else self._middle + np.tanh(draws) * self._half_range, np.float64)


def _cost_unit(limit: Mapping[str, Any]) -> float:
    """The total cost that matters to a limit. A chance's bound is a probability, so there it is the threshold."""
    kind, _, threshold = limit["spectrum"].partition(":")
    return float(abs(float(threshold)) or 1e-9 if kind == "chance" else limit["bound"])


def _whole_powers(bases: Array, powers: Array) -> Array:
    """By repeated squaring, which is several times as fast as `np.power`."""
    result = np.where(powers & 1, bases, np.float32(1))
    while (powers := powers >> 1).any():
        bases = np.where(powers > 0, bases * bases, np.float32(1))
        result = np.where(powers & 1, result * bases, result)
    return result


class Agent:
    """Plays one episode, or `count` that are stepped together, with no exploration noise.

    Call `observe` after every step, and `reset` between episodes. Observations and actions are flat arrays; a discrete
    action is its number, from 0. `seed` is for a discrete policy that draws its actions.
    """

    error: type[Exception] = ValueError

    def __init__(
        self, header: Mapping[str, Any], arrays: Mapping[str, Array], count: int | None = None, seed: Any = None
    ) -> None:
        self._task, settings = header["task"], header["settings"]
        self._layout, self._repeat = Layout(self._task, settings, header["beta_bounds"]), settings["repeat"]
        self._single, self._count = count is None, count or 1
        self._beta = np.tile(np.array(header["beta"], np.float64), (self._count, 1))
        self._centre, self._scale = arrays["centre"], (arrays["variance"] + settings["least_deviation"] ** 2) ** -0.5
        self._layers = [(arrays[f"network.weights.{at}"][0], arrays[f"network.biases.{at}"][0]) for at in range(3)]
        self._random = np.random.default_rng(seed) if header.get("randomised") else None
        self.reset()

    def reset(self) -> None:
        self._step, self._unobserved = 0, False
        self._earned, self._spent = np.zeros(self._count), np.zeros((self._count, len(self._task["limits"])))

    def act(self, observation: ArrayLike, action_mask: ArrayLike | None = None) -> Any:
        """`action_mask` has a 1 for each action that is allowed. A policy that was trained with one needs it."""
        seen, size = np.array(observation, np.float64, ndmin=2), self._task["observation_size"]
        if action_mask is not None:
            if not self._layout.mask_size:
                raise self.error("This policy was trained without an action_mask.")
            seen = np.hstack([seen, np.array(action_mask, np.float64, ndmin=2)])
        if seen.shape != (self._count, size) or not np.isfinite(seen).all():
            mask = f", with an action_mask of {self._layout.mask_size}" if self._layout.mask_size else ""
            raise self.error(f"An observation must be {size - self._layout.mask_size} finite numbers{mask}.")
        if self._unobserved:
            raise self.error("Pass each step's costs to observe() before acting again.")
        self._unobserved = bool(self._spent.size or self._layout.sees_reward)
        if self._step % self._repeat == 0:
            self._actions = self._decide(seen)
        self._step += 1
        if self._single:
            return int(self._actions[0, 0]) if self._layout.discrete else self._actions[0].copy()
        return self._actions.copy()

    def observe(self, costs: ArrayLike = (), reward: ArrayLike | None = None) -> None:
        """The last step's cost for each limit and, if the objective is not the mean, its reward."""
        if np.size(costs) != self._spent.size:
            raise self.error(f"A step has {self._spent.shape[1]} costs for each episode, one for each limit.")
        if self._layout.sees_reward:
            if reward is None:
                raise self.error("This policy depends on the reward so far. Call observe(costs, reward).")
            self._earned += np.ravel(reward)
        self._spent += self._task["discount"] ** (self._step - 1) * np.reshape(costs, self._spent.shape)
        self._unobserved = False

    def _decide(self, seen: Array) -> Array:
        layout = self._layout
        inputs = layout.inputs(seen, self._earned, self._spent, np.full(self._count, self._step), self._beta)
        values = np.clip((inputs - self._centre) * self._scale, -CLIP, CLIP)
        for weight, bias in self._layers:
            outputs = values @ weight + bias
            values = np.maximum(outputs, LEAK * outputs)
        if not layout.discrete:
            return layout.actions(outputs[:, : self._task["action_size"]])
        if self._random is not None:
            outputs = outputs + self._random.gumbel(size=outputs.shape)
        if layout.mask_size:
            if not layout.mask(seen).any(axis=1).all():
                raise self.error("The action_mask allows no action.")
            outputs = np.where(layout.mask(seen) > 0, outputs, -np.inf)
        return layout.actions(outputs.argmax(axis=1)[:, None])


def load(path: str | os.PathLike[str], count: int | None = None, seed: int | None = None) -> Agent:
    """An agent for the policy in a run's policy.npz."""
    with np.load(path, allow_pickle=False) as archive:
        return Agent(json.loads(archive["header"].tobytes()), dict(archive), count, seed)
