"""Seeded rollouts of a policy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints, group_offsets
from tailwise.checks import MAX_HORIZON, require_memory
from tailwise.compiled import kernel
from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.tabular.evaluation.binding import Binding, endings, resolve, signal_of
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy
from tailwise.tabular.policy.rules import Rule

# With no horizon: the share of the largest discounted total that is left out, the steps without pay after which
# episodes count as over, and the steps after which they count as endless.
_CUT_SHARE, _PATIENCE, _LONGEST_EPISODE = 1e-9, 5000, 100_000


def rollouts(
    policy: Policy | Rule,
    model: Model,
    episodes: int,
    seed: int = 0,
    *,
    horizon: float | None = None,
    discount: float | None = None,
    minimise: str | None = None,
    other_rewards: bool = False,
) -> Floats:
    """The discounted total of each of `episodes` simulated episodes. The options are those of `evaluate`."""
    if episodes < 1:
        raise TailwiseError(f"The number of episodes must be at least 1, not {episodes}.")
    require_memory(160.0 * episodes, f"Simulating {episodes:,} episodes", "Ask for fewer.")
    policy, steps, discount, signal = resolve(policy, model, horizon, discount, minimise, other_rewards)
    if steps == math.inf:
        model, steps, _ = until_cut(model, discount, _CUT_SHARE, [signal])
    return np.asarray(simulate(policy, model, episodes, seed, steps, discount, [signal]).totals[0])


def until_cut(
    model: Model, discount: float, share: float, signals: Sequence[str]
) -> tuple[Model, float, dict[str, tuple[float, float]]]:
    """With no horizon: the model with its `endings` marked, and the steps and ranges of a `cut` if it is discounted."""
    from tailwise.tabular.stationary.cuts import cut
    from tailwise.tabular.stationary.process import check_timeless

    check_timeless(model)
    model, paid = replace(model, terminal=endings(model)), {signal: signal_of(model, signal) for signal in signals}
    steps, ranges = cut(model, discount, share, paid) if discount < 1 else (math.inf, dict.fromkeys(paid, (0.0, 0.0)))
    return model, steps, ranges


class Simulation(NamedTuple):
    """Each signal's total in each episode, and for an episode on average its visits and whether it was cut off."""

    totals: Floats
    visits: Floats
    unfinished: float


def simulate(
    policy: Policy, model: Model, episodes: int, seed: int, steps: float, discount: float, signals: Sequence[str]
) -> Simulation:
    """With `steps` infinite, an episode runs until it ends, or until nothing has been paid for a very long time."""
    binding = Binding(policy, model)
    paid, observed = np.array([signal_of(model, signal) for signal in signals]), binding.observed()
    random, last_paid = np.random.default_rng(seed), 0
    outcomes, taken = _Sampler(model.pair_offsets, model.probability), np.zeros(len(model.reward))
    totals, running = np.zeros((len(signals), episodes)), np.arange(episodes)
    states = random.choice(len(model.states), episodes, p=model.start)
    memories = binding.first_memories(states)
    with progress("Simulating", steps if steps < math.inf else None) as advance:
        for h in range(int(min(steps, MAX_HORIZON))):
            node, pairs, chances = binding.choose(h, states, memories)
            if len(node) > len(states):
                pairs = pairs[_Sampler(group_offsets(node), chances).draw(np.arange(len(states)), random)]
            drawn = outcomes.draw(pairs, random)
            now = paid[:, drawn]
            totals[:, slice(None) if len(running) == episodes else running] += now * discount**h
            np.add.at(taken, drawn, 1 / episodes)
            states, memories = model.next_state[drawn], policy.memory.advance(memories, observed[drawn], h)
            if not (going := ~model.terminal[drawn]).all():
                running, states, memories = running[going], states[going], memories[going]
            advance(1)
            last_paid = h if steps < math.inf or now.any() else last_paid
            if not len(running) or h - last_paid > _PATIENCE + len(model.states):
                break
            if steps == math.inf and h > _LONGEST_EPISODE:
                _, state, action, *_ = model.outcome_keys[drawn[going][0]]
                raise TailwiseError(
                    f"After {_LONGEST_EPISODE:,} steps an episode was still running, with action "
                    f"{model.actions[action]!r} in state {model.states[state]!r}. Give a discount or a horizon."
                )
    visits = np.bincount(model.outcome_keys[:, 1], taken, len(model.states)).astype(np.float64)
    return Simulation(totals, visits, float((~endings(model)[drawn]).sum()) / episodes)


class _Sampler:
    """Draws one entry of sparse rows. A row's chances sum to 1, so it owns an interval of length 1 of their sum."""

    def __init__(self, offsets: Ints, chances: Floats) -> None:
        self._offsets, self._running_sum = offsets, np.cumsum(chances)

    def draw(self, rows: Ints, random: np.random.Generator) -> Ints:
        return _draw(self._offsets, self._running_sum, rows, random.random(len(rows)))


@kernel
def _draw(offsets: Ints, running_sum: Floats, rows: Ints, uniform: Floats) -> Ints:
    found = np.empty(len(rows), np.int64)
    for at, row in enumerate(rows):
        first, size = offsets[row], offsets[row + 1] - offsets[row]
        point = running_sum[first + size - 1] - uniform[at]
        while size > 1:
            half = size // 2
            first, size = first + half * (running_sum[first + half - 1] < point), size - half
        found[at] = first
    return found
