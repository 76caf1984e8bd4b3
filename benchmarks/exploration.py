"""Exploration that replans after every episode, beside the same algorithm on dense NumPy arrays."""

import numpy as np
from tabulate import tabulate
from timing import best_times

from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration import DEFAULT_DELTA, explore, kernels
from tailwise.tabular.exploration.explorer import Settings
from tailwise.tabular.exploration.runs import begin
from tailwise.tabular.model import Model
from tailwise.tasks.grid import HORIZON, grid

EPISODES = 500


def dense_bounds(estimate: np.ndarray, visits: np.ndarray, states: int) -> np.ndarray:
    """The unclipped E_h(s, a) from P̂, (S·A, S), with untried pairs treated as tailwise treats them."""
    tried = np.maximum(visits, 0.5)
    beta = np.log(2 * len(visits) * HORIZON / DEFAULT_DELTA) + (states - 1) * (1 + np.log1p(tried / (states - 1)))
    bonus, value = HORIZON * np.sqrt(2 * beta / tried), np.zeros(states)
    bounds = np.empty((HORIZON, states, len(visits) // states))
    for h in reversed(range(HORIZON)):
        bounds[h] = (np.where(visits > 0, bonus, bonus * (HORIZON - h)) + estimate @ value).reshape(states, -1)
        value = bounds[h].max(axis=1)
    return bounds


def dense_explore(model: Model, episodes: int) -> int:
    """Returns the number of pairs tried."""
    random, states, actions = np.random.default_rng(0), len(model.states), len(model.actions)
    counts, estimate = np.zeros((2, states * actions, states))
    visits, truth = np.zeros(states * actions), np.zeros((states * actions, states))
    np.add.at(
        truth, (model.outcome_keys[:, 1] * actions + model.outcome_keys[:, 2], model.next_state), model.probability
    )
    cumulative = truth.cumsum(axis=1)
    for _ in range(episodes):
        bounds, state = dense_bounds(estimate, visits, states), int(model.start.argmax())
        for h in range(HORIZON):
            best = np.flatnonzero(bounds[h, state] >= bounds[h, state].max() * (1 - 1e-12))
            pair = state * actions + best[random.integers(len(best))]
            state = int(np.searchsorted(cumulative[pair], random.random() * cumulative[pair, -1]))
            counts[pair, state] += 1
            visits[pair] += 1
            estimate[pair] = counts[pair] / visits[pair]
    return int(np.count_nonzero(visits))


def check_same_bounds(model: Model, data: Dataset) -> None:
    """The two draw different random numbers, so their bounds are compared on the same counts."""
    states, actions = len(model.states), len(model.actions)
    counts = np.zeros((states * actions, states))
    counts[data.keys[:, 1] * actions + data.keys[:, 2], data.keys[:, 3]] = data.counts
    visits = counts.sum(axis=1)
    dense = dense_bounds(counts / np.maximum(visits, 1)[:, None], visits, states).max(axis=2)
    run = begin(model, Settings(HORIZON, explorer="ucrl", resume=data))
    kernels.replan(run.counts, run.guide)
    steps = np.repeat(np.arange(HORIZON), np.diff(run.counts.reach_offsets))
    np.testing.assert_allclose(run.guide.values[steps, run.counts.reach], dense[steps, run.counts.reach], rtol=1e-10)


def main() -> None:
    model = grid()

    def ours() -> Dataset:
        return explore(model, HORIZON, EPISODES * HORIZON, explorer="ucrl", growth=0)

    check_same_bounds(model, ours())
    dense, own = best_times(lambda: dense_explore(model, EPISODES), ours)
    tried = dense_explore(model, EPISODES), len(np.unique(ours().keys[:, :3], axis=0))
    rows = [["dense NumPy", EPISODES / dense, tried[0], 1], ["tailwise", EPISODES / own, tried[1], dense / own]]
    print(tabulate(rows, ["", "episodes/s", "pairs tried", "ratio"], "github", ".0f"))


if __name__ == "__main__":
    main()
