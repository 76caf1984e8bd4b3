"""Value iteration in which nature picks, at every node, the worst or the best distribution in each confidence set.

If every set holds its true distribution, then by induction from the last step these values bound the true ones, since
each backup is monotone in the values that follow. That needs nothing of the policy, so it may be fitted to the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners
from tailwise.checks import require_memory
from tailwise.compiled import Cores
from tailwise.progress import progress
from tailwise.tabular.certificates.gains import Gains
from tailwise.tabular.certificates.graph import Graph
from tailwise.tabular.certificates.sets import ConfidenceSets
from tailwise.tabular.certificates.worst_case import FOLLOW, MIX, OPTIMISE, threshold_step
from tailwise.tabular.lattice import MAX_UNITS, Lattice
from tailwise.tabular.names import positions
from tailwise.tabular.planning.problem import check_work
from tailwise.tabular.policy import NO_ACTION, Actions, Budget, Policy, WindowTable

# The two sides of a bound: the sign of the losses that nature makes greatest.
WORST, BEST = 1, -1
# Up to this many updates, a pass finds each worst case exactly and not by its closed-form bound.
_EXACT_WORK = 3e6
# Any step costs as much as this many updates.
_STEP_WORK = 1e4
_ADVICE = "Shorten the horizon, or plan on a coarser lattice with a larger eta."


class Loss(NamedTuple):
    """Ending k short of a threshold loses slope·k + tail_slope·k₊ + jump·[k > 0]."""

    slope: float = 0.0
    tail_slope: float = 0.0
    jump: float = 0.0


class Windows(NamedTuple):
    """Each node's first budget and how many follow, for all layers in turn. A budget is a threshold less a total."""

    lattice: Lattice
    first: Ints
    width: Ints
    floor: Ints
    ceiling: Ints
    work: float
    memory: float


class _Nodes(NamedTuple):
    """The nodes of all layers in turn: the totals with which each is reached, and the gains that may follow."""

    offsets: Ints
    step: Ints
    edges: Ints
    least: Floats
    most: Floats
    floor: Floats
    ceiling: Floats


