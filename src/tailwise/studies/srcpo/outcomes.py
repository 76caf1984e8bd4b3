"""The tables of how the runs ended, and of whether the paper's claim held."""

import math
from pathlib import Path
from statistics import fmean, variance

from scipy.special import stdtrit

from tailwise.pipeline.tables import Row, write_csv, write_metrics, write_tables
from tailwise.studies.trainings.group import Group, largest_share, listed
from tailwise.studies.trainings.records import Record
from tailwise.studies.trainings.runs import method_title

PROPOSED = "srcpo"
# For each part of the study: its file, and the column that tells its runs apart, beside the method.
_FILES = {"methods": ("summary", None), "measures": ("measures", "spectrum"), "ablation": ("ablation", "state")}


def write_outcomes(study: Group, results: Path) -> None:
    write_csv(results / "status.csv", [_status(place) for place in study.places])
    for part, (name, variant) in _FILES.items():
        if rows := [_run_row(record, variant) for record in study.part(part).records]:
            write_csv(results / f"{name}.csv", rows)
    counts = {"planned": len(study.places)} | {
        name: study.statuses[name] for name in ("missing", "stale", "unverified")
    }
    tasks = study.part("methods").tasks()
    scores = {
        task: {method: _score(group) for method, group in runs.methods().items() if group.records}
        for task, runs in tasks.items()
    }
    write_metrics(results / "metrics.json", {"runs": counts, "tasks": scores})
    if not tasks:
        return
    warning = study.part("methods").warning()
    rows = [
        _method_row(task, method, group) for task, runs in tasks.items() for method, group in runs.methods().items()
    ]
    caption = (
        "Each method on fresh episodes. A run's reward is measured by the task's objective; shown are the mean over "
        "seeds, its 95% interval, and their range. A run keeps its limits up to a share of 1. The last column is the "
        "largest share for the risk from all visited states."
    )
    write_tables(results / "methods", rows, f"{caption} {warning}")
    if any(place.run.method == PROPOSED for place in study.part("methods").places):
        caption = (
            "Does SRCPO earn the most reward among the methods that keep their limits? A method keeps them if every "
            "one of its runs does, on fresh episodes. A lead counts only if its 95% interval over seeds excludes 0."
        )
        write_tables(results / "claims", [claim(task, runs) for task, runs in tasks.items()], f"{caption} {warning}")


def claim(task: str, runs: Group) -> Row:
    """SRCPO wins if it is ahead of each method that keeps its limits. A verdict needs every run, or a broken limit."""
    methods = runs.methods()
    own = methods.pop(PROPOSED)
    rivals = {method_title(name): group for name, group in methods.items() if 0 < group.feasible == len(group.records)}
    leads = {name: interval(own.gains, group.gains) for name, group in rivals.items()}
    if broken := len(own.records) - own.feasible:
        verdict, reason = "did not hold", f"SRCPO broke a limit in {broken} of {len(own.records)} runs"
    elif runs.statuses["missing"] or not methods:
        verdict, reason = "undecided", "some runs are missing" if methods else "no other method is compared"
    elif ahead := [name for name, (_, high) in leads.items() if high < 0]:
        verdict, reason = "did not hold", f"{listed(ahead)} kept the limits and earned more"
    elif level := [name for name, (low, _) in leads.items() if low <= 0]:
        verdict, reason = "no clear winner", f"the seeds do not tell SRCPO from {listed(level)}"
    else:
        verdict, reason = "held", "SRCPO earned more than each" if rivals else "no other method kept its limits"
    return {
        "task": task,
        "claim": verdict + "".join(f" ({status} runs)" for status in ("stale", "unverified") if runs.statuses[status]),
        "why": reason,
        "objective": runs.objective.words,
        "SRCPO_reward": fmean(own.values) if own.records else None,
        "others_within_limits": listed(f"{name} {fmean(group.values):.2f}" for name, group in rivals.items()),
        "SRCPO's_lead": listed(f"{name} {_shown(lead)}" for name, lead in leads.items()),
        "steps": runs.steps(),
        "runs": f"{len(runs.records)} of {len(runs.places)}",
    }


def interval(*samples: list[float]) -> tuple[float, float]:
    """The 95% interval of a mean (Student's), or of the first mean less the second (Welch's). One seed gives none."""
    if min(map(len, samples)) < 2:
        return -math.inf, math.inf
    centre = fmean(samples[0]) - sum(map(fmean, samples[1:]))
    errors = [variance(sample) / len(sample) for sample in samples]
    spread = sum(error**2 / (len(sample) - 1) for error, sample in zip(errors, samples, strict=True))
    margin = float(stdtrit(sum(errors) ** 2 / spread, 0.975)) * math.sqrt(sum(errors)) if spread else 0.0
    return centre - margin, centre + margin


def _shown(ends: tuple[float, float]) -> str:
    return "needs two seeds" if math.isinf(ends[0]) else f"({ends[0]:.2f} to {ends[1]:.2f})"


def _score(group: Group) -> dict[str, object]:
    return {"reward": fmean(group.rewards), "runs": len(group.records), "feasible": group.feasible}


def _status(place: Record) -> Row:
    return {"run": place.run.name, "status": place.status, "changed": place.changes if place.exists else None}


def _method_row(task: str, method: str, group: Group) -> Row:
    rewards = group.values
    visited = [cost["visited_risk"] / cost["limit"] for run in group.evaluations for cost in run["costs"].values()]
    return {
        "task": task,
        "method": method_title(method),
        "steps": group.steps(),
        "seeds": group.seeds(),
        "objective": group.objective.words,
        "reward": fmean(rewards) if rewards else None,
        "interval": _shown(interval(rewards)),
        "least": min(rewards, default=None),
        "most": max(rewards, default=None),
        "runs_within_limits": f"{group.feasible} of {len(rewards)}" if rewards else None,
        "largest_share_of_a_limit": max(map(largest_share, group.evaluations), default=None),
        "from_all_states": max(visited, default=None),
    }


def _run_row(record: Record, variant: str | None) -> Row:
    run, found = record.run, record.evaluation
    row: dict[str, object] = {
        "task": run.series.task,
        "method": run.method,
        **({variant: run.series.variant} if variant else {}),
    }
    row |= {"seed": run.seed, "steps": found["steps"], "reward": found["reward"], "value": found.get("value")}
    row |= {"feasible": str(found["feasible"]).lower(), "passed_validation": str(found["safe"]).lower()}
    row["verdict"] = found.get("verdict")
    row |= dict(zip(("reward_low", "reward_high"), found["reward_interval"], strict=True))
    row |= {name: found[name] for name in ("episodes", "steps_run", "policy_steps")}
    row["status"] = record.status
    for name, cost in found["costs"].items():
        for value in ("risk", "rate"):
            row[f"{name}_{value}"] = cost[value]
            row[f"{name}_{value}_low"], row[f"{name}_{value}_high"] = cost[f"{value}_interval"]
            row[f"{name}_{value}_limit"] = cost["limit" if value == "risk" else "rate_limit"]
        row[f"{name}_visited_risk"] = cost["visited_risk"]
    return row
