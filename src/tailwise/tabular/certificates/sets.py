"""A confidence set for every distribution that the data estimate: one for each pair, and one for the start.

Each has a supermartingale M (see confidence.py) and a share of δ. Their sum Σ share · M is a supermartingale too, and
starts at δ or less, so with probability 1 − δ it stays below 1 for ever. Then each M is below 1/share, and each set
holds its true distribution. Every bound is a deduction from that one event, so all hold together: for any signal,
measure and policy, however it was chosen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners, spans
from tailwise.tabular.certificates.confidence import Balls, confidence_balls
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.worst_case import pair_means

# Beyond this, differences of log Γ lose too many digits.
_MOST_TILTED_VISITS = 10**9


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """Make them with `confidence_sets`.

    Attributes:
        balls: one for each pair of the evidence.
        starts: the states in which an episode may start. If `any_start`, it may also start in some other state.
        share: the chance that any one ball misses; None for `estimate`, which proves nothing.
        start_ball: one ball over `starts`, whose radius is 0 if the start is known.
    """

    evidence: Evidence
    balls: Balls
    starts: Ints
    start_ball: Balls
    any_start: bool
    share: float | None

    def greatest_means(self, pairs: Ints, values: Floats, unseen: Floats | float, *, exact: bool = True) -> Floats:
        """(pairs, columns): for each of `pairs`, an upper bound on the true mean of each column of `values`.

        `values` has a row for each outcome of each of `pairs` in turn. `unseen` broadcasts to the result, and is the
        value of any other outcome; it is ignored where the outcomes are declared. Without `exact` the bound is
        quicker, and looser where counts are small.
        """
        return _greatest_means(self.balls, pairs, values, -np.inf if self.evidence.declared else unseen, exact)

    def greatest_over_starts(self, values: Floats, unseen: Floats | float) -> Floats:
        """(columns,): the same over the start, where `values` has a row for each of `starts`."""
        only = np.zeros(1, np.int64)
        return np.asarray(_greatest_means(self.start_ball, only, values, unseen if self.any_start else -np.inf)[0])

    def certainty_equivalents(self, side: int, theta: float, pairs: Ints, gains: Floats, unseen: Floats) -> Floats:
        """For each pair, a lower (`side` 1) or upper (−1) bound on −log E exp(−θ·gain) / θ; at θ = 0, the mean."""
        return _certainty_equivalents(self.balls, side, theta, pairs, gains, None if self.evidence.declared else unseen)

    def over_starts(self, side: int, theta: float, gains: Floats, unseen: float) -> float:
        """The same over the start."""
        others = np.array([unseen]) if self.any_start else None
        return float(_certainty_equivalents(self.start_ball, side, theta, np.zeros(1, np.int64), gains, others)[0])

    def cases(self, direction: Floats, parts: int) -> Iterator["ConfidenceSets"]:
        """Smaller sets, of which at least one holds every true distribution, on the same event.

        On that event the pairs' numbers m = share · M sum to less than 1, so they cannot all be at their worst. Divide
        the pairs into groups in any way, and let k = ⌊parts · m⌋ for the greatest m of a group. The k's sum to less
        than `parts`, and each pair has m < (k + 1)/parts. So there is a case for each way to deal `parts` − 1.

        The sets are tightest for means that rise along `direction`. It has an entry for each outcome, with a mean of 0
        and a variance of at most 1 in each pair.
        """
        assert self.share is not None
        evidence, (offsets, centre, radius) = self.evidence, self.balls
        shrinks = (radius > 0) & (radius < np.inf) & (evidence.visits < _MOST_TILTED_VISITS)
        # Most of the way to the ball's edge gains most of what there is to gain, and loses little in other directions.
        step = 0.75 * np.sqrt(2 * np.where(shrinks & (radius < 1), radius, 0))[pair := owners(offsets)] * direction
        tilt = np.sign(step) * np.log1p(np.abs(step))
        # Copies of a pair share its martingale, so they must share a group.
        own = np.flatnonzero(shrinks & ((evidence.pairs[:, 0] == 0) | (not evidence.copied)))
        group = np.zeros(len(radius) // (evidence.layers if evidence.copied else 1), np.int64)
        group[own[np.argsort(-evidence.visits[own], kind="stable")]] = np.arange(len(own)) % parts
        for dealt in combinations_with_replacement(range(max(min(parts, len(own)), 1)), parts - 1):
            shares = self.share * parts / (1 + np.bincount(np.array(dealt, np.int64), minlength=parts))
            shares = np.resize(shares[group], len(radius))
            moved, reach = _balls(offsets, evidence.counts, shares, evidence.declared, tilt)
            balls = Balls(offsets, np.where(shrinks[pair], moved, centre), np.where(shrinks, reach, radius))
            yield replace(self, balls=balls)

    def estimate(self) -> "ConfidenceSets":
        """Sets that hold the observed frequencies alone. A pair that was never tried keeps all its distributions."""
        evidence, visits = self.evidence, self.evidence.visits[owners(self.balls.offsets)]
        centre = np.where(visits > 0, evidence.counts / np.maximum(visits, 1), self.balls.centre)
        balls = Balls(self.balls.offsets, centre, np.where(evidence.visits > 0, 0.0, self.balls.radius))
        start = Balls(self.start_ball.offsets, evidence.data.start[self.starts], np.zeros(1))
        return replace(self, balls=balls, start_ball=start, share=None)


def _greatest_means(balls: Balls, pairs: Ints, values: Floats, unseen: Floats | float, exact: bool = True) -> Floats:
    if len(values) != (balls.offsets[pairs + 1] - balls.offsets[pairs]).sum():
        raise ValueError("values must have one row for each outcome of the pairs")
    means = np.empty((len(pairs), values.shape[1]))
    pair_means(pairs, *balls, np.ascontiguousarray(values, float), np.zeros_like(means) + unseen, exact, means)
    return means


def _certainty_equivalents(
    balls: Balls, side: int, theta: float, pairs: Ints, gains: Floats, unseen: Floats | None
) -> Floats:
    if not (theta and len(pairs)):
        others = -np.inf if unseen is None else -side * unseen[:, None]
        return -side * _greatest_means(balls, pairs, -side * gains[:, None], others)[:, 0]
    lengths = balls.offsets[pairs + 1] - balls.offsets[pairs]
    firsts, unseen = offsets_of(lengths)[:-1], np.full(len(pairs), side * np.inf) if unseen is None else unseen
    # Exponents are taken from the least gain that nature will use, so that none overflows. At its best it leaves out
    # the outcomes with no weight at the centre, and raising their gains can only raise the bound.
    if side > 0:
        least = np.minimum(np.minimum.reduceat(gains, firsts), unseen)
    else:
        weighted = np.where(balls.centre[spans(balls.offsets[pairs], lengths)] > 0, gains, np.inf)
        least = np.minimum(np.minimum.reduceat(weighted, firsts), np.maximum.reduceat(gains, firsts))
    values, others = (
        side * np.exp(-theta * np.maximum(above, 0))[:, None]
        for above in (gains - np.repeat(least, lengths), unseen - least)
    )
    mean = side * _greatest_means(balls, pairs, values, others)[:, 0]
    # The margin covers floating-point error where the mean is tiny, or has underflowed.
    with np.errstate(divide="ignore"):
        return np.asarray(least - np.log(np.maximum(mean + side * 1e-15, 0)) / theta)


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
    centre, radius = _balls(evidence.pair_offsets, evidence.counts, share, evidence.declared)
    centre[evidence.pair_offsets[:-1][known]], radius[known] = 1, 0
    balls = Balls(evidence.pair_offsets, centre, radius)

    if data.known_start is not None:
        starts = np.flatnonzero(data.known_start)
        start_ball = Balls(np.array([0, len(starts)]), data.known_start[starts], np.zeros(1))
        return ConfidenceSets(evidence, balls, starts, start_ball, False, share)
    starts = np.flatnonzero((data.start_counts > 0) | (evidence.declared & (np.diff(evidence.offsets_at(0)) > 0)))
    offsets = np.array([0, len(starts)])
    start_ball = Balls(offsets, *_balls(offsets, data.start_counts[starts], share, False))
    return ConfidenceSets(evidence, balls, starts, start_ball, not evidence.declared, share)


def _balls(
    offsets: Ints, counts: Ints, delta: Floats | float, declared: bool, tilt: Floats | None = None
) -> tuple[Floats, Floats]:
    """The centres and radii of `confidence_balls`, for rows in which some counts, or all, may be 0."""
    seen = counts > 0
    lengths = np.bincount(owners(offsets)[seen], minlength=len(offsets) - 1)
    centre, radius = np.zeros(len(counts)), np.full(len(lengths), np.inf)
    if seen.any():
        tried, listed = lengths > 0, np.diff(offsets) * declared
        deltas = np.broadcast_to(delta, len(lengths))[tried]
        _, centre[seen], radius[tried] = confidence_balls(
            offsets_of(lengths[tried]), counts[seen], deltas, listed[tried], None if tilt is None else tilt[seen]
        )
    return centre, radius
