"""Finding a policy whose limits hold on every problem that the data allow.

The worst case is not linear in the policy, so the search cannot take it as it is. But for one policy it equals the
estimate plus the mean total of a *margin* on each action, which is linear. So the two alternate: search under the
margins of the last policy, then find the new policy's worst case and margins. This steers away from what is uncertain.
It is a heuristic; a policy is accepted by its own worst case alone.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from tailwise.arrays import Floats
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.constrained.augmented import Augmented, Axis
from tailwise.tabular.constrained.graph_solver import LOOSE_TOLERANCE, Candidate, GraphSolver, Settings
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.programme import Pool
from tailwise.tabular.constrained.worst_case import WorstCase
from tailwise.tabular.evaluation.exact import LimitReport
from tailwise.tabular.policy import Policy

# Rounds of the alternation, and those that search every β; the others stay near the last policy's.
_ROUNDS, _GLOBAL_ROUNDS = 8, 3
# Each search aims inside the bounds by this share of what uncertainty adds, and by more after each miss.
_RESERVE, _RESERVE_GROWS = 0.005, 2
# A gain of less than this share of the score is not worth another round.
_NEGLIGIBLE = 3e-4
_CAUTIOUS_STEPS, _BISECTIONS = 5, 6
# Divergences from the estimate, at which β is tried.
_RADII = np.geomspace(1e-10, 1e3, 66)


class RobustSolver(GraphSolver):
    """A solver on a `plausible_model`, whose reports are bounds on the true risks."""

    def __init__(
        self, sets: ConfidenceSets, worst_totals: Mapping[str, float], problem: ConstrainedProblem, settings: Settings
    ) -> None:
        super().__init__(problem, replace(settings, tolerance=settings.tolerance or LOOSE_TOLERANCE))
        self._biased, self._limited = True, range(len(problem.limits))
        if settings.method == "lp":
            self._augmented = Augmented(problem, self._augmented.unrolled, uncertain=True)
        self._worst_case = WorstCase(sets, worst_totals, self._augmented)
        # For each limit, the sub-risk that bounded the last policy best, and its position in `_RADII`.
        self._sub_risks = np.zeros((len(problem.limits), self._augmented.size))
        self._radii: dict[int, int] = {}

    def by_search(self) -> tuple[Candidate | None, float]:
        return self._alternate(self._problem.minimised, self._work)

    def lowest(self, index: int, share: float) -> tuple[Candidate | None, float]:
        return self._alternate(index, share * self._work)[0], -np.inf

    def _alternate(self, minimise: int | None, work: float) -> tuple[Candidate | None, float]:
        """The best policy found, and a score that none exceeds on the estimated model."""
        augmented, bounds = self._augmented, self._problem.bounds
        incumbents = _Incumbents(self._problem, minimise)
        found = self._search(bounds, minimise).run(work / _GLOBAL_ROUNDS)
        upper = self._upper(minimise, work / _GLOBAL_ROUNDS) if self.rounded else found.upper
        mixture, aim, reserve = found.mixture, bounds, _RESERVE
        for round_ in range(1, _ROUNDS + 1):
            before = incumbents.score
            if mixture is not None:
                table = self._table(mixture, aim)
                kept = incumbents.offer(candidate := self._candidate(table), table)
            elif incumbents.best is None and round_ > 1:
                candidate, table, kept = self._cautious(incumbents)
                if not kept:
                    break
            else:
                break
            if kept and incumbents.score - before <= _NEGLIGIBLE * abs(incumbents.score) and round_ > 2:
                break
            reserve *= 1 if kept or round_ == 1 else _RESERVE_GROWS
            summary = augmented.summarise(table)
            worst = self._problem.risks(report.risk for report in candidate.reports)
            uncertainty = worst - self._problem.risks(report.least for report in candidate.reports)
            aim = bounds + augmented.risks(summary) - worst - reserve * uncertainty
            self._pool = Pool(augmented)  # the margins have changed every summary
            search = self._search(aim, minimise)
            mixture = search.run(work / _GLOBAL_ROUNDS).mixture if round_ < _GLOBAL_ROUNDS else search.near(summary)
        if minimise in self._limited and incumbents.best is not None:
            self._candidate(incumbents.best[1])
            self._cautious(incumbents, minimise)
        elif incumbents.best is None and found.mixture is not None:
            self._cautious(incumbents)
        self._bisect(incumbents)
        return incumbents.best and incumbents.best[0], upper

    def _cautious(self, incumbents: "_Incumbents", only: int | None = None) -> tuple[Candidate, Floats, bool]:
        """Policy iteration on the worst case of the last policy's sub-risks: of `only` one, or until all are kept."""
        count = len(self._limited)
        rooms = self._problem.rooms[:count]
        weights = 1 / np.where(rooms > 0, rooms, rooms.max() or 1.0) if only is None else np.eye(count)[only]
        previous = None
        for _ in range(_CAUTIOUS_STEPS):
            table = self._augmented.mix(-(weights @ self._sub_risks)[None], np.ones(1))
            kept = incumbents.offer(candidate := self._candidate(table), table)
            risks = [report.risk for report in candidate.reports]
            if (kept and only is None) or risks == previous:
                break
            previous = risks
            weights = weights * [1 if report.kept else _RESERVE_GROWS for report in candidate.reports[:count]]
        return candidate, table, kept

    def _bisect(self, incumbents: "_Incumbents") -> None:
        """Use up the room between the best policy and a better one that broke a limit."""
        for _ in range(_BISECTIONS):
            if incumbents.best is None or incumbents.broken is None:
                return
            if incumbents.score_of(incumbents.broken[0]) - incumbents.score <= _NEGLIGIBLE * abs(incumbents.score):
                return
            table = (incumbents.best[1] + incumbents.broken[1]) / 2
            before = incumbents.score
            if incumbents.offer(self._candidate(table), table) and incumbents.score <= before:
                return

    def _reports(self, policy: Policy, table: Floats, summary: Floats, recheck: bool) -> list[LimitReport]:
        """For each limit, `risk` is its worst case and `least` its estimate. This also renews the margins."""
        augmented, problem = self._augmented, self._problem
        summary = summary.copy()
        for axis in augmented.axes:
            summary[axis.margin] = 0.0
        estimates = augmented.risks(summary)
        risks, saturated = estimates.copy(), {}
        for index in self._limited:
            criterion = problem.criteria[index]
            highest = min(problem.ranges[index].high, self._worst_case.highest[index])
            if criterion.saturates(highest):  # a disutility that is cut off bounds nothing
                saturated[index] = criterion.sign * highest
            else:
                bound = self._least_sub_risk(index, table, summary)
                risks[index] = min(bound, float(criterion.disutility(np.array(highest))))
        worst = [
            replace(each, risk=saturated.get(at, each.risk))
            for at, each in enumerate(self._planned_reports(summary, risks))
        ]
        pairs = zip(worst, self._planned_reports(summary, estimates), strict=True)
        return [replace(report, least=estimate.risk) for report, estimate in pairs]

    def _least_sub_risk(self, index: int, table: Floats, summary: Floats) -> float:
        """The worst case at the best β that a pattern search finds. It is convex in β, and any β gives a bound."""
        rows, radii = _sub_risks(self._augmented.axes[index], summary)
        least, scratch = np.inf, np.empty(len(table))

        @cache
        def bound(at: int) -> float:
            nonlocal least
            value = self._worst_case.greatest(index, rows[at], table, scratch) if 0 <= at < len(rows) else np.inf
            if value < least:
                least, self._sub_risks[index], self._radii[index] = value, rows[at], radii[at]
                self._augmented.margins[index : index + 1] = scratch
            return value

        stride = 1 if index in self._radii else max(len(rows) // 4, 1)
        at = int(np.searchsorted(radii, self._radii.get(index, len(_RADII) // 2), "right")) - 1
        while stride:
            moves = (to for to in (at + stride, at - stride) if bound(to) < bound(at))
            at, stride = (to, 2 * stride) if (to := next(moves, None)) is not None else (at, stride // 2)
        return least


def _sub_risks(axis: Axis, summary: Floats) -> tuple[list[Floats], list[int]]:
    """The distinct tangents at ever heavier tails than those estimated, and the first radius that gives each."""
    tails, heavier = summary[axis.cells], summary.copy()
    # What was never seen may land on any total.
    spread, radius = np.linspace(1, 0, len(tails), endpoint=False), _RADII[:, None]
    inflated = np.minimum(tails + np.sqrt(2 * radius * tails) + radius * spread, 1)
    radii = [0, *1 + np.flatnonzero(np.diff(axis.slope(inflated), axis=0).any(axis=1))]
    rows = []
    for position in radii:
        heavier[axis.cells] = inflated[position]
        rows.append(axis.tangent(heavier))
    return rows, radii


class _Incumbents:
    """The best policy so far that keeps the limits, and the last better one that does not, each with its table."""

    def __init__(self, problem: ConstrainedProblem, minimise: int | None) -> None:
        self._problem, self._minimise = problem, minimise
        self.best: tuple[Candidate, Floats] | None = None
        self.broken: tuple[Candidate, Floats] | None = None

    def score_of(self, candidate: Candidate) -> float:
        if (index := self._minimise) is None:
            return candidate.gain
        return -self._problem.criteria[index].risk(candidate.reports[index].risk)

    @property
    def score(self) -> float:
        return -np.inf if self.best is None else self.score_of(self.best[0])

    def offer(self, candidate: Candidate, table: Floats) -> bool:
        """Whether the policy keeps the limits, apart from one that is being minimised."""
        kept = all(report.kept for index, report in enumerate(candidate.reports) if index != self._minimise)
        if self.score_of(candidate) > self.score:
            self.best, self.broken = ((candidate, table), self.broken) if kept else (self.best, (candidate, table))
        return kept
