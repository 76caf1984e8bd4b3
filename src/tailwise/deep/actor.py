"""The policy π(a | s, β): a Gaussian squashed by tanh, over standardised observations."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.arrays import Floats, Ints
from tailwise.deep.distributions import Gaussian
from tailwise.deep.networks import CHUNK, Perceptrons
from tailwise.deep.settings import Settings, scheduled
from tailwise.deep.task import Task
from tailwise.deep.traces import Singles
from tailwise.errors import TailwiseError

_LOG_NOISE_RANGE = (-4.0, 2.0)
_CLIP = 5.0


class Actor(nn.Module):
    """Its *inputs* are the sensors that it reads, then the cost so far and a clock if augmented, then β.

    β is whatever else a method conditions its policy on, in units of `beta_bounds`. Only SRCPO has one.
    """

    centre: Tensor
    variance: Tensor
    seen: Tensor
    log_noise: Tensor

    def __init__(
        self, task: Task, settings: Settings, random: np.random.Generator, beta_bounds: ArrayLike = ()
    ) -> None:
        super().__init__()
        self.settings, self.observation_size, self.action_size = settings, task.observation_size, task.action_size
        self.learns_noise = settings.noise is None
        self._sensors = np.array(settings.sensors or range(task.observation_size))
        self._powers = np.array(settings.sensor_powers, np.float32) if settings.sensor_powers else None
        low, high = np.array((-1, 1) if task.action_bounds is None else task.action_bounds, np.float64)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2 * np.array(settings.action_scale or 1.0)
        self._discount, self._length = task.discount, task.episode_length
        self._bounds = np.array([limit.bound for limit in task.limits])
        self.beta_bounds = np.array(beta_bounds, np.float64)
        self.input_size = len(self._sensors) + settings.augmented * (len(task.limits) + 1) + len(self.beta_bounds)

        outputs = task.action_size * (1 + self.learns_noise)
        self.network = Perceptrons(1, (self.input_size, settings.width, settings.width, outputs), random)
        self.register_buffer("centre", torch.zeros(self.input_size))
        self.register_buffer("variance", torch.ones(self.input_size))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.register_buffer("log_noise", torch.zeros(()))
        self.anneal(0.0)
        try:
            self.to(settings.device).centre.double().cpu()
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            raise TailwiseError(f"torch cannot use the device {settings.device!r}: {error}") from error

    def tensor(self, values: ArrayLike) -> Tensor:
        return torch.as_tensor(np.asarray(values, np.float32), device=self.centre.device)

    def anneal(self, progress: float) -> None:
        if self.settings.noise is not None:
            self.log_noise.fill_(math.log(scheduled(self.settings.noise, progress)))

    def inputs(self, observations: Floats, spent: Floats, times: Ints, beta: Floats) -> Singles:
        """`spent` is Σ γᵏc_k over the steps before step t. The clock is γᵗ, or undiscounted the share of time left."""
        past = []
        if self.settings.augmented:
            clock = self._discount**times if self._discount < 1 else 1 - times / self._length
            past = [np.minimum(spent / self._bounds, 2.0), clock[:, None]]
        sensed = observations[:, self._sensors].astype(np.float32)
        if self._powers is not None:
            sensed = torch.from_numpy(sensed).pow_(torch.from_numpy(self._powers)).numpy()
        return np.concatenate([sensed, *past, beta / self.beta_bounds], axis=1, dtype=np.float32)

    def standardise(self, inputs: Singles) -> Tensor:
        scale = (self.variance + self.settings.least_deviation**2).rsqrt()
        return (self.tensor(inputs) - self.centre).mul_(scale).clamp_(-_CLIP, _CLIP)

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

    def distribution(self, outputs: Tensor) -> Gaussian:
        """What the network's outputs stand for."""
        mean = outputs[:, : self.action_size]
        if self.learns_noise:
            return Gaussian(mean, outputs[:, self.action_size :].clamp(*_LOG_NOISE_RANGE), True)
        return Gaussian(mean, self.log_noise.expand_as(mean), False)

    @torch.no_grad()
    def forward(self, states: Tensor) -> Gaussian:
        """The Gaussian at standardised inputs."""
        return self.distribution(torch.cat([self.network.forward(rows)[0] for rows in torch.split(states, CHUNK)]))

    def differentiable(self, states: Tensor) -> Gaussian:
        return self.distribution(self.network.forward(states)[0])

    def actions(self, draws: Tensor) -> Floats:
        return np.asarray(self._middle + draws.tanh().cpu().numpy() * self._half_range, np.float64)
