"""The general solver: budgets on a grid that is refined where it matters, with proven bounds on the grid's error.

The least expected loss obeys W(s, b) = min_a Σ p · γ · W(s′, (b − r) / γ). Each round does four things.

1. It iterates that equation at each state's knots, interpolating between them. Call the result V.
2. It bounds the residual, the backup of V less V, over the whole of each cell. The residual is of second order in
   the cell's width, except at kinks.
3. The error W − V is the expected sum of the residuals along an episode. Taking the least favourable of the cells that
   each step may lead to gives a floor on it for every policy, and a ceiling for the policy that V suggests.
4. It splits the cells that add most to the gap between the two.
"""

import math
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners, spans
from tailwise.checks import require_memory
from tailwise.progress import progress
from tailwise.risk import Chance, Measure, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.stationary import graphs
from tailwise.tabular.stationary.enclosure import Enclosure
from tailwise.tabular.stationary.mesh import Centred, Mesh, pieces_for
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.thresholds import Loss, Solution

# A round aims to narrow the gap by at most this factor, and this many may pass without narrowing it by a tenth.
_MOST_GAIN, _PATIENCE = 12, 8
# The share of a round's gap that may go to stopping each iteration early.
_ITERATION_SHARE = 0.08
# A value within this share of the total's standard deviation counts as near zero, as does a chance below it.
_NEAR_ZERO = 0.01
# Until this much work is done, some hundredths of a second, the gap is narrowed beyond the tolerance, by this factor.
_INSTANT_WORK, _POLISH = 1e7, 1e-3
# What an effort of 1 allows: updates of one outcome at one budget, which take about half a minute, and bytes.
_WORK, _MEMORY = 8e9, 1.5e9


