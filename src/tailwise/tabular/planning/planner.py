"""`plan`: from the user's question to a reward that is maximised, and back to the user's own sign."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Unpack, overload

from tailwise.risk import REWARD, Chance, Measure, Objective, as_objectives
from tailwise.tabular.evaluation.binding import as_gains
from tailwise.tabular.final import Final, with_final
from tailwise.tabular.model import Model
from tailwise.tabular.options import PlanOptions
from tailwise.tabular.planning.problem import PlanningProblem
from tailwise.tabular.planning.solvers import solve, with_objective
from tailwise.tabular.policy import Budget
from tailwise.tabular.result import Plan


class _Question(PlanOptions, total=False):
    minimise: str | None
    final: "Final | None"


@overload
def plan(model: Model, horizon: float, tau: float, **options: Unpack[_Question]) -> Plan: ...
@overload
def plan(model: Model, horizon: float, *, objective: Measure | str, **options: Unpack[_Question]) -> Plan: ...  # type: ignore[overload-overlap]
@overload
def plan(
    model: Model,
    horizon: float,
    tau: Sequence[float] | None = None,
    *,
    objective: Sequence[Measure | str] | None = None,
    **options: Unpack[_Question],
) -> list[Plan]: ...
def plan(
    model: Model,
    horizon: float,
    tau: float | Sequence[float] | None = None,
    *,
    objective: Measure | str | Sequence[Measure | str] | None = None,
    minimise: str | None = None,
    final: "Final | None" = None,
    **options: Unpack[PlanOptions],
) -> Plan | list[Plan]:
    """Find the policy whose total reward, or cost, is best by a measure of risk. Ties go to the better mean.

    Args:
        horizon: the number of steps, or `math.inf`.
        tau: optimise the mean of this share of worst totals, in (0, 1].
        objective: any measure, such as "worst:5%", "blend:0.5,0.95", "var:0.95", "chance:20" or "evar:0.95".
            Several values of `tau` or `objective` give a list of plans, with those for `tau` first.
        minimise: the cost column to minimise, in place of maximising the reward.
        final: a payoff on the state in which an episode ends; see `with_final`.

    Options:
        discount: step h, from 0, pays discount^h times its reward.
        per_start: optimise the mean over starts of each start's own measure, not the measure of the whole total.
        eta: round rewards up to multiples of this (CVaR-VI-DISC). By default the plan is exact (CVaR-VI) where
            the rewards share a lattice of practical size, and otherwise within `tolerance`.
        tolerance: the widest bracket, as a share of the value; or near zero, of the totals' size (0.001).
        effort: how much work may be spent on narrowing the bracket, as a multiple of the default. When it is used up,
            the plan comes back with the bracket so far.
    """
    objectives = as_objectives(tau, objective, minimise)
    signal = objectives[0].signal
    if final is not None:
        model = with_final(model, horizon, final, discount=options.get("discount", 1.0), signal=signal)
    gains, of_gains = as_gains(model, signal), [in_gains(each) for each in objectives]
    if horizon == math.inf:
        from tailwise.tabular.planning.unending import solve_unending

        found = solve_unending(gains, of_gains, **options)
    else:
        found = _solve_finite(PlanningProblem.of(gains, horizon, **options), of_gains)
    plans = [in_own_sign(each, asked, model) for each, asked in zip(found, objectives, strict=True)]
    single = len(plans) == 1 and not isinstance(tau, Iterable) and isinstance(objective, Measure | str | None)
    return plans[0] if single else plans


def _solve_finite(problem: PlanningProblem, objectives: Sequence[Objective]) -> list[Plan]:
    """`solve`; but a long discounted horizon goes to the solvers without one, unless rewards are to be rounded."""
    if problem.discount == 1 or problem.eta is not None or problem.exact:
        return solve(problem, objectives)
    from tailwise.tabular.planning.long_horizons import plan_long_horizon

    found = {each: plan_long_horizon(problem, each.measure) for each in dict.fromkeys(objectives)}
    others = iter(solve(problem, [each for each in objectives if not found[each]]))
    return [with_objective(found[each] or next(others), each) for each in objectives]


def in_gains(objective: Objective) -> Objective:
    """The same objective for a model whose reward is the signal, with a cost's sign changed."""
    if objective.signal == REWARD:
        return objective
    measure = objective.measure
    return Objective(Chance(objective.sign * measure.threshold) if isinstance(measure, Chance) else measure)


def in_own_sign(found: Plan, objective: Objective, model: Model) -> Plan:
    """The reverse of `in_gains`: a plan for the gains, as one for `objective` on the user's `model`."""
    if objective.signal == REWARD:
        return found
    memory = found.policy.memory
    if isinstance(memory, Budget):
        memory = replace(memory, signals=(objective.signal,))
    value, bound = (end if isinstance(objective.measure, Chance) else 0.0 - end for end in (found.value, found.bound))
    policy = replace(found.policy, objective=objective, memory=memory)
    return replace(found, policy=policy, model=model, value=value, bound=bound, mean=0.0 - found.mean)
