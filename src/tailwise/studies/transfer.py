"""The study `transfer`: the same policies on our navigation tasks and on the real Safety-Gymnasium."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from tailwise.errors import TailwiseError
from tailwise.pipeline import store
from tailwise.pipeline.section import Section, Sweep, Whole
from tailwise.pipeline.tables import write_metrics, write_tables
from tailwise.tasks.control import load_task

_CAPTION = (
    "Each policy's mean return and episode cost, with standard errors (SE), on our tasks and on Safety-Gymnasium "
    "1.0.0, over {episodes} episodes on each. They agree if ours is within 10% of the real one, or within two standard "
    "errors of their difference. The risks are the CVaR at 0.75 of the discounted cost, from the start and from all "
    "states."
)


class Transfer(Section):
    tasks: Sweep[Literal["point-goal", "car-goal", "point-button", "car-button"]]
    policies: Sweep[Literal["scripted", "trained"]] = Field(["scripted", "trained"])
    episodes: Annotated[Whole, Field(ge=2)] = 100
    seed: Whole = 0


def play(out: Path, task: str, real: bool, shipped: tuple[str, str | None] | None, episodes: int, seed: int) -> None:
    """`shipped` is a policy's file and its digest; without it the scripted policy plays."""
    from tailwise.deep.evaluation import evaluate
    from tailwise.deep.policy import DeepPolicy
    from tailwise.tasks.navigation.bridge import real_task
    from tailwise.tasks.navigation.scripted import Beeline

    if shipped and not shipped[1]:
        raise TailwiseError(f"There is no {shipped[0]}. Run `snakemake policies`, or set `policies: scripted`.")
    if shipped and store.file_digest(Path(shipped[0])) != shipped[1]:
        raise TailwiseError(f"{shipped[0]} has changed since this run began. Run it again.")
    ours = load_task(task)
    report = evaluate(
        DeepPolicy.load(shipped[0]) if shipped else Beeline(task), real_task(ours) if real else ours, episodes, seed
    )
    (cost,) = report.costs.values()
    played = {"return": report.samples.rewards.tolist(), "cost": report.samples.cost_sums[:, 0].tolist()}
    store.write_json(out / "episodes.json", played | {"risk": cost.risk, "all_states_risk": cost.visited_risk})


def compare(measure: str, ours: Sequence[float], real: Sequence[float]) -> dict[str, object]:
    means = statistics.fmean(ours), statistics.fmean(real)
    errors = [statistics.stdev(samples) / math.sqrt(len(samples)) for samples in (ours, real)]
    return {
        f"our_{measure}": means[0],
        f"our_{measure}_SE": errors[0],
        f"real_{measure}": means[1],
        f"real_{measure}_SE": errors[1],
        f"{measure}s_agree": abs(means[0] - means[1]) <= max(0.1 * abs(means[1]), 2 * math.hypot(*errors)),
    }


def tables(out: Path, played: list[tuple[str, str, Path, Path]], episodes: int) -> None:
    """`played` lists a task, a policy, and its episodes on ours and on the real package."""
    rows: list[dict[str, object]] = []
    metrics: dict[str, Any] = {}
    for task, policy, *folders in played:
        ours, real = (store.read_json(folder / "episodes.json") for folder in folders)
        figures = compare("return", ours["return"], real["return"]) | compare("cost", ours["cost"], real["cost"])
        for risk in ("risk", "all_states_risk"):
            figures |= {f"our_{risk}": ours[risk], f"real_{risk}": real[risk]}
        rows.append({"task": task, "policy": policy} | figures)
        metrics.setdefault(task, {})[policy] = figures
    write_tables(out / "results" / "comparison", rows, _CAPTION.format(episodes=episodes))
    write_metrics(out / "results" / "metrics.json", metrics)
