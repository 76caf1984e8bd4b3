"""How a policy fares under its limits, as a table or as JSON."""

import math
from typing import TYPE_CHECKING, Any

from tailwise.cli import options

if TYPE_CHECKING:
    from tailwise.tabular.evaluation import Evaluation, LimitReport
    from tailwise.tabular.result import Plan


def limits_record(result: "Evaluation | Plan") -> dict[str, Any]:
    limits = [
        {"column": report.limit.signal, "spectrum": str(report.limit.measure), "bound": report.limit.bound}
        | {"risk": report.risk, "least": report.least if math.isfinite(report.least) else None}
        | {"kept": report.kept, "beta": report.beta}
        | ({} if report.estimate is None else {"estimate": report.estimate})
        for report in result.reports
    ]
    # Where only costs are asked about, the problem need not have a reward.
    has_reward = result.model.reward.any() or not result.policy.objective or result.policy.objective.sign > 0
    return {"reward": result.reward if has_reward else None, "risks": result.risks, "limits": limits}


def print_limits(result: "Evaluation | Plan") -> None:
    bracketed = any(report.least != report.risk for report in result.reports)
    options.print_table([_row(report, bracketed) for report in result.reports])


def _row(report: "LimitReport", bracketed: bool) -> dict[str, object]:
    limit = report.limit
    row: dict[str, object] = {"total of": limit.signal, "measure": limit.objective.words}
    bound = f"{'at least' if limit.objective.direction > 0 else 'at most'} {limit.bound:.7g}"
    if not report.proved and report.estimate is None:  # an interval from simulation
        return row | {"at best": report.least, "at worst": report.risk, "limit": bound, "kept": "not proved"}
    if not report.proved:
        return row | {"estimate": report.risk, "limit": bound}
    if report.estimate is not None:
        row |= {"estimate": report.estimate, "at worst": report.risk}
    else:
        row |= {"at best": report.least, "at worst": report.risk} if bracketed else {"value": report.risk}
    kept = "yes" if report.kept else "too close to tell" if limit.kept_by(report.least) else "no"
    return row | {"limit": bound, "kept": kept}
