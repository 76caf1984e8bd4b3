"""Plans with no horizon, for convex measures, from a planner that needs one.

The policy keeps a clock until the cut, and then follows the rule of greatest mean. With a discount, the bracket is
widened by all that can follow the cut. Without one, the planner is paid the greatest mean there. A sure mean is at
least as good as anything that can follow (Jensen's inequality), so its bound holds as it is; the value loses what the
rule's spread can cost.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tailwise.arrays import Bools, Floats, Ints
from tailwise.risk import REWARD, Mean, Measure, Objective, Spectrum
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Table, WindowTable
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.cuts import MeanRule, cut
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.process import Process
from tailwise.tabular.stationary.reduction import Reduction

# (model, horizon, the payoff of each state at the horizon, tolerance) -> plan
FinitePlanner = Callable[[Model, int, Floats | None, float], Plan]

_CUT_SHARE = 0.05  # of the tolerance
# So many standard deviations are taken off the payoff where a policy could otherwise wait for the cut at no cost.
_DETERRENT = 20.0


def plan_by_cut(problem: UnendingProblem, measure: Measure, finite: FinitePlanner) -> Plan:
    model, discount, reduction, tolerance = problem.model, problem.discount, problem.reduction, problem.tolerance
    mean, deviation = plan_without_clock(problem, Mean()), problem.deviation
    if not deviation:
        return replace(mean, policy=replace(mean.policy, objective=Objective(measure)))
    error, rest = _CUT_SHARE * tolerance * deviation, tolerance * (1 - 2 * _CUT_SHARE)
    if discount == 1:
        assert isinstance(measure, Spectrum)
        found, value, bound = _until_the_end(reduction, measure, finite, error, rest)
    else:
        share = error * (1 - discount) / np.ptp(np.append(model.reward, 0))
        steps, ranges = cut(model, discount, share, {REWARD: model.reward})
        found = finite(model, steps, None, rest)
        value, bound = found.value + ranges[REWARD][0], found.bound + ranges[REWARD][1]
    table = continued(found.policy.table, reduction.greedy_actions, _idle(reduction) & (discount == 1))
    policy = replace(found.policy, table=table, horizon=None, planned=mean.policy.planned, objective=Objective(measure))
    return replace(found, policy=policy, model=model, value=float(value), bound=float(bound))


def _until_the_end(
    reduction: Reduction, measure: Spectrum, finite: FinitePlanner, error: float, tolerance: float
) -> tuple[Plan, float, float]:
    spread = float(reduction.spread.max())
    chances = 0.1 ** np.arange(1, 40)
    rule = MeanRule.of(reduction, next((u for u in chances if spread * _loss(measure, u) <= error), chances[-1]))
    model, alive = reduction.process.model, np.isfinite(rule.values)
    over = model.terminal | _idle(reduction)[model.next_state]
    whole = Process.of(replace(model, terminal=over), 1.0)
    safe = (
        whole.all_outcomes(np.append(alive, [False, True])[whole.successor]) & np.append(alive, False)[whole.pair_state]
    )
    safe_model = _as_model(whole.rebuilt(np.append(np.arange(len(alive)), -1), np.flatnonzero(safe)), model)
    steps, deterred = rule.steps, reduction.has_merged
    # A careful policy may take longer than the rule, or find that waiting for the cut is cheap.
    for attempt in range(3):
        steps, deterred = 2 * steps, deterred or attempt > 0
        final = np.where(alive, rule.values, 0.0) - _DETERRENT * rule.deviations * deterred
        found = finite(safe_model, steps, final, tolerance)
        if (lost := spread * _loss(measure, found.unfinished)) <= error:
            break
    return found, found.value - lost, finite(*_merged(reduction, steps), tolerance).bound if deterred else found.bound


def _idle(reduction: Reduction) -> Bools:
    """The states from which the rule pays nothing more. No policy does better there, so they are as good as ends."""
    chain = reduction.process.following(reduction.greedy)
    paying = chain.leading_to(np.unique(chain.outcome_state[chain.reward != 0]), np.ones(chain.count, np.bool_))[1]
    idle = reduction.spread_out(paying[:-1].astype(np.float64), 0.0) < 0
    return np.asarray(idle & (reduction.offset[: len(idle)] == 0))


def _loss(measure: Spectrum, unfinished: float) -> float:
    """The most that a spectrum loses by a deviation of 1 which occurs with the chance `unfinished` (Chebyshev)."""
    sizes = np.append(0.0, np.geomspace(1, 1e30, 700))
    return float(np.diff(sizes) @ measure.tail_weight(unfinished / np.maximum(sizes[:-1], 1) ** 2))


def _as_model(process: Process, like: Model) -> Model:
    ended = process.successor == process.count
    return replace(
        like,
        state_offsets=process.state_offsets,
        pair_action=like.pair_action[process.origin],
        pair_offsets=process.pair_offsets,
        next_state=np.where(ended, process.outcome_state, process.successor),
        probability=process.probability,
        reward=process.reward,
        terminal=ended,
        costs={},
    )


def _merged(reduction: Reduction, steps: int) -> tuple[Model, int, Floats]:
    """The problem without its free loops, in which nothing is gained by waiting. Only its bound is of use."""
    process, model = reduction.process, reduction.process.model
    starts = np.flatnonzero(model.start)
    rank = np.arange(len(process.origin)) - process.state_offsets[process.pair_state]
    ended, count = process.successor == process.count, process.count
    # Each start gets a state of its own, which pays what it is worth more than its merged state.
    merged = Model.from_outcomes(
        np.append(process.outcome_state, count + np.arange(len(starts))),
        np.append(rank[process.outcome_pair], np.zeros(len(starts))),
        np.append(np.where(ended, 0, process.successor), reduction.position[starts]),
        np.append(process.probability, np.ones(len(starts))),
        np.append(process.reward, reduction.offset[starts]),
        terminal=np.append(ended, np.zeros(len(starts))),
        start=np.append(np.zeros(count), model.start[starts]),
    )
    return merged, steps, np.append(reduction.mean, np.zeros(len(starts)))


def continued(table: Table, actions: Ints, idle: Bools) -> Table:
    """`table` with one more step, which takes `actions` whatever the memory; as do `idle` states at every step."""
    assert isinstance(table, WindowTable)
    greedy, none = np.vstack((table.greedy, actions.astype(table.greedy.dtype))), np.zeros_like(actions)
    greedy[:, idle] = actions[idle]
    return WindowTable(greedy, np.vstack((table.first, none)), np.vstack((table.width, none)), table.choices)
