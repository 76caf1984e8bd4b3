"""Planning on a dataset (Algorithm 2 of Ni, Liu and Lai), with bounds that hold on the true problem."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args, overload

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import Mean, Measure, Objective, as_objectives
from tailwise.tabular.certificates.estimates import estimated_model, observed_pairs
from tailwise.tabular.certificates.pessimism import pessimistic
from tailwise.tabular.certificates.problem import DataProblem, Knowledge
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tabular.model import Model
from tailwise.tabular.planning.planner import in_gains, in_own_sign
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.solvers import solve
from tailwise.tabular.policy import NO_ACTION, Budget, Policy, WindowTable
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards

Planner = Literal["raw", "smoothed", "cautious"]
DEFAULT_PLANNER: Planner = "smoothed"


class DataOptions(Knowledge, total=False):
    """The options of `plan_from_data`, which describes them."""

    planner: Planner | None
    smooth: bool | None
    certify: bool
    eta: float | None
    effort: float


@overload
def plan_from_data(data: Dataset, rewards: Rewards | Model, tau: float, **options: Unpack[DataOptions]) -> Plan: ...
@overload
def plan_from_data(  # type: ignore[overload-overlap]  # a str is a Sequence too
    data: Dataset, rewards: Rewards | Model, *, objective: Measure | str, **options: Unpack[DataOptions]
) -> Plan: ...
@overload
def plan_from_data(
    data: Dataset,
    rewards: Rewards | Model,
    tau: Sequence[float] | None = None,
    *,
    objective: Sequence[Measure | str] | None = None,
    **options: Unpack[DataOptions],
) -> list[Plan]: ...
def plan_from_data(
    data: Dataset,
    rewards: Rewards | Model,
    tau: float | Sequence[float] | None = None,
    *,
    objective: Measure | str | Sequence[Measure | str] | None = None,
    planner: Planner | None = None,
    smooth: bool | None = None,
    certify: bool = True,
    eta: float | None = None,
    effort: float = 1.0,
    **options: Unpack[Knowledge],
) -> Plan | list[Plan]:
    """Plan on the model that the data estimate, and bound the result on the true problem.

    Trust `Plan.certified`. `Plan.value` is only an estimate, and is often too optimistic, since rare outcomes are the
    last to be seen.

    Args:
        rewards: a table of rewards, or a problem of which only the rewards and costs are used.
        planner: "raw" plans on the observed frequencies, as the paper does, and "smoothed" on empirical-Bayes
            estimates. "cautious" takes the actions that are best in the worst case.
        smooth: True is the planner "smoothed", and False is "raw".
        certify: False skips the certificates, for studies that know the true problem.

    Options:
        horizon: by default, that of the data. It may be `math.inf`.
        delta: the chance that any certificate from this dataset, for any reward, policy and measure, is wrong.
        possible: a problem or a table. No (state, action, next state) but those that it lists can happen.
        return_range: the least and the greatest total of any episode that can happen.
        other_rewards: the tables differ on purpose from what a log says was paid.
        minimise: the cost to minimise. Its table is the one in `costs`, or else `rewards` holds it.
        costs: more tables, by name.

    The other arguments are those of `plan`.
    """
    objectives = as_objectives(tau, objective, options.get("minimise"))
    planner = planner or (DEFAULT_PLANNER if smooth is None else "smoothed" if smooth else "raw")
    if planner not in get_args(Planner):
        raise TailwiseError(f"The planner is one of {', '.join(get_args(Planner))}, not {planner!r}.")

    def attempt(problem: DataProblem) -> tuple[list[Plan], list[float]]:
        found = _plan_on_estimate(problem, objectives, planner == "smoothed", {"eta": eta, "effort": effort})
        return found, [plan.value for plan in found]

    problem, plans = DataProblem.of(data, rewards, options).converged(attempt)
    if planner == "cautious":
        plans = [_cautious(problem, plan) for plan in plans]
    if problem.unending:
        plans = [replace(plan, policy=_without_horizon(plan.policy)) for plan in plans]
    plans = [replace(plan, estimated=True, uncertified=problem.flaw) for plan in plans]
    if certify:
        plans = [
            replace(plan, **problem.certified(plan.policy, plan.objective.measure, plan.value, with_optimum=True))
            for plan in plans
        ]
    single = len(plans) == 1 and not isinstance(tau, Iterable) and isinstance(objective, Measure | str | None)
    return plans[0] if single else plans


def _plan_on_estimate(
    problem: DataProblem, objectives: Sequence[Objective], smooth: bool, options: dict[str, Any]
) -> list[Plan]:
    evidence, sign = problem.evidence, objectives[0].sign
    model = estimated_model(evidence, problem.tables, smooth=smooth)
    if smooth:
        model = pessimistic(model, evidence, as_gains(model, problem.signal).reward, problem.discount)
    observed, values = observed_pairs(evidence, model), sign * problem.tables[problem.signal].possible_values + 0.0
    model = problem.with_final(model)
    # A final payoff repeats the pairs for each step.
    observed = np.resize(observed, len(model.pair_action))
    gains = as_gains(model, problem.signal)
    known = np.union1d(values, gains.reward), observed, evidence.data.known_start is not None
    options = options | {"discount": problem.discount, "per_start": problem.per_start, "tolerance": problem.tolerance}
    found = solve(PlanningProblem(gains, evidence.horizon, *known, **options), [*map(in_gains, objectives)])
    return [in_own_sign(plan, asked, model) for plan, asked in zip(found, objectives, strict=True)]


def _cautious(problem: DataProblem, plan: Plan) -> Plan:
    """`plan` with the policy that is best in the worst case, where there is a method for its measure."""
    model, measure = plan.model, plan.objective.measure
    if (found := problem.up_to_cut.robust_policy(measure, aim=plan.policy.memory)) is None:
        return plan
    table, memory = found
    # The estimated model has an action in every state, and may have one more state.
    more = (0, len(model.states) - table.greedy.shape[1])
    greedy = np.pad(table.greedy, ((0, 0), more), constant_values=NO_ACTION)
    any_action = np.array([model.pair_action[model.offsets_at(h)[:-1]] for h in range(table.steps)], greedy.dtype)
    greedy = np.where(greedy == NO_ACTION, any_action, greedy)
    choices = np.where(
        table.choices == NO_ACTION, np.repeat(greedy[:, : -more[1] or None], table.width.ravel()), table.choices
    )
    first, width = (np.pad(each, ((0, 0), more)) for each in (table.first, table.width))
    table = WindowTable(greedy, first, width, choices)
    if isinstance(memory, Budget):
        memory = replace(memory, budgets=np.pad(memory.budgets, more, "edge"))
    policy = replace(plan.policy, table=table, memory=memory)
    value, mean = (problem.estimate(policy, each) for each in (measure, Mean()))
    return replace(plan, policy=policy, value=value, mean=mean, method="cautious")


def _without_horizon(policy: Policy) -> Policy:
    """A policy that, after its last step, goes on with the actions that are best in the long run for the mean."""
    table = policy.table
    if isinstance(table, WindowTable):
        first, width = (np.pad(each, ((0, 1), (0, 0))) for each in (table.first, table.width))
        table = WindowTable(np.vstack((table.greedy, table.greedy[:1])), first, width, table.choices)
    return replace(policy, table=table, horizon=None)
