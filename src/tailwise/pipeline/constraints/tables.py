"""Rule `tables`, for constrained problems."""

from pathlib import Path
from typing import Any

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import read_rows
from tailwise.pipeline.tables import write_metrics, write_tables

_HEADINGS = {"bound": "limit", "risk": "upper-tail risk", "upper": "upper bound on the reward"}


def run(out: Path, solved: dict[str, Path], swept: dict[str, Path], routes: Path | None) -> None:
    results = out / "results"
    metrics: dict[str, Any] = {"problems": {}}
    for name, folder in solved.items():
        plans = read_rows(folder)
        rows = [
            {"method": plan["method"]}
            | {key: limit[key] for key in ("cost", "spectrum", "bound", "risk")}
            | {key: plan[key] for key in ("reward", "upper")}
            for plan in plans
            for limit in plan["limits"]
        ]
        write_tables(results / slug(name) / "plans", rows, f"{name}: the best policies within the limits.", _HEADINGS)
        metrics["problems"][name] = {plan["method"]: plan["reward"] for plan in plans}
    for name, folder in swept.items():
        caption = f"{name}: reward against limit. A row is empty where no policy was found within the limit."
        write_tables(results / slug(name) / "frontier", read_rows(folder), caption, _HEADINGS)
    if routes:
        rows = [{key: row[key] for key in ("spectrum", "bound", "reward")} | row["risks"] for row in read_rows(routes)]
        caption = "The hazard grid under each limit, with the policy's upper-tail risk under each spectrum."
        write_tables(results / "routes", rows, caption, _HEADINGS)
        metrics["routes"] = {f"{row['spectrum']} <= {row['bound']:g}": row["reward"] for row in rows}
    write_metrics(results / "metrics.json", metrics)
