"""The exact solver for problems that run until they end, with rewards on a lattice and no cycle that gains.

Measure each total from the best that is possible, so that every outcome has a whole cost of 0 or more. A *level* is
the cost that may still be spent before the threshold is passed. The least expected loss at a level depends only on
that level and lower ones, so one sweep upward finds it with no clock (Meggendorfer, 2022).

A state that costs c to reach matters only c levels below the start's. So stage w of the sweep computes each state at
the level w − c, and the sweep stops once the start has seen enough.
"""

import math

import numpy as np

from tailwise.arrays import Floats, Ints, group_offsets
from tailwise.progress import progress
from tailwise.risk import Chance, Measure, VaR
from tailwise.risk.measures import SUM_NOISE, complement
from tailwise.tabular.stationary import graphs
from tailwise.tabular.stationary.reduction import Reduction, Runs
from tailwise.tabular.stationary.stages import run_stages, to_quads
from tailwise.tabular.stationary.thresholds import Loss, Solution

_NEVER = 2**31
# The bytes of the latest stages' results, and the results that are kept of all stages, for the roots.
_MEMORY, _MOST_RESULTS = 2.2e9, 2e6
_CALL_WORK = 1e6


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
        # An outcome's cost is what it loses of the best possible total; a state's entry, the least cost of reaching it.
        cost = least[process.successor] - least[process.outcome_state] - units
        entry = graphs.shortest_paths(process.leaving, process.successor, cost, np.unique(roots))[0]
        entry = np.minimum(entry, _NEVER)
        going = (process.successor < process.count) & (entry[process.outcome_state] + cost < _NEVER)
        lag = np.where(going, cost + entry[process.outcome_state] - entry[process.successor], _NEVER)
        # `lag` counts the stages back to an outcome's result. A state comes after those with no lag.
        label = graphs.strong_components(process.leaving, process.successor, lag == 0)[:-1]
        self._order = order = np.argsort(label, kind="stable")
        components = group_offsets(label[order])
        looping = np.zeros(process.count + 1, np.bool_)
        same = np.flatnonzero(lag == 0)
        looping[process.successor[same[label[process.successor[same]] == label[process.outcome_state[same]]]]] = True

        position, count = np.append(process.positions(order), 0), process.count
        *rows, weights, outcome, self._pairs = to_quads(order, *process.rows[:4], cost)
        self._quads, target = (rows[0], rows[1], weights), process.successor[outcome]
        mean_cost = np.maximum(np.append(-least[:-1] - reduction.mean / step, 0.0), 0)
        self._most_lag = int(lag[going].max(initial=0))
        self._targets = (
            np.where(going, cost, _NEVER)[outcome].astype(np.uint32),
            ((lag[outcome].astype(np.int64) + 1) * count - position[target]).astype(np.uint32),
            cost[outcome] + mean_cost[target],
        )
        self._slots = np.diff(process.state_offsets)[order].astype(np.uint32), reduction.advantage[self._pairs] / step
        cyclic, first_stage = looping[order[components[:-1]]], entry[order].astype(np.int64)
        self._states = components, cyclic, first_stage, position[roots], mean_cost[order]
        self._greedy = 4 * rows[0][:-1].astype(np.int64) + (reduction.greedy - process.state_offsets[:-1])[order]
        self._best, self._roots = -least[:-1], roots
        self._root_cost, self._root_mean = mean_cost[roots], reduction.mean[roots]
        self._sweeps: dict[tuple[float, bool], _Sweep] = {}

    def solve(
        self, measure: Measure, loss: Loss, offset: Floats, work: float, lowest: float | None = None
    ) -> Solution | None:
        """The optimum, or None if it would take more than `work` updates. Root r's totals are `offset[r]` higher.

        With `lowest`, the solution has an entry for each budget of the one root, from the best total down to that.
        """
        count, outcomes, best = len(self._order), len(self._targets[0]), self._best[self._roots]
        most = int(min(work / outcomes, _MOST_RESULTS / len(self._roots) + 100))
        if 32 * (min(self._most_lag, most) + 1) * count > _MEMORY:
            most = int(_MEMORY / 32 / count)
        places = 2 ** math.ceil(math.log2((min(self._most_lag, most) + 2) * count))
        wanted = None if lowest is None else np.maximum(np.ceil(best - (lowest - offset) / self._step), 0)
        if isinstance(measure, Chance):
            threshold = (measure.threshold - offset) / self._step
            wanted = np.maximum(np.floor(best - threshold + SUM_NOISE * (np.abs(threshold) + 0.01)), -1)
        # A tail lies beyond the mean cost, so a sweep that can hardly reach that is not begun.
        if (1.2 * self._root_cost if wanted is None else wanted).max() >= most:
            return None
        key = loss.slope, loss.is_step
        sweep = self._sweeps.pop(key, None) or _Sweep(places, self._greedy, len(best))
        with progress("Planning", None, "level") as advance:
            while (found := self._choose(measure, loss, wanted, sweep)) is None:
                batch = max(int(_CALL_WORK / outcomes), sweep.stages // 32, 1)
                stages = min(batch, 64 + sweep.stages, most - sweep.stages)
                history = np.empty((stages, 2, len(best)))
                tables = self._quads, self._targets, self._slots, self._states, key
                changes, done = run_stages(*tables, sweep.stages, work - sweep.work, sweep.ring, sweep.chosen, history)
                sweep.history = np.concatenate((sweep.history, history))
                sweep.changes.append(changes.reshape(-1, 3))
                sweep.work += done
                if not stages or sweep.work > work:
                    return None
                advance(stages)
        self._sweeps = {key: sweep}
        level, value = found
        gain = np.where(level >= 0, sweep.history[level, 1, np.arange(len(best))], 0.0)
        if not isinstance(measure, Chance):
            value = (best + value) * self._step + offset
        budget, mean = (best - level) * self._step + offset, self._root_mean + gain * self._step + offset
        return Solution(self._runs(sweep), self._step, budget, value, value, mean)

    def _choose(
        self, measure: Measure, loss: Loss, wanted: Floats | None, sweep: "_Sweep"
    ) -> tuple[Ints, Floats] | None:
        """Each root's best level and its value, once no higher level can be better; or those that are `wanted`."""
        if not sweep.stages:
            return None
        losses, gains, roots = sweep.history[:, 0], sweep.history[:, 1], np.arange(len(self._roots))
        if wanted is not None and isinstance(measure, Chance):
            level = wanted.astype(np.int64)
            return (level, np.where(level < 0, 1.0, losses[level, roots])) if level.max() < sweep.stages else None
        if isinstance(measure, VaR):
            kept = losses <= complement(measure.level) * (1 + SUM_NOISE)
            return (kept.argmax(axis=0), -1.0 * kept.argmax(axis=0)) if kept.any(axis=0).all() else None
        values = -np.arange(sweep.stages)[:, None] - loss.scale * losses
        if wanted is not None:
            count = int(wanted[0]) + 1
            return (np.arange(count), values[:count, 0]) if count <= sweep.stages else None
        top = values.max(axis=0)
        # By Jensen's inequality, this is the most that any later level can give.
        if (-sweep.stages - loss.scale * loss.slope * (self._root_cost - sweep.stages) > top).any():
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

    def __init__(self, places: int, greedy: Ints, roots: int) -> None:
        self.ring = np.empty((places, 2))
        self.chosen, self.history, self.work = greedy.astype(np.uint32), np.empty((0, 2, roots)), 0.0
        self.changes: list[Ints] = []

    @property
    def stages(self) -> int:
        return len(self.history)
