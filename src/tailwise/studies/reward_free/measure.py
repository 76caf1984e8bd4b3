"""Our measurements on the paper's grid: of plans from data, of the stopping rule, and of rounding rewards."""

import itertools
from pathlib import Path
from typing import Any

from tailwise.pipeline.store import write_json
from tailwise.studies.problems.cases import Case
from tailwise.studies.problems.explore import datasets_in
from tailwise.studies.problems.sources import Exploring, Problem
from tailwise.studies.problems.tables import shortfall
from tailwise.tabular.certificates.from_data import DEFAULT_PLANNER
from tailwise.tabular.exploration import stopping_times


def against_truth(
    out: Path, cases: dict[str, Case], taus: list[float], explored: Path, certify: bool, planners: list[str]
) -> None:
    """A row for each reward, dataset, planner and τ."""
    rows = []
    for name, case in cases.items():
        optima = case.plan(taus).plans
        for (budget, seed, file), planner in itertools.product(datasets_in(explored), planners or [DEFAULT_PLANNER]):
            for best, made in zip(optima, case.plan(taus, file, planner=planner, certify=certify).plans, strict=True):
                true = case.evaluate(made.policy).cvar(made.tau)
                row: dict[str, Any] = {"reward": name, "transitions": budget, "seed": seed, "model": planner}
                row |= {"tau": made.tau, "optimum": best.upper}
                if made.certified:
                    row |= {"certified_lower": made.certified[0], "certified_upper": made.certified[1]}
                rows.append(row | {"estimate": made.cvar, "true_cvar": true, "cvar_lost": shortfall(best.upper, true)})
    write_json(out / "rows.json", rows)


def discretisation(out: Path, cases: dict[str, Case], tau: float, etas: list[float]) -> None:
    """CVaR-VI-DISC at each step η, beside the optimum."""
    rows = []
    for name, case in cases.items():
        best = case.plan([tau], eta=None).plans[0].upper
        for eta in etas:
            (made,) = case.plan([tau], eta=eta).plans
            true = case.evaluate(made.policy).cvar(tau)
            rows.append(
                {"reward": name, "tau": tau, "eta": eta, "optimum": best, "cvar": made.cvar, "upper": made.upper}
                | {"gap": shortfall(made.upper, made.cvar), "cvar_lost": shortfall(best, true)}
            )
    write_json(out / "rows.json", rows)


def stopping(out: Path, problem: Problem, options: Exploring, epsilons: list[float], taus: list[float]) -> None:
    """When the paper's stopping rule fires. One exploration passes every threshold ετ/3 in turn."""
    pairs = list(itertools.product(epsilons, taus))
    thresholds = [epsilon * tau / 3 for epsilon, tau in pairs]
    episodes = stopping_times(
        problem.dynamics(), options.horizon, thresholds, seed=options.seeds[0], **options.keywords()
    )
    rows = [{"epsilon": e, "tau": tau, "episodes": n} for (e, tau), n in zip(pairs, episodes.tolist(), strict=True)]
    write_json(out / "rows.json", rows)
