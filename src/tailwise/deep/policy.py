"""A trained policy: the actor, the β that it was validated with, and whether it kept its limits."""

import dataclasses
import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict

from tailwise.arrays import Floats
from tailwise.checks import require_memory
from tailwise.deep.actor import Actor
from tailwise.deep.settings import Settings, check_settings
from tailwise.deep.states import module_state, restore_module
from tailwise.deep.task import Simulator, Task
from tailwise.errors import TailwiseError
from tailwise.risk import Limit
from tailwise.storage import PathLike, read_archive, write_archive

POLICY_FILE = "policy.npz"
_KIND, _VERSION = "deep policy", 1


class UnsafePolicyWarning(UserWarning):
    """A policy was loaded that never passed validation."""


class _StoredSettings(Settings):
    """Acting needs no method's code, so a method's own settings are only carried along."""

    model_config = ConfigDict(extra="allow")


def describe(task: Task) -> dict[str, Any]:
    """What a run depends on of its task, as JSON."""
    names = ("name", "observation_size", "action_size", "episode_length", "discount", "reward_discount")
    described = {name: getattr(task, name) for name in (*names, "action_bounds")} | {"arguments": dict(task.arguments)}
    described["limits"] = [
        {"name": limit.signal, "spectrum": limit.measure.spec, "bound": limit.bound, "rate": limit.rate}
        for limit in task.limits
    ]
    # Through text and back, so that it equals what a file returns.
    return dict(json.loads(json.dumps(described, default=lambda numbers: numbers.tolist())))


def stored_limits(described: dict[str, Any]) -> tuple[Limit, ...]:
    return tuple(
        Limit(limit["name"], limit["spectrum"], limit["bound"], limit["rate"]) for limit in described["limits"]
    )


def _no_simulator(count: int) -> Simulator:
    raise TailwiseError("A policy file describes its task, but cannot run it.")


@dataclass(frozen=True)
class DeepPolicy:
    """`safe` says that it kept every limit, with a margin, on validation episodes; `validation` has those figures."""

    actor: Actor
    beta: Floats
    task: dict[str, Any]
    seed: int
    steps: int
    safe: bool = False
    validation: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def merit(self) -> tuple[bool, float, int]:
        """For choosing: the safe policies by validation reward, then the others by nearness to the limits."""
        return self.safe, self.validation["reward"] if self.safe else -self.validation["most_used"], self.steps

    def as_trained(self, task: Task) -> Task:
        """`task` under the limits that this policy was trained for."""
        return dataclasses.replace(task, limits=stored_limits(self.task))

    def agent(self, count: int | None = None) -> "Agent":
        """An agent at the start of an episode, or of `count` episodes that are stepped together."""
        return Agent(self, count)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        header = {name: getattr(self, name) for name in ("task", "seed", "steps", "safe", "validation")}
        header |= {"beta": self.beta.tolist(), "beta_bounds": self.actor.beta_bounds.tolist()}
        header["settings"] = self.actor.settings.model_dump(mode="json")
        write_archive(path, _KIND, _VERSION, header, module_state(self.actor), overwrite=overwrite)

    @staticmethod
    def load(path: PathLike) -> "DeepPolicy":
        """Read a policy file, or a run's folder, onto the CPU. An unsafe policy comes with a warning."""
        file = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
        if Path(path).is_dir() and not file.exists():
            raise TailwiseError(f"{path} has no {POLICY_FILE}. If its training was cut short, run that command again.")
        with read_archive(file, _KIND, _VERSION) as (header, arrays):
            task, settings = header["task"], _StoredSettings(**{**header["settings"], "device": "cpu"})
            shape = Task(simulator=_no_simulator, **{**task, "limits": stored_limits(task)})
            if not (isinstance(shape.name, str) and isinstance(task["arguments"], dict)):
                raise ValueError("its task has no proper name or arguments")
            size = 16 * settings.width * (shape.observation_size + shape.action_size)
            require_memory(size, f"Reading {file}", "It may be damaged.")
            check_settings(settings, shape)
            actor = Actor(shape, settings, np.random.default_rng(0), header["beta_bounds"])
            restore_module(actor, arrays)
            beta = np.array(header["beta"], np.float64).reshape(actor.beta_bounds.shape)
            if not all(np.isfinite(values).all() for values in (beta, *arrays.values())):
                raise ValueError("it holds a number that is not finite")
            policy = DeepPolicy(
                actor, beta, task, header["seed"], header["steps"], header["safe"] is True, header["validation"]
            )
        if not policy.safe:
            warnings.warn(f"The policy in {path} is UNSAFE: it never passed validation.", UnsafePolicyWarning, 2)
        return policy


class Agent:
    """Acts with the policy's mean action. Call `observe` after every step, and `reset` between episodes."""

    def __init__(self, policy: DeepPolicy, count: int | None) -> None:
        self._policy, self._single, self._count = policy, count is None, count or 1
        self._beta = np.tile(policy.beta, (self._count, 1))
        self.reset()

    def reset(self) -> None:
        self._step, self._unobserved = 0, False
        self._spent = np.zeros((self._count, len(self._policy.task["limits"])))

    def act(self, observation: ArrayLike) -> Floats:
        actor, seen = self._policy.actor, np.array(observation, np.float64, ndmin=2)
        if seen.shape != (self._count, actor.observation_size) or not np.isfinite(seen).all():
            raise TailwiseError(f"An observation must be {actor.observation_size} finite numbers for each episode.")
        if self._unobserved:
            raise TailwiseError("Pass each step's costs to observe() before acting again.")
        self._unobserved = True
        if self._step % actor.settings.repeat == 0:
            inputs = actor.inputs(seen, self._spent, np.full(self._count, self._step), self._beta)
            self._actions = actor.actions(actor.forward(actor.standardise(inputs)).mean)
        return (self._actions[0] if self._single else self._actions).copy()

    def observe(self, costs: ArrayLike) -> None:
        if np.size(costs) != self._spent.size:
            raise TailwiseError(f"A step has {self._spent.shape[1]} costs for each episode, one for each limit.")
        self._spent += self._policy.task["discount"] ** self._step * np.reshape(costs, self._spent.shape)
        self._step, self._unobserved = self._step + 1, False
