"""Limits that hold on the true problem, from data."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from tailwise.arrays import offsets_of, owners
from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Chance, Limit, LimitLike, Mean, Measure, Objective, VaR, as_limits
from tailwise.tabular.certificates.estimates import estimated_model
from tailwise.tabular.certificates.possible import Possible
from tailwise.tabular.certificates.problem import DataProblem, Knowledge
from tailwise.tabular.constrained.certified import RobustSolver
from tailwise.tabular.constrained.criterion import without_var
from tailwise.tabular.constrained.graph_solver import Settings
from tailwise.tabular.constrained.infeasible import InfeasibleError, LeastRisk, rounded
from tailwise.tabular.constrained.plausible import plausible_model
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.solver import SolverOptions, constrain, solve
from tailwise.tabular.constrained.tables import about_cost
from tailwise.tabular.constrained.unending import continued, discounted_cut, least_cost_rule, paying_at_cut
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation.binding import signal_of
from tailwise.tabular.evaluation.exact import LimitReport
from tailwise.tabular.exploration.explorer import DEFAULT_DELTA
from tailwise.tabular.final import Final
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy, RangeTable
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards
from tailwise.tabular.stationary.graphs import reachable

# A bound that the data support is given to this many digits. If it then fails, it is loosened by a growing share.
_DIGITS, _TRIES, _FIRST_LOOSENING = 3, 12, 2e-3
# An estimate below this comes only from the traces of probability that keep unseen starts in the model.
_NO_ESTIMATE = 1e-80
_ENDLESS = (
    "With no horizon and no discount, they cannot rule out an episode that never ends. Give a horizon or a discount."
)


def constrain_from_data(
    data: Dataset,
    rewards: Rewards | None,
    costs: Mapping[str, Rewards] | Rewards | None,
    limits: LimitLike | Iterable[LimitLike],
    *,
    horizon: float | None = None,
    objective: Measure | str = "mean",
    minimise: str | None = None,
    final: "Final | None" = None,
    discount: float = 1.0,
    delta: float = DEFAULT_DELTA,
    trust_estimates: bool = False,
    possible: Possible | None = None,
    return_range: tuple[float, float] | None = None,
    other_rewards: bool = False,
    **options: Unpack[SolverOptions],
) -> Plan:
    """`constrain` from data: with probability 1 − `delta`, the policy keeps the limits on the true problem.

    Each report's `risk` is a bound that holds with that probability, and so are the plan's `certified` bounds on the
    objective. Its `value` is an estimate. If the data are too few, `InfeasibleError` names limits that they support.

    Args:
        rewards: a table of rewards; or None, if the objective and the limits are all on costs.
        costs: a table for each cost that is limited or minimised.
        horizon: by default, that of the data.
        trust_estimates: return the policy that is best on the estimated model. It often breaks its limits.
        possible, return_range, other_rewards: as in `plan_from_data`. The range is that of the objective's signal.
        objective, minimise, final, discount, options: as in `constrain`.
    """
    checked, goal, settings = as_limits(limits), Objective(objective, minimise), Settings(**options)
    tables = _tables(data, rewards, costs, [*(limit.signal for limit in checked), goal.signal])
    if data.offered is None:  # a log need not reach every state in which the policy must act
        named = (state for table in tables.values() for state in table.states)
        data = data.renamed(tuple(dict.fromkeys((*data.states, *named))), data.actions)
    first = tables.pop(REWARD if rewards is not None else goal.signal)
    known: Knowledge = {"horizon": horizon, "delta": delta, "possible": possible, "return_range": return_range}
    known |= {"other_rewards": other_rewards, "minimise": minimise, "costs": tables, "final": final}
    problem = DataProblem.of(data, first, known | {"discount": discount})
    for column, table in tables.items():
        with about_cost(column):
            problem.evidence.bracket(table)
    if problem.flaw or (problem.unending and discount == 1 and not trust_estimates):
        raise TailwiseError(f"These data cannot show that a limit holds. {problem.flaw or _ENDLESS}")
    if problem.unending and discount < 1:
        weight = discount**problem.evidence.horizon
        cut = discounted_cut(checked, lambda signal: problem.tables[signal].possible_values, discount, weight)
        problem = replace(problem, evidence=replace(problem.evidence, horizon=cut))
    model = problem.with_final(estimated_model(problem.evidence, problem.tables))
    if trust_estimates:
        steps = math.inf if problem.unending else problem.evidence.horizon
        try:
            plan = constrain(
                model, steps, checked, objective=objective, minimise=minimise, discount=discount, **options
            )
        except InfeasibleError as error:
            caveat = "That is an estimate from the data, where what was never tried counts at the greatest cost."
            raise InfeasibleError(f"{error} {caveat}", error.least) from error
        plan = replace(plan, reports=tuple(replace(each, estimate=each.risk, proved=False) for each in plan.reports))
    else:
        plan = _certified_plan(problem, model, checked, goal, settings)
    needs_unknown = trust_estimates or reachable(model)[-1]  # an estimate's last state may be the unknown one
    count = len(model.states) if needs_unknown else len(problem.evidence.data.states)
    policy = replace(
        _on_states(plan.policy, count), start=model.start[:count], start_known=data.known_start is not None
    )
    return replace(plan, policy=policy, model=model, estimated=True)


def _tables(
    data: Dataset, rewards: Rewards | None, costs: Mapping[str, Rewards] | Rewards | None, signals: list[str]
) -> dict[str, Rewards]:
    columns = [signal for signal in dict.fromkeys(signals) if signal != REWARD]
    tables = dict.fromkeys(columns[:1], costs) if isinstance(costs, Rewards) else costs or {}
    if rewards is None and REWARD in signals:
        raise TailwiseError("There is no table of rewards. Give one, or name a cost to minimise.")
    for column in columns:
        if column not in tables:
            raise TailwiseError(f"There is no table for the cost {column!r}. Give {{column: table}} for each limit.")
        with about_cost(column):
            tables[column].check_names(data.states, data.actions, complete=data.offered is not None)
    return {**({} if rewards is None else {REWARD: rewards}), **{column: tables[column] for column in columns}}


def _certified_plan(
    problem: DataProblem, estimate: Model, limits: tuple[Limit, ...], goal: Objective, settings: Settings
) -> Plan:
    steps, discount = problem.evidence.horizon, problem.discount
    remembered = {each.signal for each in (goal, *(limit.objective for limit in limits)) if each.measure != Mean()}
    model = problem.with_final(plausible_model(problem.certifier.sets, problem.tables, remembered))
    if problem.unending:
        worst = {}
        for signal in problem.tables:
            sign = Objective(minimise=signal).sign
            worst[signal] = np.full(len(model.states), sign * min(0, *sign * np.unique(signal_of(model, signal))))
        model = paying_at_cut(model, steps, {signal: paid / (1 - discount) for signal, paid in worst.items()}, discount)
    worst_totals = {goal.signal: problem.return_range[goal.sign < 0]} if problem.return_range else {}
    make_solver = partial(RobustSolver, problem.certifier.sets, worst_totals)
    asked = ConstrainedProblem(model, steps, limits, float(discount), goal)
    plan = _supported(lambda given: solve(replace(asked, limits=given), settings, make_solver), limits, problem)
    policy = _on_states(plan.policy, len(estimate.states))
    if problem.unending:
        actions, _ = least_cost_rule(estimate, [limit.signal for limit in limits], discount)
        policy = continued(policy, estimate, actions)
    certified = problem.certifier.certificate(policy, goal.measure, plan.value)
    return replace(plan, policy=policy, reports=tuple(map(_certified, plan.reports)), certified=certified)


def _on_states(policy: Policy, count: int) -> Policy:
    """The policy on its first `count` states, which leaves out the unknown one."""
    if count == len(policy.states):
        return policy
    table = policy.table
    assert isinstance(table, RangeTable)
    rows = np.arange(len(table.offsets) - 1) % table.states < count
    ranges = rows[owners(table.offsets)]
    entries = ranges[owners(table.entry_offsets)]
    offsets, entry_offsets = offsets_of(np.diff(table.offsets)[rows]), offsets_of(np.diff(table.entry_offsets)[ranges])
    table = RangeTable(
        count, offsets, table.lowest[ranges], entry_offsets, table.action[entries], table.chance[entries]
    )
    return replace(policy, states=policy.states[:count], table=table, start=None)


def _supported(solver: Callable[[tuple[Limit, ...]], Plan], asked: tuple[Limit, ...], problem: DataProblem) -> Plan:
    """The plan within `asked`; or else an error that names limits for which `solver` has been seen to succeed."""
    limits = asked
    failure = f"These data cannot show that any policy keeps the limits with probability {1 - problem.delta:.10g}."
    for tried in range(_TRIES):
        try:
            plan = solver(limits)
        except InfeasibleError as error:
            reached = {least.limit: least.risk for least in error.least}
            share = _FIRST_LOOSENING * (2**tried - 1)
            limits = tuple(
                _loosened(same, reached.get(same, same.bound), share) if same in reached or not reached else limit
                for limit, same in zip(limits, map(without_var, limits), strict=True)
            )
            continue
        if limits is asked:
            return plan
        least = tuple(
            LeastRisk(without_var(old), new.bound, new.objective.direction * np.inf)
            for old, new in zip(asked, limits, strict=True)
            if old != new
        )
        typed = " ".join(f"--limit {limit.signal} {limit.measure} {limit.bound:.10g}" for limit in limits)
        advice = (
            "" if problem.evidence.declared else ", and so would naming the outcomes that can happen, with --possible"
        )
        raise InfeasibleError(f"{failure} They support {typed}. More data would support more{advice}.", least)
    raise InfeasibleError(f"{failure} No policy was found for looser limits either. Give more data, or more effort.")


def _certified(report: LimitReport) -> LimitReport:
    """A `RobustSolver`'s report, which has the estimate for its better end. Nothing is claimed about that end."""
    limit, better_end = report.limit, report.limit.objective.direction * np.inf
    if isinstance(limit.measure, VaR):  # it was certified as a chance
        return replace(report, risk=limit.bound, least=better_end, estimate=report.risk)
    return replace(report, least=better_end, estimate=report.least if abs(report.least) > _NO_ESTIMATE else 0.0)


def _loosened(limit: Limit, value: float, share: float) -> Limit:
    sign = -limit.objective.direction
    bound = rounded(value + sign * share * abs(value), sign > 0, _DIGITS)
    return Limit(limit.signal, limit.measure, min(bound, 1.0) if isinstance(limit.measure, Chance) else bound)
