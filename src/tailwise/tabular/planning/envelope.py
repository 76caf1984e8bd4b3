"""Tracing the frontier of CVaR against the mean, from plans that trade one for the other at a fixed rate κ.

For one first budget b, the pairs (b − E(b − X)₊/τ, E X) of all policies fill a convex set. The policy that maximises
the first plus κ times the second lies on its edge, and gives a line that none passes. Drawing lots between two such
policies reaches the chord between them. So each set's edge lies between lines and chords, and new rates go where those
are furthest apart. The frontier is the outer envelope of these sets over b, and in general is not convex.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

_MOST_LEVELS = 20_000
# Where nothing is rounded, points are listed this many times more closely than the tolerance needs.
_LISTING = 6
# Figures this close, relatively, differ by rounding alone.
_NOISE = 1e-11
# A figure whose size is less than this share of the other's is near zero, and takes the other's size.
_NEAR_ZERO = 0.01


@dataclass(frozen=True)
class Optima:
    """For each first budget, the policy that is best at one `rate`. None has a `cvar` + rate · `mean` above `line`."""

    rate: float
    cvar: Floats
    mean: Floats
    line: Floats

    def at(self, budgets: slice | Ints) -> "Optima":
        return Optima(self.rate, self.cvar[budgets], self.mean[budgets], self.line[budgets])


@dataclass(frozen=True)
class Envelope:
    """Points that policies reach, from the best CVaR to the best mean; and corners that none passes in both."""

    cvar: Floats
    mean: Floats
    randomised: Bools
    corner_cvar: Floats
    corner_mean: Floats
    gap: float  # the furthest that a corner is from the points, as a share of each figure's size

    def with_point(self, cvar: float, mean: float) -> "Envelope":
        """With one more point that a deterministic policy reaches, and without those that it beats."""
        if ((self.cvar >= cvar) & (self.mean >= mean)).any():
            return self
        kept, at = (self.cvar > cvar) | (self.mean > mean), np.count_nonzero(self.cvar > cvar)
        cvars, means = np.insert(self.cvar[kept], at, cvar), np.insert(self.mean[kept], at, mean)
        return replace(self, cvar=cvars, mean=means, randomised=np.insert(self.randomised[kept], at, False))


@kernel
def _outline(
    rate: Floats, cvar: Floats, mean: Floats, line: Floats, levels: Floats, known: Floats
) -> tuple[Floats, Floats, Ints, Bools]:
    """Scan the chords and lines, each (budgets, rates), at these `levels` of the mean.

    Gives for each level the greatest CVaR on any chord, the greatest that the lines allow, and the budget and interval
    between rates that allow it; and for each budget, whether its lines anywhere allow the CVaR `known` to be reached.
    """
    count, last = len(levels), len(rate) - 2
    low, high, where = np.full(count, -np.inf), known.copy(), np.zeros((count, 2), np.int64)
    hopeful, falling = np.zeros(len(cvar), np.bool_), -known
    for b in range(len(cvar)):
        end = 0
        for k in range(last + 1):
            left, right = mean[b, k], mean[b, k + 1]
            first, end = end, count if k == last else max(end, np.searchsorted(levels, right))
            slope = (cvar[b, k + 1] - cvar[b, k]) / (right - left)
            while first < end:
                allowed = min(line[b, k] - rate[k] * levels[first], line[b, k + 1] - rate[k + 1] * levels[first])
                if allowed < known[first]:
                    # Both fall as the mean rises, so nothing is gained until what is known has fallen as far.
                    first = np.searchsorted(falling, -allowed)
                    continue
                hopeful[b] = True
                if allowed > high[first]:
                    high[first], where[first, 0], where[first, 1] = allowed, b, k
                if left < levels[first] < right:
                    low[first] = max(low[first], cvar[b, k] + slope * (levels[first] - left))
                first += 1
    return low, high, where, hopeful


def trace(
    ends: tuple[Optima, Optima],
    solve: Callable[[float], Optima],
    greatest_mean: float,
    *,
    step: float,
    tolerance: float,
    passes: int,
    rounding: tuple[float, float] = (0.0, 0.0),
) -> Envelope:
    """Call `solve` at rates between the `ends`, the first of which has the rate 0, up to this many `passes` in all.

    `rounding` is the most by which a pass overstates its policies' CVaR and mean. First budgets lie `step` apart. At a
    `step` of 0, a pass gives only the best policy over all budgets, and policies are not mixed.
    """
    thinned, chords = _thinning(ends, step, tolerance), step > 0
    ends = thinned(ends[0]), thinned(ends[1])
    sizes = sizes_of(ends)
    least_mean = min(_best_point(ends[0])[1], greatest_mean)
    # A third of the tolerance goes to the spacing of the points.
    spaces = math.ceil(min((greatest_mean - least_mean) / (tolerance / 3 * sizes[1]), _MOST_LEVELS))
    edges = np.linspace(least_mean, greatest_mean, spaces + 2)
    levels = edges[:-1]
    # No gap can be narrower than the rounding and the spacing, so the aim is a little above them.
    target = max(tolerance, 1.3 * float((rounding / sizes).max()) + (edges[1] - edges[0]) / sizes[1])
    rate, budgets = np.array([end.rate for end in ends]), np.arange(len(ends[0].cvar))
    table = np.stack([(end.cvar, end.mean, end.line) for end in ends], axis=-1)
    points = np.empty((3, 0))
    while True:
        cvar, mean, line = table
        points = _undominated(np.hstack((points, (cvar.ravel(), mean.ravel(), np.zeros(cvar.size)))), levels, sizes)
        known = _best_at(points, levels)
        low, high, where, hopeful = _outline(rate, cvar, mean, line, levels, known)
        if chords:
            points = _undominated(np.hstack((points, (low, levels, np.ones(len(low))))), levels, sizes)
        reached = points[0] - rounding[0], points[1] - rounding[1]
        gaps = _gaps(reached[0] / sizes[0], reached[1] / sizes[1], high / sizes[0], edges[1:] / sizes[1])
        b, k = where.T
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = (cvar[b, k] - cvar[b, k + 1]) / (mean[b, k + 1] - mean[b, k])
        wanted = (
            (gaps > target) & (high > known) & (slopes > rate[k] * (1 + 1e-6)) & (slopes < rate[k + 1] * (1 - 1e-6))
        )
        if not wanted.any() or len(rate) >= passes:
            break
        worst = int(np.argmax(gaps * wanted))
        found, budgets = thinned(solve(float(slopes[worst]))), budgets[hopeful]
        column = np.array((found.cvar, found.mean, found.line))[:, budgets]
        table = np.ascontiguousarray(np.insert(table[:, hopeful], k[worst] + 1, column, axis=-1))
        rate = np.insert(rate, k[worst] + 1, found.rate)
    if chords and not any(rounding):
        # The chords are exact, so listing them more closely costs no pass.
        levels = np.linspace(least_mean, greatest_mean, min(_LISTING * spaces, _MOST_LEVELS) + 1, endpoint=False)
        cvar, mean, line = np.ascontiguousarray(table[:, hopeful])
        low = _outline(rate, cvar, mean, line, levels, _best_at(points, levels))[0]
        points = _undominated(np.hstack((points, (low, levels, np.ones(len(low))))), levels, sizes)
        reached = points[0], points[1]
        gaps = _gaps(points[0] / sizes[0], points[1] / sizes[1], high / sizes[0], edges[1:] / sizes[1])
    return Envelope(*reached, points[2] > 0, high, edges[1:], float(gaps.max()))


def _thinning(ends: tuple[Optima, Optima], step: float, tolerance: float) -> Callable[[Optima], Optima]:
    """Lowering a budget by one `step` costs its score at most that, so of very many, some can stand for those above.

    That may take a tenth of the tolerance, and leaves at least 2,000 budgets.
    """
    count = len(ends[0].cvar)
    stride = max(1, int(step and min(tolerance * sizes_of(ends)[0] / 10 / step, count / 2000)))
    picked = np.union1d(np.arange(0, count, stride), [np.argmax(end.cvar) for end in ends])
    return lambda optima: replace(optima.at(picked), line=optima.line[picked] + (stride - 1) * step)


def _best_at(points: Floats, levels: Floats) -> Floats:
    """The greatest CVaR among the points that reach each level of the mean."""
    return np.append(points[0], -np.inf)[np.searchsorted(points[1], levels)]


def sizes_of(ends: tuple[Optima, Optima]) -> Floats:
    """The greatest size of the CVaR and of the mean at the frontier's ends, of which the gap is a share."""
    sizes = np.abs([_best_point(end) for end in ends]).max(axis=0)
    return np.where(sizes > _NEAR_ZERO * sizes.max(), sizes, sizes.max() or 1.0)


