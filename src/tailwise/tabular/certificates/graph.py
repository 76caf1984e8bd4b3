"""The (state, memory) nodes that episodes can pass through, step by step, by the outcomes in the evidence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError
from tailwise.tabular.certificates.evidence import Evidence
from tailwise.tabular.names import positions, suggest
from tailwise.tabular.policy import Policy, WindowTable
from tailwise.tabular.rewards import Rewards


class Layer(NamedTuple):
    """One step. A node has choices, each a pair of the evidence, and a choice has an edge for each of its outcomes.

    The last node is the ended episode, in the state S. The layer after the last step has nodes and no choices.
    """

    choice_offsets: Ints  # (nodes + 1,)
    pair: Ints  # (choices,), like the next two
    action: Ints
    chance: Floats
    unknown_chance: Floats  # (nodes,): the chance of an action of which nothing is known
    edge_offsets: Ints  # (choices + 1,)
    target: Ints  # (edges,): a node of the next layer
    outcome: Ints  # (edges,): a row of the evidence
    source: Ints  # (edges,): a node of this layer
    state: Ints  # (nodes,)


class Graph(NamedTuple):
    layers: Sequence[Layer]
    roots: Ints  # the first layer's node for each start

    def total_ranges(
        self, least: Floats, greatest: Floats, discount: float, roots: Ints | None = None
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each layer, the least and the greatest total with which each node is reached; (∞, −∞) if it is not."""
        low = np.full(len(self.layers[0].state), np.inf)
        low[self.roots if roots is None else roots] = 0
        high = -low
        for h, (layer, after) in enumerate(zip(self.layers, self.layers[1:], strict=False)):
            yield low, high
            reached = np.tile([[np.inf], [-np.inf]], len(after.state))
            np.minimum.at(reached[0], layer.target, low[layer.source] + least[layer.outcome] * discount**h)
            np.maximum.at(reached[1], layer.target, high[layer.source] + greatest[layer.outcome] * discount**h)
            low, high = reached
        yield low, high


def _layer(evidence: Evidence, state: Ints, node: Ints, pair: Ints, chance: Floats, unknown: Floats) -> Layer:
    """A layer whose targets are states."""
    outcome, counts = evidence.outcomes_of(pair)
    choices = offsets_of(np.bincount(node, minlength=len(state) + 1)), pair, evidence.pairs[pair, 2], chance
    edges = offsets_of(counts), evidence.successor[outcome], outcome, np.repeat(node, counts)
    return Layer(*choices, np.append(unknown, 1.0), *edges, np.append(state, len(evidence.data.states)))


def _last_layer(evidence: Evidence, state: Ints) -> Layer:
    none = np.zeros(0, np.int64)
    return _layer(evidence, state, none, none, np.zeros(0), np.ones(len(state)))


