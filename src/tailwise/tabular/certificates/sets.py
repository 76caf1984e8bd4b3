"""A confidence set for every distribution that the data estimate: one for each pair, and one for the start.

With probability 1 − δ they all hold their true distributions, at every sample size. Each bound is a deduction from
that one event, so all hold together: for any signal, measure and policy, however it was chosen.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners
from tailwise.tabular.certificates.confidence import Balls, confidence_balls
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.worst_case import pair_means


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """Make them with `confidence_sets`.

    Attributes:
        balls: one for each pair of the evidence.
        starts: the states in which an episode may start. If `any_start`, it may also start in some other state.
        start_ball: one ball over `starts`, whose radius is 0 if the start is known.
    """

    evidence: Evidence
    balls: Balls
    starts: Ints
    start_ball: Balls
    any_start: bool

    def greatest_means(self, pairs: Ints, values: Floats, unseen: Floats | float) -> Floats:
        """(pairs, columns): for each of `pairs`, an upper bound on the true mean of each column of `values`.

        `values` has a row for each outcome of each of `pairs` in turn. `unseen` broadcasts to the result, and is the
        value of any other outcome; it is ignored where the outcomes are declared.
        """
        return _greatest_means(self.balls, pairs, values, -np.inf if self.evidence.declared else unseen)

    def greatest_over_starts(self, values: Floats, unseen: Floats | float) -> Floats:
        """(columns,): the same over the start, where `values` has a row for each of `starts`."""
        only = np.zeros(1, np.int64)
        return np.asarray(_greatest_means(self.start_ball, only, values, unseen if self.any_start else -np.inf)[0])

    def scaled(self, factor: Floats | float, start_factor: float) -> "ConfidenceSets":
        """Sets with radii multiplied by these factors, one for each pair or one for all. They prove nothing."""
        with np.errstate(invalid="ignore"):
            balls, start = (
                each._replace(radius=np.where(each.radius < np.inf, each.radius * by, np.inf))
                for each, by in ((self.balls, factor), (self.start_ball, start_factor))
            )
        return replace(self, balls=balls, start_ball=start)


def _greatest_means(balls: Balls, pairs: Ints, values: Floats, unseen: Floats | float) -> Floats:
    if len(values) != (balls.offsets[pairs + 1] - balls.offsets[pairs]).sum():
        raise ValueError("values must have one row for each outcome of the pairs")
    means = np.empty((len(pairs), values.shape[1]))
    pair_means(pairs, *balls, np.ascontiguousarray(values, float), np.zeros_like(means) + unseen, means)
    return means


def confidence_sets(evidence: Evidence, delta: float) -> ConfidenceSets:
    """Sets that all hold with probability at least 1 − δ."""
    data, outcomes = evidence.data, np.diff(evidence.pair_offsets)
    # A pair with one possible outcome is known, and needs no share of δ.
    known = (outcomes == 1) & evidence.declared
    listed = evidence.declared or data.offered is not None
    count = int((~known).sum()) if evidence.declared or data.offered is None else len(data.offered)
    count = count // (evidence.layers if evidence.copied and (evidence.declared or not listed) else 1)
    count = max(count + (data.known_start is None), 1)
    # δ is shared evenly among distributions that are listed beforehand. Otherwise the j-th to be discovered has the
    # share j^(−1/4) − (j + 1)^(−1/4). Those sum to 1 and fall with j, so the last one's share serves for all.
    share = delta / count if listed else delta * (count**-0.25 - (count + 1) ** -0.25)
    centre, radius = _balls(evidence.pair_offsets, evidence.counts, share)
    centre[evidence.pair_offsets[:-1][known]], radius[known] = 1, 0
    balls = Balls(evidence.pair_offsets, centre, radius)

    if data.known_start is not None:
        starts = np.flatnonzero(data.known_start)
        start_ball = Balls(np.array([0, len(starts)]), data.known_start[starts], np.zeros(1))
        return ConfidenceSets(evidence, balls, starts, start_ball, False)
    starts = np.flatnonzero((data.start_counts > 0) | (evidence.declared & (np.diff(evidence.offsets_at(0)) > 0)))
    offsets = np.array([0, len(starts)])
    start_ball = Balls(offsets, *_balls(offsets, data.start_counts[starts], share))
    return ConfidenceSets(evidence, balls, starts, start_ball, not evidence.declared)


def _balls(offsets: Ints, counts: Ints, delta: float) -> tuple[Floats, Floats]:
    """The centres and radii of `confidence_balls`, for rows in which some counts, or all, may be 0."""
    seen = counts > 0
    lengths = np.bincount(owners(offsets)[seen], minlength=len(offsets) - 1)
    centre, radius = np.zeros(len(counts)), np.full(len(lengths), np.inf)
    if seen.any():
        _, centre[seen], radius[lengths > 0] = confidence_balls(offsets_of(lengths[lengths > 0]), counts[seen], delta)
    return centre, radius
