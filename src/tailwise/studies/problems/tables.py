"""The rule `tables`, and the rows that it shares with the paper's tables."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tailwise.pipeline.store import read_json, slug, write_bytes
from tailwise.pipeline.tables import Row, write_metrics, write_tables

HEADINGS = {
    "tau": "τ",
    "model": "P̂",
    "cvar": "CVaR",
    "bound": "best possible",
    "optimum": "optimum on P",
    "estimate": "estimate on P̂",
    "estimated_mean": "mean return on P̂",
    "true_cvar": "true CVaR",
    "true_mean": "true mean return",
    "cvar_lost": "CVaR lost",
    "cvar_lost_worst": "CVaR lost, worst seed",
    "estimate_error": "error of estimate",
    "unfinished": "cut off by the horizon",
    "beaten": "seeds in which the plan is proved better",
    "more_data": "times the data that would tell",
}
# What the columns are called where the objective is the CVaR of a reward, at a τ.
_FOR_TAU = {
    "objective": "tau",
    "value": "cvar",
    "bound": "optimum_at_most",
    "true_value": "true_cvar",
    "value_lost": "cvar_lost",
    "value_lost_worst": "cvar_lost_worst",
}
_METRICS = (
    "value",
    "mean",
    "transitions",
    "certified_lower",
    "certified_upper",
    "estimate",
    "true_value",
    "value_lost",
)


class Results:
    """What an `evaluate` job says of the policies for one reward and one objective."""

    def __init__(self, evaluated: Path) -> None:
        self.plans: list[Row] = read_json(evaluated / "values.json")
        self.known = next((plan for plan in self.plans if plan["seed"] is None), None)
        # The seeds of each budget and planner, by ascending budget.
        self.groups: dict[tuple[int | None, str], list[Row]] = {}
        for plan in self.plans[bool(self.known) :]:
            self.groups.setdefault((plan["budget"], plan["model"]), []).append(plan)
        # The plan to hand over: the first seed's from the most data, or without data the one on the true table.
        self.final = [self.plans, *self.groups.values()][-1][0]
        self.goal = self.final["goal"]
        self.is_for_tau = not isinstance(self.goal, str) and self.final["signal"] == "reward"

    def rows(self, for_tau: bool) -> list[Row]:
        """One for each budget and planner, with means over the seeds; or one for the plan on the true table."""
        best, rows = self.known, list(map(_from_data, self.groups.values()))
        if best and rows:
            rows = [row | _against_truth(seeds, best) for row, seeds in zip(rows, self.groups.values(), strict=True)]
        elif best:
            rows = [{key: best[key] for key in ("value", "bound", "mean", *["unfinished"] * bool(best["unfinished"]))}]
        rule = {f"against_{key}": best["against"][key] for key in ("value", "mean")} if best and best["against"] else {}
        goal = self.goal if for_tau or isinstance(self.goal, str) else f"worst:{100 * self.goal:.10g}%"
        return [_named({"objective": goal} | row | rule, for_tau) for row in rows]

    def metrics(self) -> dict[str, Row]:
        """The chief numbers at the largest budget. DVC splits keys at dots, so these have none."""
        row, key = self.rows(for_tau=False)[-1], self.goal if isinstance(self.goal, str) else f"tau_{self.goal:g}"
        chief = {name: row[name] for name in (*_METRICS, "against_value") if name in row}
        return {key.replace(".", "_"): _named(chief, self.is_for_tau)}


def run(out: Path, evaluations: dict[str, dict[str, list[Path]]], deltas: dict[str, float]) -> None:
    """A table for each problem, its policies, and all the metrics. `evaluations` are by problem, then by reward."""
    metrics: dict[str, Any] = {}
    for problem, by_reward in evaluations.items():
        folder, table = out / "results" / slug(problem), list[Row]()
        found = [(reward, Results(evaluated)) for reward, folders in by_reward.items() for evaluated in folders]
        for_tau = all(results.is_for_tau for _, results in found)
        for reward, results in found:
            table += [{"reward": reward, **row} for row in results.rows(for_tau)]
            metrics.setdefault(problem, {}).setdefault(reward, {}).update(results.metrics())
            policy = Path(results.final["policy"])
            for file in policy.parent.glob(f"{policy.stem}.*"):
                write_bytes(folder / slug(reward) / f"policy-{label(results.goal)}{file.suffix}", file.read_bytes())
        caption = _caption([results for _, results in found], for_tau, deltas[problem])
        write_tables(folder / "plans", table, f"{problem}: {caption}", HEADINGS)
    write_metrics(out / "results" / "metrics.json", metrics)


def label(goal: float | str) -> str:
    """An objective in the name of a file."""
    return re.sub(r"[^\w.-]", "-", goal).rstrip("-") if isinstance(goal, str) else f"tau-{goal}"


def shortfall(optimum: float, value: float) -> float:
    """`optimum − value`, without the rounding error of two equal numbers reached in different ways."""
    return 0.0 if optimum == value or abs(optimum - value) <= 1e-10 * abs(optimum) else optimum - value


def _named(row: Row, for_tau: bool) -> Row:
    return {_FOR_TAU.get(key, key): value for key, value in row.items()} if for_tau else row


def _bounds(found: Sequence[Row], name: str) -> dict[str, object]:
    """Means over the seeds; none if the data of any seed refute what a certificate assumes."""
    ends = [each["certified"] for each in found]
    lower, upper = map(fmean, zip(*ends, strict=True)) if all(ends) else (None, None)
    return {f"{name}_lower": lower, f"{name}_upper": upper}


def _from_data(seeds: Sequence[Row]) -> dict[str, object]:
    row = {"transitions": sum(plan["transitions"] for plan in seeds) // len(seeds), "model": seeds[0]["model"]}
    row |= {"seeds": len(seeds), **_bounds(seeds, "certified"), "estimate": fmean(plan["value"] for plan in seeds)}
    row["estimated_mean"] = fmean(plan["mean"] for plan in seeds)
    if rivals := [plan["against"] for plan in seeds if plan["against"]]:
        row |= {"against_estimate": fmean(rival["value"] for rival in rivals), **_bounds(rivals, "against")}
        row["beaten"] = sum(rival["beaten"] for rival in rivals)
        row["more_data"] = max((rival["more_data"] for rival in rivals if rival["more_data"]), default=None)
    return row


def _against_truth(seeds: Sequence[Row], best: Row) -> dict[str, object]:
    true, direction = [plan["true_value"] for plan in seeds], best["direction"]
    return {
        "true_value": fmean(true),
        "true_mean": fmean(plan["true_mean"] for plan in seeds),
        "optimum": best["bound"],
        "value_lost": direction * shortfall(best["bound"], fmean(true)),
        "value_lost_worst": max(direction * shortfall(best["bound"], value) for value in true),
        "estimate_error": fmean(abs(plan["value"] - best["bound"]) for plan in seeds),
    }


def _caption(found: Sequence[Results], for_tau: bool, delta: float) -> str:
    first = found[0].final
    goal = "the lower-tail CVaR at each τ" if for_tau else f"each objective, of the total {first['signal']}"
    notes = ['The columns "against" are those of the rule that it is compared with.'] * bool(first["against"])
    if first["seed"] is None:
        return " ".join([f"the best policy for {goal}, planned on the known table.", *notes])
    if any(results.known and results.known["value"] != results.known["bound"] for results in found):
        notes.append("The optimum is a bound that no policy beats, so the loss may be less than shown.")
    refuted = {plan["uncertified"]: None for results in found for plan in results.plans if plan["uncertified"]}
    notes += [f"No certificate: {cause}" for cause in refuted]
    text = (
        f"policies for {goal}, planned on the empirical model P̂, with means over seeds. For each seed, with "
        f"probability {1 - delta:g}, the policy's true value and the true optimum both lie between the certified "
        "bounds. The estimate is often too hopeful."
    )
    return " ".join([text, *notes])
