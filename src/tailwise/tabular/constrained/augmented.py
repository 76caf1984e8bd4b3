"""Policies as points, and risks as concave functions of those points.

A policy's *summary* is linear in its occupancy: its mean gain, a constant 1, and for each criterion the tail masses
T_k = P(cost > z_k) at the totals z_0 < z_1 < … that can occur, then the mean excess over the cap. With the
disutility u, the spectrum's tail weight h and its top level η_M,

    risk = u(z_0) + Σ_k (u(z_{k+1}) − u(z_k))·h(T_k) + η_M·excess + margin.

The margin is there only on a model estimated from data: the mean total of what each action is charged for being
uncertain.

Putting a line in place of h in each cell gives a *row*, a linear function of summaries, which one backward pass can
maximise. Tangents give a sub-risk R^β, never below the risk. Chords are never above it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Spectrum, Steps
from tailwise.tabular.constrained import sweeps
from tailwise.tabular.constrained.counters import counters_of
from tailwise.tabular.constrained.criterion import Criterion
from tailwise.tabular.constrained.graph import Unrolled
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.policy import CostCounter

REWARD, CONSTANT = 0, 1
# Wang's slope is infinite at a tail mass of 0, so tangents touch no nearer than this.
_LEAST_TAIL = 1e-13
_NO_TABLE = np.empty(0)
_PASS_WORK = 1e5  # of calling a pass, however small


@dataclass(frozen=True, eq=False)
class Axis:
    """One criterion's part of a summary: the tail masses at `cells`, followed by the excess and any `margin`."""

    criterion: Criterion
    spectrum: Spectrum
    totals: Floats  # z
    values: Floats  # u(z)
    total_of: Ints  # for each final memory, a position in `totals`
    excess_weight: float
    cells: slice
    margin: slice

    @cached_property
    def widths(self) -> Floats:
        return np.diff(self.values)

    def risk(self, summary: Floats) -> float:
        """Exact for a policy within the limit; one beyond the cap may be overstated."""
        body = (self.widths * self.spectrum.tail_weight(summary[self.cells])).sum()
        return float(
            self.values[0] + body + self.excess_weight * summary[self.cells.stop] + sum(summary[self.margin].tolist())
        )

    def masses(self, summary: Floats) -> Floats:
        """The probability of each total."""
        return np.maximum(-np.diff(summary[self.cells], prepend=1.0, append=0.0), 0.0)

    def slope(self, tails: Floats) -> Floats:
        return self.spectrum.density(1 - tails.clip(_LEAST_TAIL, 1))

    def chord_slope(self, low: Floats, high: Floats) -> Floats:
        wide = high - low > 1e-9 * high
        rise = self.spectrum.tail_weight(high) - self.spectrum.tail_weight(low)
        return np.where(wide, rise / np.where(wide, high - low, 1.0), self.slope(high))

    def row(self, slopes: Floats, through: Floats, size: int) -> Floats:
        """The risk with h replaced, in each cell, by the line of that slope through h at that tail mass."""
        row = np.zeros(size)
        row[CONSTANT] = self.values[0] + (self.widths * (self.spectrum.tail_weight(through) - slopes * through)).sum()
        row[self.cells], row[self.cells.stop], row[self.margin] = self.widths * slopes, self.excess_weight, 1.0
        return row

    def tangent(self, summary: Floats) -> Floats:
        """The sub-risk whose β is this policy's quantiles, under the true spectrum."""
        tails = (
            summary[self.cells] if isinstance(self.spectrum, Steps) else np.maximum(summary[self.cells], _LEAST_TAIL)
        )
        return self.row(self.slope(tails), tails, len(summary))


