"""The rule `plot`, for any problem."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from tailwise.pipeline.store import slug
from tailwise.pipeline.tables import Row
from tailwise.plots.returns import return_distribution, trade_off
from tailwise.plots.style import save_both
from tailwise.studies.problems.plan import evaluation_of
from tailwise.studies.problems.settings import Case
from tailwise.studies.problems.tables import Results
from tailwise.tabular.evaluation import Evaluation


def run(out: Path, problem: str, cases: dict[str, Case], evaluations: dict[str, list[Path]]) -> None:
    """For each reward: the distribution of the return at each τ, and the trade-off between mean and CVaR."""
    for reward, folders in evaluations.items():
        chosen = [Results(folder).final for folder in folders]
        folder, name = out / "figures" / slug(problem) / slug(reward), f"{problem}, {reward}"
        shown = draw_returns(folder / "returns", name, cases[reward], chosen)
        title = f"{name}: mean and CVaR of the policy for each τ\nRight: {_subject(chosen[0])}"
        save_both(
            trade_off([SimpleNamespace(**row, cvar=row["value"]) for row in chosen], title, shown), folder / "trade-off"
        )


def draw_returns(stem: Path, name: str, case: Case, chosen: Sequence[Row]) -> dict[float, Evaluation]:
    shown = {row["tau"]: evaluation_of(row, case) for row in chosen}
    certified = {row["tau"]: row["certified"] for row in chosen if row["certified"]}
    save_both(return_distribution(shown, f"{name}: {_subject(chosen[0])}", certified), stem)
    return shown


def _subject(row: Row) -> str:
    planned = "the known table" if row["seed"] is None else f"{row['transitions']:,} transitions"
    return f"{'true' if 'true_value' in row else 'estimated'} returns of the policies planned on {planned}"
