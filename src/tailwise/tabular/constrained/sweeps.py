"""Passes over the cost-augmented problem, whose nodes are (step, state, memory).

All states of a step share one list of J memories, so values are (S + 1, J) arrays and inner loops run along the
memories. State S is the ended episode. Outcomes with the same costs are of one *kind*, and move the memory alike. Those
that also have the same next state share an *arrival*, whose row of next values is gathered once.

A randomised policy is a flat *table*: for each step, a (pairs, J) block of probabilities. A deterministic one is a flat
list of *choices*: for each step, an (S, J) block of positions among each state's pairs.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

Indices = NDArray[np.int32]
Number = TypeVar("Number", np.float64, np.int32)
# Memories are taken a strip at a time, so that the arrivals' rows fit this many numbers of the processor's cache.
_CACHE, _NARROWEST_STRIP = 100_000, 96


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
def _block(flat: NDArray[Number], starts: Ints, h: int, width: int) -> NDArray[Number]:
    """Step `h`'s block of a flat array, which has no rows if the array is empty."""
    block = flat[starts[h] : starts[h + 1]]
    return block.reshape(len(block) // width, width)


@kernel
def _shifted(slots: Indices, at: np.uint64, size: np.uint64) -> NDArray[np.uint64]:
    """For each kind, how many of a strip's first memories merely shift, so that they can be moved as one slice."""
    counts = np.empty(len(slots), np.uint64)
    for kind in range(len(slots)):
        count, moves = 1, slots[kind, at : at + size]
        while count < len(moves) and moves[count] == moves[0] + count:
            count += 1
        counts[kind] = count
    return counts


@kernel
def _strip(graph: Graph, h: int) -> tuple[int, Floats]:
    """How many memories to take at a time at step `h`, and zeros for a row of that many for each arrival."""
    arrivals, width = graph.arrival_starts[graph.layer[h] + 1] - graph.arrival_starts[graph.layer[h]], graph.width[h]
    strips = -(-width // max(_CACHE // arrivals, _NARROWEST_STRIP))
    size = -(-width // strips)
    return size, np.zeros((arrivals, size))


@kernel
def arrival_values(graph: Graph, h: int, charge_weights: Floats, later: Floats, first: int, values: Floats) -> None:
    """Fill `values` with what each arrival is worth from the memories from `first` on, given the next step's values."""
    slots, arrivals = _block(graph.slots, graph.slot_starts, h, graph.width[h]), graph.arrival_starts[graph.layer[h]]
    charges, successors, kinds = graph.charges[graph.charge_starts[h] :], graph.successor, graph.kind
    at, size = np.uint64(first), np.uint64(min(values.shape[1], graph.width[h] - first))
    shifted = _shifted(slots, at, size)
    for row in range(len(values)):
        charge, successor, kind = 0.0, successors[arrivals + row], kinds[arrivals + row]
        for axis in range(len(charge_weights)):
            charge += charge_weights[axis] * charges[kind, axis]
        shift = np.uint64(slots[kind, at])
        for j in range(shifted[kind]):
            values[row, j] = charge + later[successor, shift + j]
        for j in range(shifted[kind], size):
            values[row, j] = charge + later[successor, np.uint32(slots[kind, at + j])]


@kernel
def backward(graph: Graph, payoff: Payoff, policy: Floats, advantages: Floats, choices: Indices) -> float:
    """The payoff's value at the start, in one of two ways.

    With an empty `policy`, `choices` becomes the best deterministic policy. Otherwise `advantages` gets `policy`'s.
    """
    states = len(graph.start)
    later = np.empty((states + 1, len(payoff.final)))
    for state in range(states + 1):
        for j in range(len(payoff.final)):
            later[state, j] = payoff.final[j]
    for h in range(len(graph.layer) - 1, -1, -1):
        values, (size, arriving) = np.zeros((states + 1, graph.width[h])), _strip(graph, h)
        for first in range(0, graph.width[h], size):
            arrival_values(graph, h, payoff.charges, later, first, arriving)
            _back_up(graph, h, payoff, policy, advantages, choices, first, arriving, values)
        later = values
    total = 0.0
    for state in range(states):
        total += graph.start[state] * later[state, 0]
    return total


@kernel
def _back_up(
    graph: Graph,
    h: int,
    payoff: Payoff,
    policy: Floats,
    advantages: Floats,
    choices: Indices,
    first: int,
    a: Floats,
    values: Floats,
) -> None:
    """One strip of one step of `backward`, from the arrivals' values `a`."""
    states, greedy, width, offsets = len(graph.start), len(policy) == 0, graph.width[h], _offsets(graph, h)
    pair_offsets, arrival, p, pair_reward = graph.pair_offsets, graph.arrival, graph.probability, graph.pair_reward
    chance, bonus = _block(policy, graph.table_starts, h, width), _block(payoff.bonus, graph.table_starts, h, width)
    gain, best = _block(advantages, graph.table_starts, h, width), _block(choices, graph.choice_starts, h, width)
    at, size, idle = np.uint64(first), np.uint64(min(a.shape[1], width - first)), graph.idle[graph.layer[h]]
    weight, q = payoff.reward * graph.discount[h], np.empty(size)
    for j in range(size):
        values[states, at + j] = a[idle, j]
    for state in range(states):
        for pair in range(offsets[state], offsets[state + 1]):
            row, paid, o, end = (
                pair - offsets[0],
                weight * pair_reward[pair],
                pair_offsets[pair],
                pair_offsets[pair + 1],
            )
            for j in range(size):
                q[j] = paid
            if len(bonus):
                for j in range(size):
                    q[j] += bonus[row, at + j]
            # Four outcomes at a time, so that q is stored less often.
            while o + 4 <= end:
                p0, p1, p2, p3 = p[o], p[o + 1], p[o + 2], p[o + 3]
                a0, a1, a2, a3 = arrival[o], arrival[o + 1], arrival[o + 2], arrival[o + 3]
                for j in range(size):
                    q[j] = q[j] + p0 * a[a0, j] + p1 * a[a1, j] + p2 * a[a2, j] + p3 * a[a3, j]
                o += 4
            for outcome in range(o, end):
                p0, a0 = p[outcome], arrival[outcome]
                for j in range(size):
                    q[j] += p0 * a[a0, j]
            if greedy:
                choice = np.int32(pair - offsets[state])
                for j in range(size):
                    better = (choice == 0) | (q[j] > values[state, at + j])
                    values[state, at + j] = q[j] if better else values[state, at + j]
                    best[state, at + j] = choice if better else best[state, at + j]
            else:
                for j in range(size):
                    gain[row, at + j] = q[j]
                    values[state, at + j] += chance[row, at + j] * q[j]
        for row in range(offsets[state] - offsets[0], 0 if greedy else offsets[state + 1] - offsets[0]):
            for j in range(size):
                gain[row, at + j] -= values[state, at + j]


@kernel
def forward(
    graph: Graph, policy: Floats, choices: Indices, margins: Floats, share: float, occupancy: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean totals of the reward and of each table of `margins`; those of the costs; the final memories' masses.

    They are those of `policy`, or of `choices` if that is empty. `share` times its occupancy is added to the table
    `occupancy`, unless that is empty.
    """
    states, totals, costs = len(graph.start), np.zeros(1 + len(margins)), np.zeros(graph.charges.shape[1])
    mass = np.zeros((states + 1, 1))
    for state in range(states):
        mass[state, 0] = graph.start[state]
    for h in range(len(graph.layer)):
        later, (size, arriving) = np.zeros((states + 1, graph.width[h + 1])), _strip(graph, h)
        for first in range(0, graph.width[h], size):
            arrived = _act(graph, h, policy, choices, margins, share, occupancy, first, mass, arriving, totals)
            _arrive(graph, h, first, arriving, arrived, later, costs)
        mass = later
    final = np.zeros(mass.shape[1])
    for state in range(states + 1):
        for j in range(len(final)):
            final[j] += mass[state, j]
    return totals, costs, final


@kernel
def _act(
    graph: Graph,
    h: int,
    policy: Floats,
    choices: Indices,
    margins: Floats,
    share: float,
    occupancy: Floats,
    first: int,
    mass: Floats,
    arriving: Floats,
    totals: Floats,
) -> Floats:
    """Move one strip of `mass` to `arriving`, and add what it earns to `totals`. Returns each arrival's whole mass."""
    states, width, offsets, discount = len(graph.start), graph.width[h], _offsets(graph, h), graph.discount[h]
    pair_offsets, arrival, p, pair_reward = graph.pair_offsets, graph.arrival, graph.probability, graph.pair_reward
    chance, best = _block(policy, graph.table_starts, h, width), _block(choices, graph.choice_starts, h, width)
    visits, table_start = _block(occupancy, graph.table_starts, h, width), graph.table_starts[h]
    at, size, idle = np.uint64(first), np.uint64(min(arriving.shape[1], width - first)), graph.idle[graph.layer[h]]
    flow, arrived = np.empty(size), np.zeros(len(arriving))
    for j in range(size):
        arriving[idle, j] = mass[states, at + j]
    for state in range(states):
        # A policy reaches a state from a short range of memories, if any, and takes each action from a part of it.
        low, high = _support(mass[state, first:], 0, size)
        for pair in range(offsets[state], offsets[state + 1] if low < high else 0):
            row, choice = pair - offsets[0], np.int32(pair - offsets[state])
            if len(policy):
                for j in range(low, high):
                    flow[j] = mass[state, at + j] * chance[row, at + j]
            else:
                for j in range(low, high):
                    flow[j] = mass[state, at + j] if best[state, at + j] == choice else 0.0
            begin, stop = _support(flow, low, high)
            if begin == stop:
                continue
            taken = 0.0
            for j in range(begin, stop):
                taken += flow[j]
            totals[0] += taken * discount * pair_reward[pair]
            for j in range(begin, stop if len(visits) else begin):
                visits[row, at + j] += share * flow[j]
            for axis in range(len(margins)):
                cell = np.uint64(table_start + row * width + first)
                for j in range(begin, stop):
                    totals[1 + axis] += margins[axis, cell + j] * flow[j]
            for outcome in range(pair_offsets[pair], pair_offsets[pair + 1]):
                weight, target = p[outcome], arrival[outcome]
                arrived[target] += weight * taken
                for j in range(begin, stop):
                    arriving[target, j] += weight * flow[j]
    return arrived


@kernel
def _arrive(graph: Graph, h: int, first: int, arriving: Floats, arrived: Floats, later: Floats, costs: Floats) -> None:
    """Empty one strip of `arriving` into the next step's masses, and add what it pays to `costs`."""
    slots, arrivals = _block(graph.slots, graph.slot_starts, h, graph.width[h]), graph.arrival_starts[graph.layer[h]]
    charges, successors, kinds = graph.charges[graph.charge_starts[h] :], graph.successor, graph.kind
    at, size = np.uint64(first), np.uint64(min(arriving.shape[1], graph.width[h] - first))
    shifted, idle = _shifted(slots, at, size), graph.idle[graph.layer[h]]
    for row in range(len(arriving)):
        if arrived[row] > 0 or row == idle:
            successor, kind = successors[arrivals + row], kinds[arrivals + row]
            shift = np.uint64(slots[kind, at])
            for j in range(shifted[kind]):
                later[successor, shift + j] += arriving[row, j]
            for j in range(shifted[kind], size):
                later[successor, np.uint32(slots[kind, at + j])] += arriving[row, j]
            for j in range(size):
                arriving[row, j] = 0.0
            for axis in range(len(costs)):
                costs[axis] += arrived[row] * charges[kind, axis]


@kernel
def _support(values: Floats, low: int | np.uint64, high: int | np.uint64) -> tuple[np.uint64, np.uint64]:
    """The range without its leading and trailing zeros. It is unsigned, so that loops over it are vectorised."""
    begin, stop, one = np.uint64(low), np.uint64(high), np.uint64(1)
    while begin < stop and values[begin] == 0:
        begin += one
    while begin < stop and values[stop - one] == 0:
        stop -= one
    return begin, stop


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
