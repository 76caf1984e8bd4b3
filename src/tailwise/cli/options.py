"""Options and output that several subcommands share."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tailwise.cli.reading import reading_options
from tailwise.errors import TailwiseError

if TYPE_CHECKING:
    from tailwise.tabular.model import Model
    from tailwise.tasks.questions import Question


FILE = click.Path(dir_okay=False, path_type=Path)
# A horizon that cuts off fewer episodes than this is not worth a line.
FEW_UNFINISHED = 1e-6
MEASURES = "mean, worst:5%, blend:0.5,0.95, var:0.95, chance:20, entropic:0.5, evar:0.95, pow:0.5, wang:1 or steps:…"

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


def _parse_horizon(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else math.inf if text.lower() in ("inf", "infinity") else int(text)
    except ValueError:
        raise click.BadParameter(f"write a whole number of steps, or inf, not {text!r}.") from None


def problem_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say what the problem is, which `take_question` takes, and those of the readers."""
    for option in reversed(
        (
            click.option(
                "--horizon",
                metavar="STEPS",
                callback=_parse_horizon,
                help="Steps in an episode, or inf. [default: that of a dataset, policy or built-in problem]",
            ),
            start_option,
            click.option(
                "--minimise", metavar="COLUMN", help="Judge this cost, whose high totals are bad, not the reward."
            ),
            click.option(
                "--reward",
                metavar="TABLE",
                help="A reward table or a problem. Needed with data; otherwise replaces the problem's rewards.",
            ),
            click.option("--cost", metavar="TABLE", help="A table of costs. [default: the problem, or else --reward]"),
            click.option("--final", metavar="TABLE", help="A payoff for the state in which an episode ends."),
            env_arg_option,
            delta_option,
            click.option(
                "--possible", metavar="TABLE", help="With data: no outcome can happen but those in this table."
            ),
            click.option(
                "--return-range",
                type=(float, float),
                metavar="LOW HIGH",
                help="With data: the range of any episode's total.",
            ),
            click.option(
                "--other-rewards",
                is_flag=True,
                help="The rewards differ on purpose from those in the log, or those planned for.",
            ),
            reading_options,
        )
    ):
        command = option(command)
    return command


def take_question(settings: dict[str, Any], *data_options: str) -> "Question":
    """Take PROBLEM and the `problem_options` out of a command's parameters. `data_options` are more that need data."""
    from tailwise.tasks.questions import Question

    given = {field.name: settings.pop(field.name) for field in fields(Question) if field.name in settings}
    question = Question(start=parse_start(given.pop("start")), **given)
    if question.holds_data:
        refuse_options("to data, which record their own starts", "start")
    else:
        refuse_options("to a known problem; it is for data", "delta", "possible", "return_range", *data_options)
    return question


def parse_start(given: Sequence[str]) -> str | dict[str, float] | None:
    """The values of `--start`, as `Model.with_start` takes them."""
    if len(given) <= 1 and not any(item.endswith(("=1", "=1.0")) for item in given):
        return given[0] if given else None
    try:
        return {state: float(chance) for state, chance in (item.rsplit("=", 1) for item in given)}
    except ValueError as error:
        raise TailwiseError("With several starts, write each as STATE=PROBABILITY.") from error


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], force: bool) -> None:
    """Before the work, refuse an output that cannot be written, or that would replace an input or another output."""
    from tailwise.storage import check_writable

    taken = [(Path(name), "an input") for name in inputs if name and Path(name).is_file()]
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


def describe_totals(
    signal: str, model: "Model | None", horizon: float, discount: float, per_start: bool = False
) -> str:
    """The line above a table, which says what its figures are about. Data have no `model` to name the start."""
    span = "with no horizon" if horizon == math.inf else f"over {horizon:,} step{'s' * (horizon != 1)}"
    parts = [f"Total {signal} {span}", *[f"discounted by {discount:g}"] * (discount != 1)]
    if model is not None:
        starts = model.start.nonzero()[0]
        random = f"a random start among {len(starts):,} states"
        parts.append(f"from {f'state {model.states[starts[0]]}' if len(starts) == 1 else random}")
    return ", ".join([*parts, *["each start judged apart"] * per_start]) + "\n"


def describe_unfinished(chance: float) -> str:
    return (
        f"The horizon cuts off {100 * chance:.3g}% of episodes before they end. If they really go on beyond it, use "
        "--horizon inf."
    )


def describe_scope(logged: bool) -> str:
    """Which questions a certificate covers."""
    if logged:
        return (
            "The logged practice's range is for this reward and objective alone. It comes from its own episodes, by\n"
            "Gaffke's bound, which is a well-tested conjecture."
        )
    return "That holds for every reward and objective at once. The estimates carry no guarantee."


def certified_columns(record: Mapping[str, Any]) -> dict[str, Any]:
    """What data say of a policy, as the cells of a table's row."""
    low, high = record["certified"] or ("none", "none")
    estimates = {"estimate": record["value"], "estimated mean": record["mean"]}
    return {"certified lower": low, "certified upper": high} | estimates


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result, allow_nan=False, default=lambda numbers: numbers.tolist()))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows that share their keys. Numbers get seven significant digits, and text stays as it is."""
    from tabulate import tabulate

    cells = [[f"{cell:.7g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    click.echo(tabulate(cells, headers=list(rows[0]), disable_numparse=True, stralign="right"))
