"""Long finite horizons with a discount, where rounding the rewards to a lattice would need a very fine one.

If the steps beyond the horizon would hardly count, the plan with no horizon serves. Otherwise the step becomes part of
the state, which makes a problem that ends by itself.
"""

import math
from dataclasses import replace

import numpy as np

from tailwise.arrays import owners
from tailwise.risk import Measure
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.policy import Budget, RangeTable
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.thresholds import Loss

# With fewer steps, or outcomes over all steps, a lattice is quick enough; with more, the copies would not fit.
_LEAST_STEPS, _LEAST_OUTCOMES, _MOST_OUTCOMES = 20, 5e5, 8e6


def plan_long_horizon(problem: PlanningProblem, measure: Measure) -> Plan | None:
    """The plan for a CVaR or a blend; None for another measure, or where the lattice planner is the better choice."""
    model, horizon, discount, tolerance = problem.model, problem.horizon, problem.discount, problem.tolerance
    loss, outcomes = Loss.of(measure), horizon * len(model.reward) / model.layers
    if not loss or loss.is_step or horizon < _LEAST_STEPS or outcomes < _LEAST_OUTCOMES:
        return None
    if model.layers == 1 and discount**horizon < tolerance:
        unending = UnendingProblem(model, discount, tolerance / 2, problem.effort, problem.per_start)
        # What follows the horizon is worth at most the greatest mean, and at least what its rule is sure of (Scarf).
        means = np.append(unending.reduction.mean, [0.0] * int(model.terminal.any()))
        least = float(means.min()) - float(unending.reduction.spread.max()) * math.sqrt(loss.scale - 1)
        low, high = discount**horizon * least, discount**horizon * float(means.max())
        found = plan_without_clock(unending, measure)
        if high - low <= tolerance / 2 * abs(found.value) or outcomes > _MOST_OUTCOMES:
            policy, mean = replace(found.policy, horizon=horizon), found.mean * (1 - discount**horizon)
            return replace(found, policy=policy, value=found.value - high, bound=found.bound - low, mean=mean)
    return None if outcomes > _MOST_OUTCOMES else _plan_with_clock(problem, measure)


def _plan_with_clock(problem: PlanningProblem, measure: Measure) -> Plan:
    model, horizon = problem.model, problem.horizon
    steps, count = model.by_step(horizon), len(model.states)
    step = owners(steps.state_offsets)[owners(steps.pair_offsets)] // count
    unrolled = replace(
        steps,
        states=model.states * horizon,
        next_state=steps.next_state + count * np.minimum(step + 1, horizon - 1),
        terminal=steps.terminal | (step == horizon - 1),
        start=np.append(model.start, np.zeros(count * (horizon - 1))),
        costs={},
    )
    unending = UnendingProblem(unrolled, problem.discount, problem.tolerance, problem.effort, problem.per_start)
    found = plan_without_clock(unending, measure)
    table, memory = found.policy.table, found.policy.memory
    assert isinstance(table, RangeTable) and isinstance(memory, Budget)
    policy = problem.policy(measure, replace(table, states=count), replace(memory, budgets=memory.budgets[:count]))
    return replace(found, policy=policy, model=model)
