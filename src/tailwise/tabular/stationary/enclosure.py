"""One round of the grid solver: the loss on a mesh, a policy, and proven bounds on the error in every cell."""

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.tabular.stationary import cells
from tailwise.tabular.stationary.mesh import Centred, Mesh, cell_max
from tailwise.tabular.stationary.reduction import Runs
from tailwise.tabular.stationary.thresholds import Loss

# An iteration may make sweeps for this many episodes' lengths, and a few more.
_EPISODES, _MORE_SWEEPS = 20, 50
# What a round costs besides its sweeps, in updates: for each knot, and once.
_KNOT_WORK, _ROUND_WORK = 100, 1e6
# The policy's mean is followed through its runs, each cut at every so many knots, until this little weight is left.
_MEAN_KNOTS, _MEAN_WEIGHT = 4, 1e-4


class Enclosure:
    """Steps 1 to 3 of the method in `grid.py`. Each iteration stops when a sweep changes less than `accuracy`.

    `patience` multiplies the sweeps that it may make.

    Attributes:
        mesh: with the new values. No policy's loss in a cell is below them by more than its floor.
        ceilings: the policy's own loss in a cell is at most the values plus this, if it is `proven`.
        work: the updates made.
    """

    def __init__(self, problem: Centred, mesh: Mesh, loss: Loss, accuracy: float, work: float, patience: float) -> None:
        self._problem, self._accuracy, process, step = problem, accuracy, problem.process, problem.lattice
        first, knots, values, fades = mesh.first, mesh.knots, mesh.values.copy(), problem.fades(loss)
        weights = process.probability * (1.0 if loss.is_step else process.discount)
        self._layout = layout = (*process.rows[:3], weights, process.reward), 1 / process.discount, first, knots
        self._margins = (step / 4, -3 * step / 4) if step else (0.0, 0.0)
        sizes, end = np.diff(first)[:-1], first[-2]
        per_sweep = float(sizes @ np.diff(process.leaving)[:-1])
        wanted = patience * (_MORE_SWEEPS + _EPISODES * problem.steps)
        self._sweeps = sweeps = int(max(min(wanted, work / per_sweep / 2), 1))
        # Without a discount, a small penalty makes the policy act at once where it could as well wait.
        penalty, settled = (accuracy, accuracy / 4) if process.discount == 1 else (0.0, accuracy)
        self.work = 2 * per_sweep + cells.interpolate(layout, values, penalty, settled, sweeps)

        # Where the loss hardly differs, the policy takes the action of greater mean.
        regret = -problem.advantage
        tie = accuracy / 5 * ((regret > 0) + regret / (regret + problem.spread.max() + problem.unit))
        self._places = places = offsets_of((sizes - 1)[process.pair_state])
        self._lows, self._highs, self._pairs = cells.residuals(layout, values, places, tie, 1.5 * step)
        if not fades:
            self._pairs[first[:-2]], self._highs[first[:-2]] = problem.greedy, 0
        self._highs[end:] = (loss.is_step and not step) * (knots[end:] == 0)

        # What was proved of the last values carries over.
        self._least = problem.least_errors(loss, mesh, values)
        floors = np.maximum(mesh.floors - cell_max(values - mesh.values), self._least)
        floors[end:] = 0
        self._setters, done = cells.raise_floors(layout, self._margins, places, self._lows, floors, accuracy, sweeps)
        self.mesh = Mesh(first, knots, values, floors)

        rounding = self._margins if step else (-4 * problem.unit, 4 * problem.unit)
        self._moves = moves = cells.images(layout, rounding, self._pairs)
        most = int(max(min(2 * wanted, work / len(moves[1]) / 4), 1))
        if fades:
            # Once a sweep adds less than this margin, the ceilings hold without it, and the policy is sure to end.
            self.ceilings, margin = np.zeros(len(knots)), (accuracy + problem.unit) * (self._pairs >= 0)
            made = cells.move_ceilings(moves, self._highs + margin, False, self.ceilings, 0.9 * accuracy, most)
        else:
            # A chance is at most 1, and 0 in the first cell; from there the ceilings hold after every sweep.
            self.ceilings = 1 + cell_max(-values)
            self.ceilings[first[:-1]] = 0
            made = cells.move_ceilings(moves, self._highs, True, self.ceilings, accuracy, most)
        self.proven = made > 0 or not fades
        self.work += done + len(moves[1]) * (made or most) + _KNOT_WORK * len(knots) + _ROUND_WORK

    def runs(self) -> Runs:
        used = np.flatnonzero(self._pairs >= 0)
        state = self.mesh.state[used]
        budget = np.where(used == self.mesh.first[state], -np.inf, self.mesh.knots[used] + self._problem.mean[state])
        return Runs(state, budget, self._pairs[used]).merged()

    def regret(self, roots: Ints, budgets: Floats, shares: Floats) -> float:
        """How far the policy's mean is below the greatest, to the accuracy of the mesh."""
        problem, mesh = self._problem, self.mesh
        kept = (np.diff(self._pairs, prepend=-1) != 0) | (np.arange(len(mesh.knots)) % _MEAN_KNOTS == 0)
        kept[mesh.first[:-1]] = kept[mesh.first[1:] - 1] = True
        knots = mesh.knots[kept] - problem.lattice / 2
        layout = problem.process.rows, 1 / problem.process.discount, offsets_of(np.bincount(mesh.state[kept])), knots
        pairs, steps = self._pairs[kept], 2 * self._sweeps
        return -cells.follow(layout, pairs, problem.advantage, roots, budgets, shares, _MEAN_WEIGHT, steps)

    def scores(self, value_cells: Floats, bound_cells: Floats) -> tuple[Floats, float]:
        """What each cell adds to the error at the roots' cells, which have these weights; and that error."""
        mesh = self.mesh
        setters = np.where(mesh.floors > self._least, self._setters, -1)
        own = self._places[setters] + np.arange(len(setters)) - mesh.first[mesh.state]
        lows = np.where(setters >= 0, self._lows[np.where(setters >= 0, own, 0)], mesh.floors)
        sides = (
            (self._moves, self._highs, self.ceilings, value_cells),
            (cells.images(self._layout, self._margins, setters), lows, -mesh.floors, bound_cells),
        )
        scores = np.zeros(len(setters))
        for moves, residuals, errors, mass in sides:
            visits = cells.occupy(moves, errors, mass.copy(), self._sweeps)
            # Every cell gets some weight, or the next round would find its worst case in one that was left coarse.
            scores += (visits + visits.mean()) * np.abs(residuals)
            # A cell that is wide enough to lead back to itself for ever holds its error, whatever its residual.
            scores += np.maximum(visits - 3, 0) * (np.abs(errors) / self._sweeps + self._accuracy * (not self.proven))
        return scores, float(value_cells @ np.abs(self.ceilings) * self.proven + bound_cells @ np.abs(mesh.floors))
