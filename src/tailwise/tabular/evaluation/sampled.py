"""Seeded rollouts of a policy."""

import numpy as np

from tailwise.arrays import Floats, Ints, group_offsets
from tailwise.checks import check_discount, require_memory
from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.risk import Objective
from tailwise.tabular.evaluation.binding import Binding, signal_of, steps_for
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy
from tailwise.tabular.policy.rules import Rule, as_policy


def rollouts(
    policy: Policy | Rule,
    model: Model,
    episodes: int,
    seed: int = 0,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    minimise: str | None = None,
    other_rewards: bool = False,
) -> Floats:
    """The discounted total of each of `episodes` simulated episodes. The options are those of `evaluate`."""
    if episodes < 1:
        raise TailwiseError(f"The number of episodes must be at least 1, not {episodes}.")
    require_memory(160.0 * episodes, f"Simulating {episodes:,} episodes", "Ask for fewer.")
    policy = as_policy(policy, model.states, model.actions)
    check_discount(discount := policy.discount if discount is None else discount)
    binding, steps = Binding(policy, model), steps_for(policy, model, horizon)
    if not other_rewards:
        binding.check_rewards()
    paid, observed = signal_of(model, minimise or (policy.objective or Objective()).signal), binding.observed()
    random, cumulative = np.random.default_rng(seed), np.cumsum(model.probability)

    def draw(running_sum: Floats, first: Ints, end: Ints) -> Ints:
        """One entry of each row. A row's chances sum to 1, so it owns an interval of length 1 of the running sum."""
        points = running_sum[end - 1] - random.random(len(first))
        return np.clip(np.searchsorted(running_sum, points), first, end - 1)

    totals, running = np.zeros(episodes), np.arange(episodes)
    states = random.choice(len(model.states), episodes, p=model.start)
    memories = binding.first_memories(states)
    with progress("Simulating", steps) as advance:
        for h in range(steps):
            node, pairs, chances = binding.choose(h, states, memories)
            if len(node) > len(states):
                offsets = group_offsets(node)
                pairs = pairs[draw(np.cumsum(chances), offsets[:-1], offsets[1:])]
            drawn = draw(cumulative, model.pair_offsets[pairs], model.pair_offsets[pairs + 1])
            totals[running] += paid[drawn] * discount**h
            going = ~model.terminal[drawn]
            memories = policy.memory.advance(memories, observed[drawn], h)
            running, states, memories = running[going], model.next_state[drawn[going]], memories[going]
            advance(1)
            if not len(running):
                break
    return totals
