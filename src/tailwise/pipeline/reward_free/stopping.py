"""Rule `measure`: when the paper's stopping rule fires."""

import itertools
from pathlib import Path

from tailwise.pipeline.reward_free.options import Exploring
from tailwise.pipeline.reward_free.problem import Problem
from tailwise.pipeline.reward_free.records import write_rows
from tailwise.tabular.exploration import stopping_times
from tailwise.tasks.problems import load_problem


def run(out: Path, problem: Problem, options: Exploring, epsilons: list[float], taus: list[float]) -> None:
    """One exploration passes every threshold ετ/3 in turn."""
    model = load_problem(problem.spec, start=problem.start, env_args=problem.env_args)
    pairs = list(itertools.product(epsilons, taus))
    thresholds = [epsilon * tau / 3 for epsilon, tau in pairs]
    episodes = stopping_times(model, options.horizon, thresholds, seed=options.seeds[0], **options.keywords()).tolist()
    rows = [{"epsilon": epsilon, "tau": tau, "episodes": n} for (epsilon, tau), n in zip(pairs, episodes, strict=True)]
    write_rows(out, rows)
