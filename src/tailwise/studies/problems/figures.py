"""The rules `plot` and `frontier`, for any problem."""

import math
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tailwise.pipeline.store import slug
from tailwise.pipeline.tables import Row, write_csv
from tailwise.plots.returns import comparison, frontier_plot, return_distribution, trade_off
from tailwise.plots.style import save_both
from tailwise.risk import Objective
from tailwise.studies.problems.cases import Case, measure_of
from tailwise.studies.problems.plan import evaluation_of
from tailwise.studies.problems.tables import Results, label
from tailwise.tabular import planning
from tailwise.tabular.evaluation import Evaluation
from tailwise.tasks.questions import LOGGED, load_policy


def run(out: Path, problem: str, cases: dict[str, Case], evaluations: dict[str, list[Path]], against: Any) -> None:
    """For each reward: the distribution of the total under each policy, and how mean and CVaR move with τ."""
    for reward, case in cases.items():
        chosen = [Results(folder).final for folder in evaluations[reward]]
        folder, name = out / "figures" / slug(problem) / slug(reward), f"{problem}, {reward}"
        with case.reading():
            shown = draw_returns(folder / "returns", name, case, chosen)
            for goal, evaluation in shown.items():
                if rules := _rules(case, against, goal):
                    figure = comparison(
                        measure_of(goal), {"the plan": evaluation} | rules, f"{name}: the plan and the rule"
                    )
                    save_both(figure, folder / f"against-{label(goal)}")
        plans: list[Any] = [SimpleNamespace(**row, tau=row["goal"], cvar=row["value"]) for row in chosen]
        if plans := [plan for plan in plans if not isinstance(plan.tau, str)]:
            title = f"{name}: mean and CVaR of the policy for each τ\nRight: {_subject(chosen[0])}"
            save_both(trade_off(plans, title, shown), folder / "trade-off")


def frontier(out: Path, problem: str, reward: str, case: Case, evaluated: Path, against: Any) -> None:
    """The best mean for each CVaR at the evaluated policy's τ: on the true table, or else on that policy's model."""
    row, place = Results(evaluated).final, Path(slug(problem), slug(reward), "frontier")
    with case.reading():
        shown, rules = evaluation_of(row, case), _rules(case, against, row["goal"])
    found = planning.frontier(
        shown.model, case.horizon or math.inf, row["goal"], minimise=shown.signal, **case.settings
    )
    points = [{"cvar": point.cvar, "mean": point.mean, "gap": found.gap} for point in found.points]
    write_csv(out / "results" / place.with_suffix(".csv"), points)
    title = f"{problem}, {reward}: the frontier{'' if case.is_known else ', estimated from the data'}"
    save_both(frontier_plot(found, rules, title), out / "figures" / place)


def draw_returns(stem: Path, name: str, case: Case, chosen: Sequence[Row]) -> dict[Any, Evaluation]:
    shown = {row["goal"]: evaluation_of(row, case) for row in chosen}
    keys = [Objective(goal, each.signal) if isinstance(goal, str) else goal for goal, each in shown.items()]
    certified = {key: row["certified"] for key, row in zip(keys, chosen, strict=True) if row["certified"]}
    title = f"{name}: {_subject(chosen[0])}"
    save_both(return_distribution(dict(zip(keys, shown.values(), strict=True)), title, certified), stem)
    return shown


def _rules(case: Case, against: str | None, goal: float | str) -> dict[str, Evaluation]:
    """The user's rule, where there is a true table to evaluate it on."""
    if against in (None, LOGGED) or not case.is_known:
        return {}
    return {Path(str(against)).name: case.evaluate(load_policy(str(against), measure_of(goal)))}


def _subject(row: Row) -> str:
    planned = "the known table" if row["seed"] is None else f"{row['transitions']:,} transitions"
    return f"{'true' if 'true_value' in row else 'estimated'} returns of the policies planned on {planned}"
