"""Building the cost-augmented graph, with the finest memory that is affordable.

Sizes are counted as *work*: roughly the nanoseconds of one pass on a laptop. It is computed and never timed, so the
same problem gets the same answer on every machine.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tailwise.arrays import Floats, Ints, group_starts, offsets_of, owners
from tailwise.checks import require_memory
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.tabular.constrained.counters import counters_of, memory_for, slots, tracked
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.constrained.sweeps import Graph, mark_reached
from tailwise.tabular.policy import CostsSoFar

MAX_STEPS, MAX_WORK = 20_000, 2e9
MAX_MEMORIES = 200_000
# The work of a pass over a graph that is kept exact; over one that is rounded; and over one that has more cells than
# that allows, because rounding on each of many steps would otherwise blur all that it remembers.
_EXACT_WORK, _ROUNDED_WORK, _LONG_WORK = 3e8, 8e6, 5e7
_MIN_CELLS, _MAX_CELLS = 8, 2000
_SHARP_CELLS = 20  # for each step
_EXACT_MEMORIES = 30_000


class TooManyTotalsError(TooLargeError):
    """Even the coarsest memory of the costs is too large, on any machine."""


@dataclass(frozen=True, eq=False)
class Unrolled:
    """A graph, the `memory` behind it, and its sorted values at each step and at the end."""

    graph: Graph
    memory: CostsSoFar
    memories: list[Ints]
    work: float
    cells: int | None


@dataclass(frozen=True)
class _Layer:
    """One layer's arrivals, sorted so that those with equal costs are neighbours."""

    successor: Ints  # (arrivals,)
    kind: Ints  # (arrivals,): a row of `costs`
    kind_starts: Ints
    costs: Floats  # (kinds, criteria)
    sources: csr_array  # (arrivals, S + 1): the states that can lead to each
    idle: int


def check_size(problem: ConstrainedProblem) -> None:
    """Refuse at once a problem that is too large even with no memory of costs."""
    model = problem.model
    model.check_horizon(problem.horizon)
    if problem.horizon > MAX_STEPS:
        raise TooLargeError(f"Limits on risk cover at most {MAX_STEPS:,} steps. Shorten the horizon.")
    work = 6.0 * problem.horizon * (len(model.probability) / model.layers + len(model.states))
    if work > MAX_WORK:
        raise TooLargeError(
            f"Steps times outcomes is {work / 6:.2g}, and limits on risk are solved up to {MAX_WORK / 6:.2g}. "
            "Shorten the horizon, or use a smaller problem."
        )