def _best_point(optima: Optima) -> tuple[float, float]:
    best = float(optima.cvar.max())
    return best, float(optima.mean[optima.cvar >= best - _NOISE * abs(best)].max())


def _undominated(points: Floats, levels: Floats, sizes: Floats) -> Floats:
    """The columns (CVaR, mean, …) that no other beats, by rising mean. Between two levels, the outer two stay."""
    points = points[:, np.lexsort((-points[0], -np.rint(points[1] / sizes[1] / _NOISE)))]
    beaten = np.append(-np.inf, np.maximum.accumulate(points[0])[:-1])
    points = points[:, points[0] > beaten + _NOISE * sizes[0]][:, ::-1]
    new = np.diff(np.searchsorted(levels, points[1], "right")) > 0
    return points[:, np.append(True, new) | np.append(new, True)]


def _gaps(cvar: Floats, mean: Floats, corner_cvar: Floats, corner_mean: Floats) -> Floats:
    """How far each corner must move, down and left alike, before one of the points is as good in both."""
    after = np.searchsorted(mean - cvar, corner_mean - corner_cvar)
    near = np.clip((after - 1, after), 0, len(cvar) - 1)
    return np.asarray(np.maximum(corner_cvar - cvar[near], corner_mean - mean[near]).min(axis=0).clip(0))
