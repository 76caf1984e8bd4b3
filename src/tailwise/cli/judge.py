"""`tailwise judge`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from tailwise.cli import options
from tailwise.cli.deep_support import deep_extra, print_report, task_from, task_options
from tailwise.errors import TailwiseError


@click.command("judge", short_help="Find the risks of a policy from elsewhere.")
@click.argument("policy")
@click.argument("task_name", metavar="TASK")
@task_options
@click.option(
    "--episodes", type=click.IntRange(min=2), default=2000, show_default=True, help="How many episodes to play."
)
@options.seed_option
@options.json_option
def command(policy: str, task_name: str, episodes: int, seed: int, as_json: bool, **task_arguments: Any) -> None:
    """Measure the risks of a POLICY that was made elsewhere, and say whether it keeps the limits.

    POLICY is py:MODULE:NAME, which names a function from an observation to an action, or an object with
    Stable-Baselines3's `predict`. TASK and the limits are as in train.
    """
    with deep_extra():
        from tailwise.deep.evaluation import evaluate

        player = _named(policy)
        task = task_from(task_name, **task_arguments)
        report = evaluate(player, task, episodes, seed)
    assert report.judgement
    if as_json:
        options.print_json(
            {"task": task.name, "safe": report.verdict == "kept", "verdict": report.verdict} | report.as_dict()
        )
        return
    print_report(report.as_dict())
    click.echo(f"\nVerdict: {report.verdict}. {report.judgement.advice}")


def _named(policy: str) -> Any:
    if not policy.startswith("py:") or policy.count(":") != 2:
        raise TailwiseError(
            f"Name the policy as py:MODULE:NAME, not {policy!r}. Another library's files can run code when they are "
            "opened, so load one in your own module. For a run of tailwise train, use tailwise evaluate."
        )
    # The folder comes last, so that it hides no installed package.
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(policy.removeprefix("py:"))
    except (ImportError, AttributeError, ValueError) as error:
        raise TailwiseError(f"{policy} could not be loaded: {error}") from error
