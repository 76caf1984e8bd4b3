"""One problem on one graph: finding a policy, and making sure that its true risks keep the limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats
from tailwise.risk import Limit, Objective, Steps
from tailwise.tabular.constrained.augmented import REWARD, Augmented
from tailwise.tabular.constrained.graph import unroll
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.programme import Pool
from tailwise.tabular.constrained.search import Search
from tailwise.tabular.constrained.srcpo import History, srcpo
from tailwise.tabular.evaluation.exact import FEW_LEVELS, LimitReport, evaluate
from tailwise.tabular.policy import Policy, RangeTable

EXACT_TOLERANCE, LOOSE_TOLERANCE = 1e-9, 1e-4
# The work of a search at an effort of 1: about ten seconds.
WORK = 1e10
_ADJUSTMENTS = 6
# The share of the padding that SRCPO does not take back, after a policy that kept the true limits or broke them.
_MARGINS = {True: 0.01, False: 0.04}


@dataclass(frozen=True)
class Settings:
    """The options of `constrain` that say how hard to work."""

    tolerance: float | None
    effort: float
    cells: int | None
    iterations: int


@dataclass(frozen=True)
class Worth:
    reward: float
    reports: tuple[LimitReport, ...]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A policy and its true worth. `padding` is how much the rounding of costs adds to each of its risks."""

    policy: Policy
    evaluation: Worth
    padding: Floats

    @property
    def feasible(self) -> bool:
        return all(entry.kept for entry in self.evaluation.reports)


