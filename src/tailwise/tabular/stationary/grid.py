"""The general solver: budgets on a grid that is refined where it matters, with proven bounds on the grid's error.

The least expected loss obeys W(s, b) = min_a Σ p · γ · W(s′, (b − r) / γ). Each round does four things.

1. It iterates that equation at each state's knots, interpolating between them. Call the result V.
2. It bounds the residual, the backup of V less V, over the whole of each cell. The residual is of second order in
   the cell's width, but at kinks.
3. The error W − V is the expected sum of the residuals along an episode. Taking the least favourable of the cells that
   each step may lead to gives a floor on it for every policy, and a ceiling for the policy that V suggests.
4. It splits the cells that add most to the gap between the two.

Budgets are counted from each state's greatest mean, so that one grid suits problems whose states differ widely.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners
from tailwise.progress import progress
from tailwise.risk import Chance, Measure, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.stationary import cells, graphs
from tailwise.tabular.stationary.mean import advantages, greatest_moment
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.thresholds import Loss, Solution

# Each state's first knots, in standard deviations of its total.
_FIRST_KNOTS = np.array([-5, -2, -1, 0, 1, 2, 5.0])
_MOST_PIECES, _MOST_GAIN, _MOST_ROUNDS = 6, 12, 60
# The shares of a round's gap that may go to stopping each iteration early.
_ITERATION_SHARE = 0.08
# A value within this share of the total's standard deviation counts as near zero, as does a chance below it.
_NEAR_ZERO = 0.01
_MEMORY = 1.5e9


@dataclass(frozen=True)
class _Knots:
    """Each state's budgets, the interpolated loss at them, and a lower bound on its error in each cell."""

    first: Ints
    knots: Floats
    values: Floats
    floors: Floats


@dataclass(frozen=True)
class _Answer:
    """For each root, in the direction in which more is better; and the root's cells that hold each end back."""

    budget: Floats
    value: Floats
    bound: Floats
    value_cells: Floats
    bound_cells: Floats


