"""PPO on a Lagrangian of CVaR limits, in the form F = ν + E(X − ν)₊/α with α the tail's mass."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from tailwise.arrays import Floats
from tailwise.deep.method import Method
from tailwise.deep.ppo import Ppo, PpoSettings, standardised
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.task import Task
from tailwise.deep.values import Reading
from tailwise.errors import TailwiseError
from tailwise.risk import CVaR, Limit, Mean, parse_spectrum

_OFFSET, _MAX_MULTIPLIER = 0.1, 1000.0


class LagrangianSettings(PpoSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {**PpoSettings.PAPER, "balanced": False, "first_multiplier": 0.0}

    multiplier_rate: PositiveFloat = Field(0.2, description="step size of the multipliers")
    first_multiplier: NonNegativeFloat = Field(3.0, description="each multiplier at the start")
    threshold_rate: PositiveFloat | None = Field(None, description="step size of ν; null for the batch's own quantile")
    balanced: bool = Field(True, description="standardise each advantage, and move multipliers by factors")


OwnSettings = TypeVar("OwnSettings", bound=LagrangianSettings)


def _tail_mass(limit: Limit, method: str) -> float:
    spectrum = parse_spectrum(limit.measure)
    if not isinstance(spectrum, CVaR | Mean):
        raise TailwiseError(f"{method} limits a CVaR or a mean, not {spectrum}. Use srcpo, wcsac, sdac or sdpo.")
    return 1 - spectrum.level if isinstance(spectrum, CVaR) else 1.0


class Lagrangian(Method[OwnSettings]):
    """A subclass says which outcomes X it limits, and what each decision is charged."""

    def __init__(self, task: Task, settings: OwnSettings, random: np.random.Generator) -> None:
        super().__init__(task, settings, random)
        self._tails = np.array([_tail_mass(limit, settings.method) for limit in task.training_limits])
        self.ppo = Ppo(self.actor, settings)
        self.multipliers = nn.Buffer(
            torch.full((len(task.training_limits),), settings.first_multiplier, dtype=torch.float64)
        )
        self.thresholds = nn.Buffer(torch.zeros_like(self.multipliers))

    @abstractmethod
    def cost_advantages(self, reading: Reading, thresholds: Floats) -> tuple[Floats, Floats]:
        """Equally likely outcomes (costs, outcomes), and each cost's charge on each decision (costs, decisions)."""

    def risks(self, outcomes: Floats) -> Floats:
        """F, for outcomes (costs, samples). It is never below their CVaR, and equals it if ν is their value at risk."""
        thresholds = self.thresholds.numpy()
        return np.asarray(thresholds + np.maximum(outcomes - thresholds[:, None], 0).mean(axis=1) / self._tails)

    def update(self, fresh: Batch, finished: Episodes, progress: float) -> None:
        settings, reading = self.settings, self.values.read(fresh)
        multipliers, thresholds = self.multipliers.numpy(), self.thresholds.numpy()
        # No ν above the aim can keep F within it. And while a whole tail of outcomes fail alike, none exceeds their
        # quantile, so no decision would be charged.
        most = self.aims.at(progress) if settings.threshold_rate is None else np.inf
        outcomes, charges = self.cost_advantages(reading, np.minimum(thresholds, most))
        parts = np.vstack([self.values.advantages(reading, settings.advantage_trace)[0], charges])
        advantages = np.append(1.0, -multipliers) @ (standardised(parts) if settings.balanced else parts)
        self.values.learn(reading, settings)
        self.ppo.improve(self.actor, reading, advantages, progress)

        if not outcomes.size:
            return
        excess = self.aims.excess(self.risks(outcomes), progress)
        if settings.balanced:
            growth = np.exp(settings.multiplier_rate * np.clip(excess / self.aims.at(progress), -1, 1))
            # The offset lets a multiplier fall to 0 under a slack limit, and grow again from there.
            multipliers[:] = np.clip((multipliers + _OFFSET) * growth - _OFFSET, 0, _MAX_MULTIPLIER)
        else:
            multipliers[:] = np.clip(multipliers + settings.multiplier_rate * excess, 0, _MAX_MULTIPLIER)
        if settings.threshold_rate is None:
            thresholds[:] = [np.quantile(row, 1 - tail) for row, tail in zip(outcomes, self._tails, strict=True)]
        else:
            beyond = (outcomes >= thresholds[:, None]).mean(axis=1)
            thresholds[:] = np.maximum(thresholds + settings.threshold_rate * (beyond - self._tails), 0)
