"""The policy π(a | s, β): a Gaussian squashed by tanh, over standardised observations."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.deep.networks import CHUNK, Perceptrons
from tailwise.deep.settings import Settings, scheduled
from tailwise.deep.task import CostLimit
from tailwise.deep.traces import Singles
from tailwise.errors import TailwiseError
from tailwise.risk import discretise

_LOG_NOISE_RANGE = (-4.0, 2.0)
_CLIP = 5.0


class Actor(nn.Module):
    """Its *inputs* are the sensors that it reads, then the cost so far and the discount if augmented, then β."""

    centre: Tensor
    variance: Tensor
    seen: Tensor
    log_noise: Tensor

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        limits: Sequence[CostLimit],
        settings: Settings,
        random: np.random.Generator,
    ) -> None:
        super().__init__()
        self.settings, self.observation_size, self.action_size = settings, observation_size, action_size
        self.spectra = [discretise(limit.spectrum, settings.levels).steps for limit in limits]
        self.learns_noise = settings.noise is None
        self._sensors = np.array(settings.sensors or range(observation_size))
        self._action_scale = np.array(settings.action_scale or 1.0)
        self._bounds = np.array([limit.bound for limit in limits])
        self._beta_bounds = np.repeat(self._bounds, [len(spectrum.breaks) for spectrum in self.spectra])
        self.input_size = len(self._sensors) + settings.augmented * (len(limits) + 1) + len(self._beta_bounds)

        outputs = action_size * (1 + self.learns_noise)
        self.network = Perceptrons(1, (self.input_size, settings.width, settings.width, outputs), random)
        self.register_buffer("centre", torch.zeros(self.input_size))
        self.register_buffer("variance", torch.ones(self.input_size))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.register_buffer("log_noise", torch.zeros(()))
        self.anneal(0.0)
        try:
            self.to(settings.device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise TailwiseError(f"torch cannot use the device {settings.device!r}: {error}") from error

    def tensor(self, values: ArrayLike) -> Tensor:
        return torch.as_tensor(np.asarray(values, np.float32), device=self.centre.device)

    def anneal(self, progress: float) -> None:
        if self.settings.noise is not None:
            self.log_noise.fill_(math.log(scheduled(self.settings.noise, progress)))

    def inputs(self, observations: Floats, spent: Floats, discounts: Floats, beta: Floats) -> Singles:
        """`spent` is Σ γᵏc_k over the steps before this one, and `discounts` is γᵗ."""
        past = [np.minimum(spent / self._bounds, 2.0), discounts[:, None]] if self.settings.augmented else []
        parts = [observations[:, self._sensors], *past, beta / self._beta_bounds]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def standardise(self, inputs: Singles) -> Tensor:
        return (self.tensor(inputs) - self.centre).mul_((self.variance + 1e-6).rsqrt()).clamp_(-_CLIP, _CLIP)

    def track(self, inputs: Singles) -> None:
        """Add to the running moments of the sensors. The other inputs have a scale already."""
        count = len(self._sensors)
        self.seen += len(inputs)
        share = len(inputs) / int(self.seen)
        sensed = self.tensor(inputs)[:, :count]
        mean = sensed.mean(dim=0)
        shift = mean - self.centre[:count]
        self.variance[:count].lerp_((sensed - mean).square_().mean(dim=0) + (1 - share) * shift**2, share)
        self.centre[:count] += share * shift

    def gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log standard deviation, before the tanh, that the network's outputs stand for."""
        mean = outputs[:, : self.action_size]
        if self.learns_noise:
            return mean, outputs[:, self.action_size :].clamp(*_LOG_NOISE_RANGE)
        return mean, self.log_noise.expand_as(mean)

    @torch.no_grad()
    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The Gaussian at standardised inputs."""
        return self.gaussian(torch.cat([self.network.forward(rows)[0] for rows in torch.split(states, CHUNK)]))

    def sample(self, states: Tensor, random: np.random.Generator) -> Tensor:
        """Draws before the tanh."""
        mean, log_noise = self.forward(states)
        return mean + log_noise.exp() * self.tensor(random.standard_normal(mean.shape, np.float32))

    def log_density(self, states: Tensor, draws: Tensor) -> Tensor:
        """The log density of draws, up to terms that cancel in a ratio."""
        mean, log_noise = self.forward(states)
        return -(0.5 * ((draws - mean) / log_noise.exp()) ** 2 + log_noise).sum(dim=1)

    def actions(self, draws: Tensor) -> Floats:
        return np.asarray(draws.tanh().cpu().numpy() * self._action_scale, np.float64)
