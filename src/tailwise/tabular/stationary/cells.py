"""The inner loops of the grid solver; `grid.py` gives the method.

State s has the knots `knots[first[s]:first[s + 1]]`, and a cell goes by the number of its left knot. The last state is
the end of the episode. A budget beyond a state's knots belongs to its first or last cell.

`rows` are a process's, with each outcome's weight as its probability. It moves budget x to (x − reward) · `growth`.
`margins` are added to the two ends of a cell's image before the cells that it touches are found.
"""

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.stationary.process import Rows

Narrow = NDArray[np.uint32]
Layout = tuple[Rows, float, Ints, Floats]  # `rows`, `growth`, `first` and `knots`
# For each cell, the outcomes of one pair: their weights, and the first and last cell that each may lead to.
Images = tuple[Ints, Floats, Narrow, Narrow]
_ONE, _TWO = np.uint64(1), np.uint64(2)
_MOST_PARTIAL_SWEEPS = 12
# Finding an outcome's first cell takes as long as this many updates.
_SEARCH = 5.0


@kernel
def _widest(first: Ints) -> int:
    widest = 0
    for state in range(len(first) - 1):
        widest = max(widest, first[state + 1] - first[state])
    return widest


@kernel
def _cell_of(knots: Floats, cell: np.uint64, last: np.uint64, x: float) -> np.uint64:
    """The last cell from `cell` to `last` that begins at or below x, or else `cell`."""
    size = last - cell + _ONE
    while size > _ONE:
        half = size // _TWO
        cell = cell + half if knots[cell + half] <= x else cell
        size -= half
    return cell


@kernel
def _set_slopes(knots: Floats, values: Floats, begin: int, end: int, slopes: Floats) -> None:
    for at in range(begin, end - 1):
        slopes[at] = (values[at + 1] - values[at]) / (knots[at + 1] - knots[at])


@kernel
def _all_slopes(first: Ints, knots: Floats, values: Floats) -> Floats:
    slopes = np.zeros(len(knots))
    for state in range(len(first) - 1):
        _set_slopes(knots, values, first[state], first[state + 1], slopes)
    return slopes


@kernel
def interpolate(layout: Layout, values: Floats, penalty: float, accuracy: float, sweeps: int) -> float:
    """Value iteration at the knots, in place, until no value moves by `accuracy`. Gives the work done.

    Each step costs `penalty` more. The two outermost knots on each side keep their values. Between full sweeps, a pair
    is tried only over the knots where it was best (modified policy iteration).
    """
    (state_offsets, pair_offsets, successor, probability, reward), growth, first, knots = layout
    slopes, (best, total) = _all_slopes(first, knots, values), np.empty((2, _widest(first)))
    winner, (since, until) = np.zeros(len(best), np.int64), np.empty((2, len(pair_offsets)), np.uint64)
    work, full, due = 0.0, True, 1
    for sweep in range(sweeps):
        change = 0.0
        for state in range(len(state_offsets) - 1):
            begin, size = np.uint64(first[state] + 2), np.uint64(first[state + 1] - first[state] - 4)
            best[:size] = np.inf
            for pair in range(state_offsets[state], state_offsets[state + 1]):
                tried = range(np.uint64(0), size) if full else range(since[pair], until[pair])
                if full:
                    since[pair], until[pair] = size, 0
                if not len(tried):
                    continue
                total[tried.start : tried.stop] = penalty
                for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    cell, last = np.uint64(first[successor[o]]), np.uint64(first[successor[o] + 1]) - _TWO
                    weight, paid = probability[o], reward[o]
                    cell = _cell_of(knots, cell, last, (knots[begin + tried.start] - paid) * growth)
                    for j in tried:
                        x = (knots[begin + j] - paid) * growth
                        while knots[cell + _ONE] <= x and cell < last:
                            cell += _ONE
                        total[j] += weight * (values[cell] + slopes[cell] * (x - knots[cell]))
                work += (len(tried) + _SEARCH) * (pair_offsets[pair + 1] - pair_offsets[pair])
                for j in tried:
                    if total[j] < best[j]:
                        best[j], winner[j] = total[j], pair
            for j in range(size):
                change = max(change, abs(best[j] - values[begin + j]))
                values[begin + j] = best[j]
                if full:
                    since[winner[j]], until[winner[j]] = min(since[winner[j]], j), j + _ONE
            _set_slopes(knots, values, first[state], first[state + 1], slopes)
        if full and change <= accuracy:
            break
        if full:
            due = sweep + min(sweep + 2, _MOST_PARTIAL_SWEEPS)
        full = change <= accuracy or sweep + 1 == due
    return work


