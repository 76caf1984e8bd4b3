"""`tailwise train`."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli import options
from tailwise.cli.deep_support import deep_extra, print_report, task_from, task_options
from tailwise.deep.methods import METHODS
from tailwise.errors import TailwiseError
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.control import TASKS

if TYPE_CHECKING:
    from tailwise.deep.learner import Learner
    from tailwise.deep.policy import DeepPolicy

_HELP = f"""Train a policy for the best reward within limits on the risks of its costs.

TASK is {", ".join(TASKS)}, or a Gymnasium environment: gym:ID, or gym:MODULE:ID to import
the module that registers it first.

After an interruption, the same command carries on from the last checkpoint. With more --steps, it trains a
finished run further.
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
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting; see docs/deep-settings.md."
)
@task_options
@click.option("--from", "start_from", type=click.Path(path_type=Path), metavar="RUN", help="Begin with its policy.")
@click.option(
    "--cores", type=click.IntRange(min=1), default=1, show_default=True, help="Processes that step the environments."
)
@click.option("--tensorboard", "logs", is_flag=True, help="Write TensorBoard logs into the run's folder.")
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
    start_from: Path | None,
    cores: int,
    logs: bool,
    seed: int,
    force: bool,
    as_json: bool,
    **task_arguments: Any,
) -> None:
    changes, trained = _changes(assignments, method, steps), False
    with deep_extra(), ExitStack() as stack:
        from tailwise.deep.settings import settings_for

        task = task_from(task_name, **task_arguments)
        settings = settings_for(task, preset, **changes)

        from tailwise.deep.monitor import monitor, tensorboard
        from tailwise.deep.training import train

        watchers = [stack.enter_context(monitor(task, settings, task.name))]
        watchers += [stack.enter_context(tensorboard(out / "tensorboard"))] if logs else []

        def watch(learner: "Learner") -> None:
            nonlocal trained
            trained = True
            for each in watchers:
                each(learner)

        policy = train(task, out, settings, seed, overwrite=force, watch=watch, start_from=start_from, cores=cores)
    if task_name.startswith(GYM_PREFIX):
        from tailwise.cli.own_environments import named_here

        named_here(task_name, task_arguments["env_args"]).remember(out)
    if not trained:
        click.echo(
            f"{out} was finished already, so nothing was trained. Give more --steps, or --force to start again.",
            err=True,
        )
    _report(policy, out, as_json)


def _report(policy: "DeepPolicy", out: Path, as_json: bool) -> None:
    judgement = policy.validation["judgement"]
    advice = judgement["advice"]
    if needed := judgement["episodes_needed"]:
        share = 1.1 * needed * policy.validation["length"] / policy.settings.steps
        advice += f" For that, run this command again with --set verdict_share={share:.3g}; it will not train again."
    if as_json:
        summary = {"run": str(out), "task": policy.task["name"], "seed": policy.seed, "steps": policy.steps}
        summary |= {"steps_run": policy.steps_run, "safe": policy.safe, "verdict": policy.verdict, "advice": advice}
        options.print_json(summary | {"value": policy.validation["value"], "validation": policy.validation})
        return
    print_report(policy.validation)
    click.echo(f"\nSaved the policy from step {policy.steps:,} of {policy.steps_run:,} in {out}.")
    if policy.task["limits"]:
        status = "It kept its limits." if policy.safe else "It is marked UNSAFE."
        click.echo(f"Verdict: {policy.verdict}. {status} {advice}")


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
