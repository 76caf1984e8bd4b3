"""The rule `explore`: collect transitions, without a reward. A job makes a dataset for each budget and seed."""

from collections.abc import Iterator
from pathlib import Path

from tailwise.studies.problems.sources import Exploring, Problem
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration import BlackBox, explore, explore_until_pac
from tailwise.tabular.model import Model
from tailwise.tasks.gym_simulator import load_simulator


def dataset_path(folder: Path, budget: int | None, seed: int) -> Path:
    """`budget` is None where a stopping rule or a log decided the amount."""
    return folder / "datasets" / f"budget-{budget or 0}-seed-{seed}.npz"


def datasets_in(folder: Path) -> Iterator[tuple[int | None, int, Path]]:
    """Each budget, seed and dataset's file, in ascending order."""
    for budget, seed in sorted(tuple(map(int, path.stem.split("-")[1::2])) for path in folder.glob("datasets/*.npz")):
        yield budget or None, seed, dataset_path(folder, budget, seed)


def simulator_of(problem: Problem) -> Model | BlackBox:
    return load_simulator(problem.spec, start=problem.start, env_args=problem.env_args, black_box=problem.black_box)


def run(
    out: Path,
    problem: Problem,
    options: Exploring,
    budgets: list[int],
    earlier: Path | None = None,
    pac: tuple[float, float] | None = None,
) -> None:
    """Each of the ascending `budgets` adds to the one before, from `earlier` on. `pac` is the paper's ε and τ."""
    with options.reading():
        simulator = simulator_of(problem)
    so_far = {seed: Dataset.load(file) for _, seed, file in datasets_in(earlier)} if earlier else {}
    for seed in options.seeds:
        data, given = so_far.get(seed), options.keywords()
        if pac:
            explore_until_pac(simulator, options.horizon, *pac, seed=seed, **given).save(dataset_path(out, None, seed))
        for budget in budgets:
            more = budget - (data.transitions if data else 0)
            data = explore(simulator, options.horizon, more, seed=seed, resume=data, **given)
            data.save(dataset_path(out, budget, seed))
