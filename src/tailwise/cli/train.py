"""`tailwise train`."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.deep_support import deep_extra, print_report
from tailwise.deep.methods import METHODS
from tailwise.errors import TailwiseError
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.control import TASKS, load_task

if TYPE_CHECKING:
    from tailwise.deep.learner import Learner
    from tailwise.deep.task import Task

_HELP = f"""Train a policy for the most reward within limits on the risks of its costs.

TASK is {", ".join(TASKS)}, or a Gymnasium environment with a --limit for each of its costs: gym:ID, or gym:MODULE:ID
to import the module that registers it first.

After an interruption, the same command carries on from the last checkpoint.
"""


@click.command("train", help=_HELP)
@click.argument("task_name", metavar="TASK")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="Folder for the run.")
@click.option("--method", type=click.Choice(list(METHODS), case_sensitive=False), default="srcpo", show_default=True)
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
    help="Limit the upper-tail risk of an episode's cost, as in: cost cvar:0.75 25. On a built-in task it replaces "
    "that cost's limit.",
)
@click.option(
    "--rate-limit", "rates", multiple=True, type=(str, float), metavar="COST RATE", help="Limit a mean cost per step."
)
@options.env_arg_option
@click.option(
    "--discount", type=float, default=1.0, show_default=True, help="For gym:ID: step t's cost counts discount^t times."
)
@click.option("--episode-length", type=int, help="For gym:ID: the most steps in an episode. [default: its time limit]")
@options.seed_option
@options.force_option
@options.json_option
def command(
    task_name: str,
    out: Path,
    method: str,
    steps: str | None,
    preset: str,
    assignments: tuple[str, ...],
    limits: tuple[tuple[str, str, float], ...],
    rates: tuple[tuple[str, float], ...],
    seed: int,
    force: bool,
    as_json: bool,
    **environment: Any,
) -> None:
    changes = _changes(assignments, method, steps)
    for option, given in (("--limit", limits), ("--rate-limit", rates)):
        if len({name for name, *_ in given}) < len(given):
            raise TailwiseError(f"Give each cost one {option} at most.")
    named, trained = None, False
    with deep_extra():
        from tailwise.deep.settings import settings_for

        if task_name.startswith(GYM_PREFIX):
            from tailwise.cli.own_environments import named_here
            from tailwise.tasks.gym_task import gym_task

            named = named_here(task_name, environment["env_args"])
            named.make_importable()
            task = gym_task(task_name, limits, **environment)
        elif re.search(r"-v\d+$", task_name):
            raise TailwiseError(f"For a Gymnasium environment, write {GYM_PREFIX}{task_name}.")
        else:
            task = load_task(task_name).with_limits(limits)
            options.refuse_options("to a built-in task", *environment)
        task = _with_rates(task, dict(rates))
        settings = settings_for(task, preset, **changes)

        from tailwise.deep.monitor import monitor
        from tailwise.deep.training import train

        with monitor(task, settings, task.name) as show:

            def watch(learner: "Learner") -> None:
                nonlocal trained
                trained = True
                show(learner)

            policy = train(task, out, settings, seed, overwrite=force, watch=watch)
    if named:
        named.remember(out)
    if not trained:
        click.echo(f"{out} was finished already, so nothing was trained. Pass --force to train it again.", err=True)

    if as_json:
        summary = {"run": str(out), "task": task.name, "seed": seed, "steps": policy.steps, "safe": policy.safe}
        options.print_json(summary | {"validation": policy.validation})
        return
    print_report(policy.validation)
    if policy.safe:
        click.echo(f"\nSaved the policy from step {policy.steps:,} in {out}. It kept its limits in validation, above.")
    else:
        click.echo(
            f"\nUNSAFE: no policy kept its limits with a margin in validation. The one above is in {out}. More --steps "
            "may help, if the limits can be kept at all."
        )


def _changes(assignments: Sequence[str], method: str, steps: str | None) -> dict[str, str]:
    changes = {"method": method}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TailwiseError(f"Write --set KEY=VALUE, not {assignment!r}.")
        changes[key.strip().lower().replace("-", "_")] = value.strip()
    if steps is not None:
        # Dropping a decimal comma would make 2,5e6 ten times as many.
        if "," in steps and not re.fullmatch(r"\s*[1-9]\d{0,2}(,\d{3})+\s*", steps):
            raise TailwiseError(f"In --steps a comma can only separate thousands. Write 2.5e6, say, not {steps!r}.")
        changes["steps"] = steps.replace(",", "")
    return changes


def _with_rates(task: "Task", rates: dict[str, float]) -> "Task":
    names = [limit.signal for limit in task.limits]
    if unknown := sorted(rates.keys() - names):
        raise TailwiseError(f"--rate-limit names {unknown[0]!r}, but the limited costs are: {', '.join(names)}.")
    limits = (dataclasses.replace(limit, rate=rates.get(limit.signal, limit.rate)) for limit in task.limits)
    return dataclasses.replace(task, limits=tuple(limits))
