"""Any policy's Markov chain over (state, memory) nodes, and the totals that it carries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of
from tailwise.checks import require_memory
from tailwise.progress import progress
from tailwise.tabular.evaluation.atoms import Atoms, Edges, Strips, carry, carry_exactly, carry_strips, strip_ranges
from tailwise.tabular.evaluation.binding import ADVICE, Binding, endings, signal_of
from tailwise.tabular.evaluation.totals import Distribution, Merge, Propagation, Totals, start_groups
from tailwise.tabular.lattice import strict_lattice
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy

# The moves of one total along one edge that a whole pass may make: as dense strips on a lattice, which takes some
# seconds; and sorting equal totals together, or merging close ones, which take a fraction of one.
_STRIP_MOVES, _EXACT_MOVES, _MERGING_MOVES = 2e10, 3e5, 3e7
# The cells of all strips at one step, the range of cells for one node's merged atoms, and those of all nodes.
_STRIP_CELLS, _MIN_CELLS, _MAX_CELLS, _ALL_CELLS = 1e8, 16, 8192, 1_000_000
# A pass that merges may be repeated with up to this many times the work.
MOST_EFFORT = 8


@dataclass(frozen=True, eq=False)
class Moves:
    """One step of a policy: edges between the nodes of this step and the next. Each step's node 0 has ended."""

    states: Ints  # of this step's nodes, from node 1 on
    memories: Ints
    source: Ints
    target: Ints
    outcome: Ints
    chance: Floats  # given the source
    flow: Floats  # the probability of taking the edge
    nodes: int  # at the next step


