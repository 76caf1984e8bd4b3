"""Branch and bound over the thresholds of a spectrum (after Falk and Soland, 1969).

With F the distribution function of the return and h the spectrum's concave tail weight, the measure is a constant less
∫ h(F(x)) dx. Where F(x) is known to lie in an interval, the chord of h over that interval gives an upper bound that is
linear in F: an expected utility, which one backward pass maximises. Each branch narrows some of the intervals. They
are placed relative to one quantile, the *pivot*, because a single pass covers every position of that.

Everything here is in a lattice's units, and for its rounded rewards.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Spectrum, Steps
from tailwise.tabular.evaluation.exact import FEW_LEVELS
from tailwise.tabular.evaluation.totals import Distribution

# Takes the ascending kinks and the slopes of a concave u that is 0 at its last kink, and a range of b. Gives the
# greatest b + E u(X − b) for each b, and the distribution of X under the best policy of all.
Maximise = Callable[[Ints, Floats, tuple[int, int]], tuple[Floats, Distribution]]

# Probabilities this close differ by rounding alone.
_NOISE = 1e-13


@dataclass(frozen=True)
class Band:
    """The policies whose F lies between `low[j]` and `high[j]` on stretch j, for some position of the pivot in `span`.

    The stretches are cut at `edges`, which are in units and relative to the pivot.
    """

    edges: Ints
    low: Floats
    high: Floats
    span: tuple[int, int]

    def chords(self, spectrum: Spectrum) -> tuple[Floats, Floats]:
        """The intercept and slope of the tail weight's chord on each stretch."""
        left, right, width = spectrum.tail_weight(self.low), spectrum.tail_weight(self.high), self.high - self.low
        slope = np.divide(right - left, width, out=spectrum.density(1 - self.high), where=width > _NOISE)
        slope = np.minimum.accumulate(slope)
        return np.minimum(left - slope * self.low, right - slope * self.high), slope

    def split(self, at: int, share: float, span: tuple[int, int]) -> list["Band"]:
        """The policies whose quantile at `share` is at most `at`, and those where it is greater."""
        halves = []
        for edge in (at, at + 1):
            edges = np.union1d(self.edges, [edge])
            old = np.append(0, np.searchsorted(self.edges, edges, "right"))
            low, high, after = self.low[old], self.high[old], np.append(False, edges >= edge)
            if edge == at:
                halves.append(Band(edges, np.where(after, np.maximum(low, share), low), high, span))
            else:
                halves.append(Band(edges, low, np.where(after, high, np.minimum(high, share)), span))
        return halves


class BranchAndBound:
    """An anytime search: the optimum lies between `best` and `bound`, and each `step` is one pass."""

    def __init__(self, spectrum: Spectrum, pivot: float, mean: float, best: float, ceiling: float) -> None:
        """`mean` is the greatest mean, `best` is some policy's score, and `ceiling` is a bound already known."""
        self.spectrum, self.best, self._settled = spectrum, best, best
        root = Band(np.zeros(1, np.int64), np.array([0.0, pivot]), np.array([pivot, 1.0]), (0, 0))
        # The root's bound is m·mean + (1 − m)·(b − shortfall/pivot), and the shortfall is at least 0 and b − mean.
        short = max(mean - best, 0) / (1 - root.chords(spectrum)[1][-1])
        span = math.floor(mean - short) - 1, math.ceil(mean + short * pivot / (1 - pivot)) + 1
        self._order, self._ceiling = itertools.count(), ceiling
        self._waiting = [(-math.inf, next(self._order), replace(root, span=span))]

    @property
    def bound(self) -> float:
        return max(self.best, min(self._ceiling, max(self._settled, self._open)))

    @property
    def room(self) -> float:
        """How far more steps might lower the bound."""
        return max(0.0, min(self._ceiling, self._open) - max(self.best, self._settled))

    @property
    def _open(self) -> float:
        return -self._waiting[0][0] if self._waiting else -math.inf

    def step(self, maximise: Maximise) -> Distribution:
        """Bound the most promising band, and split it. Gives the distribution of a policy met on the way."""
        inherited, _, band = heapq.heappop(self._waiting)
        intercept, slope = band.chords(self.spectrum)
        scores, returns = maximise(band.edges, slope, band.span)
        scores += ((band.edges[:-1] >= 0) - intercept[1:-1]) @ np.diff(band.edges)
        self.best = max(self.best, self.spectrum.lower_risk(*returns))
        bound, rivals = min(float(scores.max()), -inherited), band.span[0] + np.flatnonzero(scores > self.best)
        relative = returns[0].astype(np.int64) - band.span[0] - int(np.argmax(scores))
        if rivals.size and (cut := self._cut(band, relative, returns[1])):
            for half in band.split(*cut, (int(rivals[0]), int(rivals[-1]))):
                heapq.heappush(self._waiting, (-bound, next(self._order), half))
        else:
            self._settled = max(self._settled, bound)
        return returns

    def _cut(self, band: Band, values: Ints, chances: Floats) -> tuple[int, float] | None:
        """Where to split: in the middle of the stretch whose chord flatters this distribution most, if any does."""
        intercept, slope = band.chords(self.spectrum)
        points = np.union1d(values, band.edges)
        below = np.append(0.0, np.cumsum(chances))[np.searchsorted(values, points[:-1], "right")]
        stretch = np.searchsorted(band.edges, points[:-1], "right")
        inside = (band.low[stretch] + _NOISE < below) & (below < band.high[stretch] - _NOISE)
        height = np.maximum(self.spectrum.tail_weight(below) - intercept[stretch] - slope[stretch] * below, 0) * inside
        if not height.any():
            return None
        worst = int(np.argmax(np.bincount(stretch, height * np.diff(points))))
        area = np.append(0.0, np.cumsum(height * np.diff(points) * (stretch == worst)))
        at = int(np.searchsorted(area, area[-1] / 2)) - 1
        middle = min(int(points[at]) + int((area[-1] / 2 - area[at]) / height[at]), int(points[at + 1]) - 1)
        # A curve is cut at this distribution, so that the chords of both halves are exact there; steps at a break.
        few = isinstance(self.spectrum, Steps) and len(self.spectrum.breaks) <= FEW_LEVELS
        share = float(1 - self.spectrum.crossing(slope[worst]) if few else below[at])
        return (middle, share) if band.low[worst] + _NOISE < share < band.high[worst] - _NOISE else None
