"""The cheap passes that find which budgets need work. Row S of each per-state array is the ended episode."""

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Actions

Rows = tuple[Ints, Ints, Ints, Ints, Floats]
Stage = tuple[int, int]  # a range of steps


def rows_of(model: Model) -> Rows:
    """A model as the planner's kernels take it."""
    return model.state_offsets, model.pair_action, model.pair_offsets, model.successor, model.probability


@kernel
def greedy_steps(stage: Stage, rows: Rows, reward: Floats, greedy: Actions, moments: Floats) -> None:
    """Going backward, find the action of greatest mean return; where `greedy` already holds one, keep that.

    `moments`, (4, H + 1, S + 1), gets the mean, least and greatest return that follow, and its variance.
    """
    state_offsets, pair_action, pair_offsets, successor, probability = rows
    count, one = greedy.shape[1], np.uint64(1)
    mean, least, greatest, variance = moments[0], moments[1], moments[2], moments[3]
    for h in range(stage[1] - 1, stage[0] - 1, -1):
        row, then = np.uint64(h * count if len(state_offsets) > count + 1 else 0), np.uint64(h + 1)
        later = mean[then]
        for state in range(np.uint64(count)):
            best, best_mean, fixed = np.uint64(0), -np.inf, greedy[h, state]
            first, end = np.uint64(state_offsets[row + state]), np.uint64(state_offsets[row + state + one])
            at = np.uint64(pair_offsets[first])
            for pair in range(first, end):
                total, stop = 0.0, np.uint64(pair_offsets[pair + one])
                while at < stop:
                    total += probability[at] * (reward[at] + later[np.uint64(successor[at])])
                    at += one
                if total <= best_mean:
                    continue
                # The margin keeps rounding from deciding between equal actions.
                if total - 1e-14 * abs(total) > best_mean and (fixed < 0 or fixed == pair_action[pair]):
                    best, best_mean = np.uint64(pair), total
            if best_mean > -np.inf:
                low, high, spread = np.inf, -np.inf, 0.0
                for o in range(np.uint64(pair_offsets[best]), np.uint64(pair_offsets[best + one])):
                    target = np.uint64(successor[o])
                    down, up = reward[o] + least[then, target], reward[o] + greatest[then, target]
                    low, high = down if down < low else low, up if up > high else high
                    spread += probability[o] * ((reward[o] + later[target] - best_mean) ** 2 + variance[then, target])
                greedy[h, state], mean[h, state], variance[h, state] = pair_action[best], best_mean, spread
                least[h, state], greatest[h, state] = low, high


@kernel
def best_case_steps(stage: Stage, rows: Rows, reward: Floats, best: Floats) -> None:
    """Going backward, fill `best`, (H + 1, S + 1), with the greatest return that any policy can have by luck."""
    state_offsets, _, pair_offsets, successor, _ = rows
    count = best.shape[1] - 1
    for h in range(stage[1] - 1, stage[0] - 1, -1):
        row = h * count if len(state_offsets) > count + 1 else 0
        for state in range(count):
            top = -np.inf
            for o in range(pair_offsets[state_offsets[row + state]], pair_offsets[state_offsets[row + state + 1]]):
                top = max(top, reward[o] + best[h + 1, successor[o]])
            best[h, state] = top if top > -np.inf else 0.0


@kernel
def window_steps(
    stage: Stage,
    rows: Rows,
    units: Floats,
    least: Floats,
    greatest: Floats,
    reach: int,
    follow: bool,
    windows: Ints,
    work: Floats,
) -> None:
    """Going forward, turn the budgets wanted at each step and state into the window that must be computed.

    `windows`, (2, H + 1, S + 1), holds the least and greatest budget wanted, and gets each window's first budget and
    width. Only budgets above `least` and below `greatest` + `reach` need work. With `follow`, the budgets that a window
    leads to are wanted at the next step. `work`, (H, S), gets the updates that each window costs.
    """
    state_offsets, _, pair_offsets, successor, _ = rows
    count, one = work.shape[1], np.uint64(1)
    for h in range(stage[0], stage[1]):
        row, then = np.uint64(h * count if len(state_offsets) > count + 1 else 0), np.uint64(h + 1)
        for state in range(np.uint64(count)):
            top = np.int64(greatest[h, state]) + reach
            first, last = max(windows[0, h, state], np.int64(least[h, state]) + 1), min(windows[1, h, state], top - 1)
            if first > last:
                windows[0, h, state], windows[1, h, state], work[h, state] = top, 0, 0.0
                continue
            begin = np.uint64(pair_offsets[np.uint64(state_offsets[row + state])])
            end = np.uint64(pair_offsets[np.uint64(state_offsets[row + state + one])])
            windows[0, h, state], windows[1, h, state] = first, last - first + 1
            work[h, state] = (last - first + 1.0) * (end - begin)
            for o in range(begin, end if follow else begin):
                target, paid = np.uint64(successor[o]), np.int64(units[o])
                windows[0, then, target] = min(windows[0, then, target], first - paid)
                windows[1, then, target] = max(windows[1, then, target], last - paid)
