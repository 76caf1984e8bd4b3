"""The passes of the recursion that one bound needs: which thresholds, lattices and risk aversions to try."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.risk import Chance, Entropic, EVaR, Mean, Measure
from tailwise.tabular.certificates.curves import has_one_threshold, loss_of, measure_bounds, next_threshold
from tailwise.tabular.certificates.recursion import BEST, WORST, Loss, Recursion, Windows, whole_units
from tailwise.tabular.lattice import Lattice, exact_lattice, finest_step
from tailwise.tabular.names import positions
from tailwise.tabular.policy import Budget

# Updates of one (step, outcome, budget): a pass that takes no time to speak of, and the most that one may take.
_QUICK_WORK, _MOST_WORK, _MOST_MEMORY = 3e6, 5e9, 5e8
# Rounding and searching may add this share to the distance between a bound and the estimate.
_SLACK = 0.02
# The most thresholds, or values of θ, that are tried where each takes a pass of its own.
_MOST_PASSES = 48


@dataclass(frozen=True, eq=False)
class Search:
    """The passes for one bound; see `Certifier.score`. The signal times `sign` is the gain.

    Scores have a row for each start if they are `per_start`, and otherwise one row.
    """

    recursion: Recursion
    measure: Measure
    side: int
    estimate: float | None
    least: float
    sign: int
    per_start: bool
    tolerance: float

    @cached_property
    def loss(self) -> Loss:
        return loss_of(self.measure)

    @property
    def is_exponential(self) -> bool:
        return isinstance(self.measure, Entropic | EVaR) or self.measure == Mean()

    @cached_property
    def _totals(self) -> tuple[float, float]:
        """The least and the greatest possible total."""
        gains, starts = self.recursion.gains, self.recursion.sets.starts
        return float(gains.floor[0, starts].min()), float(gains.ceiling[0, starts].max())

    @property
    def _is_tail(self) -> bool:
        """Whether the best threshold is a quantile that is no less than the score itself."""
        return not (self.per_start or self.loss.slope) and has_one_threshold(self.measure)

    def _allowance(self, score: float) -> float:
        """The error that may be left in this score."""
        size = max(abs(score), 0.01 * min(self._totals[1] - self._totals[0], 1e3 * abs(score) or np.inf))
        return max(self.tolerance * size / 2, 0 if self.estimate is None else _SLACK * abs(score - self.estimate))

    def _overall(self, scores: Floats) -> float:
        low, high = (-1.0, 0.0) if isinstance(self.measure, Chance) else self._totals
        scores = scores.clip(low, high)
        if not self.per_start:
            return float(scores[0])
        return self.recursion.sets.over_starts(self.side, 0.0, scores, low if self.side == WORST else high)

    def score(self) -> float:
        if self.recursion.followed:
            return self._by_passes()
        return self.by_aversions()[0] if self.is_exponential else self.on_lattices()[0]

    def by_aversions(self) -> tuple[float, float]:
        """The score of a mean, an entropic risk or an EVaR, which need no budgets; and the θ that gave it."""
        recursion, measure, side = self.recursion, self.measure, self.side

        def at(theta: float) -> Floats:
            *_, (values, _) = recursion.certainty_equivalents(side, theta)
            values, unseen = values[recursion.graph.roots], self._totals[side == BEST]
            return values if self.per_start else np.array([recursion.sets.over_starts(side, theta, values, unseen)])

        spread = self._totals[1] - self._totals[0]
        if not (isinstance(measure, EVaR) and measure.level and spread):
            theta = measure.theta if isinstance(measure, Entropic) else 0.0
            return self._overall(at(theta)), theta
        # EVaR is the greatest entropic(θ) − radius/θ. The first term falls as θ grows and the second rises, so from
        # one θ to the next their sum is at most the first's at the one and the second's at the next.
        radius, found = -math.log1p(-measure.level), {0.0: at(0.0)}
        theta = 4 * radius / spread
        for _ in range(_MOST_PASSES):
            found[theta] = at(theta)
            thetas = np.array(sorted(found))
            values, penalty = (
                np.array([found[each] for each in thetas]),
                radius / np.append(thetas[1:], np.inf)[:, None],
            )
            scores, peaks = values[1:] - penalty[:-1], values - penalty
            low, high = self._overall(scores.max(axis=0)), self._overall(peaks.max(axis=0))
            if high - low <= self._allowance(low):
                break
            gap = int(np.argmax(np.maximum(peaks - scores.max(axis=0), 0).sum(axis=1)))
            ends = np.concatenate(([thetas[1] / 16], thetas[1:], [thetas[-1] * 16]))[gap : gap + 2]
            theta = float(np.sqrt(ends.prod()))
        return low if side == WORST else high, float(thetas[1 + np.argmax(scores.sum(axis=1))])

    def _shift(self, lattice: Lattice) -> float:
        """What to add to a total on the lattice to bound the true one: gains are rounded up, but may snap down."""
        gains = self.recursion.gains
        if self.side == WORST:
            return -gains.rounding(lattice, self.recursion.followed is not None)
        return lattice.snapping_loss(gains.values, gains.evidence.horizon)

    def _span(self, lattice: Lattice, shift: float, low: float, high: float) -> tuple[int, int]:
        """The least and the greatest threshold to consider."""
        if isinstance(self.measure, Chance):
            threshold = self.sign * self.measure.threshold
            scaled = (min(max(threshold, low - 2 * lattice.step), high + 2 * lattice.step) - shift) / lattice.step
            return (first := math.ceil(scaled - 1e-11 * abs(scaled) - 1e-13)), first
        first = math.floor(low / lattice.step)
        # The mean's loss is linear, so any one threshold will do.
        return first, first if self.measure == Mean() else max(math.ceil((high - min(shift, 0)) / lattice.step), first)

    def _losses(self, windows: Windows, thresholds: Ints, shift: int = 0) -> Floats:
        """The expected loss at `thresholds`, which like the result have a row for each start or one for all."""
        recursion, side = self.recursion, self.side
        losses = recursion.losses(side, self.loss, windows, thresholds, shift)
        if self.per_start:
            return losses
        short = thresholds[0] - whole_units(side, np.array(self._totals[side == BEST]), windows.lattice)
        unseen = self.loss.slope * short + self.loss.tail_slope * np.maximum(short, 0) + self.loss.jump * (short > 0)
        return side * recursion.sets.greatest_over_starts(side * losses, side * unseen)[None]

    def _score(self, thresholds: Ints, losses: Floats, lattice: Lattice, shift: float) -> float:
        if isinstance(self.measure, Chance):
            return self._overall(-losses[:, 0])
        return self._overall(measure_bounds(self.measure, self.side, thresholds, losses, lattice.step) + shift)

    def on_lattices(self) -> tuple[float, Lattice, Ints]:
        """All thresholds in one pass, on ever finer lattices: the score, the lattice, and the best thresholds."""
        recursion, gains = self.recursion, self.recursion.gains
        horizon, (low, high) = gains.evidence.horizon, self._totals
        finest = max(finest_step(gains.values, horizon), (high - low) / 2**40)
        exact = exact_lattice(gains.values, horizon, gains.discount)
        rows = len(recursion.graph.roots) if self.per_start else 1
        low = max(low, min(self.least, high)) if self._is_tail else low

        def lay_out(step: float) -> tuple[Windows, float, tuple[int, int], float]:
            """The windows, the shift, the thresholds' span, and the share of the most work or memory that it takes."""
            lattice = exact if exact and step < 2 * exact.step else Lattice(max(step, finest), gains.discount)
            shift = self._shift(lattice)
            windows = recursion.windows(lattice, self.loss, *(span := self._span(lattice, shift, low, high)))
            memory = windows.memory + 40.0 * len(recursion.graph.roots) * (span[1] - span[0])
            return windows, shift, span, max(windows.work / _MOST_WORK, memory / _MOST_MEMORY)

        # The first pass is a rough one, on at most a quarter of the work. A quantile or a chance needs finer steps.
        step = (self._totals[1] - self._totals[0] or 1.0) / (256 if self.measure.convex else 2**14) / math.sqrt(horizon)
        laid_out = lay_out(exact.step if exact else step)
        if laid_out[0].work > 10 * _QUICK_WORK or laid_out[3] > 1:
            laid_out = lay_out(step) if exact else laid_out
            laid_out = lay_out(step * max(1, 4 * laid_out[3])) if laid_out[3] > 0.25 else laid_out
        while True:
            windows, shift, span, _ = laid_out
            lattice, thresholds = windows.lattice, np.tile(np.arange(span[0], span[1] + 1), (rows, 1))
            losses = self._losses(windows, thresholds)
            score, error = self._score(thresholds, losses, lattice, shift), gains.rounding(lattice) + lattice.step
            if lattice == exact or lattice.step <= finest or isinstance(self.measure, Chance):
                break
            if error <= (allowed := self._allowance(score)):
                break
            if self._is_tail:
                # The true quantile scores at least `least` on the side BEST; on the other, any threshold is valid.
                scores = (thresholds - losses)[0] * lattice.step + shift
                rivals = thresholds[0, scores >= min(scores.max() - error, self.least if self.side == BEST else np.inf)]
                low, high = max(low, (rivals[0] - 1) * lattice.step), min(high, (rivals[-1] + 1) * lattice.step)
            # The error is proportional to the step. A pass that is not half again as fine is not worth its time.
            laid_out = lay_out(lattice.step * max(allowed / error / 1.3, 1 / 32))
            if laid_out[3] > 1:
                if (step := laid_out[0].lattice.step * laid_out[3]) > lattice.step / 1.5:
                    break
                laid_out = lay_out(step)
                if laid_out[3] > 2:
                    break
        if self.measure.convex:
            return score, lattice, thresholds[0, np.argmax(thresholds - losses, axis=1)]
        if isinstance(self.measure, Chance):
            return score, lattice, thresholds[:, 0]
        return score, lattice, measure_bounds(self.measure, self.side, thresholds, losses, 1).astype(np.int64)

    def _by_passes(self) -> float:
        """For a followed policy, whose budget is a fixed distance from the threshold: a pass for each distance."""
        recursion, policy = self.recursion, self.recursion.followed
        assert policy and isinstance(policy.memory, Budget)
        lattice, data = policy.memory.lattice, recursion.sets.evidence.data
        budgets = policy.memory.first(positions(data.states, policy.states)[recursion.sets.starts])
        budgets = budgets if self.per_start else budgets[:1]
        shift, found = self._shift(lattice), {}
        first, last = self._span(lattice, shift, *self._totals)

        def add(offset: int) -> float:
            thresholds = budgets[:, None] + offset
            windows = recursion.windows(lattice, self.loss, int(thresholds.min()), int(thresholds.max()), -offset)
            found[offset] = self._losses(windows, thresholds, -offset)[:, 0]
            return windows.work

        own = policy.objective is not None and policy.objective.measure == self.measure and self.side == WORST
        lowest, highest = first - int(budgets.max()), last - int(budgets.min())
        work = add(0 if first < last else lowest)
        if self._is_tail and first < last:
            known = budgets[0] - found[0][0] if self.side == WORST else (self.least - shift) / lattice.step
            lowest = int(np.clip(np.floor(known) - budgets[0], lowest, highest))
            if self.side == WORST and lowest < 0 and budgets[0] + lowest <= known:
                # No score exceeds its threshold, so this one cannot win. The loss at a higher one bounds its own.
                found[lowest] = found[0]
        # In the worst case, the best threshold for a plan's own objective lies below the one that it was made for.
        for offset in {lowest, 0 if own else highest} - set(found) if first < last else ():
            add(offset)
        passes = np.clip(_MOST_WORK / (work + 1), 4, 12 if own and has_one_threshold(self.measure) else _MOST_PASSES)
        while True:
            offsets = np.array(sorted(found))
            thresholds, losses = budgets[:, None] + offsets, np.column_stack([found[each] for each in offsets])
            gap = next_threshold(self.measure, self.side, thresholds, losses) if first < last else None
            if gap is None or len(found) >= passes:
                return self._score(thresholds, losses, lattice, shift)
            add(int(offsets[gap : gap + 2].sum() // 2))
