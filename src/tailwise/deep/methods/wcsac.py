"""WCSAC-D (Yang, Simão, Tindemans and Spaan 2023): soft actor-critic with a Lagrange multiplier on each risk.

A risk is that of each state's atoms, averaged over replayed states. Entropy counts only where the noise is learned.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep.method import Method
from tailwise.deep.networks import descend
from tailwise.deep.replay import Transitions
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import Aim, Count, Schedule, Settings
from tailwise.deep.task import Task
from tailwise.deep.values import StateRisks, gaussian

_ROUND = 10  # steps of the critics, and then of the policy
_MAX_LOG_MULTIPLIER = 8.0


class WcsacSettings(Settings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **Settings.PAPER,
        "segment": 20,
        "minibatch": 256,
        "capacity": 1_000_000,
        "decisions_per_step": 10,
        "polyak": 0.005,
        "policy_rate": 3e-4,
        "multiplier_rate": 1e-3,
    }

    # With fixed noise there is no entropy to stop a young critic from driving the policy into a corner.
    noise: Schedule | None = None
    capacity: Count = Field(100_000, description="decisions kept for replay")
    decisions_per_step: Count = Field(32, description="new decisions for each Adam step of the critics and the policy")
    polyak: Aim = Field(0.2, description="share of the way that the target critics follow at each step")
    policy_rate: PositiveFloat = Field(3e-4, description="the policy's learning rate")
    multiplier_rate: PositiveFloat = Field(3e-3, description="learning rate of the multipliers' logarithms")
    first_multiplier: PositiveFloat = Field(1.0, description="each multiplier, and the temperature, at the start")
    entropy: float = Field(-1.0, description="entropy aimed at for each action, where the noise is learned")

    @property
    def footprint(self) -> tuple[int, int]:
        return max(self.decisions, _ROUND * self.minibatch), self.capacity


class LogMultipliers(nn.Module):
    """The temperature, then a multiplier for each risk. Each grows while its constraint is broken."""

    def __init__(self, count: int, settings: WcsacSettings) -> None:
        super().__init__()
        self.logs = nn.Parameter(torch.full((count,), math.log(settings.first_multiplier), device=settings.device))
        # Adam's ε is tiny, as the gradient shrinks with the multiplier.
        self.optimiser = torch.optim.Adam([self.logs], settings.multiplier_rate, eps=1e-12, fused=True)

    @property
    def weights(self) -> Tensor:
        return self.logs.detach().exp()

    def update(self, excess: Tensor) -> None:
        self.logs.grad = -self.weights * excess
        self.optimiser.step()
        self.logs.detach().clamp_(-_MAX_LOG_MULTIPLIER, _MAX_LOG_MULTIPLIER)


class Wcsac(Method[WcsacSettings]):
    settings_type = WcsacSettings
    memory: Transitions

    def __init__(self, task: Task, settings: WcsacSettings, random: np.random.Generator) -> None:
        super().__init__(task, settings, random, "action")
        self.memory, self.risks = Transitions(settings.capacity), StateRisks(task.training_limits, self.actor)
        self.target_critics = copy.deepcopy(self.critics)
        self.multipliers = LogMultipliers(1 + len(task.training_limits), settings)
        self.optimiser = torch.optim.Adam(self.actor.parameters(), settings.policy_rate, fused=True)

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings = self.settings
        self.memory.add(fresh)
        if len(self.memory) < min(settings.minibatch, settings.capacity):
            return
        aims = self.actor.tensor(self.aims.at(progress))
        for left in range(-(-settings.decisions // settings.decisions_per_step), 0, -_ROUND):
            drawn, frozen = self._fit_critics(min(left, _ROUND))
            for states in torch.split(drawn, settings.minibatch):
                self._improve(states, aims, frozen, len(drawn))

    def _fit_critics(self, steps: int) -> tuple[Tensor, Floats]:
        """Fit one-step targets, and return the states that were drawn for it, and the frozen ones that follow those."""
        actor, drawn = self.actor, self.memory.sample(steps * self.settings.minibatch, self.random)
        states, following = actor.standardise(drawn["inputs"]), actor.standardise(drawn["following"])
        policy = gaussian(actor.forward(following))
        draws = policy.draw(self.random)
        targets = self.target_critics.sorted_atoms(self.values.inputs(following, draws))
        if actor.learns_noise:
            targets[0] -= (self.multipliers.weights[0] * policy.squashed_log_density(draws)).cpu().numpy()[:, None]
        targets *= (self.values.discounts * ~drawn["final"]).T[:, :, None].astype(np.float32)
        targets += drawn["signals"].T[:, :, None].astype(np.float32)
        self.critics.fit(self.values.inputs(states, actor.tensor(drawn["draws"])), targets, steps, self.random)
        self.target_critics.follow(self.critics, 1 - (1 - self.settings.polyak) ** steps)
        return states, self.values.frozen(drawn["skipped"])

    def _improve(self, states: Tensor, aims: Tensor, frozen: Floats, live: int) -> None:
        policy = gaussian(self.actor.differentiable(states))
        draws = policy.draw(self.random)
        atoms = self.critics.forward(self.values.inputs(states, draws))
        risks, lacking = self.risks(atoms[1:], frozen, live), states.new_zeros(())
        if self.actor.learns_noise:
            lacking = self.settings.entropy * self.task.action_size + policy.squashed_log_density(draws).mean()
        excess = torch.cat([lacking[None], risks - aims])
        descend(self.optimiser, self.multipliers.weights @ excess - atoms[0].mean())
        self.multipliers.update(excess.detach())
        self.aims.estimates.copy_(risks.detach())
