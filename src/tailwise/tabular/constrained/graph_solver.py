"""One problem on one graph: finding a policy, and making sure that its true risks keep the limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk import Steps
from tailwise.tabular.constrained.augmented import REWARD, Augmented
from tailwise.tabular.constrained.counters import counters_of
from tailwise.tabular.constrained.graph import MAX_MEMORIES, unroll
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.programme import Mixture, Pool
from tailwise.tabular.constrained.search import Search
from tailwise.tabular.constrained.srcpo import ITERATIONS, History, srcpo
from tailwise.tabular.evaluation.exact import FEW_LEVELS, LimitReport, evaluate
from tailwise.tabular.options import check_options
from tailwise.tabular.policy import Policy, RangeTable

METHODS = ("lp", "srcpo")
EXACT_TOLERANCE, LOOSE_TOLERANCE = 1e-9, 1e-4
# The work of a search at an effort of 1: about ten seconds.
WORK = 1e10
# The bias of rounding is given back to the bounds at most this often. A share of it is held in reserve, which shrinks
# after a policy that keeps the true limits and grows after one that does not.
_ADJUSTMENTS, _RESERVE, _RESERVE_SHRINKS, _RESERVE_GROWS = 6, 0.02, 3, 4
# That ends once the unused room is within these shares of the bias, and of the way from the least risk to the bound.
_UNUSED_BIAS, _UNUSED_ROOM = 0.1, 1e-3
# SRCPO's reserve, after a policy that kept the true limits or broke them.
_SRCPO_RESERVES = {True: 0.01, False: 0.04}
# SRCPO makes many more passes than the exact solver, so it remembers rounded costs less finely.
_SRCPO_SHARE = 0.05


@dataclass(frozen=True)
class Settings:
    """The options of `constrain` that say how hard to work.

    `share` is that of `unroll`. With `fail_fast`, a solver gives up as soon as a coarse memory yields no policy.
    """

    method: str = "lp"
    tolerance: float | None = None
    effort: float = 1.0
    cells: int | None = None
    iterations: int = ITERATIONS
    readable: bool = False
    share: float = 1.0
    fail_fast: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise TailwiseError(f"The method must be {' or '.join(METHODS)}, not {self.method!r}.")
        check_options(1.0, EXACT_TOLERANCE if self.tolerance is None else self.tolerance, self.effort)
        if not hasattr(self.iterations, "__index__") or self.iterations < 1:
            raise TailwiseError(f"The number of iterations must be a whole number from 1 up, not {self.iterations!r}.")


@dataclass(frozen=True, eq=False)
class Candidate:
    """A policy and what it truly achieves.

    Attributes:
        gain: its mean gain.
        score: the same; or, where the objective is a criterion, its risk under that with the sign changed.
        reports: one for each criterion.
        bias: for each criterion, its risk on the graph less its true one.
    """

    policy: Policy
    gain: float
    score: float
    reports: tuple[LimitReport, ...]
    bias: Floats

    @property
    def feasible(self) -> bool:
        return all(report.kept for report in self.reports[: len(self.policy.limits)])


class GraphSolver:
    """Costs with no small lattice are rounded up, so what keeps the limits on the graph keeps them in truth.

    The criteria at the positions `as_means` are planned for as means, with no memory, and tightened until they hold.
    """

    def __init__(self, problem: ConstrainedProblem, settings: Settings, as_means: Sequence[int] = ()) -> None:
        self._asked, self._as_means, self._settings = problem, as_means, settings
        self._problem = problem = problem.with_means(as_means) if as_means else problem
        share = _SRCPO_SHARE if settings.method == "srcpo" else settings.share
        self._augmented = Augmented(problem, unroll(problem, settings.cells, share=share))
        counters = self._augmented.unrolled.memory.counters
        self.rounded = [index for index, at in counters_of(problem).items() if counters[at].rounding]
        self.coarse = bool(self.rounded) and (self._augmented.unrolled.cells or 0) <= MAX_MEMORIES
        self._biased = bool(self.rounded)
        self._has_relaxation = bool(self.rounded) or problem.relaxed is not None
        spectra = [criterion.spectrum for criterion in problem.criteria]
        finite = all(isinstance(each, Steps) and len(each.levels) <= FEW_LEVELS for each in spectra)
        self._tolerance = settings.tolerance or (EXACT_TOLERANCE if finite and not self.rounded else LOOSE_TOLERANCE)
        self._work = WORK * settings.effort / (2 if self.rounded else 1)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._augmented)

    def by_search(self) -> tuple[Candidate | None, float]:
        """The best policy that the exact solver finds, and a score that no policy within the limits exceeds."""
        problem = self._problem
        bounds, minimise, limited = problem.bounds, problem.minimised, slice(len(problem.limits))
        found = self._search(bounds, minimise).run(self._work)
        best, mixture, shift = None, found.mixture, np.zeros(len(bounds))
        if mixture is None and self.rounded:
            shift = self._usual_bias()
            mixture = self._search(bounds + shift, minimise).run(self._work / 3).mixture
        reserve, rooms = _RESERVE, problem.rooms
        for adjustment in range(_ADJUSTMENTS):
            if mixture is None:
                break
            candidate = self._candidate(self._table(mixture, bounds + shift))
            if candidate.feasible:
                best = better(best, candidate)
                negligible = np.minimum(_UNUSED_BIAS * np.abs(candidate.bias), _UNUSED_ROOM * rooms) + problem.slack
                if (candidate.bias - shift <= negligible)[limited].all():
                    break
                reserve /= _RESERVE_SHRINKS if adjustment else 1
            elif adjustment:
                reserve *= _RESERVE_GROWS
            # A bias that is floating-point noise alone needs a reserve too.
            shift = candidate.bias - reserve * (np.abs(candidate.bias) + 100 * problem.slack)
            previous, mixture = mixture, self._search(bounds + shift, minimise).adjust(mixture)
            if mixture is previous:
                break
        return best, self._upper(minimise, self._work) if self._has_relaxation else found.upper

    def by_srcpo(self) -> tuple[Candidate | None, float, History | None]:
        """SRCPO's best policy, a quick bound on the score, and the history of the run."""
        bounds, best = self._problem.bounds, None
        if (upper := self._upper(None, 0.0)) == -np.inf:
            return None, upper, None

        def review(table: Floats) -> tuple[bool, Floats]:
            nonlocal best
            if (candidate := self._candidate(table)).feasible:
                best = better(best, candidate)
            reserve = _SRCPO_RESERVES[candidate.feasible] * np.abs(candidate.bias)
            return candidate.feasible, bounds + candidate.bias - reserve

        starts = [(self._usual_bias(), review)] if self._biased else []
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
        upper = self._upper(index, share * self._work) if self._has_relaxation else found.upper
        if found.mixture is None:
            return None, -upper
        # This policy may pass the cap, beyond which the graph overstates its risk.
        return self._candidate(self._augmented.mix(found.mixture.rows, found.mixture.weights), recheck=True), -upper

    def _search(self, bounds: Floats, minimise: int | None = None) -> Search:
        return Search(self._augmented, self._pool, bounds, self._tolerance, minimise)

    def _table(self, mixture: Mixture, bounds: Floats) -> Floats:
        """A policy as good as `mixture`. A risk leaves good outcomes unrewarded, so the mean breaks its ties."""
        if (index := self._problem.minimised) is not None:
            bounds = bounds.copy()
            bounds[index] = self._augmented.risks(mixture.summary)[index]
            mixture = self._search(bounds).adjust(mixture) or mixture
        return self._augmented.mix(mixture.rows, mixture.weights)

    def _upper(self, minimise: int | None, work: float) -> float:
        """A bound for the true costs. With costs rounded down, every truly feasible policy stays feasible."""
        if not self._has_relaxation:
            return self._search(self._problem.bounds, minimise).run(work).upper
        problem = self._problem.relaxation
        lower = Augmented(problem, unroll(problem, self._augmented.unrolled.cells, -1))
        return Search(lower, Pool(lower), problem.bounds, self._tolerance, minimise).run(work).upper

    def _usual_bias(self) -> Floats:
        """What rounding adds to the risks of a cautious policy."""
        augmented = self._augmented
        row = augmented.reward_row
        for _ in range(3):
            augmented.maximum(row)
            row = -augmented.tangents(augmented.summarise()).sum(axis=0)
        return np.maximum(self._candidate(augmented.mix(row[None], np.ones(1))).bias, 0.0)

    def _candidate(self, table: Floats, recheck: bool = False) -> Candidate:
        model, unrolled = self._problem.model, self._augmented.unrolled
        blocks = model.state_offsets, model.pair_action, unrolled.graph.width[:-1]
        policy = Policy(
            states=model.states,
            actions=model.actions,
            table=RangeTable.from_blocks(len(model.states), *blocks, np.concatenate(unrolled.memories[:-1]), table),
            memory=unrolled.memory,
            horizon=self._asked.horizon,
            discount=self._asked.discount,
            objective=self._asked.objective,
            limits=self._asked.limits,
            start=model.start,
        )
        summary = self._augmented.summarise(table)
        reports = self._reports(policy, table, summary, recheck)
        risks = self._asked.risks(report.risk for report in reports)
        gain = float(summary[REWARD])
        score = gain if self._asked.minimised is None else -float(risks[-1])
        return Candidate(policy, gain, score, tuple(reports), self._augmented.risks(summary) - risks)

    def _planned_reports(self, summary: Floats, risks: Floats) -> list[LimitReport]:
        problem, reports = self._problem, []
        for index, (criterion, axis) in enumerate(zip(self._asked.criteria, self._augmented.axes, strict=True)):
            risk, error, slack = risks[index], problem.float_errors[index], problem.slack[index]
            forgiven = abs(criterion.value(criterion.bound + slack - error) - criterion.limit.bound)
            ends = criterion.value(risk + error), criterion.value(risk - error)
            totals = criterion.sign * axis.totals + 0.0, axis.masses(summary)
            reports.append(LimitReport.of(criterion.limit, *ends, forgiven, totals))
        return reports

    def _reports(self, policy: Policy, table: Floats, summary: Floats, recheck: bool) -> list[LimitReport]:
        """An exact counter, or a mean, has its true risk on the graph. The others are evaluated on the true costs."""
        problem, criteria = self._problem, self._asked.criteria
        reports = self._planned_reports(summary, self._augmented.risks(summary))
        saturated = [index for index, each in enumerate(criteria) if each.saturates(problem.ranges[index].high)]
        inexact = [*self.rounded, *self._as_means, *saturated]
        if wanted := [
            index for index, error in enumerate(problem.float_errors) if recheck or error or index in inexact
        ]:
            checked = evaluate(policy, problem.model, [criteria[index].limit for index in wanted]).reports
            for index, report in zip(wanted, checked, strict=True):
                if criteria[index].risk(report.risk) < criteria[index].risk(reports[index].risk):
                    reports[index] = report
                elif index in inexact:
                    # The bracket on a chance can reach further than rounding up did.
                    bounded = index not in (*self._as_means, *saturated)
                    reports[index] = replace(report, risk=reports[index].risk) if bounded else report
        return reports


def better(*candidates: Candidate | None) -> Candidate | None:
    return max(filter(None, candidates), key=lambda candidate: candidate.score, default=None)
