"""A quick estimate of the distribution of a policy's rounded return, by which a search is steered.

A search follows hundreds of policies, and needs no proof about them, so this drops negligible probabilities and very
distant returns. What a plan reports comes from `evaluation/`.
"""

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.compiled import kernel
from tailwise.tabular.evaluation.totals import Distribution
from tailwise.tabular.planning.backward import Rounded
from tailwise.tabular.planning.windows import Rows, Stage, rows_of
from tailwise.tabular.policy.tables import Windows, WindowTable

# For each state: its lowest budget, and the offset of the chances of the budgets from there up; then those chances.
_Strips = tuple[Ints, Ints, Floats]
_NEGLIGIBLE = 1e-15


def rounded_returns(rounded: Rounded, table: WindowTable, budget: int, margin: int) -> tuple[Distribution, float]:
    """The return in lattice units, from this first budget; and how many (outcome, budget) updates that took.

    A budget that strays further than `margin` from the mean still to come is moved back.
    """
    problem, mean, work = rounded.problem, rounded.greedy.moments[0], 0.0
    model = problem.model
    strips = np.full(len(model.states) + 1, budget), offsets_of(np.append(model.start > 0, 0)), problem.start[1]
    for stage in problem.stages():
        strips, done = _steps(stage, rows_of(model), rounded.units_at(stage[0]), mean, margin, table.arrays, strips)
        work += done
    lowest, _, chances = strips
    held = np.flatnonzero(chances)[::-1]
    return (budget - lowest[-1] - held.astype(float), chances[held]), work


@kernel
def _steps(
    stage: Stage, rows: Rows, units: Floats, mean: Floats, margin: int, table: Windows, strips: _Strips
) -> tuple[_Strips, float]:
    """State S has ended. The first of two rounds only finds the range of budgets that each state will need."""
    state_offsets, pair_action, pair_offsets, successor, probability = rows
    (greedy, first, windows, choices), (lowest, offsets, chances) = table, strips
    horizon, ended = greedy.shape
    work = 0.0
    for h in range(stage[0], stage[1]):
        row = h * ended if len(state_offsets) > ended + 1 else 0
        low, high = np.full(ended + 1, 2**62), np.full(ended + 1, -(2**62))
        later, moved = np.zeros(ended + 2, np.int64), chances
        if offsets[ended + 1] > offsets[ended]:
            low[ended], high[ended] = lowest[ended], lowest[ended] + offsets[ended + 1] - offsets[ended] - 1
        for filling in (False, True):
            for state in range(ended):
                at, end, shift = offsets[state], offsets[state + 1], lowest[state] - offsets[state]
                while at < end and chances[at] < _NEGLIGIBLE:
                    at += 1
                while at < end and chances[end - 1] < _NEGLIGIBLE:
                    end -= 1
                window = choices[windows[h * ended + state] : windows[h * ended + state + 1]]
                while at < end:
                    # A run of budgets that all take one action.
                    cell, begin = at + shift - first[h, state], at
                    action = window[cell] if 0 <= cell < len(window) else greedy[h, state]
                    while at < end and action == (window[cell] if 0 <= cell < len(window) else greedy[h, state]):
                        at, cell = at + 1, cell + 1
                    pair = state_offsets[row + state]
                    while pair_action[pair] != action:
                        pair += 1
                    for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                        target, move = ended if h == horizon - 1 else successor[o], shift - np.int64(units[o])
                        floor, ceiling = np.int64(mean[h + 1, target]) - margin, np.int64(mean[h + 1, target]) + margin
                        if filling:
                            place, chance = later[target] - low[target], probability[o]
                            for j in range(begin, at):
                                moved[np.uint64(place + min(max(j + move, floor), ceiling))] += chance * chances[j]
                            work += at - begin
                        else:
                            low[target] = min(low[target], min(max(begin + move, floor), ceiling))
                            high[target] = max(high[target], min(max(at - 1 + move, floor), ceiling))
            if not filling:
                for state in range(ended + 1):
                    later[state + 1] = later[state] + (high[state] - low[state] + 1 if high[state] >= low[state] else 0)
                moved = np.zeros(later[-1])
                for j in range(offsets[ended + 1] - offsets[ended]):
                    moved[later[ended] + lowest[ended] - low[ended] + j] = chances[offsets[ended] + j]
        lowest, offsets, chances = low, later, moved
    return (lowest, offsets, chances), work
