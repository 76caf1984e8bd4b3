"""Plans with no horizon."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.checks import check_discount
from tailwise.risk import Chance, Entropic, Mean, Measure, Objective
from tailwise.tabular.lattice import Lattice, exact_lattice
from tailwise.tabular.model import Model
from tailwise.tabular.policy import NO_MEMORY, Memory, Policy, RangeTable, RescaledBudget
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.by_cut import FinitePlanner, plan_by_cut
from tailwise.tabular.stationary.entropic import best_entropic
from tailwise.tabular.stationary.grid import Grid
from tailwise.tabular.stationary.levels import Levels
from tailwise.tabular.stationary.mean import chain_mean
from tailwise.tabular.stationary.process import Process
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.thresholds import Loss, Solution

# Updates of one outcome at one budget that an effort of 1 allows each method: about half a minute.
_LEVEL_WORK, _GRID_WORK, _ENTROPIC_WORK = 1.5e10, 8e9, 1e10


class StationarySolver:
    """Maximises measures of the total reward of `model` with no horizon. The options are those of `plan`."""

    def __init__(
        self,
        model: Model,
        *,
        discount: float = 1.0,
        tolerance: float = 1e-3,
        effort: float = 1.0,
        per_start: bool = False,
    ) -> None:
        check_discount(discount)
        self.model, self.discount, self.tolerance = model, float(discount), tolerance
        self.effort, self.per_start = effort, per_start
        self._whole, self._starts = Process.of(model, self.discount), np.flatnonzero(model.start)
        self._drawn = len(self._starts) > 1 and not per_start
        seeds = np.array([len(model.states)]) if self._drawn else self._starts
        self._shares = np.ones(1) if self._drawn else model.start[seeds]
        self._reduction = Reduction(self._whole, seeds)
        self._roots, self._offset = self._reduction.position[seeds], self._reduction.offset[seeds]
        self._entropic_work = effort * _ENTROPIC_WORK

    def threshold(self, measures: Sequence[Measure]) -> list[Plan]:
        """A plan for each measure, which must be one that `covers` accepts."""
        assert all(map(self.covers, measures))
        return [self._plan(measure, self._solve(measure)) for measure in measures]

    def covers(self, measure: Measure) -> bool:
        """Whether `threshold` takes the measure: the mean, a CVaR or a blend; and with no discount, VaR or a chance."""
        loss = Loss.of(measure)
        return (self.discount == 1 or not loss.is_step) if loss else measure == Mean()

    @property
    def deviation(self) -> float:
        """The standard deviation of the total under the policy of greatest mean."""
        return float(self._shares @ self._reduction.spread[self._roots])

    def entropic(self, theta: float) -> Plan:
        """The plan for entropic risk, without a discount. Its value is −∞ if no policy was found to have a finite one.

        Each call may use a fifth of the effort that is left, so that a search over θ comes to an end.
        """
        reduction, roots = self._reduction, self._roots
        values, pairs, settled, work = best_entropic(reduction, roots, theta, self._entropic_work / 5)
        self._entropic_work -= work
        chain, bound = reduction.process.following(pairs), values[roots] + self._offset
        chain = chain.rebuilt(position := chain.positions(reached := np.flatnonzero(chain.reached(roots))), reached)
        mean = chain_mean(chain, chain.reward)[position[roots]] + self._offset if settled else bound
        value = bound if settled else np.full(len(roots), -np.inf)
        return self._plan(Entropic(theta), Solution(Runs.constant(pairs), 1.0, bound, value, bound, mean))

    def by_cut(self, measure: Measure, finite: FinitePlanner) -> Plan:
        """A plan for any measure from the `finite` planner, which keeps a clock until the rest hardly matters."""
        mean = self.threshold([Mean()])[0]
        return plan_by_cut(self._reduction, mean, self.deviation, measure, finite, self.tolerance)

    def _solve(self, measure: Measure) -> Solution:
        if (loss := Loss.of(measure)) is None:
            mean = self._reduction.mean[self._roots] + self._offset
            return Solution(Runs.constant(self._reduction.greedy), 1.0, mean, mean, mean, mean)
        exact = self._levels and self._levels.solve(measure, loss, self._offset, self.effort * _LEVEL_WORK)
        return exact or self._grid.solve(measure, loss, self.tolerance, self.effort * _GRID_WORK)

    @cached_property
    def _step(self) -> float | None:
        """A step of which every total is a whole multiple, if there is one."""
        lattice = self.discount == 1 and exact_lattice(np.unique(self._reduction.rewards), 1000, 1.0)
        return lattice.step if lattice else None

    @cached_property
    def _levels(self) -> Levels | None:
        levels = self._step and Levels(self._reduction, self._roots, self._step)
        return levels if levels and levels.usable else None

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self._reduction, self._roots, self._shares, self._offset, self._step)

    def _table(self, runs: Runs, step: float) -> RangeTable:
        count, runs = len(self.model.states), self._reduction.restored(runs)
        offsets, size = offsets_of(np.bincount(runs.state, minlength=count)), len(runs.state)
        actions = self.model.pair_action[runs.pair]
        return RangeTable(count, offsets, _units(runs.budget, step), np.arange(size + 1), actions, np.ones(size))

    def _plan(self, measure: Measure, found: Solution) -> Plan:
        model, table = self.model, self._table(found.runs, found.step)
        # Drawing the start takes a step, which the discount counts.
        scale = 1 / self.discount if self._drawn else 1.0
        memory: Memory = NO_MEMORY
        if Loss.of(measure):
            first = _units(scale * found.budget, found.step)
            budgets = np.full(len(model.states), first.max())
            budgets[self._starts] = first
            memory = RescaledBudget(Lattice(found.step, self.discount), budgets)
        policy = Policy(
            states=model.states,
            actions=model.actions,
            table=table,
            memory=memory,
            discount=self.discount,
            objective=Objective(measure),
            start=model.start,
            per_start=self.per_start,
            planned=lambda: (model.pair_keys, model.reward_ranges),
        )
        value, bound, mean = (float(self._shares @ each) for each in (found.value, found.bound, found.mean))
        own = 1.0 if isinstance(measure, Chance) else scale
        return Plan(policy=policy, model=model, value=own * value, bound=own * bound, mean=scale * mean)


def _units(budgets: Floats, step: float) -> Ints:
    return np.clip(np.rint(budgets / step), -(2.0**52), 2.0**52).astype(np.int64)
