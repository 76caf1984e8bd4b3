"""A node of the branch and bound: an interval for each tail mass T_k, and the chords of h over those intervals."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats
from tailwise.tabular.constrained.augmented import CONSTANT, Axis

# One end of a cell's interval: the cell, and 1 for its high end or −1 for its low end.
End = tuple[int, int]

# An end that a solution passes by less than this share of the interval moves the bound too little to be worth a row.
_NOTABLE_VIOLATION = 0.05
# h is inverted by looking it up here, and rounding up. The grid starts geometric, since limits concern rare events.
_TAIL_GRID = np.concatenate((np.geomspace(1e-30, 0.01, 500, endpoint=False), np.linspace(0.01, 1, 500)))
# The relative error of h, and of a sum of tail weights.
_H_NOISE, _SUM_NOISE = 1e-13, 1e-12


@dataclass(frozen=True, eq=False)
class Node:
    """The policies whose tail masses lie from `low` to `high`, which are shaped as summaries.

    Attributes:
        multipliers: a warm start for its programme: those of the limits, and then those of `enforced`.
        enforced: the ends that are rows of its programme. The others only shape the chords, which keeps it small.
    """

    axes: list[Axis]
    low: Floats
    high: Floats
    multipliers: Floats
    enforced: tuple[End, ...] = ()

    def chords(self) -> Floats:
        """For each axis, a row that is never above the risk of a policy in the node."""
        rows = []
        for axis in self.axes:
            low, high = self.low[axis.cells], self.high[axis.cells]
            rows.append(axis.row(axis.chord_slope(low, high), low, len(self.low)))
        return np.array(rows)

    def end_rows(self) -> Floats:
        rows = np.zeros((len(self.enforced), len(self.low)))
        for row, (cell, sign) in zip(rows, self.enforced, strict=True):
            row[cell], row[CONSTANT] = sign, -sign * (self.high if sign > 0 else self.low)[cell]
        return rows

    def copy(self, multipliers: Floats) -> "Node":
        return replace(self, low=self.low.copy(), high=self.high.copy(), multipliers=multipliers)

    def child(self, end: End | None) -> "Node":
        """A copy that still enforces the ends with a positive multiplier, and `end` too."""
        limits = len(self.multipliers) - len(self.enforced)
        prices = {old: price for old, price in zip(self.enforced, self.multipliers[limits:], strict=True) if price > 0}
        if end is not None:
            prices.setdefault(end, 0.0)
        return replace(self.copy(np.append(self.multipliers[:limits], list(prices.values()))), enforced=tuple(prices))

    def violated(self, summary: Floats) -> End | None:
        """The end that `summary` lies furthest beyond, if that is notable."""
        cells = np.concatenate([np.arange(axis.cells.start, axis.cells.stop) for axis in self.axes])
        low, high = self.low[cells], self.high[cells]
        beyond = np.array([summary[cells] - high, low - summary[cells]]) / (high - low + 1e-9)  # a point has no width
        if beyond.max(initial=0) < _NOTABLE_VIOLATION:
            return None
        side, position = np.unravel_index(np.argmax(beyond), beyond.shape)
        return int(cells[position]), 1 - 2 * int(side)

    def errors(self, weights: Floats, summary: Floats) -> Floats:
        """For each cell, how much its chord understates the risk at `summary`, times the weight of its axis."""
        errors = np.zeros(len(summary))
        for axis, weight in zip(self.axes, weights, strict=True):
            low, high, h = self.low[axis.cells], self.high[axis.cells], axis.spectrum.tail_weight
            tails = np.clip(summary[axis.cells], low, high)
            gaps = h(tails) - h(low) - axis.chord_slope(low, high) * (tails - low)
            errors[axis.cells] = weight * axis.widths * np.where(gaps > _H_NOISE * h(high), gaps, 0.0)
        return errors

    def worst_tails(self) -> Floats:
        """For each cell, the tail mass at which its chord is furthest below h."""
        worst = np.zeros(len(self.low))
        for axis in self.axes:
            low, high = self.low[axis.cells], self.high[axis.cells]
            touch = 1 - axis.spectrum.crossing(axis.chord_slope(low, high))
            worst[axis.cells] = np.where((low < touch) & (touch < high), touch, (low + high) / 2)
        return worst

    def propagate(self, bounds: dict[int, float]) -> bool:
        """Narrow the intervals in place, by the order of tail masses and by `bounds` on axes. False if none is left."""
        for axis in self.axes:
            self.low[axis.cells] = np.maximum.accumulate(self.low[axis.cells][::-1])[::-1]
        for index, bound in bounds.items():
            if (axis := self.axes[index]).criterion.is_spectral:  # the others are linear, and their chords exact
                self.high[axis.cells] = np.minimum(self.high[axis.cells], _most_tail(axis, self.low[axis.cells], bound))
        for axis in self.axes:
            self.high[axis.cells] = np.minimum.accumulate(self.high[axis.cells])
        return bool((self.low <= self.high).all())


def _most_tail(axis: Axis, low: Floats, bound: float) -> Floats:
    """No T_k can pass this within `bound`: the cells before k hold at least T_k, and those after it `low`."""
    least = axis.widths * axis.spectrum.tail_weight(low)
    after = np.cumsum(least[::-1])[::-1] - least
    weight = (bound - axis.values[0] - after) / (axis.values[1:] - axis.values[0])
    past = np.searchsorted(axis.spectrum.tail_weight(_TAIL_GRID[:-1]), weight + _SUM_NOISE, side="right")
    return np.asarray(_TAIL_GRID[past])
