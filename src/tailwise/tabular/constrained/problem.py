"""A model under limits on risk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import check_discount
from tailwise.errors import TooLargeError
from tailwise.risk import Limit, Steps, parse_spectrum
from tailwise.tabular.evaluation.binding import signal_of
from tailwise.tabular.evaluation.exact import ROUNDING
from tailwise.tabular.model import Model

MAX_STEPS = 20_000
# Floating-point error is forgiven up to this share of the bound.
_FORGIVEN = 1e-10


@dataclass(frozen=True)
class CostRange:
    """What a cost can add up to, under any policy and any luck.

    Attributes:
        refunds: (H + 1,) at most 0: no state's discounted cost from each step on is below this.
    """

    low: float
    high: float
    refunds: Floats


@dataclass(frozen=True, eq=False)
class ConstrainedProblem:
    """The greatest mean reward within `limits`. Step h, from 0, counts discount^h times, for reward and costs."""

    model: Model
    horizon: int
    limits: tuple[Limit, ...]
    discount: float = 1.0

    def __post_init__(self) -> None:
        self.model.check_horizon(self.horizon)
        check_discount(self.discount)
        if self.horizon > MAX_STEPS:
            raise TooLargeError(f"Limits on risk cover at most {MAX_STEPS:,} steps. Shorten the horizon.")
        for limit in self.limits:
            parse_spectrum(limit.measure)
            signal_of(self.model, limit.signal)

    @cached_property
    def bounds(self) -> Floats:
        return np.array([limit.bound for limit in self.limits])

    @cached_property
    def ranges(self) -> tuple[CostRange, ...]:
        by_column = {}
        for column in {limit.signal for limit in self.limits}:
            low, refunds = self._least_total(self.model.costs[column])
            by_column[column] = CostRange(low, -self._least_total(-self.model.costs[column])[0], refunds)
        return tuple(by_column[limit.signal] for limit in self.limits)

    @cached_property
    def slack(self) -> Floats:
        """How far each computed risk may lie above its bound through floating-point error alone."""
        sizes = np.abs(self.bounds) + [abs(span.low) - span.refunds.min() for span in self.ranges]
        # A high top level magnifies the error of the mean excess, which is a difference of two sums.
        tops = [limit.measure.levels[-1] if isinstance(limit.measure, Steps) else 1.0 for limit in self.limits]
        return np.asarray(ROUNDING * sizes * np.clip(np.array(tops) / 100, 1, 1e4))

    @cached_property
    def float_errors(self) -> Floats:
        """The slack where it is too wide to forgive, as beside a large negative cost; elsewhere 0."""
        return np.where(self.slack > _FORGIVEN * np.abs(self.bounds), self.slack, 0.0)

    def _least_total(self, costs: Floats) -> tuple[float, Floats]:
        model = self.model
        least, refunds = np.zeros(len(model.states) + 1), np.zeros(self.horizon + 1)
        for h in reversed(range(self.horizon)):
            firsts = model.pair_offsets[model.offsets_at(h)]
            outcomes, acting = slice(firsts[0], firsts[-1]), np.flatnonzero(np.diff(firsts))
            totals = costs[outcomes] * self.discount**h + least[model.successor[outcomes]]
            least[acting] = np.minimum.reduceat(totals, firsts[acting] - firsts[0])
            refunds[h] = min(0.0, least[acting].min(initial=0))
        return float(least[:-1][model.start > 0].min()), refunds
