"""The exact solver for problems that run until they end, with rewards on a lattice and no cycle that gains.

Measure each total from the best that is possible, so that every outcome has a whole cost of 0 or more. A *level* is
the cost that may still be spent before the threshold is passed. The least expected loss at a level depends only on
that level and lower ones, so one sweep upward finds it with no clock (Meggendorfer, 2022).

A state that costs c to reach matters only c levels below the start's. So wave w of the sweep computes each state at
the level w − c, and the sweep stops once the start has seen enough.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailwise.arrays import Bools, Floats, Ints, group_offsets
from tailwise.compiled import kernel
from tailwise.progress import progress
from tailwise.risk import Chance, Measure, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.stationary import graphs
from tailwise.tabular.stationary.mean import advantages
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.thresholds import Loss, Solution

Narrow = NDArray[np.uint32]
_NEVER = 2**31
_TIE, _SETTLED = 1e-12, 1e-15
_MEMORY = 1e9
_CALL_WORK = 1e6


@kernel
def _waves(
    graph: tuple[Narrow, Narrow, Narrow, Floats, Narrow, Narrow, Floats],
    pairs: tuple[Floats, Floats],
    states: tuple[Ints, Bools, Ints, Ints],
    loss: tuple[float, bool],
    first_wave: int,
    allowance: float,
    losses: Floats,
    gains: Floats,
    chosen: Narrow,
    history: Floats,
) -> tuple[Ints, float]:
    """Run a wave for each row of `history`, which gets the roots' results. Gives the changes of action, and the work.

    `gains` is the policy's mean less the greatest possible, which breaks ties. Both it and `losses` are rings.
    """
    state_offsets, pair_offsets, successor, probability, cost, lag, mean_after = graph
    (mean_cost, advantage), (components, cyclic, entry, roots), (slope, is_step) = pairs, states, loss
    ring, work, changes = len(losses) - 1, 0.0, [np.int64(0)][:0]
    recorded = chosen.copy()
    for wave in range(first_wave, first_wave + len(history)):
        for component in range(len(cyclic)):
            members = range(np.uint64(components[component]), np.uint64(components[component + 1]))
            level, now = wave - entry[members.start], np.uint64(wave & ring)
            if level < 0:
                continue
            if cyclic[component]:
                for state in members:
                    shortfall = mean_cost[chosen[state]] + advantage[chosen[state]] - level
                    losses[now, state], gains[now, state] = (not is_step) * max(shortfall, slope * shortfall), 0.0
            while True:
                settled = True
                for state in members:
                    first, end = state_offsets[state], state_offsets[state + np.uint64(1)]
                    best, best_gain, margin, held = np.inf, -np.inf, 0.0, chosen[state]
                    # The last wave's action goes first, since it usually rules others out.
                    for turn in range(first, end):
                        pair = np.uint32(held if turn == first else turn - (turn <= held))
                        shortfall = mean_cost[pair] - level
                        if not is_step and max(shortfall, slope * shortfall) > best + margin:
                            continue
                        total, outcomes = 0.0, range(pair_offsets[pair], pair_offsets[pair + 1])
                        for o in outcomes:
                            if cost[o] <= level:
                                total += probability[o] * losses[np.uint64((wave - lag[o]) & ring), successor[o]]
                            else:
                                shortfall = mean_after[o] - level
                                total += probability[o] * (
                                    shortfall > 0 if is_step else max(shortfall, slope * shortfall)
                                )
                        work += len(outcomes)
                        if total > best + margin or (total >= best - margin and advantage[pair] <= best_gain):
                            continue
                        gain = advantage[pair]
                        for o in outcomes:
                            if cost[o] <= level:
                                gain += probability[o] * gains[np.uint64((wave - lag[o]) & ring), successor[o]]
                        if total < best - margin or gain > best_gain + _TIE * mean_cost[pair]:
                            best, best_gain, margin, chosen[state] = total, gain, _TIE * abs(total), pair
                    if cyclic[component]:
                        settled &= abs(best - losses[now, state]) <= max(_SETTLED * abs(best), 1e-30) + (
                            2 * margin * (chosen[state] != held)
                        )
                        settled &= abs(best_gain - gains[now, state]) <= _TIE * (1 + mean_cost[chosen[state]])
                    losses[now, state], gains[now, state] = best, best_gain
                if settled or work > allowance:
                    break
            for state in members:
                if chosen[state] != recorded[state]:
                    changes.extend((np.int64(state), np.int64(level), np.int64(chosen[state])))
                    recorded[state] = chosen[state]
        for at, root in enumerate(roots):
            history[wave - first_wave, 0, at] = losses[wave & ring, root]
            history[wave - first_wave, 1, at] = gains[wave & ring, root]
    return np.array(changes), work


class Levels:
    """The sweeps of one problem. `usable` is False where the method does not apply."""

    def __init__(self, reduction: Reduction, roots: Ints, step: float) -> None:
        process, self._step = reduction.process, step
        units = np.rint(process.reward / step)
        offsets, outcomes = process.arriving
        end = np.array([process.count])
        least, self.usable = graphs.shortest_paths(offsets, process.outcome_state[outcomes], -units[outcomes], end)
        if not self.usable:
            return
        cost = least[process.successor] - least[process.outcome_state] - units
        entry = graphs.shortest_paths(process.leaving, process.successor, cost, np.unique(roots))[0]
        entry = np.minimum(entry, _NEVER)
        going = (process.successor < process.count) & (entry[process.outcome_state] + cost < _NEVER)
        lag = np.where(going, cost + entry[process.outcome_state] - entry[process.successor], _NEVER)
        # Within a wave, a state comes after those that it needs from the same wave.
        label = graphs.strong_components(process.leaving, process.successor, lag == 0)[:-1]
        self._order = order = np.argsort(label, kind="stable")
        components = group_offsets(label[order])
        looping = np.zeros(process.count + 1, np.bool_)
        same = np.flatnonzero(lag == 0)
        looping[process.successor[same[label[process.successor[same]] == label[process.outcome_state[same]]]]] = True

        position = process.positions(order)
        numbered = process.numbered().rebuilt(position, np.arange(len(process.origin)))
        self._pairs, moved = numbered.origin, numbered.reward.astype(np.int64)
        mean_cost = np.append(-least[:-1] - reduction.mean / step, 0.0)
        advantage = np.minimum(advantages(process, reduction.mean)[0] / step, 0.0)
        advantage[reduction.greedy] = 0
        self._graph = (
            numbered.state_offsets.astype(np.uint32),
            numbered.pair_offsets.astype(np.uint32),
            numbered.successor.astype(np.uint32),
            numbered.probability,
            np.where(going, cost, _NEVER)[moved].astype(np.uint32),
            lag[moved].astype(np.uint32),
            (cost + np.maximum(mean_cost, 0)[process.successor])[moved],
        )
        self._means = (mean_cost[process.pair_state] - advantage)[self._pairs], advantage[self._pairs]
        self._states = components, looping[order[components[:-1]]], entry[order].astype(np.int64), position[roots]
        self._greedy = np.argsort(self._pairs, kind="stable")[reduction.greedy[order]]
        self._most_lag, self._best, self._roots = int(lag[going].max(initial=0)), -least[:-1], roots
        self._root_cost, self._root_mean = mean_cost[roots], reduction.mean[roots]
        self._sweeps: dict[tuple[float, bool], _Sweep] = {}

    def solve(self, measure: Measure, loss: Loss, offset: Floats, work: float) -> Solution | None:
        """The optimum, or None if it would take more than `work` updates. Root r's totals are `offset[r]` higher."""
        count, outcomes, best = len(self._order), len(self._graph[2]), self._best[self._roots]
        most = int(min(work / outcomes, _MEMORY / 16 / len(self._roots)))
        rows = 2 ** math.ceil(math.log2(min(self._most_lag, most) + 1))
        if 16 * rows * count > _MEMORY:
            most = rows = 2 ** int(math.log2(_MEMORY / 16 / count))
        wanted = np.zeros(len(best))
        if isinstance(measure, Chance):
            threshold = (measure.threshold - offset) / self._step
            wanted = np.maximum(np.floor(best - threshold + SUM_NOISE * (np.abs(threshold) + 0.01)), -1)
        if (wanted if isinstance(measure, Chance) else 2 * self._root_cost).max() >= most:
            return None
        key = loss.slope, loss.is_step
        sweep = self._sweeps.pop(key, None) or _Sweep(rows, count, self._greedy, len(best))
        with progress("Planning", None, "level") as advance:
            while (found := self._choose(measure, loss, wanted, sweep)) is None:
                waves = min(max(int(_CALL_WORK / outcomes), sweep.waves // 32, 1), 64 + sweep.waves, most - sweep.waves)
                history = np.empty((waves, 2, len(best)))
                tables = self._graph, self._means, self._states, key, sweep.waves, work - sweep.work
                changes, done = _waves(*tables, sweep.losses, sweep.gains, sweep.chosen, history)
                sweep.history = np.concatenate((sweep.history, history))
                sweep.changes.append(changes.reshape(-1, 3))
                sweep.work += done
                if not waves or sweep.work > work:
                    return None
                advance(waves)
        self._sweeps = {key: sweep}
        level, value = found
        gain = np.where(level >= 0, sweep.history[level, 1, np.arange(len(best))], 0.0)
        if not isinstance(measure, Chance):
            value = (best + value) * self._step + offset
        budget, mean = (best - level) * self._step + offset, self._root_mean + gain * self._step + offset
        return Solution(self._runs(sweep), self._step, budget, value, value, mean)

    def _choose(self, measure: Measure, loss: Loss, wanted: Floats, sweep: "_Sweep") -> tuple[Ints, Floats] | None:
        """Each root's best level and its value, once no higher level can be better."""
        if not sweep.waves:
            return None
        losses, gains, roots = sweep.history[:, 0], sweep.history[:, 1], np.arange(len(wanted))
        if isinstance(measure, Chance):
            level = wanted.astype(np.int64)
            return (level, np.where(level < 0, 1.0, losses[level, roots])) if level.max() < sweep.waves else None
        if isinstance(measure, VaR):
            kept = losses <= complement(measure.level) * (1 + SUM_NOISE)
            return (kept.argmax(axis=0), -1.0 * kept.argmax(axis=0)) if kept.any(axis=0).all() else None
        values = -np.arange(sweep.waves)[:, None] - loss.scale * losses
        top = values.max(axis=0)
        # By Jensen's inequality, this is the most that any later level can give.
        if (-sweep.waves - loss.scale * loss.slope * (self._root_cost - sweep.waves) > top).any():
            return None
        return np.where(values >= top - 1e-11 * np.abs(top), gains, -np.inf).argmax(axis=0), top

    def _runs(self, sweep: "_Sweep") -> Runs:
        """A higher level is a lower budget, so each state's changes are read backward, and end with the greedy pair."""
        count = len(self._order)
        greedy = np.column_stack((np.arange(count), np.full(count, -1), self._greedy))
        place, level, pair = np.concatenate((greedy, *sweep.changes))[::-1].T
        order = np.argsort(self._order[place], kind="stable")
        state, level = self._order[place[order]], level[order]
        budget = (self._best[state] - np.roll(level, 1) + 1) * self._step
        return Runs(state, np.where(np.diff(state, prepend=-1) > 0, -np.inf, budget), self._pairs[pair[order]])


class _Sweep:
    """A sweep so far, which a deeper tail can carry on."""

    def __init__(self, rows: int, states: int, greedy: Ints, roots: int) -> None:
        self.losses, self.gains = np.empty((2, rows, states))
        self.chosen, self.history, self.work = greedy.astype(np.uint32), np.empty((0, 2, roots)), 0.0
        self.changes: list[Ints] = []

    @property
    def waves(self) -> int:
        return len(self.history)
