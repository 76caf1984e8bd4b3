"""The exact solver: spatial branch and bound over tail masses, with a linear programme at each node.

Chords of h over a node's intervals understate the risk, so their programme bounds every policy in the node. Splitting
T_k at the mass of a break asks whether that β is above z_k; once each β is placed, the chords are R^β itself and the
programme is the one for that β. A smooth spectrum has a break everywhere, so the same splitting refines its steps
only where the answer depends on it.

Policies are accepted by their risk under the true spectrum alone. Two things keep the tree small: a local search along
tangents finds a good incumbent early, and probing shrinks the intervals to what could still beat it.
"""

import heapq
import itertools
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.progress import progress
from tailwise.tabular.constrained.augmented import CONSTANT, Augmented
from tailwise.tabular.constrained.node import Node
from tailwise.tabular.constrained.programme import Mixture, Pool, Programme, Solution

# These steer the search. They change how soon it ends, and never whether its answer holds.
_NODE_WORK = 5e5  # the bookkeeping of one node
_PATIENCE = 3  # times the work, while no policy is feasible
_LOCAL_STEPS, _LOCAL_SHARE = 40, 0.25  # a local search's most steps, and the share of all work that they may take
_LOCAL_PROGRESS = 0.9  # one that has yet to keep the limits goes on while each step leaves this share of the violation
_NODE_PRECISION, _LOCAL_PRECISION = 4, 20  # how many times finer than the tolerance programmes are solved
_PROBES, _FEW_PROBES, _DEAR_PASS = 8, 4, 1e6  # cells probed at a node; fewer where a pass costs more than a programme
_PROBE_STRENGTHS = np.geomspace(1, 1e5, 21)[:, None]
_WORST_ERROR_WEIGHT = 0.2  # in choosing those cells, of a chord's worst error beside its error at the solution
_WORTH_A_PASS = 0.1  # the share of an interval that a probe must promise to cut
_WORTH_KEEPING = 0.05  # the share by which the pool must have mispredicted a probe, to be given its policy
_WORTH_RESOLVING = 0.6  # if probing leaves less than this share of the error, the node is solved again and not split
_NEARLY_WORST = 0.7  # cells with this share of the worst error are all candidates for the split
# The objective's size is at least this share of the way to the ideal, and its range this share of the worst value.
_LEAST_SCALE, _LEAST_RANGE = 0.1, 1e-6
# The floating-point error of a tail mass, and of a pass relative to its terms.
_TAIL_NOISE, _PASS_NOISE = 1e-14, 1e-13


@dataclass(frozen=True, eq=False)
class Result:
    """The best mixture, if any, and a value that no policy within the limits exceeds (−∞ if there is none)."""

    mixture: Mixture | None
    upper: float


