"""The rule `constraint_reports`: tables and figures of constrained problems, of the hazard grid, and of spectra."""

from pathlib import Path
from typing import Any

import numpy as np

from tailwise.pipeline.store import read_json, slug, write_bytes
from tailwise.pipeline.tables import Row, write_metrics, write_tables
from tailwise.plots import constraints
from tailwise.plots.maps import routes
from tailwise.plots.spectra import spectra as spectra_plot
from tailwise.plots.style import save_both
from tailwise.risk import discretise, parse_spectrum
from tailwise.studies.constraints.settings import Spectra

_HEADINGS = {"bound": "limit", "risk": "upper-tail risk", "upper": "upper bound on the reward"}


def run(
    out: Path,
    spectra: Spectra | None,
    size: int | None,
    solved: dict[str, Path],
    swept: dict[str, Path],
    grid: Path | None,
) -> None:
    metrics: dict[str, Any] = {"problems": {}}
    (out / "figures").mkdir()
    for name, folder in solved.items():
        _plans(out, name, plans := read_json(folder / "rows.json"))
        for policy in folder.glob("policy.*"):
            write_bytes(out / "results" / slug(name) / policy.name, policy.read_bytes())
        metrics["problems"][name] = {plan["method"]: _value(plan["values"]) for plan in plans}
    for name, folder in swept.items():
        _frontier(out, name, read_json(folder / "rows.json"))
    if grid and size:
        _routes(out, rows := read_json(grid / "rows.json"), size)
        metrics["routes"] = {f"{row['spectrum']} <= {row['bound']:g}": row["reward"] for row in rows}
    if spectra:
        _spectra(out, spectra)
    write_metrics(out / "results" / "metrics.json", metrics)


def _value(row: Row) -> Any:
    """That of the objective, under whichever name."""
    return next((row[key] for key in ("reward", "value", "estimate") if key in row), None)


def _plans(out: Path, name: str, plans: list[Row]) -> None:
    rows = [
        {"method": plan["method"]} | {key: value for key, value in limit.items() if key != "beta"} | plan["values"]
        for plan in plans
        for limit in plan["limits"]
    ]
    write_tables(
        out / "results" / slug(name) / "plans", rows, f"{name}: the best policies within the limits.", _HEADINGS
    )
    if len(by_method := {plan["method"]: plan for plan in plans}) > 1:
        limits = by_method["lp"]["limits"]
        figure = constraints.convergence(
            {field: np.array(values) for field, values in by_method["srcpo"]["history"].items()},
            _value(by_method["lp"]["values"]),
            [(f"{limit['spectrum']} of {limit['cost']}", limit["bound"]) for limit in limits],
            [threshold for limit in limits for threshold in limit["beta"]],
            f"{name}: tabular SRCPO beside the exact solver",
        )
        save_both(figure, out / "figures" / slug(name) / "convergence")


def _frontier(out: Path, name: str, rows: list[Row]) -> None:
    is_reward = any("reward" in row for row in rows)
    title = f"{name}: {'reward' if is_reward else 'objective'} against limit"
    caption = f"{title}. A row is empty where no policy was found within the limit."
    write_tables(out / "results" / slug(name) / "frontier", rows, caption, _HEADINGS)
    curves: dict[str, list[tuple[float, float]]] = {row["spectrum"]: [] for row in rows}
    for row in rows:
        if (value := _value(row)) is not None:
            curves[row["spectrum"]].append((row["bound"], value))
    objective = "mean total reward" if is_reward else "value of the objective"
    figure = constraints.frontier(curves, rows[0]["cost"], objective, title)
    save_both(figure, out / "figures" / slug(name) / "frontier")


def _routes(out: Path, rows: list[Row], size: int) -> None:
    table = [{key: row[key] for key in ("spectrum", "bound", "reward")} | row["risks"] for row in rows]
    caption = "The hazard grid under each limit, with the policy's upper-tail risk under each spectrum."
    write_tables(out / "results" / "routes", table, caption, _HEADINGS)
    visits = {}
    for row in rows:
        risks = ", ".join(f"{spectrum} {risk:.2f}" for spectrum, risk in row["risks"].items())
        heading = f"{row['spectrum']} ≤ {row['bound']:g}: reward {row['reward']:.2f}\nits cost: {risks}"
        visits[heading] = np.array(row["visits"])
    save_both(routes(visits, size), out / "figures" / "routes")


def _spectra(out: Path, settings: Spectra) -> None:
    """Figures 1 and 6 of Kim et al. (2024), and their Table 4."""
    fits = {spectrum: discretise(spectrum, settings.levels) for spectrum in map(parse_spectrum, settings.names)}
    save_both(spectra_plot(fits), out / "figures" / "spectra")
    rows = [
        {"spectrum": str(spectrum)}
        | {name: ", ".join(f"{number:.3f}" for number in getattr(fit.steps, name)) for name in ("levels", "breaks")}
        | {"distance": fit.distance, "error_bound": fit.error_bound(1.0)}
        for spectrum, fit in fits.items()
    ]
    caption = f"The nearest spectra of at most {settings.levels} steps. The risk's error is for costs in [0, 1]."
    headings = {"distance": "L1 distance", "error_bound": "greatest error of the risk"}
    write_tables(out / "results" / "spectra", rows, caption, headings)
