"""Rule `tables`, for users' problems."""

import shutil
from pathlib import Path

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import Row, final, known
from tailwise.pipeline.reward_free.summary import HEADINGS, metrics_of, read_results, rows_of
from tailwise.pipeline.tables import write_metrics, write_tables


def run(
    out: Path,
    evaluations: dict[str, dict[str, list[Path]]],
    plans: dict[str, dict[str, list[Path]]],
    deltas: dict[str, float],
) -> None:
    """A table for each problem, its policies, and all the metrics. The arguments are by problem, then by reward."""
    metrics: dict[str, dict[str, object]] = {}
    for problem, by_reward in evaluations.items():
        folder = out / "results" / slug(problem)
        table: list[Row] = []
        rounded = False
        for reward, folders in by_reward.items():
            by_tau = read_results(folders)
            rows = [row for results in by_tau for row in rows_of(results)]
            rounded |= any(best.cvar != best.upper for best in map(known, by_tau) if best)
            table += [{"reward": reward} | row for row in rows]
            metrics.setdefault(problem, {})[reward] = metrics_of(rows)
            (folder / slug(reward)).mkdir(parents=True)
            for planned, chosen in zip(plans[problem][reward], map(final, by_tau), strict=True):
                shutil.copyfile(planned / chosen.policy_file, folder / slug(reward) / f"policy-tau-{chosen.tau}.npz")
        write_tables(
            folder / "plans", table, _caption(problem, table[0], deltas[problem], rounded), HEADINGS | {"cvar": "CVaR"}
        )
    write_metrics(out / "results" / "metrics.json", metrics)


def _caption(problem: str, row: Row, delta: float, rounded: bool) -> str:
    if "estimate" not in row:
        return f"{problem}: the best policy for the lower-tail CVaR at each τ, planned on the known table."
    return (
        f"{problem}: policies planned on the empirical model P̂, with means over seeds. For each seed, with probability "
        f"{1 - delta:g}, certified lower ≤ the policy's true CVaR ≤ the true optimum ≤ certified upper. "
        "The estimate is often too high."
    ) + (" Rewards are rounded, so the optimum and the CVaR lost are upper bounds." if rounded else "")
