"""A problem with no horizon, prepared once, and the choice of method for each measure."""

from functools import cached_property

import numpy as np

from tailwise.arrays import Floats
from tailwise.risk import Chance, Entropic, Mean, Measure
from tailwise.tabular.lattice import exact_lattice
from tailwise.tabular.model import Model
from tailwise.tabular.options import TOLERANCE, check_options
from tailwise.tabular.stationary.entropic import best_entropic, discounted_chain_risk
from tailwise.tabular.stationary.grid import Grid
from tailwise.tabular.stationary.levels import Levels
from tailwise.tabular.stationary.mean import chain_mean
from tailwise.tabular.stationary.process import Process
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.thresholds import Loss, Solution

# Updates of one outcome at one budget that an effort of 1 allows each method: about half a minute.
_LEVEL_WORK = _ENTROPIC_WORK = 1e10
# Totals of up to this many of the largest reward must be whole numbers of the lattice's step in floating point.
_LATTICE_STEPS = 1000


class UnendingProblem:
    """The total reward of `model` with no horizon. The options are those of `plan`.

    It is solved from its *roots*: each start, or one more state that draws the start.
    """

    def __init__(
        self,
        model: Model,
        discount: float = 1,
        tolerance: float = TOLERANCE,
        effort: float = 1,
        per_start: bool = False,
    ) -> None:
        check_options(discount, tolerance, effort)
        self.model, self.discount, self.tolerance, self.effort = model, float(discount), tolerance, effort
        self.per_start, starts = per_start, np.flatnonzero(model.start)
        drawn = len(starts) > 1 and not per_start
        seeds = np.array([len(model.states)]) if drawn else starts
        self.reduction = Reduction(Process.of(model, self.discount), seeds)
        self._roots, self._offset = self.reduction.position[seeds], self.reduction.offset[seeds]
        self._shares = np.ones(1) if drawn else model.start[seeds]
        # Drawing the start takes a step, which the discount counts.
        self.scale = 1 / self.discount if drawn else 1.0
        self._entropic_work = effort * _ENTROPIC_WORK

    def covers(self, measure: Measure) -> bool:
        """Whether `solve` takes it: the mean, a CVaR, a blend, VaR, a chance; and with no discount, entropic risk."""
        return bool(Loss.of(measure)) or measure == Mean() or (isinstance(measure, Entropic) and self.discount == 1)

    def solve(self, measure: Measure) -> Solution:
        if isinstance(measure, Entropic):
            return self._entropic(measure.theta)
        if (loss := Loss.of(measure)) is None:
            mean = self.reduction.mean[self._roots] + self._offset
            return Solution(Runs.constant(self.reduction.greedy), 1.0, mean, mean, mean, mean)
        if isinstance(measure, Chance) and self.scale != 1:
            measure = Chance(measure.threshold / self.scale)
        exact = self._levels and self._levels.solve(measure, loss, self._offset, self.effort * _LEVEL_WORK)
        return exact or self._grid.solve(measure, loss, self.tolerance, self.effort)

    def by_budget(self, measure: Measure, loss: Loss, lowest: float) -> Solution | None:
        """The optimum for each first budget from `lowest` up, where the exact sweep serves. There must be one root."""
        work = self.effort * _LEVEL_WORK
        return self._levels.solve(measure, loss, self._offset, work, lowest) if self._levels else None

    def whole(self, at_roots: Floats, measure: Measure | None = None) -> float:
        """A figure of a `Solution`, for the problem's own start."""
        return float(self._shares @ at_roots) * (1.0 if isinstance(measure, Chance) else self.scale)

    @property
    def deviation(self) -> float:
        """The standard deviation of the total under the policy of greatest mean."""
        return self.whole(self.reduction.spread[self._roots])

    def entropic_risk_of_chain(self, theta: float) -> float:
        """The entropic risk where every state has one action."""
        if self.discount == 1:
            return self.whole(self._entropic(theta).value)
        return self.whole(discounted_chain_risk(self.reduction, theta * self.scale)[self._roots])

    def _entropic(self, theta: float) -> Solution:
        """The value is −∞ if no policy was found to have a finite one.

        Each call may use a fifth of the effort that is left, so that a search over θ comes to an end.
        """
        values, pairs, settled, work = best_entropic(self.reduction, self._roots, theta, self._entropic_work / 5)
        self._entropic_work -= work
        bound = values[self._roots] + self._offset
        if not settled:
            return Solution(Runs.constant(pairs), 1.0, bound, np.full(len(bound), -np.inf), bound, bound)
        process = self.reduction.process
        reached = np.flatnonzero(process.reached(self._roots, process.marked(pairs)))
        chain = process.only(pairs[reached])
        mean = chain_mean(chain, chain.reward)[np.searchsorted(reached, self._roots)] + self._offset
        return Solution(Runs.constant(pairs), 1.0, bound, bound, bound, mean)

    @cached_property
    def _step(self) -> float | None:
        """A step of which every total is a whole multiple, if there is one."""
        if self.discount < 1:
            return None
        lattice = exact_lattice(np.unique(self.reduction.rewards), _LATTICE_STEPS, 1.0)
        return lattice.step if lattice else None

    @cached_property
    def _levels(self) -> Levels | None:
        levels = self._step and Levels(self.reduction, self._roots, self._step)
        return levels if levels and levels.usable else None

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.reduction, self._roots, self._shares, self._offset, self._step)
