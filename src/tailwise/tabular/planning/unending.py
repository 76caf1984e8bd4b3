"""Which method plans for which measure where there is no horizon."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.risk import Entropic, EVaR, Mean, Measure, Objective
from tailwise.tabular.final import pay_on_ending
from tailwise.tabular.model import Model
from tailwise.tabular.planning.entropic import plan_evar
from tailwise.tabular.planning.problem import PlanningProblem, check_options
from tailwise.tabular.planning.solvers import is_mean, solve, with_objective
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.by_cut import plan_by_cut
from tailwise.tabular.stationary.entropic import no_finite_risk
from tailwise.tabular.stationary.long_horizons import plan_long_horizon
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem

_EVAR_SOLVES = 200


def solve_unending(
    model: Model,
    objectives: Sequence[Objective],
    *,
    discount: float = 1.0,
    per_start: bool = False,
    eta: float | None = None,
    tolerance: float = PlanningProblem.tolerance,
    effort: float = 1.0,
) -> list[Plan]:
    """As `solve`, with no horizon."""
    check_options(discount, tolerance, effort)
    if eta is not None:
        raise TailwiseError("eta needs a finite horizon. Give a tolerance instead.")
    problem = UnendingProblem(model, discount, tolerance, effort, per_start)
    return [with_objective(plan_unending(problem, each.measure), each) for each in objectives]


def solve_finite(problem: PlanningProblem, objectives: Sequence[Objective]) -> list[Plan]:
    """`solve`; but a long discounted horizon goes to the solvers without one, unless rewards are to be rounded."""
    if problem.discount == 1 or problem.eta is not None or problem.exact:
        return solve(problem, objectives)
    options = problem.discount, problem.tolerance, problem.effort, problem.per_start
    found = {
        each: plan_long_horizon(problem.model, problem.horizon, each.measure, *options)
        for each in dict.fromkeys(objectives)
    }
    others = [each for each in objectives if not found[each]]
    plans = iter(solve(problem, others))
    return [found[each] or next(plans) for each in objectives]


def plan_unending(problem: UnendingProblem, measure: Measure) -> Plan:
    measure = Mean() if is_mean(measure) else measure
    if problem.covers(measure):
        found = plan_without_clock(problem, measure)
        if isinstance(measure, Entropic) and found.value == -math.inf:
            raise no_finite_risk(problem.reduction, measure.theta)
        return found
    if problem.discount < 1 or not isinstance(measure, EVaR):
        return plan_by_cut(problem, measure, partial(_finite, problem, measure))
    if problem.per_start and np.count_nonzero(problem.model.start) > 1:
        raise TailwiseError(f"{measure} cannot be planned per start. Plan from each start on its own.")
    mean = plan_without_clock(problem, Mean())
    if not problem.deviation:
        return mean

    def entropic(theta: float) -> Plan:
        return plan_without_clock(problem, Entropic(theta))

    return plan_evar(entropic, measure, mean.bound, problem.deviation, problem.tolerance, _EVAR_SOLVES)


def _finite(
    problem: UnendingProblem, measure: Measure, model: Model, steps: int, final: Floats | None, tolerance: float
) -> Plan:
    paid = model if final is None else pay_on_ending(model, steps, final, problem.discount)
    cut = PlanningProblem(
        paid,
        steps,
        np.unique(paid.reward),
        discount=problem.discount,
        per_start=problem.per_start,
        tolerance=tolerance,
        effort=problem.effort,
    )
    return solve(cut, [Objective(measure)])[0]
