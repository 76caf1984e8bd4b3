"""Exploring until the certificates for named rewards are narrow, and aiming the exploration at them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from tailwise.arrays import Floats
from tailwise.errors import TailwiseError
from tailwise.progress import progress
from tailwise.risk import Measure, as_objectives
from tailwise.tabular.certificates.advice import uncertainty_by_pair
from tailwise.tabular.certificates.from_data import plan_from_data
from tailwise.tabular.certificates.possible import Possible
from tailwise.tabular.certificates.problem import DataProblem, Knowledge
from tailwise.tabular.certificates.recursion import BEST, WORST
from tailwise.tabular.dataset import Dataset
from tailwise.tabular.exploration.black_box import BlackBox
from tailwise.tabular.exploration.explorer import Explorer, Settings
from tailwise.tabular.exploration.runs import Options, begin, check_epsilon, transition_limit
from tailwise.tabular.model import Model
from tailwise.tabular.reading import reading
from tailwise.tabular.result import Plan
from tailwise.tabular.rewards import Rewards
from tailwise.tabular.sorting import row_positions

DEFAULT_BLACK_BOX_TRANSITIONS = 10**7
# The least and the most by which the data grow between two looks at the certificates; and the most under focus,
# where each look also sets the aim.
_LEAST_GROWTH, _MOST_GROWTH, _FOCUSED_GROWTH = 1.03, 4.0, 1.5
_ROUGH_TOLERANCE = 0.03
# The share of the earlier weights that each look keeps. The optimistic policy changes as soon as its pairs are tried,
# so the aim is an average over the recent ones.
_KEPT_WEIGHT = 0.7


class NotCertifiedError(TailwiseError):
    """Exploration had to stop before the certificates were narrow enough. `dataset` holds what it collected."""

    def __init__(self, message: str, dataset: Dataset) -> None:
        super().__init__(message)
        self.dataset = dataset


def explore_until_certified(
    simulator: Model | BlackBox,
    horizon: int,
    rewards: Rewards | Sequence[Rewards],
    tau: float | Sequence[float] | None,
    epsilon: float,
    *,
    objective: Measure | str | Sequence[Measure | str] | None = None,
    minimise: str | None = None,
    focus: bool = False,
    possible: Possible | None = None,
    return_range: tuple[float, float] | None = None,
    other_rewards: bool = False,
    discount: float = 1.0,
    per_start: bool = False,
    eta: float | None = None,
    tolerance: float = 1e-3,
    max_transitions: int | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """Explore until the certificate for each reward, and each τ or objective, is at most `epsilon` wide.

    Stopping on a certificate does not weaken it, and the data serve other rewards as well. If `max_transitions` come
    first (by default 10⁷ for a black box), `NotCertifiedError` carries the data collected.

    Args:
        focus: go where these certificates need data most. Otherwise the rewards decide only when to stop.

    The other options are those of `explore` and `plan_from_data`.
    """
    check_epsilon(epsilon)
    tables = [rewards] if isinstance(rewards, Rewards) else rewards
    measures = [each.measure for each in as_objectives(tau, objective)]
    if not tables:
        raise TailwiseError("Give at least one reward to certify.")
    run = begin(simulator, Settings(horizon, **options))
    limit = transition_limit(run)
    if max_transitions is not None or not isinstance(simulator, Model):
        limit = min(limit, run.transitions + (max_transitions or DEFAULT_BLACK_BOX_TRANSITIONS))
    known: Knowledge = {"horizon": horizon, "delta": run.settings.delta, "discount": discount, "per_start": per_start}
    known |= {"possible": possible, "return_range": return_range, "minimise": minimise, "other_rewards": other_rewards}

    def certified_plans(data: Dataset, table: Rewards, precision: float) -> list[Plan]:
        plans = plan_from_data(data, table, objective=measures, eta=eta, **(known | {"tolerance": precision}))
        if cause := plans[0].uncertified:
            raise NotCertifiedError(f"No certificate is possible. {cause}", data)
        # Rough plans are enough to show that a certificate is still far too wide.
        errors = [20 * abs(plan.bound - plan.value) + precision * abs(plan.value) for plan in plans]
        far = any(_width(plan) - error > epsilon for plan, error in zip(plans, errors, strict=True))
        return plans if far or precision == tolerance else certified_plans(data, table, tolerance)

    total, width, least_growth = max(run.transitions, 10 * horizon), math.inf, _LEAST_GROWTH
    weights, rough = np.zeros(len(run.offered)), max(tolerance, _ROUGH_TOLERANCE)
    with reading(), progress("Exploring", None, " transitions") as advance:
        while True:
            run.run(min(total, limit), 0.0, advance)
            data, earlier = run.dataset(), width
            try:
                found = [(table, plan) for table in tables for plan in certified_plans(data, table, rough)]
            except TailwiseError as error:
                if earlier == math.inf:
                    raise
                raise NotCertifiedError(str(error), data) from error
            table, plan = max(found, key=lambda each: _width(each[1]))
            if (width := _width(plan)) <= epsilon:
                return data
            if total >= limit:
                raise NotCertifiedError(
                    f"After {data.transitions:.3g} transitions the certificate is still {width:.4g} wide, not "
                    f"{epsilon:g}. Allow more transitions or a larger epsilon. No amount of data narrows it below a "
                    "few times the planner's tolerance, or where one transition has several rewards.",
                    data,
                )
            # Widths fall like 1/n at first and like 1/√n later, so this seldom overshoots; one that has stopped
            # falling is looked at ever less often.
            least_growth = min(least_growth**2, _MOST_GROWTH) if width > 0.998 * earlier else _LEAST_GROWTH
            growth = max(min(width / epsilon, _FOCUSED_GROWTH if focus else _MOST_GROWTH), least_growth)
            total = int(total * growth) + 1
            if focus:
                problem = DataProblem.of(data, table, known | {"tolerance": rough})
                weights = _KEPT_WEIGHT * weights + _pair_weights(run, problem, plan)
                run.focus(weights)


def _width(plan: Plan) -> float:
    return plan.certified[1] - plan.certified[0] if plan.certified else math.inf


def _pair_weights(run: Explorer, problem: DataProblem, plan: Plan) -> Floats:
    """Weights for the explorer's pairs that sum to 1, with the certificate's width about ∝ Σ weight/√visits.

    Its lower end is the plan's value in the worst case, and its upper end the optimistic policy's in the best.
    """
    certifier, data = problem.certifier, problem.evidence.data
    optimistic = plan.policy
    if best := certifier.robust_policy(plan.objective.measure, BEST):
        optimistic = replace(optimistic, states=data.states, table=best[0], memory=best[1])
    parts = uncertainty_by_pair(certifier, plan.policy, WORST) + uncertainty_by_pair(certifier, optimistic, BEST)
    pairs = np.array(list(parts), np.int64).reshape(-1, 3)
    # A black box is explored with its steps pooled, even where its data are then counted by step.
    pairs[:, 0] *= run.settings.per_step
    at, amounts = row_positions(pairs, run.offered), np.array(list(parts.values()))
    weights = np.bincount(at[at >= 0], amounts[at >= 0], len(run.offered)) * np.sqrt(run.visits + 1)
    return np.asarray(weights / (weights.sum() or 1))
