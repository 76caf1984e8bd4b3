"""The reports of the study `policies`: each entry's best policy, with a film of it, its curves, and one table."""

import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.publish import Publication
from tailwise.pipeline.tables import Row, write_metrics, write_tables
from tailwise.plots.style import save_both
from tailwise.plots.training import training_curves
from tailwise.studies.trainings.group import Group
from tailwise.studies.trainings.records import POLICY, Record
from tailwise.studies.trainings.runs import method_title

_OF_RUN = ("seed", "steps", "policy_steps", "safe", "verdict", "episodes", "feasible", "reward", "value")


def draw(out: Path, group: Group, _: Any, now: Publication) -> None:
    rows: list[Row] = []
    metrics: dict[str, dict[str, object]] = {}
    for name, runs in group.tasks().items():
        for run in runs.evaluations:
            costs = {cost: {key: found[key] for key in ("risk", "rate")} for cost, found in run["costs"].items()}
            chief = {key: run[key] for key in ("reward", "value", "feasible", "safe") if key in run}
            metrics.setdefault(name, {})[f"seed {run['seed']}"] = chief | costs
            shared = {"task": name} | {key: run.get(key) for key in _OF_RUN}
            rows += [shared | _of_cost(*item) for item in run["costs"].items()] or [shared]
        if runs.records:
            _draw_curves(out, store.slug(name), runs)
            _ship(out, store.slug(name), runs, now)
    if rows:
        caption = "Each run's policy on fresh episodes. Risks are of the upper tail, with 95% intervals."
        write_tables(out / "results" / "summary", rows, f"{caption} {group.warning()}", {"value": "objective"})
    write_metrics(out / "results" / "metrics.json", metrics)


def draw_or_keep(draw: Callable[[Path], object], path: Path, published: Path) -> None:
    """Draw a picture of a simulator at `path`. Without its libraries, the one in the folder `published` stays."""
    try:
        draw(path)
    except ModuleNotFoundError as error:
        print(f"{path.name} is left as it was: it needs {error.name}, of the extra `legged`.", file=sys.stderr)
        for file in published.glob(f"{path.stem}.*"):
            if path.suffix in ("", file.suffix):
                store.write_bytes(path.with_name(file.name), file.read_bytes())
    except TailwiseError as error:  # a user's environment need not draw itself
        print(f"There is no {path.name}. {error}", file=sys.stderr)


def film_of(record: Record, path: Path) -> int:
    """Film the first episode of a run's evaluation, whatever happens in it. Returns the milliseconds of a frame."""
    from tailwise.deep.film import film
    from tailwise.deep.policy import DeepPolicy, UnsafePolicyWarning

    entry = record.run.series.entry
    with warnings.catch_warnings(action="ignore", category=UnsafePolicyWarning):  # the reports say so
        film(DeepPolicy.load(record.folder), task := entry.source().load(), path, entry.evaluation_seed)
    return task.shot.milliseconds


def _of_cost(name: str, cost: Any) -> dict[str, object]:
    low, high = cost["risk_interval"]
    row = {"cost": name, "risk": cost["risk"], "risk_low": low, "risk_high": high}
    return row | {key: cost.get(key) for key in ("limit", "rate", "rate_limit", "visited_risk")}


def _draw_curves(out: Path, name: str, runs: Group) -> None:
    first, tracks = runs.records[0], {}
    limits = {cost: (found["limit"], found["rate_limit"]) for cost, found in first.evaluation["costs"].items()}
    for record in runs.records:
        if (curve := record.curve(limits)) is not None:
            tracks[Group([record]).seeds() + ("" if record.evaluation["safe"] else " (not shown safe)")] = pd.read_csv(
                curve
            )
            store.write_bytes(out / "results" / name / f"curve-seed-{record.run.seed}.csv", curve.read_bytes())
    title = f"{method_title(first.run.method)} on {first.run.series.entry.task}"
    save_both(training_curves(tracks, limits, title), out / "figures" / name)


def _ship(out: Path, name: str, runs: Group, now: Publication) -> None:
    """The choice rests on validation alone, so that the evaluation episodes stay fresh. Stale runs come last."""
    candidates = [record for record in runs.records if (record.folder / POLICY).exists()]
    if not candidates:
        return
    best = max(candidates, key=lambda record: (record.status != "stale", record.evaluation.get("merit", [])))
    policy, (results, figures), film = (best.folder / POLICY).read_bytes(), now.folders, f"{name}.gif"
    store.write_bytes(out / "results" / name / POLICY, policy)
    shipped = results / name / POLICY
    if shipped.exists() and shipped.read_bytes() == policy and (figures / film).exists():
        shutil.copyfile(figures / film, out / "figures" / film)
    else:
        draw_or_keep(lambda path: film_of(best, path), out / "figures" / film, figures)
