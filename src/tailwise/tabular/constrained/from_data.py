"""Limits that hold on the true problem, from data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Chance, Limit, LimitLike, Mean, Measure, Objective, VaR, as_limits
from tailwise.tabular.assumptions import check_data
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.certificates.possible import Possible
from tailwise.tabular.certificates.sets import confidence_sets
from tailwise.tabular.constrained.certified import CertifiedAttempt
from tailwise.tabular.constrained.criterion import without_var
from tailwise.tabular.constrained.infeasible import InfeasibleError, LeastRisk, rounded
from tailwise.tabular.constrained.plausible import Plausible
from tailwise.tabular.constrained.solver import SolverOptions, checked_settings, solve
from tailwise.tabular.constrained.tables import about_cost, estimated_model
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation.exact import LimitReport
from tailwise.tabular.exploration.explorer import DEFAULT_DELTA, check_delta
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards

# A bound that the data support is given to this many digits. If it then fails, it is loosened by a growing share.
_DIGITS, _TRIES, _FIRST_LOOSENING = 3, 12, 2e-3


def constrain_from_data(
    data: Dataset,
    rewards: Rewards,
    costs: Mapping[str, Rewards] | Rewards | None,
    limits: LimitLike | Iterable[LimitLike],
    *,
    horizon: int | None = None,
    objective: Measure | str = "mean",
    minimise: str | None = None,
    discount: float = 1.0,
    delta: float = DEFAULT_DELTA,
    trust_estimates: bool = False,
    possible: Possible | None = None,
    return_range: tuple[float, float] | None = None,
    other_rewards: bool = False,
    **options: Unpack[SolverOptions],
) -> Plan:
    """`constrain` from data: with probability 1 − `delta`, the policy keeps the limits on the true problem.

    Each report's `risk` is a bound that holds with that probability, and the plan's `value` is an estimate. If the data
    are too few, `InfeasibleError` names limits that they do support.

    Args:
        costs: a table for each cost that is limited or minimised.
        horizon: by default, that of the data.
        trust_estimates: return the policy that is best on the estimated model. It often breaks its limits.
        possible, return_range, other_rewards: as in `plan_from_data`.
        options: as in `constrain`.
    """
    checked, goal, settings = as_limits(limits), Objective(objective, minimise), checked_settings(**options)
    check_delta(delta)
    tables = _cost_tables(data, costs, [each.signal for each in (*checked, goal)])
    data, refuted = check_data(data, rewards, costs=tables, horizon=horizon, other_rewards=other_rewards)
    if refuted:
        raise TailwiseError(f"These data cannot show that a limit holds. {refuted}")
    evidence = Evidence.of(data, rewards, horizon, costs=tables.values(), possible=possible)
    for column, table in tables.items():
        with about_cost(column):
            evidence.bracket(table)
    model = estimated_model(data, rewards, tables, horizon)
    if trust_estimates:
        try:
            plan = solve(model, evidence.horizon, checked, goal, discount, settings)
        except InfeasibleError as error:
            caveat = "That is an estimate from the data, where what was never tried counts at the greatest cost."
            raise InfeasibleError(f"{error} {caveat}", error.least) from error
        reports = [replace(report, estimate=report.risk, proved=False) for report in plan.reports]
    else:
        remembered = {each.signal for each in (*checked, goal) if each.measure != Mean()}
        plausible = Plausible.of(confidence_sets(evidence, delta), {REWARD: rewards, **tables}, remembered)
        attempt = partial(CertifiedAttempt, plausible)
        plan = _supported(
            lambda given: solve(plausible.model, evidence.horizon, given, goal, discount, settings, attempt),
            checked,
            f"These data cannot show that any policy keeps the limits with probability {1 - delta:.10g}.",
        )
        reports = list(map(_certified, plan.reports))
    start = np.pad(evidence.data.start, (0, len(plan.policy.states) - len(evidence.data.states)))
    policy = replace(plan.policy, start=start, start_known=data.known_start is not None)
    return replace(plan, policy=policy, model=model, reports=tuple(reports), estimated=True)


def _cost_tables(
    data: Dataset, costs: Mapping[str, Rewards] | Rewards | None, signals: list[str]
) -> dict[str, Rewards]:
    columns = [signal for signal in dict.fromkeys(signals) if signal != REWARD]
    tables = dict.fromkeys(columns[:1], costs) if isinstance(costs, Rewards) else costs or {}
    for column in columns:
        if column not in tables:
            raise TailwiseError(f"There is no table for the cost {column!r}. Give {{column: table}} for each limit.")
        with about_cost(column):
            tables[column].check_names(data.states, data.actions, complete=data.offered is not None)
    return {column: tables[column] for column in columns}


def _supported(solver: Callable[[tuple[Limit, ...]], Plan], asked: tuple[Limit, ...], failure: str) -> Plan:
    """The plan within `asked`; or else an error that names limits for which `solver` has been seen to succeed."""
    limits = asked
    for attempt in range(_TRIES):
        try:
            plan = solver(limits)
        except InfeasibleError as error:
            reached = {least.limit: least.risk for least in error.least}
            share = _FIRST_LOOSENING * (2**attempt - 1)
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
        raise InfeasibleError(
            f"{failure} They support {typed}. More data would support more, and so would naming the outcomes that "
            "can happen, with --possible.",
            least,
        )
    raise InfeasibleError(f"{failure} No policy was found for looser limits either. Give more data, or more effort.")


def _certified(report: LimitReport) -> LimitReport:
    """An attempt's report, which has the estimate for its better end. Nothing is claimed about that end."""
    limit, better_end = report.limit, report.limit.objective.direction * np.inf
    if isinstance(limit.measure, VaR):  # it was certified as a chance
        return replace(report, risk=limit.bound, least=better_end, estimate=report.risk)
    return replace(report, least=better_end, estimate=report.least)


def _loosened(limit: Limit, value: float, share: float) -> Limit:
    sign = -limit.objective.direction
    bound = rounded(value + sign * share * abs(value), sign > 0, _DIGITS)
    return Limit(limit.signal, limit.measure, min(bound, 1.0) if isinstance(limit.measure, Chance) else bound)