def unroll(problem: ConstrainedProblem, cells: int | None = None, rounding: int = 1, *, share: float = 1.0) -> Unrolled:
    """The graph with `cells` cells for each cost; by default exact if that is small, and otherwise rounded.

    A rounded graph then gets this `share` of the usual work, and so does the greatest that is kept exact.
    """
    if cells is not None and (not hasattr(cells, "__index__") or cells < _MIN_CELLS):
        raise TailwiseError(f"The number of cells must be a whole number from {_MIN_CELLS} up, not {cells!r}.")
    builder, count = _Builder(problem), len(tracked(problem))
    # From the finest down: the cells (None is exact), and the work and the memories that the graph may then have.
    sizes: list[tuple[int | None, float, int]] = [(cells, MAX_WORK, MAX_MEMORIES)]
    if automatic := cells is None and count > 0:
        rounded_work = share * _ROUNDED_WORK
        affordable = (rounded_work / builder.work_per_memory.sum()) ** (1 / count)
        needed = min(2 * problem.horizon, (share * _LONG_WORK / builder.work_per_memory.sum()) ** (1 / count))
        cells = int(np.clip(min(max(affordable, needed), _EXACT_MEMORIES ** (1 / count)), _MIN_CELLS, _MAX_CELLS))
        # Real-valued costs have few sums if the horizon is short, or if only the last step pays.
        # A larger graph is kept exact only where rounding, which adds half a cell at each step, would blur the total.
        blurred = cells < _SHARP_CELLS * problem.horizon or share > 1
        exact_work = min(max(share * _EXACT_WORK * blurred, _LONG_WORK), MAX_WORK)
        sizes = [(None, exact_work, _EXACT_MEMORIES), (2 ** min(40, 48 // count), rounded_work, _MAX_CELLS)]
        while cells >= 2 * _MIN_CELLS:
            work = 3 * max(rounded_work, builder.work_per_memory.sum() * cells**count)
            sizes.append((cells, min(work, MAX_WORK), MAX_MEMORIES))
            cells = cells * 2 // 3
        sizes.append((cells, MAX_WORK, MAX_MEMORIES))
    for size, work, memories in sizes:
        memory = memory_for(problem, size, rounding)
        if memory is None or not memory.fits:
            continue
        if automatic and _MIN_CELLS ** sum(counter.rounding != 0 for counter in memory.counters) > _EXACT_MEMORIES:
            # So many rounded costs fit only if they move together, which shows early.
            memories = min(memories, _MAX_CELLS)
        if built := builder.build(memory, size, work, memories):
            return built
    raise TooManyTotalsError(
        f"Remembering {count} cost(s), in {cells} cells each, makes this problem too large. Shorten the horizon, "
        f"{'' if automatic else 'use fewer cells, '}or make some limits means, which need no memory."
    )


class _Builder:
    def __init__(self, problem: ConstrainedProblem) -> None:
        self._problem, model = problem, problem.model
        self._layer_at = np.arange(problem.horizon) * (model.layers > 1)
        self._arrival = np.zeros(len(model.probability), np.int64)
        self._layers = [self._arrivals(layer) for layer in range(self._layer_at[-1] + 1)]
        pair_edges = model.state_offsets[:: len(model.states)]
        self._pairs = np.diff(pair_edges)[self._layer_at]
        self._arrivals_at = np.array([len(layer.kind) for layer in self._layers])[self._layer_at]
        self._kinds = np.array([len(layer.costs) for layer in self._layers])[self._layer_at].sum()
        outcomes = np.diff(model.pair_offsets[pair_edges])[self._layer_at]
        # Nanoseconds for each outcome, pair, arrival, state and step.
        self._fixed_work = float(np.sum(3.0 * outcomes + 6.0 * self._pairs + 1000.0))
        self.work_per_memory = 0.15 * outcomes + self._pairs + self._arrivals_at + 0.5 * len(model.states)

    def _arrivals(self, layer: int) -> _Layer:
        model, ended = self._problem.model, len(self._problem.model.states)
        firsts = model.pair_offsets[model.offsets_at(layer)]
        outcomes = slice(firsts[0], firsts[-1])
        # One more outcome leads from the ended episode to itself, at no cost.
        source, successor = np.append(owners(firsts), ended), np.append(model.successor[outcomes], ended)
        costs = np.array([np.append(cost[outcomes], 0.0) for cost in self._problem.costs])
        order = np.lexsort((successor, *costs))
        starts = group_starts(successor[order], *costs[:, order])
        arrival = np.empty(len(order), np.int64)
        arrival[order] = owners(np.append(starts, len(order)))
        self._arrival[outcomes] = arrival[:-1]
        costs = costs[:, order[starts]]
        kind_starts = group_starts(*costs)
        return _Layer(
            successor=successor[order[starts]],
            kind=owners(np.append(kind_starts, len(starts))),
            kind_starts=kind_starts,
            costs=costs[:, kind_starts].T,
            sources=csr_array((np.ones(len(order), np.bool_), (arrival, source)), (len(starts), ended + 1)),
            idle=int(arrival[-1]),
        )

    def build(self, memory: CostsSoFar, cells: int | None, most_work: float, most_memories: int) -> Unrolled | None:
        """The graph, or None as soon as it is seen to be too large."""
        problem, model = self._problem, self._problem.model
        counters, memories, moves, charges = counters_of(problem), [memory.empty], [], []
        reached, signs = np.append(model.start > 0, False)[:, None], [each.sign for each in problem.criteria]
        work, to_come, checked = 0.0, np.cumsum(self.work_per_memory[::-1])[::-1], 0.0
        for h, layer in enumerate(self._layers[at] for at in self._layer_at):
            expected = work + to_come[h] * len(memories[h])
            if expected > most_work:
                return None
            if expected > 1.2 * checked:
                size = 24.0 * self._pairs.sum() * expected / to_come[0] + 16.0 * self._kinds * len(problem.criteria)
                size += 8.0 * self._kinds * expected / to_come[0]
                require_memory(size, "The cost-augmented problem", "Shorten the horizon, or use fewer cells.")
                checked = expected
            work += self.work_per_memory[h] * len(memories[h])
            possible = layer.sources @ reached
            after = memory.advance(memories[h], layer.costs[:, None] * signs, h)
            seen = np.sort(after[np.logical_or.reduceat(possible, layer.kind_starts)])
            memories.append(seen[group_starts(seen)])
            width = len(memories[-1])
            if width > most_memories:
                return None
            moves.append(slots(memories[-1], after).astype(np.int32))
            reached = np.zeros((len(model.states) + 1, width), np.bool_)
            mark_reached(possible, layer.successor, layer.kind, moves[-1], reached)
            charge = layer.costs * problem.discount**h
            for index, at in counters.items():
                charge[:, index] = memory.counters[at].charge(layer.costs[:, index], h)
            charges.append(charge)
        widths = np.array([len(step) for step in memories])
        graph = Graph(
            state_offsets=model.state_offsets,
            pair_offsets=model.pair_offsets,
            probability=model.probability,
            pair_reward=np.add.reduceat(model.probability * problem.gains, model.pair_offsets[:-1]),
            start=model.start,
            arrival=self._arrival,
            arrival_starts=offsets_of(np.array([len(layer.kind) for layer in self._layers])),
            successor=np.concatenate([layer.successor for layer in self._layers]),
            kind=np.concatenate([layer.kind for layer in self._layers]),
            idle=np.array([layer.idle for layer in self._layers]),
            layer=self._layer_at,
            discount=np.power(problem.discount, np.arange(problem.horizon), dtype=np.float64),
            width=widths,
            charge_starts=offsets_of(np.array([len(block) for block in charges])),
            charges=np.ascontiguousarray(np.concatenate(charges)),
            slot_starts=offsets_of(np.array([block.size for block in moves])),
            slots=np.concatenate(moves, axis=None),
            table_starts=offsets_of(self._pairs * widths[:-1]),
            choice_starts=offsets_of(len(model.states) * widths[:-1]),
        )
        return Unrolled(graph, memory, memories, work + self._fixed_work, cells)
