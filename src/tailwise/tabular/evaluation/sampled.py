"""Seeded rollouts of a policy."""

import numpy as np

from tailwise.arrays import Floats
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.tabular.evaluation.binding import Binding, check_problem
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy


def rollouts(policy: Policy, model: Model, episodes: int, seed: int = 0, *, other_rewards: bool = False) -> Floats:
    """The discounted return of each of `episodes` simulated episodes. `other_rewards` is as in `evaluate`."""
    if episodes < 1:
        raise TailwiseError(f"The number of episodes must be at least 1, not {episodes}.")
    require_memory(120.0 * episodes, f"Simulating {episodes:,} episodes", "Ask for fewer.")
    check_problem(policy, model, other_rewards)
    binding, lattice = Binding(policy, model), policy.table.lattice
    random = np.random.default_rng(seed)
    # Each pair's probabilities sum to 1, so pair k owns the interval (k, k + 1] of this.
    cumulative = np.cumsum(model.probability)
    returns, running = np.zeros(episodes), np.arange(episodes)
    states = random.choice(len(model.states), episodes, p=model.start)
    budgets = binding.first_budgets(states)
    with progress("Simulating", policy.horizon) as advance:
        for h in range(policy.horizon):
            pairs = binding.pairs(h, states, binding.actions(h, states, budgets, np.ones_like(states)))
            first, last = model.pair_offsets[pairs], model.pair_offsets[pairs + 1] - 1
            drawn = np.clip(np.searchsorted(cumulative, cumulative[last] - random.random(len(pairs))), first, last)
            returns[running] += model.reward[drawn] * lattice.discount**h
            budgets = budgets - lattice.units(model.reward[drawn], h)
            going = ~model.terminal[drawn]
            running, states, budgets = running[going], model.next_state[drawn[going]], budgets[going]
            advance(1)
    return returns
