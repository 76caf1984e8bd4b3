"""Several finished runs, side by side."""

import warnings
from collections.abc import Iterable
from typing import Any

from tailwise.deep.policy import DeepPolicy, UnsafePolicyWarning
from tailwise.storage import PathLike


def compare_runs(runs: Iterable[PathLike]) -> list[dict[str, Any]]:
    """A row for each run, with the figures of the episodes that it was judged on. What a run lacks is None."""
    rows = []
    for run in runs:
        with warnings.catch_warnings(action="ignore", category=UnsafePolicyWarning):
            policy = DeepPolicy.load(run)
        figures = policy.validation
        row = {"run": str(run), "task": policy.task["name"], "method": policy.settings.method, "seed": policy.seed}
        row |= {"steps": policy.steps_run or policy.settings.steps, "reward": figures["reward"]}
        row |= {"objective": figures.get("objective", "mean"), "value": figures.get("value", figures["reward"])}
        for name, cost in figures["costs"].items():
            row |= {f"{name}_measure": cost["spectrum"], f"{name}_risk": cost["risk"], f"{name}_limit": cost["limit"]}
            if cost["rate_limit"]:
                row |= {f"{name}_rate": cost["rate"], f"{name}_rate_limit": cost["rate_limit"]}
        rows.append(row | {"verdict": policy.verdict})
    columns = sorted({name: None for row in rows for name in row}, key=lambda name: name == "verdict")
    return [{name: row.get(name) for name in columns} for row in rows]
