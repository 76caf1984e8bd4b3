"""What one backward pass minimises: the expected loss of the budget that is left when the episode ends."""

from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Loss:
    """A function ℓ(b − X) of how far the total X falls short of the first budget b, both in a lattice's units.

    ℓ is 0 up to 0, takes the `values` at 0, 1, …, `reach`, and then goes on in a straight line of the given `slope`.
    It must be convex, or else rise to a constant (`slope` 0). A pass minimises E ℓ(b − X) − `mean_weight` · E X.
    """

    values: Floats
    slope: float
    mean_weight: float = 0.0

    @property
    def reach(self) -> int:
        return len(self.values) - 1

    @property
    def intercept(self) -> float:
        """Where the last straight piece, continued back, is at 0."""
        return float(self.values[-1]) - self.slope * self.reach


def shortfall(mean_weight: float = 0.0) -> Loss:
    """(b − X)₊, the loss of CVaR and of its blends with the mean."""
    return Loss(np.zeros(1), 1.0, mean_weight)


def shortfalls(offsets: Ints, weights: Floats, mean_weight: float) -> Loss:
    """Σ weightsᵢ · (b − offsetsᵢ − X)₊ for offsets from 0 up, the loss of any spectrum."""
    slopes = np.cumsum(np.bincount(offsets, weights))
    return Loss(np.append(0.0, np.cumsum(slopes[:-1])), float(slopes[-1]), mean_weight)


# 1 if X < b and otherwise 0, the loss of a chance and of VaR.
MISS = Loss(np.array([0.0, 1.0]), 0.0)