@kernel
def residuals(layout: Layout, values: Floats, places: Ints, tie: Floats, point: float) -> tuple[Floats, Floats, Ints]:
    """Bound each pair's backup of the interpolated values, less those values, over the whole of each cell.

    Gives the lower bounds, pair p's from `places[p]` on; and for each cell an upper bound and its pair, which is
    the best at one of the cell's ends once `tie` is added. A cell narrower than `point` holds only its left knot.
    """
    (state_offsets, pair_offsets, successor, probability, reward), growth, first, knots = layout
    slopes, lows = _all_slopes(first, knots, values), np.empty(places[-1])
    highs, chosen = np.zeros(len(knots)), np.full(len(knots), -1)
    total, above, below = np.empty((3, _widest(first)))
    (scores, best_highs), best_pairs = np.empty((2, 2, len(total))), np.empty((2, len(total)), np.int64)
    for state in range(len(state_offsets) - 1):
        begin, size = np.uint64(first[state]), np.uint64(first[state + 1] - first[state])
        scores[:, :size] = np.inf
        for pair in range(state_offsets[state], state_offsets[state + 1]):
            for j in range(size):
                total[j], above[j], below[j] = -values[begin + j], 0.0, 0.0
            for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                cell, last = np.uint64(first[successor[o]]), np.uint64(first[successor[o] + 1]) - _TWO
                weight, left, left_value = probability[o], 0.0, 0.0
                for j in range(size):
                    x, passed = (knots[begin + j] - reward[o]) * growth, cell
                    while knots[cell + _ONE] <= x and cell < last:
                        cell += _ONE
                    # From the nearer knot, so that a very wide cell costs no digits.
                    near = cell + np.uint64(x - knots[cell] > knots[cell + _ONE] - x)
                    value = values[near] + slopes[cell] * (x - knots[near])
                    total[j] += weight * value
                    if j and passed < cell:
                        # Between two knots' images, the successor's values leave their chord only at its own knots.
                        chord, up, down = (value - left_value) / max(x - left, 1e-300), 0.0, 0.0
                        for inner in range(passed + _ONE, cell + _ONE):
                            off = values[inner] - left_value - chord * (knots[inner] - left)
                            up, down = max(up, off), min(down, off)
                        above[j - _ONE] += weight * up
                        below[j - _ONE] += weight * down
                    left, left_value = x, value
            for j in range(size - _ONE):
                low, high, right = total[j], total[j], np.uint64(j)
                if knots[begin + j + _ONE] - knots[begin + j] > point:
                    right = j + _ONE
                    low, high = min(low, total[right]) + below[j], max(high, total[right]) + above[j]
                lows[np.uint64(places[pair]) + j] = low
                for side, score in enumerate((total[j] + tie[pair], total[right] + tie[pair])):
                    if score < scores[side, j]:
                        scores[side, j], best_highs[side, j], best_pairs[side, j] = score, high, pair
        for j in range(size - _ONE):
            side = int(best_highs[1, j] < best_highs[0, j])
            highs[begin + j], chosen[begin + j] = best_highs[side, j], best_pairs[side, j]
    return lows, highs, chosen


