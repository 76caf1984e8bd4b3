"""Kernels in which nature picks the worst, or the best, distribution that the data allow."""

import math

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.policy import Actions

# Columns handled at a time.
BLOCK = 128
# How `threshold_step` combines the choices of a node.
MIX, FOLLOW, OPTIMISE = 0, 1, 2


@kernel
def _greatest_means(
    values: Floats, size: int, centre: Floats, radius: float, unseen: Floats, exact: bool, scratch: Floats
) -> Floats:
    """Bound the mean of each of the first `size` columns of `values` over a Kullback–Leibler ball.

    Row i holds the value of outcome i, and `unseen` that of any other outcome (−∞ if there is none). By duality the
    greatest mean is at most

        f(λ) = λ − e^(−radius) · Π (λ − v_i)^centre_i,        for any λ above every value.

    With μ, σ² and m the mean, variance and maximum at the centre, log(1 − t) ≥ −t − t²/(2(1 − t₊)) gives

        f(λ) ≤ μ + (1 − e^(−radius)) (λ − μ) + e^(−radius) σ² / (2(λ − m)),

    whose best λ has a closed form. That is loose where an outcome that matters has been seen only a few times, so
    `exact` goes on to minimise f itself. The result is a row of `scratch`, (4, size).
    """
    mean, variance, most, top, columns = scratch[0], scratch[1], scratch[2], scratch[3], np.uint64(size)
    for j in range(columns):
        mean[j], variance[j], most[j], top[j] = 0.0, 0.0, -np.inf, unseen[j]
    for at in range(np.uint64(len(centre))):
        greatest = most if centre[at] > 0 else top
        for j in range(columns):
            mean[j] += centre[at] * values[at, j]
            greatest[j] = values[at, j] if values[at, j] > greatest[j] else greatest[j]
    if radius == 0:
        return scratch[0, :]
    for j in range(columns):
        top[j] = most[j] if most[j] > top[j] else top[j]
    if radius == np.inf:
        return scratch[3, :]
    for at in range(np.uint64(len(centre))):
        for j in range(columns):
            variance[j] += centre[at] * (values[at, j] - mean[j]) ** 2
    kept, moved = math.exp(-radius), -math.expm1(-radius)
    for j in range(columns):
        above = max(math.sqrt(variance[j] * kept / (2 * moved)), top[j] - most[j], 1e-300)
        bound = mean[j] + moved * (most[j] - mean[j] + above) + kept * variance[j] / (2 * above)
        mean[j], variance[j] = min(bound, top[j]), above if variance[j] > 0 else 0.0
    for j in range(columns if exact else np.uint64(0)):
        above, least_above = variance[j], top[j] - most[j]
        for _ in range(3 if above > 1e-100 else 0):
            # With λ = m + above and t_i = (λ − v_i)/above, f′ = 0 where gap = E log t + log E 1/t equals the radius.
            logs = inverse = square = 0.0
            for at in range(len(centre)):
                if centre[at] > 0:
                    below = (most[j] - values[at, j]) / above
                    share = 1 / (1 + below)
                    logs += centre[at] * math.log1p(below)
                    inverse += centre[at] * share
                    square += centre[at] * share * share
            mean[j] = min(mean[j], most[j] - above * math.expm1(logs - radius))
            gap, slope = logs + math.log(inverse), square / inverse - inverse
            if not (gap > 1e-12 and slope > 1e-12):
                break
            # log gap is nearly linear in log above, so Newton's method works on those.
            better = max(above * math.exp(min(max(math.log(gap / radius) * gap / slope, -4.0), 4.0)), least_above)
            if abs(better - above) < 0.05 * above:
                break
            above = better
    return scratch[0, :]


@kernel
def pair_means(
    pairs: Ints,
    pair_offsets: Ints,
    centre: Floats,
    radius: Floats,
    values: Floats,
    unseen: Floats,
    exact: bool,
    means: Floats,
) -> None:
    """`_greatest_means` for each of `pairs`, whose outcomes follow one another in the rows of `values`."""
    size, row = values.shape[1], 0
    scratch = np.empty((4, size))
    for at in range(len(pairs)):
        begin, end = pair_offsets[pairs[at]], pair_offsets[pairs[at] + 1]
        own = values[row : row + end - begin]
        found = _greatest_means(own, size, centre[begin:end], radius[pairs[at]], unseen[at], exact, scratch)
        for j in range(size):
            means[at, j] = found[j]
        row += end - begin


