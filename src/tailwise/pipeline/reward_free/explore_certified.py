"""Rule `explore`, stopping on certificates. It stands apart, since only this way depends on rewards and the planner."""

from pathlib import Path

from tailwise.errors import TailwiseError
from tailwise.pipeline.reward_free.datasets import dataset_path
from tailwise.pipeline.reward_free.explore import simulator_of
from tailwise.pipeline.reward_free.options import Exploring, Planning
from tailwise.pipeline.reward_free.problem import Problem, Reward
from tailwise.tabular.certificates import NotCertifiedError, explore_until_certified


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
    shared["max_transitions"] = max_transitions
    for seed in options.seeds:
        path = dataset_path(out, None, seed)
        try:
            explore_until_certified(simulator, options.horizon, tables, taus, epsilon, seed=seed, **shared).save(path)
        except NotCertifiedError as error:
            error.dataset.save(path)
            raise TailwiseError(f"{problem.spec}: {error} The data so far are in {path}.") from error