class Grid:
    """The grid solver for one problem. Root r has the share `shares[r]`, and its totals are `offset[r]` higher."""

    def __init__(
        self, reduction: Reduction, roots: Ints, shares: Floats, offset: Floats, lattice: float | None
    ) -> None:
        self._process = process = reduction.process.shaped(reduction.mean)
        self._mean, self._greedy, self._roots, self._shares = reduction.mean, reduction.greedy, roots, shares
        self._centre = reduction.mean[roots] + offset
        self._rows = process.rows, 1 / process.discount
        self._advantage = np.minimum(advantages(reduction.process, reduction.mean)[0], 0.0)
        self._advantage[self._greedy] = 0
        self._spread, self._steps = reduction.spread, float(reduction.steps[roots].max())
        # With a discount no total is beyond this reach; without one, such totals are too rare to need knots.
        rest = 1 / (1 - process.discount) if process.discount < 1 else 100.0
        self._reach = max(rest * float(np.abs(process.reward).max()), 100 * float(self._spread.max())) or 1.0
        self._unit = 2.0 ** math.ceil(math.log2(4 * self._reach + np.abs(self._mean).max()) - 51)
        # Where every total is on a lattice, so are the knots, and a cell holds only its budgets on the lattice.
        self._lattice = lattice if lattice and lattice > 1e3 * self._unit else 0.0
        self._reach = max(self._reach, 100 * self._lattice)

    def solve(self, measure: Measure, loss: Loss, tolerance: float, work: float) -> Solution:
        """Refine until the gap is within `tolerance` of the value, or about `work` updates are spent."""
        grid, sign = self._first_grid(loss), -1 if isinstance(measure, Chance) else 1
        budget, value, bound = self._without_a_grid(measure, loss)
        runs, mean = Runs.constant(self._greedy), self._centre
        outcomes, pairs = np.diff(self._process.leaving)[:-1], np.diff(self._process.state_offsets)
        memory_per_cell = 150 + 16 * pairs + 40 * outcomes / pairs
        gap = 0.3 if loss.is_step else float(self._spread[self._roots].max())
        with progress("Planning", work, "update") as advance:
            for _ in range(_MOST_ROUNDS):
                if self._shares @ (bound - value) <= self._allowed(measure, value, bound, tolerance):
                    break
                accuracy = _ITERATION_SHARE * gap / self._steps
                this = _Round(self, grid, loss, accuracy, work)
                answer = self._answer(measure, loss, this)
                if self._shares @ (answer.value - value) > 0:
                    budget, value, runs = answer.budget, answer.value, this.runs()
                    mean = self._centre + this.gains(self._root_cells(grid, budget))
                bound = np.maximum(np.minimum(bound, answer.bound), value)
                advance(this.work)
                work -= this.work
                excess = float(self._shares @ (bound - value)) / self._allowed(measure, value, bound, tolerance)
                if excess <= 1:
                    break
                gain = min(2 * excess, _MOST_GAIN)
                scores, gap = this.scores(answer)
                sizes = np.diff(grid.first)[:-1]
                room = min(work / this.work / 1.2, _MEMORY / float(sizes @ memory_per_cell))
                pieces = _pieces(
                    scores * (np.diff(grid.knots, append=-np.inf) > max(256 * self._unit, 1.5 * self._lattice)),
                    gain,
                    room,
                )
                if room < 1.1 or ((pieces == 1).all() and accuracy < 1e-14 * (1 if loss.is_step else self._reach)):
                    break
                grid, gap = self._split(this.grid, pieces), gap / gain
        step = self._lattice or self._unit
        return Solution(runs, step, self._centre + budget, sign * value + 0.0, sign * bound + 0.0, mean)

    def _allowed(self, measure: Measure, value: Floats, bound: Floats, tolerance: float) -> float:
        usual = 1.0 if isinstance(measure, Chance) else float(self._shares @ self._spread[self._roots])
        size = max(min(abs(float(self._shares @ end)) for end in (value, bound)), _NEAR_ZERO * usual)
        gap = max(tolerance * size, 64 * self._unit * self._steps * (not isinstance(measure, Chance)))
        return (
            max(gap, 0.9 * self._lattice * float(self._shares.min()))
            if self._lattice and isinstance(measure, VaR)
            else gap
        )

    def _without_a_grid(self, measure: Measure, loss: Loss) -> tuple[Floats, Floats, Floats]:
        """A budget, what the greedy policy is sure to reach by its variance (Cantelli, Scarf), and a bound."""
        spread, centre = self._spread[self._roots], self._centre
        if isinstance(measure, Chance):
            budget = self._threshold(measure) - centre
            value = np.where(budget < 0, spread**2 / (spread**2 + budget**2 + 1e-300), 1.0)
            return budget, -value, np.zeros(len(spread))
        if isinstance(measure, VaR):
            budget = -spread * math.sqrt(measure.level / complement(measure.level))
            budget = -self._snapped(-budget, -centre)
            return budget, centre + budget, np.full(len(spread), np.inf)
        budget = -spread * math.sqrt(max((loss.scale - 1) * (1 - loss.scale * loss.slope), 0.0))
        return budget, centre + budget, centre

    def _threshold(self, measure: Chance) -> float:
        """The threshold on the lattice, or else just below the totals that equal it."""
        threshold = measure.threshold - SUM_NOISE * abs(measure.threshold)
        if self._lattice:
            return math.ceil(threshold / self._lattice - 1e-9) * self._lattice
        return threshold - 1e4 * self._unit

    def _snapped(self, budgets: Floats, means: Floats) -> Floats:
        """Budgets that are counted from `means`, rounded down to the lattice if there is one."""
        step = self._lattice
        return np.floor((budgets + means) / step + 0.01) * step - means if step else budgets

    @cached_property
    def _luck(self) -> tuple[float, Floats]:
        """A θ and each state's M, such that no policy ends x above the greatest mean more often than M · exp(−θx)."""
        theta = 1 / max(float(self._process.reward.max()), float(np.median(self._spread)), self._lattice, self._unit)
        for _ in range(8):
            if (moments := greatest_moment(self._process, theta, int(1000 + 100 * self._steps))) is not None:
                return theta, np.append(moments, 1.0)
            theta /= 4
        return 0.0, np.ones(self._process.count + 1)

    def _least_errors(self, loss: Loss, first: Ints, knots: Floats, values: Floats) -> Floats:
        """A floor on each cell's error that holds without iterating: by Chernoff's inequality, or Jensen's."""
        if loss.is_step:
            theta, moments = self._luck
            return np.maximum(1 - moments[owners(first)] * np.exp(-theta * np.maximum(knots, 0)), 0) * (
                knots > 0
            ) - _cell_max(values)
        holds_kink = knots * np.roll(knots, -1) < 0
        return np.minimum(-_cell_max(values - loss(knots)), np.where(holds_kink, -_cell_max(values), 0.0))

    def _first_grid(self, loss: Loss) -> _Knots:
        outer = np.array([1.0, 3.0]) * self._reach
        spread = np.append(
            np.maximum(self._spread, self._lattice or 1e3 * self._unit), self._lattice or 16 * self._unit
        )
        knots = np.empty((len(spread), len(_FIRST_KNOTS) + 4))
        knots[:, :2], knots[:, 2:-2], knots[:, -2:] = -outer[::-1], np.outer(spread, _FIRST_KNOTS), outer
        first = np.arange(len(spread) + 1) * knots.shape[1]
        knots[:] = self._snapped(knots, np.append(self._mean, 0.0)[:, None])
        return _Knots(first, knots.ravel(), loss(knots.ravel()), np.zeros(knots.size) - loss.is_step)

    def _split(self, grid: _Knots, pieces: Ints) -> _Knots:
        """Split cells into `pieces`: evenly near the state's mean, and in proportion far from it."""
        offsets = offsets_of(pieces)
        parent = owners(offsets)
        share, following = (np.arange(len(parent)) - offsets[parent]) / pieces[parent], parent + (pieces[parent] > 1)
        left, right = grid.knots[parent], grid.knots[following]
        scale = np.maximum(np.append(self._spread, 0.0)[owners(grid.first)[parent]], 1e-3 * (right - left) + self._unit)
        knots = scale * np.sinh((1 - share) * np.arcsinh(left / scale) + share * np.arcsinh(right / scale))
        even = (share == 0) | (right - left < scale)
        knots = np.where(even, left + share * (right - left), knots)
        state = owners(grid.first)[parent]
        knots = np.where(share > 0, self._snapped(knots, np.append(self._mean, 0.0)[state]), left)
        kept = (share == 0) | (np.diff(knots, prepend=0.0) > self._lattice / 2)
        share = (knots - left) / np.where(right > left, right - left, 1.0)
        values = (1 - share) * grid.values[parent] + share * grid.values[following]
        return _Knots(offsets_of(np.bincount(state[kept])), knots[kept], values[kept], grid.floors[parent[kept]])

    def _cells_of_roots(self, grid: _Knots) -> tuple[Ints, Ints, Ints]:
        """The roots' cells but the outermost, as sparse rows, and the root of each."""
        offsets = offsets_of(grid.first[self._roots + 1] - grid.first[self._roots] - 3)
        root = owners(offsets)
        return offsets, np.arange(len(root)) - offsets[root] + grid.first[self._roots][root] + 1, root

    def _root_cells(self, grid: _Knots, budget: Floats) -> Ints:
        offsets, cell, root = self._cells_of_roots(grid)
        return cell[
            graphs.first_greatest(offsets, np.where(grid.knots[cell] <= budget[root] + self._lattice / 2, cell, -1.0))
        ]

    def _answer(self, measure: Measure, loss: Loss, this: "_Round") -> _Answer:
        grid, ceilings = this.grid, this.ceilings
        offsets, cell, root = self._cells_of_roots(grid)
        left, right, at_left, at_right = (array[cell + k] for array in (grid.knots, grid.values) for k in (0, 1))
        slope, centre, step = (at_right - at_left) / (right - left), self._centre[root], self._lattice

        def most(errors: Floats, inset: float) -> tuple[Floats, Floats]:
            """The best budget in each cell, and the objective there, if the loss were off by `errors`."""
            lowest, highest = left + inset, right - (step or inset)
            if isinstance(measure, Chance):
                threshold = np.clip(self._threshold(measure) - centre, -self._reach / 2, self._reach / 2)
                inside = (left <= threshold + step / 2) & (threshold + step / 2 <= right)
                return threshold, np.where(inside, -(at_left + slope * (threshold - left) + errors), -np.inf)
            if isinstance(measure, VaR):
                spare = complement(measure.level) * (1 + SUM_NOISE) - errors - at_left
                budget = np.clip(left + spare / np.maximum(slope, 1e-300), lowest, highest)
                budget = self._snapped(budget - 0.0099 * step, centre)
                return budget, np.where(spare >= np.minimum(0, at_right - at_left), centre + budget, -np.inf)
            budget = np.where(loss.scale * slope < 1, highest, lowest)
            return budget, centre + budget - loss.scale * (at_left + slope * (budget - left) + errors)

        with np.errstate(over="ignore"):
            budgets, values = most(ceilings[cell], 0.0 if step else 4 * self._unit)
            bounds, likely = most(grid.floors[cell], 0.0)[1], most(np.zeros(len(cell)), 0.0)[1]
        chosen, hoped = (graphs.first_greatest(offsets, np.maximum(each, -1e300)) for each in (values, likely))
        value = values[chosen] if this.proven else np.full(len(chosen), -np.inf)
        bound = np.maximum.reduceat(bounds, offsets[:-1])
        rivals = np.maximum(bounds - (likely[hoped] + (bound - likely[hoped]) / _MOST_GAIN)[root], 0.0)
        rivals[hoped] += 0.1 * np.maximum.reduceat(rivals, offsets[:-1]) + 1e-300
        rivals *= (self._shares / np.add.reduceat(rivals, offsets[:-1]))[root]
        masses = np.zeros((2, len(ceilings)))
        masses[0], masses[1] = (
            np.bincount(cell[hoped], self._shares, len(ceilings)),
            np.bincount(cell, rivals, len(ceilings)),
        )
        return _Answer(budgets[chosen], value, bound, *masses)


