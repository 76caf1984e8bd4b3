"""Passes over the cost-augmented problem, whose nodes are (step, state, memory).

All states of a step share one list of J memories, so values are (S + 1, J) arrays and inner loops run along the
memories. State S is the ended episode. Outcomes with the same costs are of one *kind*, and move the memory alike. Those
that also have the same next state share an *arrival*, whose row of next values is gathered once.

A randomised policy is a flat *table*: for each step, a (pairs, J) block of probabilities. A deterministic one is a flat
list of *choices*: for each step, an (S, J) block of positions among each state's pairs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

Indices = NDArray[np.int32]


class Graph(NamedTuple):
    """The model's own arrays, its arrivals, and for each step the offsets of its blocks."""

    state_offsets: Ints
    pair_offsets: Ints
    probability: Floats
    pair_reward: Floats
    start: Floats
    arrival: Ints  # (outcomes,): a position among its layer's arrivals
    arrival_starts: Ints  # (layers + 1,)
    successor: Ints  # (arrivals,)
    kind: Ints  # (arrivals,): a row of the step's blocks
    idle: Ints  # (layers,): the arrival of an episode that has ended
    layer: Ints  # (H,)
    discount: Floats  # (H,)
    width: Ints  # (H + 1,): J
    charge_starts: Ints
    charges: Floats  # (kinds, axes) blocks: discounted costs
    slot_starts: Ints
    slots: Indices  # (kinds, J) blocks: positions among the next step's memories
    table_starts: Ints
    choice_starts: Ints


class Payoff(NamedTuple):
    """A linear objective. A risk value E g_β(z + γᵗG)/γᵗ is such a value over γᵗ; ours stay in the units of step 0."""

    reward: float  # the weight of the reward
    charges: Floats  # (axes,): the weight of each cost
    final: Floats  # what each final memory pays
    bonus: Floats  # a table of what each action pays besides, or empty


@kernel
def _offsets(graph: Graph, h: int) -> Ints:
    """The offsets of each state's pairs at step `h`."""
    states = len(graph.start)
    return graph.state_offsets[graph.layer[h] * states : (graph.layer[h] + 1) * states + 1]


