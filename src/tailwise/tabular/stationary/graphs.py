"""Searches of a problem's graph. Edges come as sparse rows: node n leads to `targets[offsets[n]:offsets[n + 1]]`."""

import heapq

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.model import Model


def reachable(model: Model, usable: Bools | bool = True) -> Bools:
    """The states in which an episode may find itself, at any step, by the `usable` outcomes."""
    offsets, leaving = group_edges(np.ascontiguousarray(model.outcome_keys[:, 1]), len(model.states))
    going = (usable & ~model.terminal)[leaving]
    return breadth_first(offsets, model.next_state[leaving], going, np.flatnonzero(model.start))[1] >= 0


@kernel
def group_edges(ends: Ints, nodes: int) -> tuple[Ints, Ints]:
    """The edges whose entry in `ends` is each node, as sparse rows of edge numbers."""
    offsets, edges = np.zeros(nodes + 2, np.int64), np.empty(len(ends), np.int64)
    for end in ends:
        offsets[end + 2] += 1
    for node in range(nodes):
        offsets[node + 2] += offsets[node + 1]
    for edge, end in enumerate(ends):
        edges[offsets[end + 1]] = edge
        offsets[end + 1] += 1
    return offsets[:-1], edges


@kernel
def breadth_first(offsets: Ints, targets: Ints, usable: Bools, seeds: Ints) -> tuple[Ints, Ints]:
    """The nodes that usable edges lead to from `seeds`, nearest first; and each node's depth, or −1."""
    order, depth, found = np.empty(len(offsets), np.int64), np.full(len(offsets) - 1, -1), 0
    for seed in seeds:
        order[found], depth[seed] = seed, 0
        found += 1
    at = 0
    while at < found:
        node = order[at]
        at += 1
        for edge in range(offsets[node], offsets[node + 1]):
            if usable[edge] and depth[targets[edge]] < 0:
                order[found], depth[targets[edge]] = targets[edge], depth[node] + 1
                found += 1
    return order[:found], depth


@kernel
def shortest_paths(offsets: Ints, targets: Ints, lengths: Floats, seeds: Ints) -> tuple[Floats, bool]:
    """Dijkstra's distances from `seeds`, and whether they are final.

    A negative length reopens a node. The search gives up when that happens often, as it does on a negative cycle.
    """
    distance = np.full(len(offsets) - 1, np.inf)
    heap = [(0.0, seed) for seed in seeds]
    for seed in seeds:
        distance[seed] = 0
    allowance = 30 * len(targets) + 100_000
    while heap and allowance > 0:
        reached, node = heapq.heappop(heap)
        if reached == distance[node]:
            allowance -= offsets[node + 1] - offsets[node]
            for edge in range(offsets[node], offsets[node + 1]):
                if reached + lengths[edge] < distance[targets[edge]]:
                    distance[targets[edge]] = reached + lengths[edge]
                    heapq.heappush(heap, (reached + lengths[edge], targets[edge]))
    return distance, len(heap) == 0


@kernel
def strong_components(offsets: Ints, targets: Ints, usable: Bools) -> Ints:
    """Tarjan's strongly connected components, numbered so that no usable edge leads to a later one."""
    nodes = len(offsets) - 1
    component, visit, lowest = np.full(nodes, -1), np.full(nodes, -1), np.empty(nodes, np.int64)
    path, waiting, next_edge = np.empty(nodes, np.int64), np.empty(nodes, np.int64), offsets.copy()
    visits = components = held = 0
    for root in range(nodes):
        path[0], depth = root, int(visit[root] < 0)
        while depth:
            node = path[depth - 1]
            if visit[node] < 0:
                visit[node], lowest[node], waiting[held] = visits, visits, node
                visits, held = visits + 1, held + 1
            edge = next_edge[node]
            if edge == offsets[node + 1]:
                depth -= 1
                if lowest[node] == visit[node]:
                    while component[node] < 0:
                        held -= 1
                        component[waiting[held]] = components
                    components += 1
            elif usable[edge] and visit[targets[edge]] < 0:
                path[depth] = targets[edge]
                depth += 1
            else:
                if usable[edge] and component[targets[edge]] < 0:
                    lowest[node] = min(lowest[node], lowest[targets[edge]])
                next_edge[node] += 1
    return component


@kernel
def drop_stranded(offsets: Ints, arriving_pairs: Ints, pair_state: Ints, allowed: Bools) -> None:
    """Disallow, in place, each pair that may lead to a state with no allowed pair. The last node is the end."""
    states = len(offsets) - 2
    left, stranded, found = np.zeros(states, np.int64), np.empty(states, np.int64), 0
    for pair, state in enumerate(pair_state):
        left[state] += allowed[pair]
    for state in range(states):
        if not left[state]:
            stranded[found] = state
            found += 1
    while found:
        found -= 1
        state = stranded[found]
        for pair in arriving_pairs[offsets[state] : offsets[state + 1]]:
            if allowed[pair]:
                allowed[pair] = False
                left[pair_state[pair]] -= 1
                if not left[pair_state[pair]]:
                    stranded[found] = pair_state[pair]
                    found += 1


@kernel
def first_greatest(offsets: Ints, scores: Floats) -> Ints:
    """The position of each row's first greatest score, or −1 where there is none above −∞."""
    best = np.full(len(offsets) - 1, -1)
    for row in range(len(best)):
        top = -np.inf
        for at in range(offsets[row], offsets[row + 1]):
            if scores[at] > top:
                best[row], top = at, scores[at]
    return best
