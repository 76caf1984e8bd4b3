"""Carrying a distribution of the total so far, for each node, through one step of a Markov chain."""

from typing import NamedTuple

import numpy as np

from tailwise.arrays import Floats, Ints, group_starts, spans
from tailwise.compiled import kernel


class Atoms(NamedTuple):
    """Each node's totals, ascending, and the probability of being there with each."""

    starts: Ints  # (nodes + 1,)
    totals: Floats
    masses: Floats


class Edges(NamedTuple):
    source: Ints
    target: Ints
    chance: Floats
    paid: Floats
    nodes: int  # at the next step


def carry_exactly(atoms: Atoms, edges: Edges) -> Atoms:
    """Move the atoms along the edges, merging only equal totals: for when the atoms are few."""
    counts = np.diff(atoms.starts)[edges.source]
    atom, edge = spans(atoms.starts[edges.source], counts), np.repeat(np.arange(len(counts)), counts)
    node, total, mass = (
        edges.target[edge],
        atoms.totals[atom] + edges.paid[edge],
        atoms.masses[atom] * edges.chance[edge],
    )
    order = np.lexsort((total, node))
    firsts = group_starts(node[order], total[order])
    kept = order[firsts]
    return Atoms(
        np.searchsorted(node[kept], np.arange(edges.nodes + 1)), total[kept], np.add.reduceat(mass[order], firsts)
    )


class Strips(NamedTuple):
    """The dense form, for totals on a lattice: each node has a mass for every unit from its `lowest` total on."""

    starts: Ints  # (nodes + 1,)
    lowest: Ints
    masses: Floats

    def atoms(self, step: float) -> Atoms:
        cells = np.flatnonzero(self.masses)
        starts = np.searchsorted(cells, self.starts)
        units = cells + np.repeat(self.lowest - self.starts[:-1], np.diff(starts))
        return Atoms(starts, units.astype(np.float64) * step, self.masses[cells])


@kernel
def strip_ranges(starts: Ints, lowest: Ints, edges: Edges, units: Ints) -> tuple[Ints, Ints]:
    """The lowest total of each new node's strip, and its length."""
    low, end = np.full(edges.nodes, 2**61), np.full(edges.nodes, -(2**61))
    for edge in range(len(units)):
        old, new = edges.source[edge], edges.target[edge]
        if starts[old] < starts[old + 1]:
            low[new] = min(low[new], lowest[old] + units[edge])
            end[new] = max(end[new], lowest[old] + units[edge] + starts[old + 1] - starts[old])
    return low, np.maximum(end - low, 0)


@kernel
def carry_strips(before: Strips, edges: Edges, units: Ints, after: Strips) -> None:
    """Add each strip, shifted by what its edges pay, to the strips `after`."""
    old_masses, new_masses = before.masses, after.masses
    for edge in range(len(units)):
        old, new, chance = edges.source[edge], edges.target[edge], edges.chance[edge]
        source = np.uint64(before.starts[old])
        target = np.uint64(after.starts[new] + before.lowest[old] + units[edge] - after.lowest[new])
        for cell in range(np.uint64(before.starts[old + 1]) - source):
            new_masses[target + cell] += chance * old_masses[source + cell]


@kernel
def _position(total: float, lowest: float, highest: float, mean: float, spread: float, usual: float) -> float:
    """An increasing map from a node's totals into [0, 1]. It is steepest near the mean, where the mass is.

    One huge cost swamps the range, the mean and the spread, so a share is kept for totals of the `usual` size.
    """
    even = (total - lowest) / max(highest - lowest, 1e-290)
    central = (total - mean) / (spread + abs(total - mean))
    return 0.15 * even + 0.325 * (1 + central) + 0.1 * (1 + total / (usual + abs(total)))


@kernel
def carry(atoms: Atoms, edges: Edges, cell_starts: Ints, usual: float, merge: int) -> tuple[Ints, Floats, Floats]:
    """Move the atoms along the edges, and merge those that land in one cell of their new node.

    `merge` is a `Merge`: a cell becomes its mean, its two ends with the same mean, its low end or its high end.
    """
    (starts, totals, masses), (source, target, chance, paid, nodes), cells = atoms, edges, cell_starts[-1]
    before, after = np.zeros((len(starts) - 1, 3)), np.zeros((nodes, 3))  # moments of order 0, 1 and 2
    for node in range(len(before)):
        for atom in range(starts[node], starts[node + 1]):
            before[node, 0] += masses[atom]
            before[node, 1] += masses[atom] * totals[atom]
            before[node, 2] += masses[atom] * totals[atom] ** 2
    lowest, highest = np.full(nodes, np.inf), np.full(nodes, -np.inf)
    for edge in range(len(source)):
        old, node, cost = source[edge], target[edge], paid[edge]
        if starts[old] < starts[old + 1]:
            lowest[node] = min(lowest[node], totals[starts[old]] + cost)
            highest[node] = max(highest[node], totals[starts[old + 1] - 1] + cost)
        after[node, 0] += chance[edge] * before[old, 0]
        after[node, 1] += chance[edge] * (before[old, 1] + cost * before[old, 0])
        after[node, 2] += chance[edge] * (before[old, 2] + cost * (2 * before[old, 1] + cost * before[old, 0]))
    mass, moment, low, high = np.zeros(cells), np.zeros(cells), np.full(cells, np.inf), np.full(cells, -np.inf)
    for edge in range(len(source)):
        node = target[edge]
        if not after[node, 0] > 0:
            continue
        centre, last = after[node, 1] / after[node, 0], cell_starts[node + 1] - cell_starts[node] - 1
        spread = 3 * np.sqrt(max(after[node, 2] / after[node, 0] - centre**2, 1e-290))
        for atom in range(starts[source[edge]], starts[source[edge] + 1]):
            total, weight = totals[atom] + paid[edge], masses[atom] * chance[edge]
            place = int(_position(total, lowest[node], highest[node], centre, spread, usual) * (last + 1))
            cell = cell_starts[node] + min(max(place, 0), last)
            mass[cell] += weight
            moment[cell] += weight * total
            low[cell], high[cell] = min(low[cell], total), max(high[cell], total)
    starts, totals, masses, count = np.zeros(nodes + 1, np.int64), np.empty(2 * cells), np.empty(2 * cells), 0
    for node in range(nodes):
        for cell in range(cell_starts[node], cell_starts[node + 1]):
            if mass[cell] > 0:
                mean = min(max(moment[cell] / mass[cell], low[cell]), high[cell])
                totals[count], masses[count] = (mean, mean, low[cell], high[cell])[merge], mass[cell]
                if merge == 1 and high[cell] - low[cell] > 1e-14 * abs(mean):
                    share = (mean - low[cell]) / (high[cell] - low[cell])
                    totals[count], masses[count] = low[cell], mass[cell] * (1 - share)
                    count += 1
                    totals[count], masses[count] = high[cell], mass[cell] * share
                count += 1
        starts[node + 1] = count
    return starts, totals[:count], masses[:count]
