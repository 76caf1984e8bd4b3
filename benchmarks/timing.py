"""Side-by-side timing, and the random problems that several benchmarks use."""

import resource
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailwise.tabular.model import Model


def best_times(*contenders: Callable[[], object], seconds: float = 2.0) -> list[float]:
    """Each contender's least wall time. They take turns, so that all meet the same noise.

    A turn lasts half a second or one call, which outlasts the BLAS threads that the last one may leave spinning.
    """
    best, rounds, deadline = [np.inf] * len(contenders), 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < deadline:
        for position, contender in enumerate(contenders):
            turn_ends = time.perf_counter() + 0.5
            while (began := time.perf_counter()) < turn_ends:
                contender()
                best[position] = min(best[position], time.perf_counter() - began)
        rounds += 1
    return best


def processor_seconds(command: Sequence[Any], repeats: int = 3, **options: Any) -> float:
    """The least processor time that a fresh process takes for `command`. `options` go to `subprocess.run`."""
    spent = [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
    for _ in range(repeats):
        subprocess.run(command, check=True, capture_output=True, **options)
        spent.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
    return float(np.diff(spent).min())


def random_problem(states: int, top_reward: int, seed: int = 0, actions: int = 4, outcomes: int = 4) -> Model:
    """Successors drawn from all states, and a whole reward from 0 to `top_reward` on arriving in each."""
    random = np.random.default_rng(seed)
    state, action, _ = np.indices((states, actions, outcomes)).reshape(3, -1)
    next_state = random.integers(states, size=len(state))
    probability = random.dirichlet(np.ones(outcomes), states * actions).ravel()
    reward = random.integers(top_reward + 1, size=states)[next_state]
    return Model.from_outcomes(state, action, next_state, probability, reward)
