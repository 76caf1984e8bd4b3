"""Bounds on the true value of any policy, and of the best one, for any measure.

Everything here is a *score*, of which more is better: a measure of the gains, or minus the chance of a bad total.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats, owners
from tailwise.risk import REWARD, Chance, Measure, Objective
from tailwise.tabular.certificates.curves import has_one_threshold
from tailwise.tabular.certificates.gains import Gains
from tailwise.tabular.certificates.graph import Graph, action_graph, has_memory, policy_graph
from tailwise.tabular.certificates.recursion import BEST, WORST, Recursion
from tailwise.tabular.certificates.search import Search
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.policy import NO_MEMORY, Budget, Memory, Policy, WindowTable, action_type
from tailwise.tabular.rewards import Rewards

# Up to this many outcomes, each side of a bound gets sets tilted its way. That narrows it by a percent or two.
_MOST_TILTED_OUTCOMES = 20_000
# A bound that took less work than this is found again case by case, which brings it about this much nearer.
_MOST_SPLIT_WORK, _SPLIT_GAIN = 1.5e7, 0.03


@dataclass(frozen=True, eq=False)
class Certifier:
    """Bounds for one `signal`, whose `gains` are given. `tables` hold every signal that a policy may remember."""

    sets: ConfidenceSets
    gains: Gains
    tables: Mapping[str, Rewards]
    signal: str = REWARD
    per_start: bool = False
    tolerance: float = 1e-3
    # Graphs depend on the evidence alone, so copies with other sets share them.
    graphs: dict[Policy | None, Graph] = field(default_factory=dict)
    # See `ConfidenceSets.cases`. Three parts make six cases.
    parts: int = 3

    def certificate(
        self, policy: Policy, measure: Measure, estimate: float | None = None, *, with_optimum: bool = True
    ) -> tuple[float, float]:
        """Bounds, in the signal's own sign, on the true value of `policy` and, `with_optimum`, on the true optimum."""
        direction = self.direction(measure)
        guess = None if estimate is None else direction * estimate
        low = self.score(policy, measure, WORST, guess)
        high = self.score(None if with_optimum else policy, measure, BEST, guess, low)
        if not with_optimum and self._follows(policy, measure):
            high = min(high, self.score(None, measure, BEST, guess, low))
        return (low + 0.0, high + 0.0) if direction > 0 else (0.0 - high, 0.0 - low)

    def direction(self, measure: Measure) -> int:
        """A value times this is a score."""
        return Objective(measure, self.signal).direction

    def score(
        self, policy: Policy | None, measure: Measure, side: int, estimate: float | None = None, least: float = -np.inf
    ) -> float:
        """A lower (WORST) or upper (BEST) bound on the score of `policy`; or with None, on that of the best policy.

        An `estimate` of the score saves needless precision. The score is known to be at `least` this.
        """
        question = policy, measure, side, estimate, least
        if self._direction is None:
            return self._search(self.sets, *question).score()
        search = self._search(next(self.sets.cases(-side * self._direction, 1)), *question)
        score = search.score()
        gain = 0 if estimate is None else _SPLIT_GAIN * abs(score - estimate)
        if self.parts == 1 or gain <= self.tolerance * abs(score) or sum(search.recursion.work) > _MOST_SPLIT_WORK:
            return score
        cases = self.sets.cases(-side * self._direction, self.parts)
        return side * max(side * score, min(side * self._search(sets, *question).score() for sets in cases))

    def robust_policy(
        self, measure: Measure, side: int = WORST, aim: Memory | None = None
    ) -> tuple[WindowTable, Memory] | None:
        """The policy that is best in the worst, or the best, case; None for a spectrum with several thresholds.

        If `aim` is a budget, the policy starts from that. Its own would be a quantile of the worst case, which is so
        low that aiming for it gives up much of the true value for a little of the certified one.
        """
        search = self._search(self.sets, None, measure, side, None, -np.inf)
        if not (search.is_exponential or has_one_threshold(measure) or not measure.convex):
            return None
        theta = search.by_aversions()[1] if search.is_exponential else 0.0
        steps = [action[:-1] for _, action in search.recursion.certainty_equivalents(side, theta)]
        greedy = np.array(steps[::-1], action_type(len(self.sets.evidence.data.actions)))
        if search.is_exponential:
            no_windows = np.zeros(greedy.shape, np.int64)
            return WindowTable(greedy, no_windows, no_windows, greedy[0, :0]), NO_MEMORY
        _, lattice, best = search.on_lattices()
        if isinstance(aim, Budget) and not isinstance(measure, Chance):
            best = np.rint(aim.budgets[self.sets.starts] * (aim.lattice.step / lattice.step)).astype(np.int64)
        budgets = np.full(greedy.shape[1], best.max())
        budgets[self.sets.starts] = best
        windows = search.recursion.windows(lattice, search.loss, int(best.min()), int(best.max()))
        table = search.recursion.best_table(side, search.loss, windows, greedy)
        return table, Budget(lattice, budgets, (self.signal,))

    def _follows(self, policy: Policy, measure: Measure) -> bool:
        """Whether the policy's memory is a budget of these very gains, and so tells the total so far.

        On a very fine lattice, such as an exact one under a discount, it is less work to follow each path instead.
        """
        memory, evidence = policy.memory, self.sets.evidence
        paths = evidence.horizon * np.log(np.diff(evidence.pair_offsets).max())
        return (
            type(memory) is Budget
            and isinstance(policy.table, WindowTable)
            and has_memory(policy)
            and (memory.signals, memory.lattice.discount) == ((self.signal,), self.gains.discount)
            and ((self.per_start and not isinstance(measure, Chance)) or np.ptp(memory.budgets) == 0)
            and np.log1p((self.gains.ceiling - self.gains.floor).max() / memory.lattice.step) < max(paths, np.log(1e6))
        )

    def _search(
        self,
        sets: ConfidenceSets,
        policy: Policy | None,
        measure: Measure,
        side: int,
        estimate: float | None,
        least: float,
    ) -> Search:
        followed = policy if policy and self._follows(policy, measure) else None
        recursion = Recursion(sets, self.gains, self.graph(None if followed else policy), policy is None, followed)
        sign = Objective(measure, self.signal).sign
        return Search(recursion, measure, side, estimate, least, sign, self.per_start, self.tolerance)

    def graph(self, policy: Policy | None) -> Graph:
        """The nodes of one policy, or with None those of all actions."""
        if policy not in self.graphs:
            about = self.sets.evidence, self.sets.starts
            self.graphs[policy] = action_graph(*about) if policy is None else policy_graph(*about, policy, self.tables)
        return self.graphs[policy]

    @cached_property
    def values(self) -> Floats:
        """(H + 1, S + 1): the best mean gain from each step and state on, on the observed frequencies."""
        backups = Recursion(self.sets.estimate(), self.gains, self.graph(None), True).certainty_equivalents(WORST, 0.0)
        return np.array([self.gains.floor[-1], *(values for values, _ in backups)][::-1])

    @cached_property
    def _direction(self) -> Floats | None:
        """How much better each outcome is than its pair's mean, in standard deviations, averaged over some steps."""
        evidence, gains = self.sets.evidence, self.gains
        if self.sets.share is None or not evidence.declared or len(evidence.keys) > _MOST_TILTED_OUTCOMES:
            return None
        pair, centre, found = owners(evidence.pair_offsets), self.sets.balls.centre, []
        for step in np.linspace(0, evidence.horizon - 1, 1 if evidence.layers > 1 else 5).astype(int):
            h = evidence.keys[:, 0].clip(0, evidence.horizon - 1) if evidence.layers > 1 else step
            advantage = gains.least * gains.discount**h + self.values[h + 1, evidence.successor]
            advantage -= np.bincount(pair, centre * advantage)[pair]
            found.append(advantage * (centre > 0) / np.sqrt(np.bincount(pair, centre * advantage**2) + 1e-200)[pair])
        return np.asarray(np.mean(found, axis=0))
