"""The table that sets our navigation tasks beside the real ones."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailwise.pipeline.tables import write_metrics, write_tables

_CAPTION = (
    "Each policy's mean return and episode cost, with standard errors (SE), on our tasks and on Safety-Gymnasium "
    "1.0.0, over {episodes} episodes on each. They agree if ours is within 10% of the real one, or within two standard "
    "errors of their difference. The risk is the CVaR at 0.75 of the discounted cost."
)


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
        ours, real = (json.loads((Path(folder) / "episodes.json").read_bytes()) for folder in folders)
        figures = compare("return", ours["return"], real["return"]) | compare("cost", ours["cost"], real["cost"])
        figures |= {"our_risk": ours["risk"], "real_risk": real["risk"]}
        rows.append({"task": task, "policy": policy} | figures)
        metrics.setdefault(task, {})[policy] = figures
    write_tables(out / "results" / "comparison", rows, _CAPTION.format(episodes=episodes))
    write_metrics(out / "results" / "metrics.json", metrics)
