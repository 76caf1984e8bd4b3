"""`tailwise compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError


@click.command("compare", short_help="Compare training runs.")
@click.argument("runs", nargs=-1, required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=options.check_figure_name,
    help="Draw their training curves together.",
)
@options.force_option
@options.json_option
def command(runs: tuple[Path, ...], plot: Path | None, force: bool, as_json: bool) -> None:
    """Show the reward, risks and verdict of finished RUNS in one table."""
    from tailwise.deep.comparison import compare_runs

    options.check_outputs([plot], [], force)
    rows = compare_runs(runs)
    if plot:
        _draw(rows, plot)
    if as_json:
        options.print_json({"runs": rows})
        return
    hidden = ("objective", "value") if all(row["objective"] == "mean" for row in rows) else ()
    options.print_table([{key: _cell(value) for key, value in row.items() if key not in hidden} for row in rows])


def _cell(value: Any) -> Any:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else value


def _draw(rows: Sequence[dict[str, Any]], plot: Path) -> None:
    import pandas as pd

    from tailwise.plots import style, training

    def shared(column: str) -> Any:
        """A limit is drawn only if all runs that have one agree on it."""
        values = {row.get(column) for row in rows} - {None}
        return values.pop() if len(values) == 1 else None

    names = [column.removesuffix("_measure") for column in rows[0] if column.endswith("_measure")]
    columns = ["steps", "reward", *(f"{name}_{kind}" for name in names for kind in ("risk", "rate"))]
    try:
        curves = {row["run"]: pd.read_csv(Path(row["run"], "curve.csv"), dtype=float) for row in rows}
    except (OSError, ValueError) as error:
        raise TailwiseError(f"A plot needs each run's curve.csv, as training wrote it: {error}") from error
    limits = {name: (shared(f"{name}_limit"), shared(f"{name}_rate_limit")) for name in names}
    title = ", ".join(dict.fromkeys(row["task"] for row in rows))
    curves = {run: curve.reindex(columns=columns) for run, curve in curves.items()}
    style.save(training.training_curves(curves, limits, title), plot)
