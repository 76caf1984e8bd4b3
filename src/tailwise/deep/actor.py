"""The policy π(a | s, β) in training: a network from standardised inputs to a distribution of actions."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.deep.distributions import Categorical, Distribution, Gaussian
from tailwise.deep.networks import CHUNK, Perceptrons
from tailwise.deep.policy import DeepPolicy
from tailwise.deep.portable import CLIP, Layout
from tailwise.deep.settings import Settings, scheduled
from tailwise.deep.states import module_state, restore_module
from tailwise.deep.task import Task, describe
from tailwise.deep.traces import Singles
from tailwise.errors import TailwiseError

_LOG_NOISE_RANGE = (-4.0, 2.0)


class Actor(nn.Module):
    """β is whatever else a method conditions its policy on, in units of `beta_bounds`. Only SRCPO has one."""

    centre: Tensor
    variance: Tensor
    seen: Tensor
    log_noise: Tensor

    def __init__(
        self, task: Task, settings: Settings, random: np.random.Generator, beta_bounds: ArrayLike = ()
    ) -> None:
        super().__init__()
        self.settings, self.action_size = settings, task.action_size
        self.layout = Layout(describe(task), settings.model_dump(), beta_bounds)
        self.input_size, self.learns_noise = len(self.layout.names), settings.noise is None and not task.discrete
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

    def standardise(self, inputs: Singles) -> Tensor:
        scale = (self.variance + self.settings.least_deviation**2).rsqrt()
        return (self.tensor(inputs) - self.centre).mul_(scale).clamp_(-CLIP, CLIP)

    def track(self, inputs: Singles) -> None:
        """Add to the running moments of the inputs that have no scale of their own."""
        count = self.layout.unscaled
        self.seen += len(inputs)
        share = len(inputs) / int(self.seen)
        sensed = self.tensor(inputs)[:, :count]
        mean = sensed.mean(dim=0)
        shift = mean - self.centre[:count]
        self.variance[:count].lerp_((sensed - mean).square_().mean(dim=0) + (1 - share) * shift**2, share)
        self.centre[:count] += share * shift

    def distribution(self, outputs: Tensor, states: Tensor) -> Distribution:
        """What the network's outputs at standardised inputs stand for."""
        if self.layout.discrete:
            return Categorical.of(outputs, states[:, -self.action_size :] > 0 if self.layout.mask_size else None)
        mean = outputs[:, : self.action_size]
        if self.learns_noise:
            return Gaussian(mean, outputs[:, self.action_size :].clamp(*_LOG_NOISE_RANGE), True)
        return Gaussian(mean, self.log_noise.expand_as(mean), False)

    @torch.no_grad()
    def forward(self, states: Tensor) -> Distribution:
        outputs = torch.cat([self.network.forward(rows)[0] for rows in torch.split(states, CHUNK)])
        return self.distribution(outputs, states)

    def differentiable(self, states: Tensor) -> Distribution:
        return self.distribution(self.network.forward(states)[0], states)

    def imitate(self, policy: DeepPolicy) -> None:
        """Take over a policy with the same sensors and width. Inputs that it lacks start with no influence."""
        state, theirs = module_state(self), policy.layout.names
        first, weights = "network.weights.0", dict(policy.weights)
        pairs = [(at, theirs.index(name)) for at, name in enumerate(self.layout.names) if name in {*theirs} - {"beta"}]
        own, other = np.transpose(pairs)
        # Its β never changes, so that becomes a part of the bias.
        beta_rows = weights[first][0, [name == "beta" for name in theirs]]
        state["network.biases.0"][:] = weights["network.biases.0"] + policy.beta / policy.beta_bounds @ beta_rows
        state[first][:] = 0.0
        state[first][0, own] = weights[first][0, other]
        for name in ("centre", "variance"):
            state[name][own] = weights[name][other]
        for name in ("network.weights.1", "network.biases.1", "network.weights.2", "network.biases.2"):
            shared = min(state[name].shape[2], weights[name].shape[2])
            state[name][:, :, :shared] = weights[name][:, :, :shared]
        # A new input must be measured from scratch, which a long history would drown.
        known = all(name in theirs for name in self.layout.names[: self.layout.unscaled])
        restore_module(self, state | {"seen": weights["seen"] * known})
