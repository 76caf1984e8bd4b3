"""Rule `plot`, for constrained problems."""

from pathlib import Path

import numpy as np

from tailwise.pipeline.names import slug
from tailwise.pipeline.reward_free.records import read_rows
from tailwise.plots import constraints
from tailwise.plots.routes import routes
from tailwise.plots.style import save_both


def problem(out: Path, entry: str, solved: Path | None, swept: Path | None) -> None:
    folder = out / "figures" / slug(entry)
    if solved:
        plans = {row["method"]: row for row in read_rows(solved)}
        history = {field: np.array(values) for field, values in plans["srcpo"]["history"].items()}
        limits = plans["lp"]["limits"]
        figure = constraints.convergence(
            history,
            plans["lp"]["reward"],
            [(f"{limit['spectrum']} of {limit['cost']}", limit["bound"]) for limit in limits],
            [threshold for limit in limits for threshold in limit["beta"]],
            f"{entry}: tabular SRCPO beside the exact solver",
        )
        save_both(figure, folder / "convergence")
    if swept:
        rows, curves = read_rows(swept), dict[str, list[tuple[float, float]]]()
        for row in rows:
            points = curves.setdefault(row["spectrum"], [])
            if row["reward"] is not None:
                points.append((row["bound"], row["reward"]))
        save_both(constraints.frontier(curves, rows[0]["cost"], f"{entry}: reward against limit"), folder / "frontier")


def hazard_routes(out: Path, solved: Path, size: int) -> None:
    visits = {}
    for row in read_rows(solved):
        risks = ", ".join(f"{spectrum} {risk:.2f}" for spectrum, risk in row["risks"].items())
        heading = f"{row['spectrum']} ≤ {row['bound']:g}: reward {row['reward']:.2f}\nits cost: {risks}"
        visits[heading] = np.array(row["visits"])
    save_both(routes(visits, size), out / "figures" / "routes")
