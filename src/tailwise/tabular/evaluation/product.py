"""A policy that needs no clock, as a Markov chain over the (state, memory) nodes that it reaches."""

from dataclasses import replace

import numpy as np

from tailwise.arrays import Ints, offsets_of
from tailwise.tabular.evaluation.binding import Binding, as_gains
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Budget, CostsSoFar, Policy

# The edges that a chain with a memory may have, where each step of the search counts as some more.
_MOST_EDGES, _STEP_WORK = 8e6, 300


def product_chain(policy: Policy, model: Model) -> Model | None:
    """A model with a state for each node and one action in each; or None if there are too many nodes, or a clock."""
    binding, count = Binding(policy, model), len(model.states)
    if policy.table.steps != 1 or (span := _memories_that_matter(policy, model, binding)) is None:
        return None
    observed, starts = binding.observed(), np.flatnonzero(model.start)
    room = _MOST_EDGES + len(model.reward) + _STEP_WORK * count
    first = frontier = np.clip(binding.first_memories(starts), *span) * count + starts
    seen, parts = set(first.tolist()), []
    while len(frontier):
        memories, states = np.divmod(frontier, count)
        node, outcome, chance = binding.edges(0, states, memories)
        after = np.clip(policy.memory.advance(memories[node], observed[outcome], 0), *span)
        if (room := room - len(outcome) - _STEP_WORK) < 0:
            return None
        target = np.where(model.terminal[outcome], first[0], after * count + model.next_state[outcome])
        parts.append((frontier[node], target, outcome, chance))
        frontier = np.array([key for key in np.unique(target).tolist() if key not in seen], np.int64)
        seen.update(frontier.tolist())
    source, target, outcome, chance = map(np.concatenate, zip(*parts, strict=True))
    order, keys = np.argsort(source, kind="stable"), np.unique(source)
    outcome, offsets = outcome[order], offsets_of(np.bincount(np.searchsorted(keys, source)))
    start = np.zeros(len(keys))
    start[np.searchsorted(keys, first)] = model.start[starts]
    return replace(
        model,
        states=tuple(np.array(model.states, object)[keys % count]),
        state_offsets=np.arange(len(keys) + 1),
        pair_action=model.outcome_keys[outcome[offsets[:-1]], 2],
        pair_offsets=offsets,
        next_state=np.searchsorted(keys, target[order]),
        probability=chance[order],
        reward=model.reward[outcome],
        terminal=model.terminal[outcome],
        start=start,
        costs={name: cost[outcome] for name, cost in model.costs.items()},
    )


def _memories_that_matter(policy: Policy, model: Model, binding: Binding) -> tuple[int, int] | None:
    """A range beyond which memories act alike for ever, and that fits beside a state in one integer."""
    memory = policy.memory
    if not memory.signals:
        return 0, 0
    states, memories = policy.table.changes(0)
    changes: Ints = memories[1:][np.diff(states) == 0]
    if not len(changes):
        return 0, 0
    if isinstance(memory, Budget):
        signal, lattice = memory.signals[0], memory.lattice
    elif isinstance(memory, CostsSoFar) and [len(counter.ceilings) for counter in memory.counters] == [1]:
        signal, lattice = memory.signals[memory.counters[0].limit], memory.counters[0].lattice
    else:
        return None
    # Either memory rises with a loss. If it only ever moves one way, it never comes back from beyond the changes.
    gains, first = as_gains(model, signal).reward[~model.terminal], binding.first_memories(np.flatnonzero(model.start))
    low, high = int(changes.min()) - 1, int(changes.max())
    if (gains <= 0).all():
        low = min(low, int(first.min()))
    elif (gains >= 0).all():
        high = max(high, int(first.max()))
    else:
        return None
    return (low, high) if lattice.discount == 1 and max(-low, high) < 2**62 // len(model.states) else None