def whole_units(side: int, gains: Floats, lattice: Lattice) -> Ints:
    """Gains rounded down on the side WORST, and up on the other, but for floating-point noise."""
    scaled = side * gains / lattice.step
    return side * np.floor(scaled + 1e-12 * np.abs(scaled)).clip(-4 * MAX_UNITS, 4 * MAX_UNITS).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Recursion:
    """Bounds for the policy that `graph` was made for; or, on the graph of all actions, for the best policy.

    A `followed` policy acts on a budget of the same gains. Its graph is that of all actions too, and the column of
    each budget takes the policy's action. `work` lists the updates that each pass so far has taken.
    """

    sets: ConfidenceSets
    gains: Gains
    graph: Graph
    optimises: bool
    followed: Policy | None = None
    work: list[float] = field(default_factory=list)

    @cached_property
    def _nodes(self) -> _Nodes:
        gains, layers = self.gains, self.graph.layers
        offsets = offsets_of(np.array([len(layer.state) for layer in layers]))
        step, state = owners(offsets), np.concatenate([layer.state for layer in layers])
        edges = np.concatenate([np.diff(layer.edge_offsets[layer.choice_offsets]) for layer in layers])
        totals = self.graph.total_ranges(gains.least, gains.greatest, gains.discount)
        least, most = map(np.concatenate, zip(*totals, strict=True))
        return _Nodes(offsets, step, edges, least, most, gains.floor[step, state], gains.ceiling[step, state])

    def windows(self, lattice: Lattice, loss: Loss, lowest: int, highest: int, shift: int = 0) -> Windows:
        """The budgets for thresholds from `lowest` to `highest`. A followed policy's own are greater by `shift`.

        Outside a node's floor and ceiling the expected loss is linear in the budget, unless the policy changes there.
        """
        nodes, (below, above) = self._nodes, self._policy_spans[self._nodes.step].T - shift
        floor, ceiling = whole_units(WORST, nodes.floor, lattice), whole_units(BEST, nodes.ceiling, lattice)
        low = np.minimum(floor, below) if loss.slope else floor
        high = np.maximum(ceiling + 1, low if loss.jump else above)
        # Rounding moves a total by less than one unit for each step.
        drift = nodes.step * (self.gains.discount < 1 or lattice.excess(self.gains.values, 0).any())
        first = np.clip(np.floor(lowest - nodes.most / lattice.step) - drift, low, high)
        last = np.clip(np.ceil(highest - nodes.least / lattice.step) + drift, first, high)
        width = np.where(nodes.least <= nodes.most, last - first + 1, 0)
        work, cells = float(width @ (nodes.edges + 1)), np.add.reduceat(width, nodes.offsets[:-1])
        return Windows(lattice, first.astype(np.int64), width.astype(np.int64), floor, ceiling, work, 24 * cells.max())

    @cached_property
    def _policy_spans(self) -> Floats:
        """(layers, 2): the budgets below and above which a followed policy never again enters its own windows."""
        spans = np.tile([np.inf, -np.inf], (len(self.graph.layers), 1))
        if self.followed:
            table, memory = self.followed.table, self.followed.memory
            assert isinstance(table, WindowTable) and isinstance(memory, Budget)
            below = np.where(table.width > 0, table.first - 1, np.inf).min(axis=1)
            above = np.where(table.width > 0, table.first + table.width, -np.inf).max(axis=1)
            for h in reversed(range(len(spans) - 1)):
                later, own = spans[h + 1] + memory.lattice.units(self.gains.values[[0, -1]], h), min(h, table.steps - 1)
                spans[h] = min(later[0], below[own]), max(later[1], above[own])
        return spans

    def losses(self, side: int, loss: Loss, windows: Windows, thresholds: Ints, shift: int = 0) -> Floats:
        """The greatest or least expected loss, in lattice units, from each start at its row of `thresholds`."""
        first, offsets, values = self._back_up(side, loss, windows, shift)[0]
        roots = self.graph.roots[:, None]
        column, last = thresholds - first[roots], offsets[roots + 1] - offsets[roots] - 1
        beyond = loss.slope * np.minimum(column, 0) + (loss.slope + loss.tail_slope) * np.maximum(column - last, 0)
        return np.asarray(values[offsets[roots] + np.clip(column, 0, last)] + beyond)

    def best_table(self, side: int, loss: Loss, windows: Windows, greedy: Actions) -> WindowTable:
        """The actions of least expected loss. `greedy`, (H, S), serves outside the windows and wins ties."""
        require_memory(2 * windows.width.sum(dtype=float), "This policy", _ADVICE)
        choices = self._back_up(side, loss, windows, 0, greedy)[1]
        first, width = (rows.reshape(len(greedy) + 1, -1)[:-1, :-1].copy() for rows in (windows.first, windows.width))
        return WindowTable(greedy, first, width, np.concatenate(choices[::-1]))

    def _back_up(
        self, side: int, loss: Loss, windows: Windows, shift: int, greedy: Actions | None = None
    ) -> tuple[tuple[Ints, Ints, Floats], list[Actions]]:
        gains, lattice, layers = self.gains, windows.lattice, self.graph.layers
        job = f"Certifying {len(gains.evidence.data.states):,} states over {len(layers) - 1:,} steps"
        require_memory(windows.memory, job, _ADVICE)
        check_work(windows.work, job, _ADVICE)
        self.work.append(windows.work + _STEP_WORK * len(layers))
        # Gains are rounded up, as a policy's budget rounds them; the caller takes off what that adds.
        units = lattice.units_by_step(gains.least if side == WORST else gains.greatest)
        combine = FOLLOW if self.followed else OPTIMISE if self.optimises else MIX
        settings = float(side), combine, windows.work <= _EXACT_WORK, gains.evidence.declared, tuple(map(float, loss))
        ambiguous = (gains.least != gains.greatest) & (self.followed is not None)
        later, recorded = (np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros(0)), []
        own_state = action_of = np.zeros(0, np.int64)
        if policy := self.followed:
            own_state = np.append(positions(gains.evidence.data.states, policy.states), -1)
            action_of = np.append(positions(policy.actions, gains.evidence.data.actions), NO_ACTION)
        with Cores() as cores, progress("Certifying", len(layers)) as advance:
            for h, layer in reversed(list(enumerate(layers))):
                own, acts = slice(*self._nodes.offsets[h : h + 2]), h < len(layers) - 1
                first, width = windows.first[own], windows.width[own]
                offsets = offsets_of(width)
                chosen: Actions = np.zeros(0, np.int8)
                if acts and policy:
                    chosen = cast(WindowTable, policy.table).look_up(h, own_state, first + shift, width)
                elif acts and greedy is not None:
                    chosen = np.repeat(np.append(greedy[h], NO_ACTION).astype(greedy.dtype), width)
                now = first, offsets, np.empty(offsets[-1])
                work = 4.0 * width * self._nodes.edges[own]
                unknown = (windows.floor if side == WORST else windows.ceiling)[own]
                inputs = tuple(layer[:7]), tuple(self.sets.balls), units(h), ambiguous, unknown, chosen, action_of
                cores.run(threshold_step, work, *settings, *inputs, now, later)
                if h and ambiguous.any():
                    # Another gain than the one assumed leaves another budget, where the policy may do worse or better.
                    now = first, offsets, np.tile(now[2], 2)
                    for values in np.split(now[2][offsets[-1] :], offsets[1:-1]):
                        (np.maximum if side == WORST else np.minimum).accumulate(values[::side], out=values[::side])
                if acts and greedy is not None:
                    recorded.append(chosen[: offsets[-2]])
                later = now
                advance(1)
        return later, recorded

    def certainty_equivalents(self, side: int, theta: float) -> Iterator[tuple[Floats, Ints]]:
        """From the last step back: each node's −log E exp(−θ·gain) / θ, or its mean at θ = 0, and its best action."""
        gains, layers = self.gains, self.graph.layers
        paid, limit = (gains.least, gains.floor) if side == WORST else (gains.greatest, gains.ceiling)
        values = limit[-1, layers[-1].state]
        self.work.append(sum(len(layer.target) + _STEP_WORK for layer in layers))
        for h, layer in reversed(list(enumerate(layers[:-1]))):
            unknown, node = limit[h, layer.state], owners(layer.choice_offsets)
            totals = paid[layer.outcome] * gains.discount**h + values[layer.target]
            q = self.sets.certainty_equivalents(side, theta, layer.pair, totals, unknown[node])
            q = side * np.maximum(side * q, side * unknown[node])
            action = np.full(len(unknown), NO_ACTION)
            if self.optimises:
                values = np.full(len(unknown), -np.inf)
                np.maximum.at(values, node, q)
                best = np.flatnonzero(q == values[node])[::-1]
                action[node[best]] = layer.action[best]
                values = np.where((action == NO_ACTION) | (layer.unknown_chance > 0) & (side == BEST), unknown, values)
            else:
                nodes = np.append(node, np.arange(len(unknown)))
                values = _mixed(theta, nodes, np.append(layer.chance, layer.unknown_chance), np.append(q, unknown))
            yield values, action


def _mixed(theta: float, node: Ints, chance: Floats, q: Floats) -> Floats:
    """The certainty equivalent of each node's lottery over its choices."""
    node, chance, q = node[chance > 0], chance[chance > 0], q[chance > 0]
    least = np.full(node.max() + 1, np.inf)
    np.minimum.at(least, node, q)
    above, total = q - least[node], np.bincount(node, chance)
    if not theta:
        return least + np.bincount(node, chance * above) / total
    return least - np.log(np.bincount(node, chance * np.exp(-theta * above)) / total) / theta
