"""Tables and Figures 1 and 2 of Ni, Liu and Lai (2024), and the figures of our measurements on their grid."""

from pathlib import Path

import pandas as pd

from tailwise.pipeline.store import read_json, slug
from tailwise.pipeline.tables import Row, write_csv, write_metrics, write_tables
from tailwise.plots import theory
from tailwise.plots.maps import grid_visits
from tailwise.plots.style import save_both
from tailwise.studies.problems.cases import Case
from tailwise.studies.problems.figures import draw_returns
from tailwise.studies.problems.plan import evaluation_of
from tailwise.studies.problems.tables import HEADINGS, Results

_PAY = {1: "The goal pays 1, and other cells 0", 2: "The goal pays 1, obstacles 0, and other cells 0.5"}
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


def paper(
    out: Path,
    cases: dict[str, Case],
    evaluations: dict[str, list[Path]],
    setups: dict[str, int],
    tau: float,
    epsilon: float,
) -> None:
    """For each reward: a table with the published values beside ours, state visits, and the return at each τ.

    `setups` numbers those rewards that are the paper's.
    """
    metrics = {}
    for reward, folders in evaluations.items():
        by_tau, setup = list(map(Results, folders)), setups.get(reward)
        _draw_paper(out / "figures", cases[reward], reward, setup, by_tau, tau)
        rows = [row for results in by_tau for row in results.rows(for_tau=True)]
        metrics[reward] = {key: found for results in by_tau for key, found in results.metrics().items()}
        caption = (
            f"CVaR under {reward}: means of {rows[0]['seeds']} seeds. The raw P̂ is the paper's, and the smoothed one "
            "adds a prior. The error of the estimate is its distance from "
            "the optimum. True CVaR is that of the policy planned on P̂, evaluated exactly on P, and CVaR lost is its "
            f"distance from the optimum. Certified bounds hold with probability {1 - cases[reward].delta:g}."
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


def measurements(
    out: Path,
    explorers: dict[str, Path],
    measured: dict[str, Path],
    tau: float,
    epsilon: float,
    delta: float,
    horizon: int,
) -> None:
    """A figure and a table for each measurement that was taken."""
    by_name = {name: read_json(folder / "rows.json") for name, folder in measured.items()}
    if rows := [{"explorer": name} | row for name, at in explorers.items() for row in read_json(at / "rows.json")]:
        by_name["explorers"] = rows
    for name, rows in by_name.items():
        write_csv(out / "results" / f"{name}.csv", rows)
        table = pd.DataFrame(rows)
        if name == "certificates":
            save_both(theory.larger_taus(table[table["tau"] >= tau], epsilon), out / "figures" / "larger-taus")
            figure = theory.certificate_width(table[table["tau"] == tau], epsilon, delta)
        elif name == "discretisation":
            figure = theory.discretisation(table, horizon)
        else:
            figure = theory.explorers(table, epsilon) if name == "explorers" else theory.stopping_time(table)
        save_both(figure, out / "figures" / name)


def _draw_paper(figures: Path, case: Case, reward: str, setup: int | None, by_tau: list[Results], tau: float) -> None:
    known, first, *others = next(results.plans for results in by_tau if results.goal == tau)
    # The first seed's policies are shown, on the paper's raw model if there is one.
    shown = [known, first, *(row for row in others if (row["seed"], row["model"]) == (first["seed"], first["model"]))]
    visits = {_heading(row): evaluation_of(row, case).visits for row in shown}
    title = f"State visits on the true grid under {reward}, τ = {tau:g}"
    figure = grid_visits(visits, f"Figure {setup}. {title}\n{_PAY[setup]}" if setup else title, obstacles=setup == 2)
    save_both(figure, figures / (f"figure{setup}" if setup else f"visits-{slug(reward)}"))
    draw_returns(figures / f"returns-{slug(reward)}", reward, case, [results.final for results in by_tau])


def _heading(row: Row) -> str:
    if row["seed"] is None:
        return f"Planned on the true model $P$\n\ntrue CVaR {row['true_value']:.3f}"
    return (
        f"Planned on $\\hat{{P}}$, {row['transitions']:,} transitions\n"
        f"estimate {row['value']:.2f}, certified [{row['certified'][0]:.2f}, {row['certified'][1]:.2f}]\n"
        f"true CVaR {row['true_value']:.3f}"
    )


def _columns(row: Row, setup: int | None, epsilon: float) -> Row:
    columns = {key: row[key] for key in _OURS}
    columns["within_epsilon"] = max(row["estimate_error"], row["cvar_lost"]) <= epsilon
    if setup:
        columns |= zip(_PUBLISHED_HEADINGS, PUBLISHED.get((setup, row["tau"]), (None,) * 3), strict=True)
    return columns
