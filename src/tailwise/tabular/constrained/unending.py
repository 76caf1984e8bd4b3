"""Limits with no horizon, by a cut.

The policy keeps a clock until the cut, and then follows a fixed rule that keeps every limited cost low. Two finite
problems bracket the true one. In the first, an episode that is cut pays at least what the rule can still cost, so what
keeps the limits there keeps them in truth. In the second it pays no more than any policy would, which gives the bound.

With a discount, what can follow the cut is small. Without one it has no greatest value, so the episode is charged
enough to put it past every threshold β, where a step spectrum is linear, plus the mean of what is to come. That is a
lot, and the policy makes sure that almost no episode is cut.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tailwise.arrays import Floats, Ints
from tailwise.errors import TailwiseError, TooLargeError
from tailwise.risk import Chance, Limit, Mean, Objective, Steps, VaR
from tailwise.tabular.constrained.criterion import Criterion, without_var
from tailwise.tabular.constrained.infeasible import InfeasibleError
from tailwise.tabular.constrained.problem import ConstrainedProblem
from tailwise.tabular.evaluation import evaluate
from tailwise.tabular.evaluation.binding import as_gains, signal_of
from tailwise.tabular.final import pay_on_ending
from tailwise.tabular.lattice import exact_lattice
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy, RangeTable
from tailwise.tabular.result import Plan
from tailwise.tabular.stationary.cuts import may_enter, mean_rule
from tailwise.tabular.stationary.mean import chain_mean
from tailwise.tabular.stationary.process import Process

FiniteSolver = Callable[[ConstrainedProblem], Plan]

# With a discount, the weight that the steps after the cut may have: for means alone, and where totals are remembered.
_MEAN_WEIGHT, _WEIGHT = 1e-6, 1e-4
# The cut is later if the worst that can follow it would use up more than this share of a limit.
_SHARE_OF_LIMIT, _LEAST_WEIGHT = 3e-3, 1e-12
# Without one, the first cut leaves the rule this chance of going on. It then doubles while that gains this share.
_UNFINISHED, _WORTH_DOUBLING, _DOUBLINGS = 1e-9, 1e-4, 5
# What the rule pays for each step, beside costs scaled to at most 1, so that it ends.
_STEP_COST = 1e-3


def solve_unending(problem: ConstrainedProblem, solver: FiniteSolver) -> Plan:
    """The plan with no horizon, from a `solver` that needs one."""
    model, objective, discount = problem.model, problem.objective, problem.discount
    # An episode ends once nothing can be paid again.
    live = Process.of(model, discount).may_meet(np.any([model.reward, *model.costs.values()], axis=0))
    problem = replace(problem, model=replace(model, terminal=model.terminal | ~live[model.next_state]))
    if (longest := _longest_episode(problem.model)) is not None:
        return replace(solver(replace(problem, horizon=longest)).with_policy(horizon=None), model=model)
    for goal in (objective, *(limit.objective for limit in problem.limits)):
        if discount == 1 and not isinstance(goal.measure, Steps | Chance | VaR):
            raise TailwiseError(f"Under limits, {goal.measure} needs a horizon or a discount, since episodes can loop.")
    after = _AfterCut(problem)
    best, failure, steps = None, None, after.first_cut
    for _ in range(_DOUBLINGS if discount == 1 else 1):
        try:
            plan = after.plan(steps, solver)
        except TooLargeError:
            if best is None and failure is None:
                raise
            break
        except InfeasibleError as error:
            if error.proved:
                raise
            failure, plan = error, None
        steps *= 2
        if plan is None:
            continue
        enough = _WORTH_DOUBLING * abs(plan.value)
        gain = math.inf if best is None else objective.direction * (plan.value - best.value)
        best = plan if gain > 0 else best
        if gain <= enough or abs(plan.bound - plan.value) <= 10 * enough:
            break
    if best is None:
        raise failure or TooLargeError("Episodes last too long to solve with no horizon. Give one, or a discount.")
    return replace(best, model=model)


def _longest_episode(model: Model) -> int | None:
    """The most steps that an episode can take; None if it can loop."""
    going = ~model.terminal
    source, target = model.outcome_keys[going, 1], model.next_state[going]
    for steps in range(1, len(model.states) + 1):
        lasting = np.bincount(source, minlength=len(model.states)) > 0  # the states with more than `steps` to go
        if not lasting[model.start > 0].any():
            return steps
        if (kept := lasting[target]).all():
            break
        source, target = source[kept], target[kept]
    return None


def least_cost_rule(model: Model, signals: Sequence[str], discount: float) -> tuple[Ints, int]:
    """The actions that incur the least of these signals' losses, and the steps after which that has all but ended."""
    losses = [np.maximum(-Objective(minimise=signal).sign * signal_of(model, signal), 0) for signal in signals]
    paid = _STEP_COST + sum(loss / (loss.max() or 1.0) for loss in losses)
    rule = mean_rule(replace(model, reward=-np.asarray(paid)), discount, _UNFINISHED)
    return rule.actions, rule.steps


def paying_at_cut(model: Model, steps: int, payoffs: Mapping[str, Floats], discount: float) -> Model:
    """`model`, where an episode that is cut pays `payoffs`, which are in each signal's own sign."""
    for signal, paid in payoffs.items():
        model = pay_on_ending(model, steps, paid, discount, signal)
    return model


