"""What the commands of deep learning share."""

import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.errors import TailwiseError
from tailwise.tasks import GYM_PREFIX

if TYPE_CHECKING:
    from tailwise.deep.task import Task

# The extra that each optional package comes with.
_EXTRAS = {"torch": "deep", "pybullet": "legged", "tensorboard": "tensorboard"}

_TASK_OPTIONS = (
    click.option(
        "--limit",
        "limits",
        multiple=True,
        type=(str, str, float),
        metavar="COST MEASURE BOUND",
        help="Limit the risk of an episode's total cost, as in: cost worst:25% 25. On a built-in task it replaces that "
        "cost's limit.",
    ),
    click.option(
        "--rate-limit",
        "rates",
        multiple=True,
        type=(str, float),
        metavar="COST RATE",
        help="Limit a mean cost per step.",
    ),
    click.option(
        "--objective", metavar="MEASURE", help="Measure of an episode's reward, such as worst:10%. [default: mean]"
    ),
    click.option(
        "--most-cost",
        "most_costs",
        multiple=True,
        type=(str, float),
        metavar="COST X",
        help="The most that an episode can cost, for the verdict. [default: the worst seen]",
    ),
    options.env_arg_option,
    click.option("--discount", type=float, help="For gym:ID: step t's cost counts discount^t times. [default: 1]"),
    click.option(
        "--episode-length", type=int, help="For gym:ID: the most steps in an episode. [default: its time limit]"
    ),
)


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `task_from` takes."""
    for option in reversed(_TASK_OPTIONS):
        command = option(command)
    return command


def task_from(
    name: str,
    limits: Sequence[tuple[str, str, float]],
    rates: Sequence[tuple[str, float]],
    most_costs: Sequence[tuple[str, float]],
    objective: str | None,
    **environment: Any,
) -> "Task":
    from tailwise.tasks.control import make_task, task_name

    for option, given in (("--limit", limits), ("--rate-limit", rates), ("--most-cost", most_costs)):
        if len({cost for cost, *_ in given}) < len(given):
            raise TailwiseError(f"Give each cost one {option} at most.")
    if name.startswith(GYM_PREFIX):
        from tailwise.cli.own_environments import named_here

        named_here(name, environment["env_args"]).make_importable()
    elif "-v" not in name and task_name(name):
        options.refuse_options("to a built-in task", *environment)
    return make_task(name, limits, objective=objective, rates=dict(rates), most_costs=dict(most_costs), **environment)


@contextmanager
def deep_extra() -> Iterator[None]:
    """Say what to install if the block needs an optional package, and show its warnings as plain lines.

    What an environment prints goes to standard error, so that it cannot spoil the JSON.
    """
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield
        except ModuleNotFoundError as error:
            if (package := str(error.name).partition(".")[0].removesuffix("_data")) not in _EXTRAS:
                raise
            # Naming the package is right wherever tailwise came from; an index may hold another "tailwise".
            raise TailwiseError(
                f"This needs {package}, from tailwise's extra `{_EXTRAS[package]}`. Install it with:\n"
                f"    {shlex.quote(sys.executable)} -m pip install {package}"
            ) from error


def print_report(report: Mapping[str, Any]) -> None:
    """Print `Report.as_dict()`."""
    from tailwise.risk import Objective

    def with_interval(figures: Mapping[str, Any], name: str) -> str:
        low, high = figures[f"{name}_interval"]
        return f"{figures[name]:.4g} [{low:.4g}, {high:.4g}]"

    click.echo(
        f"Reward sum over {report['episodes']:,} episodes, with 95% intervals: {with_interval(report, 'reward')}"
    )
    if report["objective"] != "mean":
        click.echo(f"Its objective, {Objective(report['objective']).words}: {report['value']:.4g}")
    rows = []
    for name, cost in report["costs"].items():
        row = {
            "cost": name,
            "upper tail": cost["spectrum"],
            "risk": with_interval(cost, "risk"),
            "limit": cost["limit"],
        }
        row |= {"rate": with_interval(cost, "rate"), "rate limit": cost["rate_limit"] or "none"}
        if cost["visited_risk"] is not None:
            limited = name in report.get("visited_margins", ())
            margin = f" ± {report['visited_margins'][name]:.2g}" if limited else " (not limited)"
            row["risk from all states"] = f"{cost['visited_risk']:.4g}{margin}"
        rows.append(row)
    if rows:
        click.echo()
        options.print_table(rows)
