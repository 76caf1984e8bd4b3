"""Rule `constrain`: policies within limits, and the records that reports are made from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailwise.pipeline.constraints.settings import Bound, Routes, Solving
from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import Row, write_rows
from tailwise.tabular.constrained import ConstrainedPlan, InfeasibleError, Limit, constrain, evaluate_limits
from tailwise.tabular.constrained.evaluation import walk
from tailwise.tabular.model import Model
from tailwise.tabular.readers.headers import column_name
from tailwise.tasks.hazard_grid import hazard_grid
from tailwise.tasks.problems import load_problem


def solve(out: Path, entry: str, solving: Solving, methods: list[str]) -> None:
    """A row for each method. The first method's policy is the one that is published."""
    model = _model(solving)
    plans = [_plan(model, solving, _limits(solving.limits), method) for method in methods]
    plans[0].policy.save(out / "results" / slug(entry) / "policy.npz")
    rows = []
    for plan in plans:
        limits = [
            {"cost": entry.limit.column, "spectrum": entry.limit.spectrum.spec, "bound": entry.limit.bound}
            | {"risk": entry.risk, "beta": entry.beta}
            for entry in plan.reports
        ]
        history = plan.history and {field: array.tolist() for field, array in vars(plan.history).items()}
        rows.append({"method": plan.method, **_worth(plan), "limits": limits, "history": history})
    write_rows(out, rows)


def sweep(out: Path, solving: Solving, spectra: list[str], bounds: list[float]) -> None:
    """The best reward with each spectrum and bound in place of the first limit's. None where none can be kept."""
    model, (first, *others) = _model(solving), _limits(solving.limits)
    rows = []
    for spectrum in spectra:
        for bound in bounds:
            row: Row = {"cost": first.column, "spectrum": spectrum, "bound": bound}
            try:
                plan = _plan(model, solving, [Limit(first.column, spectrum, bound), *others], "lp")
                rows.append(row | {"risk": plan.reports[0].risk, **_worth(plan)})
            except InfeasibleError:
                rows.append(row | dict.fromkeys(("risk", "reward", "upper")))
    write_rows(out, rows)


def routes(out: Path, settings: Routes) -> None:
    """The hazard grid under each limit alone, with the policy's risk under all of their spectra."""
    model, limits, rows = hazard_grid(settings.size), _limits(settings.limits), []
    for limit in limits:
        plan, visits = constrain(model, settings.horizon, limit), model.start.copy()
        for moves in walk(plan.policy, model):
            visits += np.bincount(model.next_state[moves.outcome], moves.flow, len(visits))
        risks = {entry.limit.spectrum.spec: entry.risk for entry in evaluate_limits(plan.policy, model, limits).reports}
        row = {"spectrum": limit.spectrum.spec, "bound": limit.bound, **_worth(plan)}
        rows.append(row | {"risks": risks, "visits": visits.tolist()})
    write_rows(out, rows)


def _model(solving: Solving) -> Model:
    return load_problem(solving.problem.spec, start=solving.problem.start, env_args=solving.problem.env_args)


def _limits(bounds: Sequence[Bound]) -> list[Limit]:
    return [Limit(column_name(bound.cost), bound.spectrum, bound.bound) for bound in bounds]


def _plan(model: Model, solving: Solving, limits: list[Limit], method: str) -> ConstrainedPlan:
    return constrain(model, solving.horizon, limits, discount=solving.discount, method=method, effort=solving.effort)


def _worth(plan: ConstrainedPlan) -> Row:
    return {"reward": plan.reward, "upper": plan.upper}
