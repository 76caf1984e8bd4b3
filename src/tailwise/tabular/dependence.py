"""Tests of whether the outcome of a state and action depends on some other feature of a transition.

Each transition has a *level* of the feature, such as its step. If only the state and action matter, the outcomes of
a pair are spread over its levels as if shuffled. Two tests look for departures from that:

- The G-test of one outcome of one pair at some levels against the rest, which finds a sharp change in one place.
- The Cochran–Mantel–Haenszel test of a score of the outcome, such as its reward, summed over many pairs. It finds a
  small change in many places. Its tail is Bernstein's bound, since rare outcomes are far from normal. The
  χ² sum of the same terms finds changes that go different ways in different pairs.

Both give *evidence*: −log p, after Bonferroni's correction for all the comparisons made. The shuffle is not exactly
how data arise, because outcomes steer the later visits; benchmarks/assumptions.py measures the false alarms.
"""

from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints, group_offsets, owners
from tailwise.tabular.sorting import distinct

# The summed test merges the levels into at most this many.
_COARSE_LEVELS = 12
# A pair with fewer visits can show nothing.
_LEAST_VISITS = 8
# A policy that learns returns to the pairs that began with luck, so their later outcomes look worse, by up to about
# this many standard deviations.
_LEARNING_BIAS = 0.5


class Finding(NamedTuple):
    """The strongest sign of dependence, and the state and action that show it most."""

    evidence: float = -np.inf
    state: int = 0
    action: int = 0


