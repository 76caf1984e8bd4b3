"""What training some runs will cost, from measured speeds alone."""

import csv
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from tailwise.errors import TailwiseError
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.trainings.checks import check_values
from tailwise.studies.trainings.group import Group
from tailwise.studies.trainings.runs import Run

Pair = tuple[str, str]  # a task and a method


def announce(settings: DeepStudy, runs: Sequence[Run], study: Group) -> None:
    """Before `runs` are trained, and in a dry run too."""
    settings.check_names()
    check_values(runs)
    print(estimate(runs, settings.speeds, study), file=sys.stderr)


def estimate(runs: Sequence[Run], speeds: Path | None, study: Group) -> str:
    """A table by task and method, and the total. Speeds come from the file, or else from the study's records."""
    per_step = _measured(speeds) if speeds else _recorded(study)
    counts = Counter((run.series.task, run.method) for run in runs)
    steps = {(run.series.task, run.method): run.series.entry.settings["steps"] for run in runs}
    hours = {pair: count * steps[pair] * per_step[pair] / 3600 for pair, count in counts.items() if pair in per_step}
    rows = [(*pair, count, steps[pair], hours.get(pair)) for pair, count in counts.items()]
    headings = ("task", "method", "trainings", "steps each", "CPU hours")
    lines = [tabulate(rows, headings, intfmt=",", floatfmt=",.2f", missingval="not measured"), ""]
    if timed := sum(counts[pair] for pair in hours):
        origin = f"the speeds in {speeds}" if speeds else "the speeds of the recorded runs"
        lines.append(f"Estimated cost: {sum(hours.values()):,.1f} CPU hours for {timed} trainings, at {origin}.")
    if timed < len(runs):
        lines.append(f"No speed has been measured for {len(runs) - timed} of the {len(runs)} trainings.")
    return "\n".join([*lines, ""])


def _measured(file: Path) -> dict[Pair, float]:
    try:
        rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
        return {(row["task"], row["method"]): float(row["cpu_seconds"]) / float(row["steps"]) for row in rows}
    except (ValueError, LookupError, TypeError, ZeroDivisionError, csv.Error) as error:
        raise TailwiseError(
            f"{file} must have the comma-separated columns task, method, steps and cpu_seconds, as "
            "benchmarks/paper_speeds.py writes them."
        ) from error


def _recorded(study: Group) -> dict[Pair, float]:
    seconds: dict[Pair, float] = defaultdict(float)
    steps: dict[Pair, int] = Counter()
    for record in study.records:
        if record.attempts:
            seconds[record.run.series.task, record.run.method] += record.cpu_seconds
            steps[record.run.series.task, record.run.method] += record.evaluation["steps_run"]
    return {pair: seconds[pair] / steps[pair] for pair in steps}