def discounted_cut(limits: Iterable[Limit], paid: Callable[[str], Floats], discount: float, weight: float) -> int:
    """The steps after which at most this `weight` is left, and what can still be `paid` is small beside each limit."""
    for criterion in (Criterion.of(without_var(limit)) for limit in limits):
        greatest = np.abs(paid(criterion.limit.signal)).max() / (1 - discount)
        if criterion.level and greatest:
            weight = min(weight, max(_SHARE_OF_LIMIT * abs(criterion.level) / greatest, _LEAST_WEIGHT))
    return math.ceil(math.log(weight, discount) - 1e-9)


def continued(policy: Policy, model: Model, actions: Ints) -> Policy:
    """`policy` with no horizon: after its last step it takes `actions`, or any on offer where they have none."""
    actions = np.where(actions < 0, np.append(model.pair_action, 0)[model.state_offsets[:-1]], actions)
    table, count = policy.table, len(actions)
    assert isinstance(table, RangeTable)
    more = np.arange(1, count + 1)
    table = RangeTable(
        count,
        np.append(table.offsets, table.offsets[-1] + more),
        np.append(table.lowest, 0 * more),
        np.append(table.entry_offsets, table.entry_offsets[-1] + more),
        np.append(table.action, actions),
        np.append(table.chance, np.ones(count)),
    )
    return replace(policy, table=table, horizon=None)


class _AfterCut:
    """What can follow a cut. `model` offers only the actions after which an episode can still be sure to end."""

    def __init__(self, problem: ConstrainedProblem) -> None:
        model, limits, objective, discount = problem.model, problem.limits, problem.objective, problem.discount
        self.problem, self.discount = problem, discount
        self.actions, steps = least_cost_rule(model, [limit.signal for limit in limits], discount)
        trapped = self.actions < 0
        offered = ~may_enter(model, trapped) | trapped[model.pair_keys[:, 1]]
        self.model = model = model.with_pairs(np.flatnonzero(offered))
        # The rule's Markov chain, whose reward is each outcome's position in the model.
        whole = Process.of(replace(model, reward=np.arange(len(model.reward), dtype=np.float64)), discount)
        self.chain = whole.only(np.flatnonzero(model.pair_action == self.actions[model.pair_keys[:, 1]]))
        if discount < 1:
            weight = _MEAN_WEIGHT if {objective.measure, *(limit.measure for limit in limits)} == {Mean()} else _WEIGHT
            self.first_cut = discounted_cut(limits, partial(signal_of, model), discount, weight)
        else:
            self.first_cut = max(steps, mean_rule(as_gains(model, objective.signal), discount, _UNFINISHED).steps)

    def plan(self, steps: int, solver: FiniteSolver) -> Plan | None:
        """The plan with a cut after `steps`; None if its objective shows that too many episodes were cut."""
        model, objective = self.model, self.problem.objective
        usual = steps * float(np.abs(signal_of(model, objective.signal)).max())
        goals = [
            *map(without_var, self.problem.limits),
            Limit(objective.signal, objective.measure, 1 if isinstance(objective.measure, Chance) else usual),
        ]
        by_signal = {
            goal.signal: [Criterion.of(each) for each in goals if each.signal == goal.signal] for goal in goals
        }
        ends = {signal: self._remainders(criteria, steps) for signal, criteria in by_signal.items()}
        over, under = (
            paying_at_cut(model, steps, {signal: pair[side] for signal, pair in ends.items()}, self.discount)
            for side in (0, 1)
        )
        plan = solver(replace(self.problem, model=over, relaxed=under, horizon=steps))
        is_tail = objective.tau != 1 and isinstance(objective.measure, Steps)
        if self.discount == 1 and is_tail and abs(plan.value) > usual:
            return None
        best_ends = evaluate(plan.policy, under).reports
        reports = tuple(
            replace(report, least=best.least)
            if abs(best.least - report.risk) > plan.precision * abs(report.risk)
            else report
            for report, best in zip(plan.reports, best_ends, strict=True)
        )
        return replace(plan, policy=continued(plan.policy, model, self.actions), reports=reports)

    def _remainders(self, criteria: Sequence[Criterion], steps: int) -> tuple[Floats, Floats]:
        """What to pay at the cut in each state, in the signal's own sign: no better than the truth, and no worse."""
        sign, discount, chain = criteria[0].sign, self.discount, self.chain
        costs = sign * signal_of(self.model, criteria[0].limit.signal)
        on_chain, ruled = costs[chain.reward.astype(np.int64)], self.actions >= 0
        over = np.zeros(len(ruled))
        # A charge of this much takes a total past every threshold of a policy within the limits.
        far = max(
            (abs(criterion.level) + steps * np.abs(costs).max())
            / criterion.spectrum.tail_weight(1 - max(getattr(criterion.spectrum, "breaks", ()), default=0))
            for criterion in criteria
        )
        if all(criterion.limit.measure.convex for criterion in criteria):
            under = -mean_rule(replace(self.model, reward=-costs), discount, 0.5).values
            under[np.isinf(under)] = 0.0  # in states that are never reached
        else:
            under = np.full(
                len(ruled), min(costs.min(), 0) / (1 - discount) if discount < 1 else -far * (costs.min() < 0)
            )
        if all(criterion.limit.measure == Mean() for criterion in criteria):
            over[ruled] = chain_mean(chain, on_chain)
            return sign * over, sign * under
        worst = (
            on_chain.max() / (1 - discount) if discount < 1 else 2 * far + chain_mean(chain, np.maximum(on_chain, 0))
        )
        over[ruled] = np.where(chain.may_meet(on_chain > 0), worst, 0.0)
        if discount == 1 and (lattice := exact_lattice(np.unique(costs), steps, discount)):
            over = np.ceil(over / lattice.step) * lattice.step
            under = np.floor(under / lattice.step + 1e-9) * lattice.step
        return sign * over, sign * under