@kernel
def threshold_step(
    first_node: int,
    end_node: int,
    sign: float,
    combine: int,
    exact: bool,
    declared: bool,
    loss: tuple[float, float, float],
    graph: tuple[Ints, Ints, Ints, Floats, Floats, Ints, Ints],
    balls: tuple[Ints, Floats, Floats],
    units: Ints,
    ambiguous: Bools,
    unknown_return: Ints,
    chosen: Actions,
    action_of: Ints,
    windows: tuple[Ints, Ints, Floats],
    later_windows: tuple[Ints, Ints, Floats],
) -> None:
    """Back up the greatest (sign 1) or least (−1) expected loss by one step, for a window of budgets at each node.

    A budget k is the threshold less the return so far. With `loss` = (a, c, j), ending on k loses
    a·k + c·k₊ + j·[k > 0], so the expected loss has slope a below a window and a + c above it. What is unseen or
    untried returns `unknown_return` from the node on. `graph` is described by `Layer`; a window is a first budget,
    offsets and values. With FOLLOW, `action_of[chosen]` is the action for each budget. With OPTIMISE, `chosen` may be
    empty, or else it receives the best action; a tie goes to the action that it held. An `ambiguous` outcome reads a
    second set of later values, which follows the first.
    """
    choice_offsets, choice_pair, choice_action, chance, unknown_chance, edge_offsets, target = graph
    pair_offsets, centre, radius = balls
    (first, offsets, now), (later_first, later_offsets, later) = windows, later_windows
    slope, steep = loss[0], loss[0] + loss[1]
    most = 1
    for choice in range(choice_offsets[first_node], choice_offsets[end_node]):
        most = max(most, edge_offsets[choice + 1] - edge_offsets[choice])
    values, scratch = np.empty((most, BLOCK)), np.empty((4, BLOCK))
    unknown, nothing = np.empty(BLOCK), np.full(BLOCK, -np.inf)
    for node in range(first_node, end_node):
        cell, count = offsets[node], choice_offsets[node + 1] - choice_offsets[node]
        while cell < offsets[node + 1]:
            size, budget, at = min(BLOCK, offsets[node + 1] - cell), first[node] + cell - offsets[node], np.uint64(cell)
            # A block ends where a followed policy changes its action, so that it backs up that one action alone.
            for ahead in range(1, size if combine == FOLLOW and count else 0):
                if chosen[at + np.uint64(ahead)] != chosen[at]:
                    size = ahead
                    break
            cell += size
            share = unknown_chance[node] if combine == MIX else 1.0
            open_ended = combine != OPTIMISE or (unknown_chance[node] > 0 and sign < 0) or count == 0
            for j in range(np.uint64(size)):
                k = budget + np.int64(j) - unknown_return[node]
                unknown[j] = sign * (steep * k + loss[2] if k > 0 else slope * k)
                now[at + j] = share * sign * unknown[j] if open_ended else np.inf
            if combine == OPTIMISE and open_ended:
                continue
            held = 0
            for turn in range(count if combine == OPTIMISE and len(chosen) else 0):
                held = turn if choice_action[choice_offsets[node] + turn] == chosen[at] else held
            for turn in range(count):
                choice = choice_offsets[node] + (held + turn) % count
                pair, action = choice_pair[choice], choice_action[choice]
                if combine == FOLLOW and action != action_of[chosen[at]]:
                    continue
                begin, end = pair_offsets[pair], pair_offsets[pair + 1]
                for row in range(end - begin):
                    after = target[edge_offsets[choice] + row]
                    into, base = budget - units[begin + row] - later_first[after], later_offsets[after]
                    last = later_offsets[after + 1] - base - 1
                    base += later_offsets[-1] * ambiguous[begin + row]
                    inside, above = min(max(-into, 0), size), min(max(last - into, 0), size)
                    at_first, at_last = later[base], later[base + last]
                    for j in range(np.uint64(inside)):
                        values[row, j] = sign * (at_first + slope * (into + np.int64(j)))
                    for j in range(np.uint64(inside), np.uint64(above)):
                        values[row, j] = sign * later[np.uint64(base + into) + j]
                    for j in range(np.uint64(above), np.uint64(size)):
                        values[row, j] = sign * (at_last + steep * (into - last + np.int64(j)))
                unseen = nothing if declared else unknown
                means = _greatest_means(values, size, centre[begin:end], radius[pair], unseen, exact, scratch)
                for j in range(np.uint64(size)):
                    means[j] = sign * min(means[j], unknown[j])
                if combine == MIX:
                    for j in range(np.uint64(size)):
                        now[at + j] += chance[choice] * means[j]
                elif combine == FOLLOW:
                    for j in range(np.uint64(size)):
                        now[at + j] = means[j]
                else:
                    for j in range(np.uint64(size if len(chosen) else 0)):
                        if now[at + j] - means[j] > 1e-12 * abs(means[j]):
                            chosen[at + j] = action
                    for j in range(np.uint64(size)):
                        now[at + j] = min(now[at + j], means[j])
