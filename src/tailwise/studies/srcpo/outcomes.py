"""The tables of how the runs ended, and of whether the paper's claim held."""

from pathlib import Path
from statistics import fmean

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
        "Each method on fresh episodes: the mean and range over seeds. A run keeps its limits up to a share of 1. "
        "The last column is the largest share for the risk from all visited states, which the limits leave free."
    )
    write_tables(results / "methods", rows, f"{caption} {warning}")
    if any(place.run.method == PROPOSED for place in study.part("methods").places):
        caption = (
            "Does SRCPO earn the most reward among the methods that keep their limits? A method keeps them if every "
            "one of its runs does, on fresh episodes. Rewards are means over seeds."
        )
        write_tables(results / "claims", [claim(task, runs) for task, runs in tasks.items()], f"{caption} {warning}")


def claim(task: str, runs: Group) -> Row:
    """A verdict needs every run of the task, unless no missing run could change it."""
    methods = runs.methods()
    own = methods.pop(PROPOSED)
    keeping = {
        method: group for method, group in methods.items() if group.records and _kept(group) == len(group.records)
    }
    rival = max(keeping, key=lambda method: _reward(keeping[method]), default=None)
    if not own.records:
        settled, held, reason = False, False, "SRCPO has no run yet"
    elif broken := len(own.records) - _kept(own):
        settled, held, reason = True, False, f"SRCPO broke a limit in {broken} of {len(own.records)} runs"
    elif rival is None:
        settled, held = not _missing(runs), True
        others = any(group.records for group in methods.values())
        reason = "no other method kept its limits" if others else "no other method has a run"
    else:
        held = _reward(own) >= _reward(keeping[rival])
        settled = not (_missing(runs) if held else _missing(own) or _missing(keeping[rival]))
        reason = f"{method_title(rival)} kept its limits and earned {'no more' if held else 'more'}"
        ours, theirs = own.rewards, keeping[rival].rewards
        if min(len(ours), len(theirs)) == 1:
            reason += ", on a single seed"
        elif max(min(ours), min(theirs)) <= min(max(ours), max(theirs)):
            reason += ", but their seeds overlap"
    if not methods:
        settled = settled and not held
    verdict = ("held" if held else "did not hold") if settled else "undecided"
    return {
        "task": task,
        "claim": verdict + "".join(f" ({status} runs)" for status in ("stale", "unverified") if runs.statuses[status]),
        "why": reason if settled or not own.records else f"so far, {reason}",
        "SRCPO_reward": _reward(own) if own.records else None,
        "others_within_limits": listed(f"{method_title(name)} {_reward(group):.2f}" for name, group in keeping.items()),
        "steps": runs.steps(),
        "runs": f"{len(runs.records)} of {len(runs.places)}",
    }


def _missing(group: Group) -> int:
    return group.statuses["missing"]


def _reward(group: Group) -> float:
    return fmean(group.rewards)


def _kept(group: Group) -> int:
    return sum(run["feasible"] for run in group.evaluations)


def _score(group: Group) -> dict[str, object]:
    return {"reward": _reward(group), "runs": len(group.records), "feasible": _kept(group)}


def _status(place: Record) -> Row:
    return {"run": place.run.name, "status": place.status, "changed": place.changes if place.exists else None}


def _method_row(task: str, method: str, group: Group) -> Row:
    rewards = group.rewards
    visited = [cost["visited_risk"] / cost["limit"] for run in group.evaluations for cost in run["costs"].values()]
    return {
        "task": task,
        "method": method_title(method),
        "steps": group.steps(),
        "seeds": group.seeds(),
        "reward": fmean(rewards) if rewards else None,
        "least": min(rewards, default=None),
        "most": max(rewards, default=None),
        "runs_within_limits": f"{_kept(group)} of {len(rewards)}" if rewards else None,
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
    row |= {"seed": run.seed, "steps": found["steps"], "reward": found["reward"]}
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
