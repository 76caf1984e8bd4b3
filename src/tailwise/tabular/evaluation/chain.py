"""Any policy's Markov chain over (state, memory) nodes, and the totals that it carries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, spans
from tailwise.checks import require_memory
from tailwise.progress import progress
from tailwise.tabular.evaluation.atoms import Atoms, Edges, carry, carry_exactly, carry_on_lattice, node_ranges
from tailwise.tabular.evaluation.binding import Binding, endings, signal_of
from tailwise.tabular.evaluation.totals import Distribution, Merge, Propagation, Totals, start_groups
from tailwise.tabular.lattice import exact_lattice
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy

# Moves of one atom along one edge that a whole pass may make: sorting equal totals together, adding them on a lattice,
# and merging close ones. Each is a fraction of a second, and the first that is affordable is used.
_EXACT_MOVES, _LATTICE_MOVES, _MERGING_MOVES = 3e5, 1e9, 3e7
# The range of cells for one node's merged atoms, the cells of all nodes, and those on a lattice.
_MIN_CELLS, _MAX_CELLS, _ALL_CELLS, _LATTICE_CELLS = 16, 8192, 1_000_000, 20_000_000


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
    for h in range(horizon):
        node, pairs, chance = binding.choose(h, states, memories)
        counts = model.pair_offsets[pairs + 1] - model.pair_offsets[pairs]
        advice = "Shorten the horizon, let the policy remember its totals more coarsely, or sample with rollouts."
        require_memory(150.0 * counts.sum(), f"Evaluating step {h + 1} of this policy", advice)
        node, outcome = np.repeat(node, counts), spans(model.pair_offsets[pairs], counts)
        chance = np.repeat(chance, counts) * model.probability[outcome]
        flow, going = mass[node] * chance, ~model.terminal[outcome] & (h + 1 < horizon)
        onward = outcome[going]
        values, ranks = _distinct(policy.memory.advance(memories[node[going]], observed[onward], h))
        target = np.zeros(len(outcome), np.int64)
        keys, target[going] = _distinct(ranks * count + model.next_state[onward])
        target += going
        yield Moves(states, memories, node + 1, target, outcome, chance, flow, len(keys) + 1)
        if not len(keys):
            return
        states, memories = keys % count, values[keys // count]
        mass = np.bincount(target, flow, len(keys) + 1)[1:].astype(np.float64)


def _distinct(values: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, without sorting where the values are close together."""
    if not len(values) or (span := int(values.max()) - (least := int(values.min())) + 1) > 8 * len(values):
        return np.unique(values, return_inverse=True)
    present = np.zeros(span, np.bool_)
    present[values - least] = True
    return np.flatnonzero(present) + least, (np.cumsum(present) - 1)[values - least]


class _Carrier:
    """The atoms of one signal's total at each node. Until some are merged, all ways of merging share them."""

    def __init__(self, paid: Floats, horizon: int, discount: float, start: Floats, merges: Sequence[Merge]) -> None:
        self._paid, self._horizon, self._discount, self._merges = paid, horizon, discount, merges
        self._atoms = {Merge.MEAN: Atoms(np.append(0, np.arange(len(start) + 1)), np.zeros(len(start)), start)}
        self.exact, self._gained, self._lost = True, 0.0, 0.0
        values = np.unique(paid)
        lattice = exact_lattice(values, horizon, discount)
        # Each value must fit to its own size: beside a huge penalty, an ordinary one would pass for noise.
        fits = lattice and np.allclose(lattice.units(values, 0) * lattice.step, values, rtol=1e-12, atol=0)
        self._step = lattice.step if lattice and fits else 0.0
        sizes = np.abs(paid[paid != 0]) if paid.any() else np.ones(1)
        self._usual_total = float(np.quantile(sizes, 0.25, method="lower") * np.sum(discount ** np.arange(horizon)))

    def advance(self, h: int, moves: Moves) -> None:
        paid = self._paid[moves.outcome] * self._discount**h
        self._gained += float(moves.flow @ np.maximum(paid, 0.0))
        self._lost -= float(moves.flow @ np.minimum(paid, 0.0))
        # The ended episodes stay where they are.
        edges = Edges(
            np.append(0, moves.source),
            np.append(0, moves.target),
            np.append(1.0, moves.chance),
            np.append(0.0, paid),
            moves.nodes,
        )
        if self.exact and (atoms := self._without_merging(self._atoms[Merge.MEAN], edges)):
            self._atoms = {Merge.MEAN: atoms}
            return
        affordable = min(_MERGING_MOVES / self._horizon / len(edges.source), _ALL_CELLS / moves.nodes)
        cells = np.full(moves.nodes, int(np.clip(affordable, _MIN_CELLS, _MAX_CELLS)))
        cells[0] = _MAX_CELLS
        before, self._atoms, self.exact = self._atoms, {}, False
        for merge in self._merges:
            atoms = before.get(merge, before[Merge.MEAN])
            if self._work(atoms, edges) <= _EXACT_MOVES:
                self._atoms[merge] = carry_exactly(atoms, edges)
            else:
                self._atoms[merge] = Atoms(*carry(atoms, edges, offsets_of(cells), self._usual_total, int(merge)))

    def _work(self, atoms: Atoms, edges: Edges) -> float:
        return float(np.diff(atoms.starts)[edges.source].sum()) * self._horizon

    def _without_merging(self, atoms: Atoms, edges: Edges) -> Atoms | None:
        if (work := self._work(atoms, edges)) <= _EXACT_MOVES:
            return carry_exactly(atoms, edges)
        if self._step and work <= _LATTICE_MOVES:
            lowest, highest = node_ranges(atoms, edges)
            cells = np.maximum(np.rint((highest - lowest) / self._step) + 1, 0)
            if cells.sum() <= min(_LATTICE_CELLS, _LATTICE_MOVES / self._horizon):
                return Atoms(*carry_on_lattice(atoms, edges, lowest, offsets_of(cells.astype(np.int64)), self._step))
        return None

    @property
    def noise(self) -> float:
        return 1e-15 * min(self._gained, self._lost)

    @property
    def distributions(self) -> dict[Merge, Distribution]:
        return {merge: self._atoms.get(merge, self._atoms[Merge.MEAN])[1:] for merge in self._merges}


def follow_chain(
    policy: Policy, model: Model, horizon: int, discount: float, signals: Iterable[str], merges: Iterable[Merge]
) -> Propagation:
    """The totals of `signals`, under these ways of merging, from one pass along the chain."""
    paid, ways = {signal: signal_of(model, signal) for signal in signals}, sorted({Merge.MEAN, *merges})
    starts, goes_on = start_groups(model, policy.per_start), ~endings(model)
    visits, unfinished, carried = np.zeros(len(model.states)), 0.0, []
    with progress("Evaluating", horizon * len(starts)) as advance:
        for share, states, weights in starts:
            carriers = {signal: _Carrier(values, horizon, discount, weights, ways) for signal, values in paid.items()}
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
    return Propagation(totals, visits, unfinished)
