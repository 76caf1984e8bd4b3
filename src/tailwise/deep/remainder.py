"""The part of an episode's cost that lies beyond the sight of a critic with a discount of its own.

Over a long episode, a critic of the plain total mostly predicts how much time is left, and its errors drown what one
action does. So it looks a shorter way ahead, and the rest is taken to be a share of what recent episodes cost.
"""

import numpy as np
import torch
from torch import nn

from tailwise.arrays import Floats, Ints
from tailwise.deep.rollout import Episodes

_EPISODES_KEPT = 64


class Remainder(nn.Module):
    """`discount` is that of the limits and `sight` that of each cost's critic, both for a decision."""

    def __init__(self, discount: float, sight: Floats, repeat: int, atoms: int) -> None:
        super().__init__()
        self._discount, self._sight, self._repeat = discount, sight, repeat
        self._levels = (np.arange(atoms) + 0.5) / atoms
        # Each episode's decisions, then its discounted costs. Rows of 0 are not yet filled.
        self.latest = nn.Buffer(torch.zeros(_EPISODES_KEPT, 1 + len(sight), dtype=torch.float64))

    def add(self, finished: Episodes) -> None:
        rows = np.column_stack((finished.lengths / self._repeat, finished.discounted_costs))
        self.latest.numpy()[:] = np.vstack((self.latest.numpy(), rows))[-_EPISODES_KEPT:]

    def atoms(self, cost: int, ages: Ints) -> Floats:
        """What to add to the critic's sorted atoms at these decisions: (decisions, atoms), or one column of 0."""
        latest = self.latest.numpy()[self.latest.numpy()[:, 0] > 0]
        if self._sight[cost] == self._discount or not len(latest):
            return np.zeros((len(ages), 1))
        length = latest[:, 0].mean()
        left = np.maximum(length - ages, 1)
        unseen = _geometric_sum(self._discount, left) - _geometric_sum(self._sight[cost], left)
        return np.outer(unseen / _geometric_sum(self._discount, length), np.quantile(latest[:, 1 + cost], self._levels))


def _geometric_sum(ratio: float, terms: Floats) -> Floats:
    return terms if ratio == 1 else (1 - ratio**terms) / (1 - ratio)
