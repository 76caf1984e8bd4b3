"""A trained policy: its weights, the β that it was validated with, and its verdict. It needs no torch."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict

from tailwise.arrays import Floats
from tailwise.deep import portable
from tailwise.deep.settings import Settings, check_settings
from tailwise.deep.task import Task, described_task
from tailwise.errors import TailwiseError
from tailwise.storage import PathLike, atomic_path, check_writable, read_archive, write_archive

POLICY_FILE, AGENT_FILE = "policy.npz", "tailwise_agent.py"
_KIND, _VERSION = "deep policy", 2


class UnsafePolicyWarning(UserWarning):
    """A policy was loaded that has not been shown to keep its limits."""


class _StoredSettings(Settings):
    """Acting needs no method's code, so a method's own settings are only carried along."""

    model_config = ConfigDict(extra="allow")


class Agent(portable.Agent):
    error = TailwiseError


@dataclass(frozen=True)
class DeepPolicy:
    """`verdict` is "kept", "broken" or "undecided", and `safe` says that it is "kept". `validation` has the figures.

    A policy of format 1 has no verdict. There, `safe` only says that it passed its validations.
    """

    weights: Mapping[str, portable.Array] = dataclasses.field(repr=False)
    settings: Settings
    task: dict[str, Any]
    beta: Floats
    beta_bounds: Floats
    seed: int
    steps: int  # of training, when these weights were reached
    steps_run: int | None = None  # of the whole training
    randomised: bool = False  # whether a discrete action is drawn, and not the likeliest one
    safe: bool = False
    verdict: str | None = None
    validation: dict[str, Any] = dataclasses.field(default_factory=dict)
    seen: dict[str, Any] = dataclasses.field(default_factory=dict)  # the worst costs of its run: a `verdict.Seen`
    most_costs: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def merit(self) -> tuple[bool, float, int]:
        """For choosing: the safe policies by their objective, then the others by nearness to the limits."""
        gain = described_task(self.task).objective.direction * self.validation.get("value", self.validation["reward"])
        return self.safe, gain if self.safe else -self.validation["most_used"], self.steps

    @property
    def layout(self) -> portable.Layout:
        return portable.Layout(self.task, self.settings.model_dump(), self.beta_bounds)

    def as_trained(self, task: Task) -> Task:
        """`task` with the objective and the limits that this policy was trained for."""
        trained = described_task(self.task)
        all_states = task.all_states and (trained.all_states or self.verdict is None)  # format 1 could not say
        return dataclasses.replace(task, limits=trained.limits, objective=trained.objective, all_states=all_states)

    def check_fit(self, task: Task, costs: bool = True) -> None:
        def spaces(each: Task) -> list[Any]:
            bounds = np.broadcast_to(np.transpose(each.action_bounds or (-1, 1)), (each.action_size, 2)).tolist()
            return [each.observation_size, each.discrete, each.masked, bounds, costs and len(each.limits)]

        if spaces(described_task(self.task)) != spaces(task):
            what = "spaces and costs" if costs else "spaces"
            raise TailwiseError(f"The policy, trained on {self.task['name']}, does not fit {task.name}'s {what}.")

    def agent(self, count: int | None = None, seed: Any = None) -> Agent:
        """An agent at the start of an episode, or of `count` episodes that are stepped together."""
        return Agent(self.header(), self.weights, count, seed)

    def header(self) -> dict[str, Any]:
        """All but the weights, as JSON."""
        header = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        header |= {"beta": self.beta.tolist(), "beta_bounds": self.beta_bounds.tolist()}
        return header | {"settings": self.settings.model_dump(mode="json")}

    @staticmethod
    def from_stored(header: Mapping[str, Any], weights: Mapping[str, portable.Array]) -> "DeepPolicy":
        """The inverse of `header`. Whatever does not fit together raises an error that `read_archive` reports."""
        fields = {field.name: header[field.name] for field in dataclasses.fields(DeepPolicy) if field.name in header}
        fields |= {name: np.array(header[name], np.float64, ndmin=1) for name in ("beta", "beta_bounds")}
        fields |= {"settings": _StoredSettings(**header["settings"]), "safe": header["safe"] is True}
        policy, task = DeepPolicy(**{**fields, "weights": weights}), described_task(header["task"])
        if not (isinstance(task.name, str) and isinstance(task.arguments, dict)):
            raise ValueError("its task has no proper name or arguments")
        if not all(np.isfinite(values).all() for values in (policy.beta, *weights.values())):
            raise ValueError("it holds a number that is not finite")
        check_settings(policy.settings, task)
        if task.observation_size > max(len(weights["centre"]), 10**6 * bool(policy.settings.sensors)):
            raise ValueError("its weights do not fit its task")
        if policy.agent(1).act(np.ones(task.observation_size)).shape != (1, task.action_width):
            raise ValueError("its weights do not fit its actions")
        return policy

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        write_archive(path, _KIND, _VERSION, self.header(), self.weights, overwrite=overwrite)

    def export(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the policy, and a module that acts with it where only NumPy is installed."""
        check_writable(Path(folder) / AGENT_FILE, overwrite)
        self.save(Path(folder) / POLICY_FILE, overwrite)
        with atomic_path(Path(folder) / AGENT_FILE, overwrite=overwrite) as scratch:
            scratch.write_bytes(Path(portable.__file__).read_bytes())

    @staticmethod
    def load(path: PathLike) -> "DeepPolicy":
        """Read a policy file, or a run's folder. A policy that is not safe comes with a warning."""
        file = Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)
        if Path(path).is_dir() and not file.exists():
            raise TailwiseError(f"{path} has no {POLICY_FILE}. If its training was cut short, run that command again.")
        with read_archive(file, _KIND, _VERSION) as (header, arrays):
            policy = DeepPolicy.from_stored(header, arrays)
        if not policy.safe:
            cause = f"its verdict is {policy.verdict}" if policy.verdict else "it never passed validation"
            warnings.warn(f"The policy in {path} is marked UNSAFE: {cause}.", UnsafePolicyWarning, 2)
        return policy
