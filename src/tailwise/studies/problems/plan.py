"""The rules `plan` and `evaluate`. Each hands on a row for each policy: the true table's, then each dataset's."""

from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.pipeline.store import read_json, write_json
from tailwise.pipeline.tables import Row
from tailwise.studies.problems.cases import Case, Goal, measure_of
from tailwise.studies.problems.explore import datasets_in
from tailwise.tabular.certificates.from_data import DEFAULT_PLANNER
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.evaluation import Evaluation
from tailwise.tabular.policy import Policy
from tailwise.tasks.questions import LOGGED, Answer


def best_policies(
    out: Path, case: Case, goal: Goal, empirical: Path | None, planners: list[str], against: Any, policy_table: bool
) -> None:
    """`against` is the file of a rule, or "logged". `policy_table` writes the first seed's policies as CSV too."""
    rows: list[Row] = []

    def keep(answer: Answer, name: str, as_table: bool, **origin: Any) -> None:
        (plan,), file = answer.plans, out / "policies" / f"{name}.npz"
        plan.policy.save(file)
        if as_table:
            plan.save(file.with_suffix(".csv"))
        row = {key: getattr(plan, key) for key in ("value", "bound", "mean", "certified", "uncertified")} | origin
        row |= {"goal": goal, "signal": plan.objective.signal, "direction": plan.objective.direction}
        row |= {"unfinished": None if empirical else plan.unfinished, "against": next(iter(answer.rivals), None)}
        rows.append(row | {"policy": file.as_posix()})

    with case.reading():
        if case.is_known:
            answer = case.plan([goal], against=None if against == LOGGED else against)
            keep(answer, "known", policy_table and not empirical, seed=None)
        datasets = list(datasets_in(empirical)) if empirical else []
        for budget, seed, file in datasets:
            origin = {
                "seed": seed,
                "budget": budget,
                "dataset": str(file),
                "transitions": Dataset.load(file).transitions,
            }
            for planner in planners or [DEFAULT_PLANNER]:
                answer = case.plan([goal], file, against=against, planner=planner)
                keep(answer, f"{planner}-{file.stem}", policy_table and seed == datasets[0][1], model=planner, **origin)
    if not rows:
        raise TailwiseError(f"{case.problem and case.problem.spec} has no table to plan on: give `explore` or `logs`.")
    write_json(out / "plans.json", rows)


def true_values(out: Path, case: Case, plans: Path) -> None:
    """Add what each policy achieves on the true table, where that is known."""
    rows = read_json(plans / "plans.json")
    with case.reading():
        for row in rows if case.is_known else ():
            true = evaluation_of(row, case)
            row |= {"true_value": true.value(measure_of(row["goal"])), "true_mean": true.mean}
    write_json(out / "values.json", rows)


def evaluation_of(row: Row, case: Case) -> Evaluation:
    """A row's policy on the true table or, where that is not known, on the model that it was planned on."""
    if case.is_known:
        return case.evaluate(Policy.load(row["policy"]))
    return case.plan([row["goal"]], row["dataset"], planner=row["model"], certify=False).plans[0].evaluation