class _Round:
    """Steps 1 to 3 on one grid. `proven` is False if the ceilings did not settle within the work allowed."""

    def __init__(self, solver: Grid, grid: _Knots, loss: Loss, accuracy: float, work: float) -> None:
        self._solver, self._accuracy, process = solver, accuracy, solver._process
        first, knots, values = grid.first, grid.knots, grid.values.copy()
        self._layout = layout = *solver._rows, first, knots
        sizes, end, step = np.diff(first)[:-1], first[-2], solver._lattice
        self._margins = (step / 4, -3 * step / 4) if step else (0.0, 0.0)
        per_sweep = float(sizes @ np.diff(process.leaving)[:-1])
        self._sweeps = sweeps = int(max(min(50 + 20 * solver._steps, work / per_sweep / 2), 1))
        self.work = 2 * per_sweep + cells.interpolate(*layout, values, accuracy, sweeps)

        self._places = places = offsets_of((sizes - 1)[process.pair_state])
        worst = float(-solver._advantage.min()) or 1.0
        tie = accuracy * np.minimum(-solver._advantage / (min(worst, float(solver._spread.max())) or 1.0), 1) / 4
        tie += accuracy / 4 * (solver._advantage < 0)
        self._lows, self._highs, self._pairs = cells.residuals(*layout, values, places, tie, 1.5 * step)
        self._highs[self._pairs < 0] = 0
        # At the end, the step is drawn as a short ramp that lies below it.
        self._highs[end:] = (loss.is_step and not step) * (knots[end:] == 0)

        # What was proved of the last values carries over.
        self._least = solver._least_errors(loss, first, knots, values)
        floors = np.maximum(grid.floors - _cell_max(values - grid.values), self._least)
        floors[end:] = 0
        self._setters, done = cells.raise_floors(*layout, self._margins, places, self._lows, floors, accuracy, sweeps)
        self.grid = _Knots(first, knots, values, floors)

        # Once a sweep adds less than this margin, the ceilings hold without it, and the policy is sure to end.
        self._moves = cells.images(
            *layout, self._margins if step else (-4 * solver._unit, 4 * solver._unit), self._pairs
        )
        self.ceilings, margin = np.zeros(len(knots)), (accuracy + solver._unit) * (self._pairs >= 0)
        made = cells.accumulate(self._moves, self._highs + margin, True, self.ceilings, 0.9 * accuracy, 2 * sweeps)
        self.proven = made > 0
        self.work += done + len(self._moves[1]) * (2 * made or 2 * sweeps) + 100 * len(knots) + 1e6

    def runs(self) -> Runs:
        used = np.flatnonzero(self._pairs >= 0)
        state = owners(self.grid.first)[used]
        budget = np.where(used == self.grid.first[state], -np.inf, self.grid.knots[used] + self._solver._mean[state])
        return Runs(state, budget, self._pairs[used]).merged()

    def gains(self, starts: Ints) -> Floats:
        """The policy's mean less the greatest, to the accuracy of the grid."""
        solver, totals = self._solver, np.zeros(len(self._pairs))
        accuracy = 1e-4 * float(solver._spread[solver._roots].max()) / solver._steps
        paid = np.append(solver._advantage, 0.0)[self._pairs]
        cells.accumulate(self._moves, paid, False, totals, accuracy, self._sweeps)
        return totals[starts]

    def scores(self, answer: _Answer) -> tuple[Floats, float]:
        """What each cell adds to the gap, and the gap at the roots' cells that matter, in units of the loss."""
        grid, setters = self.grid, self._setters.copy()
        visits = cells.occupy(self._moves, self.ceilings, answer.value_cells.copy(), self._sweeps)
        # Every cell gets some weight, or the next round would find its worst case in one that was left coarse.
        scores = (visits + visits.mean()) * np.abs(self._highs) + visits * self._accuracy * (not self.proven)
        own = self._places[setters] + np.arange(len(setters)) - grid.first[owners(grid.first)]
        setters[grid.floors <= self._least] = -1
        lows = np.where(setters >= 0, self._lows[np.where(setters >= 0, own, 0)], grid.floors)
        # A floor that a cell takes from itself, through a loop, is as stuck as one that no pair sets.
        moves = cells.images(*self._layout, self._margins, setters)
        visits = cells.occupy(moves, -grid.floors, answer.bound_cells.copy(), self._sweeps)
        scores += (visits + visits.mean()) * np.abs(lows) + np.maximum(visits - 3, 0) * np.abs(
            grid.floors
        ) / self._sweeps
        # The end's knots, and the outermost cells, stay as they are.
        scores[grid.first[-2] :] = scores[grid.first[:-1]] = scores[grid.first[1:] - 2] = scores[grid.first[1:] - 1] = 0
        gap = float(answer.value_cells @ np.abs(self.ceilings) * self.proven + answer.bound_cells @ np.abs(grid.floors))
        return scores, gap


def _cell_max(at_knots: Floats) -> Floats:
    return np.maximum(at_knots, np.roll(at_knots, -1))


def _pieces(scores: Floats, gain: float, room: float) -> Ints:
    """How many pieces to make of each cell, so that their total score falls by `gain`, in `room` times the cells.

    A score falls as the square of the pieces, so the fewest are needed where they go as its cube root.
    """
    if not scores.any():
        return np.ones(len(scores), np.int64)
    roots, low, high = np.cbrt(scores / scores.max()), 1.5, 1e3
    for _ in range(12):
        middle = math.sqrt(low * high)
        pieces = np.clip(np.rint(middle * roots), 1, _MOST_PIECES)
        # Cells at their most pieces can give no more, so the others need not make up for them.
        left = scores @ np.where(pieces < _MOST_PIECES, pieces**-2.0, 0.0) + scores.sum() / _MOST_PIECES**2 / 2
        low, high = (middle, high) if left > scores.sum() / gain and pieces.mean() < room else (low, middle)
    return np.asarray(np.clip(np.rint(low * roots + 1e-9), 1, _MOST_PIECES), np.int64)
