"""CVaR-CPO (Zhang et al. 2024): PPO, less the advantage of the expected overrun of a budget.

The budget is e_t = (ν − z_t)/γᵗ, with z_t the discounted cost so far, and its overrun W = E(Z − e_t)₊ comes from the
critic's atoms Z. The constraint is the CVaR of those atoms, pooled over the visited states.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tailwise.arrays import Floats
from tailwise.deep.lagrangian import Lagrangian, LagrangianSettings
from tailwise.deep.traces import discounted_sums
from tailwise.deep.values import Reading, pooled

_LEAST_DISCOUNT = 1e-9  # by then a budget is far above or far below every atom


class CvarCpoSettings(LagrangianSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {**LagrangianSettings.PAPER, "multiplier_rate": 0.01, "threshold_rate": 0.01}


class CvarCpo(Lagrangian[CvarCpoSettings]):
    settings_type = CvarCpoSettings

    def cost_advantages(self, reading: Reading, thresholds: Floats) -> tuple[Floats, Floats]:
        batch, discount = reading.batch, self.values.discount
        atoms = reading.atoms[1:].astype(np.float64)
        budgets = ((thresholds - batch.spent).T / np.maximum(discount**batch.ages, _LEAST_DISCOUNT))[:, :, None]
        # γ·W at the next step, whose budget is (e − c)/γ.
        after = np.maximum(batch.signals.T[1:, :, None] + discount * reading.following[1:] - budgets, 0).mean(axis=2)
        residuals = np.ascontiguousarray(after - np.maximum(atoms - budgets, 0).mean(axis=2))
        outcomes = pooled(reading.atoms[1:], self.values.frozen(batch.skipped))
        return outcomes, discounted_sums(residuals, batch.cuts, discount * self.settings.advantage_trace)
