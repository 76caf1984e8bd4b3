"""Evaluating any policy on data, and whether the data prove one policy better than another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import numpy as np

from tailwise.errors import TailwiseError
from tailwise.risk import REWARD, Mean, Measure, Objective, as_objectives
from tailwise.tabular.certificates.advice import Shortage, shortages, uncertainty_by_pair
from tailwise.tabular.certificates.bounds import Certifier
from tailwise.tabular.certificates.graph import has_memory
from tailwise.tabular.certificates.practice import logged_practice
from tailwise.tabular.certificates.problem import DataProblem, Knowledge
from tailwise.tabular.certificates.recursion import BEST, WORST
from tailwise.tabular.certificates.sets import confidence_sets
from tailwise.tabular.dataset import MAX_TRANSITIONS, Dataset
from tailwise.tabular.model import Model
from tailwise.tabular.policy import Policy
from tailwise.tabular.policy.rules import Rule, as_policy
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards

LOGGED: Literal["logged"] = "logged"
# No advice looks further than this multiple of the data.
_MOST_DATA = 1e6


@dataclass(frozen=True, kw_only=True)
class DataEvaluation:
    """What data say of a policy, in the signal's own sign.

    Attributes:
        value, mean: estimates of the objective and of the mean total. What was never tried counts as bad as can be.
        certified: with probability 1 − δ, the true value lies between these.
        uncertified: why there are no such bounds.
    """

    objective: Objective
    value: float
    mean: float
    certified: tuple[float, float] | None
    uncertified: str | None


@dataclass(frozen=True, kw_only=True)
class Comparison(DataEvaluation):
    """The evaluation of a rival to some policy, and the verdict.

    Attributes:
        beaten: whether the policy is proved better than the rival, with probability 1 − δ.
        margin: by how much the policy is proved better; negative if it may be that much worse.
        more_data: if it is not, roughly how many times these data would prove it, were the estimates right. None if
            the estimates do not favour the policy, or if more data of the same kind would not do.
        shortages: the states and actions that more data should come from.
    """

    beaten: bool = False
    margin: float | None = None
    more_data: float | None = None
    shortages: tuple[Shortage, ...] = ()


def evaluate_on_data(
    policy: Plan | Policy | Rule | Literal["logged"],
    data: Dataset,
    rewards: Rewards | Model,
    tau: float | None = None,
    *,
    objective: Measure | str | None = None,
    **options: Unpack[Knowledge],
) -> DataEvaluation:
    """Estimate and bound a policy's value on the true problem. The policy may have been fitted to the same data.

    `policy` is a plan, a `Policy`, a rule as in `evaluate`, or "logged" for the practice in a log. The objective,
    horizon and discount are the policy's own by default, and the options are those of `plan_from_data`. A policy that
    acts on other signals than the objective's needs their tables too, in `costs`.
    """
    problem, measure, (own,) = _prepare([policy], data, rewards, tau, objective, options)
    problem, _ = _converged(problem, own, measure)
    return _evaluation(problem, own, measure)


def compare_on_data(
    policy: Plan | Policy | Rule,
    against: Plan | Policy | Rule | Literal["logged"],
    data: Dataset,
    rewards: Rewards | Model,
    tau: float | None = None,
    *,
    objective: Measure | str | None = None,
    **options: Unpack[Knowledge],
) -> Comparison:
    """Evaluate `against` as `evaluate_on_data` does, and say whether the data prove `policy` better."""
    problem, measure, (own, rival) = _prepare([policy, against], data, rewards, tau, objective, options)
    if own is None:
        raise TailwiseError('The logged practice can only be the rival: give "logged" as against.')
    problem, estimate = _converged(problem, own, measure)
    found = Comparison(**vars(_evaluation(problem, rival, measure)))
    if problem.flaw or found.certified is None or (lost := problem.truncation_error(own, measure)) == math.inf:
        return replace(found, uncertified=problem.uncertified)
    certifier, direction = problem.up_to_cut, problem.certifier.direction(measure)
    own_score, rival_score = direction * estimate, direction * found.value
    # The practice is bounded from its episodes, on an event of its own whose one side misses with chance δ/2.
    delta = problem.delta / (2 if rival is None else 1)
    rival_best = max(direction * end for end in found.certified)

    def margin_with(factor: float) -> float:
        scaled = _with_more_data(certifier, factor, delta)
        best = rival_score + (rival_best - rival_score) / math.sqrt(factor)
        if rival is not None and factor > 1:
            best = scaled.score(rival, measure, BEST, rival_score)
        return scaled.score(own, measure, WORST, own_score) - lost - best

    if (margin := margin_with(1)) > 1e-9 * (abs(own_score) + abs(rival_score)):
        return replace(found, beaten=True, margin=margin)
    most = min(_MOST_DATA, MAX_TRANSITIONS / data.transitions)
    uncertainty = uncertainty_by_pair(certifier, own, WORST)
    uncertainty.update(uncertainty_by_pair(certifier, rival, BEST) if rival else {})
    more_data = _data_needed(margin_with, margin, own_score - rival_score, most)
    return replace(found, margin=margin, more_data=more_data, shortages=shortages(certifier, uncertainty))


def _data_needed(margin_with: Callable[[float], float], margin: float, lead: float, most: float) -> float | None:
    """The factor at which the margin turns positive, to about a fifth. With endless data it would be `lead`."""
    short, enough = 1.0, math.inf
    factor = 1.0
    while lead > 0 and enough > 1.2 * short and short < most:
        # What the margin lacks of the lead falls like 1/√n, or at first like 1/n.
        guess = factor * max(1 - margin / lead, 0.01) ** 1.5
        factor = min(max(guess, 1.19 * short if enough < math.inf else 2 * short), enough / 1.19, most)
        factor = factor if short * 1.19 < factor < enough / 1.19 or enough == math.inf else math.sqrt(short * enough)
        short, enough = (short, factor) if (margin := margin_with(factor)) > 0 else (factor, enough)
    return float(f"{enough:.2g}") if enough < math.inf else None


def _with_more_data(certifier: Certifier, factor: float, delta: float) -> Certifier:
    """As if the same frequencies had come from `factor` times the data."""
    evidence = certifier.sets.evidence
    if factor > 1:
        counts, starts = (
            np.rint(each * factor).astype(np.int64) for each in (evidence.counts, evidence.data.start_counts)
        )
        evidence = replace(evidence, counts=counts, data=replace(evidence.data, start_counts=starts))
    return replace(certifier, sets=confidence_sets(evidence, delta), parts=certifier.parts if factor == 1 else 1)


def _prepare(
    given: list[Plan | Policy | Rule | Literal["logged"]],
    data: Dataset,
    rewards: Rewards | Model,
    tau: float | None,
    objective: Measure | str | None,
    options: Knowledge,
) -> tuple[DataProblem, Measure, list[Policy | None]]:
    """The problem and the measure, with the first policy's own settings as defaults. The logged practice is None."""
    if wrong := [each for each in given if isinstance(each, str) and each != LOGGED]:
        raise TailwiseError(f'{wrong[0]!r} is not a policy. Give "logged", or read a table with read_policy.')
    rules = [each.policy if isinstance(each, Plan) else each for each in given]
    policies = [each for each in rules if isinstance(each, Policy)]
    own = rules[0] if isinstance(rules[0], Policy) else None
    settings: Knowledge = {key: value for key, value in options.items() if value is not None}  # type: ignore[assignment]
    if own is not None:
        aim = own.objective or Objective()
        horizon = own.horizon or (math.inf if own.objective else None)
        defaults: Knowledge = {"horizon": horizon, "discount": own.discount, "per_start": own.per_start}
        settings = defaults | {"minimise": None if aim.signal == REWARD else aim.signal} | settings
        objective = aim.measure if tau is None and objective is None and own.objective else objective
    asked, *others = as_objectives(tau, objective)
    if others:
        raise TailwiseError("Give one tau or one objective.")
    remembered = [signal for policy in policies if has_memory(policy) for signal in policy.memory.signals]
    problem = DataProblem.of(data, rewards, settings, remembered)
    for policy in policies:
        if (
            policy.horizon
            and policy.start is not None
            and (problem.unending or policy.horizon < problem.evidence.horizon)
        ):
            steps = "inf" if problem.unending else problem.evidence.horizon
            raise TailwiseError(f"The policy covers {policy.horizon} steps, so the horizon cannot be {steps}.")
    states, actions = problem.evidence.data.states, problem.evidence.data.actions

    complete = data.offered is not None
    found = [None if isinstance(rule, str) else as_policy(rule, states, actions, complete=complete) for rule in rules]
    return problem, asked.measure, found