class Search:
    """Maximises the reward within `bounds` or, given `minimise`, lowers that axis's risk within the other bounds.

    A bound of ∞ is no limit. The search ends within `tolerance` of the optimum, as a share of the objective's size.
    """

    def __init__(
        self, augmented: Augmented, pool: Pool, bounds: Floats, tolerance: float, minimise: int | None = None
    ) -> None:
        self._augmented, self._pool, self._tolerance, self._minimise = augmented, pool, tolerance, minimise
        self._limited = [index for index, bound in enumerate(bounds) if np.isfinite(bound) and index != minimise]
        self._bounds, self._slack = bounds[self._limited], augmented.problem.slack[self._limited]
        self._incumbent: Mixture | None = None
        self._value = self._polished_value = -np.inf  # of the incumbent, now and after the last local search from it
        self._local_work = 0.0
        worst = -augmented.maximum(-augmented.reward_row)
        self._ideal = augmented.maximum(augmented.reward_row)
        first = pool.mixture(np.array([pool.keep(augmented.reward_row)]), np.ones(1))
        if minimise is not None:
            worst, self._ideal = -augmented.greatest_risk(minimise), -augmented.problem.extremes[minimise, 0]
        self._range = max(self._ideal - worst, _LEAST_RANGE * abs(worst)) or 1.0
        self._below_all = worst - self._range  # a node whose bound falls to this holds no feasible policy
        self._offer(first)

    def run(self, work: float) -> Result:
        """Search, best bound first, until the gap is closed or `work` is spent."""
        augmented, order = self._augmented, itertools.count()
        root = Node(augmented.axes, np.zeros(augmented.size), np.ones(augmented.size), np.zeros(len(self._limited)))
        queue, begun = [(-np.inf, next(order), root)], augmented.spent
        root_bound, unsplit_bound = np.inf, -np.inf
        with progress("Searching", None, "programme") as advance:
            while queue and -queue[0][0] > self._cutoff():
                spent = augmented.spent - begun
                if spent > work * (_PATIENCE if self._incumbent is None else 1):
                    break
                negated, _, node = heapq.heappop(queue)
                bound, children = self._visit(node, search_locally=self._local_work <= _LOCAL_SHARE * spent)
                bound = min(bound, -negated)
                root_bound = bound if node is root else root_bound
                if children is None:
                    unsplit_bound = max(unsplit_bound, bound)
                for child in children or ():
                    heapq.heappush(queue, (-bound, next(order), child))
                augmented.spent += _NODE_WORK
                advance(1)
        left = max(self._cutoff(), unsplit_bound, -queue[0][0] if queue else -np.inf)
        upper = max(self._value, min(root_bound, left, self._ideal))
        return Result(self._incumbent, upper if upper > self._below_all else -np.inf)

    def adjust(self, mixture: Mixture) -> Mixture | None:
        """The best mixture near one that was found for slightly different bounds."""
        self._offer(mixture)
        self._local_search(mixture, np.zeros(len(self._limited)))
        return self._incumbent

    def near(self, summary: Floats) -> Mixture | None:
        """A mixture near a policy that the pool cannot hold, if there is one as good."""
        self._local_search(Mixture(np.empty(0), np.empty(0), summary), np.zeros(len(self._limited)))
        return self._incumbent

    def _scale(self) -> float:
        """The objective's size. Its range alone would mislead where some action has a huge penalty."""
        return min(max(abs(self._value), _LEAST_SCALE * (self._ideal - self._value)), self._range) or self._range

    @property
    def _gap(self) -> float:
        return self._tolerance * self._scale()

    def _cutoff(self) -> float:
        """Only a policy above this is worth finding."""
        return self._below_all if self._incumbent is None else self._value + self._gap

    def _evaluate(self, mixture: Mixture) -> tuple[float, Floats]:
        """The true objective, and by how much each true risk passes its bound."""
        risks = self._augmented.risks(mixture.summary)
        value = mixture.summary @ self._augmented.reward_row if self._minimise is None else -risks[self._minimise]
        return float(value), risks[self._limited] - self._bounds - self._slack

    def _offer(self, mixture: Mixture) -> None:
        """Make a mixture the incumbent, if it is the best so far."""
        value, violations = self._evaluate(mixture)
        if value > self._value and (violations <= 0).all():
            self._incumbent, self._value = mixture, value

    def _programme(self, risks: Floats, node: Node | None = None) -> Programme:
        rows = risks[self._limited]
        rows[:, CONSTANT] -= self._bounds
        if node is not None:
            rows = np.vstack((rows, node.end_rows()))
        objective = self._augmented.reward_row if self._minimise is None else -risks[self._minimise]
        return Programme(objective, rows, np.append(self._slack, np.full(len(rows) - len(self._slack), _TAIL_NOISE)))

    def _propagate(self, node: Node) -> bool:
        return node.propagate(dict(zip(self._limited, self._bounds + self._slack, strict=True)))

    def _visit(self, node: Node, search_locally: bool) -> tuple[float, list[Node] | None]:
        """A bound on the node, and what remains of it; None if it can be neither closed nor split."""
        if not self._propagate(node):
            return -np.inf, []
        programme, precision = self._programme(node.chords(), node), self._tolerance / _NODE_PRECISION
        solution = self._pool.solve(programme, node.multipliers, precision, self._scale, self._cutoff, self._offer)
        bound, mixture, prices = solution.bound, solution.mixture, solution.multipliers[: len(self._limited)]
        if search_locally and bound > self._cutoff() and mixture is not None:
            before = self._augmented.spent
            self._local_search(mixture, prices)
            self._local_work += self._augmented.spent - before
        if bound > self._cutoff() and self._incumbent is not None and self._value > self._polished_value + self._gap:
            self._local_search(self._incumbent, prices)
            self._polished_value = self._value
        if bound <= self._cutoff():
            return bound, []
        if mixture is None:
            return bound, None
        if (end := node.violated(mixture.summary)) and end not in node.enforced:
            return bound, [
                replace(node, multipliers=np.append(solution.multipliers, 0), enforced=(*node.enforced, end))
            ]
        return bound, self._branch(node.copy(solution.multipliers), programme, solution, mixture)

    def _branch(self, node: Node, programme: Programme, solution: Solution, mixture: Mixture) -> list[Node] | None:
        """Shrink `node` by probing; and if that does little, split the cell whose chord matters most."""
        weights, summary = self._error_weights(solution.multipliers, mixture), mixture.summary
        before, worst_before = node.errors(weights, summary), node.errors(weights, node.worst_tails())
        worth = before / (before.sum() or 1.0) + _WORST_ERROR_WEIGHT * worst_before / (worst_before.sum() or 1.0)
        probes = _PROBES if self._augmented.unrolled.work < _DEAR_PASS else _FEW_PROBES
        self._probe(node, programme, solution, _quantile_positions(worth, probes))
        if not self._propagate(node):
            return []
        splits = node.worst_tails()
        errors, worst = node.errors(weights, summary), node.errors(weights, splits)
        if worst.sum() < _WORTH_RESOLVING * worst_before.sum() or errors.sum() < _WORTH_RESOLVING * before.sum():
            return [node.child(node.violated(summary))]
        errors = np.where(worst > 0, errors, 0.0) if errors[worst > 0].any() else worst
        # On a fine lattice many neighbours are about as bad as the worst cell; the middle one halves them.
        cells = _quantile_positions(np.where(errors >= _NEARLY_WORST * errors.max(), errors, 0.0), 1)
        if not len(cells):
            return None
        cell = int(cells[0])
        below, above = node.child((cell, 1)), node.child((cell, -1))
        below.high[cell] = above.low[cell] = splits[cell]
        return [below, above]

    def _error_weights(self, multipliers: Floats, mixture: Mixture) -> Floats:
        """What an error in each risk costs the bound; a little even at a multiplier of 0, if the limit is broken."""
        weights, broken = np.zeros(len(self._augmented.axes)), self._evaluate(mixture)[1] > 0
        sizes = np.array([np.ptp(self._augmented.axes[index].values) or 1.0 for index in self._limited])
        weights[self._limited] = multipliers[: len(sizes)] + broken * self._scale() / sizes
        if self._minimise is not None:
            weights[self._minimise] = 1.0
        return weights

    def _probe(self, node: Node, programme: Programme, solution: Solution, cells: Ints) -> None:
        """Narrow the intervals of `cells` in place, to the policies that could beat the cutoff.

        Such a policy has a Lagrangian L above the cutoff, so s·T_k ≤ max(L + s·T_k) − cutoff for every strength s. The
        pool predicts the best s, and whether the pass is worth making.
        """
        pool, (lagrangian, allowance) = self._pool, programme.lagrangian(solution.multipliers)
        needed = self._cutoff() - allowance
        summaries = pool.summaries
        surplus = summaries @ lagrangian - needed
        for cell, sign in itertools.product(cells, (1.0, -1.0)):
            width, ends = node.high[cell] - node.low[cell], node.high if sign > 0 else node.low
            if width <= 0:
                continue
            strengths = _PROBE_STRENGTHS * (solution.bound - self._cutoff()) / width
            predicted = np.max(surplus / strengths + sign * summaries[:, cell], axis=1)
            if predicted.min() < sign * ends[cell] - _WORTH_A_PASS * width:
                row, strength = lagrangian.copy(), float(strengths[np.argmin(predicted), 0])
                row[cell] += sign * strength
                reach = self._augmented.maximum(row) - needed + _PASS_NOISE * (abs(needed) + np.abs(row).sum())
                ends[cell] = sign * min(sign * ends[cell], reach / strength)
                if reach / strength > predicted.min() + _WORTH_KEEPING * width:
                    pool.keep(row)

    def _local_search(self, mixture: Mixture, multipliers: Floats) -> None:
        """Move β to the mixture's own quantiles and solve again, while that helps. No such step raises the risk."""
        violation, precision = np.inf, self._tolerance / _LOCAL_PRECISION
        for _ in range(_LOCAL_STEPS):
            value, violations = self._evaluate(mixture)
            previous, violation = violation, float(np.maximum(violations, 0).sum())
            if violation > _LOCAL_PROGRESS * previous:
                return
            enough = value + self._gap / _LOCAL_PRECISION if violation == 0 else -np.inf
            programme = self._programme(self._augmented.tangents(mixture.summary))
            cutoff = itertools.repeat(enough).__next__
            solution = self._pool.solve(programme, multipliers, precision, self._scale, cutoff, self._offer)
            if solution.mixture is None or solution.bound <= enough or self._evaluate(solution.mixture)[0] <= enough:
                return
            mixture, multipliers = solution.mixture, solution.multipliers


def _quantile_positions(weights: Floats, count: int) -> Ints:
    """Up to `count` positions at even quantiles of `weights`; one position is their median."""
    total = np.cumsum(weights)
    if not total[-1] > 0:
        return np.empty(0, np.int64)
    return np.unique(np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1]))
