"""Quantile critics of the discounted reward and of each discounted cost still to come."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.deep.networks import CHUNK, Perceptrons
from tailwise.deep.settings import Settings
from tailwise.deep.traces import Singles, pinball_gradient
from tailwise.risk import Limit

_SCALE_RATE = 0.2
_LOSS_ROWS = 32


class Critics(nn.Module):
    """An ensemble per *signal*: the reward, then each cost. A signal's members pool their atoms.

    The networks work in units of their targets' running mean and spread (PopArt, van Hasselt et al. 2016), so one
    learning rate suits rewards and costs of any size.
    """

    centre: Tensor
    spread: Tensor
    least_spread: Tensor

    def __init__(
        self, input_size: int, limits: Sequence[Limit], settings: Settings, random: np.random.Generator
    ) -> None:
        super().__init__()
        self._settings, self._signals = settings, 1 + len(limits)
        sizes = (input_size, settings.critic_width, settings.critic_width, settings.atoms)
        self.networks = Perceptrons(self._signals * settings.ensemble, sizes, random)
        least = torch.tensor([1e-20, *(0.1 * limit.bound for limit in limits)]).view(-1, 1, 1)
        self.register_buffer("least_spread", least)
        self.register_buffer("spread", least.clone())
        self.register_buffer("centre", torch.zeros_like(least))
        self.losses = np.zeros(self._signals)  # the latest pinball loss of each signal, in its own units
        self.to(settings.device)
        self.optimiser = torch.optim.Adam(self.parameters(), settings.critic_rate, fused=True)

    def forward(self, inputs: Tensor) -> Tensor:
        """Atoms in no order: (rows, size) or (signals, rows, size) -> (signals, rows, atoms)."""
        if inputs.dim() == 3:
            inputs = inputs.repeat_interleave(self._settings.ensemble, dim=0)
        return torch.addcmul(self.centre, self.spread, self._members(inputs).transpose(1, 2).flatten(2))

    @torch.no_grad()
    def sorted_atoms(self, inputs: Tensor) -> Singles:
        atoms: Singles = torch.cat([self.forward(rows) for rows in torch.split(inputs, CHUNK)], dim=1).cpu().numpy()
        atoms.sort()
        return atoms

    def fit(self, inputs: Tensor, targets: Singles, steps: int, random: np.random.Generator) -> None:
        """Take Adam steps on the pinball loss, going through the rows in shuffled passes."""
        wanted = torch.as_tensor(targets, device=inputs.device)
        self._rescale(wanted)
        wanted = ((wanted - self.centre) / self.spread).cpu()
        size, order = min(self._settings.minibatch, len(inputs)), torch.empty(0, dtype=torch.int64)
        for _ in range(steps):
            if len(order) < size:
                order = torch.cat([order, torch.as_tensor(random.permutation(len(inputs)))])
            minibatch, order = order[:size], order[size:]
            self.optimiser.zero_grad()
            for rows in minibatch.chunk(-(-size * self._signals * self._settings.ensemble // (2 * CHUNK))):
                atoms = self._members(inputs.index_select(0, rows.to(inputs.device)))
                found, sought = atoms.detach().cpu().numpy(), wanted.index_select(1, rows).numpy()
                gradient = pinball_gradient(found, sought)
                torch.autograd.backward(atoms, torch.as_tensor(gradient, device=inputs.device).div_(size))
            self.optimiser.step()
        errors = sought[:, None, :_LOSS_ROWS, None] - found[:, :, :_LOSS_ROWS, :, None]
        levels = (np.arange(self._settings.atoms)[:, None] + 0.5) / self._settings.atoms
        self.losses = (errors * (levels - (errors < 0))).mean(axis=(1, 2, 3, 4)) * self.spread.flatten().cpu().numpy()

    @torch.no_grad()
    def follow(self, leader: "Critics", share: float) -> None:
        """Move the weights a share of the way to the leader's (Polyak averaging), in the leader's units."""
        self._change_units(leader.centre.clone(), leader.spread.clone())
        for own, led in zip(self.parameters(), leader.parameters(), strict=True):
            own.lerp_(led, share)

    def _members(self, inputs: Tensor) -> Tensor:
        return self.networks.forward(inputs).view(self._signals, self._settings.ensemble, -1, self._settings.atoms)

    @torch.no_grad()
    def _rescale(self, targets: Tensor) -> None:
        """Move the units towards these targets'."""
        mean = targets.mean(dim=(1, 2), keepdim=True)
        # About the present centre, or targets that are all alike would leave the critic no room to move to them.
        deviation = torch.linalg.vector_norm(targets - self.centre, dim=(1, 2), keepdim=True, dtype=torch.float64)
        spread = self.spread.lerp((deviation / targets[0].numel() ** 0.5).float(), _SCALE_RATE)
        spread = spread.maximum(self.least_spread).maximum(1e-4 * mean.abs())
        self._change_units(self.centre.lerp(mean, _SCALE_RATE), spread)

    def _change_units(self, centre: Tensor, spread: Tensor) -> None:
        """Change the last layer too, so that no atom moves."""
        stretch, shift = (
            change.repeat_interleave(self._settings.ensemble, dim=0)
            for change in (self.spread / spread, (self.centre - centre) / spread)
        )
        weight, bias = self.networks.layers[-1]
        weight.mul_(stretch)
        bias.mul_(stretch).add_(shift)
        self.centre, self.spread = centre, spread
