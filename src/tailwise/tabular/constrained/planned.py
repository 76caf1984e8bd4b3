"""What the planner, which keeps no limits but remembers one total very finely, can say about a problem with limits.

Its policy for a limit's own measure keeps that limit if any policy does, and otherwise its bound proves that none can.

Where the objective is the mean of the limited total, plans for (1 − w)·mean + w·risk lie between that policy and the
one of best mean. In gains, let such a plan reach V_w where no policy exceeds B_w. Then for any u < w

    its risk is at least ((1 − u)·V_w − (1 − w)·B_u) / (w − u),

and no policy whose risk is at least d has a mean above (B_w − w·d) / (1 − w).
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import Limit, Objective, Steps
from tailwise.tabular.constrained.graph_solver import Settings
from tailwise.tabular.constrained.infeasible import InfeasibleError, LeastRisk
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.evaluation import LimitReport, evaluate
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tabular.options import PlanOptions
from tailwise.tabular.planning.planner import plan
from tailwise.tabular.policy import Policy, RescaledBudget
from tailwise.tabular.result import Plan, best_of

# The search over blends ends after this many, or within this share of the best mean.
_BISECTIONS, _CLOSE = 6, 3e-3


class Planner:
    """Answers one problem with limits by plans that have none."""

    def __init__(self, problem: ConstrainedProblem, settings: Settings) -> None:
        self.model, self.horizon, self.discount = problem.model, problem.horizon, problem.discount
        self.limits, self.objective, self.settings = problem.limits, problem.objective, settings

    @cached_property
    def least(self) -> tuple[LeastRisk, ...]:
        """The least risk under each limit that the planner could not keep, even alone."""
        return tuple(
            LeastRisk(limit, found.value, found.bound)
            for limit, found in self._safest.items()
            if not limit.kept_by(found.value)
        )

    @property
    def trades_off(self) -> bool:
        """Whether its plans can come near the optimum, and not only keep the limits."""
        return any(map(self._trades_off, self.limits))

    def best(self) -> Plan | None:
        """The best plan that is proved to keep every limit. Raises `InfeasibleError` if there can be none."""
        if (error := InfeasibleError.of(self.least)).proved:
            raise error
        if self.least or not self._safest:
            return None
        try:
            free = self._plan(self.objective)
        except TailwiseError:
            return None
        sign, plans = self.objective.direction, []
        upper = sign * free.bound
        for limit, safest in self._safest.items():
            candidates = [(safest, safest.value)]
            if self._trades_off(limit):
                candidates, greatest = self._blends(limit, safest, sign * free.bound)
                upper = min(upper, greatest)
            judged = (self._judged(found.policy, limit, risk) for found, risk in candidates)
            plans.append(next(filter(None, judged), None))
        return best_of(*plans, ceiling=upper) if any(plans) else None

    @cached_property
    def _safest(self) -> dict[Limit, Plan]:
        plans = {}
        for limit in self.limits:
            with suppress(TailwiseError):  # too large, or with no finite answer once the other limits are dropped
                plans[limit] = self._plan(limit.objective)
        return plans

    def _plan(self, goal: Objective) -> Plan:
        options = PlanOptions(discount=self.discount, effort=self.settings.effort)
        if self.settings.tolerance:
            options["tolerance"] = self.settings.tolerance
        return plan(self.model, self.horizon, objective=goal.measure, minimise=goal.signal, **options)

    def _trades_off(self, limit: Limit) -> bool:
        """Whether the limit is on the tail of the total whose mean is the objective, or of its negative."""
        one_break = isinstance(limit.measure, Steps) and len(limit.measure.breaks) == 1
        limited, optimised = (as_gains(self.model, signal).reward for signal in (limit.signal, self.objective.signal))
        return one_break and self.objective.tau == 1 and np.array_equal(limited, optimised)

    def _blends(self, limit: Limit, safest: Plan, greatest: float) -> tuple[list[tuple[Plan, float]], float]:
        """Plans that may keep the limit, best first, with their proved risks; and a bound on the mean gain within it.

        `greatest` is that bound without the limit.
        """
        measure, sign = limit.measure, limit.objective.sign
        assert isinstance(measure, Steps)
        bounds, plans = {0.0: greatest}, {1.0: safest}

        def proved(w: float) -> float:
            value = sign * plans[w].value
            risks = (((1 - u) * value - (1 - w) * b) / (w - u) for u, b in bounds.items() if u < w)
            return sign * (max(risks) if w < 1 else value)

        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            weight = (low + high) / 2
            found = self._plan(Objective(Steps(1 - weight + weight * measure.levels, measure.breaks), limit.signal))
            bounds[weight] = sign * found.bound
            greatest = min(greatest, sign * (found.bound - weight * limit.bound) / (1 - weight))
            if limit.kept_by((found.value - (1 - weight) * found.mean) / weight):  # an estimate, as the mean may be
                high, plans[weight] = weight, found
            else:
                low = weight
            close = (w for w, each in plans.items() if greatest - sign * each.mean <= _CLOSE * abs(greatest))
            if any(limit.kept_by(proved(w)) or _can_be_followed(plans[w].policy) for w in close):
                break
        return [(plans[w], proved(w)) for w in sorted(plans)], greatest

    def _judged(self, policy: Policy, limit: Limit, risk: float) -> Plan | None:
        """The plan for a policy whose risk under `limit` is no worse than `risk`, if it keeps the other limits too."""
        if not (limit.kept_by(risk) or _can_be_followed(policy)):
            return None
        policy = replace(policy, objective=self.objective, limits=self.limits, planned=None)
        # Where the two totals are one but for their sign, a single pass serves both.
        judge = Objective(self.objective.measure, limit.signal if self._trades_off(limit) else self.objective.signal)
        flip = judge.sign * self.objective.sign
        try:
            result = evaluate(policy, self.model, minimise=judge.signal)
            value, reports = flip * result.value(judge.measure), result.reports
        except TailwiseError:  # some other total is not finite
            return None
        proved = LimitReport(limit, risk, self._safest[limit].bound, ())
        reports = tuple(
            replace(proved, beta=report.beta) if report.limit == limit and not report.kept else report
            for report in reports
        )
        if not all(report.kept for report in reports) or (self.horizon == math.inf and result.unfinished):
            return None
        return Plan(
            policy=policy,
            model=self.model,
            value=value,
            bound=self.objective.direction * math.inf,
            mean=flip * result.mean,
            reports=reports,
            method=self.settings.method,
            rounded=True,
        )


def _can_be_followed(policy: Policy) -> bool:
    """Whether evaluation proves its risks. A budget with no clock is mostly simulated, which is slow and does not."""
    return not isinstance(policy.memory, RescaledBudget)
