"""Options and output that several subcommands share."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.model import Model

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
force_option = click.option("--force", is_flag=True, help="Replace output that already exists.")
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Random seed.")
discount_option = click.option(
    "--discount", type=float, default=1.0, show_default=True, help="Step h, from 0, counts discount^h times."
)
start_option = click.option(
    "--start",
    multiple=True,
    metavar="STATE",
    help="Start state; repeat it as STATE=PROBABILITY for a random start. [default: the problem's own, or a "
    "table's first state]",
)
horizon_option = click.option(
    "--horizon", type=int, help="Steps in an episode. [default: that of a dataset or built-in problem]"
)
delta_option = click.option(
    "--delta", type=float, default=0.05, show_default=True, help="The chance that a guarantee from data is wrong."
)
per_start_option = click.option(
    "--per-start", is_flag=True, help="With a random start, use the mean of per-start CVaRs, not the whole return's."
)
tolerance_option = click.option(
    "--tolerance",
    type=float,
    default=1e-3,
    show_default=True,
    help="The largest gap, as a share of the value, where no plan is exact.",
)
eta_option = click.option("--eta", type=float, help="Round rewards up to multiples of this (CVaR-VI-DISC).")


def check_figure_name(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Refuse a figure's unknown format before the work that it would show."""
    if path is not None:
        from tailwise.plots.style import format_of

        format_of(path)
    return path


def _parse_env_args(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    import ast

    arguments = {}
    for item in given:
        key, equals, text = item.partition("=")
        if not equals:
            raise click.BadParameter(f"write KEY=VALUE, not {item!r}.")
        try:
            # "false" left as text would count as true.
            arguments[key] = ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
        except (ValueError, SyntaxError):
            arguments[key] = text
    return arguments


env_arg_option = click.option(
    "--env-arg",
    "env_args",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_env_args,
    help="An argument of a gym: environment or a built-in problem.",
)


def parse_start(given: Sequence[str]) -> str | dict[str, float] | None:
    """The values of `--start`, as `Model.with_start` takes them."""
    if len(given) <= 1 and not any(item.endswith(("=1", "=1.0")) for item in given):
        return given[0] if given else None
    try:
        return {state: float(chance) for state, chance in (item.rsplit("=", 1) for item in given)}
    except ValueError as error:
        raise TailwiseError("With several starts, write each as STATE=PROBABILITY.") from error


def horizon_of(problem: str, horizon: int | None) -> int:
    """The value of `--horizon`, which only a built-in problem can do without."""
    from tailwise.tasks.problems import default_horizon

    if horizon is None and (horizon := default_horizon(problem)) is None:
        raise TailwiseError(f"{problem} has no horizon of its own. Give the steps in an episode with --horizon.")
    return horizon


def holds_data(problem: str) -> bool:
    """Whether PROBLEM is a dataset or a log, and not a problem."""
    if not Path(problem).is_file():
        return False
    from tailwise.storage import is_archive
    from tailwise.tabular.readers import is_log

    return is_archive(problem) or is_log(problem)


def at_planned_start(model: "Model", states: Sequence[str], chances: Iterable[float]) -> "Model":
    """`model`, from the start that a saved policy was planned for."""
    try:
        return model.with_start({state: p for state, p in zip(states, chances, strict=True) if p > 0})
    except TailwiseError as error:
        raise TailwiseError(f"The policy is for another problem. {error}") from error


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], force: bool) -> None:
    """Before the work, refuse an output that cannot be written, or that would replace an input or another output."""
    from tailwise.storage import check_writable

    taken = [(Path(name), "an input") for name in inputs if name and os.path.isfile(name)]  # noqa: PTH113
    for path in filter(None, outputs):
        for other, role in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise TailwiseError(f"{path} is also {role} of this command, which would be lost. Choose another name.")
        check_writable(path, force)
        taken.append((path, "another output"))


def refuse_options(reason: str, *names: str) -> None:
    """Refuse any of these parameters that the user gave, since ignoring one would mislead."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in names and context.get_parameter_source(parameter.name) is not ParameterSource.DEFAULT:
            raise TailwiseError(f"{parameter.opts[0]} does not apply {reason}.")


def describe_objective(per_start: bool, horizon: int, states: Sequence[str], chances: Sequence[float]) -> str:
    starts = [state for state, chance in zip(states, chances, strict=True) if chance > 0]
    start = f"state {starts[0]}" if len(starts) == 1 else f"a random start among {len(starts):,} states"
    measure = "Mean over starts of the lower-tail CVaR" if per_start else "Lower-tail CVaR"
    return f"{measure} of the return over {horizon} steps, from {start}"


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result, allow_nan=False))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows that share their keys. Numbers get seven significant digits, and text stays as it is."""
    from tabulate import tabulate

    cells = [[f"{cell:.7g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    click.echo(tabulate(cells, headers=list(rows[0]), disable_numparse=True, stralign="right"))