def walk(policy: Policy, model: Model, horizon: int, start: tuple[Ints, Floats] | None = None) -> Iterator[Moves]:
    """The chain step by step, over the nodes that it reaches from `start`, which is states and their probabilities."""
    binding = Binding(policy, model)
    observed, count = binding.observed(), len(model.states)
    states, mass = start or start_groups(model, False)[0][1:]
    memories = binding.first_memories(states)
    moves = None
    for h in range(horizon):
        if moves is None or h + 1 == horizon:
            node, outcome, chance = binding.edges(h, states, memories)
            going = ~model.terminal[outcome] & (h + 1 < horizon)
            onward = outcome[going]
            values, ranks = _distinct(policy.memory.advance(memories[node[going]], observed[onward], h))
            target = np.zeros(len(outcome), np.int64)
            keys, target[going] = _distinct(ranks * count + model.next_state[onward])
            moves = Moves(states, memories, node + 1, target + going, outcome, chance, chance, len(keys) + 1)
            states, memories = keys % count, values[keys // count]
        yield (moves := replace(moves, flow=mass[node] * chance))
        if not len(states):
            return
        mass = np.bincount(moves.target, moves.flow, moves.nodes)[1:].astype(np.float64)
        # Once a policy with no clock or memory comes back to the same states, every step has the same edges.
        if (
            policy.memory.signals
            or model.layers > 1
            or policy.table.steps > h + 1
            or not np.array_equal(states, moves.states)
        ):
            moves = None


def _distinct(values: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, without sorting where the values are close together."""
    if not len(values) or (span := int(values.max()) - (least := int(values.min())) + 1) > 8 * len(values):
        return np.unique(values, return_inverse=True)
    present = np.zeros(span, np.bool_)
    present[values - least] = True
    return np.flatnonzero(present) + least, (np.cumsum(present) - 1)[values - least]


class _Carrier:
    """One signal's total at each node: as strips while a lattice allows, then as atoms, which are merged if need be."""

    def __init__(
        self, paid: Floats, horizon: int, discount: float, start: Floats, merges: Sequence[Merge], effort: float
    ) -> None:
        self._paid, self._horizon, self._discount, self._merges, self._effort = paid, horizon, discount, merges, effort
        self.exact, self.refinable, self._gained, self._lost = True, False, 0.0, 0.0
        starts, values = np.append(0, np.arange(len(start) + 1)), np.unique(paid)
        # Until some atoms are merged, all ways of merging share them.
        self._atoms = {Merge.MEAN: Atoms(starts, np.zeros(len(start)), start)}
        self._strips = None
        if lattice := strict_lattice(values, horizon, discount):
            self._strips, self._step = Strips(starts, np.zeros(len(start) + 1, np.int64), start), lattice.step
        sizes = np.abs(paid[paid != 0]) if paid.any() else np.ones(1)
        self._usual_total = float(np.quantile(sizes, 0.25, method="lower") * np.sum(discount ** np.arange(horizon)))

    def advance(self, h: int, moves: Moves) -> None:
        paid = self._paid[moves.outcome] * self._discount**h
        self._gained += float(moves.flow @ np.maximum(paid, 0.0))
        self._lost -= float(moves.flow @ np.minimum(paid, 0.0))
        # The ended episodes stay where they are.
        ends = np.append(0, moves.source), np.append(0, moves.target)
        edges = Edges(*ends, np.append(1.0, moves.chance), np.append(0.0, paid), moves.nodes)
        if self._strips and self._carry_strips(self._strips, edges):
            return
        before = self._settled()
        self.exact &= self._work(before[Merge.MEAN].starts, edges) <= _EXACT_MOVES
        affordable = self._effort * min(_MERGING_MOVES / self._horizon / len(edges.source), _ALL_CELLS / moves.nodes)
        cells = np.full(moves.nodes, int(np.clip(affordable, _MIN_CELLS, _MAX_CELLS)))
        cells[0] = _MAX_CELLS
        self.refinable |= not self.exact and 2 * _MIN_CELLS / MOST_EFFORT < affordable < _MAX_CELLS
        self._atoms = {}
        for merge in [Merge.MEAN] if self.exact else self._merges:
            atoms = before.get(merge, before[Merge.MEAN])
            if self._work(atoms.starts, edges) <= _EXACT_MOVES:
                self._atoms[merge] = carry_exactly(atoms, edges)
            else:
                self._atoms[merge] = Atoms(*carry(atoms, edges, offsets_of(cells), self._usual_total, int(merge)))

    def _work(self, starts: Ints, edges: Edges) -> float:
        """The moves of a whole pass, if every step were like this one."""
        return float(np.diff(starts)[edges.source].sum()) * self._horizon

    def _carry_strips(self, strips: Strips, edges: Edges) -> bool:
        units = np.rint(edges.paid / self._step).astype(np.int64)
        lowest, lengths = strip_ranges(strips.starts, strips.lowest, edges, units)
        cells = float(lengths.sum(dtype=float))
        # Strips that are nearly empty, with over a thousand cells for each move, are not worth their room.
        room = min(_STRIP_CELLS, _STRIP_MOVES / self._horizon / 4, 1000.0 * len(units) * len(strips.masses))
        if cells > room or self._work(strips.starts, edges) > _STRIP_MOVES:
            return False
        require_memory(8 * cells, "Evaluating this policy", ADVICE)
        self._strips = Strips(offsets_of(lengths), lowest, np.zeros(int(cells)))
        carry_strips(strips, edges, units, self._strips)
        return True

    def _settled(self) -> dict[Merge, Atoms]:
        if self._strips:
            self._atoms, self._strips = {Merge.MEAN: self._strips.atoms(self._step)}, None
        return self._atoms

    @property
    def noise(self) -> float:
        return 1e-15 * min(self._gained, self._lost)

    @property
    def distributions(self) -> dict[Merge, Distribution]:
        atoms = self._settled()
        return {merge: atoms.get(merge, atoms[Merge.MEAN])[1:] for merge in self._merges}


def follow_chain(
    policy: Policy,
    model: Model,
    horizon: int,
    discount: float,
    signals: Iterable[str],
    merges: Iterable[Merge],
    effort: float = 1.0,
) -> Propagation:
    """The totals of `signals`, under these ways of merging, from one pass along the chain."""
    paid, ways = {signal: signal_of(model, signal) for signal in signals}, sorted({Merge.MEAN, *merges})
    starts, goes_on = start_groups(model, policy.per_start), ~endings(model)
    visits, unfinished, carried = np.zeros(len(model.states)), 0.0, []
    with progress("Evaluating", horizon * len(starts)) as advance:
        for share, states, weights in starts:
            carriers = {
                signal: _Carrier(values, horizon, discount, weights, ways, effort) for signal, values in paid.items()
            }
            for h, moves in enumerate(walk(policy, model, horizon, (states, weights))):
                np.add.at(visits, moves.states, share * np.bincount(moves.source, moves.flow)[1:])
                for carrier in carriers.values():
                    carrier.advance(h, moves)
                advance(1)
            unfinished += share * float(moves.flow @ goes_on[moves.outcome])
            carried.append((share, carriers))
    totals = {
        signal: Totals(
            [(share, carriers[signal].distributions) for share, carriers in carried],
            all(carriers[signal].exact for _, carriers in carried),
            max(carriers[signal].noise for _, carriers in carried),
        )
        for signal in paid
    }
    return Propagation(
        totals, visits, unfinished, any(each.refinable for _, carriers in carried for each in carriers.values())
    )
