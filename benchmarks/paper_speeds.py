"""CPU time per update of the `paper` preset, from which the cost of the paper's study is estimated.

    python benchmarks/paper_speeds.py > examples/paper-speeds.csv

A whole update takes up to minutes, and its work is in proportion to its batch. So the published networks make their
published number of gradient steps on a share of the batch, and the time is scaled up. `--parts 1` checks that.
"""

import csv
import sys

import click
from deep import seconds_per_update

from tailwise.deep.methods import METHODS
from tailwise.deep.settings import settings_for
from tailwise.tasks.control import TASKS, load_task

SAMPLE_COUNTS = ("minibatch", "fisher_samples", "risk_samples")


def measure(task, method, parts):
    """The steps of a whole update, its seconds, and the share of its batch that was timed."""
    paper = settings_for(task, "paper", method=method)
    if method == "wcsac":  # its updates are small, and begin once the replay holds a minibatch
        return paper.batch, seconds_per_update(task, paper, paper.minibatch // paper.decisions + 1, 3), 1.0
    given = paper.model_dump()
    changes = {name: given[name] // parts for name in SAMPLE_COUNTS if name in given}
    # One long segment stands for the replayed ones, so that no updates are needed to fill the replay.
    changes["segment"] = paper.segment * given.get("replayed", 1) // parts
    changes |= {"replayed": 1} if "replayed" in given else {}
    smaller = settings_for(task, "paper", method=method, **changes)
    # Kernels are loaded by their first call.
    seconds_per_update(task, smaller.model_copy(update={"width": 8, "critic_width": 8, "segment": 4}), 0, 1)
    return paper.batch, parts * seconds_per_update(task, smaller, 0, 1), 1 / parts


@click.command()
@click.option("--task", "tasks", multiple=True, default=[name for name in TASKS if name != "gamble"])
@click.option("--method", "methods", multiple=True, default=list(METHODS))
@click.option("--parts", default=10, help="Time one of this many parts of each batch.")
def main(tasks, methods, parts):
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["task", "method", "steps", "cpu_seconds", "share_timed"])
    for name in tasks:
        for method in methods:
            steps, seconds, share = measure(load_task(name), method, parts)
            table.writerow([name, method, steps, f"{seconds:.3g}", share])


if __name__ == "__main__":
    main()
