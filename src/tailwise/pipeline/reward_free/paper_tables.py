"""Rule `tables`: Tables 1 and 2 of Ni, Liu and Lai (2024), with the published values beside ours."""

from pathlib import Path

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import Row
from tailwise.pipeline.reward_free.summary import HEADINGS, metrics_of, read_results, rows_of
from tailwise.pipeline.tables import write_metrics, write_tables

# CVaR under P, CVaR under P̂ and their difference, by setup and τ. They are only ever shown, never used.
PUBLISHED = {
    (1, 0.05): (4.308, 4.258, 0.050),
    (1, 0.95): (4.960, 4.954, 0.006),
    (2, 0.05): (1.852, 1.829, 0.023),
    (2, 0.95): (1.993, 1.990, 0.003),
}
_PUBLISHED_HEADINGS = {
    "published_on_p": "published, on P",
    "published_on_p_hat": "published, on P̂",
    "published_error": "published error",
}
_OURS = (
    *("tau", "transitions", "model", "optimum", "estimate", "estimate_error", "certified_lower", "certified_upper"),
    *("true_cvar", "cvar_lost", "cvar_lost_worst"),
)


def run(out: Path, evaluations: dict[str, list[Path]], setups: dict[str, int], epsilon: float, delta: float) -> None:
    """A table for each reward. `setups` numbers those rewards that are the paper's."""
    metrics = {}
    for reward, folders in evaluations.items():
        rows = [row for results in read_results(folders) for row in rows_of(results)]
        metrics[reward] = metrics_of(rows)
        setup = setups.get(reward)
        caption = (
            f"CVaR under {reward}: means of {rows[0]['seeds']} seeds. The raw P̂ is the paper's, and the smoothed one "
            "is tailwise's default. The error of the estimate is its distance from "
            "the optimum. True CVaR is that of the policy planned on P̂, evaluated exactly on P, and CVaR lost is its "
            f"distance from the optimum. Certified bounds hold with probability {1 - delta:g}."
        )
        if setup:
            caption = f"{caption} Published values are from Table {setup} of Ni, Liu and Lai (2024)."
        write_tables(
            out / "results" / (f"table{setup}" if setup else f"table-{slug(reward)}"),
            [_columns(row, setup, epsilon) for row in rows],
            caption,
            HEADINGS | _PUBLISHED_HEADINGS | {"within_epsilon": f"both errors ≤ ε = {epsilon:g}"},
        )
    write_metrics(out / "results" / "metrics.json", metrics)


def _columns(row: Row, setup: int | None, epsilon: float) -> Row:
    columns: Row = {key: row[key] for key in _OURS}
    columns["within_epsilon"] = max(row["estimate_error"], row["cvar_lost"]) <= epsilon
    if setup:
        columns |= zip(_PUBLISHED_HEADINGS, PUBLISHED.get((setup, row["tau"]), (None,) * 3), strict=True)
    return columns
