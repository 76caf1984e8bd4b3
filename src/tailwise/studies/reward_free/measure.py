"""Our measurements on the paper's grid: of plans from data, of the stopping rule, and of rounding rewards."""

import itertools
from pathlib import Path
from typing import Any

from tailwise.pipeline.store import write_json
from tailwise.studies.problems.explore import datasets_in
from tailwise.studies.problems.plan import MODELS
from tailwise.studies.problems.settings import Case, Exploring
from tailwise.studies.problems.sources import Problem
from tailwise.studies.problems.tables import shortfall
from tailwise.tabular.certificates import plan_from_data
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.exploration import stopping_times
from tailwise.tabular.planning import plan


def against_truth(
    out: Path, cases: dict[str, Case], taus: list[float], explored: Path, delta: float | None, smooth: list[bool]
) -> None:
    """A row for each reward, dataset, model and τ. Certificates are made only if there is a `delta`."""
    datasets, rows = list(datasets_in(explored)), []
    for name, case in cases.items():
        truth, table, options = case.truth(), case.reward.load(), case.options.model_dump()
        assert truth
        optima = plan(truth, tau=taus, **options)
        options |= {"delta": delta} if delta else {"certify": False}
        for (budget, seed, data), smoothed in itertools.product(datasets, smooth):
            for best, made in zip(optima, plan_from_data(data, table, taus, smooth=smoothed, **options), strict=True):
                true = evaluate(made.policy, truth).cvar(made.tau)
                row: dict[str, Any] = {"reward": name, "transitions": budget, "seed": seed, "model": MODELS[smoothed]}
                row |= {"tau": made.tau, "optimum": best.upper}
                if made.certified:
                    row |= {"certified_lower": made.certified[0], "certified_upper": made.certified[1]}
                rows.append(row | {"estimate": made.cvar, "true_cvar": true, "cvar_lost": shortfall(best.upper, true)})
    write_json(out / "rows.json", rows)


def discretisation(out: Path, cases: dict[str, Case], tau: float, etas: list[float]) -> None:
    """CVaR-VI-DISC at each step η, beside the optimum."""
    rows = []
    for name, case in cases.items():
        truth, options = case.truth(), case.options.model_dump(exclude={"eta"})
        assert truth
        best = plan(truth, tau=tau, **options).upper
        for eta in etas:
            made = plan(truth, tau=tau, eta=eta, **options)
            true = evaluate(made.policy, truth).cvar(tau)
            rows.append(
                {"reward": name, "tau": tau, "eta": eta, "optimum": best, "cvar": made.cvar, "upper": made.upper}
                | {"gap": shortfall(made.upper, made.cvar), "cvar_lost": shortfall(best, true)}
            )
    write_json(out / "rows.json", rows)


def stopping(out: Path, problem: Problem, options: Exploring, epsilons: list[float], taus: list[float]) -> None:
    """When the paper's stopping rule fires. One exploration passes every threshold ετ/3 in turn."""
    pairs = list(itertools.product(epsilons, taus))
    thresholds = [epsilon * tau / 3 for epsilon, tau in pairs]
    episodes = stopping_times(problem.load(), options.horizon, thresholds, seed=options.seeds[0], **options.keywords())
    rows = [{"epsilon": e, "tau": tau, "episodes": n} for (e, tau), n in zip(pairs, episodes.tolist(), strict=True)]
    write_json(out / "rows.json", rows)
