"""The rules `constrain`, `sweep_limit` and `routes`: policies within limits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailwise.pipeline.store import write_json
from tailwise.risk import Limit
from tailwise.studies.constraints.settings import Frontier, Routes, Solving
from tailwise.studies.problems.sources import Problem
from tailwise.tabular.constrained import InfeasibleError, constrain
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.evaluation.chain import walk
from tailwise.tabular.model import Model
from tailwise.tabular.readers.headers import column_name
from tailwise.tabular.result import Plan
from tailwise.tasks.hazard_grid import hazard_grid


def solve(out: Path, problem: Problem, options: Solving, methods: list[str]) -> None:
    """A row for each method. The first method's policy is the one that is published."""
    model, rows = problem.load(), []
    plans = [_plan(model, options, options.limits, method) for method in methods]
    plans[0].policy.save(out / "policy.npz")
    for plan in plans:
        limits = [_named(entry.limit) | {"risk": entry.risk, "beta": entry.beta} for entry in plan.reports]
        history = plan.history and {field: array.tolist() for field, array in vars(plan.history).items()}
        rows.append({"method": plan.method, **_worth(plan), "limits": limits, "history": history})
    write_json(out / "rows.json", rows)


def sweep(out: Path, problem: Problem, options: Solving, frontier: Frontier) -> None:
    """The best reward with each measure and bound in place of the first limit's. None where none can be kept."""
    model, (first, *others), rows = problem.load(), options.limits, []
    for limit in (
        Limit(column_name(first.signal), measure, bound) for measure in frontier.spectra for bound in frontier.bounds
    ):
        try:
            plan = _plan(model, options, [limit, *others], "lp")
            rows.append(_named(limit) | {"risk": plan.reports[0].risk, **_worth(plan)})
        except InfeasibleError:
            rows.append(_named(limit) | dict.fromkeys(("risk", "reward", "upper")))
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
        rows.append(_named(limit) | _worth(plan) | {"risks": risks, "visits": visits.tolist()})
    write_json(out / "rows.json", rows)


def _plan(model: Model, options: Solving, limits: Sequence[Limit], method: str) -> Plan:
    limits = [Limit(column_name(limit.signal), limit.measure, limit.bound, limit.rate) for limit in limits]
    return constrain(model, options.horizon, limits, discount=options.discount, method=method, effort=options.effort)


def _named(limit: Limit) -> dict[str, object]:
    return {"cost": limit.signal, "spectrum": limit.measure.spec, "bound": limit.bound}


def _worth(plan: Plan) -> dict[str, object]:
    return {"reward": plan.reward, "upper": plan.upper}