class Outcomes:
    """The counted outcomes of many pairs, ready to be tested against one feature after another.

    Args:
        keys: (m, 5) as in `Dataset`. Each layer of a pair is shuffled apart.
        counts: (m,) how often each was seen.
        scores: more scores of the outcomes, each (m,).
    """

    def __init__(self, keys: Ints, counts: Floats, *scores: Floats) -> None:
        offsets = group_offsets(*keys[:, :3].T)
        self._keys, self._counts, self._firsts = keys, counts, offsets[:-1]
        self.pair = owners(offsets)
        self._visits, self._sizes = np.bincount(self.pair, counts).astype(float), np.diff(offsets)
        self.informative = (self._sizes > 1) & (self._visits >= _LEAST_VISITS)
        # Pairs and outcomes, whatever their layer.
        self._pooled_pairs, self._pooled = distinct(*keys[self._firsts, 1:3].T)
        same = distinct(*keys[:, 1:].T)[1]
        self.rarity = -np.log(
            np.bincount(same, counts)[same] / np.bincount(self._pooled, self._visits)[self._pooled][self.pair]
        )
        own = self.rarity, keys[:, 4], keys[:, 3], keys[:, 3] == keys[:, 1]
        self._scores = [centred for score in (*own, *scores) if (centred := self.centred(score)).any()]

    def centred(self, score: Floats) -> Floats:
        """A score of the outcomes, shifted and scaled to a mean of 0 and a range of at most 1 in each pair."""
        score = np.asarray(score, float)
        least, greatest = (end.reduceat(score, self._firsts)[self.pair] for end in (np.minimum, np.maximum))
        scaled = (score - least) / np.where(greatest > least, greatest - least, 1)
        return np.asarray(scaled - (np.bincount(self.pair, scaled * self._counts) / self._visits)[self.pair])

    def test(
        self, outcome: Ints, level: Ints, count: Floats, *, ordered: bool, bias: Floats | float, learning: bool = False
    ) -> Finding:
        """Test the cells of a table of outcomes by levels, sorted by both.

        Args:
            ordered: compare all levels up to each one with the later ones, too.
            bias: for each pair, the standard deviations by which its own sampling may skew it. This is small, but
                would add up over many pairs, so the summed test allows for it.
            learning: the levels are times, between which the policy may have learnt. Pairs whose share of the
                visits changes are allowed a greater bias.
        """
        kept = self.informative[self.pair[outcome]]
        if not kept.any():
            return Finding()
        cells = outcome[kept], level[kept], count[kept]
        finding = max(self._sharpest(*cells, ordered), self._summed(*cells, ordered, bias, learning))
        return finding._replace(evidence=finding.evidence - np.log(2))

    def _sharpest(self, outcome: Ints, level: Ints, count: Floats, ordered: bool) -> Finding:
        pair = self.pair[outcome]
        columns, column = distinct(pair, level)
        at_level = np.bincount(column, count).astype(float)
        total, visits = self._counts[outcome], self._visits[pair]
        splits = [(count, at_level[column])]
        if ordered:
            hits, trials = _running(outcome, count), _running(columns[:, 0], at_level)[column]
            splits += [(hits, trials), (total - hits + count, visits - trials + at_level[column])]
        # Each pair gets a share of the error rate in proportion to its visits.
        comparisons = len(splits) * self._sizes * np.maximum(np.bincount(columns[:, 0], minlength=len(self._sizes)), 1)
        correction = np.log(comparisons * self._visits[self.informative].sum() / self._visits)[pair]
        evidence = np.max([_log_likelihood_ratio(*split, total, visits) for split in splits], axis=0) - correction
        best = int(np.argmax(evidence))
        return Finding(float(evidence[best]), *self._keys[outcome[best], 1:3].tolist())

    def _summed(
        self, outcome: Ints, level: Ints, count: Floats, ordered: bool, bias: Floats | float, learning: bool
    ) -> Finding:
        level = _coarse(level, count, ordered)
        if not ordered and count[level == _COARSE_LEVELS - 1].sum() > 0.75 * count.sum():
            return Finding()  # no level is common enough to be shared by many pairs
        width = int(level.max()) + 1
        contrasts = np.eye(width)
        if ordered:
            contrasts = np.hstack((contrasts, np.triu(np.ones((width, width)))[:, 1:-2]))
        pairs = np.flatnonzero(self.informative)
        cell = (np.cumsum(self.informative) - 1)[self.pair[outcome]] * width + level

        def sums(weights: Floats) -> Floats:
            return np.asarray(np.bincount(cell, weights, len(pairs) * width).reshape(-1, width) @ contrasts)

        visits, inside = self._visits[pairs, None], sums(count)
        spread = np.maximum(inside * (visits - inside), 0) / (visits - 1)
        pooled = self._pooled[pairs]
        bias = np.broadcast_to(bias, self._visits.shape)[pairs, None]
        if learning:
            usual = inside.sum(axis=0) / visits.sum()
            change = np.abs(inside / visits - usual) / np.sqrt(usual * (1 - usual) + 1e-9)
            bias = np.maximum(bias, np.minimum(change, _LEARNING_BIAS))
        groupings = np.zeros_like(pooled), self._pooled_pairs[pooled, 1], pooled
        best = Finding()
        for score in self._scores:
            excess = sums(count * score[outcome])
            variance = spread * np.bincount(self.pair, self._counts * score**2)[pairs, None] / visits
            scatter, squares = _dispersion(excess, variance, bias)
            if (scatter := scatter - np.log(4 * len(self._scores) * contrasts.shape[1])) > best.evidence:
                best = Finding(scatter, *self._pooled_pairs[pooled[np.argmax(squares)]].tolist())
            terms = np.stack((excess, variance, bias * np.sqrt(variance)), axis=1)
            for group in groupings:
                order = np.argsort(group, kind="stable")
                offsets = group_offsets(group[order])
                sum_, noise, allowed = np.add.reduceat(terms[order], offsets[:-1]).transpose(1, 0, 2)
                beyond = np.maximum(np.abs(sum_) - allowed, 0)
                shares = np.add.reduceat(visits[order], offsets[:-1]) / visits.sum()
                comparisons = 2 * len(self._scores) * len(groupings) * contrasts.shape[1]
                evidence = beyond**2 / (2 * (noise + beyond / 3) + 1e-9) - np.log(comparisons / shares)
                row, contrast = np.unravel_index(np.argmax(evidence), evidence.shape)
                if evidence[row, contrast] > best.evidence:
                    members = order[offsets[row] : offsets[row + 1]]
                    most = np.bincount(pooled[members], excess[members, contrast] * np.sign(sum_[row, contrast]))
                    best = Finding(float(evidence[row, contrast]), *self._pooled_pairs[np.argmax(most)].tolist())
        return best


