"""The clipped policy step of PPO (Schulman et al. 2017), with a stop on the KL divergence."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep.actor import Actor
from tailwise.deep.distributions import Distribution
from tailwise.deep.networks import descend
from tailwise.deep.settings import Schedule, Settings, Share, Size, scheduled
from tailwise.deep.values import Reading, TraceSettings

_CLIP = 0.2
# Without bounds, the rate doubles for ever once the gradient vanishes.
_RATE_RANGE = (1e-7, 1e-2)


class PpoSettings(TraceSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **Settings.PAPER,
        "segment": 1000,
        "minibatch": 5000,
        "advantage_trace": 0.97,
        "policy_steps": 20,
        "policy_rate": 3e-5,
        "radius": (0.002, 0.002),
    }

    advantage_trace: Share = Field(0.95, description="λ of the advantages")
    policy_steps: Size = Field(10, description="the most Adam steps of the policy per update")
    policy_rate: PositiveFloat = Field(1e-3, description="the policy's first learning rate")
    radius: Schedule = Field((0.02, 0.005), description="mean KL divergence at which those steps stop")
    entropy_bonus: NonNegativeFloat = Field(
        0.0, description="weight of the entropy, where the noise is learned or discrete"
    )


def standardised(advantages: Floats) -> Floats:
    """Along the last axis."""
    centred = advantages - advantages.mean(axis=-1, keepdims=True)
    return np.asarray(centred / (centred.std(axis=-1, keepdims=True) + 1e-12))


class Ppo(nn.Module):
    """The learning rate halves after an update that overshoots the radius, and doubles below a quarter of it."""

    def __init__(self, actor: Actor, settings: PpoSettings) -> None:
        super().__init__()
        self._settings = settings
        self.optimiser = torch.optim.Adam(actor.parameters(), fused=True)
        self.rate = nn.Buffer(torch.tensor(settings.policy_rate, dtype=torch.float64))

    def improve(
        self,
        actor: Actor,
        reading: Reading,
        advantages: Floats,
        progress: float,
        amend: Callable[[Tensor, Distribution], Tensor] = lambda loss, _: loss,
    ) -> None:
        """Take full-batch steps. `amend` may put another loss in the place of PPO's, given the policy of the moment."""
        settings, radius = self._settings, scheduled(self._settings.radius, progress)
        draws, gains = actor.tensor(reading.batch.draws), actor.tensor(standardised(advantages))
        before, policy = actor.forward(reading.states), actor.differentiable(reading.states)
        densities = before.log_density(draws)
        self.optimiser.param_groups[0]["lr"] = float(self.rate)
        for _ in range(settings.policy_steps):
            ratios = (policy.log_density(draws) - densities).exp()
            gain = torch.minimum(ratios * gains, ratios.clamp(1 - _CLIP, 1 + _CLIP) * gains).mean()
            descend(self.optimiser, amend(-gain - settings.entropy_bonus * policy.entropy().mean(), policy))
            policy = actor.differentiable(reading.states)
            if (divergence := before.mean_kl(policy)) > radius:
                break
        self.rate.mul_(0.5 if divergence > radius else 2.0 if divergence < radius / 4 else 1.0).clamp_(*_RATE_RANGE)
