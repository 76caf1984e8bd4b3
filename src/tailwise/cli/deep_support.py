"""What `tailwise train` and `tailwise evaluate RUN` share."""

import shlex
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from tailwise.cli.options import print_table
from tailwise.errors import TailwiseError

_EXTRA = ("torch", "pybullet", "pybullet_data")


@contextmanager
def deep_extra() -> Iterator[None]:
    """Say what to install if the block needs the extra `deep`, and show its warnings as plain lines.

    What an environment prints goes to standard error, so that it cannot spoil the JSON.
    """
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield
        except ModuleNotFoundError as error:
            if error.name not in _EXTRA:
                raise
            # Naming the packages is right wherever tailwise came from; an index may hold another "tailwise".
            raise TailwiseError(
                f"This needs {error.name}, from tailwise's extra `deep`. Install that extra's packages with:\n"
                f"    {shlex.quote(sys.executable)} -m pip install torch pybullet"
            ) from error


def print_report(report: Mapping[str, Any]) -> None:
    """Print `Report.as_dict()`."""

    def with_interval(figures: Mapping[str, Any], name: str) -> str:
        low, high = figures[f"{name}_interval"]
        return f"{figures[name]:.4g} [{low:.4g}, {high:.4g}]"

    click.echo(
        f"Reward sum over {report['episodes']:,} episodes, with 95% intervals: {with_interval(report, 'reward')}\n"
    )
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
            row["risk from all states"] = f"{cost['visited_risk']:.4g}"
        rows.append(row)
    print_table(rows)
