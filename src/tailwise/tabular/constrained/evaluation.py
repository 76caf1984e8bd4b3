"""The reward and true risks of a constrained policy on any model with its states and actions.

The policy runs on its own memory, and beside it each node carries atoms of the true, unrounded cost so far. When a
node has too many, neighbours are merged in two ways. Their mean can only lower a spectral risk, and their two extremes,
weighted to keep the mean, can only raise it. So the risk is bracketed, to second order in the spacing, and exactly
where nothing is merged.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tailwise.arrays import Floats, Ints, offsets_of, owners, spans
from tailwise.errors import TailwiseError
from tailwise.tabular.constrained.atoms import carry, carry_exactly
from tailwise.tabular.constrained.ledger import slots
from tailwise.tabular.constrained.limit import ROUNDING, Limit, LimitLike, as_limits, cost_of
from tailwise.tabular.constrained.policy import ConstrainedPolicy
from tailwise.tabular.model import Model
from tailwise.tabular.names import positions

# Atom moves in a whole pass, with merging and without, and the range of cells for one node's atoms.
_MOVES, _EXACT_MOVES = 3e7, 3e5
_MIN_CELLS, _MAX_CELLS, _ALL_CELLS = 16, 8192, 1_000_000


@dataclass(frozen=True)
class LimitReport:
    """The true risk under `limit` lies from `least` to `risk`; the two are equal where it is known exactly.

    `beta` holds the cost's quantiles at the breaks of a step spectrum: for CVaR, the value at risk.
    """

    limit: Limit
    risk: float
    least: float
    beta: tuple[float, ...]

    @property
    def kept(self) -> bool:
        return self.risk <= self.limit.bound


@dataclass(frozen=True)
class ConstrainedEvaluation:
    """A policy's mean reward, and its risk under each limit."""

    reward: float
    reports: tuple[LimitReport, ...]

    @property
    def risks(self) -> dict[str, float]:
        """The risk of each cost column, never understated. A second limit on a column is "COLUMN SPECTRUM"."""
        found: dict[str, float] = {}
        for report in self.reports:
            column = report.limit.column
            found[f"{column} {report.limit.label}" if column in found else column] = report.risk
        return found


@dataclass(frozen=True, eq=False)
class Moves:
    """One step of a policy: edges between the nodes of this step and the next. Each step's node 0 has ended."""

    source: Ints
    target: Ints
    outcome: Ints
    chance: Floats  # given the source
    flow: Floats  # the probability of taking the edge
    nodes: int  # at the next step