class Augmented:
    """A problem on its graph.

    Attributes:
        margins: a table for each limit, if the model is `uncertain`.
        spent: the work of the passes made so far.
    """

    def __init__(self, problem: ConstrainedProblem, unrolled: Unrolled, *, uncertain: bool = False) -> None:
        self.problem, self.unrolled, self.graph = problem, unrolled, unrolled.graph
        self.margins = np.zeros((len(problem.limits) * uncertain, self.graph.table_starts[-1]))
        self.spent = 0.0
        memory, final = unrolled.memory, unrolled.memories[-1]
        units = memory.totals(final)
        kept = {index: (memory.counters[at], units[at]) for index, at in counters_of(problem).items()}
        self.axes: list[Axis] = []
        self.size = CONSTANT + 1
        for index in range(len(problem.criteria)):
            self.axes.append(self._axis(index, *kept.get(index, (None, np.zeros_like(final)))))
            self.size = self.axes[-1].margin.stop
        self.reward_row = np.zeros(self.size)
        self.reward_row[REWARD] = 1.0
        self._choices = np.zeros(self.graph.choice_starts[-1], np.int32)

    def _axis(self, index: int, counter: CostCounter | None, units: Ints) -> Axis:
        problem, criterion = self.problem, self.problem.criteria[index]
        levels, total_of = np.unique(units, return_inverse=True)
        totals = np.array([problem.ranges[index].low] if counter is None else levels * counter.lattice.step, np.float64)
        snapped = 0.0
        if counter is not None and counter.rounding:
            # A cost that is a hair from the lattice is snapped to it, even against the direction of rounding. One that
            # takes any total past the ceiling does no harm.
            outward = np.unique(counter.rounding * problem.costs[index])
            outward = np.append(outward[np.abs(outward) <= counter.size * counter.lattice.step], 0.0)
            snapped = counter.rounding * counter.lattice.snapping_loss(outward, problem.horizon)
        linear_beyond = criterion.is_spectral and (counter is None or counter.capped)
        top = float(criterion.spectrum.density(1.0)) if linear_beyond else 0.0
        cells = slice(self.size, self.size + len(totals) - 1)
        margin = slice(cells.stop + 1, cells.stop + 1 + (index < len(self.margins)))
        values = criterion.disutility(totals + snapped)
        return Axis(criterion, criterion.spectrum, totals, values, total_of, top, cells, margin)

    def greatest_risk(self, index: int) -> float:
        """No policy's risk on this graph is above this, even where the graph overstates it."""
        axis, span = self.axes[index], self.problem.ranges[index]
        margins = self.problem.horizon * self.margins[index : index + 1].max(initial=0)
        return float(axis.values[-1] + 2 * axis.excess_weight * (span.high - span.low) + margins)

    def new_table(self) -> Floats:
        return np.zeros(self.graph.table_starts[-1])

    def risks(self, summary: Floats) -> Floats:
        return np.array([axis.risk(summary) for axis in self.axes])

    def tangents(self, summary: Floats) -> Floats:
        return np.array([axis.tangent(summary) for axis in self.axes])

    def payoff(self, row: Floats) -> sweeps.Payoff:
        """What the passes pay, for a total of `row` less its constant."""
        charge_weights = np.array([row[axis.cells.stop] for axis in self.axes])
        final = np.zeros(self.graph.width[-1])
        if not np.count_nonzero(row[CONSTANT + 1 :]):  # the reward alone
            return sweeps.Payoff(float(row[REWARD]), charge_weights, final, _NO_TABLE)
        for axis, weight in zip(self.axes, charge_weights.tolist(), strict=True):
            by_total = -weight * axis.totals
            by_total[1:] += row[axis.cells].cumsum()
            final += by_total[axis.total_of]
        weights = [row[axis.margin.start] for axis in self.axes[: len(self.margins)]]
        bonus = weights @ self.margins if any(weights) else _NO_TABLE
        return sweeps.Payoff(float(row[REWARD]), charge_weights, final, bonus)

    def maximum(self, row: Floats) -> float:
        """The greatest value of `row`. `summarise()` then describes a deterministic policy that reaches it."""
        return self.advantages(row, _NO_TABLE, _NO_TABLE)

    def advantages(self, row: Floats, policy: Floats, out: Floats) -> float:
        """The value of `row` under `policy`. The table `out` gets the advantages."""
        self.spent += self.unrolled.work + _PASS_WORK
        return float(row[CONSTANT]) + sweeps.backward(self.graph, self.payoff(row), policy, out, self._choices)

    def summarise(self, policy: Floats = _NO_TABLE, occupancy: Floats = _NO_TABLE, share: float = 1.0) -> Floats:
        """The summary of a table, or else of the last `maximum`. `share` of its occupancy is added to `occupancy`."""
        summary = np.empty(self.size)
        totals, means, final = sweeps.forward(self.graph, policy, self._choices, self.margins, share, occupancy)
        summary[REWARD], summary[CONSTANT] = totals[0], 1.0
        for index, (axis, mean) in enumerate(zip(self.axes, means.tolist(), strict=True)):
            mass = np.bincount(axis.total_of, final, len(axis.totals))
            summary[axis.cells] = np.minimum(mass[:0:-1].cumsum()[::-1], 1.0)
            summary[axis.cells.stop] = mean - (mass * axis.totals).sum()
            summary[axis.margin] = totals[1 + index : 2 + index]
        self.spent += self.unrolled.work + _PASS_WORK
        return summary

    def normalised(self, weights: Floats) -> Floats:
        """A table of weights made into a policy, in place. Nodes with no weight follow the last `maximum`."""
        sweeps.normalise(self.graph, weights, self._choices)
        return weights

    def mix(self, rows: Floats, weights: Floats) -> Floats:
        """One randomised table that behaves as a mixture, with these weights, of the best policies for `rows`."""
        occupancy = self.new_table()
        # The likeliest policy comes last, so the nodes that the mixture never reaches follow it.
        for position in np.argsort(weights, kind="stable"):
            self.maximum(rows[position])
            self.summarise(occupancy=occupancy, share=float(weights[position]))
        return self.normalised(occupancy)