def action_graph(evidence: Evidence, starts: Ints) -> Graph:
    """Every action in every state. A node's number is its state's."""
    states, layers = np.arange(len(evidence.data.states)), []
    for h in range(min(evidence.layers, evidence.horizon)):
        offsets = evidence.offsets_at(h)
        pairs, untried = np.arange(offsets[0], offsets[-1]), evidence.has_untried[h * len(states) + states]
        layers.append(_layer(evidence, states, owners(offsets), pairs, np.ones(len(pairs)), untried.astype(float)))
    return Graph([*layers * (evidence.horizon // len(layers)), _last_layer(evidence, states)], starts)


def has_memory(policy: Policy) -> bool:
    """Whether its actions can depend on what the episode has paid."""
    return bool(policy.memory.signals) and not (isinstance(policy.table, WindowTable) and not policy.table.width.any())


def policy_graph(evidence: Evidence, starts: Ints, policy: Policy, tables: Mapping[str, Rewards]) -> Graph:
    """The nodes of one policy. `tables` give the signals that its memory follows."""
    data, count = evidence.data, len(evidence.data.states)
    own_state = positions(data.states, policy.states)
    find_pairs, remembers = pair_finder(evidence, policy), has_memory(policy)
    if remembers:
        if lacking := [signal for signal in policy.memory.signals if signal not in tables]:
            raise TailwiseError(f"The policy acts on the total of {lacking[0]!r}, so it needs a table for that too.")
        least, greatest = np.stack([evidence.bracket(tables[signal]) for signal in policy.memory.signals], axis=-1)
    state, memory = starts, policy.memory.first(own_state[starts]) * remembers
    # Nodes that the data prove reachable, and those whose memory is not known because an outcome has several values.
    reachable, ambiguous = data.start[starts] > 0, np.zeros(len(starts), np.bool_)
    layers, edges = [], 0
    for h in range(evidence.horizon):
        node, action, chance = policy.table.choose(h, own_state[state], memory)
        acting = ~ambiguous[node] & (h < (policy.horizon or np.inf))
        node, action, chance = node[acting], action[acting], chance[acting]
        idle = reachable & ~ambiguous & (np.bincount(node, minlength=len(state)) == 0)
        if policy.start is None and idle.any():
            raise TailwiseError(
                f"The rule has no action for state {data.states[state[np.argmax(idle)]]!r}, which it can reach after "
                f"{h} step{'s' * (h != 1)}."
            )
        pair = find_pairs(h, state[node], action, reachable[node])
        node, pair, chance = node[pair >= 0], pair[pair >= 0], chance[pair >= 0]
        unknown = 1 - np.bincount(node, chance, len(state))
        edges += int((evidence.pair_offsets[pair + 1] - evidence.pair_offsets[pair]).sum())
        require_memory(100.0 * edges, f"Bounding {h + 1:,} steps of this policy", "Shorten the horizon.")
        layer = _layer(evidence, state, node, pair, chance, np.where(unknown > 1e-12, unknown, 0.0))

        going = layer.target < count
        source, outcome, code = layer.source[going], layer.outcome[going], layer.target[going]
        memories = np.zeros(1, np.int64)
        if remembers:
            after = policy.memory.advance(memory[source], least[outcome], h)
            unclear = after != policy.memory.advance(memory[source], greatest[outcome], h)
            memories, rank = np.unique(after, return_inverse=True)
            code = code + count * np.where(unclear, len(memories), rank)
        codes, target = np.unique(code, return_inverse=True)
        layer.target[:], layer.target[going] = len(codes), target
        layers.append(layer)
        rank, state = np.divmod(codes, count)
        memory, ambiguous = np.append(memories, 0)[rank], rank == len(memories)
        reachable = np.bincount(target, reachable[source] & (evidence.counts[outcome] > 0), len(codes)) > 0
    return Graph([*layers, _last_layer(evidence, state)], np.arange(len(starts)))


def pair_finder(evidence: Evidence, policy: Policy) -> Callable[..., Ints]:
    """A function from a step, states and the policy's actions to pairs, or −1. It refuses an absent action."""
    data = evidence.data
    own_action = positions(policy.actions, data.actions)

    def codes_of(pairs: Ints) -> Ints:
        return np.append(evidence.state_rows(pairs) * len(data.actions) + pairs[:, 2], np.iinfo(np.int64).max)

    known = codes_of(evidence.pairs)
    offered = None if evidence.offered is None else codes_of(evidence.offered)

    def find(h: int, states: Ints, actions: Ints, reachable: Ints) -> Ints:
        action = own_action[actions]
        codes = codes_of(np.column_stack((np.full(len(states), evidence.layer_at(h)), states, action)))[:-1]
        absent = action < 0
        if offered is not None:
            # Nothing is known of what a state offers if none of its pairs is listed.
            listed = np.diff(np.searchsorted(offered, (codes - action)[:, None] + [0, len(data.actions)]))[:, 0] > 0
            absent |= listed & (offered[np.searchsorted(offered, codes)] != codes)
        if (wrong := absent & reachable).any():
            at = int(np.argmax(wrong))
            name = policy.actions[actions[at]]
            raise TailwiseError(
                f"The policy takes action {name!r} in state {data.states[states[at]]!r}, which neither the data nor "
                f"the tables offer. {suggest(name, data.actions) if action[at] < 0 else ''}".strip()
            )
        pairs = np.searchsorted(known, codes)
        return np.where((known[pairs] == codes) & ~absent, pairs, -1)

    return find
