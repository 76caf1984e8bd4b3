"""CPPO (Ying et al. 2022): PPO, with every step charged (C − ν)₊ for its episode's discounted cost C.

The constraint is the CVaR of those C. Where a batch ends before the episode does, the critic's atoms stand for the
rest of it, since the partial sum would understate the risk. Where the risk from all states is limited, every state
counts as the start of an episode.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tailwise.arrays import Floats
from tailwise.deep.lagrangian import Lagrangian, LagrangianSettings
from tailwise.deep.traces import Singles
from tailwise.deep.values import Reading, pooled


class CppoSettings(LagrangianSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **LagrangianSettings.PAPER,
        "multiplier_rate": 0.05,
        "threshold_rate": 0.05,
        "entropy_bonus": 0.001,
    }


class Cppo(Lagrangian[CppoSettings]):
    settings_type = CppoSettings

    def cost_advantages(self, reading: Reading, thresholds: Floats) -> tuple[Floats, Floats]:
        batch = reading.batch
        # At λ = 1 a target is the realised cost as far as the cut, and then the critic's.
        to_come = self.values.targets(reading, trace=1.0)[1:]
        totals: Floats | Singles
        if self.task.all_states:
            totals, outcomes = to_come, pooled(to_come, self.values.frozen(batch.skipped))
        else:
            totals = batch.spent.T[:, :, None] + (self.values.discount**batch.ages)[:, None] * to_come
            # An episode is one outcome, however long it lasts. Those that begin in the batch are a fair sample.
            outcomes = pooled(totals[:, batch.ages == 0], np.zeros((len(totals), 0)))
        return outcomes, np.maximum(totals - thresholds[:, None, None], 0).mean(axis=2)
