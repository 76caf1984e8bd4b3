"""`tailwise train`."""

from pathlib import Path

import click

from tailwise.cli.deep_support import deep_extra, print_report
from tailwise.cli.options import force_option, json_option, print_json, seed_option
from tailwise.errors import TailwiseError
from tailwise.tasks.control import load_task


@click.command("train")
@click.argument("task_name", metavar="TASK")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="Folder for the run.")
@click.option("--method", type=click.Choice(["srcpo"], case_sensitive=False), default="srcpo", show_default=True)
@click.option("--steps", metavar="N", help="Environment steps, such as 2e7. [default: the preset's]")
@click.option(
    "--preset",
    type=click.Choice(["default", "paper"], case_sensitive=False),
    default="default",
    show_default=True,
    help="Settings tuned for speed, or the published sizes, which take days.",
)
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting; see docs/deep.md.")
@click.option(
    "--limit",
    "limits",
    multiple=True,
    type=(str, str, float),
    metavar="COST SPECTRUM BOUND",
    help="Another limit on a cost's upper-tail risk, such as: hazard wang:1.0 2.5.",
)
@seed_option
@force_option
@json_option
def command(
    task_name: str,
    out: Path,
    method: str,
    steps: str | None,
    preset: str,
    assignments: tuple[str, ...],
    limits: tuple[tuple[str, str, float], ...],
    seed: int,
    force: bool,
    as_json: bool,
) -> None:
    """Train a policy under risk limits on TASK: laikago, point-goal, or the tiny gamble.

    After an interruption, the same command carries on from the last checkpoint.
    """
    changes = {"method": method}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TailwiseError(f"Write --set KEY=VALUE, not {assignment!r}.")
        changes[key.strip().lower().replace("-", "_")] = value.strip()
    if steps is not None:
        changes["steps"] = steps.replace(",", "_")
    with deep_extra():
        from tailwise.deep.settings import settings_for

        task = load_task(task_name).with_limits(limits)
        settings = settings_for(task, preset, **changes)

        from tailwise.deep.monitor import monitor
        from tailwise.deep.training import train

        with monitor(task, settings, task.name) as watch:
            policy = train(task, out, settings, seed, overwrite=force, watch=watch)

    if as_json:
        summary = {"run": str(out), "task": task.name, "seed": seed, "steps": policy.steps, "safe": policy.safe}
        print_json(summary | {"validation": policy.validation})
        return
    print_report(policy.validation)
    if policy.safe:
        click.echo(f"\nSaved the policy from step {policy.steps:,} in {out}. It kept its limits in validation, above.")
    else:
        click.echo(f"\nUNSAFE: no policy kept its limits with a margin in validation. The last one is in {out}.")