def _converged(problem: DataProblem, policy: Policy | None, measure: Measure) -> tuple[DataProblem, float]:
    if policy is None:
        return problem, math.nan

    def attempt(cut: DataProblem) -> tuple[float, list[float]]:
        return (value := cut.estimate(policy, measure)), [value]

    return problem.converged(attempt)


def _evaluation(problem: DataProblem, policy: Policy | None, measure: Measure) -> DataEvaluation:
    objective = Objective(measure, problem.signal)
    if policy is None:
        return _practice(problem, objective)
    value, mean = problem.estimate(policy, measure), problem.estimate(policy, Mean())
    return DataEvaluation(
        objective=objective, value=value, mean=mean, **problem.certified(policy, measure, value, with_optimum=False)
    )


def _practice(problem: DataProblem, objective: Objective) -> DataEvaluation:
    if problem.unending or problem.final is not None or problem.per_start:
        raise TailwiseError(
            "The logged practice is judged by the whole totals of its episodes, so it takes a finite horizon, and "
            "neither a final payoff nor an objective per start."
        )
    about = problem.certifier.gains, problem.tables[problem.signal]
    found = logged_practice(*about, objective, delta=problem.delta, other_rewards=problem.other_rewards)
    return DataEvaluation(objective=objective, uncertified=None, **found._asdict())
