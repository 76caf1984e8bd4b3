"""Rule `plot`: our studies on the paper's grid, each with its numbers as a table."""

from pathlib import Path

import pandas as pd

from tailwise.pipeline.reward_free.records import Row, read_rows
from tailwise.pipeline.tables import write_csv
from tailwise.plots import theory
from tailwise.plots.style import save_both


def explorers(out: Path, measured: dict[str, Path], epsilon: float) -> None:
    rows = [{"explorer": name} | row for name, folder in measured.items() for row in read_rows(folder)]
    save_both(theory.explorers(_table(out, "explorers", rows), epsilon), out / "figures" / "explorers")


def certificates(out: Path, measured: Path, tau: float, epsilon: float, delta: float) -> None:
    table = _table(out, "certificates", read_rows(measured))
    save_both(theory.certificate_width(table[table["tau"] == tau], epsilon, delta), out / "figures" / "certificates")
    save_both(theory.larger_taus(table[table["tau"] >= tau], epsilon), out / "figures" / "larger-taus")


def stopping(out: Path, measured: Path) -> None:
    save_both(theory.stopping_time(_table(out, "stopping", read_rows(measured))), out / "figures" / "stopping")


def discretisation(out: Path, measured: Path, horizon: int) -> None:
    table = _table(out, "discretisation", read_rows(measured))
    save_both(theory.discretisation(table, horizon), out / "figures" / "discretisation")


def _table(out: Path, name: str, rows: list[Row]) -> pd.DataFrame:
    write_csv(out / "results" / f"{name}.csv", rows)
    return pd.DataFrame(rows)
