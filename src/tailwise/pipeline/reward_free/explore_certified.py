"""Rule `explore`, stopping on certificates. It stands apart, since only this way depends on rewards and the planner."""

from pathlib import Path

from tailwise.pipeline.reward_free.datasets import dataset_path
from tailwise.pipeline.reward_free.explore import simulator_of
from tailwise.pipeline.reward_free.options import Exploring, Planning
from tailwise.pipeline.reward_free.problem import Problem, Reward
from tailwise.tabular.certificates import explore_until_certified


def until_certified(
    out: Path,
    problem: Problem,
    options: Exploring,
    planning: Planning,
    rewards: list[Reward],
    taus: list[float],
    epsilon: float,
    max_transitions: int | None,
) -> None:
    simulator, tables = simulator_of(problem), [reward.load() for reward in rewards]
    shared = options.keywords() | planning.model_dump(include={"discount", "per_start"})
    for seed in options.seeds:
        data = explore_until_certified(
            simulator, options.horizon, tables, taus, epsilon, max_transitions=max_transitions, seed=seed, **shared
        )
        data.save(dataset_path(out, None, seed))
