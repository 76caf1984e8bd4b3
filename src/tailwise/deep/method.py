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
from tailwise.deep.replay import Memory
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import Settings
from tailwise.deep.task import Task
from tailwise.deep.values import Sees, Values

OwnSettings = TypeVar("OwnSettings", bound=Settings)
_MOST_TIGHTENING = 0.85
_CLEARANCE = 1.5
_WELL_USED, _BINDING = 0.97, 0.7  # shares of a limit, and of an aim


class Aims(nn.Module):
    """What training aims at for each constraint, and the method's latest `estimates` of them.

    An aim is a share of its limit. It starts as a multiple of that, which falls to 1 as the run goes on.
    """

    def __init__(self, limits: ArrayLike, shares: ArrayLike, settings: Settings) -> None:
        super().__init__()
        self._limits, self._settings = np.array(limits, np.float64), settings
        self._first_shares = np.full_like(self._limits, shares)
        self.shares = nn.Buffer(torch.tensor(self._first_shares))
        self.multiples = nn.Buffer(torch.full_like(self.shares, settings.leniency))
        self.estimates = nn.Buffer(torch.zeros_like(self.shares))

    def at(self, progress: float) -> Floats:
        return np.asarray(self._limits * self.shares.numpy() * self.multiples.numpy() ** self._left(progress))

    def _left(self, progress: float) -> float:
        return max(0.0, 1 - progress / self._settings.lenient_until)

    def excess(self, estimates: ArrayLike, progress: float) -> Floats:
        """Note the estimates, and return how far each is above its aim."""
        self.estimates.numpy()[:] = estimates
        return np.asarray(self.estimates.numpy() - self.at(progress))

    def clear(self, progress: float, untrained: bool) -> None:
        """Start the aims above an `untrained` policy's estimates, and take that back as soon as it is not needed."""
        multiples = self.multiples.numpy()
        needed = np.maximum(_CLEARANCE * self.estimates.numpy() / self.shares.numpy() / self._limits, 1.0)
        if untrained:
            multiples[:] = np.maximum(multiples, needed)
        elif left := self._left(progress):
            multiples[:] = np.exp(np.clip(np.log(needed) / left, np.log(self._settings.leniency), np.log(multiples)))

    def adapt(self, used: Floats) -> None:
        """Move the aims, given the share of each limit that the policy has `used` in a validation, margin included.

        Training and validation differ by the margin, by the policy's noise, and by any bias of the method's estimate.
        So aim lower where training sees a limit as kept and validation does not, and higher where an aim holds
        training back while validation finds room to spare.
        """
        estimates, shares = self.estimates.numpy(), self.shares.numpy()
        misled = (used > 1) & (estimates <= self._limits * np.maximum(shares / self._first_shares, 1))
        roomy = (used < _WELL_USED) & (estimates > _BINDING * self._limits * shares)
        shares[misled] *= np.maximum(1 / used[misled], _MOST_TIGHTENING / self._settings.loosening**0.5)
        shares[roomy] *= np.minimum((_WELL_USED / np.maximum(used[roomy], 1e-9)) ** 0.5, self._settings.loosening)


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
        self.aims = Aims([limit.bound for limit in task.training_limits], settings.risk_aim, settings)

    @abstractmethod
    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        """Learn from one batch, when a share `progress` of the run is over."""

    def anneal(self, progress: float) -> None:
        """Set the noise for the next batch."""
        self.actor.anneal(progress)

    def draw_beta(self, count: int, random: np.random.Generator) -> Floats:
        """What the actor is conditioned on in each of `count` new episodes."""
        return np.zeros((count, 0))

    def final_beta(self) -> Floats:
        """What a saved policy is conditioned on."""
        return np.zeros(0)

    def adapt(self, used: Floats) -> None:
        """Adjust to the shares of its limits that the policy has used without its noise: `Report.limits_used`."""
        self.aims.adapt(used.max(axis=0))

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
