"""A natural-gradient step on the Lagrangian, with multipliers that last from one update to the next.

A step that finds its multipliers afresh ignores a limit while there is slack, runs into it, and backs away again.
Lasting ones let the policy settle beside it. They follow a proportional-integral rule (Stooke et al. 2020).
"""

import numpy as np
import torch
from torch import nn

from tailwise.arrays import Floats
from tailwise.deep.trust_region import Region

# Multipliers are bounded in units of the one that makes a constraint's gradient as long as the reward's.
_LEAST_WHEN_BROKEN = 0.1
# The quickest way to cut a cost is often to stop. So reward has an equal say at first, and finds better ways.
_MOST, _RISING_BETWEEN = (1.2, 50.0), (0.3, 0.7)
_MOST_ERROR = 4.0  # an estimate counts as at most this many times its aim, or its aim as this many times the estimate
_LEAST_UPDATES, _ENOUGH_UPDATES, _MOST_HASTE = 20, 400, 6.0


def haste(updates: int) -> float:
    """A short run moves its multipliers faster, or it would end before they bind. A tiny one has nothing to go on."""
    return min(max(_ENOUGH_UPDATES / updates, 1.0), _MOST_HASTE) if updates >= _LEAST_UPDATES else 1.0


class Multipliers(nn.Module):
    def __init__(self, count: int, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self.values = nn.Buffer(torch.zeros(count, dtype=torch.float64))

    def step(self, region: Region, used: Floats, progress: float) -> Floats:
        """Move the multipliers, given each constraint as a share of its aim, and return the step's weights."""
        ratios, values = np.clip(used, 1 / _MOST_ERROR, _MOST_ERROR), self.values.numpy()
        unit = region.norms[0] / region.norms[1:]
        most = unit * np.exp(np.interp(progress, _RISING_BETWEEN, np.log(_MOST)))
        moved = np.maximum(values, _LEAST_WHEN_BROKEN * unit * (ratios > 1)) * ratios**self._rate
        values[:] = np.where(region.movable[1:], np.minimum(moved, most), values)
        return region.filled(np.append(1.0, np.minimum(values * ratios, most)))
