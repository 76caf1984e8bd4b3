"""`tailwise evaluate RUN`, for the folder of a deep policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailwise.cli.deep_support import deep_extra, print_report
from tailwise.cli.options import print_json, refuse_options
from tailwise.errors import TailwiseError
from tailwise.storage import check_writable
from tailwise.tasks import GYM_PREFIX
from tailwise.tasks.control import load_task

if TYPE_CHECKING:
    from tailwise.deep.policy import DeepPolicy
    from tailwise.deep.task import Task


def evaluate_run(
    run: Path,
    task_name: str | None,
    env_args: dict[str, Any],
    episodes: int | None,
    seed: int,
    gif: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    if gif is not None:
        check_writable(gif, force)
    with deep_extra():
        from tailwise.deep.evaluation import evaluate
        from tailwise.deep.film import film
        from tailwise.deep.policy import DeepPolicy

        policy = DeepPolicy.load(run)
        task = _task(run, policy, task_name, env_args)
        if gif is not None:
            film(policy, task, gif, seed, force)
        report = evaluate(policy, task, episodes, seed)

    if as_json:
        print_json({"task": task.name, "safe": policy.safe, "verdict": policy.verdict} | report.as_dict())
        return
    print_report(report.as_dict())
    if not task.limits:
        return
    click.echo(f"\nOn these episodes the policy {'keeps' if report.feasible else 'BREAKS'} its limits.")
    if policy.verdict:
        click.echo(
            f"The verdict of its training was: {policy.verdict}.{'' if policy.safe else ' It is marked UNSAFE.'}"
        )
    else:
        click.echo(f"It was saved with no verdict{'' if policy.safe else ', and is marked UNSAFE'}.")
    if report.judgement and not (policy.verdict and report.verdict == "undecided" and report.feasible):
        click.echo(f"The verdict of these episodes alone is: {report.verdict}. {report.judgement.advice}")


def _task(run: Path, policy: "DeepPolicy", name: str | None, env_args: dict[str, Any]) -> "Task":
    """The named task, or else the policy's own, under the limits that the policy was trained for."""
    trained = policy.task
    if name is None and trained["name"].startswith("python:"):
        raise TailwiseError(
            f"{run} was trained from Python, on an environment without an id. Name one, as in: tailwise evaluate RUN "
            "gym:module:ID."
        )
    if not (name or trained["name"]).startswith(GYM_PREFIX):
        refuse_options("to a built-in task", "env_args")
        return policy.as_trained(load_task(name or trained["name"]))

    from tailwise.cli.own_environments import environment_for
    from tailwise.deep.task import described_task
    from tailwise.tasks.gym_task import gym_task

    named = environment_for(run, trained, name, env_args)
    named.make_importable()
    own = described_task(trained)
    sizes: dict[str, Any] = {"discount": own.discount, "episode_length": own.episode_length}
    return policy.as_trained(gym_task(named.name, own.limits, env_args=named.env_args, **sizes))
