"""A model under limits on risk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats
from tailwise.risk import Limit, Objective, Steps
from tailwise.tabular.constrained.criterion import Criterion
from tailwise.tabular.evaluation.binding import signal_of
from tailwise.tabular.evaluation.exact import ROUNDING
from tailwise.tabular.model import Model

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
    """The best `objective` within `limits`. Step h, from 0, counts discount^h times, for reward and costs.

    Attributes:
        horizon: the steps; `math.inf` until `unending.py` has cut the problem.
        reached: a value of the objective that some policy within the limits reaches. With it, the objective is the last
            of the `criteria`, and needs a memory no longer than a limit at that value does. Without it, the mean of the
            objective's signal is optimised.
        readable: whether the memory must be one that a table can show.
        relaxed: a model on which no policy does worse, if bounds on the optimum must come from that.
    """

    model: Model
    horizon: int
    limits: tuple[Limit, ...]
    discount: float = 1.0
    objective: Objective = field(default_factory=Objective)
    reached: float | None = None
    readable: bool = False
    relaxed: Model | None = None

    def with_means(self, indices: Sequence[int]) -> "ConstrainedProblem":
        """The problem with the mean in place of the measure of these criteria. No convex risk is below the mean."""
        limits = list(self.limits)
        for index in {*indices} - {self.minimised}:
            limits[index] = Limit(limits[index].signal, "mean", limits[index].bound)
        objective = Objective("mean", self.objective.signal) if self.minimised in indices else self.objective
        return replace(self, limits=tuple(limits), objective=objective)

    @cached_property
    def criteria(self) -> tuple[Criterion, ...]:
        own = () if self.reached is None else (Limit(self.objective.signal, self.objective.measure, self.reached),)
        return tuple(map(Criterion.of, self.limits + own))

    @cached_property
    def relaxation(self) -> "ConstrainedProblem":
        return self if self.relaxed is None else replace(self, model=self.relaxed, relaxed=None)

    @property
    def minimised(self) -> int | None:
        """The objective's position among the criteria."""
        return None if self.reached is None else len(self.limits)

    @cached_property
    def gains(self) -> Floats:
        """The objective's signal for each outcome, with the sign that makes more of it better."""
        return self.objective.sign * signal_of(self.model, self.objective.signal)

    @cached_property
    def costs(self) -> tuple[Floats, ...]:
        """For each criterion, the cost of each outcome."""
        return tuple(criterion.sign * signal_of(self.model, criterion.limit.signal) for criterion in self.criteria)

    @cached_property
    def bounds(self) -> Floats:
        return np.array([criterion.bound for criterion in self.criteria])

    @property
    def rooms(self) -> Floats:
        """How far each bound is from the least risk that luck allows."""
        return np.abs(self.bounds - self.extremes[:, 0])

    def risks(self, values: Iterable[float]) -> Floats:
        """A value of each criterion's own measure, in the units of its disutility."""
        return np.array([criterion.risk(value) for criterion, value in zip(self.criteria, values, strict=True)])

    @cached_property
    def ranges(self) -> tuple[CostRange, ...]:
        by_signal = {}
        for criterion, costs in zip(self.criteria, self.costs, strict=True):
            if criterion.limit.signal not in by_signal:
                low, refunds = self._least_total(costs)
                by_signal[criterion.limit.signal] = CostRange(low, -self._least_total(-costs)[0], refunds)
        return tuple(by_signal[criterion.limit.signal] for criterion in self.criteria)

    @cached_property
    def extremes(self) -> Floats:
        """(criteria, 2): the disutilities of the least and the greatest total, between which every risk lies."""
        pairs = zip(self.criteria, self.ranges, strict=True)
        return np.array([criterion.disutility(np.array([span.low, span.high])) for criterion, span in pairs])

    @cached_property
    def slack(self) -> Floats:
        """How far each computed risk may lie above its bound through floating-point error alone."""
        sizes = np.abs(self.bounds)
        for index, (criterion, span) in enumerate(zip(self.criteria, self.ranges, strict=True)):
            if criterion.is_spectral:
                # A high top level magnifies the error of the mean excess, which is a difference of two sums.
                top = criterion.spectrum.levels[-1] if isinstance(criterion.spectrum, Steps) else 1.0
                sizes[index] = (sizes[index] + (abs(span.low) - span.refunds.min())) * np.clip(top / 100, 1, 1e4)
        return ROUNDING * sizes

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
