"""One step of value iteration in which nature picks the worst, or the best, model that the data allow."""

import math

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.policy import Actions

# Budgets handled at a time.
BLOCK = 128


@kernel
def greatest_means(
    values: Floats, size: int, centre: Floats, radius: float, ceiling: Floats, scratch: Floats
) -> Floats:
    """Bound the mean of each of the first `size` columns of `values` over a Kullback–Leibler ball.

    Row i holds the value of outcome i; no outcome, seen or not, is truly worth more than `ceiling`. By duality the
    greatest mean is at most λ − e^(−radius) · Π (λ − v_i)^centre_i, for any λ above every value. With μ, σ² and m
    the mean, variance and maximum at the centre, log(1 − t) ≥ −t − t²/(2(1 − t₊)) turns that into

        μ + (1 − e^(−radius)) (λ − μ) + e^(−radius) σ² / (2(λ − m)),

    whose best λ has a closed form. The result is a row of `scratch`, (3, size).
    """
    mean, variance, most, columns = scratch[0], scratch[1], scratch[2], np.uint64(size)
    for j in range(columns):
        mean[j], variance[j], most[j] = 0.0, 0.0, -np.inf
    for at in range(np.uint64(len(centre))):
        if centre[at] > 0:
            for j in range(columns):
                mean[j] += centre[at] * values[at, j]
                most[j] = values[at, j] if values[at, j] > most[j] else most[j]
    for at in range(np.uint64(len(centre))):
        for j in range(columns):
            variance[j] += centre[at] * (values[at, j] - mean[j]) ** 2
    kept, moved = math.exp(-radius), -math.expm1(-radius)
    for j in range(columns):
        above = max(math.sqrt(variance[j] * kept / (2 * moved)), ceiling[j] - most[j], 1e-300)
        bound = mean[j] + moved * (most[j] - mean[j] + above) + kept * variance[j] / (2 * above)
        mean[j] = min(bound, ceiling[j])
    return scratch[0, :]


@kernel
def robust_step(
    first_state: int,
    end_state: int,
    sign: float,
    state_offsets: Ints,
    has_untried: Bools,
    pair_action: Ints,
    pair_offsets: Ints,
    centre: Floats,
    radius: Floats,
    successor: Ints,
    units: Ints,
    chosen: Actions,
    first: int,
    unseen_return: int,
    later_first: int,
    later: Floats,
    now: Floats,
) -> None:
    """Back up the shortfall for budgets from `first` on: `later`, (S, budgets from `later_first`), gives `now`.

    With sign 1 it is the greatest shortfall of the `chosen` actions, (S, budgets); with −1 the least of any action.
    Whatever is unseen or untried returns `unseen_return` in all. Below its budgets `later` is 0, and above them it
    rises with slope 1.
    """
    states, width, later_width = len(now), now.shape[1], later.shape[1]
    most = 1
    for pair in range(state_offsets[first_state], state_offsets[end_state]):
        most = max(most, pair_offsets[pair + 1] - pair_offsets[pair])
    values, ceiling, scratch = np.empty((most, BLOCK)), np.empty(BLOCK), np.empty((3, BLOCK))
    for skipped in range(0, width, BLOCK):
        size, column = min(BLOCK, width - skipped), np.uint64(skipped)
        for k in range(size):
            ceiling[k] = sign * max(first + skipped + k - unseen_return, 0)
        for state in range(first_state, end_state):
            blind = sign > 0 or has_untried[state]
            for j in range(np.uint64(size)):
                now[state, column + j] = sign * ceiling[j] if blind else np.inf
            if sign < 0 and blind:
                continue
            for pair in range(state_offsets[state], state_offsets[state + 1]):
                wanted = sign < 0
                for j in range(np.uint64(0 if wanted else size)):
                    wanted |= chosen[state, column + j] == pair_action[pair]
                if not wanted:
                    continue
                begin, end = pair_offsets[pair], pair_offsets[pair + 1]
                for o in range(begin, end):
                    row, target, budget = o - begin, successor[o], first + skipped - units[o]
                    into = budget if target == states else budget - later_first
                    last = 0 if target == states else later_width - 1
                    inside, above = min(max(-into, 0), size), min(max(last - into, 0), size)
                    for j in range(np.uint64(inside)):
                        values[row, j] = 0.0
                    for j in range(np.uint64(inside), np.uint64(above)):
                        values[row, j] = sign * later[target, np.uint64(into) + j]
                    at_last = 0.0 if target == states else later[target, last]
                    for j in range(np.uint64(above), np.uint64(size)):
                        values[row, j] = sign * (at_last + (into - last + np.int64(j)))
                means = greatest_means(values, size, centre[begin:end], radius[pair], ceiling, scratch)
                for j in range(np.uint64(size)):
                    if sign < 0:
                        now[state, column + j] = min(now[state, column + j], -means[j])
                    elif chosen[state, column + j] == pair_action[pair]:
                        now[state, column + j] = means[j]
