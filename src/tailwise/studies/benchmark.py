"""The study `benchmark`: the default learner on other people's environments, beside the best published results."""

from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

from pydantic import AfterValidator

from tailwise.pipeline.section import Named
from tailwise.pipeline.tables import write_metrics, write_tables
from tailwise.studies.trainings.group import Group, listed
from tailwise.studies.trainings.settings import Runs, with_tasks


class Entry(Runs):
    published: float | None = None  # only ever shown


Benchmark = Annotated[Named[Entry | None], AfterValidator(with_tasks)]


def draw(out: Path, group: Group, entries: dict[str, Entry], _: Any) -> None:
    rows, metrics = [], {}
    for name, runs in group.tasks().items():
        row: dict[str, object] = {"environment": name, "limits": listed(entries[name].limits), "seeds": runs.seeds()}
        row |= dict.fromkeys(("median_reward", "least", "most", "runs_within_limits", "verdicts", "CPU_minutes"))
        if rewards := runs.rewards:
            metrics[name] = {"median_reward": median(rewards), "least": min(rewards), "most": max(rewards)}
            row |= metrics[name] | {"runs_within_limits": f"{runs.feasible} of {len(rewards)}"}
            row["verdicts"] = ", ".join(str(run.get("verdict")) for run in runs.evaluations)
            row["CPU_minutes"] = fmean(record.cpu_seconds for record in runs.records) / 60
        rows.append(row | {"best_published": entries[name].published})
    caption = (
        "The default settings, with the reward and the limits measured on fresh episodes. The last column is not our "
        "measurement: it is the best that others have published, under limits and budgets of their own."
    )
    write_tables(out / "results" / "summary", rows, f"{caption} {group.warning()}")
    write_metrics(out / "results" / "metrics.json", metrics)
