"""The distribution of actions in each state. All that depends on its form is here.

A *draw* is a sample as the learner keeps it, before `portable.Layout.actions` turns it into an action.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Gaussian(NamedTuple):
    """Draws are actions before a tanh. The network's outputs are the mean and, if it is `learned`, the log noise."""

    mean: Tensor
    log_noise: Tensor
    learned: bool

    def rows(self, chosen: Tensor) -> "Gaussian":
        return Gaussian(self.mean[chosen], self.log_noise[chosen], self.learned)

    def draw(self, random: np.random.Generator) -> Tensor:
        """Reparameterised, so that gradients pass through."""
        shocks = torch.as_tensor(random.standard_normal(self.mean.shape, np.float32), device=self.mean.device)
        return self.mean + self.log_noise.exp() * shocks

    def log_density(self, draws: Tensor) -> Tensor:
        """Up to a constant."""
        return -(0.5 * ((draws - self.mean) / self.log_noise.exp()) ** 2 + self.log_noise).sum(dim=1)

    def squashed_log_density(self, draws: Tensor) -> Tensor:
        """The whole log density of tanh(draws)."""
        log_slopes = 2 * (math.log(2) - draws - nn.functional.softplus(-2 * draws))
        return self.log_density(draws) - (log_slopes + math.log(2 * math.pi) / 2).sum(dim=1)

    def entropy(self) -> Tensor:
        """Up to a constant."""
        return self.log_noise.sum(dim=1)

    def mean_kl(self, new: "Gaussian") -> float:
        """KL(self ‖ new), averaged over rows."""
        growth = new.log_noise.detach() - self.log_noise
        shift = (new.mean.detach() - self.mean) / new.log_noise.detach().exp()
        return float((growth + 0.5 * ((-2 * growth).expm1() + shift**2)).sum(dim=1).mean())

    def scores(self, draws: Tensor) -> Tensor:
        """The gradient of the log density by the network's outputs."""
        shocks = (draws - self.mean) / self.log_noise.exp()
        return self._by_outputs(shocks / self.log_noise.exp(), shocks**2 - 1)

    def chain(self, by_draws: Tensor, draws: Tensor) -> Tensor:
        """Gradients by reparameterised draws, as gradients by the network's outputs."""
        return self._by_outputs(by_draws, by_draws * (draws - self.mean))

    def fisher(self, tangents: Tensor) -> Tensor:
        """The Fisher matrix of each row's outputs, times tangents (k, rows, outputs)."""
        precision = (-2 * self.log_noise).exp()
        return tangents * self._by_outputs(precision, torch.full_like(precision, 2.0))

    def _by_outputs(self, by_mean: Tensor, by_log_noise: Tensor) -> Tensor:
        return torch.cat([by_mean, by_log_noise], dim=-1) if self.learned else by_mean
