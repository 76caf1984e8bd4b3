"""Exploring for a fixed budget, or until the paper's stopping rule fires."""

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from tailwise.arrays import Ints
from tailwise.checks import check_tau
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.progress import progress
from tailwise.tabular.dataset import MAX_TRANSITIONS, Dataset
from tailwise.tabular.exploration.black_box import BlackBox, BlackBoxExplorer
from tailwise.tabular.exploration.explorer import Explorer, Settings
from tailwise.tabular.exploration.table import TableExplorer
from tailwise.tabular.model import Model

# Hours of stepping in Python.
MAX_BLACK_BOX_TRANSITIONS = 10**9


class Options(TypedDict, total=False):
    """The options of every way to explore; `explore` describes them."""

    explorer: str
    per_step: bool
    seed: int
    delta: float
    growth: float | None
    resume: Dataset | None


def begin(simulator: Model | BlackBox, settings: Settings) -> Explorer:
    return TableExplorer(simulator, settings) if isinstance(simulator, Model) else BlackBoxExplorer(simulator, settings)


def transition_limit(run: Explorer) -> int:
    """The most transitions that this exploration can reach."""
    return MAX_TRANSITIONS if isinstance(run, TableExplorer) else run.initial.transitions + MAX_BLACK_BOX_TRANSITIONS


def check_epsilon(epsilon: float) -> None:
    if not 0 < epsilon < math.inf:
        raise TailwiseError(f"epsilon must be a positive number, not {epsilon!r}.")


def explore(simulator: Model | BlackBox, horizon: int, transitions: int, **options: Unpack[Options]) -> Dataset:
    """Collect exactly `transitions` transitions, in episodes of up to `horizon` steps, without seeing a reward.

    Options:
        explorer: one of `EXPLORERS`.
        per_step: count each step apart, as the paper does. A table whose dynamics change with the step always is.
        seed: the same seed gives the same data.
        delta: the δ in the paper's bonus and stopping rule.
        growth: replan after batches of this share of the episodes so far; 0 replans after every episode. The
            default is 0.01; less while data are scarce, and up to 0.1 where replanning is slow.
        resume: earlier data from this problem. They guide the explorer, and the result includes them.
    """
    if not (transitions >= 1 and transitions % 1 == 0):
        raise TailwiseError(f"The number of transitions must be a whole number from 1 up, not {transitions!r}.")
    run = begin(simulator, Settings(horizon, **options))
    total = run.transitions + int(transitions)
    if total > transition_limit(run):
        raise TooLargeError(f"This simulator can be explored for at most {transition_limit(run):.0e} transitions.")
    with progress("Exploring", float(transitions), " transitions") as advance:
        run.run(total, 0.0, advance)
    return run.dataset()


def explore_until_pac(
    simulator: Model | BlackBox, horizon: int, epsilon: float, tau: float, **options: Unpack[Options]
) -> Dataset:
    """Explore until the paper's error bound is at most ετ/3 (Algorithm 1). The options are those of `explore`.

    Then, with probability 1 − δ, planning on the data is ε-optimal for every reward r(s, a) in [0, 1] and every
    τ′ ≥ τ. That takes vastly more data than `explore_until_certified`.
    """
    check_epsilon(epsilon)
    run = begin(simulator, Settings(horizon, **options))
    _run_until(run, epsilon * check_tau(tau) / 3)
    return run.dataset()


def stopping_times(model: Model, horizon: int, thresholds: Sequence[float], **options: Unpack[Options]) -> Ints:
    """The episodes after which the paper's error bound is at most each threshold (ετ/3), all from one run."""
    run = begin(model, Settings(horizon, **options))
    episodes = np.zeros(len(thresholds), np.int64)
    for position in np.argsort(thresholds)[::-1]:
        check_epsilon(thresholds[position])
        _run_until(run, float(thresholds[position]))
        episodes[position] = run.episodes
    return episodes


def _run_until(run: Explorer, threshold: float) -> None:
    horizon, limit = run.settings.horizon, transition_limit(run)
    refusal = TooLargeError(
        f"The paper's stopping rule needs more than {limit:.0e} transitions here, the most that this simulator "
        "allows. Raise epsilon or tau, or stop on a certificate instead."
    )
    # Even the first step's bonus, with the least β, must fall to the threshold for every first action.
    least_beta = run.error.confidence + run.error.successors - 1
    if threshold < horizon and 2 * least_beta * (horizon / threshold) ** 2 > limit:
        raise refusal
    with progress("Exploring", None, " transitions") as advance:
        if not run.run(limit, threshold, advance):
            raise refusal
