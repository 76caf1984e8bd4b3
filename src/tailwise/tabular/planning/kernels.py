"""One step of each of the planner's two backward passes.

Row S of every per-state array stands for "the episode has ended". Indices in inner loops are unsigned, since numba
otherwise tests each for being negative, and the loop is not vectorised.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel

Actions = NDArray[np.signedinteger[Any]]

# Budgets handled at a time, so that the running sums stay in the first-level cache.
BLOCK = 512
# Values this close, relatively, differ by rounding alone and count as tied.
TIE = 1e-12


@kernel
def greedy_step(
    h: int,
    state_offsets: Ints,
    pair_action: Ints,
    pair_offsets: Ints,
    successor: Ints,
    probability: Floats,
    reward: Floats,
    greedy: Actions,
    mean: Floats,
    least: Floats,
    greatest: Floats,
) -> None:
    """Fill row `h` with the action of greatest mean return, and the mean, least and greatest return it leads to.

    Where `greedy` already holds an action, that one is kept.
    """
    later = mean[h + 1]
    for state in range(len(state_offsets) - 1):
        best, best_mean = -1, 0.0
        for pair in range(state_offsets[state], state_offsets[state + 1]):
            if greedy[h, state] >= 0 and greedy[h, state] != pair_action[pair]:
                continue
            total = 0.0
            for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + 1])):
                total += probability[o] * (reward[o] + later[np.uint64(successor[o])])
            if best < 0 or total > best_mean + 0.01 * TIE * abs(best_mean):
                best, best_mean = pair, total
        if best >= 0:
            low, high = np.inf, -np.inf
            for o in range(np.uint64(pair_offsets[best]), np.uint64(pair_offsets[best + 1])):
                low = min(low, reward[o] + least[h + 1, np.uint64(successor[o])])
                high = max(high, reward[o] + greatest[h + 1, np.uint64(successor[o])])
            greedy[h, state], mean[h, state], least[h, state], greatest[h, state] = (
                pair_action[best],
                best_mean,
                low,
                high,
            )


@kernel
def shortfall_step(
    first_state: int,
    end_state: int,
    h: int,
    state_offsets: Ints,
    pair_action: Ints,
    pair_offsets: Ints,
    successor: Ints,
    probability: Floats,
    units: Ints,
    mean: Floats,
    first: Ints,
    width: Ints,
    offsets: Ints,
    later: Floats,
    now: Floats,
    choices: Actions,
) -> None:
    """Back up the least expected shortfall E(b − X)₊ for each budget b in the windows of step `h`.

    `later` and `now` hold the windows of steps h + 1 and h, in two rows: the shortfall, and the policy's mean return
    less the greatest possible, which breaks ties. Below a window both are 0; above it they are b − mean and 0.
    """
    count = mean.shape[1] - 1
    row, next_row = h * count, (h + 1) * count
    later_shortfall, later_gain, best_shortfall, best_gain = later[0], later[1], now[0], now[1]
    shortfall, gain = np.empty(BLOCK), np.empty(BLOCK)
    ramp = np.arange(BLOCK) * 1.0
    widest = 0
    for state in range(first_state, end_state):
        widest = max(widest, width[h, state])
    # Blocks come before states, so that the part of `later` in use stays in cache however wide the windows are.
    for skipped in range(0, widest, BLOCK):
        for state in range(first_state, end_state):
            size = min(BLOCK, width[h, state] - skipped)
            if size <= 0:
                continue
            stored = np.uint64(offsets[row + state] + skipped)
            kept = np.uint64(offsets[row + state] - offsets[row] + skipped)
            for j in range(np.uint64(size)):
                best_shortfall[kept + j] = np.inf
            for pair in range(state_offsets[state], state_offsets[state + 1]):
                for j in range(np.uint64(size)):
                    shortfall[j], gain[j] = 0.0, 0.0
                pair_gain = -mean[h, state]
                for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + 1])):
                    p, target = probability[o], np.uint64(successor[o])
                    pair_gain += p * (units[o] + mean[h + 1, target])
                    budget = first[h, state] + skipped - units[o]
                    into = budget - first[h + 1, target]
                    inside, above = min(max(-into, 0), size), min(max(width[h + 1, target] - into, 0), size)
                    if inside < above:
                        source = np.uint64(offsets[next_row + successor[o]] - offsets[next_row] + into)
                        for j in range(np.uint64(inside), np.uint64(above)):
                            shortfall[j] += p * later_shortfall[source + j]
                            gain[j] += p * later_gain[source + j]
                    excess = budget - mean[h + 1, target]
                    for j in range(np.uint64(above), np.uint64(size)):
                        shortfall[j] += p * (excess + ramp[j])
                action = pair_action[pair]
                for j in range(np.uint64(size)):
                    mine, theirs = shortfall[j], best_shortfall[kept + j]
                    my_gain, their_gain = gain[j] + pair_gain, best_gain[kept + j]
                    better = (mine < theirs * (1 - TIE)) | ((mine <= theirs * (1 + TIE)) & (my_gain > their_gain))
                    best_shortfall[kept + j] = mine if better else theirs
                    best_gain[kept + j] = my_gain if better else their_gain
                    choices[stored + j] = action if better else choices[stored + j]