@kernel
def raise_floors(
    layout: Layout,
    margins: tuple[float, float],
    places: Ints,
    lows: Floats,
    floors: Floats,
    accuracy: float,
    sweeps: int,
) -> tuple[Ints, float]:
    """Raise a lower bound on each cell's error, in place: the least over pairs of residual plus the floors ahead.

    Floors only rise, so a pair's earlier total stays a lower bound, and is redone only if it is somewhere the least.
    Gives the pair that sets each floor, or −1; and the work done.
    """
    (state_offsets, pair_offsets, successor, probability, reward), growth, first, knots = layout
    totals, setter = np.full(len(lows), -np.inf), np.full(len(knots), -1)
    best, work = np.empty(_widest(first)), 0.0
    for _ in range(sweeps):
        change = 0.0
        for state in range(len(state_offsets) - 1):
            begin, size = np.uint64(first[state]), np.uint64(first[state + 1] - first[state] - 1)
            best[:size] = np.inf
            # The pair of the middle cell goes first, since it usually rules others out.
            pairs = state_offsets[state + 1] - state_offsets[state]
            middle = max(setter[begin + size // _TWO] - state_offsets[state], 0)
            for turn in range(pairs):
                pair = state_offsets[state] + (middle + turn) % pairs
                at, since, until = np.uint64(places[pair]), size, np.uint64(0)
                for j in range(size):
                    if totals[at + j] < best[j]:
                        since, until = min(since, np.uint64(j)), j + _ONE
                if since >= until:
                    continue
                totals[at + since : at + until] = lows[at + since : at + until]
                for o in range(pair_offsets[pair], pair_offsets[pair + 1]):
                    cell, last = np.uint64(first[successor[o]]), np.uint64(first[successor[o] + 1]) - _TWO
                    weight, paid = probability[o], reward[o]
                    cell = _cell_of(knots, cell, last, (knots[begin + since] - paid) * growth + margins[0])
                    for j in range(since, until):
                        x, least = (knots[begin + j + _ONE] - paid) * growth, floors[cell]
                        while knots[cell + _ONE] < x + margins[1] and cell < last:
                            cell += _ONE
                            least = min(least, floors[cell])
                        cell += np.uint64(knots[cell + _ONE] <= x + margins[0] and cell < last)
                        totals[at + j] += weight * least
                work += (until - since + _SEARCH) * (pair_offsets[pair + 1] - pair_offsets[pair])
                for j in range(since, until):
                    if totals[at + j] < best[j]:
                        best[j], setter[begin + j] = totals[at + j], pair
            for j in range(size):
                change = max(change, best[j] - floors[begin + j])
                floors[begin + j] = max(floors[begin + j], best[j])
        if change <= accuracy:
            break
    return setter, work


@kernel
def images(layout: Layout, margins: tuple[float, float], pairs: Ints) -> Images:
    """Where each cell may lead under its one of `pairs`, or nowhere for −1."""
    (state_offsets, pair_offsets, successor, probability, reward), growth, first, knots = layout
    offsets = np.zeros(len(knots) + 1, np.int64)
    for cell, pair in enumerate(pairs):
        offsets[cell + 1] = offsets[cell] + (pair_offsets[pair + 1] - pair_offsets[pair] if pair >= 0 else 0)
    weights, (lefts, rights) = np.empty(offsets[-1]), np.empty((2, offsets[-1]), np.uint32)
    for state in range(len(state_offsets) - 1):
        for cell in range(first[state], first[state + 1] - 1):
            pair, size = pairs[cell], offsets[cell + 1] - offsets[cell]
            for k in range(size):
                o, at = pair_offsets[pair] + k, offsets[cell] + k
                last = first[successor[o] + 1] - 2
                left = (
                    np.int64(lefts[at - size])
                    if cell > first[state] and pairs[cell - 1] == pair
                    else first[successor[o]]
                )
                while left < last and knots[left + 1] <= (knots[cell] - reward[o]) * growth + margins[0]:
                    left += 1
                right = left
                while right < last and knots[right + 1] < (knots[cell + 1] - reward[o]) * growth + margins[1]:
                    right += 1
                weights[at], lefts[at], rights[at] = probability[o], left, right
    return offsets, weights, lefts, rights


@kernel
def move_ceilings(moves: Images, highs: Floats, falling: bool, ceilings: Floats, accuracy: float, sweeps: int) -> int:
    """Make each cell's ceiling, in place, its residual plus the greatest ceilings ahead; if `falling`, never more.

    Gives the sweeps made until none rose, or fell, by `accuracy`; or 0 if that did not happen.
    """
    offsets, weights, lefts, rights = moves
    for sweep in range(sweeps):
        change = 0.0
        for cell in range(len(highs)):
            total = highs[cell]
            for at in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
                left, right = np.uint64(lefts[at]), np.uint64(rights[at])
                ahead = max(ceilings[left], ceilings[(left + right) // _TWO], ceilings[right])
                if right - left > _TWO:
                    for inner in range(left + _ONE, right):
                        ahead = max(ahead, ceilings[inner])
                total += weights[at] * ahead
            change = max(change, ceilings[cell] - total if falling else total - ceilings[cell])
            ceilings[cell] = min(total, ceilings[cell]) if falling else total
        if change <= accuracy:
            return sweep + 1
    return 0


@kernel
def occupy(moves: Images, errors: Floats, mass: Floats, sweeps: int) -> Floats:
    """Each cell's discounted visits by `mass`, which is used up.

    Most of it goes on from the cell of greatest error in each image. Some goes to the image's ends, which may be the
    worst once that cell is split.
    """
    offsets, weights, lefts, rights = moves
    targets, visits, begun = lefts.copy(), np.zeros(len(mass)), 0.0
    for move in range(len(weights)):
        for inner in range(lefts[move] + 1, rights[move] + 1):
            if errors[inner] > errors[targets[move]]:
                targets[move] = inner
    for sweep in range(sweeps):
        moved = 0.0
        # States come after their successors where they can, so mass goes furthest in the reverse order.
        for cell in range(len(mass) - 1, -1, -1):
            held, mass[cell] = mass[cell], 0.0
            if held > 0:
                visits[cell] += held
                moved += held
                for at in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
                    mass[targets[at]] += 0.6 * weights[at] * held
                    mass[lefts[at]] += 0.2 * weights[at] * held
                    mass[rights[at]] += 0.2 * weights[at] * held
        begun = moved if sweep == 0 else begun
        if moved <= 0.01 * begun:
            break
    return visits


@kernel
def follow(
    layout: Layout, pairs: Ints, paid: Floats, roots: Ints, budgets: Floats, shares: Floats, least: float, steps: int
) -> float:
    """The discounted sum of what `pairs` are `paid`, moving the episodes in each cell on from their mean budget."""
    (_, pair_offsets, successor, probability, reward), growth, first, knots = layout
    mass, moment = np.zeros((2, 2, len(knots)))
    total, edge = 0.0, knots[first[1] - 1]
    for at, root in enumerate(roots):
        cell = _cell_of(knots, np.uint64(first[root]), np.uint64(first[root + 1] - 2), budgets[at])
        mass[0, cell] += shares[at]
        moment[0, cell] += shares[at] * budgets[at]
    for step in range(steps):
        now, then, left = step % 2, 1 - step % 2, 0.0
        for source in range(first[-2]):
            held = mass[now, source]
            if held > 0:
                x, pair = min(max(moment[now, source] / held, -edge), edge), pairs[source]
                total, left = total + held * paid[pair], left + held
                mass[now, source] = moment[now, source] = 0.0
                for o in range(pair_offsets[pair], pair_offsets[pair + 1] * (held > 1e-6 * least)):
                    y, target, weight = (x - reward[o]) * growth, successor[o], held * probability[o] / growth
                    cell = _cell_of(knots, np.uint64(first[target]), np.uint64(first[target + 1] - 2), y)
                    mass[then, cell] += weight
                    moment[then, cell] += weight * y
        if left < least:
            break
    return total
