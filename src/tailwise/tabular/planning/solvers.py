"""Which method plans for which measure. A new measure gets a case in `solve`.

One that is an expected loss of the return, for some threshold, needs only a `Loss` and a `Search` (see thresholds.py).
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import Chance, Entropic, EVaR, Measure, Objective, Spectrum, Steps, VaR, Worst
from tailwise.tabular.model import Model
from tailwise.tabular.planning.backward import greedy_policy, without_windows
from tailwise.tabular.planning.entropic import plan_entropic, plan_evar
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.refinement import refine
from tailwise.tabular.planning.spectra import plan_spectrum
from tailwise.tabular.planning.thresholds import BadChance, Quantiles, TailMeans, mean_weight
from tailwise.tabular.policy import Budget
from tailwise.tabular.result import Plan

# What a step of a pass for entropic risk costs in updates, besides visiting its outcomes.
_ENTROPIC_STEP_WORK = 2e5


def solve(problem: PlanningProblem, objectives: Sequence[Objective]) -> list[Plan]:
    """A plan for the measure of each objective, taken of the model's reward. Those that can share a pass do."""
    measures = [objective.measure for objective in objectives]
    plans: dict[Measure, Plan] = {}
    tails: defaultdict[float, list[Steps]] = defaultdict(list)
    quantiles: list[VaR] = []
    for measure in dict.fromkeys(measures):
        if is_mean(measure):
            plans[measure] = plan_mean(problem)
        elif isinstance(measure, Steps) and len(measure.breaks) == 1:
            tails[mean_weight(measure)].append(measure)
        elif isinstance(measure, VaR):
            quantiles.append(measure)
        elif isinstance(measure, Chance):
            plans[measure] = refine(problem, BadChance(measure))[0]
        elif isinstance(measure, Entropic):
            plans[measure] = plan_entropic(problem, measure.theta)
        elif isinstance(measure, EVaR):
            refuse_per_start(problem.model, problem.per_start, measure)
            plans[measure] = _plan_evar(problem, measure)
        elif isinstance(measure, Spectrum):
            refuse_per_start(problem.model, problem.per_start, measure)
            plans[measure] = plan_spectrum(problem, measure)
        else:
            raise TailwiseError(f"The planner has no method for {measure}.")
    for group in tails.values():
        plans.update(zip(group, refine(problem, TailMeans(group)), strict=True))
    if quantiles:
        plans.update(zip(quantiles, refine(problem, Quantiles(quantiles)), strict=True))
    return [with_objective(plans[measure], Objective(measure)) for measure in measures]


def is_mean(measure: Measure) -> bool:
    """Whether this is the mean, under any of its names."""
    if isinstance(measure, Steps):
        return not measure.breaks.size
    return isinstance(measure, Spectrum | EVaR) and getattr(measure, "level", None) == 0


def with_objective(plan: Plan, objective: Objective) -> Plan:
    """A plan under the name by which it was asked for: worst:5% and cvar:0.95 are equal, and share one."""
    return plan if plan.objective.measure is objective.measure else plan.with_policy(objective=objective)


def refuse_per_start(model: Model, per_start: bool, measure: Measure) -> None:
    if per_start and np.count_nonzero(model.start) > 1:
        raise TailwiseError(f"{measure} cannot be planned per start. Plan from each start on its own.")


def plan_mean(problem: PlanningProblem) -> Plan:
    """The mean needs no budget, and is exact for any rewards."""
    model, exact = problem.model, problem.exact
    greedy = greedy_policy(problem, problem.discounted)
    mean, least, greatest, _ = greedy.moments[:, 0, problem.starts]
    value, top = float(problem.start[1] @ mean), float(greatest.max())
    # The lattice serves only to group returns when this policy is evaluated.
    coarse = problem.lattice((top - least.min()) / 2**13)
    lattice = exact if exact and exact.step > coarse.step / 2**4 else coarse
    memory = Budget(lattice, np.full(len(model.states), round(top / lattice.step)))
    return problem.plan(problem.policy(Worst(1), without_windows(greedy.actions), memory), value, value, value)


def _plan_evar(problem: PlanningProblem, measure: EVaR) -> Plan:
    ((mean, deviation),) = greedy_policy(problem, problem.discounted).by_start()
    if not deviation:
        return plan_mean(problem)
    solves = int(problem.allowed_work / (1.5 * problem.sweep_work + problem.horizon * _ENTROPIC_STEP_WORK))
    return plan_evar(partial(plan_entropic, problem), measure, mean, deviation, problem.tolerance, solves)
