"""The rule `explore_certified`. It stands apart, since only this way to explore depends on rewards and the planner."""

from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError
from tailwise.studies.problems.cases import Case, Goal, measure_of
from tailwise.studies.problems.explore import dataset_path, simulator_of
from tailwise.studies.problems.sources import Exploring, Problem
from tailwise.tabular.certificates import NotCertifiedError, explore_until_certified
from tailwise.tasks.problems import load_possible, load_rewards


def run(out: Path, problem: Problem, options: Exploring, cases: list[Case], goals: list[Goal], **until: Any) -> None:
    """`until` holds epsilon, focus and max_transitions. The cases differ only in their rewards."""
    first, minimise, arguments = cases[0], cases[0].minimise and cases[0].question().signal, problem.env_args
    with options.reading():
        simulator, tables = simulator_of(problem), []
        for case in cases:
            table = (minimise and case.cost) or case.reward or problem
            tables.append(load_rewards(table.spec, column=minimise or case.column, env_args=arguments))
        possible = first.possible and load_possible(first.possible.spec, env_args=arguments)
    given = options.keywords() | until | {name: value for name, value in first.settings.items() if name != "effort"}
    given |= {"objective": list(map(measure_of, goals)), "minimise": minimise, "possible": possible}
    given |= {"return_range": first.return_range, "other_rewards": first.other_rewards}
    for seed in options.seeds:
        path = dataset_path(out, None, seed)
        try:
            explore_until_certified(simulator, options.horizon, tables, None, seed=seed, **given).save(path)
        except NotCertifiedError as error:
            error.dataset.save(path := out / path.name)  # Snakemake deletes the outputs of a job that fails
            raise TailwiseError(f"{problem.spec}: {error} The data so far are in {path}.") from error
