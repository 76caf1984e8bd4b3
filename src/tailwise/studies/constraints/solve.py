"""The rules `constrain`, `sweep_limit` and `routes`: policies within limits."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.pipeline.section import Limits
from tailwise.pipeline.store import write_json
from tailwise.risk import Limit, Objective
from tailwise.studies.constraints.settings import Frontier, Routes
from tailwise.studies.problems.cases import Case
from tailwise.studies.problems.explore import datasets_in
from tailwise.tabular.constrained import InfeasibleError, constrain
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.evaluation.chain import walk
from tailwise.tabular.evaluation.exact import LimitReport
from tailwise.tabular.readers.headers import column_name
from tailwise.tabular.result import Plan
from tailwise.tasks.hazard_grid import hazard_grid


def solve(
    out: Path, case: Case, empirical: Path | None, limits: Limits, methods: list[str], policy_table: bool
) -> None:
    """A row for each method. The first method's policy is the one that is published."""
    plans, rows = [_plan(case, empirical, limits, method=method, readable=policy_table) for method in methods], []
    plans[0].policy.save(out / "policy.npz")
    if policy_table:
        plans[0].save(out / "policy.csv")
    for plan in plans:
        reports = [_named(each.limit) | _risk(each) | {"beta": each.beta} for each in plan.reports]
        history = plan.history and {field: array.tolist() for field, array in vars(plan.history).items()}
        rows.append({"method": plan.method, "values": _values(plan), "limits": reports, "history": history})
    write_json(out / "rows.json", rows)


def sweep(out: Path, case: Case, empirical: Path | None, limits: Limits, frontier: Frontier) -> None:
    """The best value with each measure and bound in place of the first limit's. It is left out where none is found."""
    (first, *others), rows = limits, []
    for measure, bound in itertools.product(frontier.spectra, frontier.bounds):
        limit = Limit(column_name(first.signal), measure, bound)
        try:
            plan = _plan(case, empirical, [limit, *others])
            rows.append(_named(limit) | _risk(plan.reports[0]) | _values(plan))
        except InfeasibleError:
            rows.append(_named(limit))
    write_json(out / "rows.json", rows)


def routes(out: Path, settings: Routes) -> None:
    """The hazard grid under each limit alone, with the policy's risk under all of their measures."""
    model, rows = hazard_grid(settings.size), []
    for limit in settings.limits:
        plan, visits = constrain(model, settings.horizon, limit), model.start.copy()
        for moves in walk(plan.policy, model, settings.horizon):
            visits += np.bincount(model.next_state[moves.outcome], moves.flow, len(visits))
        risks = {
            entry.limit.measure.spec: entry.risk for entry in evaluate(plan.policy, model, settings.limits).reports
        }
        rows.append(_named(limit) | _values(plan) | {"risks": risks, "visits": visits.tolist()})
    write_json(out / "rows.json", rows)


def _plan(case: Case, empirical: Path | None, limits: Sequence[Limit], **given: Any) -> Plan:
    dataset = next(datasets_in(empirical))[2] if empirical else None
    with case.reading():
        return case.question(dataset).constrain(limits, **case.settings, **given)


def _risk(report: LimitReport) -> dict[str, object]:
    """From data, the risk is a certified bound, unless the estimates are trusted."""
    if report.estimate is None:
        return {"risk": report.risk}
    return {"estimated_risk": report.estimate} | ({"certified_risk": report.risk} if report.proved else {})


def _named(limit: Limit) -> dict[str, object]:
    return {"cost": limit.signal, "spectrum": limit.measure.spec, "bound": limit.bound}


def _values(plan: Plan) -> dict[str, object]:
    """The value of the objective comes first."""
    if plan.estimated:
        return {"estimate": plan.value}
    if plan.objective == Objective():
        return {"reward": plan.value, "upper": plan.bound}
    return {"value": plan.value, "best_possible": plan.bound}
