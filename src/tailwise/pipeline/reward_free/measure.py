"""Rule `measure`: how plans from data compare with the truth, and how rounding rewards affects a plan."""

import itertools
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline.reward_free.datasets import datasets_in
from tailwise.pipeline.reward_free.options import Planning
from tailwise.pipeline.reward_free.problem import Problem, Reward
from tailwise.pipeline.reward_free.records import MODELS, Row, shortfall, write_rows
from tailwise.tabular.certificates import plan_from_data
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.model import Model
from tailwise.tabular.planning import plan


def against_truth(
    out: Path,
    problem: Problem,
    rewards: dict[str, Reward],
    taus: list[float],
    options: Planning,
    explored: Path,
    delta: float | None,
    smooth: list[bool],
) -> None:
    """A row for each reward, dataset, model and τ. Certificates are made only if there is a `delta`."""
    keywords: dict[str, Any] = options.model_dump() | ({"delta": delta} if delta else {"certify": False})
    datasets = list(datasets_in(explored))
    rows: list[Row] = []
    for name, reward in rewards.items():
        truth, table = _truth(problem, reward, options.horizon), reward.load()
        optima = plan(truth, tau=taus, **options.model_dump())
        for (budget, seed, data), smoothed in itertools.product(datasets, smooth):
            plans = plan_from_data(data, table, taus, smooth=smoothed, **keywords)
            for best, made in zip(optima, plans, strict=True):
                true = evaluate(made.policy, truth).cvar(made.tau)
                row: Row = {"reward": name, "transitions": budget, "seed": seed, "model": MODELS[smoothed]}
                row |= {"tau": made.tau, "optimum": best.upper}
                if made.certified:
                    row |= {"certified_lower": made.certified[0], "certified_upper": made.certified[1]}
                rows.append(row | {"estimate": made.cvar, "true_cvar": true, "cvar_lost": shortfall(best.upper, true)})
    write_rows(out, rows)


def discretisation(
    out: Path, problem: Problem, rewards: dict[str, Reward], tau: float, options: Planning, etas: list[float]
) -> None:
    """CVaR-VI-DISC at each step η, beside the optimum."""
    keywords = options.model_dump(exclude={"eta"})
    rows: list[Row] = []
    for name, reward in rewards.items():
        truth = _truth(problem, reward, options.horizon)
        best = plan(truth, tau=tau, **keywords).upper
        for eta in etas:
            made = plan(truth, tau=tau, eta=eta, **keywords)
            true = evaluate(made.policy, truth).cvar(tau)
            rows.append(
                {"reward": name, "tau": tau, "eta": eta, "optimum": best, "cvar": made.cvar, "upper": made.upper}
                | {"gap": shortfall(made.upper, made.cvar), "cvar_lost": shortfall(best, true)}
            )
    write_rows(out, rows)


def _truth(problem: Problem, reward: Reward, horizon: int) -> Model:
    if (model := reward.true_model(problem, horizon)) is None:
        raise TailwiseError(f"{problem.spec} has no table to compare with.")
    return model