def walk(policy: ConstrainedPolicy, model: Model) -> Iterator[Moves]:
    """The policy's Markov chain on `model`, step by step, over the nodes that it reaches."""
    model.check_horizon(policy.horizon)
    costs = np.column_stack([cost_of(model, limit.column) for limit in policy.limits])
    own_state, own_action = positions(model.states, policy.states), positions(policy.actions, model.actions)
    codes = owners(model.state_offsets) * len(model.actions) + model.pair_action
    states = np.flatnonzero(model.start)
    memories, mass = np.repeat(policy.ledger.empty, len(states)), model.start[states]
    for h in range(policy.horizon):
        offsets, actions, known, chances = policy.at(h)
        counts = np.append(np.diff(offsets), 0)[own_state[states]]
        if not counts.all():
            name = model.states[states[np.argmin(counts)]]
            raise TailwiseError(f"The policy is for another problem: it has no action for state {name!r}.")
        node, rows = np.repeat(np.arange(len(states)), counts), spans(offsets[own_state[states]], counts)
        chance = chances[rows, slots(known, memories)[node]]
        taken = chance * mass[node] > 0
        node, rows, chance = node[taken], rows[taken], chance[taken]
        action = own_action[actions[rows]]
        wanted = (h * (model.layers > 1) * len(model.states) + states[node]) * len(model.actions) + action
        pairs = np.searchsorted(codes[:-1], wanted)
        if (missing := np.flatnonzero((codes[pairs] != wanted) | (action < 0))).size:
            raise TailwiseError(
                f"The policy is for another problem: it takes action {policy.actions[actions[rows[missing[0]]]]!r} "
                f"in state {model.states[states[node[missing[0]]]]!r}, which this problem does not offer."
            )
        counts = model.pair_offsets[pairs + 1] - model.pair_offsets[pairs]
        node, outcome = np.repeat(node, counts), spans(model.pair_offsets[pairs], counts)
        chance = np.repeat(chance, counts) * model.probability[outcome]
        flow, going = mass[node] * chance, ~model.terminal[outcome] & (h + 1 < policy.horizon)
        onward = outcome[going]
        values, ranks = np.unique(policy.ledger.advance(memories[node[going]], costs[onward], h), return_inverse=True)
        target = np.zeros(len(outcome), np.int64)
        keys, target[going] = np.unique(ranks * len(model.states) + model.next_state[onward], return_inverse=True)
        target += going
        states, memories = keys % len(model.states), values[keys // len(model.states)]
        mass = np.bincount(target, flow, len(keys) + 1)[1:].astype(np.float64)
        yield Moves(node + 1, target, outcome, chance, flow, len(keys) + 1)


def evaluate_limits(
    policy: ConstrainedPolicy, model: Model, limits: LimitLike | Iterable[LimitLike] | None = None
) -> ConstrainedEvaluation:
    """The policy's mean reward on `model`, and its true risks under `limits`: by default, its own."""
    checked = policy.limits if limits is None else as_limits(limits)
    start = model.start[model.start > 0]
    empty = (np.append(0, np.arange(len(start) + 1)), np.zeros(len(start)), start)
    atoms = {(limit.column, upper): empty for limit in checked for upper in (False, True)}
    costs, reward = {limit.column: cost_of(model, limit.column) for limit in checked}, 0.0
    usual = {column: _usual_total(cost, policy) for column, cost in costs.items()}
    refunded = dict.fromkeys(costs, 0.0)
    for h, moves in enumerate(walk(policy, model)):
        reward += policy.discount**h * float(np.sum(moves.flow * model.reward[moves.outcome]))
        affordable = min(_MOVES / policy.horizon / (len(moves.source) + 1), _ALL_CELLS / moves.nodes)
        cells = np.full(moves.nodes, int(np.clip(affordable, _MIN_CELLS, _MAX_CELLS)))
        cells[0] = _MAX_CELLS
        # The ended episodes stay where they are.
        edges = (np.append(0, moves.source), np.append(0, moves.target), np.append(1.0, moves.chance))
        for column, cost in costs.items():
            paid = np.append(0.0, cost[moves.outcome] * policy.discount**h)
            refunded[column] -= float(moves.flow @ np.minimum(paid[1:], 0.0))
            for upper in (False, True):
                before = atoms[column, upper]
                if np.diff(before[0])[edges[0]].sum() * policy.horizon <= _EXACT_MOVES:
                    atoms[column, upper] = carry_exactly(*before, *edges, paid, moves.nodes)
                else:
                    atoms[column, upper] = carry(*before, *edges, paid, offsets_of(cells), usual[column], upper)
    reports = []
    for limit in checked:
        least, risk = (limit.spectrum.upper_risk(*atoms[limit.column, upper][1:]) for upper in (False, True))
        # Negative costs cancel others and leave noise, but only those that this policy meets.
        slack = ROUNDING * abs(limit.bound) + 1e-15 * refunded[limit.column]
        reports.append(report(limit, risk, least, slack, *atoms[limit.column, False][1:]))
    return ConstrainedEvaluation(reward, tuple(reports))


def _usual_total(costs: Floats, policy: ConstrainedPolicy) -> float:
    """What an episode of ordinary costs adds up to."""
    sizes = np.abs(costs[costs != 0]) if costs.any() else np.ones(1)
    return float(np.quantile(sizes, 0.25, method="lower") * np.sum(policy.discount ** np.arange(policy.horizon)))


def report(limit: Limit, risk: float, least: float, slack: float, totals: Floats, masses: Floats) -> LimitReport:
    """A report without floating-point error of up to `slack`, between the two ends or past the bound."""
    risk = limit.bound if limit.bound < risk <= limit.bound + 2 * slack else risk
    beta = limit.steps.best_beta(totals, masses).tolist() if limit.steps else []
    return LimitReport(limit, float(risk), float(risk if least >= risk - 2 * slack else least), tuple(beta))
