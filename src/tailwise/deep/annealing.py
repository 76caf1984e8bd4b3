"""Exploration noise that fades only as fast as it is seen to do harm.

A policy learns in proportion to its noise, so noise that costs nothing is worth keeping.
"""

import numpy as np
import torch
from torch import nn

from tailwise.arrays import Floats

_SMOOTHING = 0.9
_FASTEST = 1.5  # times the pace of the run


class Annealing(nn.Module):
    """The noise keeps pace with the run while its harm in a batch is `evidence` standard errors."""

    def __init__(self, evidence: float) -> None:
        super().__init__()
        self._evidence = evidence
        # The harm, how far the noise lags behind the run, and the run's progress when last asked.
        self.figures = nn.Buffer(torch.tensor([0.0, 0.0, 1.0], dtype=torch.float64))

    def observe(self, slopes: Floats) -> None:
        """Note each decision's estimate of the Lagrangian's derivative by the logarithm of the noise."""
        if slopes.std() > 0:
            self.figures[0] += (1 - _SMOOTHING) * (-slopes.mean() / slopes.std() * len(slopes) ** 0.5 - self.figures[0])

    def at(self, progress: float) -> float:
        """How far along its own schedule the noise is."""
        harm, lag, before = self.figures.tolist()
        lag += max(progress - before, 0.0) * (1 - min(max(harm / self._evidence, 0.0), _FASTEST))
        self.figures.numpy()[1:] = lag, progress
        return float(np.clip(progress - lag, 0, 1))
