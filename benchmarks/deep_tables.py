"""How near the deep learner comes to the exact optimum, on tables that are served to it as environments.

Run: python benchmarks/deep_tables.py [PROBLEM]... [--goal tail|limit] [--seed K] [--set KEY=VALUE]

The learned policy is judged on 100,000 fresh episodes. The optimum comes from `plan` or `constrain`.
"""

import dataclasses
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import tailwise
from tailwise.tasks.table_env import TableEnv

HORIZON, TAIL, MEASURE = 12, "worst:10%", "worst:25%"


def random_table(seed, states=10, actions=4, outcomes=3):
    """Rewards from 0 to 5 that differ between outcomes, and a cost that is likelier where the reward is high."""
    random = np.random.default_rng(seed)
    state, action, _ = np.indices((states, actions, outcomes)).reshape(3, -1)
    chances = random.dirichlet(np.ones(outcomes), states * actions).ravel()
    rewards = random.integers(6, size=len(state))
    costs = {"cost": random.random(len(state)) < rewards / 8}
    following = random.integers(states, size=len(state))
    return tailwise.Model.from_outcomes(state, action, following, chances, rewards, costs=costs)


def problem(name):
    """The model, and a limit that binds: for a random table, half the risk of the most rewarding policy."""
    if name == "press":
        model = tailwise.read_problem(Path(__file__).parents[1] / "examples" / "press.csv")
        return model, (*model.costs, MEASURE, 3)
    model = random_table(int(name.removeprefix("random-")))
    free = tailwise.constrain(model, HORIZON, ("cost", MEASURE, HORIZON))
    return model, ("cost", MEASURE, round(free.reports[0].risk / 2, 1))


@click.command()
@click.argument("names", nargs=-1)
@click.option("--goal", "goals", multiple=True, default=["tail", "limit"])
@click.option("--seed", default=1)
@click.option("--episodes", default=100_000)
@click.option("--set", "changes", multiple=True)
def main(names, goals, seed, episodes, changes):
    for name in names or ("press", "random-1", "random-2"):
        model, limit = problem(name)
        for goal in goals:
            if goal == "tail":
                served, asked = dataclasses.replace(model, costs={}), {"objective": TAIL}
                best = tailwise.plan(model, HORIZON, 0.1).value
            else:
                served, asked = model, {"limits": [limit]}
                best = tailwise.constrain(model, HORIZON, limit).value
            task = tailwise.gym_task(lambda served=served: TableEnv(served, HORIZON), **asked)
            settings, began = (
                tailwise.settings_for(task, **dict(each.split("=") for each in changes)),
                time.process_time(),
            )
            with tempfile.TemporaryDirectory() as folder:
                policy = tailwise.train(task, folder, settings, seed)
            seconds, report = time.process_time() - began, tailwise.evaluate_deep(policy, task, episodes)
            risks = "".join(f", risk {cost.risk:.3f} of {cost.limit:g}" for cost in report.costs.values())
            click.echo(
                f"{name}, {goal}: {report.value:.3f} of {best:.3f} ({report.value / best:.1%}){risks}, "
                f"{policy.verdict}, {policy.steps_run:,} steps, {seconds:.0f} CPU s {' '.join(changes)}"
            )


if __name__ == "__main__":
    main()
