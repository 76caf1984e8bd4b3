"""The figures that need only the records."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from tailwise.plots.comparison import Block, curve_rows, outcomes
from tailwise.plots.measures import Level, risk_measures
from tailwise.plots.style import save_both
from tailwise.studies.srcpo.settings import DeepStudy
from tailwise.studies.trainings.group import Group, largest_share, listed
from tailwise.studies.trainings.runs import Run, method_title

_FAMILY_NAMES = {"cvar": "CVaR"}


def draw_figures(study: Group, settings: DeepStudy, figures: Path) -> None:
    compared = study.part("methods")
    for name, shown in compared.by(lambda run: settings.compared[run.series.task].figure).items():
        save_both(curve_rows(_task_blocks(shown), "The methods in training", shown.warning()), figures / name)
    if compared.places:
        drawn = outcomes(_task_blocks(compared), "The methods' policies", compared.warning())
        save_both(drawn, figures / "outcomes")
    if settings.measures:
        _draw_measures(study.part("measures"), settings.measures.cost, figures)
    if (ablated := study.part("ablation")).places:
        block = _block(ablated.places[0].run.series.task, ablated, lambda run: run.series.variant)
        title = "SRCPO with the cost-augmented state, and with the plain one"
        save_both(curve_rows([block], title, ablated.warning()), figures / "ablation")


def _task_blocks(compared: Group) -> list[Block]:
    tasks = compared.tasks()
    return [_block(task, runs, lambda run: method_title(run.method)) for task, runs in tasks.items()]


def _block(title: str, runs: Group, label: Callable[[Run], str]) -> Block:
    groups = {f"{name}: {group.seeds()}": group for name, group in runs.by(label).items()}
    costs = runs.evaluations[0]["costs"] if runs.records else {}
    return Block(
        f"{title}, {runs.steps()}",
        {name: (cost["limit"], cost["rate_limit"]) for name, cost in costs.items()},
        {
            name: [pd.read_csv(file) for record in group.records if (file := record.curve(costs))]
            for name, group in groups.items()
        },
        {name: [(largest_share(run), run["reward"]) for run in group.evaluations] for name, group in groups.items()},
    )


def _family(run: Run) -> str:
    kind = run.series.variant.partition(":")[0]
    return _FAMILY_NAMES.get(kind, kind.capitalize())


def _level(run: Run) -> str:
    return run.series.variant.partition(":")[2]


def _draw_measures(measured: Group, cost: str, figures: Path) -> None:
    task, families = measured.places[0].run.series.task, measured.by(_family)
    blocks = [_block(name, runs, lambda run: f"{_family(run)} {_level(run)}") for name, runs in families.items()]
    title = f"SRCPO on {task}, by risk measure and level"
    save_both(curve_rows(blocks, title, measured.warning()), figures / "figure8")

    levels = {
        name: [_distributions(name, level, group, cost) for level, group in runs.by(_level).items()]
        for name, runs in families.items()
    }
    episodes = listed(run["episodes"] for run in measured.evaluations)
    title += f": {measured.steps()}" + f", {episodes} fresh episodes for each seed" * bool(episodes)
    limit = next((run["costs"][cost]["rate_limit"] for run in measured.evaluations if cost in run["costs"]), None)
    save_both(risk_measures(levels, limit, title, measured.warning()), figures / "figure4")


def _distributions(family: str, level: str, group: Group, cost: str) -> Level:
    """Of the cost whose spectrum is varied, which a stale run may lack."""
    records = [record for record in group.records if cost in record.evaluation["costs"]]
    rates = [pd.read_csv(record.folder / "episodes.csv")[f"{cost}_rate"].to_numpy() for record in records]
    rewards = [record.evaluation["reward"] for record in records]
    label = f"{family} {level}: {group.seeds()}"
    if broken := [record.run.seed for record in records if not record.evaluation["feasible"]]:
        label += f"\nover a limit: seed {listed(broken)}"
    return Level(level, label, rewards, rates)
