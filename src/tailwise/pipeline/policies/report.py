"""The tables, metrics and training curves of the deep policies."""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from tailwise.pipeline.policies.origin import ORIGIN, write_origins
from tailwise.pipeline.policies.titles import method_title
from tailwise.pipeline.tables import write_metrics, write_tables
from tailwise.plots.style import save_both
from tailwise.plots.training import training_curves


def _evaluation(folder: Path) -> Any:
    return json.loads((folder / "evaluation.json").read_bytes())


def tables(out: Path, evaluated: dict[str, list[Path]], jobs: dict[str, list[Path]]) -> None:
    rows: list[dict[str, object]] = []
    metrics: dict[str, dict[str, object]] = {task: {} for task in evaluated}
    for task, folders in evaluated.items():
        for run in map(_evaluation, folders):
            shared = {
                name: run[name] for name in ("seed", "steps", "policy_steps", "safe", "episodes", "feasible", "reward")
            }
            risks = {name: {key: cost[key] for key in ("risk", "rate")} for name, cost in run["costs"].items()}
            metrics[task][f"seed {run['seed']}"] = {name: run[name] for name in ("reward", "feasible", "safe")} | risks
            for name, cost in run["costs"].items():
                low, high = cost["risk_interval"]
                row = {"task": task, **shared, "cost": name, "risk": cost["risk"], "risk_low": low, "risk_high": high}
                rows.append(row | {key: cost[key] for key in ("limit", "rate", "rate_limit", "visited_risk")})
    caption = "Each run's policy on fresh episodes. Risks are of the upper tail, with 95% intervals."
    write_tables(out / "results" / "summary", rows, caption, {"safe": "passed validation"})
    write_metrics(out / "results" / "metrics.json", metrics)
    write_origins(out / "results" / ORIGIN, jobs)


def curves(out: Path, name: str, trained: list[Path], evaluated: list[Path]) -> None:
    runs, tracks = list(map(_evaluation, evaluated)), {}
    (out / "results" / name).mkdir(parents=True)
    for run, folder in zip(runs, trained, strict=True):
        # A run shorter than one episode has no curve.
        if (curve := folder / "curve.csv").exists():
            shutil.copyfile(curve, out / "results" / name / f"curve-seed-{run['seed']}.csv")
            tracks[f"seed {run['seed']}" + ("" if run["safe"] else " (unsafe)")] = pd.read_csv(curve)
    limits = {cost: (found["limit"], found["rate_limit"]) for cost, found in runs[0]["costs"].items()}
    title = f"{method_title(runs[0]['settings']['method'])} on {runs[0]['task']['name']}"
    save_both(training_curves(tracks, limits, title), out / "figures" / name)