class Attempt:
    """Costs with no small lattice are rounded up, so what keeps the limits on the graph keeps them in truth.

    The limits at the positions `as_means` are planned for as means, with no memory, and tightened until they hold.
    `share` is that of `unroll`.
    """

    def __init__(
        self, problem: ConstrainedProblem, settings: Settings, as_means: Sequence[int] = (), share: float = 1.0
    ) -> None:
        self._limits, self._as_means, self._settings = problem.limits, as_means, settings
        if as_means:
            means = {index: Limit(problem.limits[index].signal, "mean", problem.bounds[index]) for index in as_means}
            problem = replace(problem, limits=tuple(means.get(*entry) for entry in enumerate(problem.limits)))
        self._problem = problem
        self._augmented = Augmented(problem, unroll(problem, settings.cells, share=share))
        self.rounded = [account.limit for account in self._augmented.unrolled.ledger.accounts if account.rounding]
        finite = (
            all(
                isinstance(limit.measure, Steps) and len(limit.measure.levels) <= FEW_LEVELS for limit in problem.limits
            )
            and not self.rounded
        )
        self._tolerance = settings.tolerance or (EXACT_TOLERANCE if finite else LOOSE_TOLERANCE)
        self._work = WORK * settings.effort / (2 if self.rounded else 1)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._augmented)

    def by_search(self) -> tuple[Candidate | None, float]:
        """The best policy that the exact solver finds, and a reward that no policy within the limits exceeds."""
        bounds = self._problem.bounds
        found = self._search(bounds).run(self._work)
        if found.mixture is None and self.rounded:
            found = self._search(bounds + self._usual_padding()).run(self._work / 3)
        best, mixture, shift = None, found.mixture, np.zeros(len(bounds))
        # Give back what rounding took from the limits, less a margin that grows whenever that goes too far.
        margin, rooms = 0.02, np.abs(bounds - [span.low for span in self._problem.ranges])
        for adjustment in range(_ADJUSTMENTS):
            if mixture is None:
                break
            candidate = self._candidate(self._augmented.mix(mixture.rows, mixture.weights))
            if candidate.feasible:
                best = better(best, candidate)
                unused = candidate.padding - shift
                if (unused <= np.minimum(0.1 * np.abs(candidate.padding), 1e-3 * rooms) + self._problem.slack).all():
                    break
                margin /= 3 if adjustment else 1
            elif adjustment:
                margin *= 4
            shift = candidate.padding - margin * (np.abs(candidate.padding) + 100 * self._problem.slack)
            previous, mixture = mixture, self._search(bounds + shift).adjust(mixture)
            if mixture is previous:
                break
        return best, self._upper(bounds, None, self._work) if self.rounded else found.upper

    def by_srcpo(self) -> tuple[Candidate | None, float, History | None]:
        """SRCPO's best policy, a quick bound on the reward, and the history of the run."""
        bounds, best = self._problem.bounds, None
        if (upper := self._upper(bounds, None, 0.0)) == -np.inf:
            return None, upper, None

        def review(table: Floats) -> tuple[bool, Floats]:
            nonlocal best
            if (candidate := self._candidate(table)).feasible:
                best = better(best, candidate)
            margin = _MARGINS[candidate.feasible] * np.abs(candidate.padding)
            return candidate.feasible, bounds + candidate.padding - margin

        starts = [(self._usual_padding(), review)] if self.rounded else []
        inward = [(-2 * self._problem.float_errors, None)] if self._problem.float_errors.any() else []
        for shift, reviewer in (*starts, (np.zeros(len(bounds)), None), *inward):
            table, history = srcpo(self._augmented, bounds + shift, self._settings.iterations, reviewer)
            if table is not None:
                review(table)
            if best is not None:
                break
        return best, upper, history

    def lowest(self, index: int, share: float) -> tuple[Candidate | None, float]:
        """The policy with the least risk under one limit within the others, and a risk that none goes below."""
        found = self._search(self._problem.bounds, index).run(share * self._work)
        upper = self._upper(self._problem.bounds, index, share * self._work) if self.rounded else found.upper
        if found.mixture is None:
            return None, -upper
        # This policy may pass the cap, beyond which the graph overstates its risk.
        return self._candidate(self._augmented.mix(found.mixture.rows, found.mixture.weights), recheck=True), -upper

    def _search(self, bounds: Floats, minimise: int | None = None) -> Search:
        return Search(self._augmented, self._pool, bounds, self._tolerance, minimise)

    def _upper(self, bounds: Floats, minimise: int | None, work: float) -> float:
        """A bound for the true costs. With costs rounded down, every truly feasible policy stays feasible."""
        if not self.rounded:
            return self._search(bounds, minimise).run(work).upper
        problem = self._problem
        lower = Augmented(problem, unroll(problem, self._augmented.unrolled.cells, -1))
        snapped = np.zeros(len(bounds))
        for account in lower.unrolled.ledger.accounts:
            costs = np.unique(-problem.model.costs[problem.limits[account.limit].signal])
            snapped[account.limit] = account.lattice.snapping_loss(costs, problem.horizon)
        found = Search(lower, Pool(lower), bounds + snapped, self._tolerance, minimise).run(work)
        return found.upper + (0.0 if minimise is None else float(snapped[minimise]))

    def _usual_padding(self) -> Floats:
        """What rounding adds to the risks of a cautious policy."""
        augmented = self._augmented
        row = augmented.reward_row
        for _ in range(3):
            augmented.maximum(row)
            row = -augmented.tangents(augmented.summarise()).sum(axis=0)
        table = augmented.mix(row[None], np.ones(1))
        return np.maximum(self._candidate(table).padding, 0.0)

    def _candidate(self, table: Floats, recheck: bool = False) -> Candidate:
        problem, model, unrolled = self._problem, self._problem.model, self._augmented.unrolled
        policy = Policy(
            states=model.states,
            actions=model.actions,
            limits=self._limits,
            discount=problem.discount,
            memory=unrolled.ledger,
            start=model.start,
            horizon=problem.horizon,
            objective=Objective(),
            table=RangeTable.from_blocks(
                len(model.states),
                model.state_offsets,
                model.pair_action,
                unrolled.graph.width[:-1],
                np.concatenate(unrolled.memories[:-1]),
                table,
            ),
        )
        summary = self._augmented.summarise(table)
        planned = self._augmented.risks(summary)
        float_errors = problem.float_errors
        reports = [
            LimitReport.of(limit, risk + error, risk - error, slack - error, (axis.totals, axis.masses(summary)))
            for limit, risk, error, slack, axis in zip(
                self._limits, planned, float_errors, problem.slack, self._augmented.axes, strict=True
            )
        ]
        # An exact account, or a mean, already has its true risk, unless that is in doubt.
        inexact = [*self.rounded, *self._as_means]
        if doubtful := [index for index, error in enumerate(float_errors) if recheck or error or index in inexact]:
            checked = evaluate(policy, model, [self._limits[index] for index in doubtful]).reports
            for index, entry in zip(doubtful, checked, strict=True):
                if index in inexact or entry.risk < reports[index].risk:
                    reports[index] = entry
        padding = planned - [entry.risk for entry in reports]
        return Candidate(policy, Worth(float(summary[REWARD]), tuple(reports)), padding)


def better(*candidates: Candidate | None) -> Candidate | None:
    return max(filter(None, candidates), key=lambda candidate: candidate.evaluation.reward, default=None)
