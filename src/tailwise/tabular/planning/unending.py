"""Which method plans for which measure where there is no horizon."""

import math
from collections.abc import Sequence
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.risk import Entropic, EVaR, Mean, Measure, Objective
from tailwise.tabular.model import Model
from tailwise.tabular.planning.by_cut import plan_by_cut
from tailwise.tabular.planning.entropic import plan_evar
from tailwise.tabular.planning.solvers import is_mean, refuse_per_start, with_objective
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.entropic import no_finite_risk
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem

_EVAR_SOLVES = 200


def solve_unending(
    model: Model, objectives: Sequence[Objective], *, eta: float | None = None, **options: Any
) -> list[Plan]:
    """As `solve`, with no horizon. The options are those of `plan`."""
    if eta is not None:
        raise TailwiseError("eta needs a finite horizon. Give a tolerance instead.")
    problem = UnendingProblem(model, **options)
    return [with_objective(plan_unending(problem, each.measure), each) for each in objectives]


def plan_unending(problem: UnendingProblem, measure: Measure) -> Plan:
    measure = Mean() if is_mean(measure) else measure
    if problem.covers(measure):
        found = plan_without_clock(problem, measure)
        if isinstance(measure, Entropic) and found.value == -math.inf:
            raise no_finite_risk(problem.reduction, measure.theta)
        return found
    if problem.discount < 1 or not isinstance(measure, EVaR):
        return plan_by_cut(problem, measure)
    refuse_per_start(problem.model, problem.per_start, measure)
    mean = plan_without_clock(problem, Mean())
    if not problem.deviation:
        return mean

    def entropic(theta: float) -> Plan:
        return plan_without_clock(problem, Entropic(theta))

    return plan_evar(entropic, measure, mean.bound, problem.deviation, problem.tolerance, _EVAR_SOLVES)