def compare_counts(keys: Ints, counts: Ints, other_keys: Ints, other_counts: Ints | Floats) -> Finding:
    """Test whether two bodies of counts, with the keys of a `Dataset`, have the same dynamics."""
    if not (len(keys) and len(other_keys)):
        return Finding()
    both, outcome = distinct(*np.vstack((keys, other_keys)).T)
    count, side = np.append(counts, other_counts).astype(float), np.repeat([0, 1], [len(keys), len(other_keys)])
    order = np.argsort(outcome, kind="stable")
    outcomes = Outcomes(both, np.bincount(outcome, count).astype(float))
    return outcomes.test(outcome[order], side[order], count[order], ordered=False, bias=_LEARNING_BIAS)


def _running(group: Ints, values: Floats) -> Floats:
    """Cumulative sums that start again with each group."""
    sums, offsets = np.cumsum(values), group_offsets(group)
    return np.asarray(sums - np.repeat((sums - values)[offsets[:-1]], np.diff(offsets)))


def _log_likelihood_ratio(hits: Floats, trials: Floats, total: Floats, visits: Floats) -> Floats:
    """Half the G statistic of `hits` in `trials`, out of `total` in `visits`; 0 unless they are clearly too many."""
    ratio, at = np.zeros(len(hits)), np.flatnonzero(hits > 1)
    share, total, visits = trials[at] / visits[at], total[at], visits[at]
    excess = hits[at] - share * total - 1e-12 * visits  # less the rounding of huge counts
    # The ratio is at most Pearson's χ², so where that is small the logarithms are spared.
    large = (excess > 0) & (excess**2 > 8 * share * (1 - share) * total * (1 - total / visits))
    at, total, visits, excess = at[large], total[large], visits[large], excess[large]
    trials = trials[at]
    for row, row_sign in ((trials, 1), (visits - trials, -1)):
        for column, sign in ((total, row_sign), (visits - total, -row_sign)):
            expected = np.maximum(row * column / visits, 1e-100)
            change = np.maximum(sign * excess / expected, 1e-15 - 1)
            ratio[at] += expected * ((1 + change) * np.log1p(change) - change)
    return ratio


def _dispersion(excess: Floats, variance: Floats, bias: Floats) -> tuple[float, Floats]:
    """−log p of the greatest χ² sum over the rows of a column, by Chernoff's bound, and that column's terms."""
    # A term with little variance is far from normal, and so is a very large one, which the other tests find.
    counted = variance > 0.5
    squares = np.where(counted, excess**2 / np.maximum(variance, 0.5), 0)
    expected = (counted * (1.05 + 2 * bias**2)).sum(axis=0)
    ratio = np.maximum(np.minimum(squares, 12).sum(axis=0) / np.maximum(expected, 1), 1)
    evidence = counted.sum(axis=0) / 2 * (ratio - 1 - np.log(ratio))
    return float(evidence.max()), squares[:, np.argmax(evidence)]


def _coarse(level: Ints, count: Floats, ordered: bool) -> Ints:
    """Few levels: ranges with about equal counts if they are ordered, and otherwise the commonest and the rest."""
    if level.max() < _COARSE_LEVELS:
        return level
    totals = np.bincount(level, count)
    if ordered:
        return np.asarray((np.cumsum(totals) - totals) * _COARSE_LEVELS // totals.sum(), np.int64)[level]
    return np.minimum(np.argsort(np.argsort(-totals, kind="stable")), _COARSE_LEVELS - 1)[level]
