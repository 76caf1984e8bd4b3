"""From the solvers' decisions to policies and plans."""

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.risk import Measure, Objective
from tailwise.tabular.lattice import Lattice
from tailwise.tabular.policy import NO_MEMORY, Memory, Policy, RangeTable, RescaledBudget
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.thresholds import Loss, Solution


def plan_without_clock(problem: UnendingProblem, measure: Measure, found: Solution | None = None) -> Plan:
    """The plan for a measure that `problem` covers, from a solution that is already `found` if there is one."""
    model, found = problem.model, found or problem.solve(measure)
    count, runs = len(model.states), problem.reduction.restored(found.runs)
    offsets, size = offsets_of(np.bincount(runs.state, minlength=count)), len(runs.state)
    actions = model.pair_action[runs.pair]
    table = RangeTable(count, offsets, _units(runs.budget, found.step), np.arange(size + 1), actions, np.ones(size))
    memory: Memory = NO_MEMORY
    if Loss.of(measure):
        first = _units(problem.scale * found.budget, found.step)
        budgets = np.full(count, first.max())
        budgets[model.start > 0] = first
        memory = RescaledBudget(Lattice(found.step, problem.discount), budgets)
    policy = Policy(
        states=model.states,
        actions=model.actions,
        table=table,
        memory=memory,
        discount=problem.discount,
        objective=Objective(measure),
        start=model.start,
        per_start=problem.per_start,
        planned=lambda: (model.pair_keys, model.reward_ranges),
    )
    value, bound = problem.whole(found.value, measure), problem.whole(found.bound, measure)
    return Plan(policy=policy, model=model, value=value, bound=bound, mean=problem.whole(found.mean))


def _units(budgets: Floats, step: float) -> Ints:
    return np.clip(np.rint(budgets / step), -(2.0**52), 2.0**52).astype(np.int64)
