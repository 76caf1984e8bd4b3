"""Rule `explore`: collect transitions, without a reward."""

from pathlib import Path

from tailwise.pipeline.reward_free.datasets import dataset_path, datasets_in
from tailwise.pipeline.reward_free.options import Exploring
from tailwise.pipeline.reward_free.problem import Problem
from tailwise.tabular.exploration import BlackBox, explore, explore_until_pac
from tailwise.tabular.model import Model
from tailwise.tasks.gym_simulator import load_simulator


def simulator_of(problem: Problem) -> Model | BlackBox:
    return load_simulator(problem.spec, start=problem.start, env_args=problem.env_args, black_box=problem.black_box)


def to_budgets(
    out: Path, problem: Problem, options: Exploring, budgets: list[int], earlier: Path | None = None
) -> None:
    """A dataset for each seed at each of the ascending `budgets`. Each adds to the one before, from `earlier` on."""
    simulator = simulator_of(problem)
    so_far = {seed: data for _, seed, data in datasets_in(earlier)} if earlier else {}
    for seed in options.seeds:
        data = so_far.get(seed)
        for budget in budgets:
            more = budget - (data.transitions if data else 0)
            data = explore(simulator, options.horizon, more, seed=seed, resume=data, **options.keywords())
            data.save(dataset_path(out, budget, seed))


def until_pac(out: Path, problem: Problem, options: Exploring, epsilon: float, tau: float) -> None:
    simulator = simulator_of(problem)
    for seed in options.seeds:
        data = explore_until_pac(simulator, options.horizon, epsilon, tau, seed=seed, **options.keywords())
        data.save(dataset_path(out, None, seed))
