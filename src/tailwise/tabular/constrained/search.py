"""The exact solver: branch and bound over β, with a linear programme at each node.

A node holds an interval for each tail mass T_k. Chords of h over those intervals understate the risk, so their
programme bounds every policy in the node. Splitting T_k at the mass of a break asks whether that β is above z_k;
once each β is placed, the chords are R^β itself and the programme is the one for that β. A smooth spectrum has a
break everywhere, so the same splitting refines its steps only where the answer depends on it.

Policies are accepted by their risk under the true spectrum alone. Two things keep the tree small: climbing along
tangents finds good policies early, and probing shrinks the intervals to what could still beat them.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.progress import progress
from tailwise.tabular.constrained.augmented import CONSTANT, Augmented, Axis
from tailwise.tabular.constrained.programme import Lottery, Outcome, Pool, Programme

_CLIMBS = 40
_CLIMB_SHARE = 0.25
_NODE_WORK = 5e5
_PROBE_STRENGTHS = np.geomspace(1, 1e5, 21)[:, None]
_TAIL_GRID = np.concatenate((np.geomspace(1e-30, 0.01, 500, endpoint=False), np.linspace(0.01, 1, 500)))


@dataclass(frozen=True, eq=False)
class Found:
    """The best lottery, if any, and a value that no policy within the limits exceeds (−∞ if there is none)."""

    lottery: Lottery | None
    upper: float


@dataclass(frozen=True, eq=False)
class _Node:
    low: Floats  # shaped as a summary; only the tail masses count
    high: Floats
    multipliers: Floats  # of the limits, then of the walls
    walls: tuple[tuple[int, int], ...] = ()  # ends of intervals that the programme enforces: (cell, 1 high or −1 low)

    def wall_rows(self) -> Floats:
        rows = np.zeros((len(self.walls), len(self.low)))
        for row, (cell, sign) in zip(rows, self.walls, strict=True):
            row[cell], row[CONSTANT] = sign, -sign * (self.high if sign > 0 else self.low)[cell]
        return rows

    def child(self, outcome: Outcome, wall: tuple[int, int] | None = None) -> "_Node":
        """A copy that keeps the walls that the programme leant on, and gains `wall`."""
        limits = len(outcome.multipliers) - len(self.walls)
        walls = {old: price for old, price in zip(self.walls, outcome.multipliers[limits:], strict=True) if price > 0}
        if wall is not None:
            walls.setdefault(wall, 0.0)
        multipliers = np.append(outcome.multipliers[:limits], list(walls.values()))
        return _Node(self.low.copy(), self.high.copy(), multipliers, tuple(walls))


class Search:
    """Maximises the reward within `bounds` or, given `minimise`, lowers that limit's risk within the other bounds.

    A bound of ∞ is no limit. The search ends within `tolerance` of the optimum, as a share of the objective's size.
    """

    def __init__(
        self, augmented: Augmented, pool: Pool, bounds: Floats, tolerance: float, minimise: int | None = None
    ) -> None:
        self._augmented, self._pool, self._tolerance, self._minimise = augmented, pool, tolerance, minimise
        self._limited = [index for index, bound in enumerate(bounds) if np.isfinite(bound) and index != minimise]
        self._bounds, self._slack = bounds[self._limited], augmented.problem.slack[self._limited]
        self._best: Lottery | None = None
        self._value = self._summit = -np.inf  # of the best lottery, now and when it was last climbed from
        self._climbing = 0.0
        self._probes = 8 if augmented.unrolled.work < 1e6 else 4  # fewer where a pass costs more than a programme
        worst = -pool.maximum(-augmented.reward_row)
        self._ideal = pool.maximum(augmented.reward_row)
        first = pool.lottery(np.array([pool.keep(augmented.reward_row)]), np.ones(1))
        if minimise is not None:
            span, axis = augmented.problem.ranges[minimise], augmented.axes[minimise]
            worst = -float(axis.totals[-1] + 2 * axis.excess_weight * (span.high - span.low))
            self._ideal = -span.low
        self._range = max(self._ideal - worst, 1e-6 * abs(worst)) or 1.0
        self._floor = worst - self._range
        self._offer(first)

    def run(self, work: float) -> Found:
        """Search until the gap is closed or `work` is spent. While nothing is feasible, it tries thrice as long."""
        augmented, order = self._augmented, itertools.count()
        root = _Node(np.zeros(augmented.size), np.ones(augmented.size), np.zeros(len(self._limited)))
        queue, begun, stuck = [(-np.inf, next(order), root)], augmented.spent, -np.inf
        ceiling = np.inf
        with progress("Searching", None, "programme") as advance:
            while queue and -queue[0][0] > self._target():
                spent = augmented.spent - begun
                if spent > work * (3 if self._best is None else 1):
                    break
                negated, _, node = heapq.heappop(queue)
                bound, children = self._visit(node, climb=self._climbing <= _CLIMB_SHARE * spent)
                bound = min(bound, -negated)
                ceiling = bound if node is root else ceiling
                if children is None:
                    stuck = max(stuck, bound)
                for child in children or ():
                    heapq.heappush(queue, (-bound, next(order), child))
                augmented.spent += _NODE_WORK
                advance(1)
        upper = max(self._value, min(ceiling, max(self._target(), stuck, -queue[0][0] if queue else -np.inf)))
        return Found(self._best, upper if upper > self._floor else -np.inf)

    def adjust(self, lottery: Lottery) -> Lottery | None:
        """The best lottery near one that was found for slightly different bounds."""
        self._offer(lottery)
        self._climb(lottery, np.zeros(len(self._limited)))
        return self._best

    def _scale(self) -> float:
        """The objective's size. Its range alone would mislead where some action has a huge penalty."""
        return min(max(abs(self._value), 0.1 * (self._ideal - self._value)), self._range) or self._range

    @property
    def _gap(self) -> float:
        return self._tolerance * self._scale()

    def _target(self) -> float:
        """Only a policy above this is worth finding."""
        return self._floor if self._best is None else self._value + self._gap

    def _judge(self, lottery: Lottery) -> tuple[float, Floats]:
        """The true objective, and by how much each true risk passes its bound."""
        risks = self._augmented.risks(lottery.summary)
        value = lottery.summary @ self._augmented.reward_row if self._minimise is None else -risks[self._minimise]
        return float(value), risks[self._limited] - self._bounds - self._slack

    def _offer(self, lottery: Lottery) -> None:
        """Keep a lottery if it is the best so far."""
        value, breach = self._judge(lottery)
        if value > self._value and (breach <= 0).all():
            self._best, self._value = lottery, value

    def _programme(self, risks: Floats, node: _Node | None = None) -> Programme:
        rows = risks[self._limited]
        rows[:, CONSTANT] -= self._bounds
        if node is not None:
            rows = np.vstack((rows, node.wall_rows()))
        objective = self._augmented.reward_row if self._minimise is None else -risks[self._minimise]
        return Programme(objective, rows, np.append(self._slack, np.full(len(rows) - len(self._slack), 1e-14)))

    def _visit(self, node: _Node, climb: bool) -> tuple[float, list[_Node] | None]:
        """A bound on the node, and what remains of it; None if it can be neither closed nor split."""
        if not self._tighten(node):
            return -np.inf, []
        axes, size = self._augmented.axes, self._augmented.size
        slopes = [axis.chord_slope(node.low[axis.cells], node.high[axis.cells]) for axis in axes]
        chords = [axis.row(slope, node.low[axis.cells], size) for axis, slope in zip(axes, slopes, strict=True)]
        programme = self._programme(np.array(chords), node)
        outcome = self._pool.solve(
            programme, node.multipliers, self._tolerance / 4, self._scale, self._target, self._offer
        )
        if climb and outcome.bound > self._target() and outcome.lottery is not None:
            before = self._augmented.spent
            self._climb(outcome.lottery, outcome.multipliers[: len(self._limited)])
            self._climbing += self._augmented.spent - before
        if outcome.bound > self._target() and self._best is not None and self._value > self._summit + self._gap:
            self._climb(self._best, outcome.multipliers[: len(self._limited)])
            self._summit = self._value
        if outcome.bound <= self._target():
            return outcome.bound, []
        if outcome.lottery is None:
            return outcome.bound, None
        if (wall := _crossed(node, outcome.lottery.summary, axes)) and wall not in node.walls:
            return outcome.bound, [_Node(node.low, node.high, np.append(outcome.multipliers, 0), (*node.walls, wall))]
        importance = self._importance(outcome)
        looseness = self._looseness(node, importance)[1]
        shrunk = _Node(node.low.copy(), node.high.copy(), outcome.multipliers, node.walls)
        errors = self._errors(node, importance, outcome.lottery.summary)
        worth = errors / (errors.sum() or 1.0) + 0.2 * looseness / (looseness.sum() or 1.0)
        self._probe(shrunk, programme, outcome, _spread(worth, self._probes))
        if not self._tighten(shrunk):
            return outcome.bound, []
        splits, left = self._looseness(shrunk, importance)
        before, errors = errors.sum(), self._errors(shrunk, importance, outcome.lottery.summary)
        if left.sum() < 0.6 * looseness.sum() or errors.sum() < 0.6 * before:
            return outcome.bound, [shrunk.child(outcome, _crossed(shrunk, outcome.lottery.summary, axes))]
        errors = np.where(left > 0, errors, 0.0) if errors[left > 0].any() else left
        # On a fine lattice many neighbours are about as bad as the worst cell; the middle one halves them.
        cells = _spread(np.where(errors >= 0.7 * errors.max(), errors, 0.0), 1)
        if not len(cells):
            return outcome.bound, None
        cell = int(cells[0])
        below, above = shrunk.child(outcome, (cell, 1)), shrunk.child(outcome, (cell, -1))
        below.high[cell] = above.low[cell] = splits[cell]
        return outcome.bound, [below, above]

    def _importance(self, outcome: Outcome) -> Floats:
        """What an error in each risk costs the bound; a little even at a multiplier of 0, if the limit is broken."""
        importance = np.zeros(len(self._augmented.axes))
        if outcome.lottery is not None:
            broken = self._judge(outcome.lottery)[1] > 0
            sizes = np.array([np.ptp(self._augmented.axes[index].totals) or 1.0 for index in self._limited])
            importance[self._limited] = outcome.multipliers[: len(sizes)] + broken * self._scale() / sizes
        if self._minimise is not None:
            importance[self._minimise] = 1.0
        return importance

    def _errors(self, node: _Node, importance: Floats, summary: Floats) -> Floats:
        """For each cell, how much its chord understates the risk at `summary`."""
        errors = np.zeros(len(summary))
        for axis, weight in zip(self._augmented.axes, importance, strict=True):
            low, high, h = node.low[axis.cells], node.high[axis.cells], axis.spectrum.tail_weight
            tails = np.clip(summary[axis.cells], low, high)
            gaps = h(tails) - h(low) - axis.chord_slope(low, high) * (tails - low)
            errors[axis.cells] = weight * axis.widths * np.where(gaps > 1e-13 * h(high), gaps, 0.0)
        return errors

    def _looseness(self, node: _Node, importance: Floats) -> tuple[Floats, Floats]:
        """For each cell, the tail mass at which its chord is worst, and the error there."""
        worst = np.zeros(len(node.low))
        for axis in self._augmented.axes:
            low, high = node.low[axis.cells], node.high[axis.cells]
            touch = 1 - axis.spectrum.crossing(axis.chord_slope(low, high))
            worst[axis.cells] = np.where((low < touch) & (touch < high), touch, (low + high) / 2)
        return worst, self._errors(node, importance, worst)

    def _tighten(self, node: _Node) -> bool:
        """Narrow the intervals in place, by the order of tail masses and by the bounds. False if none is left."""
        for axis in self._augmented.axes:
            node.low[axis.cells] = np.maximum.accumulate(node.low[axis.cells][::-1])[::-1]
        for index, bound in zip(self._limited, self._bounds + self._slack, strict=True):
            axis = self._augmented.axes[index]
            node.high[axis.cells] = np.minimum(node.high[axis.cells], _most_tail(axis, node.low[axis.cells], bound))
        for axis in self._augmented.axes:
            node.high[axis.cells] = np.minimum.accumulate(node.high[axis.cells])
        return bool((node.low <= node.high).all())

    def _probe(self, node: _Node, programme: Programme, outcome: Outcome, cells: Ints) -> None:
        """Narrow the intervals of `cells` in place, to the policies that could beat the target.

        Such a policy has a Lagrangian L above the target, so s·T_k ≤ max(L + s·T_k) − target for every s. The pool
        predicts the best s, and whether the pass is worth making.
        """
        pool, (lagrangian, allowance) = self._pool, programme.lagrangian(outcome.multipliers)
        needed = self._target() - allowance
        summaries = pool.summaries
        surplus = summaries @ lagrangian - needed
        for cell, sign in itertools.product(cells, (1.0, -1.0)):
            width, ends = node.high[cell] - node.low[cell], node.high if sign > 0 else node.low
            if width <= 0:
                continue
            strengths = _PROBE_STRENGTHS * (outcome.bound - self._target()) / width
            predicted = np.max(surplus / strengths + sign * summaries[:, cell], axis=1)
            if predicted.min() < sign * ends[cell] - 0.1 * width:
                row, strength = lagrangian.copy(), float(strengths[np.argmin(predicted), 0])
                row[cell] += sign * strength
                reach = pool.maximum(row) - needed + 1e-13 * (abs(needed) + np.abs(row).sum())
                ends[cell] = sign * min(sign * ends[cell], reach / strength)
                if reach / strength > predicted.min() + 0.05 * width:
                    pool.keep(row)

    def _climb(self, lottery: Lottery, multipliers: Floats) -> None:
        """Move β to the lottery's own quantiles and solve again, while that helps. No such step raises the risk."""
        breach = np.inf
        for _ in range(_CLIMBS):
            value, breaches = self._judge(lottery)
            previous, breach = breach, float(np.maximum(breaches, 0).sum())
            if breach > 0.9 * previous:
                return
            enough = value + self._gap / 20 if breach == 0 else -np.inf
            programme = self._programme(self._augmented.tangents(lottery.summary))
            cutoff = itertools.repeat(enough).__next__
            outcome = self._pool.solve(programme, multipliers, self._tolerance / 20, self._scale, cutoff, self._offer)
            if outcome.lottery is None or outcome.bound <= enough or self._judge(outcome.lottery)[0] <= enough:
                return
            lottery, multipliers = outcome.lottery, outcome.multipliers


