"""ξ, the distribution of the dual variable β."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from tailwise.arrays import Floats
from tailwise.risk import Limit, Steps


class Sampler(nn.Module):
    """Normals truncated to [0, 1] give the increments of each cost's β, in units of limit/(1 − η₁).

    By the envelope theorem, the best reward under R^β ≤ d changes with β as −λ·∂R^β/∂β does, with the policy held
    fixed. So the means descend the reparameterised gradient of R^β, measured on whole episodes, each at its own β.
    """

    means: Tensor

    def __init__(self, spectra: Sequence[Steps], limits: Sequence[Limit], spread: float, rate: float) -> None:
        super().__init__()
        self._spread, self._rate = spread, rate
        counts = np.array([len(spectrum.breaks) for spectrum in spectra], np.int64)
        self.owners = np.repeat(np.arange(len(spectra)), counts)
        self._jumps = np.array([jump for spectrum in spectra for jump in spectrum.jumps])
        self._tails = 1 - np.array([level for spectrum in spectra for level in spectrum.breaks])
        self.bounds = np.repeat([limit.bound for limit in limits], counts)
        units = self.bounds / np.repeat([1 - spectrum.levels[0] for spectrum in spectra], counts)
        self._sums = np.triu(self.owners[:, None] == self.owners) * units  # β = increments @ sums
        self.register_buffer("means", torch.tensor(0.5 / counts[self.owners]))

    def quantile(self, uniforms: Floats) -> Floats:
        """The β that uniform numbers (…, size) stand for."""
        means = self.means.numpy()
        low, high = ndtr(-means / self._spread), ndtr((1 - means) / self._spread)
        return np.asarray(np.clip(means + self._spread * ndtri(low + uniforms * (high - low)), 0, 1) @ self._sums)

    def gradient(self, beta: Floats, costs: Floats) -> Floats:
        """The derivative of Σ_i R_i^β/d_i by the means, from episodes' β and discounted costs."""
        by_beta = self._jumps * (self._tails - (costs[:, self.owners] > beta)) / self.bounds
        means = self.means.numpy()
        low, drawn, high = ((edge - means) / self._spread for edge in (0, beta @ np.linalg.inv(self._sums), 1))
        uniforms = (ndtr(drawn) - ndtr(low)) / (ndtr(high) - ndtr(low))
        # A draw follows the mean, except as far as the truncation holds it back.
        held = sum(
            share * np.exp(np.minimum((drawn**2 - edge**2) / 2, 50))
            for share, edge in ((1 - uniforms, low), (uniforms, high))
        )
        return np.asarray(np.mean(by_beta @ self._sums.T * np.clip(1 - held, 0, 1), axis=0))

    def update(self, beta: Floats, costs: Floats) -> None:
        if beta.size:
            self.means.sub_(self._rate * torch.tensor(self.gradient(beta, costs)).clamp(-1, 1)).clamp_(0, 1)
