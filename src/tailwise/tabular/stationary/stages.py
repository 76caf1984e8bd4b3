"""The inner loop of the exact solver; `levels.py` gives the method.

A state's actions often share their successors, and reading a successor's loss takes longer than the arithmetic. So
pairs are taken four at a time. Each such *quad* lists its distinct (successor, cost) *targets* once, with a
probability for each of the four. A *slot* is a place for a pair: four times its quad, plus 0 to 3.
"""

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel

Narrow = NDArray[np.uint32]
_TIE, _SETTLED = 1e-12, 1e-15


@kernel
def to_quads(
    order: Ints, state_offsets: Ints, pair_offsets: Ints, successor: Ints, probability: Floats, cost: Floats
) -> tuple[Narrow, Narrow, Floats, Ints, Ints]:
    """With the states in `order`: the offsets of their quads, and of the quads' targets; each target's four
    probabilities, and an outcome that it stands for; and the pair in each slot, or −1."""
    most = len(order) + len(pair_offsets) // 4 + 2
    firsts, offsets, pairs = np.zeros(len(order) + 1, np.uint32), np.zeros(most, np.uint32), np.full(4 * most, -1)
    weights, outcomes = np.empty((len(successor), 4)), np.empty(len(successor), np.int64)
    latest, quads, targets = np.full(len(order) + 1, -1), 0, 0
    for at, state in enumerate(order):
        for first in range(state_offsets[state], state_offsets[state + 1], 4):
            for lane in range(min(4, state_offsets[state + 1] - first)):
                pairs[4 * quads + lane] = first + lane
                for o in range(pair_offsets[first + lane], pair_offsets[first + lane + 1]):
                    if latest[successor[o]] < offsets[quads] or cost[outcomes[latest[successor[o]]]] != cost[o]:
                        latest[successor[o]], outcomes[targets], weights[targets] = targets, o, 0.0
                        targets += 1
                    weights[latest[successor[o]], lane] += probability[o]
            for lane in range(state_offsets[state + 1] - first, 4):  # an empty slot repeats the first
                weights[offsets[quads] : targets, lane] = weights[offsets[quads] : targets, 0]
            quads += 1
            offsets[quads] = targets
        firsts[at + 1] = quads
    return firsts, offsets[: quads + 1], weights[:targets], outcomes[:targets], pairs[: 4 * quads]


@kernel
def run_stages(
    quads: tuple[Narrow, Narrow, Floats],
    targets: tuple[Narrow, Narrow, Floats],
    slots: tuple[Narrow, Floats],
    states: tuple[Ints, Bools, Ints, Ints, Floats],
    loss: tuple[float, bool],
    first_stage: int,
    allowance: float,
    ring: Floats,
    chosen: Narrow,
    history: Floats,
) -> tuple[Ints, float]:
    """Run a stage for each row of `history`, which gets the roots' results. Gives the changes of slot, and the work.

    `ring` holds the latest stages, one state after another: the loss, and the policy's mean less the greatest, which
    breaks ties. A target's result lies `back` places before the stage's end, if the level covers its `cost`.
    """
    (state_offsets, quad_offsets, weights), (cost, back, mean_after), (used, advantage) = quads, targets, slots
    (components, cyclic, entry, roots, mean_cost), (slope, is_step) = states, loss
    count, mask, work, changes = len(chosen), len(ring) - 1, 0.0, [np.int64(0)][:0]
    recorded, totals = chosen.copy(), np.empty(len(advantage))
    for stage in range(first_stage, first_stage + len(history)):
        now = (stage + 1) * count
        for component in range(len(cyclic)):
            members = range(np.uint32(components[component]), np.uint32(components[component + 1]))
            level, looping, settled = stage - entry[members.start], cyclic[component], False
            if level < 0:
                continue
            if looping:
                for state in members:
                    shortfall, own = mean_cost[state] - level, np.uint64((now - count + state) & mask)
                    ring[own, 0], ring[own, 1] = (not is_step) * max(shortfall, slope * shortfall), 0.0
            while not settled and work <= allowance:
                settled = True
                for state in members:
                    first, end, best = state_offsets[state], state_offsets[state + 1], np.inf
                    for quad in range(first, end):
                        base, a, b, c, d = np.uint32(4 * (quad - first)), 0.0, 0.0, 0.0, 0.0
                        for t in range(quad_offsets[quad], quad_offsets[quad + 1]):
                            if cost[t] <= level:
                                ahead = ring[np.uint64((now - back[t]) & mask), 0]
                            else:
                                shortfall = mean_after[t] - level
                                ahead = 1.0 * (shortfall > 0) if is_step else max(shortfall, slope * shortfall)
                            a, b = a + weights[t, 0] * ahead, b + weights[t, 1] * ahead
                            c, d = c + weights[t, 2] * ahead, d + weights[t, 3] * ahead
                        totals[base], totals[base + 1], totals[base + 2], totals[base + 3] = a, b, c, d
                        best = min(best, min(min(a, b), min(c, d)))
                    work += quad_offsets[end] - quad_offsets[first]
                    limit, held, best_gain, tied = best + _TIE * abs(best), chosen[state], -np.inf, 0
                    for lane in range(used[state]):
                        tied += totals[lane] <= limit
                    # The slot held so far goes first, and usually there is no other to try.
                    alone = tied == 1 and totals[np.uint32(held - 4 * first)] <= limit
                    for turn in range(4 * first, 4 * first + (1 if alone else used[state])):
                        slot = np.uint32(held if turn == 4 * first else turn - (turn <= held))
                        gain = advantage[slot]
                        if totals[np.uint32(slot - 4 * first)] <= limit and gain > best_gain:
                            for t in range(quad_offsets[slot >> 2], quad_offsets[(slot >> 2) + 1]):
                                if cost[t] <= level:
                                    gain += weights[t, slot & 3] * ring[np.uint64((now - back[t]) & mask), 1]
                            if gain > best_gain + _TIE * mean_cost[state]:
                                best_gain, chosen[state] = gain, slot
                    own = np.uint64((now - count + state) & mask)
                    if looping:
                        settled &= abs(best - ring[own, 0]) <= max(_SETTLED * abs(best), 1e-30)
                        settled &= abs(best_gain - ring[own, 1]) <= _TIE * (1 + mean_cost[state] - best_gain)
                    ring[own, 0], ring[own, 1] = best, best_gain
            for state in members:
                if chosen[state] != recorded[state]:
                    changes.extend((np.int64(state), np.int64(level), np.int64(chosen[state])))
                    recorded[state] = chosen[state]
        for index, root in enumerate(roots):
            history[stage - first_stage, 0, index] = ring[(now - count + root) & mask, 0]
            history[stage - first_stage, 1, index] = ring[(now - count + root) & mask, 1]
    return np.array(changes), work
