"""The rule `tables`, and the rows that it shares with the paper's tables."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from tailwise.pipeline.store import read_json, slug
from tailwise.pipeline.tables import Row, write_metrics, write_tables

HEADINGS = {
    "tau": "τ",
    "model": "P̂",
    "cvar": "CVaR",
    "optimum": "optimum on P",
    "estimate": "estimate on P̂",
    "estimated_mean": "mean return on P̂",
    "true_cvar": "true CVaR",
    "true_mean": "true mean return",
    "cvar_lost": "CVaR lost",
    "cvar_lost_worst": "CVaR lost, worst seed",
    "estimate_error": "error of estimate",
}


class Results:
    """What an `evaluate` job says of the policies for one reward and one objective."""

    def __init__(self, evaluated: Path) -> None:
        self.plans: list[Row] = read_json(evaluated / "values.json")
        self.known = next((plan for plan in self.plans if plan["seed"] is None), None)
        # The seeds of each budget and model, by ascending budget, raw before smoothed.
        self.groups: dict[tuple[int | None, str], list[Row]] = {}
        for plan in self.plans[bool(self.known) :]:
            self.groups.setdefault((plan["budget"], plan["model"]), []).append(plan)
        # The plan to hand over: the first seed's from the most data, or without data the one on the true table.
        self.final = [self.plans, *self.groups.values()][-1][0]

    def rows(self) -> list[Row]:
        """One for each budget and model, with means over the seeds; or one for the plan on the true table."""
        best, named = self.known, {"tau": self.final["tau"]}
        if best and not self.groups:
            return [named | {"cvar": best["value"], "optimum_at_most": best["bound"], "mean": best["mean"]}]
        return [
            named | _from_data(seeds) | (_against_truth(seeds, best) if best else {}) for seeds in self.groups.values()
        ]


def run(out: Path, evaluations: dict[str, dict[str, list[Path]]], deltas: dict[str, float]) -> None:
    """A table for each problem, its policies, and all the metrics. `evaluations` are by problem, then by reward."""
    metrics: dict[str, dict[str, object]] = {}
    for problem, by_reward in evaluations.items():
        folder, rounded = out / "results" / slug(problem), False
        table: list[Row] = []
        for reward, folders in by_reward.items():
            (folder / slug(reward)).mkdir(parents=True)
            rows = []
            for results in map(Results, folders):
                rows += results.rows()
                rounded |= bool(results.known and results.known["value"] != results.known["bound"])
                shutil.copyfile(
                    results.final["policy"], folder / slug(reward) / f"policy-tau-{results.final['tau']}.npz"
                )
            table += [{"reward": reward, **row} for row in rows]
            metrics.setdefault(problem, {})[reward] = metrics_of(rows)
        write_tables(folder / "plans", table, _caption(problem, table[0], deltas[problem], rounded), HEADINGS)
    write_metrics(out / "results" / "metrics.json", metrics)


def metrics_of(rows: Sequence[Row]) -> dict[str, object]:
    """The chief numbers of each τ at the largest budget. DVC splits keys at dots, so these have none."""
    chief = ("cvar", "mean", "transitions", "certified_lower", "certified_upper", "estimate", "true_cvar", "cvar_lost")
    return {f"tau_{row['tau']:g}".replace(".", "_"): {key: row[key] for key in chief if key in row} for row in rows}


def shortfall(optimum: float, value: float) -> float:
    """`optimum − value`, without the rounding error of two equal numbers reached in different ways."""
    return 0.0 if abs(optimum - value) <= 1e-10 * max(abs(optimum), abs(value)) else optimum - value


def _from_data(seeds: Sequence[Row]) -> dict[str, object]:
    lowers, uppers = zip(*(plan["certified"] for plan in seeds), strict=True)
    return {
        "transitions": sum(plan["transitions"] for plan in seeds) // len(seeds),
        "model": seeds[0]["model"],
        "seeds": len(seeds),
        "certified_lower": fmean(lowers),
        "certified_upper": fmean(uppers),
        "estimate": fmean(plan["value"] for plan in seeds),
        "estimated_mean": fmean(plan["mean"] for plan in seeds),
    }


def _against_truth(seeds: Sequence[Row], best: Row) -> dict[str, object]:
    true = [plan["true_value"] for plan in seeds]
    return {
        "true_cvar": fmean(true),
        "true_mean": fmean(plan["true_mean"] for plan in seeds),
        "optimum": best["bound"],
        "cvar_lost": shortfall(best["bound"], fmean(true)),
        "cvar_lost_worst": shortfall(best["bound"], min(true)),
        "estimate_error": fmean(abs(plan["value"] - best["bound"]) for plan in seeds),
    }


def _caption(problem: str, row: Row, delta: float, rounded: bool) -> str:
    if "estimate" not in row:
        return f"{problem}: the best policy for the lower-tail CVaR at each τ, planned on the known table."
    return (
        f"{problem}: policies planned on the empirical model P̂, with means over seeds. For each seed, with probability "
        f"{1 - delta:g}, certified lower ≤ the policy's true CVaR ≤ the true optimum ≤ certified upper. "
        "The estimate is often too high."
    ) + (" Rewards are rounded, so the optimum and the CVaR lost are upper bounds." if rounded else "")
