"""The rows and metrics that the paper's tables and users' tables share."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from tailwise.pipeline.reward_free.records import MODELS, Result, Row, by_budget, known, read_records, shortfall

HEADINGS = {
    "tau": "τ",
    "model": "P̂",
    "optimum": "optimum on P",
    "optimum_at_most": "optimum at most",
    "certified_lower": "certified lower",
    "certified_upper": "certified upper",
    "estimate": "estimate on P̂",
    "estimated_mean": "mean return on P̂",
    "true_cvar": "true CVaR",
    "true_mean": "true mean return",
    "cvar_lost": "CVaR lost",
    "cvar_lost_worst": "CVaR lost, worst seed",
    "estimate_error": "error of estimate",
}


def read_results(evaluations: Sequence[Path]) -> list[list[Result]]:
    """The results of each τ."""
    return [read_records(folder, Result) for folder in evaluations]


def rows_of(results: Sequence[Result]) -> list[Row]:
    """One row for each budget and model, with means over the seeds; or one for the plan on the true table."""
    best = known(results)
    if groups := by_budget(results):
        return [_from_data(seeds) | (_against_truth(seeds, best) if best else {}) for seeds in groups]
    return [{"tau": best.tau, "cvar": best.cvar, "optimum_at_most": best.upper, "mean": best.mean}] if best else []


def _from_data(seeds: Sequence[Result]) -> Row:
    lowers, uppers = zip(*(result.certified for result in seeds if result.certified), strict=True)
    return {
        "tau": seeds[0].tau,
        "transitions": sum(result.transitions or 0 for result in seeds) // len(seeds),
        "model": MODELS[seeds[0].smooth],
        "seeds": len(seeds),
        "certified_lower": fmean(lowers),
        "certified_upper": fmean(uppers),
        "estimate": fmean(result.cvar for result in seeds),
        "estimated_mean": fmean(result.mean for result in seeds),
    }


def _against_truth(seeds: Sequence[Result], best: Result) -> Row:
    true = [result.true_cvar for result in seeds if result.true_cvar is not None]
    return {
        "true_cvar": fmean(true),
        "true_mean": fmean(result.true_mean for result in seeds if result.true_mean is not None),
        "optimum": best.upper,
        "cvar_lost": shortfall(best.upper, fmean(true)),
        "cvar_lost_worst": shortfall(best.upper, min(true)),
        "estimate_error": fmean(abs(result.cvar - best.upper) for result in seeds),
    }


def metrics_of(rows: Sequence[Row]) -> dict[str, object]:
    """The chief numbers of each τ at the largest budget. DVC splits keys at dots, so these have none."""
    chief = ("cvar", "mean", "transitions", "certified_lower", "certified_upper", "estimate", "true_cvar", "cvar_lost")
    return {f"tau_{row['tau']:g}".replace(".", "_"): {key: row[key] for key in chief if key in row} for row in rows}
