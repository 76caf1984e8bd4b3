"""From bounds on an expected loss at several thresholds, to a bound on a measure.

The total X is counted in whole lattice units, and more is better. Each row of `thresholds` ascends, and has its own
row of `losses`: upper bounds on the side WORST, and lower bounds on the side BEST. The thresholds need not be adjacent.
"""

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Chance, CVaR, Measure, Steps, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.certificates.recursion import WORST, Loss

SHORTFALL = Loss(tail_slope=1.0)


def has_one_threshold(measure: Measure) -> bool:
    """Whether the measure is the greatest b − E loss(b − X) over b: the mean, a CVaR, or a blend of the two."""
    return isinstance(measure, Steps) and len(measure.levels) <= 2


def loss_of(measure: Measure) -> Loss:
    if isinstance(measure, VaR | Chance):
        return Loss(jump=1.0)
    if isinstance(measure, CVaR) and measure.tau < 1:
        return Loss(tail_slope=1 / measure.tau)
    if isinstance(measure, Steps) and has_one_threshold(measure):
        return Loss(float(measure.levels[0]), float(measure.jumps.sum()))
    return SHORTFALL


def measure_bounds(measure: Measure, side: int, thresholds: Ints, losses: Floats, step: float) -> Floats:
    """A bound for each row, in real units. The thresholds must span every total, or at least the measure's quantile."""
    if isinstance(measure, VaR):
        # The value at risk is at least b exactly where P(X < b) is within the level.
        within = losses <= complement(measure.level) * (1 + SUM_NOISE)
        if side == WORST:
            return np.asarray(step * np.where(within, thresholds, thresholds[:, :1]).max(axis=1))
        return np.asarray(step * np.where(within, thresholds[:, -1:], thresholds - 1).min(axis=1))
    if has_one_threshold(measure):
        scores = thresholds - losses
        if side != WORST:
            scores = np.hstack((scores, peaks_between(loss_of(measure), thresholds, losses)))
        return np.asarray(step * scores.max(axis=1))
    parts = [_distribution(side, *row) for row in zip(thresholds, losses, strict=True)]
    return np.array([measure.lower_risk(step * totals, chances) for totals, chances in parts])


def peaks_between(loss: Loss, thresholds: Ints, losses: Floats) -> Floats:
    """The most that b − E loss(b − X) can be between neighbouring thresholds, given how steep the loss can be."""
    scores, gaps = thresholds - losses, np.diff(thresholds)
    rise, fall = 1 - loss.slope, loss.slope + loss.tail_slope - 1
    crossing = (fall * scores[:, :-1] + rise * scores[:, 1:] + rise * fall * gaps) / max(rise + fall, 1e-300)
    return np.where((gaps > 1) & (rise > 0), crossing, -np.inf)


def _distribution(side: int, thresholds: Ints, shortfalls: Floats) -> tuple[Floats, Floats]:
    """A distribution that is worse, or better, than the true one by every convex measure.

    The true shortfall E(b − X)₊ is convex in b, with slopes from 0 to 1. So it lies below the convex hull of upper
    bounds, and above that of any function below it. A hull's slopes are a distribution function, and shortfalls that
    are ordered at every b order all convex measures (second-order stochastic dominance).
    """
    from scipy.optimize import isotonic_regression

    points = thresholds.astype(float)
    if side != WORST:
        # Between two thresholds the shortfall is least if it stays level, and then rises at slope 1.
        shortfalls = np.maximum.accumulate(shortfalls)
        corners = np.maximum(points[1:] - np.diff(shortfalls), points[:-1])
        wide = np.flatnonzero((np.diff(points) > 1) & (corners > points[:-1]) & (corners < points[1:]))
        points, shortfalls = (
            np.insert(points, wide + 1, corners[wide]),
            np.insert(shortfalls, wide + 1, shortfalls[wide]),
        )
    gaps = np.diff(points)
    slopes = isotonic_regression(np.diff(shortfalls) / gaps, weights=gaps).x if len(gaps) else gaps
    return points, np.diff(slopes.clip(0, 1), prepend=0, append=1)


def next_threshold(measure: Measure, side: int, thresholds: Ints, losses: Floats) -> int | None:
    """The gap between two columns in which one more threshold promises most; None if no more are needed."""
    gaps = np.diff(thresholds[0])
    if isinstance(measure, VaR):
        within = losses <= complement(measure.level) * (1 + SUM_NOISE)
        priority = (within[:, :-1] & ~within[:, 1:]).sum(axis=0) * gaps
    elif not has_one_threshold(measure):
        slopes = np.concatenate(([0], (np.diff(losses).mean(axis=0) / gaps).clip(0, 1), [1]))
        priority = gaps * np.abs(np.sqrt(slopes[2:]) - np.sqrt(slopes[:-2]))
    elif side == WORST:
        priority = gaps * (np.abs(np.arange(len(gaps)) + 0.5 - np.argmax((thresholds - losses).sum(axis=0))) < 1)
    else:
        best = (thresholds - losses).max(axis=1, keepdims=True)
        priority = np.maximum(peaks_between(loss_of(measure), thresholds, losses) - best, 0).sum(axis=0)
    priority = priority * (gaps > 1)
    return int(np.argmax(priority)) if priority.max(initial=0) > 0 else None
