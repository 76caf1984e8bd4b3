"""`tailwise evaluate RUN`, for the folder of a deep policy."""

from pathlib import Path

import click

from tailwise.cli.deep_support import deep_extra, print_report
from tailwise.cli.options import print_json
from tailwise.storage import check_writable
from tailwise.tasks.control import load_task


def evaluate_run(run: Path, episodes: int | None, seed: int, gif: Path | None, force: bool, as_json: bool) -> None:
    if gif is not None:
        check_writable(gif, force)
    with deep_extra():
        from tailwise.deep.evaluation import evaluate
        from tailwise.deep.film import film
        from tailwise.deep.policy import DeepPolicy

        policy = DeepPolicy.load(run)
        task = policy.as_trained(load_task(policy.task["name"]))
        report = evaluate(policy, task, episodes, seed)
        if gif is not None:
            film(policy, task, gif, seed, force)

    if as_json:
        print_json({"task": task.name, "safe": policy.safe} | report.as_dict())
        return
    print_report(report.as_dict())
    click.echo(f"\nOn these episodes the policy {'keeps' if report.feasible else 'BREAKS'} its limits.")
    if not policy.safe:
        click.echo("It is marked UNSAFE: it never passed validation.")
