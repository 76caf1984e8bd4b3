"""The budgets at which the grid solver works: each state's knots, and how the cells between them are split.

Budgets are counted from each state's greatest mean, so that one scheme suits states that differ widely.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Bools, Floats, Ints, offsets_of, owners
from tailwise.tabular.stationary.mean import greatest_moment
from tailwise.tabular.stationary.reduction import Reduction
from tailwise.tabular.stationary.thresholds import Loss

# Each state's first knots, in standard deviations of its total.
_FIRST_KNOTS = np.array([-12, -5, -2, -1, 0, 1, 2, 5.0])
_MOST_PIECES = 6


@dataclass(frozen=True)
class Mesh:
    """Each state's knots as sparse rows, the loss at them, and a lower bound on its error in each cell."""

    first: Ints
    knots: Floats
    values: Floats
    floors: Floats

    @cached_property
    def state(self) -> Ints:
        return owners(self.first)


def cell_max(at_knots: Floats) -> Floats:
    """The greater of the values at each cell's two ends."""
    return np.maximum(at_knots, np.roll(at_knots, -1))


class Centred:
    """A reduced problem with budgets counted from the greatest mean.

    Attributes:
        steps: the discounted length of an episode, over which errors add up.
        reach: the outermost knots lie at ±`reach` and three times that.
        unit: the rounding of a budget.
        lattice: if not 0, every total and knot is a multiple of it, and a cell holds only such budgets.
    """

    def __init__(self, reduction: Reduction, roots: Ints, lattice: float | None) -> None:
        self.process = process = reduction.process.shaped(reduction.mean)
        self.mean, self.spread = np.append(reduction.mean, 0.0), np.append(reduction.spread, 0.0)
        self.greedy, self.steps = reduction.greedy, float(reduction.steps[roots].max())
        self.advantage = reduction.advantage
        # With a discount no total is beyond this reach; without one, such totals are too rare to need knots. The
        # losses of other pairs than the greedy ones do not count, so a penalty that forbids an action costs no digits.
        counted = process.reward[process.marked(self.greedy)[process.outcome_pair] | (process.reward > 0)]
        rest = 1 / (1 - process.discount) if process.discount < 1 else 100.0
        largest = max(float(np.abs(counted).max()), 1e-6 * float(np.abs(self.mean).max()), lattice or 0.0)
        self.reach = max(rest * largest, 100 * float(self.spread.max())) or 1.0
        self.unit = 2.0 ** math.ceil(math.log2(4 * self.reach + np.abs(self.mean).max()) - 51)
        self.lattice = lattice if lattice and lattice > 1e3 * self.unit else 0.0

    def fades(self, loss: Loss) -> bool:
        """Whether errors die away by the discount or by the episode's end. A discount does not shrink a chance."""
        return not loss.is_step or self.process.discount == 1

    def snapped(self, budgets: Floats, means: Floats) -> Floats:
        """Budgets that are counted from `means`, rounded down to the lattice if there is one."""
        step = self.lattice
        return np.floor((budgets + means) / step + 1e-3) * step - means if step else budgets

    def first_knots(self, loss: Loss) -> Floats:
        """The inner knots that all states begin with: in standard deviations, or if errors do not fade, in `_extremes`.

        Then errors end only as the budget grows beyond those, so each cell is narrower than one step's growth.
        """
        if self.fades(loss):
            return _FIRST_KNOTS
        knee = min(1 / 30, 6 * float(self.spread.max()) / self.reach or 1.0)
        count = math.ceil(2 * math.asinh(1 / knee) / (1 - self.process.discount))
        return knee * np.sinh(math.asinh(1 / knee) * np.arange(1 - count, count) / count)

    def first_mesh(self, loss: Loss) -> Mesh:
        inner, outer = self.first_knots(loss), np.array([1.0, 3.0]) * self.reach
        scale = np.maximum(self.spread, self.lattice or 1e3 * self.unit)
        # The end's knots draw the loss itself, and a step as a short ramp that lies below it.
        scale[-1] = (self.lattice or 16 * self.unit) / inner[inner > 0][0]
        knots = np.empty((len(scale), len(inner) + 4))
        knots[:, :2], knots[:, 2:-2], knots[:, -2:] = -outer[::-1], np.outer(scale, inner), outer
        if not self.fades(loss):
            low, high = self._extremes[:, :-1, None]
            knots[:-1, 1:-1] = np.hstack((low, np.where(inner < 0, -low, high) * inner, high))
        flat = self.snapped(knots, self.mean[:, None]).ravel()
        first = np.arange(len(scale) + 1) * knots.shape[1]
        return Mesh(first, flat, loss(flat), np.full(len(flat), -1.0 if loss.is_step else -self.lattice))

    def least_errors(self, loss: Loss, mesh: Mesh, values: Floats) -> Floats:
        """A floor on the error of `values` in each cell that holds without iterating."""
        knots, above = mesh.knots, np.maximum(mesh.knots, 0)
        if not loss.is_step:
            # Jensen's inequality. On a lattice, the loss's kink may lie inside a cell.
            kinked = knots * np.roll(knots, -1) < 0
            return np.minimum(-cell_max(values - loss(knots)), np.where(kinked, -cell_max(values), 0.0))
        if self.process.discount == 1:
            theta, moments = self._chernoff
            lucky = np.where(knots > 0, np.minimum(moments[mesh.state] * np.exp(-theta * above), 1.0), 1.0)
        else:
            # The inequality of Azuma and Hoeffding.
            firsts, reward = self.process.pair_offsets[:-1], self.process.reward
            width = (np.maximum.reduceat(reward, firsts) - np.minimum.reduceat(reward, firsts)).max() + self.unit
            lucky = np.exp(-2 * (1 - self.process.discount**2) * (above / width) ** 2)
            lucky *= knots < self._extremes[1, mesh.state]
        return np.asarray(1 - lucky - cell_max(values))

    @cached_property
    def _extremes(self) -> Floats:
        """With a discount, for each state: just below the greedy policy's least total, and above any policy's most."""
        process, chain = self.process, self.process.following(self.greedy)
        ends = np.outer([-1, 1], np.append(np.full(process.count, self.reach), 0.0))
        for _ in range(math.ceil(math.log(1e-9, process.discount))):
            for end, paths, extreme in zip(ends, (chain, process), (np.minimum, np.maximum), strict=True):
                end[:-1] = extreme.reduceat(paths.reward + paths.discount * end[paths.successor], paths.leaving[:-2])
        margin = 1e4 * self.unit / (1 - process.discount)
        return np.array([np.minimum(ends[0], 0) - margin, np.maximum(ends[1], 0) + margin])

    @cached_property
    def _chernoff(self) -> tuple[float, Floats]:
        """A θ and each state's M, such that no policy ends x above the greatest mean more often than M · exp(−θx)."""
        theta = 1 / max(float(self.process.reward.max()), float(np.median(self.spread)), self.lattice, self.unit)
        for _ in range(8):
            if (moments := greatest_moment(self.process, theta, int(1000 + 100 * self.steps))) is not None:
                return theta, np.append(moments, 1.0)
            theta /= 4
        return 0.0, np.ones(len(self.mean))

    def divisible(self, mesh: Mesh) -> Bools:
        """The cells that may be split: not the end's, nor the outermost, nor those as narrow as can be."""
        wide = np.diff(mesh.knots, append=-np.inf) > max(256 * self.unit, 1.5 * self.lattice)
        wide[mesh.first[-2] :] = wide[mesh.first[:-1]] = wide[mesh.first[1:] - 2] = False
        return wide

    def split(self, mesh: Mesh, pieces: Ints) -> Mesh:
        """Split cells into `pieces`: evenly near the state's mean, and in proportion far from it."""
        offsets = offsets_of(pieces)
        parent = owners(offsets)
        state, new = mesh.state[parent], np.flatnonzero(np.diff(parent, prepend=-1) == 0)
        knots, values, cell = mesh.knots[parent], mesh.values[parent], parent[new]
        share, left, right = (new - offsets[cell]) / pieces[cell], mesh.knots[cell], mesh.knots[cell + 1]
        scale = np.maximum(self.spread[state[new]], 1e-3 * (right - left))
        # Nearly all that happens in a very wide cell happens at its inner end.
        inward = np.where(left + right > 0, share**2, 1 - (1 - share) ** 2)
        spaced = scale * np.sinh((1 - inward) * np.arcsinh(left / scale) + inward * np.arcsinh(right / scale))
        even = right - left < 2 * np.maximum(scale, np.minimum(np.abs(left), np.abs(right)))
        knots[new] = self.snapped(np.where(even, left + share * (right - left), spaced), self.mean[state[new]])
        values[new] += (knots[new] - left) / (right - left) * (mesh.values[cell + 1] - values[new])
        kept = np.ones(len(knots), np.bool_)
        kept[new] = knots[new] - knots[new - 1] > self.lattice / 2
        return Mesh(offsets_of(np.bincount(state[kept])), knots[kept], values[kept], mesh.floors[parent[kept]])


def pieces_for(scores: Floats, gain: float, room: float) -> Ints:
    """How many pieces to make of each cell, so that their total score falls by `gain`, in `room` times the cells.

    A score falls as the square of the pieces, so the fewest are needed where they go as its cube root.
    """
    if not scores.any():
        return np.ones(len(scores), np.int64)
    roots, low, high = np.cbrt(scores / scores.max()), 1.5, 1e3
    for _ in range(10):
        middle = math.sqrt(low * high)
        pieces = np.clip(np.rint(middle * roots), 1, _MOST_PIECES)
        # Cells at their most pieces can give no more, so the others need not make up for them.
        left = scores @ ((pieces < _MOST_PIECES) / pieces**2) + scores.sum() / _MOST_PIECES**2 / 2
        low, high = (middle, high) if left > scores.sum() / gain and pieces.mean() < room else (low, middle)
    return np.asarray(np.clip(np.rint(low * roots + 1e-9), 1, _MOST_PIECES), np.int64)
