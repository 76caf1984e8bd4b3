"""The rules `plan` and `evaluate`. Each hands on a row for each policy: the true table's, then each dataset's."""

from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline.store import read_json, write_json
from tailwise.pipeline.tables import Row
from tailwise.studies.problems.explore import dataset_path, datasets_in
from tailwise.studies.problems.settings import Case
from tailwise.tabular.certificates import empirical_model, plan_from_data
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation import Evaluation, evaluate
from tailwise.tabular.planning import Plan, plan
from tailwise.tabular.policy import Policy

MODELS = {False: "raw", True: "smoothed"}  # the empirical model, by whether it is smoothed


def best_policies(out: Path, case: Case, tau: float, empirical: Path | None, delta: float, smooth: list[bool]) -> None:
    rows: list[Row] = []

    def keep(made: Plan, name: str, **origin: Any) -> None:
        made.policy.save(file := out / "policies" / f"{name}.npz")
        values = {key: getattr(made, key) for key in ("tau", "certified", "value", "bound", "mean")}
        rows.append(values | origin | {"policy": file.as_posix()})

    if model := case.truth():
        keep(plan(model, tau=tau, **case.options.model_dump()), "known", seed=None)
    if empirical:
        rewards = case.reward.load()
        for budget, seed, data in datasets_in(empirical):
            for smoothed in smooth:
                made = plan_from_data(data, rewards, tau, delta=delta, smooth=smoothed, **case.options.model_dump())
                origin = {"seed": seed, "budget": budget, "model": MODELS[smoothed], "transitions": data.transitions}
                dataset = dataset_path(empirical, budget, seed)
                keep(made, f"{MODELS[smoothed]}-{dataset.stem}", dataset=dataset.as_posix(), **origin)
    if not rows:
        raise TailwiseError(f"{case.problem and case.problem.spec} has no table to plan on: give `explore` or `logs`.")
    write_json(out / "plans.json", rows)


def true_values(out: Path, case: Case, plans: Path) -> None:
    """Add what each policy achieves on the true table, where that is known."""
    truth, rows = case.truth(), read_json(plans / "plans.json")
    for row in rows if truth else ():
        true = evaluate(Policy.load(row["policy"]), truth)
        row |= {"true_value": true.cvar(row["tau"]), "true_mean": true.mean}
    write_json(out / "values.json", rows)


def evaluation_of(row: Row, case: Case) -> Evaluation:
    """A row's policy on the true table or, where that is not known, on its own empirical model."""
    smooth, horizon = row.get("model") == MODELS[True], case.options.horizon
    model = case.truth() or empirical_model(Dataset.load(row["dataset"]), case.reward.load(), horizon, smooth=smooth)
    return evaluate(Policy.load(row["policy"]), model)