def _crossed(node: _Node, summary: Floats, axes: list[Axis]) -> tuple[int, int] | None:
    """The end of an interval that `summary` lies furthest beyond, if that is far."""
    cells = np.concatenate([np.arange(axis.cells.start, axis.cells.stop) for axis in axes])
    low, high = node.low[cells], node.high[cells]
    beyond = np.array([summary[cells] - high, low - summary[cells]]) / (high - low + 1e-9)
    if beyond.max(initial=0) < 0.05:
        return None
    side, position = np.unravel_index(np.argmax(beyond), beyond.shape)
    return int(cells[position]), 1 - 2 * int(side)


def _spread(weights: Floats, count: int) -> Ints:
    """Up to `count` positions at even quantiles of `weights`; one position is their median."""
    total = np.cumsum(weights)
    if not total[-1] > 0:
        return np.empty(0, np.int64)
    return np.unique(np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1]))


def _most_tail(axis: Axis, low: Floats, bound: float) -> Floats:
    """No T_k can pass this within `bound`: the cells before k hold at least T_k, and those after it `low`."""
    least = axis.widths * axis.spectrum.tail_weight(low)
    after = np.cumsum(least[::-1])[::-1] - least
    weight = (bound - axis.totals[0] - after) / (axis.totals[1:] - axis.totals[0])
    past = np.searchsorted(axis.spectrum.tail_weight(_TAIL_GRID[:-1]), weight + 1e-12, side="right")
    return np.asarray(_TAIL_GRID[past])
