"""The tables of networks, hyperparameters and training time, from what the runs themselves recorded."""

from pathlib import Path
from statistics import fmean

from tailwise.pipeline.tables import Row, write_tables
from tailwise.studies.trainings.group import Group, listed
from tailwise.studies.trainings.runs import method_title

_MOST_LISTED = 4


def write_setups(compared: Group, results: Path) -> None:
    if not compared.records:
        return
    warning = compared.warning()
    networks: list[Row] = []
    times: list[Row] = []
    for task, runs in compared.tasks().items():
        for method, group in runs.methods().items():
            names = {"task": task, "method": method_title(method)}
            networks += [names | row for row in _networks(group)]
            times.append(names | _time(group))
    caption = "The networks that were trained: units in each layer, from input to output, with leaky ReLUs between."
    write_tables(results / "networks", networks, f"{caption} {warning}")
    caption = "CPU time of one training, with its simulation and validations, summed over resumes: the mean over seeds."
    write_tables(results / "timing" / "training-time", times, f"{caption} {warning}", {"cpu_minutes": "CPU minutes"})
    caption = "The settings that the runs used. A pair runs from the start of training to its end."
    settings = [row for method, runs in compared.methods().items() for row in _settings(method, runs)]
    write_tables(results / "hyperparameters", settings, f"{caption} {warning}")


def _networks(group: Group) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for run in group.evaluations:
        for name, network in run["networks"].items():
            row = {
                "network": name.partition(".")[0].replace("_", " "),
                "copies": network["copies"],
                "layers": "–".join(map(str, network["layers"])),
            }
            if (row := row | {"parameters": network["parameters"]}) not in rows:
                rows.append(row)
    return rows


def _time(group: Group) -> dict[str, object]:
    timed = [record for record in group.records if record.attempts]
    seconds = [record.cpu_seconds for record in timed]
    steps = sum(record.evaluation["steps_run"] for record in timed)
    return {
        "steps": group.steps(),
        "seeds": group.seeds(),
        "cpu_minutes": fmean(seconds) / 60 if timed else None,
        "steps_per_second": round(steps / sum(seconds)) if timed else None,
        "processor": listed(attempt["processor"] for record in timed for attempt in record.attempts),
    }


def _settings(method: str, runs: Group) -> list[Row]:
    """A row for each setting and a column for each task. Stale runs can put several values in a cell."""
    tasks = {task: [run["settings"] for run in group.evaluations] for task, group in runs.tasks().items()}
    names = dict.fromkeys(name for seeds in tasks.values() for settings in seeds for name in settings)
    return [
        {"method": method_title(method), "setting": name}
        | {
            task: " or ".join(dict.fromkeys(_shown(settings.get(name)) for settings in seeds)) or "missing"
            for task, seeds in tasks.items()
        }
        for name in names
        if name != "method"
    ]


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) if len(value) <= _MOST_LISTED else f"{len(value)} values"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
