"""SDPO (Zhang and Weng 2021): PPO with a logarithmic barrier on risks that are differentiated through the critics.

A risk is that of each state's atoms, averaged over the visited states. While one is above its aim, the policy descends
the first such risk alone.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from tailwise.deep.distributions import Distribution
from tailwise.deep.method import Method
from tailwise.deep.ppo import Ppo, PpoSettings
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import Count
from tailwise.deep.task import Task
from tailwise.deep.values import StateRisks, gaussian


class SdpoSettings(PpoSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **PpoSettings.PAPER,
        "entropy_bonus": 0.001,
        "critic_sees": "policy",
        "risk_samples": 5000,
    }

    barrier: PositiveFloat = Field(0.2, description="weight of the logarithmic barrier")
    critic_sees: Literal["action", "policy"] = Field(
        "action", description="the critics' input beside the state: the action, or the policy's mean and noise"
    )
    risk_samples: Count = Field(1024, description="states on which the risks are measured at each step")


def barrier_loss(loss: Tensor, excess: Tensor, weight: float) -> Tensor:
    """PPO's loss with a barrier, or else the first violated constraint."""
    violated = excess[excess >= 0]
    return violated[0] if len(violated) else loss - weight * (-excess).log().sum()


class Sdpo(Method[SdpoSettings]):
    settings_type = SdpoSettings

    def __init__(self, task: Task, settings: SdpoSettings, random: np.random.Generator) -> None:
        super().__init__(task, settings, random, settings.critic_sees)
        self.ppo, self.risks = Ppo(self.actor, settings), StateRisks(task.training_limits, self.actor)

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, reading = self.settings, self.values.read(fresh)
        advantages = self.values.advantages(reading, settings.advantage_trace)[0]
        self.values.learn(reading, settings)
        rows = torch.as_tensor(self.random.permutation(len(advantages))[: settings.risk_samples])
        states, aims = reading.states[rows], self.actor.tensor(self.aims.at(progress))
        frozen = self.values.frozen(fresh.skipped)

        def constrained(loss: Tensor, policy: Distribution) -> Tensor:
            inputs = self.values.inputs(states, policy=gaussian(policy).rows(rows))
            risks = self.risks(self.critics.forward(inputs)[1:], frozen, len(advantages))
            self.aims.estimates.copy_(risks.detach())
            return barrier_loss(loss, risks - aims, settings.barrier)

        self.ppo.improve(self.actor, reading, advantages, progress, constrained)
