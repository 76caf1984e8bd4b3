"""The measures that rest on one threshold b, each as the least expected loss of the shortfall b − X.

    CVaR, blends   the greatest b − scale · E loss(b − X), where the loss has slope 1 above 0 and `slope` below
    chance, VaR    E loss(b − X), where the loss steps from 0 to 1

The policy then needs to remember only its budget: the threshold less what it has earned.
"""

from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats
from tailwise.risk import Chance, Measure, Steps, VaR, Worst
from tailwise.tabular.stationary.reduction import Runs


@dataclass(frozen=True)
class Loss:
    slope: float = 0.0
    scale: float = 1.0
    is_step: bool = False

    @classmethod
    def of(cls, measure: Measure) -> "Loss | None":
        if isinstance(measure, Chance | VaR):
            return cls(is_step=True)
        if isinstance(measure, Worst) and measure.tau < 1:
            return cls(0.0, 1 / measure.tau)
        if isinstance(measure, Steps) and len(measure.breaks) == 1:
            return cls(float(measure.levels[0] / measure.levels[1]), float(measure.levels[1]))
        return None

    def __call__(self, shortfall: Floats) -> Floats:
        return np.where(shortfall > 0, 1.0, 0.0) if self.is_step else np.maximum(shortfall, self.slope * shortfall)


@dataclass(frozen=True)
class Solution:
    """A policy for a reduced process. The last four have one entry for each start that was asked about.

    `step` is the unit in which the policy counts its budget.
    """

    runs: Runs
    step: float
    budget: Floats
    value: Floats
    bound: Floats
    mean: Floats
