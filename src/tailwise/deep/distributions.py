"""The distribution of actions in each state. All that depends on its form is here.

A *draw* is a sample as the learner keeps it, before `portable.Layout.actions` turns it into an action.
"""

import math
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

_SATURATED = 1.25  # beyond this the tanh flattens out
_FORBIDDEN = -1e9  # a finite logit keeps 0·log 0 at 0


class Distribution(Protocol):
    """A distribution of draws for each row of a batch."""

    def draw(self, random: np.random.Generator) -> Tensor: ...

    def log_density(self, draws: Tensor) -> Tensor:
        """Up to a constant, like the entropy."""

    def entropy(self) -> Tensor: ...

    def mean_kl(self, new: Any) -> float:
        """KL(self ‖ new), for another of the same kind, averaged over rows."""

    def scores(self, draws: Tensor) -> Tensor:
        """The gradient of the log density by the network's outputs."""

    def fisher(self, tangents: Tensor) -> Tensor:
        """The Fisher matrix of each row's outputs, times tangents (k, rows, outputs)."""

    def barrier_gradient(self) -> Tensor:
        """A pull on the outputs away from where the draws all act alike, and so nothing more could be learned."""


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
        return -(0.5 * ((draws - self.mean) / self.log_noise.exp()) ** 2 + self.log_noise).sum(dim=1)

    def squashed_log_density(self, draws: Tensor) -> Tensor:
        """The whole log density of tanh(draws)."""
        log_slopes = 2 * (math.log(2) - draws - nn.functional.softplus(-2 * draws))
        return self.log_density(draws) - (log_slopes + math.log(2 * math.pi) / 2).sum(dim=1)

    def entropy(self) -> Tensor:
        return self.log_noise.sum(dim=1)

    def mean_kl(self, new: "Gaussian") -> float:
        growth = new.log_noise.detach() - self.log_noise
        shift = (new.mean.detach() - self.mean) / new.log_noise.detach().exp()
        return float((growth + 0.5 * ((-2 * growth).expm1() + shift**2)).sum(dim=1).mean())

    def scores(self, draws: Tensor) -> Tensor:
        return self._by_outputs((draws - self.mean) / (2 * self.log_noise).exp(), self.noise_scores(draws))

    def noise_scores(self, draws: Tensor) -> Tensor:
        """The gradient of the log density by the log noise."""
        return ((draws - self.mean) / self.log_noise.exp()) ** 2 - 1

    def chain(self, by_draws: Tensor, draws: Tensor) -> Tensor:
        """Gradients by reparameterised draws, as gradients by the network's outputs."""
        return self._by_outputs(by_draws, by_draws * (draws - self.mean))

    def fisher(self, tangents: Tensor) -> Tensor:
        precision = (-2 * self.log_noise).exp()
        return tangents * self._by_outputs(precision, torch.full_like(precision, 2.0))

    def barrier_gradient(self) -> Tensor:
        return self._by_outputs(self.mean.clamp(-_SATURATED, _SATURATED) - self.mean, torch.zeros_like(self.mean))

    def _by_outputs(self, by_mean: Tensor, by_log_noise: Tensor) -> Tensor:
        return torch.cat([by_mean, by_log_noise], dim=-1) if self.learned else by_mean


class Categorical(NamedTuple):
    """A draw is the number of an action, in one column. The network's outputs are logits."""

    log_chances: Tensor

    @classmethod
    def of(cls, logits: Tensor, allowed: Tensor | None) -> Self:
        return cls((logits if allowed is None else logits.masked_fill(~allowed, _FORBIDDEN)).log_softmax(dim=1))

    def draw(self, random: np.random.Generator) -> Tensor:
        shocks = torch.as_tensor(random.gumbel(size=self.log_chances.shape), device=self.log_chances.device)
        return (self.log_chances + shocks).argmax(dim=1, keepdim=True).float()

    def log_density(self, draws: Tensor) -> Tensor:
        return self.log_chances.gather(1, draws.long())[:, 0]

    def entropy(self) -> Tensor:
        return -(self.log_chances.exp() * self.log_chances).sum(dim=1)

    def mean_kl(self, new: Self) -> float:
        return float((self.log_chances.exp() * (self.log_chances - new.log_chances.detach())).sum(dim=1).mean())

    def scores(self, draws: Tensor) -> Tensor:
        return torch.zeros_like(self.log_chances).scatter_(1, draws.long(), 1.0) - self.log_chances.exp()

    def fisher(self, tangents: Tensor) -> Tensor:
        chances = self.log_chances.exp()
        return chances * (tangents - (chances * tangents).sum(dim=-1, keepdim=True))

    def barrier_gradient(self) -> Tensor:
        """Of the allowed actions' mean log chance (Agarwal et al. 2021). Unlike the entropy's, it never vanishes."""
        allowed = self.log_chances > _FORBIDDEN / 2
        return allowed / allowed.sum(dim=1, keepdim=True) - self.log_chances.exp()
