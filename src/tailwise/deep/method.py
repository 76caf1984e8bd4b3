"""What every method has: an actor, critics, aims inside the limits, and a state that can be saved."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from tailwise.arrays import Floats
from tailwise.deep import states as stored
from tailwise.deep.actor import Actor
from tailwise.deep.evaluation import Report
from tailwise.deep.replay import Memory
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import Settings, scheduled
from tailwise.deep.task import Task
from tailwise.deep.values import Sees, Values

OwnSettings = TypeVar("OwnSettings", bound=Settings)
_MOST_TIGHTENING = 0.85


class Aims(nn.Module):
    """What training aims at for each constraint, and the method's latest `estimates` of them."""

    def __init__(self, limits: ArrayLike, shares: ArrayLike, leniency: float) -> None:
        super().__init__()
        self._limits, self._leniency = np.array(limits, np.float64), leniency
        self.shares = nn.Buffer(torch.tensor(np.full_like(self._limits, shares)))
        self.estimates = nn.Buffer(torch.zeros_like(self.shares))

    def at(self, progress: float) -> Floats:
        return np.asarray(self._limits * self.shares.numpy() * scheduled((self._leniency, 1.0), min(1.0, 2 * progress)))

    def excess(self, estimates: ArrayLike, progress: float) -> Floats:
        """Note the estimates, and return how far each is above its aim."""
        self.estimates.numpy()[:] = estimates
        return np.asarray(self.estimates.numpy() - self.at(progress))

    def adapt(self, used: Floats) -> None:
        """Aim lower wherever training sees a limit as kept, and validation finds more than all of it `used`.

        They differ by the margin, by the policy's noise, and by as much as the method's estimate is too hopeful.
        """
        misled = (used > 1) & (self.estimates.numpy() <= self._limits)
        self.shares.numpy()[misled] *= np.maximum(1 / used[misled], _MOST_TIGHTENING)


class Method(nn.Module, ABC, Generic[OwnSettings]):
    """A subclass writes `update`. Its constraints are one for each cost, unless it replaces `aims` and `adapt`.

    A checkpoint holds all parameters and buffers, the `optimiser` of every module that has one, and `memory`. Only
    networks go to the device; other buffers stay on the CPU.
    """

    settings_type: ClassVar[type[Settings]]
    memory: Memory | None = None

    def __init__(
        self,
        task: Task,
        settings: OwnSettings,
        random: np.random.Generator,
        sees: Sees = "state",
        beta_bounds: ArrayLike = (),
    ) -> None:
        super().__init__()
        self.task, self.settings, self.random = task, settings, random
        self.actor = Actor(task, settings, random, beta_bounds)
        self.values = Values(task, self.actor, sees, random)
        self.critics = self.values.critics
        self.aims = Aims([limit.bound for limit in task.limits], settings.risk_aim, settings.leniency)

    @abstractmethod
    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        """Learn from one batch, when a share `progress` of the run is over."""

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        """What the actor is conditioned on in each of `count` new episodes."""
        return np.zeros((count, 0))

    def final_beta(self) -> Floats:
        """What a saved policy is conditioned on."""
        return np.zeros(0)

    def adapt(self, validation: Report) -> None:
        """Adjust to how the policy, without its noise, has done."""
        self.aims.adapt(validation.limits_used.max(axis=0))

    def state(self) -> stored.State:
        moments = {name: stored.optimiser_state(optimiser) for name, optimiser in self._optimisers().items()}
        memory = {} if self.memory is None else self.memory.state()
        return stored.nest(modules=stored.module_state(self), memory=memory, **moments)

    def restore(self, state: stored.State) -> None:
        stored.restore_module(self, stored.part_of(state, "modules"))
        for name, optimiser in self._optimisers().items():
            stored.restore_optimiser(optimiser, stored.part_of(state, name))
        if self.memory is not None:
            self.memory.restore(stored.part_of(state, "memory"))

    def _optimisers(self) -> dict[str, torch.optim.Optimizer]:
        owners = self.named_modules()
        return {f"adam({name})": vars(owner)["optimiser"] for name, owner in owners if "optimiser" in vars(owner)}
