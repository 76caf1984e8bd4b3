"""Passes over the cost-augmented problem, whose nodes are (step, state, memory).

All states of a step share one list of J memories, so values are (S + 1, J) arrays and inner loops run along the
memories. State S is the ended episode. Outcomes with the same next state and costs share an *arrival*, whose row of
next values is gathered once. A policy is a flat *table*: for each step, a (pairs, J) block of probabilities.

The objective is linear: `reward_weight` times the reward, plus `charge_weights` times the costs, plus a `payoff` for
each final memory. A risk value E g_β(z + γᵗG)/γᵗ is such a value divided by γᵗ; ours stay in the units of step 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel


class Graph(NamedTuple):
    """The model's own arrays, and for each step the offsets of its block in `charges`, `child` and a table."""

    state_offsets: Ints
    pair_offsets: Ints
    probability: Floats
    pair_reward: Floats
    start: Floats
    arrival: Ints  # (outcomes,): a row of the step's blocks
    layer: Ints  # (H,)
    discount: Floats  # (H,)
    idle: Ints  # (H,): the arrival of an episode that has ended
    width: Ints  # (H + 1,): J
    charge_starts: Ints
    charges: Floats  # (arrivals, limits) blocks: discounted costs
    child_starts: Ints
    child: NDArray[np.int32]  # (arrivals, J) blocks: flat positions in the next step's values
    table_starts: Ints


@kernel
def _step(graph: Graph, h: int, table: Floats) -> tuple[Ints, Floats]:
    """The offsets of each state's pairs at step `h`, and that step's block of `table`."""
    states = len(graph.start)
    offsets = graph.state_offsets[graph.layer[h] * states : (graph.layer[h] + 1) * states + 1]
    block = table[graph.table_starts[h] : graph.table_starts[h + 1]]
    return offsets, block.reshape(offsets[states] - offsets[0], graph.width[h])


@kernel
def _children(graph: Graph, h: int) -> NDArray[np.int32]:
    block = graph.child[graph.child_starts[h] : graph.child_starts[h + 1]]
    return block.reshape(graph.charge_starts[h + 1] - graph.charge_starts[h], graph.width[h])


@kernel
def backward(
    graph: Graph, reward_weight: float, charge_weights: Floats, payoff: Floats, policy: Floats, out: Floats
) -> float:
    """The objective's value at the start. Fills the table `out`, in one of two ways.

    With an empty `policy`, `out` becomes the best deterministic policy. Otherwise it gets `policy`'s advantages.
    """
    states, greedy = len(graph.start), len(policy) == 0
    pair_offsets, arrival, probability, charges = graph.pair_offsets, graph.arrival, graph.probability, graph.charges
    later = np.empty((states + 1) * len(payoff))
    for node in range(len(later)):
        later[node] = payoff[node % len(payoff)]
    for h in range(len(graph.layer) - 1, -1, -1):
        width, child = graph.width[h], _children(graph, h)
        arriving = np.empty(child.shape)
        for row in range(len(child)):
            charge = 0.0
            for limit in range(len(charge_weights)):
                charge += charge_weights[limit] * charges[graph.charge_starts[h] + row, limit]
            for j in range(width):
                arriving[row, j] = charge + later[np.uint32(child[row, j])]
        offsets, q = _step(graph, h, out)
        chance = q if greedy else _step(graph, h, policy)[1]
        values, best = np.zeros((states + 1, width)), np.zeros(width, np.int64)
        for j in range(width):
            values[states, j] = arriving[graph.idle[h], j]
        for state in range(states):
            first, end = offsets[state] - offsets[0], offsets[state + 1] - offsets[0]
            for row in range(first, end):
                pair = row + offsets[0]
                paid = reward_weight * graph.discount[h] * graph.pair_reward[pair]
                for j in range(width):
                    q[row, j] = paid
                for outcome in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    weight, source = probability[outcome], arrival[outcome]
                    for j in range(width):
                        q[row, j] += weight * arriving[source, j]
                if greedy:
                    for j in range(width):
                        better = (row == first) | (q[row, j] > values[state, j])
                        values[state, j] = q[row, j] if better else values[state, j]
                        best[j] = row if better else best[j]
                else:
                    for j in range(width):
                        values[state, j] += chance[row, j] * q[row, j]
            for row in range(first, end):
                for j in range(width):
                    q[row, j] = np.float64(best[j] == row) if greedy else q[row, j] - values[state, j]
        later = values.ravel()
    total = 0.0
    for state in range(states):
        total += graph.start[state] * later[state]
    return total


@kernel
def forward(graph: Graph, policy: Floats, occupancy: Floats) -> tuple[float, Floats, Floats]:
    """A policy's mean reward, mean costs, and distribution of final memories. Fills the table `occupancy`."""
    states = len(graph.start)
    pair_offsets, arrival, probability, charges = graph.pair_offsets, graph.arrival, graph.probability, graph.charges
    reward, costs, mass = 0.0, np.zeros(charges.shape[1]), np.zeros((states + 1, 1))
    for state in range(states):
        mass[state, 0] = graph.start[state]
    for h in range(len(graph.layer)):
        width, child = graph.width[h], _children(graph, h)
        offsets, chance = _step(graph, h, policy)
        flow, arriving = _step(graph, h, occupancy)[1], np.zeros(child.shape)
        for j in range(width):
            arriving[graph.idle[h], j] = mass[states, j]
        for state in range(states):
            for pair in range(offsets[state], offsets[state + 1]):
                row, taken = pair - offsets[0], 0.0
                for j in range(width):
                    flow[row, j] = mass[state, j] * chance[row, j]
                    taken += flow[row, j]
                if taken > 0:
                    reward += taken * graph.discount[h] * graph.pair_reward[pair]
                    for outcome in range(pair_offsets[pair], pair_offsets[pair + 1]):
                        weight, target = probability[outcome], arrival[outcome]
                        for j in range(width):
                            arriving[target, j] += weight * flow[row, j]
        later = np.zeros((states + 1) * graph.width[h + 1])
        for row in range(len(child)):
            arrived = 0.0
            for j in range(width):
                later[np.uint32(child[row, j])] += arriving[row, j]
                arrived += arriving[row, j]
            for limit in range(len(costs)):
                costs[limit] += arrived * charges[graph.charge_starts[h] + row, limit]
        mass = later.reshape(states + 1, graph.width[h + 1])
    final = np.zeros(mass.shape[1])
    for state in range(states + 1):
        for j in range(len(final)):
            final[j] += mass[state, j]
    return reward, costs, final


@kernel
def normalise(graph: Graph, table: Floats) -> None:
    """Scale the weights of each node's actions to sum to 1."""
    for h in range(len(graph.layer)):
        offsets, block = _step(graph, h, table)
        total = np.empty(graph.width[h])
        for state in range(len(graph.start)):
            first, end = offsets[state] - offsets[0], offsets[state + 1] - offsets[0]
            for j in range(len(total)):
                total[j] = 0.0
            for row in range(first, end):
                for j in range(len(total)):
                    total[j] += block[row, j]
            for row in range(first, end):
                for j in range(len(total)):
                    block[row, j] /= total[j]