class _Answer(NamedTuple):
    """For each root, in the direction in which more is better; and weights on the cells that hold each end back."""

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
        self._problem, self._roots, self._shares = Centred(reduction, roots, lattice), roots, shares
        self._centre, self._spread = reduction.mean[roots] + offset, reduction.spread[roots]
        outcomes, pairs = np.diff(reduction.process.leaving)[:-1], np.diff(reduction.process.state_offsets)
        self._bytes_per_cell = 150 + 16 * pairs + 40 * outcomes / pairs

    def solve(self, measure: Measure, loss: Loss, tolerance: float, effort: float) -> Solution:
        """Refine until the gap is within `tolerance` of the value, or the `effort` is used up."""
        problem, shares = self._problem, self._shares
        work, most_memory = effort * _WORK, max(effort, 1) * _MEMORY
        budget, value, bound = self._without_a_grid(measure, loss)
        best: Enclosure | None = None
        spent, gaps, patience = 0.0, [], 1.0

        def excess() -> float:
            """The gap as a multiple of the gap allowed."""
            wanted = tolerance * (_POLISH if spent < _INSTANT_WORK else 1.0)
            return float(shares @ (bound - value)) / self._allowed(measure, value, bound, wanted, spent)

        fits = len(problem.first_knots(loss)) * self._bytes_per_cell.sum() <= most_memory
        mesh = problem.first_mesh(loss) if fits and excess() > 1 else None
        # A guess at the first mesh's error, which only sets how long the first round iterates.
        error = (0.3 if problem.fades(loss) else 0.01) if loss.is_step else float(self._spread.max())
        with progress("Planning", work, "update") as advance:
            while mesh:
                memory = float(np.diff(mesh.first)[:-1] @ self._bytes_per_cell)
                require_memory(memory, f"Planning with {len(mesh.knots):,} budgets", "Use less effort.")
                this = Enclosure(problem, mesh, loss, _ITERATION_SHARE * error / problem.steps, work - spent, patience)
                answer = self._answer(measure, loss, this)
                if shares @ (answer.value - value) > 0:
                    budget, value, best = answer.budget, answer.value, this
                bound, spent = np.maximum(np.minimum(bound, answer.bound), value), spent + this.work
                gaps += [float(shares @ (bound - value))] * this.proven
                advance(this.work)
                # The factor by which the mesh may grow, with a fifth in reserve. Under a tenth is not worth a round.
                room = min((work - spent) / this.work / 1.2, most_memory / memory)
                stalled = len(gaps) > _PATIENCE and gaps[-1] >= 0.9 * gaps[-_PATIENCE]
                if excess() <= 1 or room < 1.1 or stalled or patience > 2**_PATIENCE:
                    break
                gain = min(2 * excess(), _MOST_GAIN)
                scores, found = this.scores(answer.value_cells, answer.bound_cells)
                mesh = problem.split(this.mesh, pieces_for(scores * problem.divisible(mesh), gain, room))
                if this.proven:
                    error = max(found / gain, 1e-13 if loss.is_step else problem.unit)
                else:  # the policy may take far longer to end than the greedy one
                    patience *= 2
        runs = best.runs() if best else Runs.constant(problem.greedy)
        mean = self._centre - (best.regret(self._roots, budget, shares) if best else 0.0)
        sign, step = -1 if isinstance(measure, Chance) else 1, problem.lattice or problem.unit
        return Solution(runs, step, self._centre + budget, sign * value + 0.0, sign * bound + 0.0, mean)

    def _allowed(self, measure: Measure, value: Floats, bound: Floats, tolerance: float, spent: float) -> float:
        problem, size = self._problem, min(abs(float(self._shares @ end)) for end in (value, bound))
        if isinstance(measure, Chance):
            return tolerance * max(size, _NEAR_ZERO)
        if size < _NEAR_ZERO * (usual := float(self._shares @ self._spread)):
            size = usual * (1.0 if spent > 10 * _INSTANT_WORK else _NEAR_ZERO)
        return max(tolerance * size, 64 * problem.unit * problem.steps)

    def _without_a_grid(self, measure: Measure, loss: Loss) -> tuple[Floats, Floats, Floats]:
        """A budget, what the greedy policy is sure to reach by its variance (Cantelli, Scarf), and a bound."""
        spread, centre = self._spread, self._centre
        if isinstance(measure, Chance):
            budget = self._threshold(measure) - centre
            sure = (budget < 0) | ((budget <= self._problem.lattice / 2) & (spread == 0))
            value = np.where(sure, spread**2 / (spread**2 + budget**2 + 1e-300), 1.0)
            return budget, -value, np.zeros(len(spread))
        if isinstance(measure, VaR):
            budget = -self._problem.snapped(spread * math.sqrt(measure.level / complement(measure.level)), -centre)
            return budget, centre + budget, np.full(len(spread), np.inf)
        budget = -spread * math.sqrt(max((loss.scale - 1) * (1 - loss.scale * loss.slope), 0.0))
        return budget, centre + budget, centre

    def _threshold(self, measure: Chance) -> float:
        """The threshold on the lattice, or else just below the totals that equal it."""
        threshold, step = measure.threshold - SUM_NOISE * abs(measure.threshold), self._problem.lattice
        return math.ceil(threshold / step - 1e-9) * step if step else threshold - 1e4 * self._problem.unit

    def _root_cells(self, mesh: Mesh) -> tuple[Ints, Ints]:
        """The roots' cells as sparse rows."""
        lengths = np.diff(mesh.first)[self._roots] - 1
        return offsets_of(lengths), spans(mesh.first[self._roots], lengths)

    def _answer(self, measure: Measure, loss: Loss, this: Enclosure) -> _Answer:
        problem, mesh, step = self._problem, this.mesh, self._problem.lattice
        offsets, cell = self._root_cells(mesh)
        root, firsts = owners(offsets), offsets[:-1]
        left, right, at_left, at_right = (array[cell + k] for array in (mesh.knots, mesh.values) for k in (0, 1))
        slope, centre = (at_right - at_left) / (right - left), self._centre[root]

        def most(errors: Floats, inset: float) -> tuple[Floats, Floats]:
            """The best budget in each cell, and the objective there, if the loss were off by `errors`."""
            lowest, highest = left + inset, right - (step or inset)
            if isinstance(measure, Chance):
                budget = self._threshold(measure) - centre
                near = np.clip(budget, -2 * problem.reach, 2 * problem.reach)
                inside = (left <= near + step / 2) & (near + step / 2 < right)
                return budget, np.where(inside, -(at_left + slope * (near - left) + errors), -np.inf)
            if isinstance(measure, VaR):
                spare = complement(measure.level) * (1 + SUM_NOISE) - errors - at_left
                budget = problem.snapped(np.clip(left + spare / np.maximum(slope, 1e-300), lowest, highest), centre)
                if inset:  # the policy's own budget must not be rounded past the level
                    budget = np.where(slope * (budget - left) > spare + 1e-15, budget - step, budget)
                return budget, np.where(
                    spare >= np.minimum(slope * (lowest - left), at_right - at_left), centre + budget, -np.inf
                )
            budget = np.where(loss.scale * slope < 1, highest, lowest)
            return budget, centre + budget - loss.scale * (at_left + slope * (budget - left) + errors)

        with np.errstate(over="ignore"):
            budgets, values = most(this.ceilings[cell], 4 * problem.unit)
            bounds, likely = most(mesh.floors[cell], 0.0)[1], most(np.zeros(len(cell)), 0.0)[1]
        if isinstance(measure, VaR):
            # The least chance of falling short rises with the budget, so none beyond the first that fails can pass.
            failed = np.cumsum(bounds == -np.inf)
            bounds[failed > np.append(0, failed)[firsts][root]] = -np.inf
        chosen, hoped = (graphs.first_greatest(offsets, np.maximum(each, -1e300)) for each in (values, likely))
        value = values[chosen] if this.proven else np.full(len(chosen), -np.inf)
        bound = np.maximum.reduceat(bounds, firsts)
        rivals = np.maximum(bounds - (likely[hoped] + (bound - likely[hoped]) / _MOST_GAIN)[root], 0.0)
        rivals[hoped] += 0.1 * np.maximum.reduceat(rivals, firsts) + 1e-300
        rivals *= (self._shares / np.add.reduceat(rivals, firsts))[root]
        weights = np.zeros((2, len(mesh.knots)))
        np.add.at(weights[0], cell[hoped], self._shares)
        np.add.at(weights[1], cell, rivals)
        if isinstance(measure, VaR):
            # A quantile may sit on a jump, so the cell that is in doubt is the one after the last that passed.
            np.add.at(weights[0], np.minimum(cell[chosen] + 1, cell[hoped]), self._shares)
            bound[bounds[offsets[1:] - 1] > -np.inf] = np.inf
        return _Answer(budgets[chosen], value, bound, weights[0], weights[1])
