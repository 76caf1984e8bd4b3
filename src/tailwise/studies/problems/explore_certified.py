"""The rule `explore_certified`. It stands apart, since only this way to explore depends on rewards and the planner."""

from pathlib import Path

from tailwise.errors import TailwiseError
from tailwise.studies.problems.explore import dataset_path, simulator_of
from tailwise.studies.problems.settings import Case, Exploring
from tailwise.studies.problems.sources import Problem
from tailwise.tabular.certificates import NotCertifiedError, explore_until_certified


def run(
    out: Path,
    problem: Problem,
    options: Exploring,
    cases: list[Case],
    taus: list[float],
    epsilon: float,
    max_transitions: int | None,
) -> None:
    simulator, tables = simulator_of(problem), [case.reward.load() for case in cases]
    shared = options.keywords() | cases[0].options.model_dump(include={"discount", "per_start"})
    shared["max_transitions"] = max_transitions
    for seed in options.seeds:
        path = dataset_path(out, None, seed)
        try:
            explore_until_certified(simulator, options.horizon, tables, taus, epsilon, seed=seed, **shared).save(path)
        except NotCertifiedError as error:
            error.dataset.save(path := out / path.name)  # Snakemake deletes the outputs of a job that fails
            raise TailwiseError(f"{problem.spec}: {error} The data so far are in {path}.") from error