@kernel
def _block(flat: NDArray[np.generic], starts: Ints, h: int, width: int) -> Floats:
    """Step `h`'s block of a flat array, which has no rows if the array is empty."""
    block = flat[starts[h] : starts[h + 1]]
    return block.reshape(len(block) // width, width)  # type: ignore[return-value]


@kernel
def _shifted(slots: Indices) -> NDArray[np.uint64]:
    """For each kind, how many memories from the first on merely shift, so that they can be moved as one slice."""
    counts = np.empty(len(slots), np.uint64)
    for kind in range(len(slots)):
        count = 1
        while count < slots.shape[1] and slots[kind, count] == slots[kind, 0] + count:
            count += 1
        counts[kind] = count
    return counts


@kernel
def arrival_values(graph: Graph, h: int, charge_weights: Floats, later: Floats, buffer: Floats) -> Floats:
    """(arrivals, J): what each arrival is worth from each memory, given the next step's values. It lies in `buffer`."""
    width, first, end = graph.width[h], graph.arrival_starts[graph.layer[h]], graph.arrival_starts[graph.layer[h] + 1]
    slots, values = _block(graph.slots, graph.slot_starts, h, width), buffer[: (end - first) * width].reshape(-1, width)
    charges, successors, kinds = graph.charges[graph.charge_starts[h] :], graph.successor[first:], graph.kind[first:]
    shifted = _shifted(slots)
    for row in range(end - first):
        charge, successor, kind = 0.0, successors[row], kinds[row]
        for axis in range(len(charge_weights)):
            charge += charge_weights[axis] * charges[kind, axis]
        shift = np.uint64(slots[kind, 0])
        for j in range(shifted[kind]):
            values[row, j] = charge + later[successor, shift + j]
        for j in range(shifted[kind], np.uint64(width)):
            values[row, j] = charge + later[successor, np.uint32(slots[kind, j])]
    return values


@kernel
def backward(graph: Graph, payoff: Payoff, policy: Floats, advantages: Floats, choices: Indices) -> float:
    """The payoff's value at the start, in one of two ways.

    With an empty `policy`, `choices` becomes the best deterministic policy. Otherwise `advantages` gets `policy`'s.
    """
    states, greedy = len(graph.start), len(policy) == 0
    pair_offsets, arrival, p, pair_reward = graph.pair_offsets, graph.arrival, graph.probability, graph.pair_reward
    later, buffer = np.empty((states + 1, len(payoff.final))), np.empty(buffer_size(graph))
    for state in range(states + 1):
        for j in range(len(payoff.final)):
            later[state, j] = payoff.final[j]
    for h in range(len(graph.layer) - 1, -1, -1):
        width, offsets, weight = graph.width[h], _offsets(graph, h), payoff.reward * graph.discount[h]
        a = arrival_values(graph, h, payoff.charges, later, buffer)
        chance, bonus = _block(policy, graph.table_starts, h, width), _block(payoff.bonus, graph.table_starts, h, width)
        gain, best = _block(advantages, graph.table_starts, h, width), _block(choices, graph.choice_starts, h, width)
        values, q = np.zeros((states + 1, width)), np.empty(width)
        for j in range(width):
            values[states, j] = a[graph.idle[graph.layer[h]], j]
        for state in range(states):
            for pair in range(offsets[state], offsets[state + 1]):
                row, paid = pair - offsets[0], weight * pair_reward[pair]
                o, end = pair_offsets[pair], pair_offsets[pair + 1]
                for j in range(width):
                    q[j] = paid
                for j in range(width if len(bonus) else 0):
                    q[j] += bonus[row, j]
                # Four outcomes at a time, so that q is stored less often.
                while o + 4 <= end:
                    p0, p1, p2, p3 = p[o], p[o + 1], p[o + 2], p[o + 3]
                    a0, a1, a2, a3 = arrival[o], arrival[o + 1], arrival[o + 2], arrival[o + 3]
                    for j in range(width):
                        q[j] = q[j] + p0 * a[a0, j] + p1 * a[a1, j] + p2 * a[a2, j] + p3 * a[a3, j]
                    o += 4
                for outcome in range(o, end):
                    p0, a0 = p[outcome], arrival[outcome]
                    for j in range(width):
                        q[j] += p0 * a[a0, j]
                if greedy:
                    choice = np.int32(pair - offsets[state])
                    for j in range(width):
                        better = (choice == 0) | (q[j] > values[state, j])
                        values[state, j] = q[j] if better else values[state, j]
                        best[state, j] = choice if better else best[state, j]
                else:
                    for j in range(width):
                        gain[row, j] = q[j]
                        values[state, j] += chance[row, j] * q[j]
            for row in range(offsets[state] - offsets[0], 0 if greedy else offsets[state + 1] - offsets[0]):
                for j in range(width):
                    gain[row, j] -= values[state, j]
        later = values
    total = 0.0
    for state in range(states):
        total += graph.start[state] * later[state, 0]
    return total


@kernel
def buffer_size(graph: Graph) -> int:
    size = 0
    for h, layer in enumerate(graph.layer):
        size = max(size, (graph.arrival_starts[layer + 1] - graph.arrival_starts[layer]) * graph.width[h])
    return size


@kernel
def forward(
    graph: Graph, policy: Floats, choices: Indices, margins: Floats, share: float, occupancy: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """The mean reward, mean costs, mean total of each table of `margins`, and distribution of final memories.

    They are those of `policy`, or of `choices` if that is empty. `share` times its occupancy is added to the table
    `occupancy`, unless that is empty.
    """
    states, pair_offsets, arrival, probability = len(graph.start), graph.pair_offsets, graph.arrival, graph.probability
    reward, costs, mass = 0.0, np.zeros(graph.charges.shape[1]), np.zeros((states + 1, 1))
    buffer, pair_reward, charges = np.zeros(buffer_size(graph)), graph.pair_reward, graph.charges
    successors, kinds, margin_totals = graph.successor, graph.kind, np.zeros(len(margins))
    for state in range(states):
        mass[state, 0] = graph.start[state]
    for h, layer in enumerate(graph.layer):
        width, offsets, discount = graph.width[h], _offsets(graph, h), graph.discount[h]
        chance, best = _block(policy, graph.table_starts, h, width), _block(choices, graph.choice_starts, h, width)
        visits, flow = _block(occupancy, graph.table_starts, h, width), np.empty(width)
        first, end = graph.arrival_starts[layer], graph.arrival_starts[layer + 1]
        arriving, arrived = buffer[: (end - first) * width].reshape(-1, width), np.zeros(end - first)
        for j in range(width):
            arriving[graph.idle[layer], j] = mass[states, j]
        for state in range(states):
            # A policy reaches a state from a short range of memories, if any, and takes each action from a part of it.
            low, high = _support(mass[state], 0, width)
            for pair in range(offsets[state], offsets[state + 1] if low < high else 0):
                row, choice = pair - offsets[0], np.int32(pair - offsets[state])
                if len(policy):
                    for j in range(low, high):
                        flow[j] = mass[state, j] * chance[row, j]
                else:
                    for j in range(low, high):
                        flow[j] = mass[state, j] if best[state, j] == choice else 0.0
                begin, stop = _support(flow, low, high)
                if begin == stop:
                    continue
                taken = 0.0
                for j in range(begin, stop):
                    taken += flow[j]
                reward += taken * discount * pair_reward[pair]
                for j in range(begin, stop if len(visits) else begin):
                    visits[row, j] += share * flow[j]
                for axis in range(len(margins)):
                    at = np.uint64(graph.table_starts[h] + row * width)
                    for j in range(begin, stop):
                        margin_totals[axis] += margins[axis, at + j] * flow[j]
                for outcome in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    weight, target = probability[outcome], arrival[outcome]
                    arrived[target] += weight * taken
                    for j in range(begin, stop):
                        arriving[target, j] += weight * flow[j]
        mass, slots = np.zeros((states + 1, graph.width[h + 1])), _block(graph.slots, graph.slot_starts, h, width)
        shifted = _shifted(slots)
        for row in range(end - first):
            successor, kind = successors[first + row], kinds[first + row]
            if arrived[row] > 0 or successor == states:
                shift = np.uint64(slots[kind, 0])
                for j in range(shifted[kind]):
                    mass[successor, shift + j] += arriving[row, j]
                for j in range(shifted[kind], np.uint64(width)):
                    mass[successor, np.uint32(slots[kind, j])] += arriving[row, j]
                for j in range(width):
                    arriving[row, j] = 0.0
                for axis in range(len(costs)):
                    costs[axis] += arrived[row] * charges[graph.charge_starts[h] + kind, axis]
    final = np.zeros(mass.shape[1])
    for state in range(states + 1):
        for j in range(len(final)):
            final[j] += mass[state, j]
    return reward, costs, margin_totals, final


@kernel
def _support(values: Floats, low: int, high: int) -> tuple[int, int]:
    """The range without its leading and trailing zeros. It is unsigned, so that loops over it are vectorised."""
    begin, stop, one = np.uint64(low), np.uint64(high), np.uint64(1)
    while begin < stop and values[begin] == 0:
        begin += one
    while begin < stop and values[stop - one] == 0:
        stop -= one
    return begin, stop  # type: ignore[return-value]


@kernel
def normalise(graph: Graph, table: Floats, choices: Indices) -> None:
    """Scale the weights of each node's actions to sum to 1. A node with no weight follows `choices`."""
    for h in range(len(graph.layer)):
        width, offsets = graph.width[h], _offsets(graph, h)
        block, best = _block(table, graph.table_starts, h, width), _block(choices, graph.choice_starts, h, width)
        total = np.empty(width)
        for state in range(len(graph.start)):
            first, end = offsets[state] - offsets[0], offsets[state + 1] - offsets[0]
            for j in range(width):
                total[j] = 0.0
            for row in range(first, end):
                for j in range(width):
                    total[j] += block[row, j]
            for row in range(first, end):
                for j in range(width):
                    block[row, j] = block[row, j] / total[j] if total[j] > 0 else best[state, j] == row - first


@kernel
def mark_reached(possible: Bools, successor: Ints, kind: Ints, slots: Indices, reached: Bools) -> None:
    """Mark in `reached`, (S + 1, next memories), where the `possible` (arrivals, J) lead."""
    for row in range(len(possible)):
        state, moves = successor[row], slots[kind[row]]
        for j in range(len(moves)):
            reached[state, np.uint32(moves[j])] |= possible[row, j]
