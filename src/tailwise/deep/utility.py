"""Measures as expectations. A method then sees only a mean reward, and limits on spectra, whatever was asked for.

A chance is the mean of an indicator, and an entropic risk that of an exponential. A spectrum of the return is the most,
over β, of the mean of a concave utility, and the best β is the return's quantiles.
"""

import numpy as np

from tailwise.arrays import Floats
from tailwise.deep.rollout import Batch, Episodes
from tailwise.deep.settings import scheduled
from tailwise.deep.task import Task
from tailwise.risk import Chance, Entropic, Limit, Objective, Spectrum, VaR, discretise
from tailwise.risk.measures import SUM_NOISE

_EPISODES_KEPT = 100
_MAX_EXPONENT = 5.0  # beyond it an exponential goes on as a straight line, so that one episode cannot swamp a batch
_LEAST_MEAN = 0.02  # of the mean stays in any objective, to settle ties
# Where many returns equal β, nothing would be gained by raising them. So β is set this many standard deviations
# higher, at the start of a run and at its end.
_OPTIMISM = (0.3, 0.03)


class Utilities:
    """Rewrites the signals of each batch. Its state is the `latest` episodes: each one's return, then its costs."""

    def __init__(self, task: Task, repeat: int) -> None:
        self._task, self._discount = task, task.discount**repeat
        measure = task.objective.measure
        self._steps = discretise(measure).steps if isinstance(measure, Spectrum) else None
        self.latest = np.zeros((0, 1 + len(task.limits)))

    @property
    def returns(self) -> Floats:
        return self.latest[:, 0]

    def applied_to(self, batch: Batch, ended: Episodes, share: float, progress: float) -> Batch:
        """The objective has this `share` of the reward signal, and the mean has the rest."""
        task, signals, spent = self._task, batch.signals.copy(), batch.spent.copy()
        if task.objective == Objective() and task.limits == task.training_limits:
            return batch
        totals = np.column_stack((ended.rewards, ended.discounted_costs))
        self.latest = np.vstack((self.latest, totals))[-max(_EPISODES_KEPT, len(totals)) :]
        discounts = np.maximum(self._discount**batch.ages, 1e-30)
        for cost, limit in enumerate(task.limits):
            if not isinstance(limit.measure, Spectrum):
                # Each step is charged what it adds to the disutility, so that the discounted charges sum to it.
                before_and_after = np.array([spent[:, cost], spent[:, cost] + discounts * signals[:, 1 + cost]])
                before, after = _disutility(limit, before_and_after, self.latest[:, 1 + cost])
                spent[:, cost] = before * (batch.ages > 0)
                signals[:, 1 + cost] = (after - spent[:, cost]) / discounts
        if task.objective != Objective() and len(self.returns):
            # An episode's last step makes up the difference between its return and that return's utility.
            returns = (batch.earned + signals[:, 0])[last := batch.final[:, 0]]
            optimism = scheduled(_OPTIMISM, progress) * float(self.returns.std())
            centre = np.mean(self._utility(self.returns, optimism) - self.returns)
            signals[last, 0] += min(share, 1 - _LEAST_MEAN) * (self._utility(returns, optimism) - returns - centre)
        return batch._replace(signals=signals, spent=spent)

    def _utility(self, totals: Floats, optimism: float) -> Floats:
        """In the units of the reward, and up to a constant."""
        objective, measure = self._task.objective, self._task.objective.measure
        if self._steps is not None:
            return -self._steps.g(-totals, self._steps.best_beta(-self.returns) - optimism)
        if isinstance(measure, Entropic):
            return -_exponential(measure.theta * (objective.value(self.returns) - totals)) / measure.theta
        # A chance of falling short. While nearly every episode does, a lower mark leads the way.
        mark = measure.threshold if isinstance(measure, Chance) else objective.value(self.returns)
        mark = min(mark, float(np.quantile(self.returns, 0.9)))
        noise = SUM_NOISE * abs(mark) * (-1 if isinstance(measure, Chance) else 1)
        return np.asarray(np.ptp(self.returns) * (totals >= mark + noise))


def _exponential(exponents: Floats) -> Floats:
    capped = np.minimum(exponents, _MAX_EXPONENT)
    return np.asarray(np.exp(capped) * (1 + exponents - capped))


def _disutility(limit: Limit, totals: Floats, latest: Floats) -> Floats:
    """The limit holds if the mean of this is within its counterpart in `Task.training_limits`."""
    if isinstance(limit.measure, Entropic):
        return _exponential(limit.measure.theta * (totals - limit.bound))
    assert isinstance(limit.measure, Chance | VaR)
    threshold = limit.measure.threshold if isinstance(limit.measure, Chance) else limit.bound
    edge = threshold + SUM_NOISE * abs(threshold)
    # While nearly all of the latest episodes are beyond it, an indicator shows no way back. The excess then counts too.
    allowed = limit.bound if isinstance(limit.measure, Chance) else 1 - limit.measure.level
    lost = np.interp(np.sum(latest > edge) / max(len(latest), 1), [(1 + allowed) / 2, 1], [0, 1])
    return np.asarray((totals > edge) + lost * np.maximum(totals - edge, 0) / (abs(threshold) or 1.0))
