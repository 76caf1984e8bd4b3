"""Plans with no horizon, for convex measures, from a planner that needs one.

The policy keeps a clock until the cut, and then follows the rule of greatest mean. With a discount, the bracket is
widened by all that can follow the cut. Without one, the planner is paid the greatest mean there. A sure mean is at
least as good as anything that can follow (Jensen's inequality), so its bound holds as it is; the value loses what the
rule's spread can cost.
"""

from dataclasses import replace

import numpy as np

from tailwise.arrays import Bools, Floats
from tailwise.risk import REWARD, Mean, Measure, Objective, Spectrum
from tailwise.tabular.final import pay_on_ending
from tailwise.tabular.model import Model
from tailwise.tabular.options import PlanOptions
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.solvers import solve
from tailwise.tabular.policy import Policy, WindowTable
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.cuts import MeanRule, cut, may_enter
from tailwise.tabular.stationary.plans import plan_without_clock
from tailwise.tabular.stationary.problem import UnendingProblem
from tailwise.tabular.stationary.reduction import Reduction

_CUT_SHARE = 0.05  # of the tolerance
# So many standard deviations are taken off the payoff where a policy could otherwise wait for the cut at no cost.
_PENALTY = 20.0
_DOUBLINGS = 3


def plan_by_cut(problem: UnendingProblem, measure: Measure) -> Plan:
    mean = plan_without_clock(problem, Mean())
    if not problem.deviation:
        return mean
    error = _CUT_SHARE * problem.tolerance * problem.deviation
    if problem.discount == 1:
        assert isinstance(measure, Spectrum)
        found, value, bound = _until_the_end(problem, measure, error)
    else:
        steps, (least, most) = cut_within(problem, error)
        found = _finite(problem, measure, problem.model, steps)
        value, bound = found.value + least, found.bound + most
    policy = continued(found.policy, problem, mean)
    return replace(found, policy=policy, model=problem.model, value=float(value), bound=float(bound))


def cut_within(problem: UnendingProblem, error: float) -> tuple[int, tuple[float, float]]:
    """With a discount: the steps after which the return can change by at most `error`, and the range of that change."""
    model, discount = problem.model, problem.discount
    share = error * (1 - discount) / np.ptp(np.append(model.reward, 0))
    steps, ranges = cut(model, discount, share, {REWARD: model.reward})
    return steps, ranges[REWARD]


def _finite(problem: UnendingProblem, measure: Measure, model: Model, steps: int, final: Floats | None = None) -> Plan:
    """The plan up to a cut, at which each state pays `final`."""
    paid = model if final is None else pay_on_ending(model, steps, final, problem.discount)
    options = PlanOptions(discount=problem.discount, per_start=problem.per_start, effort=problem.effort)
    options["tolerance"] = problem.tolerance * (1 - 2 * _CUT_SHARE)
    return solve(PlanningProblem.of(paid, steps, **options), [Objective(measure)])[0]


def _until_the_end(problem: UnendingProblem, measure: Spectrum, error: float) -> tuple[Plan, float, float]:
    reduction = problem.reduction
    spread, chances = float(reduction.spread.max()), 0.1 ** np.arange(1, 40)
    rule = MeanRule.of(reduction, next((u for u in chances if spread * _loss(measure, u) <= error), chances[-1]))
    model, alive = problem.model, np.isfinite(rule.values)
    model = replace(model, terminal=model.terminal | _idle(reduction)[model.next_state], costs={})
    model = model.with_pairs(np.flatnonzero(alive[model.pair_keys[:, 1]] & ~may_enter(model, ~alive)))
    # A careful policy may take longer than the rule, or find that waiting for the cut is cheap.
    for doubling in range(1, _DOUBLINGS + 1):
        steps, penalised = rule.steps * 2**doubling, reduction.has_merged or doubling > 1
        final = np.where(alive, rule.values, 0.0) - _PENALTY * rule.deviations * penalised
        found = _finite(problem, measure, model, steps, final)
        if (lost := spread * _loss(measure, found.unfinished)) <= error:
            break
    unpenalised = _finite(problem, measure, *_merged(reduction, steps)) if penalised else found
    return found, found.value - lost, unpenalised.bound


def _idle(reduction: Reduction) -> Bools:
    """The states from which the rule pays nothing more. No policy does better there, so they are as good as ends."""
    chain = reduction.process.following(reduction.greedy)
    idle = reduction.spread_out(chain.may_meet(chain.reward != 0).astype(np.float64), 1.0) == 0
    return np.asarray(idle & (reduction.offset[: len(idle)] == 0))


def _loss(measure: Spectrum, unfinished: float) -> float:
    """The most that a spectrum loses by a deviation of 1 which occurs with the chance `unfinished` (Chebyshev)."""
    sizes = np.append(0.0, np.geomspace(1, 1e30, 700))
    return float(np.diff(sizes) @ measure.tail_weight(unfinished / np.maximum(sizes[:-1], 1) ** 2))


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


def continued(policy: Policy, problem: UnendingProblem, mean: Plan) -> Policy:
    """`policy` with no horizon. After the cut it acts as the plan for the `mean`, and so do idle states before it."""
    table, actions = policy.table, problem.reduction.greedy_actions
    assert isinstance(table, WindowTable)
    greedy, none = np.vstack((table.greedy, actions.astype(table.greedy.dtype))), np.zeros_like(actions)
    if problem.discount == 1:
        np.copyto(greedy, greedy[-1], where=_idle(problem.reduction))
    table = WindowTable(greedy, np.vstack((table.first, none)), np.vstack((table.width, none)), table.choices)
    return replace(policy, table=table, horizon=None, planned=mean.policy.planned)
